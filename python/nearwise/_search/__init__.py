"""Similarities, and the search, linkage and votes that use them."""

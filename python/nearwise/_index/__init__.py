"""Similarities, and the search and clustering that use them."""

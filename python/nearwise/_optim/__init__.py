"""Optimisers, which know no loss."""

"""A file for each method: from checked input to a map."""

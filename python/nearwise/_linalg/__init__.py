"""Linear algebra on dense, sparse and wide rows: eigenproblems, the whitened basis, coordinates."""

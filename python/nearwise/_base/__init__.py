"""The estimator base, saved state, and the reading and checking of what users pass."""

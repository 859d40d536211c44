"""Choosing by validation: folds, the paired test, priors, and the constants of a vote."""

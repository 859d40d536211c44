"""Moments, shrinkage, robust scales and outliers."""

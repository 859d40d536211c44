"""Rows and what is known about them: supervision, samples, moments, duplicates and screening."""

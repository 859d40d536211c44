"""The errors that programs for metric-learn catch by name."""

from numpy.linalg import LinAlgError

__all__ = ["NonPSDError", "PreprocessorError"]


class NonPSDError(LinAlgError):
    """A matrix that is to be a metric has a negative eigenvalue."""


class PreprocessorError(Exception):
    """The preprocessor failed to turn ids into points. Its own error is the cause."""

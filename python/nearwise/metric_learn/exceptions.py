"""The errors that programs for metric-learn catch by name."""

from numpy.linalg import LinAlgError

__all__ = ["NonPSDError", "PreprocessorError"]


class NonPSDError(LinAlgError):
    """A matrix that is to be a metric has a negative eigenvalue.

    Examples
    --------
    >>> from nearwise import metric_learn
    >>> pairs = [[[0, 0], [0, 1]], [[0, 0], [5, 0]]]
    >>> try:
    ...     metric_learn.ITML(prior=[[1, 0], [0, -2]]).fit(pairs, [1, -1])
    ... except metric_learn.exceptions.NonPSDError as error:
    ...     print(error)
    prior has the eigenvalue -2, so it is no metric.
    """


class PreprocessorError(Exception):
    """The preprocessor failed to turn ids into points. Its own error is the cause.

    Examples
    --------
    >>> from nearwise import metric_learn
    >>> try:
    ...     metric_learn.Covariance(preprocessor=[[0.0], [1.0]]).fit([0, 1, 5])
    ... except metric_learn.exceptions.PreprocessorError as error:
    ...     print(type(error.__cause__).__name__)
    IndexError
    """

"""Warnings that point at the user's code, and can be silenced in one thread."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_OWN_CODE = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)
_is_quiet = ContextVar("is_quiet", default=False)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside this package."""
    if _is_quiet.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OWN_CODE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence `warn` in this thread. Python's own filters would be changed for every thread."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)

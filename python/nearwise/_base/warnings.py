"""Warnings that point at the user's code, and can be silenced in one thread."""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_OWN_CODE = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)
_is_quiet = ContextVar("is_quiet", default=False)
_held: ContextVar[dict[Any, tuple[Any, ...]] | None] = ContextVar("held", default=None)
#: A name in quotes may have a full stop of its own.
_FIRST_SENTENCE = re.compile(r"(?: '[^']*'|[^.])*")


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


class _Holder:
    """A `warnings.showwarning` that passes on all but the warnings of a thread in `once_each`."""

    def __init__(self) -> None:
        self.show = warnings.showwarning

    def __call__(self, message: Any, category: type[Warning], *place: Any, **options: Any) -> None:
        if (held := _held.get()) is None:
            return self.show(message, category, *place, **options)
        key = category, _FIRST_SENTENCE.findall(str(message))[0]
        if key not in held or len(str(message)) > len(str(held[key][0])):
            held[key] = message, category, *place


@contextmanager
def once_each() -> Iterator[None]:
    """Show warnings at the end, and of those with one first sentence, only the fullest.

    That includes other libraries'. `catch_warnings` would take those of other threads too.
    """
    if not isinstance(warnings.showwarning, _Holder):
        warnings.showwarning = _Holder()
    held: dict[Any, tuple[Any, ...]] = {}
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)
        if _held.get() is None and isinstance(holder := warnings.showwarning, _Holder):
            warnings.showwarning = holder.show
        for arguments in held.values():
            warnings.showwarning(*arguments)

"""A lock that a fork does not inherit."""

import os
import threading
from typing import Any


class ProcessLock:
    """Each process has its own, since a forked child would wait for ever for its parent's thread.

    A copy or a pickle of it is a new lock.
    """

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessLock, ()

    def here(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

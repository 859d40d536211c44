"""A progress bar that appears only once a job has proved long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from tqdm import tqdm

#: Takes the fraction of a job that is done.
Report: TypeAlias = Callable[[float], None]
_DELAY_SECONDS = 3.0


def _is_watched() -> bool:
    """Whether a person is likely to see standard error: a terminal, or a notebook."""
    return "ipykernel" in sys.modules or bool(getattr(sys.stderr, "isatty", bool)())


@contextmanager
def progress_bar(description: str, verbose: bool | None = None) -> Iterator[Report]:
    """With None, there is a bar for a long job that someone is watching."""
    is_wanted = _is_watched() if verbose is None else verbose
    due, bar = time.monotonic() + (0 if verbose else _DELAY_SECONDS), list[Any]()

    def report(fraction: float) -> None:
        if is_wanted and not bar and time.monotonic() >= due:
            layout = "{l_bar}{bar}| {remaining} left"
            bar.append(tqdm(desc=description, total=1, initial=fraction, bar_format=layout))
        if bar:
            bar[0].update(max(fraction - bar[0].n, 0))

    try:
        yield report
        if bar or verbose:
            report(1)
    finally:
        if bar:
            bar[0].close()

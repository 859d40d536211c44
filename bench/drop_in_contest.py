"""What the studies of `nearwise.metric_learn` share: the sets, the two libraries and the times."""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from contest import HERE, OLD_PYTHON
from sets import Split, random_split
from suite import DENSE, UNSEEN, split_of

#: Larger sets are cut to this size, or few of metric-learn's fits would end.
MOST_ROWS, MOST_COLUMNS = 1000, 40
#: A fit that takes metric-learn longer than this should be so many times as fast.
SLOW, SPEED_UP = 0.5, 10


class Fit(NamedTuple):
    seconds: float
    L: Any = None
    #: "capped", "not finite" or the kind of error.
    failure: str | None = None

    @property
    def shown_seconds(self) -> str:
        if self.failure is None:
            return f"{self.seconds:.3g}"
        return f"capped at {self.seconds:g}" if self.failure == "capped" else self.failure


class Library:
    """A process that fits one library's classes, and ends with this one."""

    def __init__(self, module: str, cap: float) -> None:
        python = OLD_PYTHON if module == "metric_learn" else sys.executable
        command = [python, HERE / "drop_in_worker.py", module]
        self._worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._cap = cap

    def fit(self, name: str, options: dict[str, Any], timed: bool, **arrays: np.ndarray) -> Fit:
        """The arrays go to `fit` in their order, but for `basis`, which is a parameter."""
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, **arrays)
            job = {"name": name, "options": options, "file": file.name}
            line = json.dumps(job | {"cap": self._cap, "repeats": timed}) + "\n"
            self._worker.stdin.write(line.encode())
            self._worker.stdin.flush()
            fit = Fit(**json.loads(self._worker.stdout.readline()))
        return fit if fit.failure else fit._replace(L=np.array(fit.L))


@cache
def split(name: str, seed: int = 0) -> Split:
    part = (split_of if name in ("mnist", "usps", "isolet", *UNSEEN) else random_split)(name, seed)
    part = part.subsampled(MOST_ROWS, seed)
    return part.reduced(MOST_COLUMNS if part.X.shape[1] > MOST_COLUMNS else None)


def parser(doc: str, sets: list[str], classes: list[str], cap: float) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=doc)
    made.add_argument("--sets", nargs="+", choices=DENSE + UNSEEN, default=sets)
    made.add_argument("--classes", nargs="+", choices=classes, default=classes)
    made.add_argument("--cap", type=float, default=cap, help="the most seconds for one fit")
    return made


def print_row(*cells: Any, is_header: bool = False) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if is_header:
        print("|---" * len(cells) + "|", flush=True)


def speed(ours: Fit, theirs: Fit) -> str:
    if ours.failure or theirs.failure not in (None, "capped"):
        return "–"
    return f"{'over ' * (theirs.failure == 'capped')}{theirs.seconds / ours.seconds:.1f}×"


def print_slow(races: dict[str, tuple[Fit, Fit]]) -> None:
    slow = {
        title: (ours, theirs)
        for title, (ours, theirs) in races.items()
        if theirs.seconds > SLOW and theirs.failure in (None, "capped")
    }
    short = [
        f"{title} ({speed(ours, theirs)})"
        for title, (ours, theirs) in slow.items()
        if ours.failure or theirs.seconds < SPEED_UP * ours.seconds
    ]
    print(f"\nFits that take metric-learn over {SLOW} s: {len(slow)}.", end=" ")
    print(f"Not shown to be {SPEED_UP} times as fast: {'; '.join(short) or 'none'}.")

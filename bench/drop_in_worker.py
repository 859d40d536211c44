"""Fits metric-learn's classes on request, from either library: drop_in_worker.py MODULE.

One process serves a whole study, since starting it takes longer than most of the fits. Each line
that it reads is a job, and each line that it writes an answer. It imports nothing of the project's.
"""

import json
import signal
import sys
import time
import warnings
from importlib import import_module
from typing import Any

import numpy as np

#: A quicker fit is repeated for this long, and its median time is taken.
REPEAT_SECONDS = 0.1
SETTLE_SECONDS = 0.15


class CappedError(BaseException):
    """Not an Exception, so that no library takes it for a failure of its own."""


def _stop(*_: Any) -> None:
    raise CappedError


def _with_basis(kind: Any, basis: np.ndarray) -> Any:
    """metric-learn 0.7.0's SCML fails when given an array, so it is handed one from within."""
    return type("SCML", (kind,), {"_initialize_basis": lambda *_: (basis, len(basis))})


def run(library: Any, job: dict[str, Any]) -> dict[str, Any]:
    kind, options = getattr(library, job["name"]), job["options"]
    with np.load(job["file"]) as file:
        arrays = dict(file)
    if "basis" in arrays:
        options["basis"] = arrays.pop("basis")
        if library.__name__ == "metric_learn":
            kind = _with_basis(kind, options.pop("basis"))
    # The idle threads of the last process to work spin for a while.
    time.sleep(SETTLE_SECONDS * job["repeats"])
    times: list[float] = []
    try:
        signal.setitimer(signal.ITIMER_REAL, job["cap"])
        while sum(times) < REPEAT_SECONDS * job["repeats"] or not times:
            copies = [array.copy() for array in arrays.values()]
            start = time.perf_counter()
            L = kind(**options).fit(*copies).components_
            times.append(time.perf_counter() - start)
    except CappedError:
        return {"seconds": job["cap"], "failure": "capped"}
    except Exception as error:
        return {"seconds": 0, "failure": type(error).__name__}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    if not np.isfinite(L).all():
        return {"seconds": times[0], "failure": "not finite"}
    return {"seconds": float(np.median(times)), "L": np.real(L).tolist()}


if __name__ == "__main__":
    library = import_module(sys.argv[1])
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, _stop)
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        print(json.dumps(run(library, json.loads(line))), file=answers, flush=True)

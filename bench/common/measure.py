"""Time and memory. The peers' environment imports this, so it needs no nearwise."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

T = TypeVar("T")
MOST_REPEATS = 200


def timed(
    call: Callable[..., T], *args: Any, clock: Callable[[], float] = time.perf_counter
) -> tuple[T, float]:
    """The call's result, and its seconds."""
    start = clock()
    result = call(*args)
    return result, clock() - start


def repeated(attempt: Callable[[], tuple[T, float]], seconds: float) -> tuple[T, float]:
    """The last result and the median time of a timed call, run for so long and at least once."""
    times: list[float] = []
    while not times or (sum(times) < seconds and len(times) < MOST_REPEATS):
        result, spent = attempt()
        times.append(spent)
    return result, median(times)


def _status_bytes(field: str) -> float:
    """NaN on a system other than Linux."""
    status = Path("/proc/self/status")
    if not status.exists():
        return float("nan")
    return 1024 * int(status.read_text().split(f"{field}:")[1].split()[0])


def resident_bytes() -> float:
    return _status_bytes("VmRSS")


def own_bytes() -> float:
    """Resident, and not the pages of a mapped file."""
    return _status_bytes("RssAnon")


def peak_bytes() -> float:
    """This program's own peak. getrusage would include the parent's, from before the exec."""
    return _status_bytes("VmHWM")


def peak_megabytes() -> float:
    return peak_bytes() / 2**20


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def loaded_blas() -> list[str]:
    """For each BLAS that this process has loaded, its folder and the kernels that it runs."""
    from threadpoolctl import threadpool_info

    return sorted(
        f"{Path(pool['filepath']).parent.name} {pool['version']} {pool.get('architecture')}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    )

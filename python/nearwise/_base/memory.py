"""How much memory the process may use, and the refusal of a larger result."""

import ctypes
import os
import sys
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_CGROUPS = Path("/sys/fs/cgroup")
#: Any process has room for so many bytes, so its limits, which are in files, are not read.
_SMALL = 2**24


def _read(path: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _cgroup_limits() -> Iterator[int]:
    """Those of the process's control group and of each group above it, in version 1 or 2."""
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        # A container may be told its path on the host, yet have its own group mounted as the root.
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            if (limit := _read(_CGROUPS / controllers / folder / name)).isdigit():
                yield int(limit)


if sys.platform == "win32":

    def _limits() -> Iterator[tuple[int, str]]:
        # MEMORYSTATUSEX: its own size, and then the total and free bytes of each kind.
        status = (ctypes.c_uint64 * 8)(64)
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        yield status[1], "this machine has"
        yield status[3], "Windows lets this process commit"

else:
    import resource

    def _limits() -> Iterator[tuple[int, str]]:
        page = os.sysconf("SC_PAGE_SIZE")
        yield page * os.sysconf("SC_PHYS_PAGES"), "this machine has"
        for limit in _cgroup_limits():
            yield limit, "this container allows"
        if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            mapped = page * int(_read(_PROCESS / "statm").partition(" ")[0] or 0)
            yield max(address_space - mapped, 0), "RLIMIT_AS leaves this process"


def memory_limit() -> tuple[int, str]:
    """Return the most bytes that a new array could have, and what sets that."""
    return min(_limits(), key=itemgetter(0))


def check_memory(what: str, shape: tuple[int, int], bytes_each: int, way_out: str) -> None:
    """Refuse at once a result that is larger than the memory that the process may use."""
    needed = shape[0] * shape[1] * bytes_each
    if needed <= _SMALL:
        return
    limit, source = memory_limit()
    if needed > limit:
        raise ValueError(
            f"{what} would be {shape[0]:,} × {shape[1]:,} and need {needed / 1e9:,.1f} GB, more "
            f"than {source} ({limit / 1e9:,.1f} GB). {way_out}"
        )

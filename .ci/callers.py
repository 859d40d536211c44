"""A coverage.py plug-in that records who calls each function of a package.

coverage.py starts it in every thread and child process, and shows it the package's calls alone.
Each process writes a line of JSON for each new pair of a function and its caller. The caller is
the nearest frame of the package or of the code that drives it, so a library's frames between them,
such as those of `cached_property`, are passed over.
"""

import json
import os
from types import CodeType, FrameType
from typing import Any

from coverage import CoveragePlugin, FileTracer

#: Callers other than the package: a test or a program, and none at all, as in a worker thread.
DRIVER, LIBRARY = "driver", "library"


class Recorder(CoveragePlugin, FileTracer):
    def __init__(self, package: str, drivers: str, log: str) -> None:
        self._package, self._drivers, self._log = package + os.sep, drivers + os.sep, log
        self._seen: set[tuple[Any, ...]] = set()

    def file_tracer(self, filename: str) -> FileTracer | None:
        return self if filename.startswith(self._package) and filename.endswith(".py") else None

    def has_dynamic_source_filename(self) -> bool:
        """So that coverage.py shows `dynamic_source_filename` every call."""
        return True

    def dynamic_source_filename(self, filename: str, frame: FrameType) -> None:
        """With no name returned, no lines are traced, which would be slower."""
        call = _place(frame.f_code), self._caller(frame.f_back)
        if call not in self._seen:
            self._seen.add(call)
            # At once, since some tests kill their processes.
            with open(f"{self._log}.{os.getpid()}", "a") as log:
                print(json.dumps(call), file=log)

    def _caller(self, frame: FrameType | None) -> tuple[str, int, str] | str:
        while frame is not None:
            file = frame.f_code.co_filename
            if file.startswith(self._package):
                return _place(frame.f_code)
            # The methods that `dataclass` writes are in "<string>" too, but not in `__main__`.
            is_script = file == "<string>" and frame.f_globals.get("__name__") == "__main__"
            if is_script or file.startswith(self._drivers):
                return DRIVER
            frame = frame.f_back
        return LIBRARY


def _place(code: CodeType) -> tuple[str, int, str]:
    return code.co_filename, code.co_firstlineno, code.co_name


def coverage_init(registry: Any, options: dict[str, str]) -> None:
    registry.add_file_tracer(Recorder(**options))

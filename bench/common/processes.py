"""Calls a function in another process, of this environment or of the older peers'.

Run as a module, this is that process. It imports only the modules of the functions that it is sent,
so one that is sent to the peers' environment must be in a module that needs no nearwise.
"""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

T = TypeVar("T")
BENCH = Path(__file__).parents[1]
#: The interpreter of the environment that the Makefile builds for the older peers.
OLD_PYTHON = Path(os.environ.get("NEARWISE_PEERS_PYTHON", BENCH.parent / ".venv-peers/bin/python"))
OLD_PEERS = ("metric-learn", "pylmnn")


class _Writer(pickle.Pickler):
    """Puts each array in a file of its own.

    The two environments' numpy pickles differ, and unpickling would add a copy to the peak memory.
    """

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._stem, self._count = file.name, 0

    def persistent_id(self, value: Any) -> str | tuple[Any] | None:
        if isinstance(value, np.generic):
            return (value.item(),)
        if not isinstance(value, np.ndarray):
            return None
        self._count += 1
        name = f"{self._stem}{self._count}.npy"
        np.save(name, value)
        return name


class _Reader(pickle.Unpickler):
    def persistent_load(self, key: str | tuple[Any]) -> Any:
        return np.load(key) if isinstance(key, str) else key[0]


def _write(path: Path, value: Any) -> None:
    with path.open("wb") as file:
        _Writer(file).dump(value)


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        return _Reader(file).load()


class Process:
    """A process in which `library` can be imported. It ends with this one, if not closed before.

    If a call raises, or the process uses over `cpu_limit` seconds, the process ends and `call`
    raises CalledProcessError.
    """

    def __init__(
        self, library: str = "nearwise", cpu_limit: int | None = None, python: Path | None = None
    ) -> None:
        python = python or (OLD_PYTHON if library in OLD_PEERS else Path(sys.executable))
        path = os.pathsep.join(filter(None, [str(BENCH), os.environ.get("PYTHONPATH")]))
        self._child = subprocess.Popen(
            [python, "-m", __name__, str(cpu_limit or 0)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": path},
            text=True,
        )

    def call(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        # A study's own functions have the module `__main__`, but its spec has the real name.
        module = sys.modules[function.__module__].__spec__.name
        with tempfile.TemporaryDirectory() as folder:
            _write(Path(folder, "job"), (module, function.__name__, args, kwargs))
            with suppress(BrokenPipeError):
                print(folder, file=self._child.stdin, flush=True)
            if not self._child.stdout.readline():
                raise subprocess.CalledProcessError(self._child.wait(), self._child.args)
            return _read(Path(folder, "result"))

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: Any) -> None:
        self._child.communicate()


def in_fresh_process(function: Callable[..., T], *args: Any) -> T:
    """For measuring memory, since a used process has freed memory that it would take first."""
    with Process() as process:
        return process.call(function, *args)


def _serve(cpu_limit: int) -> None:
    if cpu_limit:
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, cpu_limit))
    # Whatever a library prints, from Python or from C++, must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    for line in sys.stdin:
        folder = Path(line.rstrip("\n"))
        module, name, args, kwargs = _read(folder / "job")
        _write(folder / "result", getattr(import_module(module), name)(*args, **kwargs))
        del args, kwargs  # or they would be held while the next job is read
        print("done", file=answers, flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))

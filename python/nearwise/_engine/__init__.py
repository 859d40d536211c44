"""A back end and a thread count: what a computation runs on."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple, cast

from nearwise._engine.protocol import Core
from nearwise._engine.threads import count_threads, single_threaded_blas
from nearwise._validation.parameters import check_choice, check_n_jobs

_MODULES = {"native": "nearwise._core", "numpy": "nearwise.reference._core"}


class Engine(NamedTuple):
    core: Core
    threads: int


@contextmanager
def running(backend: str = "native", n_jobs: int | None = None) -> Iterator[Engine]:
    """Provide an engine, with BLAS held to one thread while the native core has the cores."""
    check_choice("backend", backend, _MODULES)
    n_jobs = check_n_jobs(n_jobs)
    core = cast(Core, import_module(_MODULES[backend]))
    if backend == "numpy":
        yield Engine(core, 1)
        return
    engine = Engine(core, count_threads(n_jobs))
    with single_threaded_blas:
        try:
            yield engine
        except OverflowError as error:
            raise ValueError(f"Cannot compare the rows of X: {error}.") from None

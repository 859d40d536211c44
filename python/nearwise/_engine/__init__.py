"""A back end and a thread count: what a computation runs on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, cast

from nearwise._engine.extension import native
from nearwise._engine.threads import check_n_jobs, count_threads, single_threaded_blas
from nearwise.reference._core import Core
from nearwise.reference._lmnn import EnergyRule as EnergyRule
from nearwise.reference._lmnn import PairGraph as PairGraph
from nearwise.reference._neighbors import Searcher as Searcher


class Engine(NamedTuple):
    backend: str
    threads: int

    @property
    def core(self) -> Core:
        return Core() if self.backend == "numpy" else cast(Core, native())


NUMPY = Engine("numpy", 1)
_current = ContextVar("engine", default=NUMPY)


def current_engine() -> Engine:
    """The one that holds BLAS to a thread here, or else numpy's, which has BLAS's threads."""
    return _current.get()


def engine_for(backend: str, n_jobs: int | None) -> Engine:
    """For work that calls no BLAS. Any other needs `running`."""
    if not isinstance(backend, str) or backend not in ("native", "numpy"):
        raise ValueError(f"backend must be one of 'native', 'numpy', not {backend!r}.")
    n_jobs = check_n_jobs(n_jobs)
    return NUMPY if backend == "numpy" else Engine(backend, count_threads(n_jobs))


@contextmanager
def running(backend: str = "native", n_jobs: int | None = None) -> Iterator[Engine]:
    """Provide an engine, with BLAS held to one thread while the native core has the cores."""
    if (engine := engine_for(backend, n_jobs)) is NUMPY:
        yield engine
        return
    token = _current.set(engine)
    try:
        with single_threaded_blas():
            yield engine
    finally:
        _current.reset(token)

"""A back end and a thread count: what a computation runs on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

from nearwise._engine.blas import single_threaded_blas
from nearwise._engine.extension import native
from nearwise._engine.protocol import Core
from nearwise._engine.threads import check_n_jobs, count_threads
from nearwise.reference import _core as twin


class Engine(NamedTuple):
    backend: str
    threads: int

    @property
    def core(self) -> Core:
        return cast(Core, twin if self.backend == "numpy" else native())


@contextmanager
def running(backend: str = "native", n_jobs: int | None = None) -> Iterator[Engine]:
    """Provide an engine, with BLAS held to one thread while the native core has the cores."""
    if not isinstance(backend, str) or backend not in ("native", "numpy"):
        raise ValueError(f"backend must be one of 'native', 'numpy', not {backend!r}.")
    n_jobs = check_n_jobs(n_jobs)
    if backend == "numpy":
        yield Engine(backend, 1)
        return
    engine = Engine(backend, count_threads(n_jobs))
    with single_threaded_blas():
        yield engine

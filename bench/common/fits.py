"""Times any library's fit, in a process other than the caller's.

metric-learn and pylmnn need older packages than the rest, and every import adds to the peak memory.
So this file imports no library until it is asked to.
"""

import signal
import sys
import time
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from common.measure import loaded_blas, peak_megabytes, repeated, timed
from common.processes import Process

#: Given the arrays, returns the learned map and the iterations taken, if known.
Fit = Callable[..., tuple[np.ndarray, Any]]
#: `Library` repeats a quicker fit for this long, after a pause for other processes' idle threads.
REPEAT_SECONDS, SETTLE_SECONDS = 0.1, 0.15


class Outcome(NamedTuple):
    seconds: float
    L: np.ndarray | None = None
    #: "capped", "not finite" or the kind of error. Only `Library` reports these.
    failure: str | None = None
    n_iter: int | None = None
    #: The peak of the whole process.
    megabytes: float | None = None
    blas: Sequence[str] = ()

    @property
    def shown_seconds(self) -> str:
        if self.failure is None:
            return f"{self.seconds:.3g}"
        return f"capped at {self.seconds:g}" if self.failure == "capped" else self.failure


def _estimator(make: Callable[[], Any]) -> Fit:
    def fit(*arrays: np.ndarray) -> tuple[np.ndarray, Any]:
        model = make().fit(*arrays)
        return model.components_, getattr(model, "n_iter_", None)

    return fit


def _nearwise(method: str, options: dict[str, Any]) -> Fit:
    import nearwise

    def fit_pairs(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, Any]:
        model = getattr(nearwise, method)(**options).fit_pairs(X[:, 0], X[:, 1], y)
        return model.components_, model.n_iter_

    def search(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, Any]:
        return nearwise.Index(X.astype(np.float32), **options).search()[1][:1], None

    others = {"ITML": fit_pairs, "MMC": fit_pairs, "search": search}
    return others.get(method) or _estimator(lambda: getattr(nearwise, method)(**options))


def _scikit_learn(method: str, options: dict[str, Any]) -> Fit:
    from sklearn.neighbors import NeighborhoodComponentsAnalysis

    return _estimator(lambda: NeighborhoodComponentsAnalysis(random_state=0, **options))


def _drop_in(method: str, options: dict[str, Any]) -> Fit:
    from nearwise import metric_learn

    return _estimator(lambda: getattr(metric_learn, method)(**options))


def _metric_learn(method: str, options: dict[str, Any]) -> Fit:
    import metric_learn

    kind, options = getattr(metric_learn, method), dict(options)
    if isinstance(options.get("basis"), np.ndarray):
        # metric-learn 0.7.0's SCML fails when given an array, so it is handed one from within.
        basis = options.pop("basis")
        kind = type("SCML", (kind,), {"_initialize_basis": lambda *_: (basis, len(basis))})
    return _estimator(lambda: kind(**options))


def _pylmnn(method: str, options: dict[str, Any]) -> Fit:
    # Only its tuning module uses GPyOpt, which no longer installs.
    sys.modules["pylmnn.bayesopt"] = types.SimpleNamespace(find_hyperparams=None)
    from pylmnn import LargeMarginNearestNeighbor

    return _estimator(lambda: LargeMarginNearestNeighbor(random_state=0, n_jobs=-1, **options))


def _mlpack(method: str, options: dict[str, Any]) -> Fit:
    import mlpack

    def fit(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, Any]:
        learn = getattr(mlpack, method.lower())
        return learn(input_=X.copy(), labels=y.copy(), seed=1, **options)["output"].T, None

    return fit


LIBRARIES = {
    "nearwise": _nearwise,
    "nearwise.metric_learn": _drop_in,
    "scikit-learn": _scikit_learn,
    "metric-learn": _metric_learn,
    "pylmnn": _pylmnn,
    "mlpack": _mlpack,
}


def _outcome(attempt: Callable[[], tuple[Any, float]], seconds: float) -> Outcome:
    (L, n_iter), median = repeated(attempt, seconds)
    megabytes = peak_megabytes()
    L = np.array(L.toarray() if hasattr(L, "toarray") else np.real(L), float, order="C")
    return Outcome(median, L, None, n_iter and int(n_iter), megabytes, loaded_blas())


def _prepare(library: str, method: str, options: dict[str, Any]) -> Fit:
    warnings.simplefilter("ignore")
    return LIBRARIES[library](method, options)


def _fit(job: tuple[Any, ...], arrays: Sequence[np.ndarray], seconds: float) -> Outcome:
    fit = _prepare(*job)
    return _outcome(lambda: timed(fit, *arrays), seconds)


def fit_each(
    library: str,
    method: str,
    problems: list[tuple[np.ndarray, np.ndarray]],
    options: dict[str, Any] | None = None,
    *,
    seconds: float = 0,
    cpu_limit: int | None = None,
) -> list[Outcome]:
    """In one fresh process. Each fit is repeated for `seconds`, and its median time is taken."""
    job = library, method, options or {}
    with Process(library, cpu_limit) as process:
        return [process.call(_fit, job, arrays, seconds) for arrays in problems]


class _CappedError(BaseException):
    """Not an Exception, so that no library takes it for a failure of its own."""


def _stop(*_: Any) -> None:
    raise _CappedError


def _try_fit(
    job: tuple[Any, ...], arrays: Sequence[np.ndarray], is_timed: bool, cap: float
) -> Outcome:
    fit = _prepare(*job)
    time.sleep(SETTLE_SECONDS * is_timed)
    signal.signal(signal.SIGALRM, _stop)
    try:
        signal.setitimer(signal.ITIMER_REAL, cap)
        # Copies, in case a class writes to its arguments.
        found = _outcome(
            lambda: timed(fit, *(array.copy() for array in arrays)), REPEAT_SECONDS * is_timed
        )
    except _CappedError:
        return Outcome(cap, failure="capped")
    except Exception as error:
        return Outcome(0, failure=type(error).__name__)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return found if np.isfinite(found.L).all() else Outcome(found.seconds, failure="not finite")


class Library:
    """One process for all of a study's fits, for when starting it takes longer than most of them.

    A fit that raises, or that takes over `cap` seconds, gives an outcome with a `failure`.
    """

    def __init__(self, library: str, cap: float) -> None:
        self._library, self._cap, self._process = library, cap, Process(library)

    def fit(
        self, method: str, options: dict[str, Any], *arrays: np.ndarray, is_timed: bool = True
    ) -> Outcome:
        job = self._library, method, options
        return self._process.call(_try_fit, job, arrays, is_timed, self._cap)

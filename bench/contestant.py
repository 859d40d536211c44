"""Runs one library's fit, timed, in a process of its own: contestant.py JOB RESULT.

metric-learn and pylmnn need older packages than the rest, so this file imports nothing of the
project's, and nothing until it is asked to.
"""

import pickle
import resource
import sys
import time
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

#: Given the arrays by name, returns the learned map and the iterations taken, if known.
Fit = Callable[..., tuple[np.ndarray, Any]]


def _estimator(make: Callable[[], Any]) -> Fit:
    def fit(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, Any]:
        model = make().fit(X, y)
        return model.components_, getattr(model, "n_iter_", None)

    return fit


def _nearwise(method: str, options: dict[str, Any]) -> Fit:
    import nearwise

    def fit_pairs(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, Any]:
        model = getattr(nearwise, method)(**options).fit_pairs(X[:, 0], X[:, 1], y)
        return model.components_, model.n_iter_

    def search(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, Any]:
        return nearwise.Index(X.astype(np.float32), **options).search()[1][:1], None

    def linkage(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, Any]:
        return nearwise.linkage(X, **options)[-1:], None

    others = {"ITML": fit_pairs, "MMC": fit_pairs, "search": search, "linkage": linkage}
    return others.get(method) or _estimator(lambda: getattr(nearwise, method)(**options))


def _scikit_learn(method: str, options: dict[str, Any]) -> Fit:
    from sklearn.neighbors import NeighborhoodComponentsAnalysis

    return _estimator(lambda: NeighborhoodComponentsAnalysis(random_state=0, **options))


def _metric_learn(method: str, options: dict[str, Any]) -> Fit:
    import metric_learn

    return _estimator(lambda: getattr(metric_learn, method)(**options))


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
    "scikit-learn": _scikit_learn,
    "metric-learn": _metric_learn,
    "pylmnn": _pylmnn,
    "mlpack": _mlpack,
}


def _peak_megabytes() -> float:
    """This program's own peak. getrusage would include the parent's, from before the exec."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    peaks = [int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")]
    return peaks[0] if peaks else float("nan")


def blas_kernels() -> list[str]:
    """For each BLAS that this process has loaded, its folder and the kernels that it runs."""
    from threadpoolctl import threadpool_info

    return sorted(
        f"{Path(pool['filepath']).parent.name} {pool['version']} {pool.get('architecture')}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    )


def time_fit(fit: Fit, files: list[str], seconds: float) -> dict[str, Any]:
    """Repeat the fit for so many seconds, at least once, and give the median time."""
    X, y = map(np.load, files)
    times: list[float] = []
    while not times or (sum(times) < seconds and len(times) < 200):
        start = time.perf_counter()
        L, n_iter = fit(X, y)
        times.append(time.perf_counter() - start)
    return {
        "seconds": float(np.median(times)),
        "L": (L.toarray() if hasattr(L, "toarray") else np.real(L)).tolist(),
        "n_iter": None if n_iter is None else int(n_iter),
        "megabytes": _peak_megabytes(),
        "blas": blas_kernels(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = pickle.loads(Path(sys.argv[1]).read_bytes())
    if job["cpu_limit"]:
        resource.setrlimit(resource.RLIMIT_CPU, (job["cpu_limit"],) * 2)
    options = {k: np.array(v) if isinstance(v, list) else v for k, v in job["options"].items()}
    fit = LIBRARIES[job["library"]](job["method"], options)
    results = [time_fit(fit, files, job["seconds"]) for files in job["files"]]
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))

"""Fits any library in a fresh process, and scores every result with one evaluator."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nearwise as nw
from sets import Split

HERE = Path(__file__).parent
#: The interpreter of the environment that the Makefile builds for the older peers.
OLD_PYTHON = Path(os.environ.get("NEARWISE_PEERS_PYTHON", HERE.parent / ".venv-peers/bin/python"))


class Outcome(NamedTuple):
    seconds: float
    L: np.ndarray
    n_iter: int | None
    megabytes: float
    blas: list[str]


def fit_each(
    library: str,
    method: str,
    problems: list[tuple[np.ndarray, np.ndarray]],
    options: dict[str, Any] | None = None,
    *,
    seconds: float = 0,
    cpu_limit: int | None = None,
) -> list[Outcome]:
    python = OLD_PYTHON if library in ("metric-learn", "pylmnn") else sys.executable
    # Arrays cross as files and lists, since the two environments' numpy pickles differ.
    plain = {name: np.asarray(value).tolist() for name, value in (options or {}).items()}
    job = {
        "library": library,
        "method": method,
        "options": plain,
        "seconds": seconds,
        "cpu_limit": cpu_limit,
    }
    with tempfile.TemporaryDirectory() as folder:
        job["files"] = [
            [f"{folder}/{at}{name}.npy" for name in "Xy"] for at in range(len(problems))
        ]
        for files, arrays in zip(job["files"], problems, strict=True):
            for file, array in zip(files, arrays, strict=True):
                np.save(file, array)
        Path(folder, "job").write_bytes(pickle.dumps(job))
        command = [python, HERE / "contestant.py", f"{folder}/job", f"{folder}/result"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        results = pickle.loads(Path(folder, "result").read_bytes())
    return [Outcome(**{**result, "L": np.array(result["L"])}) for result in results]


def knn_error(split: Split, L: np.ndarray | None = None, k: int = 3) -> float:
    """The test error in percent, under a map or else Euclidean distance."""
    X, X_test = (part if L is None else part @ L.T for part in split[::2])
    return 100 * (1 - nw.KNNClassifier(n_neighbors=k).fit(X, split.y).score(X_test, split.y_test))


def nca_score(split: Split, L: np.ndarray) -> float:
    """The paper's objective per point. Higher is better."""
    return nw.kernels.nca_objective(L, split.X, split.y)[0] / len(split.X)


def lmnn_loss(split: Split, L: np.ndarray) -> float:
    """The paper's loss per point, with three targets and equal weights."""
    targets = nw.kernels.target_neighbors(split.X, split.y, 3)
    return nw.kernels.lmnn_objective(L, split.X, split.y, targets)[0] / len(split.X)

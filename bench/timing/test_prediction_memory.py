"""The memory that an answer for 2,000,000 rows takes, beyond the rows and the answer.

It is the rise in the process's peak resident size, so it needs Linux and glibc.
`-s` shows each figure.
"""

import ctypes

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from common.measure import peak_bytes, reset_peak, resident_bytes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
#: In float64 the rows would take 512 MB.
N_ROWS, WIDTH, N_TRAINING, LIMIT = 2_000_000, 32, 200, 300e6
NETWORK = {"n_maps": 1, "max_iter": 1}
MODELS = {
    "KNNClassifier": nw.KNNClassifier(),
    "KNNClassifier(NCA)": nw.KNNClassifier(nw.NCA(max_iter=2)),
    "KNNClassifier(NonlinearNCA)": nw.KNNClassifier(nw.NonlinearNCA(**NETWORK)),
    "KNNRegressor": nw.KNNRegressor(n_neighbors=10),
    "KNNRegressor(pipeline)": nw.KNNRegressor(
        make_pipeline(StandardScaler(), nw.MLKR(max_iter=2)), n_neighbors=10
    ),
    "TableClassifier": nw.TableClassifier(n_neighbors=16, n_bins=2, **NETWORK),
    "TableRegressor": nw.TableRegressor(n_neighbors=16, n_bins=2, **NETWORK),
    "EnergyClassifier": nw.EnergyClassifier(nw.LMNN(max_iter=2)),
    "LocalLMNN": nw.LocalLMNN(max_iter=2),
    "PairClassifier": nw.PairClassifier(nw.RCA()),
    "NCA": nw.NCA(4, max_iter=2),
    "NonlinearNCA": nw.NonlinearNCA(**NETWORK),
    "EmbeddingAdapter": nw.EmbeddingAdapter(4, max_iter=2),
    "TableEncoder": nw.TableEncoder(n_bins=0),
}
LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "Arrow": pa.table}
CASES = [
    *((name, "predict", "numpy") for name, model in MODELS.items() if hasattr(model, "predict")),
    *(
        (name, "predict", kind)
        for name in ("KNNClassifier", "TableRegressor")
        for kind in LIBRARIES
    ),
    ("KNNRegressor(pipeline)", "predict", "pandas"),
    ("EnergyClassifier", "predict", "polars"),
    ("LocalLMNN", "predict", "Arrow"),
    ("KNNClassifier(NCA)", "predict_proba", "pandas"),
    ("TableClassifier", "predict_proba", "pandas"),
    ("KNNClassifier", "kneighbors", "numpy"),
    ("EnergyClassifier", "decision_function", "numpy"),
    ("PairClassifier", "decision_function", "numpy"),
    ("NCA", "transform", "polars"),
    ("NonlinearNCA", "transform", "numpy"),
    ("EmbeddingAdapter", "transform", "numpy"),
    ("TableEncoder", "transform", "pandas"),
]


def table(n_rows, kind, of_pairs):
    shape = (n_rows, 2, WIDTH) if of_pairs else (n_rows, WIDTH)
    cells = np.random.default_rng(0).integers(-100, 100, shape, np.int8)
    if kind == "numpy":
        return cells
    return LIBRARIES[kind]({f"x{at}": cells[:, at].copy() for at in range(WIDTH)})


@pytest.mark.parametrize(("name", "method", "kind"), CASES)
def test_two_million_rows(name, method, kind):
    training, X = (table(n, kind, name == "PairClassifier") for n in (N_TRAINING, N_ROWS))
    answer = getattr(MODELS[name].fit(training, np.arange(N_TRAINING) % 2), method)
    ctypes.CDLL(None).malloc_trim(0)  # or pages that earlier cases freed would hide the rise
    reset_peak()
    before, result = resident_bytes(), answer(X)
    parts = result if isinstance(result, tuple) else [result]
    extra = peak_bytes() - before - sum(part.nbytes for part in parts)
    print(f"\n{name}.{method} on {kind}: {extra / 1e6:.0f} MB")
    assert len(parts[0]) == N_ROWS
    assert extra < LIMIT

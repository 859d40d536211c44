"""A size that cannot be held is refused before its memory is asked for."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import nearwise as nw
from helpers import LINEAR, peak_bytes
from nearwise._base import memory

LIMIT = 20e6
RANDOM = np.random.default_rng(0)
TALL, WIDE, SQUARE = (RANDOM.normal(size=shape) for shape in ((3000, 3), (12, 40_000), (420, 400)))
SPARSE = csr_array(WIDE * (abs(WIDE) > 3))
Y = np.arange(3000) % 2


@pytest.fixture(autouse=True)
def _little_memory(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: (LIMIT, "this test allows"))


def assert_refused_early(call):
    def refused():
        with pytest.raises(ValueError, match="this test allows"):
            call()

    assert peak_bytes(refused) < LIMIT


@pytest.mark.parametrize("Learner", [*LINEAR, nw.NonlinearNCA, nw.LocalLMNN])
@pytest.mark.parametrize("X", [WIDE, SPARSE], ids=["dense", "sparse"])
def test_wide_rows(Learner, X):
    assert_refused_early(lambda: Learner(12).fit(X, Y[:12]))


CALLS = {
    "span": lambda: nw.RCA().fit(SQUARE, Y[:420]),
    "pairs": lambda: nw.ITML().fit_pairs(WIDE[:6], WIDE[6:]),
    "components": lambda: nw.NCA(3000).fit(WIDE[:, :3000], Y[:12]),
    "unseen axes": lambda: nw.RCA(1000).fit(WIDE[:, :1000], Y[:12]),
    "prior": lambda: nw.ITML(prior="identity").fit(WIDE[:, :1000], Y[:12]),
    "LFDA": lambda: nw.LFDA(n_neighbors=1400).fit(TALL, Y),
    "targets": lambda: nw.LMNN(n_neighbors=1400).fit(TALL, Y),
    "local targets": lambda: nw.LocalLMNN(n_neighbors=1400).fit(TALL, Y),
    "impostors": lambda: nw.LMNN(n_impostors=1400).fit(TALL, Y),
    "units": lambda: nw.NonlinearNCA(n_hidden=4096, n_maps=64).fit(TALL, Y),
    "tuning": lambda: nw.KNNRegressor(n_neighbors=1400).fit(TALL, Y),
    "table's tuning": lambda: nw.TableRegressor(n_neighbors=1400).fit(TALL, Y),
    "kneighbors": lambda: nw.KNNClassifier().fit(TALL, Y).kneighbors(TALL, 1400),
    "explain": lambda: nw.KNNClassifier(n_neighbors=1400).fit(TALL, Y).explain(TALL),
    "index": lambda: nw.Index(np.broadcast_to(np.int8(1), (10**6, 8))),
    "embedding": lambda: nw.kernels.nca_objective(TALL, TALL, Y),
    "data": lambda: nw.datasets.make_gaussian_classes(n_features=3000),
    "rings": lambda: nw.datasets.make_rings(10**7),
    "drawn pairs": lambda: nw.Constraints.from_labels(0 * Y, 100_000, n_dissimilar=0),
    "chunklets": lambda: nw.Constraints(10**7, [[0, 1]]).chunklets(),
}


@pytest.mark.parametrize("name", CALLS)
def test_large_counts(name):
    assert_refused_early(CALLS[name])

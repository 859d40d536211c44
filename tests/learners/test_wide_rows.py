"""At the width of embeddings the algebra is the core's, and float32 rows are mapped in float32."""

import numpy as np
import pytest

import nearwise as nw
from helpers import assert_close, peak_bytes
from nearwise import _core

CLOSED_FORMS = [nw.RCA, nw.ConstraintFLD, nw.CodingSimilarity]


def groups(n_rows=1500, dim=141):
    random, y = np.random.default_rng(0), np.arange(n_rows) // 5
    return random.normal(size=(n_rows, dim)) + random.normal(size=(n_rows // 5, dim))[y], y


@pytest.mark.parametrize("shape", [(1500, 141), (200, 700)], ids=str)
@pytest.mark.parametrize("Learner", CLOSED_FORMS)
def test_both_back_ends_learn_the_same_similarity(Learner, shape):
    X, y = groups(*shape)
    native, again = (Learner(n_jobs=3).fit(X, y) for _ in range(2))
    np.testing.assert_array_equal(native.components_, again.components_)
    expected = Learner(backend="numpy").fit(X, y).similarity(X[:30])
    assert_close(native.similarity(X[:30]), expected, 1e-9)


@pytest.mark.parametrize("kernel", ["descending_eigh", "matmul", "solve_triangular", "affine_map"])
def test_the_algebra_runs_in_the_core_on_the_threads_asked_for(kernel, monkeypatch):
    teams, call = [], getattr(_core, kernel)
    monkeypatch.setattr(_core, kernel, lambda *given: (teams.append(given[-1]), call(*given))[1])
    X, y = groups()
    nw.CodingSimilarity(n_jobs=3).fit_transform(X.astype(np.float32), y)
    assert set(teams) == {3}


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e4), (1e-30, 0), (1e30, 0)])
@pytest.mark.parametrize("Learner", [nw.RCA, nw.CodingSimilarity])
def test_a_float32_transform_is_as_exact_as_its_result_can_be(Learner, scale, offset):
    X, y = groups()
    X = (scale * X + offset).astype(np.float32)
    model = Learner().fit(X, y)
    Z = model.transform(X)
    assert Z.dtype == np.float32
    assert_close(Z, model.transform(X.astype(float)), 1e-6)


def test_a_float32_transform_copies_no_rows():
    X, y = groups()
    X, model = X.astype(np.float32), nw.RCA(2).fit(X, y)
    assert peak_bytes(lambda: model.transform(X)) < X.nbytes / 4


def test_equal_rows_tie_under_a_wide_metric_whatever_batch_they_came_in():
    X, y = groups()
    index = nw.Index(X, nw.RCA().fit(X, y)).add(X[700:703])
    similarities, rows = index.search(X[700:703] + 0.01, 2)
    np.testing.assert_array_equal(rows, [[700, 1500], [701, 1501], [702, 1502]])
    np.testing.assert_array_equal(similarities[:, 0], similarities[:, 1])

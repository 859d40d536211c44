import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse

import nearwise as nw
from helpers import blobs


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(("n_features", "n_classes", "seed"), [(3, 2, 0), (6, 5, 1), (8, 12, 2)])
def test_it_reaches_the_convex_optimum(diagonal, n_features, n_classes, seed):
    X, y = blobs(120, n_features, n_classes, separation=1, seed=seed)
    known = nw.Constraints.from_labels(y, 60)
    alike, unlike = (X[pairs[:, 0]] - X[pairs[:, 1]] for pairs in (known.similar, known.dissimilar))
    size = n_features
    used = (
        cp.diag(cp.Variable(size, nonneg=True)) if diagonal else cp.Variable((size, size), PSD=True)
    )
    spread = cp.sum(cp.sqrt(cp.sum(cp.multiply(unlike @ used, unlike), axis=1)))
    problem = cp.Problem(cp.Maximize(spread), [cp.trace(alike.T @ alike @ used) <= 60])
    optimum = problem.solve(solver="CLARABEL") / np.sqrt(60)

    model = nw.MMC(diagonal=diagonal, shrinkage=0).fit(X, constraints=known)
    assert (model.pair_distance(X[known.similar]) ** 2).sum() == pytest.approx(1)
    assert model.pair_distance(X[known.dissimilar]).sum() == pytest.approx(optimum, rel=1e-3)


def test_a_diagonal_metric_is_sparse_and_can_select_features():
    X, y = blobs(300, 6, separation=0)
    X[:, 4] += 3 * y
    model = nw.MMC(diagonal=True).fit(X, y)
    assert scipy.sparse.issparse(model.components_)
    np.testing.assert_allclose(model.transform(X), X * model.components_.diagonal())
    assert nw.MMC(1, diagonal=True).fit(X, y).components_.indices.tolist() == [4]


@pytest.mark.parametrize("diagonal", [False, True])
def test_a_singular_scatter_needs_shrinkage(diagonal):
    X, y = blobs(60, 3)
    X[:, 0] = y
    with pytest.raises(ValueError, match="shrinkage"):
        nw.MMC(diagonal=diagonal, shrinkage=0).fit(X, y)
    assert nw.KNNClassifier(nw.MMC(diagonal=diagonal)).fit(X, y).score(X + 0.1, y) == 1


def test_dissimilar_pairs_are_drawn_where_none_are_given():
    random = np.random.default_rng(0)
    A, B = random.normal(size=(300, 2)) + [0.1, 3] * random.normal(size=(2, 300, 2))
    M = nw.MMC().fit_pairs(A, B).get_mahalanobis_matrix()
    assert M[0, 0] > 100 * M[1, 1]
    with pytest.raises(ValueError, match="none are dissimilar"):
        nw.MMC().fit(A, np.zeros(300))


@pytest.mark.parametrize("diagonal", [False, True])
def test_only_the_default_keeps_every_axis(diagonal):
    X, y = blobs(3000, 8, n_classes=2)
    conditions = [
        np.linalg.cond(
            nw.MMC(diagonal=diagonal, shrinkage=amount).fit(X, y).get_mahalanobis_matrix()
        )
        for amount in ("auto", 0)
    ]
    assert 100 * conditions[0] < conditions[1]

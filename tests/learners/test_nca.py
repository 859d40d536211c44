import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import NeighborhoodComponentsAnalysis

import nearwise as nw
from helpers import blobs, knn_error


@pytest.mark.parametrize("loss", ["accuracy", "log"])
def test_without_a_penalty_the_curve_is_the_papers_objective(loss):
    X, y = blobs(300, 6, separation=0.6)
    start = np.eye(3, 6)
    model = nw.NCA(loss=loss, alpha=0, init=start).fit(X, y)
    ends = [nw.kernels.nca_objective(L, X, y, loss)[0] for L in (start, model.components_)]
    np.testing.assert_allclose(model.loss_curve_[[0, -1]], -np.array(ends) / 300, rtol=1e-4)
    assert ends[1] > ends[0]


def test_it_reaches_scikit_learns_objective_from_the_same_start(digits):
    X, y = PCA(20).fit_transform(digits[0][:600] / 16), digits[1][:600]
    start = np.eye(10, 20)
    ours = nw.NCA(loss="accuracy", alpha=0, init=start).fit(X, y)
    theirs = NeighborhoodComponentsAnalysis(10, init=start).fit(X, y)
    scores = [nw.kernels.nca_objective(model.components_, X, y)[0] for model in (ours, theirs)]
    assert scores[0] >= 0.995 * scores[1]


def test_a_larger_penalty_gives_a_smaller_map(wine):
    sizes = [nw.NCA(alpha=alpha).fit_transform(*wine).var(axis=0).sum() for alpha in (0.1, 3, 100)]
    assert sizes[0] > sizes[1] > sizes[2]


def test_two_dimensions_keep_the_digits_apart_better_than_pca(digits):
    X, y = (part[:900] for part in digits)
    assert knn_error(nw.NCA(2), X, y) < 0.8 * knn_error(None, PCA(2).fit_transform(X), y)

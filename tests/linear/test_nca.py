import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import NeighborhoodComponentsAnalysis

import nearwise as nw
from helpers import blobs, knn_error, peak_bytes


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


@pytest.mark.slow
def test_two_dimensions_keep_the_digits_apart_better_than_pca(digits):
    X, y = (part[:900] for part in digits)
    assert knn_error(nw.NCA(2), X, y) < 0.8 * knn_error(None, PCA(2).fit_transform(X), y)


@pytest.fixture
def hidden():
    """Only features 3 and 7 tell the classes apart, and neither does alone."""
    X = np.random.default_rng(0).normal(size=(400, 12))
    return X * np.logspace(-3, 3, 12), (X[:, 3] > 0) ^ (X[:, 7] > 0)


@pytest.mark.parametrize("diagonal", [False, True])
def test_importances_find_the_features_that_matter_in_any_units(hidden, diagonal):
    X, y = hidden
    shares = nw.NCA(diagonal=diagonal).fit(X, y).feature_importances_
    assert shares.sum() == pytest.approx(1)
    assert shares[[3, 7]].sum() > 0.9
    rescaled = nw.NCA(diagonal=diagonal).fit(X * np.logspace(0, 4, 12), y)
    np.testing.assert_allclose(rescaled.feature_importances_, shares, atol=0.01)


def test_a_diagonal_map_selects_features(hidden):
    X, y = hidden
    model = nw.NCA(2, diagonal=True).fit(X, y)
    assert sorted(model.components_.indices) == [3, 7]
    assert knn_error(model, X, y) < 0.1 < 0.4 < knn_error(None, X, y)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_diagonal_fit_ends_where_the_papers_objective_is_flat(backend):
    X, y = blobs(150, 3, separation=0.5)
    options = {"alpha": 0, "tol": 1e-10, "dtype": "float64", "backend": backend}
    L = (model := nw.NCA(diagonal=True, **options).fit(X, y)).components_.toarray()
    value, gradient = nw.reference.nca_objective(L, X, y, "log")
    assert model.loss_curve_[-1] == pytest.approx(-value / 150)
    assert abs(np.diag(gradient)).max() < 1e-2


def test_a_diagonal_fit_needs_memory_linear_in_the_features():
    X = np.random.default_rng(0).normal(size=(60, 30_000))
    assert peak_bytes(lambda: nw.NCA(diagonal=True).fit(X, np.arange(60) % 2)) < 5 * X.nbytes


def test_in_two_dimensions_several_starts_end_lower_than_the_usual_one(digits, monkeypatch):
    def losses():
        fits = (nw.NCA(2, alpha=3).fit(digits[0][at::3], digits[1][at::3]) for at in range(3))
        return np.array([model.loss_curve_[-1] for model in fits])

    several = losses()
    monkeypatch.setattr("nearwise._linear.nca.should_multistart", lambda data: False)
    usual = losses()
    assert (several < usual + 2e-3).all()
    assert (several < 0.97 * usual).any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fit_of_few_steps_tries_no_other_starts(digits, monkeypatch):
    monkeypatch.delattr("nearwise._linear.nca.successive_halving")
    assert nw.NCA(2, max_iter=3).fit(*digits).n_iter_ == 3

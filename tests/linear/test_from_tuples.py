"""ITML, LSML, SCML and SDML on pairs, triplets and quadruplets as users have them."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import nearwise as nw
from helpers import assert_close, blobs, knn_error, peak_bytes, vote_error
from nearwise._engine import running
from nearwise._linalg.points import stack
from nearwise._linear.tuples import _first_copies, neighbor_triplets

from_pairs = pytest.mark.parametrize("Learner", [nw.ITML, nw.SDML])
from_comparisons = pytest.mark.parametrize("Learner", [nw.LSML, nw.SCML])
with_prior = pytest.mark.parametrize("Learner", [nw.ITML, nw.LSML, nw.SDML])
PAPERS = {nw.LSML: {"gamma": 1, "prior": "identity"}, nw.SCML: {"beta": 1e-5}}


def noisy(n_rows, width=8, seed=0):
    """Three classes in the first two columns, under louder noise in the rest."""
    random, y = np.random.default_rng(seed), np.arange(n_rows) % 3
    X = 4 * random.normal(size=(n_rows, width))
    X[:, :2] = X[:, :2] / 8 + 2 * np.eye(3, 2)[y]
    return X, y


def triplets(X):
    """For rows from `noisy`."""
    return X[:-3], X[3:], X[1:-2]


def error_of(model, width=8):
    return vote_error(model, *noisy(300, width, 1), *noisy(300, width, 2))


@from_comparisons
def test_comparisons_teach_which_columns_matter(Learner):
    X = noisy(200)[0]
    A, B, C = triplets(X)
    assert error_of(None) > 0.3
    assert error_of(Learner().fit_triplets(A, B, C)) < 0.08
    assert error_of(Learner().fit_quadruplets(A, B, C[::-1], A[::-1])) < 0.08


@from_comparisons
def test_a_triplet_is_a_quadruplet_in_any_form(Learner):
    A, B, C = triplets(noisy(60)[0].round(1))
    wanted = Learner().fit_triplets(A, B, C).get_mahalanobis_matrix()
    for tables in (A, B, A, C), (sp.csr_array(A), B.tolist(), A, sp.csr_array(C)):
        assert_close(Learner().fit_quadruplets(*tables).get_mahalanobis_matrix(), wanted, 1e-6)


@from_comparisons
def test_comparisons_of_weight_0_do_not_count(Learner):
    A, B, C = triplets(noisy(200)[0])
    tables, weights = (np.vstack(each) for each in ([A, A], [B, C], [C, B])), [1e-200, 0]
    model = Learner().fit_triplets(*tables, sample_weight=np.repeat(weights, len(A)))
    np.testing.assert_array_equal(model.components_, Learner().fit_triplets(A, B, C).components_)
    with pytest.raises(ValueError, match="0 for every row"):
        model.fit_triplets(A, B, C, sample_weight=np.zeros(len(A)))


@from_comparisons
@pytest.mark.parametrize("is_papers", [False, True])
def test_more_features_than_triplets(Learner, is_papers):
    for seed in range(1 if is_papers else 20):
        X, y = blobs(300, 40, separation=2, seed=seed)
        order = np.argsort(y, kind="stable").reshape(3, -1).T.ravel()
        A, B, C = triplets(X[order[:15]])
        model = Learner(**PAPERS[Learner] if is_papers else {}).fit_triplets(A, B, C)
        is_met = model.paired_similarity(A, B) > model.paired_similarity(A, C)
        if is_papers and Learner is nw.LSML:
            # Its loss has no margin, so it shrinks a mistake of the prior's but never ends it.
            is_met |= ((A - B) ** 2).sum(axis=1) > ((A - C) ** 2).sum(axis=1)
        assert is_met.all()
        assert vote_error(model, X[:150], y[:150], X[150:], y[150:]) < 0.05


@from_comparisons
@pytest.mark.parametrize("is_papers", [False, True])
def test_comparisons_of_equal_points(Learner, is_papers):
    A, B, C = (table.copy() for table in triplets(noisy(200)[0]))
    B[:5], C[3:9] = A[:5], A[3:9]
    model = Learner(**PAPERS[Learner] if is_papers else {}).fit_triplets(A, B, C)
    assert error_of(model) < error_of(None) - 0.05


@from_comparisons
def test_tables_that_do_not_match_are_named(Learner):
    A, B, C = triplets(noisy(30)[0])
    with pytest.raises(ValueError, match="anchors has 27 rows but negatives has 26"):
        Learner().fit_triplets(A, B, C[1:])
    with pytest.raises(ValueError, match="D contains NaN at row 0"):
        Learner().fit_quadruplets(A, B, A, C * np.nan)
    with pytest.raises(ValueError, match="7 features"):
        Learner().fit_triplets(A, B[:, 1:], C)


@pytest.mark.parametrize("width", [3, 8, 37, 300])
@pytest.mark.parametrize("form", [np.asfortranarray, sp.csr_array])
def test_a_row_is_known_again_wherever_and_however_it_is_stored(width, form):
    X = noisy(1001, width)[0]
    order = np.random.default_rng(1).permutation(len(X))
    found = _first_copies(stack([X, X[order], form(X[::-1])]))
    rows = np.arange(len(X))
    np.testing.assert_array_equal(found, np.r_[rows, order, rows[::-1]])


def test_triplets_from_labels_pair_the_nearest_of_each_kind():
    X, y = np.array([[0.0], [1], [3], [4.5], [9], [20]]), np.array([0, 0, 0, 1, 1, 2], np.int32)
    with running() as engine:
        found = neighbor_triplets(X, y, 1, 2, engine).tolist()
        assert len(neighbor_triplets(X, y, 10**9, 10**9, engine)) == 3 * 2 * 3 + 2 * 1 * 4
    wanted = [(0, 1, (3, 4)), (1, 0, (3, 4)), (2, 1, (3, 4)), (3, 4, (1, 2)), (4, 3, (1, 2))]
    assert found == [[row, target, other] for row, target, others in wanted for other in others]


@from_pairs
def test_pairs_in_each_form_teach_which_columns_matter(Learner):
    X, y = noisy(200)
    known = nw.Constraints.from_labels(y, 150)
    A, B = X[np.vstack([known.similar, known.dissimilar]).T]
    for model in (
        Learner().fit(X, constraints=known),
        Learner().fit_pairs(A, B, np.arange(300) < 150),
        Learner().fit_pairs(A[:150], B[:150]),
    ):
        assert error_of(model) < 0.08


@from_pairs
def test_pairs_of_weight_0_do_not_count(Learner):
    A, B, C = triplets(noisy(100)[0])
    first, second, y = np.vstack([A, A, 9 * B]), np.vstack([B, C, A]), np.arange(291) % 194 < 97
    wanted = Learner().fit_pairs(first[:194], second[:194], y[:194]).similarity(A)
    model = Learner().fit_pairs(first, second, y, sample_weight=np.arange(291) < 194)
    assert_close(model.similarity(A), wanted, 1e-6)


@pytest.mark.parametrize("Learner", [nw.ITML, nw.LSML, nw.SCML, nw.SDML])
def test_a_feature_that_varies_only_among_the_far_rows_counts(Learner):
    A, B, C = np.random.default_rng(0).normal(size=(3, 300, 6))
    A[:, 0], B[:, 0], C[:, 0] = 0, 0, 5
    if hasattr(Learner, "fit_triplets"):
        models = [Learner().fit_triplets(A, B, C)]
    else:
        pairs = np.arange(300)[:, None] + [0, 300]
        known = nw.Constraints(900, pairs, pairs + np.array([0, 300]))
        models = [
            Learner().fit_pairs(np.vstack([A, A]), np.vstack([B, C]), np.arange(600) < 300),
            Learner().fit(np.vstack([A, B, C]), constraints=known),
        ]
    for model in models:
        assert np.mean(model.paired_similarity(A, B) > model.paired_similarity(A, C)) > 0.99


@pytest.mark.parametrize(("sign", "bound"), [(1, 1), (-1, 9)])
def test_itml_on_one_pair_moves_its_distance_halfway_to_its_bound_in_the_inverse(sign, bound):
    model = nw.ITML(gamma=1, bounds=(1, 9), prior="identity").fit_pairs([[2, 0]], [[0, 0]], [sign])
    distance = 2 / (1 / 4 + 1 / bound)
    assert_close(model.get_mahalanobis_matrix(), np.diag([distance / 4, 1]), 1e-6)


def test_itml_passes_over_pairs_of_equal_points():
    A, B, C = triplets(noisy(100)[0])
    first, second, y = np.vstack([A, A]), np.vstack([B, C]), np.arange(194) < 97
    model = nw.ITML(gamma=1, bounds=(1, 20), prior="identity")
    wanted = model.fit_pairs(first, second, y).get_mahalanobis_matrix()
    model.fit_pairs(np.vstack([first, A[:2]]), np.vstack([second, A[:2]]), np.r_[y, 1, 0])
    assert_close(model.get_mahalanobis_matrix(), wanted, 1e-9)


def test_itmls_bounds_are_percentiles_of_squared_distances(iris):
    X, y = iris
    distances = -nw.Index(X).search(X, 150)[0]
    wanted = np.percentile(distances[distances > 1e-9], (5, 95))
    np.testing.assert_allclose(nw.ITML(prior="identity").fit(X, y).bounds_, wanted, rtol=1e-2)


def test_itml_keeps_the_prior_where_no_pair_reaches():
    A = np.random.default_rng(0).normal(size=(6, 30))
    A *= np.sqrt(30 / (A**2).sum(axis=1, keepdims=True))
    model = nw.ITML(gamma=1, bounds=(1, 100), prior="identity").fit_pairs(A, 0 * A, [1, 0] * 3)
    outside = np.linalg.svd(A)[2][6:]
    assert_close(outside @ model.get_mahalanobis_matrix(), outside, 1e-12)
    assert (np.diff(-model.paired_similarity(A, 0 * A).reshape(3, 2)) > 30).all()


def test_sdml_lowers_a_balance_that_has_no_optimum(iris):
    model = nw.SDML(balance=0.5, sparsity=0.01, prior="identity")
    with pytest.warns(ConvergenceWarning, match="balance of 0.5.*must be under"):
        assert knn_error(model, *iris) < 0.05
    assert knn_error(nw.SDML(), *iris) < 0.05


def test_sdml_needs_a_prior_on_every_feature_for_its_penalty(iris):
    X, y = np.hstack([iris[0], iris[0][:, :1]]), iris[1]
    assert nw.SDML().fit(X, y).sparsity_ == 0 < nw.SDML().fit(*iris).sparsity_
    with pytest.raises(ValueError, match="only 4 directions of its 5 features"):
        nw.SDML(sparsity=0.1).fit(X, y)


def test_scml_says_when_its_penalty_leaves_nothing(iris):
    with pytest.warns(UserWarning, match="beta=1000, SCML's metric does no better than none"):
        nw.SCML(beta=1000).fit(*iris)


@pytest.mark.parametrize("beta", ["auto", 1e-5])
def test_scml_uses_only_the_directions_that_it_is_given(beta):
    X, y = noisy(200)
    basis = np.eye(8)[[0, 1, 5]]
    model = nw.SCML(beta=beta, basis=basis).fit(X * [1, 1, 1, 1, 1, 1, 1, 100], y)
    assert model.feature_importances_[:2].sum() > 0.9
    assert beta == "auto" or model.feature_importances_[[2, 3, 4, 6, 7]].max() < 1e-12


@pytest.mark.parametrize("n_copies", [0, 1])
def test_scmls_basis_is_over_the_features_whatever_the_prior(n_copies):
    X = np.random.default_rng(0).normal(size=(600, 6))
    X, y = np.hstack([X, X[:, :n_copies]]), X[:, 5] > 0
    model = nw.SCML(basis=np.eye(6 + n_copies)[[5]]).fit(X, y)
    assert model.feature_importances_[5] > 0.9


@with_prior
def test_the_covariance_prior_has_no_units(Learner, wine):
    X, y = wine
    options = {"sparsity": 0} if Learner is nw.SDML else {}
    raw, scaled = (Learner(prior="covariance", **options).fit(Z, y) for Z in (X, X / X.std(0)))
    assert_close(raw.similarity(X), scaled.similarity(X / X.std(0)), 1e-4)


@pytest.mark.parametrize("Learner", [nw.ITML, nw.LFDA, nw.LSML, nw.SCML, nw.SDML])
def test_classes_with_several_modes_survive_a_faint_difference_of_means(Learner):
    random = np.random.default_rng(0)
    X = random.normal(size=(3500, 7))
    X[:, :6] = 0.3 * X[:, :6] + random.choice([-1, 1], (3500, 6))
    y = X[:, :6].prod(axis=1) > 0
    X[:, 6] += 2 * y
    split = X[:3000], y[:3000], X[3000:], y[3000:]
    assert vote_error(nw.ConstraintFLD(shrinkage=0).fit(*split[:2]), *split) > 0.08
    assert vote_error(Learner().fit(*split[:2]), *split) < 0.04


@pytest.mark.parametrize("Learner", [nw.ITML, nw.LSML, nw.SCML, nw.SDML])
def test_memory_is_linear(Learner):
    X, y = blobs(6000, 8, n_classes=2)
    assert peak_bytes(lambda: Learner().fit(X, y)) < 6000**2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nw.ITML(gamma=-1), "gamma must be 'auto' or a number"),
        (nw.ITML(bounds=(1, 2, 3)), "two squared distances"),
        (nw.ITML(bounds=(0, 2)), "Each of bounds"),
        (nw.ITML(prior="random"), "'covariance', or an array"),
        (nw.LSML(prior=np.eye(3)), "a column for each"),
        (nw.LSML(prior=np.tri(4)), "symmetric"),
        (nw.SDML(prior=np.ones((4, 4))), "positive definite"),
        (nw.SDML(sparsity=-1), "sparsity must be"),
        (nw.LSML(n_impostors=0), "n_impostors must be"),
        (nw.SCML(basis="lda"), "'fisher'"),
        (nw.SCML(basis=np.zeros((2, 4))), "any direction of the basis"),
        (nw.SCML(n_basis=10**13), "smaller n_basis"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parameters_are_checked(model, message, iris):
    with pytest.raises(ValueError, match=message):
        model.fit(*iris)


def test_fishers_basis_needs_labels():
    with pytest.raises(ValueError, match="needs labels"):
        nw.SCML(basis="fisher").fit_triplets(*triplets(noisy(30)[0]))

"""Each parameter means what it does in metric-learn."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning

import nearwise as nw
from drop_in.cases import PAIRS, QUADRUPLETS, SIGNS, TRIPLETS, X, fit, make, y
from helpers import assert_close, blobs
from nearwise import metric_learn as ml
from nearwise.metric_learn.constraints import wrap_pairs
from nearwise.metric_learn.exceptions import NonPSDError

A, B = X[PAIRS[:, 0]], X[PAIRS[:, 1]]
PRIOR = np.diag([1.0, 2, 3, 4])


def assert_same_metric(first, second):
    assert_close(first.get_mahalanobis_matrix(), second.get_mahalanobis_matrix(), 1e-9)


def test_parameters_may_be_passed_by_position():
    assert ml.LMNN("pca", 5).get_params() == ml.LMNN(init="pca", n_neighbors=5).get_params()
    assert ml.ITML_Supervised(2, 10, 0.1, 30).n_constraints == 30


@pytest.mark.parametrize("rows", [X, X[:, :1], X[:3], np.c_[X, X @ [1, 9, 0, 0], np.ones(90)]])
def test_covariance_is_the_pseudo_inverse(rows):
    expected = np.linalg.pinv(np.atleast_2d(np.cov(rows.T)), 1e-12)
    assert_close(ml.Covariance().fit(rows).get_mahalanobis_matrix(), expected, 1e-9)


def test_rca_whitens_the_chunks():
    chunks = ml.Constraints(y).chunks(20, 2, random_state=0)
    model = ml.RCA().fit(X, chunks)
    parts = [model.transform(X[chunks == chunk]) for chunk in range(20)]
    residues = np.vstack([part - part.mean(axis=0) for part in parts])
    assert_close(residues.T @ residues / 40, np.eye(4), 1e-9)
    assert_same_metric(fit(ml.RCA_Supervised), model)


def test_rca_survives_too_few_chunks():
    with pytest.warns(UserWarning, match="singular"):
        assert np.linalg.matrix_rank(fit(ml.RCA_Supervised, n_chunks=2).components_) == 4


@pytest.mark.parametrize("kind", [ml.LFDA, ml.LMNN, ml.MLKR, ml.NCA, ml.RCA, ml.RCA_Supervised])
def test_n_components(kind):
    assert fit(kind, n_components=2).transform(X).shape == (90, 2)
    with pytest.raises(ValueError, match="n_components"):
        fit(kind, n_components=5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", [ml.ITML_Supervised, ml.LFDA, ml.LMNN, ml.MMC_Supervised, ml.NCA])
def test_the_map_is_square_with_more_features_than_rows(kind):
    L = kind().fit(np.random.default_rng(0).normal(size=(12, 15)), np.arange(12) % 2).components_
    assert L.shape == (15, 15)
    assert 0 < np.linalg.norm(L) < np.inf


@pytest.mark.parametrize("kind", [ml.LMNN, ml.MLKR, ml.NCA])
def test_init_and_max_iter_steer_a_descent(kind):
    with pytest.warns(ConvergenceWarning):
        model = fit(kind, init=np.eye(4)[:3], max_iter=2)
    assert (model.components_.shape, model.n_iter_) == ((3, 4), 2)
    with pytest.raises(ValueError, match="init"):
        fit(kind, init="rca")


def test_lmnn_needs_enough_classmates_and_some_push():
    with pytest.raises(ValueError, match="smallest class has 30"):
        fit(ml.LMNN, n_neighbors=31)
    with pytest.raises(ValueError, match="regularization"):
        fit(ml.LMNN, regularization=1)


def test_lmnn_pulls_harder_with_more_regularization():
    assert_same_metric(
        fit(ml.LMNN, n_neighbors=2, regularization=0.2),
        nw.LMNN(n_neighbors=2, push_weight=4).fit(X, y),
    )


def test_lfda_takes_its_k_from_the_features():
    assert_same_metric(fit(ml.LFDA), fit(ml.LFDA, k=3))
    L = fit(ml.LFDA, embedding_type="orthonormalized").components_
    assert_close(L @ L.T, np.eye(4), 1e-9)


def test_itml_takes_its_bounds_from_plain_distances():
    model = fit(ml.ITML, gamma=0.5, prior=PRIOR)
    expected = np.percentile(squareform(pdist(X[np.unique(PAIRS)])), (5, 95))
    np.testing.assert_allclose(model.bounds_, expected, rtol=1e-12)
    own = nw.ITML(gamma=0.5, bounds=tuple(model.bounds_), prior=PRIOR).fit_pairs(A, B, SIGNS)
    assert_same_metric(model, own)


def test_itml_takes_given_bounds_and_a_pair_of_equal_points():
    bounds, pairs = np.array([[0.0], [5]]), X[np.vstack([[0, 0], PAIRS[1:]])]
    model = ml.ITML().fit(pairs, SIGNS, [1, 5])
    assert model.bounds_.tolist() == [1, 5]
    assert model.score(pairs, SIGNS) > 0.8
    assert ml.ITML_Supervised().fit(X, y, bounds).bounds_[0] > bounds[0, 0] == 0
    with pytest.raises(ValueError, match="two numbers"):
        ml.ITML().fit(pairs, SIGNS, [1, 2, 3])


def test_lsml_weights_reach_the_fit():
    weights = np.repeat([2.0, 0], [15, 30])
    model = ml.LSML().fit(X[QUADRUPLETS], weights)
    np.testing.assert_allclose(model.w_, weights / 30)
    expected = ml.LSML().fit(X[QUADRUPLETS[:15]]).get_mahalanobis_matrix()
    assert_close(model.get_mahalanobis_matrix(), expected, 1e-4)


def test_sdml_survives_its_default_balance(iris):
    with pytest.warns(ConvergenceWarning, match="balance"):
        model = ml.SDML_Supervised(random_state=0).fit(*iris)
    assert nw.evaluation.neighbor_purity(model.transform(iris[0]), iris[1], 3)[-1] > 0.9


def test_scml_keeps_to_a_given_basis():
    M = fit(ml.SCML, basis=np.eye(4)[:2]).get_mahalanobis_matrix()
    assert_close(M, np.diag([M[0, 0], M[1, 1], 0, 0]), 1e-9)
    assert make(ml.SCML).fit(X[TRIPLETS[:3]]).score(X[TRIPLETS[:3]]) == 1
    with pytest.raises(ValueError, match="basis"):
        fit(ml.SCML, basis="lda")


@pytest.mark.parametrize("init", ["identity", "covariance", PRIOR])
def test_mmc_takes_its_scale_from_init(init):
    named = {"identity": np.eye(4), "covariance": np.linalg.inv(np.cov(X[np.unique(PAIRS)].T))}
    M, differences = named[init] if isinstance(init, str) else init, (A - B)[SIGNS > 0]
    model = fit(ml.MMC, init=init)
    total = np.vdot(differences @ model.A_, differences)
    assert total == pytest.approx(np.vdot(differences @ M, differences) / 100)


@pytest.mark.filterwarnings("ignore:MMC's map has collapsed")
def test_mmc_keeps_the_axes_that_its_optimum_drops():
    # Twelve classes in a row, in four such rows. The optimum has only the long axis.
    labels = np.arange(960) % 48
    rows = np.c_[labels // 4, labels % 4] + np.random.default_rng(0).normal(0, 0.1, (960, 2))
    pairs, signs = wrap_pairs(rows, ml.Constraints(labels).positive_negative_pairs(900, False, 0))
    weights = np.linalg.svd(
        nw.MMC(shrinkage=0).fit_pairs(*pairs.swapaxes(0, 1), signs).components_
    )[1]
    assert weights[1] < weights[0] / 10
    mapped = ml.MMC().fit(pairs, signs).transform(rows)
    assert nw.evaluation.neighbor_purity(mapped, labels, 3)[-1] > 0.95


@pytest.mark.filterwarnings("ignore:Row .* far out")
def test_far_rows_do_not_decide_mmc():
    rows, labels = blobs(600, 6)
    spoiled = np.vstack([1e3 * rows[:10], rows[10:]])
    clean, found = (
        pdist(ml.MMC_Supervised(random_state=0).fit(each, labels).transform(rows[:100]))
        for each in (rows, spoiled)
    )
    assert np.corrcoef(clean, found)[0, 1] > 0.95


def test_mmc_stays_near_the_plain_metric_on_few_points():
    rows = np.random.default_rng(0).normal(size=(16, 40))
    model = ml.MMC_Supervised(n_constraints=50, random_state=0).fit(rows, np.arange(16) % 2)
    weights = np.linalg.eigvalsh(model.A_)
    assert weights[-1] < weights.sum() / 4


def test_mmc_keeps_some_of_init():
    heavy, light = (fit(ml.MMC, init=np.diag([1, 1, 1, last])).A_ for last in (100, 0))
    assert heavy[3, 3] / np.trace(heavy) > light[3, 3] / np.trace(light) + 0.1


def test_diagonal_mmc_has_the_scale_of_the_papers_optimum():
    model = fit(ml.MMC, diagonal=True, diagonal_c=3)
    np.testing.assert_array_equal(model.A_, np.diag(np.diag(model.A_)))
    assert np.sum(model.pair_distance(X[PAIRS[SIGNS > 0]]) ** 2) == pytest.approx(1.5)


@pytest.mark.parametrize("name", ["ITML", "MMC", "SDML"])
def test_a_supervised_class_fits_the_pairs_that_its_seed_draws(name):
    partial = np.where(np.arange(90) < 10, -1, y)
    drawn = ml.Constraints(partial).positive_negative_pairs(180, random_state=0)
    supervised = make(getattr(ml, f"{name}_Supervised"))
    weak = make(getattr(ml, name)).fit(*wrap_pairs(X, drawn))
    assert_same_metric(supervised.fit(X, partial), weak)
    with pytest.raises(ValueError, match="two classes"):
        supervised.fit(X, np.where(y > 0, 1, -1))


@pytest.mark.parametrize("kind", [ml.ITML, ml.LSML, ml.SDML])
@pytest.mark.parametrize(
    ("prior", "error", "message"),
    [
        ("auto", ValueError, "one of"),
        (np.eye(3), ValueError, "shape"),
        (np.tri(4), ValueError, "symmetric"),
        (-np.eye(4), NonPSDError, "eigenvalue"),
        (np.ones((4, 4)), np.linalg.LinAlgError, "definite"),
    ],
)
def test_a_bad_prior_is_refused(kind, prior, error, message):
    with pytest.raises(error, match=message):
        fit(kind, prior=prior)


def test_a_random_prior_follows_the_seed():
    first, again, other = (fit(ml.LSML, prior="random", random_state=s) for s in (1, 1, 2))
    assert_same_metric(first, again)
    assert not np.allclose(first.components_, other.components_)


@pytest.mark.parametrize("Learner", [ml.ITML, ml.MMC])
def test_four_pairs_overrule_euclidean_distance(Learner):
    steps = np.array([[0.1, 5], [-0.2, 6], [2, 0.1], [0.8, -0.1]])
    first, signs = np.arange(8.0).reshape(4, 2), [1, 1, -1, -1]
    pairs = np.stack([first, first + steps], axis=1)
    assert Learner().fit(pairs, signs).predict(pairs).tolist() == signs


def test_the_covariance_prior_counts_each_point_once():
    points = np.random.default_rng(0).normal(size=(30, 3)) * [1, 2, 5]
    pairs, signs = np.stack([points[[0] * 29], points[1:]], axis=1), np.resize([1, -1], 29)
    M = ml.ITML(gamma=0, prior="covariance").fit(pairs, signs).get_mahalanobis_matrix()
    np.testing.assert_allclose(M @ np.cov(points.T), np.eye(3), atol=1e-10)
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        ml.ITML(prior="covariance").fit(pairs * [1, 1, 0], signs)
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        ml.ITML(prior="covariance").fit(0 * pairs + 1, signs, bounds=(1, 2))


@pytest.mark.parametrize("kind", [ml.LFDA, ml.LMNN, ml.MLKR, ml.NCA, ml.MMC_Supervised])
def test_a_placeholder_is_an_amount_in_the_fit_as_it_is_in_transform(kind):
    rows, labels = load_wine(return_X_y=True)
    rows[:, :6][np.random.default_rng(0).random((len(rows), 6)) < 0.06] = -999
    with pytest.warns(UserWarning, match="as an amount"):
        mapped = make(kind).fit_transform(rows, labels)
    assert nw.evaluation.neighbor_purity(mapped, labels, 3)[-1] > 0.8

"""The less the pairs say, the nearer the metric stays to the plain one."""

import numpy as np
import pytest

import nearwise as nw
from helpers import assert_close, blobs, vote_error

closed_form = pytest.mark.parametrize("Learner", [nw.RCA, nw.ConstraintFLD, nw.CodingSimilarity])
from_pairs = pytest.mark.parametrize(
    "Learner", [nw.RCA, nw.ConstraintFLD, nw.CodingSimilarity, nw.MMC]
)


def matches(n_pairs, n_features, noise, seed):
    random = np.random.default_rng(seed)
    shape = n_pairs, n_features
    return random.normal(size=shape) + noise * random.normal(size=(2, *shape))


@from_pairs
@pytest.mark.parametrize("n_features", [60, 300])
def test_directions_that_the_pairs_miss_keep_the_prior(Learner, n_features):
    model = Learner().fit_pairs(*matches(12, n_features, 0.7, 0))
    assert np.linalg.matrix_rank(model.components_) == n_features
    queries, items = matches(200, n_features, 0.7, 1)
    assert np.mean(nw.Index(items, model).search(queries, 1)[1][:, 0] == np.arange(200)) > 0.9


@from_pairs
def test_rare_pixels_are_not_stretched(Learner, digits):
    X, y = digits
    first, second = nw.Constraints.from_labels(y[:500], 20).similar.T
    model = Learner().fit_pairs(X[first], X[second])
    learned, plain = (vote_error(m, X[:500], y[:500], X[500:], y[500:]) for m in (model, None))
    assert learned < plain + 0.02


@closed_form
def test_four_rows_leave_the_units_nearly_alone(Learner):
    X = np.random.default_rng(0).normal(size=(4, 3)) * [1, 1, 1000]
    X[2:] += [2, 2, 2000]
    weights = np.linalg.norm(Learner().fit(X, [0, 0, 1, 1]).components_, axis=0)
    assert weights.max() < 10 * weights.min()


@closed_form
def test_a_quiet_column_that_stands_out_keeps_its_own_unit(Learner):
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 40))
    X[:, 0] = 0.002 * (X[:, 0] + 8 * y)
    assert Learner().fit(X, y).feature_importances_.argmax() == 0
    assert vote_error(Learner(1).fit(X[:100], y[:100]), X[:100], y[:100], X[100:], y[100:]) < 0.02


def test_rca_does_not_whiten_what_holds_only_noise():
    random = np.random.default_rng(0)
    y = np.arange(2000) % 4
    sources = random.normal(size=(2000, 100)) * np.where(np.arange(100) < 2, 1, 0.1)
    sources[:, :2] += 4 * np.column_stack([y % 2, y // 2])
    X = sources @ np.linalg.qr(random.normal(size=(100, 100)))[0]
    split = X[:1500], y[:1500], X[1500:], y[1500:]
    assert vote_error(nw.RCA().fit(*split[:2]), *split) < vote_error(None, *split) + 0.02


def test_a_rare_class_is_not_everyones_neighbour():
    random = np.random.default_rng(0)
    y = (np.arange(3000) % 10 == 0).astype(int)
    X = random.standard_t(3, size=(3000, 5)) * (1 + 2 * y[:, None]) + 4 * y[:, None]
    split = X[:2500], y[:2500], X[2500:], y[2500:]
    error = vote_error(nw.CodingSimilarity().fit(*split[:2]), *split)
    assert error < vote_error(None, *split) + 0.02


def test_outlying_items_are_not_everyones_neighbours():
    random = np.random.default_rng(0)
    model = nw.CodingSimilarity().fit_pairs(*matches(100, 4, 2, 0))
    items = random.normal(size=(300, 4)) * np.where(np.arange(300) < 30, 15, 2)[:, None]
    assert np.mean(nw.Index(items, model).search(matches(200, 4, 2, 1)[0], 1)[1] < 30) < 0.1


@closed_form
def test_many_close_pairs_give_the_papers_result(Learner):
    """Where the groups overlap, the guard keeps the default away from it."""
    A, B = matches(20_000, 3, np.array([0.05, 0.1, 0.2]), 0)
    ours, papers = (Learner(shrinkage=s).fit_pairs(A, B).similarity(A[:50]) for s in ("auto", 0))
    assert_close(ours, papers, 0.02)


def test_wide_rows_are_shrunk_more_at_as_many_pairs_for_each_feature():
    def shrinkage(n_features):
        random = np.random.default_rng(0)
        A, B = random.normal(size=(2, 6 * n_features, n_features)).cumsum(axis=2)
        return nw.ConstraintFLD().fit_pairs(A, A + B).shrinkage_

    assert shrinkage(400) > 1.3 * shrinkage(50)


@closed_form
def test_the_papers_formula_warns_of_too_few_pairs(Learner):
    with pytest.warns(UserWarning, match="25 differences.*20 directions.*shrinkage='auto'"):
        Learner(shrinkage=0).fit_pairs(*matches(25, 20, 1, 0))


@pytest.mark.parametrize(("n_pairs", "n_features"), [(25, 80), (150, 80), (1000, 40)])
def test_zero_is_even_odds_on_new_pairs(n_pairs, n_features):
    noise = np.geomspace(1, 4, n_features)
    mixing = np.random.default_rng(2).normal(size=(n_features, n_features))
    A, B = matches(2000, n_features, noise, 0) @ mixing
    missed, accepted = [], []
    # One draw of 25 pairs moves the difference by about 0.14.
    for seed in range(max(1, 400 // n_pairs)):
        pairs = matches(n_pairs, n_features, noise, 3 + seed) @ mixing
        model = nw.CodingSimilarity().fit_pairs(*pairs)
        missed.append(model.paired_similarity(A, B) < 0)
        accepted.append(model.paired_similarity(A, B[::-1]) > 0)
    assert np.mean(missed) == pytest.approx(np.mean(accepted), abs=0.25)


@closed_form
@pytest.mark.parametrize("rounding", [0, 1e-9])
def test_copies_are_no_evidence(Learner, rounding):
    X, y = blobs(40, 12, n_classes=20)
    A, B = matches(20, 12, 0.5, 0)
    random = np.random.default_rng(0)
    turns, rows = np.r_[:20, :20, :5], np.r_[:40, :40, :7]

    def copied(table):
        return table * (1 + rounding * random.normal(size=table.shape))

    pairs = np.argsort(y).reshape(20, 2)
    twice = nw.Constraints(80, np.vstack([pairs, pairs + 40]))
    for repeated, once in [
        (Learner().fit(copied(X[rows]), y[rows]), Learner().fit(X, y)),
        (Learner().fit(copied(X[rows[:80]]), np.r_[y, y + 20]), Learner().fit(X, y)),
        (Learner().fit(copied(X[rows[:80]]), constraints=twice), Learner().fit(X, y)),
        (Learner().fit_pairs(copied(A[turns]), copied(B[turns])), Learner().fit_pairs(A, B)),
        (Learner().fit_pairs(A, B, sample_weight=[50] * 20), Learner().fit_pairs(A, B)),
    ]:
        assert_close(repeated.similarity(X), once.similarity(X), 1e-5)


def test_copies_are_found_among_many_rows():
    X, y = blobs(100, 20, n_classes=10)
    repeated = nw.RCA().fit(X.repeat(60, axis=0), y.repeat(60))
    assert repeated.shrinkage_ == pytest.approx(nw.RCA().fit(X, y).shrinkage_)


def test_pairs_on_a_coarse_grid_recur_by_chance_and_all_count():
    random = np.random.default_rng(0)
    A = random.random((2000, 3)) < 0.5
    B = A ^ (random.random((2000, 3)) < [0.1, 0.5, 0.5])
    assert nw.ConstraintFLD().fit_pairs(A, B).correlations_[0] == pytest.approx(0.8, abs=0.05)

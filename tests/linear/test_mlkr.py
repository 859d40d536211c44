"""MLKR on numeric targets. The suites for every learner give it only the numbers of classes."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import load_diabetes, make_friedman1

import nearwise as nw
from helpers import assert_close
from nearwise._data import sampling
from nearwise._data.supervision import quantile_bins, winsorized
from nearwise._engine import running
from nearwise._linalg.coordinates import DenseCoordinates
from nearwise._linear.mlkr import MLKRLoss

# The target depends on the first five of the ten features.
X_ALL, Y_ALL = make_friedman1(1500, noise=1, random_state=0)
X, Y, UNSEEN = X_ALL[:300], Y_ALL[:300], (X_ALL[-400:], Y_ALL[-400:])


def leave_one_out_errors(L, X, y):
    distances = cdist(X @ L.T, X @ L.T, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    return (softmax(-distances, axis=1) @ y - y) ** 2


def soft_vote_error(L, X, y, Q, y_query):
    """The root mean squared error on new rows, at the best of a range of temperatures."""
    distances = cdist(Q @ L.T, X @ L.T, "sqeuclidean")
    distances -= distances.min(axis=1, keepdims=True)
    temperatures = distances.mean() * np.geomspace(1e-3, 10, 13)
    return (
        min(np.mean((softmax(-distances / T, 1) @ y - y_query) ** 2) for T in temperatures) ** 0.5
    )


def gain(model, X=X, y=Y, unseen=UNSEEN):
    """The error on new rows, as a ratio to that of the standardised features."""
    maps = model.components_, np.diag(1 / X.std(axis=0))
    ours, plain = (soft_vote_error(L, X, y, *unseen) for L in maps)
    return ours / plain


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("anchors", [None, np.array([2, 3, 17], np.int32)])
def test_the_loss_is_the_papers_and_its_gradient_is_its_slope(backend, anchors):
    random, rows, y = np.random.default_rng(0), X[:40] - 0.5, Y[:40]
    theta, direction = random.normal(size=(2, 3, 10))
    with running(backend, 1) as engine:
        loss = MLKRLoss(DenseCoordinates(rows, engine), anchors, y)
        value, gradient = loss(theta)
        rise = loss(theta + 1e-6 * direction)[0] - loss(theta - 1e-6 * direction)[0]
    errors = leave_one_out_errors(theta, rows, y)
    assert value == pytest.approx((errors if anchors is None else errors[anchors]).sum(), rel=1e-10)
    assert np.vdot(gradient, direction) == pytest.approx(rise / 2e-6, rel=1e-6)


def test_without_a_penalty_the_curve_is_the_papers_loss_from_the_given_start():
    start, y = 3 * np.eye(5, 10), np.exp(Y / 3)
    model = nw.MLKR(alpha=0, init=start, tol=1e-2).fit(X, y)
    ends = [leave_one_out_errors(L, X, y).mean() / y.var() for L in (start, model.components_)]
    np.testing.assert_allclose(model.loss_curve_[[0, -1]], ends, rtol=1e-4)
    assert ends[1] < ends[0] / 2


def test_it_finds_the_features_that_matter():
    model = nw.MLKR().fit(X, Y)
    assert gain(model) < 2 / 3
    assert model.feature_importances_[5:].sum() < 0.05


def test_two_components_find_a_hidden_plane():
    random = np.random.default_rng(0)
    rows, plane = random.normal(size=(500, 8)), np.linalg.qr(random.normal(size=(8, 2)))[0]
    u, v = (rows @ plane).T
    L = nw.MLKR(2).fit(rows, np.sin(2 * u) + v**2 / 2).components_
    assert np.linalg.norm(L @ plane) > 0.98 * np.linalg.norm(L)


def test_units_and_offsets_do_not_matter():
    units = 10.0 ** np.arange(-5, 5)
    wanted = nw.MLKR(dtype="float64").fit(X, Y).similarity(X)
    for rows, y in [(X, 1e-200 * Y), (X, 1e6 - 3 * Y), ((X + 100) * units, Y)]:
        assert_close(nw.MLKR(dtype="float64").fit(rows, y).similarity(rows), wanted, 1e-3)


def test_whole_numbers_are_amounts():
    counts = Y.round().astype(int)
    wanted = nw.MLKR().fit(X, counts + 0.5)
    for same in counts, pd.Series(counts, dtype="Int64"):
        assert_close(nw.MLKR().fit(X, same).components_, wanted.components_, 1e-12)


@pytest.mark.parametrize("skew", [lambda y: np.exp(y / 4), lambda y: (y - 22).clip(0)])
def test_a_long_tail_and_a_target_that_is_mostly_zero(skew):
    y, unseen = skew(Y_ALL[:800]), (UNSEEN[0], skew(UNSEEN[1]))
    assert gain(nw.MLKR().fit(X_ALL[:800], y), X_ALL[:800], y, unseen) < 0.9


def test_a_few_wild_targets_do_not_spoil_the_metric():
    y = Y.copy()
    y[:3] = 1e9, -1e6, 9999
    assert gain(nw.MLKR().fit(X, y)) < 0.8


def test_repeated_measurements_count_as_their_mean():
    repeated = Y.repeat(4) + np.tile([-1, 0.5, 0.5, 0], len(Y))
    found = nw.MLKR().fit(X.repeat(4, axis=0), repeated).similarity(X)
    assert_close(found, nw.MLKR().fit(X, Y).similarity(X), 0.02)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_far_row_is_named_and_does_no_harm(copies):
    rows = np.vstack([X.repeat(copies, axis=0), np.full(10, 1e8)])
    with pytest.warns(UserWarning, match=f"Row {300 * copies} of X"):
        model = nw.MLKR().fit(rows, np.append(Y.repeat(copies), 0))
    assert gain(model) < gain(nw.MLKR().fit(X, Y)) + 0.02


@pytest.mark.parametrize("n_rows", [3, 5, 12, 40])
def test_very_few_rows_leave_a_metric_no_worse_than_none(n_rows):
    for start in range(0, 200, 40):
        rows, y = X[start : start + n_rows], Y[start : start + n_rows]
        assert gain(nw.MLKR().fit(rows, y), rows, y) < 1.03


def test_the_default_does_not_overfit_a_noisy_target_as_the_papers_loss_does():
    rows, y = load_diabetes(return_X_y=True)
    seen, unseen = (rows[:200], y[:200]), (rows[200:], y[200:])
    auto, papers = (gain(nw.MLKR(alpha=a, tol=1e-3).fit(*seen), *seen, unseen) for a in ("auto", 0))
    assert auto < min(papers, 1.02)


def test_wide_clusters_that_a_map_would_memorise_keep_the_plain_metric():
    random, y = np.random.default_rng(0), np.arange(300) % 5
    rows = random.normal(size=(300, 2000)) + 0.25 * random.normal(size=(5, 2000))[y]
    seen, unseen = (rows[:100], y[:100]), (rows[100:], y[100:])
    assert gain(nw.MLKR().fit(*seen), *seen, unseen) < 1.03


@pytest.mark.parametrize("copies", [1, 2])
def test_a_sampled_fit_is_about_as_good(copies, monkeypatch):
    monkeypatch.setattr(sampling, "_MIN_BATCH", 500)
    model = nw.MLKR(batch_size=200).fit(*(part[:1100].repeat(copies, 0) for part in (X_ALL, Y_ALL)))
    assert model.batch_size_ == 200
    assert gain(model) < gain(nw.MLKR().fit(X_ALL[:1100], Y_ALL[:1100])) + 0.02


def test_a_larger_penalty_gives_a_smaller_map():
    sizes = [nw.MLKR(alpha=alpha).fit_transform(X, Y).var(axis=0).sum() for alpha in (0.3, 3, 30)]
    assert sizes[0] > sizes[1] > sizes[2]


def test_targets_that_teach_nothing_are_refused():
    with pytest.raises(ValueError, match="y contains NaN at row 299"):
        nw.MLKR().fit(X, np.append(Y[:-1], np.nan))
    with pytest.raises(ValueError, match=r"y is 0\.1 in every row"):
        nw.MLKR().fit(X, np.full(300, 0.1))
    with pytest.raises(ValueError, match="at least 3"):
        nw.MLKR().fit(X[:2], Y[:2])


def test_bins_keep_ties_together_and_part_even_a_lone_amount():
    np.testing.assert_array_equal(quantile_bins(np.arange(100.0)).codes, np.arange(100) // 20)
    np.testing.assert_array_equal(quantile_bins(np.eye(100)[7]).codes, np.eye(100)[7])


def test_only_amounts_far_beyond_the_bulk_are_clipped():
    for usual in Y, np.eye(100)[7], np.append(np.zeros(990), np.arange(10.0)):
        np.testing.assert_array_equal(winsorized(usual), usual)
    assert Y.max() < winsorized(np.append(Y, 1e9))[-1] < 3 * Y.max()

"""Warnings of outliers and placeholders come when they matter, and only then."""

import numpy as np
import pytest
import scipy.sparse as sp

import nearwise as nw
from helpers import blobs
from nearwise._linalg.points import sample_rows

SCREENED = [nw.RCA(), nw.MMC(), nw.NCA(), nw.NCA(diagonal=True), nw.LMNN(2)]
every = pytest.mark.parametrize("learner", SCREENED, ids=repr)


@pytest.mark.parametrize("period", [2, 3, 4, 8, 16])
def test_a_sample_falls_in_with_no_period(period):
    for n_rows in (255 * period, 1020 * period):
        rows = sample_rows(n_rows)
        assert (np.diff(rows) > 0).all()
        assert np.bincount(rows % period, minlength=period).min() > 255 / period / 3
    np.testing.assert_array_equal(sample_rows(100), np.arange(100))


@every
def test_placeholders_are_named(learner):
    X, y = blobs(300, 4, separation=3)
    X[::9, 2] = -999
    with pytest.warns(UserWarning, match="X has -999 in 34 cells, of column 2,"):
        learner.fit(X, y)


@pytest.mark.parametrize("share", [0.001, 0.3, 0.7])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_placeholders_are_named_however_many(share, form):
    X, y = blobs(3000, 3)
    X[:, 1] = X[:, 1] > 0
    X[np.random.default_rng(0).permutation(3000)[: int(3000 * share)], 1:] = 999
    with pytest.warns(UserWarning, match=f"999 in {int(6000 * share)} cells, of column 1 and 1"):
        nw.ConstraintFLD().fit(form(X), y)


@pytest.mark.parametrize("residue", [1e-15, 1e-7])
def test_residue_in_a_rare_column_makes_no_outliers(residue):
    random = np.random.default_rng(0)
    X, y = blobs(200, 12)
    X /= X.std(axis=0)  # residue is told by the scale that the other columns share
    X[:, 5] = residue * random.normal(size=200)
    X[[3, 50], 5] = 1
    nw.RCA().fit(X, y)


def test_rows_are_no_outliers_for_the_others_being_quiet():
    X, y = blobs(400, 4, n_classes=16)
    X[y > 0] *= 1e-5
    nw.RCA().fit(X, y)


def test_a_tiny_batch_is_judged_by_the_rows_before_it():
    model = nw.RCA().fit(*blobs(100, 3))
    model.partial_fit([[0, 0, 0], [1e-4, 0, 0], [1, 1, 1]], [0, 0, 0])
    with pytest.warns(UserWarning, match="Row 1 of X"):
        model.partial_fit([[0, 0, 0], [1e4, 0, 0]], [0, 0])


@pytest.mark.parametrize("diagonal", [False, True])
def test_outliers_do_not_weaken_the_penalty_as_more_classes_would(diagonal):
    X, y = blobs(600, 4, separation=1)
    learner = nw.NCA(diagonal=diagonal, batch_size=300)  # sampled, so that it tries one penalty
    clean = learner.fit(X, y).alpha_
    X[:8] *= 1e6
    with pytest.warns(UserWarning, match="as do 7 more"):
        assert learner.fit(X, y).alpha_ == pytest.approx(clean, rel=0.15)

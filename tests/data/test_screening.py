"""Placeholders, rounding residue and far rows reach no fit, and ordinary data is untouched."""

import io

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import nearwise as nw
from helpers import OF_DIFFERENCES, assert_close, blobs, vote_error
from nearwise._linalg.points import dense, sample_rows

SCREENED = [
    *(kind() for kind in OF_DIFFERENCES if kind not in (nw.AutoMetric, nw.NonlinearNCA)),
    nw.NCA(diagonal=True),
]
every = pytest.mark.parametrize("learner", SCREENED, ids=repr)


def in_mixed_units(n_rows=240):
    X, y = blobs(n_rows, 5, separation=2.5)
    return X * [1, 0.03, 40, 3, 0.2], y


def distances(model, X):
    squares = -model.similarity(X[:40])
    return (squares - squares.mean()) / squares.std()


@pytest.mark.parametrize("period", [2, 3, 4, 8, 16])
def test_a_sample_falls_in_with_no_period(period):
    for n_rows in (255 * period, 1020 * period):
        rows = sample_rows(n_rows)
        assert (np.diff(rows) > 0).all()
        assert np.bincount(rows % period, minlength=period).min() > 255 / period / 3
    np.testing.assert_array_equal(sample_rows(100), np.arange(100))


@pytest.mark.parametrize("learner", [*SCREENED, nw.NonlinearNCA(n_maps=1, max_iter=2)], ids=repr)
def test_placeholders_count_as_missing_in_old_rows_and_new(learner):
    X, y = in_mixed_units()
    is_gap = np.random.default_rng(0).random(X.shape) < [0.05, 0.05, 0.05, 0.05, 0]
    with pytest.warns(UserWarning, match=f"X has -999 in {is_gap.sum()} cells, of column 0 and 3"):
        model = clone(learner).fit(np.where(is_gap, -999, X), y)
    medians = np.nanmedian(np.where(is_gap, np.nan, X), axis=0)
    wanted = clone(learner).fit(np.where(is_gap, medians, X), y)
    is_gap[::7, 4] = True  # in a column that had none
    given = np.where(is_gap, -999, X)
    assert_close(distances(model, given), distances(wanted, np.where(is_gap, medians, X)), 1e-3)
    assert (given == -999).sum() == is_gap.sum()


@pytest.mark.filterwarnings("ignore:.* as a placeholder")
def test_every_way_of_reading_rows_fills_them():
    X, y = in_mixed_units()
    X[::9, 0], X[::11, 0], X[::13, 3] = -999.9, 9999, -999.9
    model = nw.RCA().fit(X, y)
    Z = model.transform(X)
    assert abs(Z - Z.mean(axis=0)).max() < 20
    nw.save(model, file := io.BytesIO())
    file.seek(0)
    np.testing.assert_array_equal(nw.load(file).transform(X), Z)
    for form in sp.csr_array, np.float32:
        assert_close(model.transform(form(X)), Z, 1e-5)
    assert model.get_metric()(X[9], X[11]) == pytest.approx(np.linalg.norm(Z[9] - Z[11]))
    assert_close(nw.Index(X, model).search(X, 2)[0], nw.Index(Z).search(Z, 2)[0], 1e-9)
    # A later fit on clean rows forgets them.
    model.fit(*in_mixed_units())
    assert_close(model.transform(X), X @ model.components_.T, 1e-12)


@pytest.mark.filterwarnings("ignore:.* as a placeholder")
@pytest.mark.parametrize("model", [nw.LocalLMNN(), nw.EnergyClassifier()], ids=repr)
def test_classifiers_fill_them(model):
    X, y = blobs(400, 6, separation=3)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = 9999
    assert model.fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.9


@pytest.mark.filterwarnings("ignore:.* as a placeholder")
def test_a_later_batch_can_bring_them():
    X, y = in_mixed_units(480)
    X[240::9, 1] = -999
    model = nw.ConstraintFLD().fit(X[:240], y[:240]).partial_fit(X[240:], y[240:])
    model.partial_fit(X[240:244], [0, 0, 1, 1])
    assert abs(model.transform(X) - model.transform(X[:240]).mean(axis=0)).max() < 50


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("value", [0, -999])
def test_gaps_that_tell_the_classes_apart_still_do(value, form):
    X, y = blobs(300, 4, n_classes=2, separation=0)
    X[:, 2] = np.where(y == 1, value, 2000 + X[:, 2])
    with pytest.warns(UserWarning, match="as a placeholder"):
        assert nw.KNNClassifier(nw.NCA()).fit(form(X[:200]), y[:200]).score(X[200:], y[200:]) > 0.95


@pytest.mark.filterwarnings("ignore:.* as a placeholder")
def test_far_values_that_mean_something_stay_apart():
    X, y = blobs(400, 3, n_classes=4, separation=0)
    tiers = np.where(y > 0, 300 + 200 * y, X[::-1, 0] / X[:, 0].std())
    rows = np.c_[X, tiers]
    assert (
        vote_error(nw.RCA().fit(rows[:200], y[:200]), rows[:200], y[:200], rows[200:], y[200:])
        < 0.02
    )

    # Whether the year is known matters only with another column.
    random = np.random.default_rng(0)
    years = random.integers(1990, 2020, 400) * (random.random(400) < 0.6)
    rows, y = np.c_[X[:, 0], years], (years > 0) ^ (X[:, 0] > np.median(X[:, 0]))
    assert (
        vote_error(nw.NCA().fit(rows[:200], y[:200]), rows[:200], y[:200], rows[200:], y[200:])
        < 0.1
    )


@pytest.mark.parametrize(
    "values",
    [np.arange(9995, 10000)[:, None], -1000.5 * np.arange(1, 13)[None]],
    ids=["several in each column", "one for each column"],
)
def test_placeholders_of_many_values(values):
    X, y = blobs(600, 12)
    X /= X.std(axis=0)
    is_gap = np.random.default_rng(0).random(X.shape) < 0.1
    given = np.where(is_gap, np.resize(values, (600, values.shape[1])), X)
    with pytest.warns(UserWarning, match="more values"):
        Z = nw.RCA().fit(given, y).transform(given)
    assert abs(Z - Z.mean(axis=0)).max() < 20 * Z.std(axis=0).min() < 200


def test_the_papers_settings_use_them_as_amounts_and_say_so():
    X, y = in_mixed_units()
    X[::9, 0] = -999
    with pytest.warns(UserWarning, match="use it as an amount"):
        model = nw.RCA(shrinkage=0).fit(X, y)
    assert_close(model.transform(X), X @ model.components_.T, 1e-12)


@every
@pytest.mark.parametrize("n_rows", [9, 240])
def test_residue_gets_no_weight_even_if_it_tells_the_classes_apart(learner, n_rows):
    X, y = in_mixed_units(n_rows)
    a, b = abs(X[:, :2].T) + 0.1
    residue = abs(a + b - a - b) + 2.0**-50 * y
    assert not dense(learner.fit(np.c_[X, residue], y).components_)[:, -1].any()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_real_discrepancies_among_residue_count(form):
    X, y = blobs(400, 4, n_classes=2, separation=0)
    a, b = abs(X[:, :2].T) + 0.1
    y[:] = np.arange(400) % 20 == 0
    model = nw.RCA().fit(form(np.c_[X, a + b - a - b + y * (1 + a)]), y)
    assert model.feature_importances_.argmax() == 4


@every
def test_a_column_in_tiny_units_is_no_residue(learner):
    X, y = blobs(240, 4, separation=0)
    X = np.c_[X * [1, 0.03, 40, 3], 1e-16 * (y + 0.1 * X[::-1, 0])]
    assert learner.fit(X, y).feature_importances_.argmax() == 4


@pytest.mark.parametrize(("offset", "dtype"), [(48.85, np.float32), (0, np.float16)])
def test_nor_is_a_column_that_its_type_leaves_few_bits(offset, dtype):
    y = np.arange(300) % 3
    X = np.random.default_rng(0).normal(size=(300, 6)) * [900, 900, 900, 900, 900, 0.2]
    X[:, 5] = offset + 2e-4 * (X[:, 5] + y)
    assert nw.RCA(1).fit(X.astype(dtype), y).feature_importances_.argmax() == 5


def test_a_twentieth_of_the_rows_can_be_far():
    X, y = in_mixed_units(400)
    wanted = distances(nw.RCA().fit(X[20:], y[20:]), X)
    factors = np.r_[np.geomspace(1e3, 1e4, 20), np.ones(380)][:, None]
    spoiled = np.where(factors > 1, abs(X).max(axis=0) * factors, X)
    with pytest.warns(UserWarning, match="as do 19 more"):
        assert_close(distances(nw.RCA().fit(spoiled, y), X), wanted, 1e-9)


def test_a_stream_that_moves_is_followed():
    X, y = blobs(200, 3)
    model = nw.CodingSimilarity().fit(X[:100], y[:100])
    moved = X[100:] + 1e4 * X.std(axis=0)
    for start in range(0, 100, 4):
        model.partial_fit(moved[start : start + 4], [0, 0, 1, 1])
    assert_close(model.mean_, np.r_[X[:100], moved].mean(axis=0), 1e-9)


@pytest.mark.filterwarnings("ignore:Row .* far out")
@pytest.mark.parametrize(
    "learner", [each for each in SCREENED if not hasattr(each, "alpha")], ids=repr
)
@pytest.mark.parametrize("factor", [60, 1e6])
def test_a_far_row_is_left_out(learner, factor):
    X, y = in_mixed_units()
    wanted = distances(clone(learner).fit(X, y), X)
    learner.fit(np.vstack([X, factor * abs(X).max(axis=0)]), [*y, 0])
    assert_close(distances(learner, X), wanted, 1e-9)


@pytest.mark.parametrize("Learner", [nw.RCA, nw.CodingSimilarity, nw.MMC, nw.ITML, nw.LSML])
def test_a_far_row_takes_its_pair_or_triplet_with_it(Learner):
    X, y = in_mixed_units()
    known = nw.Constraints.from_labels(y, 100)
    tables = X[np.c_[known.similar, known.dissimilar[:, 1]].T]
    has_pairs = hasattr(Learner, "fit_pairs")
    fit = lambda T: Learner().fit_pairs(*T[:2]) if has_pairs else Learner().fit_triplets(*T)  # noqa: E731
    wanted = distances(fit(np.delete(tables, 7, axis=1)), X)
    tables[1, 7] = 1e6 * abs(X).max(axis=0)
    with pytest.warns(UserWarning, match="Row 7 of (B|positives)"):
        assert_close(distances(fit(tables), X), wanted, 1e-9)
    if has_pairs and Learner is not nw.RCA:  # whose chunklets the row may join first
        wanted = distances(Learner().fit(X[1:], constraints=known.subset(np.arange(1, 240))), X)
        with pytest.warns(UserWarning, match="Row 0 of X"):
            model = Learner().fit(np.vstack([tables[1, 7], X[1:]]), constraints=known)
        assert_close(distances(model, X), wanted, 1e-9)


def test_a_long_tail_and_a_rare_far_class_stay():
    X, y = blobs(600, 5)
    X[:, 0] = np.exp(2.5 * np.sort(X[:, 0] - X[:, 0].mean()) / X[:, 0].std()).clip(max=2500)
    X[:4, 1:], y[:4] = X[:4, 1:] + 300, 3
    model = nw.CodingSimilarity().fit(X, y)
    assert_close(model.mean_[1:], X.mean(axis=0)[1:], 0.05)
    assert vote_error(model, X[2:], y[2:], X[:2], y[:2]) == 0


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
    wanted = model.components_
    with pytest.warns(UserWarning, match="Row 1 of X"):
        model.partial_fit([[0, 0, 0], [1e4, 0, 0]], [0, 0])
    assert_close(model.components_, wanted, 0.01)


@pytest.mark.parametrize("diagonal", [False, True])
def test_outliers_do_not_weaken_the_penalty_as_more_classes_would(diagonal, monkeypatch):
    X, y = blobs(600, 4, separation=1)
    learner = nw.NCA(diagonal=diagonal)
    monkeypatch.setattr("nearwise._linear.nca._MAX_TUNED_ROWS", 0)  # so that it tries one penalty
    clean = learner.fit(X, y).alpha_
    X[:8] *= 1e6
    with pytest.warns(UserWarning, match="as do 7 more"):
        assert learner.fit(X, y).alpha_ == pytest.approx(clean, rel=0.15)

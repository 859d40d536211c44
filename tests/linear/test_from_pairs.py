"""The ways of telling a learner which rows are alike, and how they relate."""

import itertools
import tracemalloc

import numpy as np
import pytest

import nearwise as nw
from helpers import assert_close, blobs

CLOSED_FORMS = [nw.RCA, nw.ConstraintFLD, nw.CodingSimilarity]
closed_form = pytest.mark.parametrize("Learner", CLOSED_FORMS)
every = pytest.mark.parametrize("Learner", [*CLOSED_FORMS, nw.MMC])


def assert_alike(first, second, X, tolerance=1e-8):
    assert_close(first.similarity(X[:30]), second.similarity(X[:30]), tolerance)


@closed_form
@pytest.mark.parametrize(("n_rows", "n_features"), [(600, 5), (90, 400), (450, 300)])
def test_batches_equal_one_fit(Learner, n_rows, n_features):
    X, y = blobs(n_rows, n_features, n_classes=30)
    X = X / X.std(axis=0) + 1000
    model = Learner(3)
    for first in (0, 10, 20):
        batch = (first <= y) & (y < first + 10)
        model.partial_fit(X[batch], y[batch] - first)
    extra = X[:2] + 1
    model.partial_fit(extra, [-1, -1])
    whole = Learner(3).fit(np.vstack([X, extra]), [*y, -1, -1])
    assert model.shrinkage_ == pytest.approx(whole.shrinkage_)
    assert_alike(model, whole, X + np.random.default_rng(0).normal(size=X.shape), 1e-7)


@closed_form
def test_a_failed_batch_loses_nothing(Learner):
    X, y = blobs(200, 4, n_classes=20)
    model = Learner().partial_fit(X[y < 10], y[y < 10])
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X * np.nan, y)
    with pytest.raises(ValueError, match="features"):
        model.partial_fit(X[:, :3], y)
    assert_alike(model.partial_fit(X[y >= 10], y[y >= 10]), Learner().fit(X, y), X)


@closed_form
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_memory_map_is_not_copied(Learner, dtype, tmp_path):
    X, y = blobs(40_000, 128, n_classes=4000)
    np.save(tmp_path / "X.npy", X.astype(dtype))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    Learner().fit(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 4


@pytest.mark.parametrize("Learner", [nw.ConstraintFLD, nw.CodingSimilarity])
def test_a_group_is_all_its_pairs_with_each_row_counting_once(Learner):
    y = np.arange(8).repeat([2, 3, 4, 5, 6, 7, 8, 1])
    X = np.random.default_rng(0).normal(size=(len(y), 3)) + y[:, None]
    pairs = np.array([(i, j) for i, j in itertools.combinations(range(len(y)), 2) if y[i] == y[j]])
    weights = 1 / (np.bincount(y)[y[pairs[:, 0]]] - 1)
    listed = Learner(shrinkage=0).fit_pairs(X[pairs[:, 0]], X[pairs[:, 1]], sample_weight=weights)
    assert_alike(Learner(shrinkage=0).fit(X, y), listed, X)


@pytest.mark.parametrize("Learner", [nw.ConstraintFLD, nw.CodingSimilarity, nw.MMC])
def test_constraints_are_used_as_given(Learner):
    X, y = blobs(100, 3)
    known = nw.Constraints.from_labels(y, 150)
    A, B = X[np.vstack([known.similar, known.dissimilar]).T]
    listed = Learner(shrinkage=0).fit_pairs(A, B, np.repeat([1, -1], 150))
    assert_alike(Learner(shrinkage=0).fit(X, constraints=known), listed, X, 1e-6)


@every
def test_a_weight_repeats_a_pair(Learner):
    X, y = blobs(200, 3, n_classes=2, separation=1)
    A, B, same = X[:100], X[100:], y[:100] == y[100:]
    counts = np.arange(100) % 3
    weighted = Learner(2, shrinkage=0.1).fit_pairs(A, B, same, sample_weight=counts)
    repeated = Learner(2, shrinkage=0.1).fit_pairs(*(v.repeat(counts, 0) for v in (A, B, same)))
    assert_alike(weighted, repeated, X, 1e-3 if Learner is nw.MMC else 1e-8)


@closed_form
def test_few_pairs_in_many_features_still_help(Learner):
    random = np.random.default_rng(0)
    noise = np.where(np.arange(40) < 30, 3, 0.3)
    A, B = random.normal(size=(500, 40)) + noise * random.normal(size=(2, 500, 40))
    model = Learner().fit_pairs(A[:25], B[:25])

    def found(metric):
        return (nw.Index(B[25:], metric).search(A[25:], 1)[1][:, 0] == np.arange(475)).mean()

    assert found(model) > found(None) + 0.2


@every
def test_bad_pairs(Learner):
    A, B = np.random.default_rng(0).normal(size=(2, 20, 3))
    for arguments, options, message in [
        ((A, B[:-1]), {}, "A has 20 rows but B has 19"),
        ((A, B[:, :2]), {}, "2 features"),
        ((A, B * np.nan), {}, "B contains NaN"),
        ((A, B, np.zeros(20)), {}, "no similar pairs"),
        ((A, B, np.arange(20)), {}, "1 or True"),
        ((A, B), {"sample_weight": -np.ones(20)}, "not negative"),
        ((A, A), {}, "one point twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            Learner().fit_pairs(*arguments, **options)
    with pytest.raises(ValueError, match="not both"):
        Learner().fit(A, np.arange(20) % 2, constraints=nw.Constraints(20, [(0, 1)]))
    with pytest.raises(ValueError, match="no similar pairs"):
        Learner().fit(A, constraints=nw.Constraints(20, [], [(0, 1)]))


def test_a_subclass_can_build_its_fit_on_partial_fit(iris):
    class InOneBatch(nw.RCA):
        def fit(self, X, y):
            return self.partial_fit(X, y)

    wanted = nw.RCA().fit(*iris).components_
    np.testing.assert_array_equal(InOneBatch().fit(*iris).components_, wanted)

"""Sparse rows give what dense ones do, and are not made dense."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import nearwise as nw
from helpers import LEARNERS, LINEAR, OF_DIFFERENCES, assert_close, brisk, dense, peak_bytes
from nearwise._data import moments

DIAGONAL = [nw.NCA(diagonal=True), nw.MMC(diagonal=True)]
every = pytest.mark.parametrize("learner", [*map(brisk, LEARNERS), *DIAGONAL], ids=repr)


def documents(n_rows, n_features, per_row, seed=0):
    """Half of a row's entries fall in the few columns of its class."""
    random = np.random.default_rng(seed)
    y = np.arange(n_rows) % 4
    columns = random.integers(n_features, size=(n_rows, per_row))
    columns[:, ::2] = y[:, None] + 4 * (columns[:, ::2] % min(n_features // 8, 30))
    places = np.arange(n_rows).repeat(per_row), columns.ravel().astype(np.int32)
    values = random.uniform(0.5, 2, n_rows * per_row)
    return sp.csr_matrix((values, places), (n_rows, n_features)), y


def precise(learner, **options):
    model = clone(learner).set_params(**options)
    return model.set_params(dtype="float64") if hasattr(model, "dtype") else model


@every
@pytest.mark.parametrize("shape", [(80, 600, 10), (240, 24, 4)], ids=["wide", "tall"])
@pytest.mark.filterwarnings("ignore:The rows all point nearly")
def test_the_fit_is_the_dense_one(learner, shape, monkeypatch):
    monkeypatch.setattr(moments, "_BATCH_VALUES", 1000)
    X, y = documents(*shape)
    X = sp.hstack([X, 1e4 + np.random.default_rng(0).normal(size=(len(y), 1))], "csc")
    unseen = sp.hstack([documents(*shape, seed=1)[0], np.full((len(y), 1), 1e4)], "csr")
    ours, wanted = (precise(learner, n_components=3).fit(form, y) for form in (X, X.toarray()))
    # Axes of equal strength may be turned either way, which inner products do not show.
    Z, wanted_Z = dense(ours.transform(unseen)), wanted.transform(unseen.toarray())
    assert_close(Z @ Z.T, wanted_Z @ wanted_Z.T, 1e-2)
    assert_close(ours.similarity(unseen, X), wanted.similarity(unseen.toarray(), X.toarray()), 1e-2)
    assert_close(ours.similarity(unseen, X), ours.similarity(unseen.toarray(), X.toarray()), 1e-9)


@pytest.mark.parametrize(
    "learner", [*(brisk(L) for L in OF_DIFFERENCES if L in LINEAR), *DIAGONAL], ids=repr
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_wide_rows_are_never_made_dense(learner):
    X, y = documents(150, 60_000, 20)
    brief = {"max_iter": 30} if hasattr(learner, "max_iter") else {}
    model = clone(learner).set_params(n_components=2, **brief)
    assert peak_bytes(lambda: model.fit(X, y).transform(X)) < 150 * 60_000 * 8 / 3


@pytest.mark.parametrize("Learner", [nw.RCA, nw.CodingSimilarity, nw.MMC])
@pytest.mark.parametrize("shape", [(80, 600, 10), (240, 24, 4)], ids=["wide", "tall"])
def test_pairs(Learner, shape):
    X, y = documents(*shape)
    known = nw.Constraints.from_labels(y, 100)
    first, second = known.similar.T
    for fit in (
        lambda X: Learner(3).fit(X, constraints=known),
        lambda X: Learner(3).fit_pairs(X[first], X[second]),
        lambda X: Learner(3).fit_pairs(X[first], dense(X[second])),
    ):
        ours, wanted = fit(X), fit(X.toarray())
        assert_close(ours.paired_similarity(X, X[::-1]), wanted.paired_similarity(X, X[::-1]), 1e-4)


def test_batches_of_wide_rows_add_up():
    X, y = documents(400, 300, 10)
    y = y + 4 * (np.arange(400) // 100)
    model = nw.CodingSimilarity(3)
    for start in range(0, 400, 100):
        model.partial_fit(X[start : start + 100], y[start : start + 100])
        whole = nw.CodingSimilarity(3).fit(X[: start + 100].toarray(), y[: start + 100])
        assert_close(model.similarity(X), whole.similarity(X), 1e-7)


def test_targets_break_ties_as_dense_rows_do():
    X, y = documents(120, 400, 4)
    X.data[:] = 1
    wanted = nw.kernels.target_neighbors(X.toarray(), y, 3)
    np.testing.assert_array_equal(nw.LMNN(2).fit(X, y).targets_, wanted)


@pytest.mark.parametrize(
    "model",
    [nw.KNNClassifier(nw.NCA(3)), nw.EnergyClassifier(), nw.LocalLMNN(3, regions_per_class=2)],
    ids=repr,
)
def test_classifiers(model):
    assert clone(model).fit(*documents(120, 400, 16)).score(*documents(120, 400, 16, 1)) > 0.85


def test_search_and_clustering_need_a_learner():
    X, y = documents(120, 400, 16)
    model = nw.RCA(3).fit(X, y)
    np.testing.assert_array_equal(
        nw.Index(X, model).search(X, 3)[1], nw.Index(X.toarray(), model).search(X.toarray(), 3)[1]
    )
    assert nw.evaluation.pairwise_f_score(y, nw.cluster(X, 4, metric=model)) > 0.9
    assert nw.evaluation.neighbor_purity(X, y, metric=model).min() > 0.9
    with pytest.raises(TypeError, match="only through a learner"):
        nw.Index(X)


def test_an_untidy_matrix_is_read_rightly_and_left_alone():
    X, y = documents(60, 20, 4)
    halves = sp.csr_matrix((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)
    assert_close(nw.RCA().fit(halves, y).components_, nw.RCA().fit(X, y).components_, 1e-12)
    assert halves.nnz == 2 * X.nnz


@every
def test_bad_values_and_sizes_are_named(learner):
    X, y = documents(60, 400, 4)
    X.data[X.indptr[7]] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row 7, column {X.indices[X.indptr[7]]}"):
        clone(learner).fit(X, y)
    with pytest.raises(ValueError, match=r"at most 10,000.*TruncatedSVD"):
        clone(learner).fit(*documents(10_004, 10_100, 2))

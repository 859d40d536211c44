"""Cosine, wherever a metric is taken, against scikit-learn's and SciPy's."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

import nearwise as nw
from helpers import LEARNERS, assert_close, blobs, brisk

X, Y = blobs(200, 9)
WITH_ZEROS = np.where(np.arange(200)[:, None] % 50 == 7, 0, X)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-14), ("float32", 3e-7), ("float16", 1e-3)]
)
def test_a_row_of_zeros_scores_0_and_ties_go_to_the_lower_row(dtype, tolerance):
    index, wanted = nw.Index(WITH_ZEROS, "cosine", dtype=dtype), cosine_similarity(WITH_ZEROS)
    scores, rows = index.search(WITH_ZEROS, 200)
    assert_close(scores, -np.sort(-wanted), tolerance)
    assert_close(scores, np.take_along_axis(wanted, rows, 1), tolerance)
    assert not scores[rows % 50 == 7].any()
    assert not scores[57].any()
    assert rows[57].tolist() == list(range(200))
    assert index.remove([1]).search(None, 8)[1][7].tolist() == [0, 2, 3, 4, 5, 6, 8, 9]
    assert index.search_above(WITH_ZEROS[7:8], 0).indices.tolist() == [0, *range(2, 200)]
    assert index.search_above(WITH_ZEROS[7:8], 1e-3).nnz == 0


def test_a_rows_length_plays_no_part():
    lengths = 10.0 ** np.random.default_rng(0).integers(-300, 130, size=(200, 1))
    found, wanted = (nw.Index(rows, "cosine").search(rows, 5) for rows in (X * lengths, X))
    np.testing.assert_array_equal(found[1], wanted[1])
    assert (found[0][:, 0] == 1).all()


def test_linkage_is_scipys():
    assert_close(nw.linkage(X, metric="cosine"), hierarchy.linkage(X, "average", "cosine"), 1e-12)
    theirs = hierarchy.fcluster(hierarchy.linkage(X, "average", "cosine"), 0.4, "distance")
    ours = nw.cluster(X, metric="cosine", threshold=0.6)
    assert nw.evaluation.pairwise_f_score(theirs, ours) == 1


@pytest.mark.parametrize("adapt", ["both", "query"])
def test_linkage_takes_the_mean_of_an_adapters_two_directions(adapt):
    adapter = nw.EmbeddingAdapter(adapt=adapt, validation_fraction=0, max_iter=20).fit(X, Y)
    rows = X[:40]
    both = adapter.similarity(rows) + adapter.similarity(rows).T
    wanted = hierarchy.linkage((1 - both / 2)[np.triu_indices(40, 1)], "average")
    assert_close(nw.linkage(rows, metric=adapter)[:, 2], wanted[:, 2], 1e-12)


def test_a_row_of_zeros_joins_at_a_cosine_of_0():
    assert nw.linkage([[1, 0], [0, 0], [3, 4]], metric="cosine")[:, 2] == pytest.approx([0.4, 1])


def test_votes_and_measures():
    theirs = KNeighborsClassifier(5, metric="cosine").fit(X[50:], Y[50:]).predict_proba(X[:50])
    ours = nw.KNNClassifier("cosine", n_neighbors=5).fit(X[50:], Y[50:]).predict_proba(X[:50])
    assert_close(ours, theirs, 1e-12)
    for measure in nw.evaluation.neighbor_purity, nw.evaluation.retrieval_roc:
        assert_close(measure(X, Y, metric="cosine"), measure(normalize(X), Y), 1e-12)


def test_what_is_not_a_metric_is_named():
    for call in (
        lambda: nw.Index(X, "cosin"),
        lambda: nw.KNNClassifier("cosin").fit(X, Y),
        lambda: nw.cluster(X, 2, metric="cosin"),
    ):
        with pytest.raises(ValueError, match="'euclidean', not 'cosin'"):
            call()
    with pytest.raises(ValueError, match="8 features, but the index has 9"):
        nw.Index(X, "cosine").search(X[:, 1:])
    with pytest.raises(TypeError, match="LMNN"):
        nw.EnergyClassifier("cosine").fit(X, Y)


@pytest.mark.parametrize("Learner", LEARNERS)
def test_inner_products_rank_as_the_similarity_does(Learner):
    model = brisk(Learner).set_params(n_components=4).fit(X, Y)
    Q, items = (model.embed(X, side, space="inner_product") for side in ("query", "item"))
    differences = Q @ items.T - model.similarity(X)
    assert np.ptp(differences, axis=1).max() < 1e-9
    assert items.shape == (200, 4 if Learner is nw.EmbeddingAdapter else 5)
    assert model.embed(X.astype(np.float32), "query", space="inner_product").dtype == np.float32
    with pytest.raises(ValueError, match="'inner_product', not 'dot'"):
        model.embed(X, "item", space="dot")

"""Search and linkage need only a `Similarity`, whose maps need not be linear."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist

import nearwise as nw
from helpers import assert_close, blobs, peak_bytes
from nearwise._index.similarity import Similarity


def unit_rows(X, dtype):
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(dtype)


class Angular:
    def __nearwise_similarity__(self):
        return Similarity(unit_rows, unit_rows)


def test_a_map_that_normalises_gives_cosine_search_and_linkage():
    X, _ = blobs(80, 5)
    distances = 2 * cdist(X[:9] + 1, X, "cosine")
    scores, rows = nw.Index(X[:50], Angular()).add(X[50:]).search(X[:9] + 1, 4)
    np.testing.assert_array_equal(rows, distances.argsort()[:, :4])
    assert_close(scores, -np.sort(distances)[:, :4], 1e-12)
    wanted = hierarchy.linkage(2 * pdist(X, "cosine"), "average")
    assert_close(nw.linkage(X, metric=Angular()), wanted, 1e-12)


def test_a_coding_query_does_not_copy_the_map():
    X = np.random.default_rng(0).normal(size=(60, 2000))
    X += 2 * X[::3].repeat(3, axis=0)
    model = nw.CodingSimilarity().fit(X, np.arange(60) // 3)
    assert peak_bytes(lambda: model.embed(X[:1], "query")) < model.components_.nbytes / 4

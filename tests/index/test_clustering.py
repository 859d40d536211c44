import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import adjusted_rand_score

import nearwise as nw
from helpers import blobs


@pytest.mark.parametrize(
    "learner", [None, nw.RCA(), nw.CodingSimilarity(), nw.CodingSimilarity(shrinkage=0)], ids=repr
)
def test_the_tree_is_scipys(learner):
    X, y = blobs(300, 7, n_classes=4)
    if learner is None:
        dissimilarities = pdist(X, "sqeuclidean")
    else:
        dissimilarities = squareform(-learner.fit(X, y).similarity(X), checks=False)
    wanted = hierarchy.linkage(dissimilarities - min(0, dissimilarities.min()), "average")
    tree = nw.linkage(X, metric=learner)
    np.testing.assert_allclose(tree, wanted, atol=1e-9)
    assert hierarchy.is_valid_linkage(tree)

    labels = nw.cluster(X, 6, metric=learner)
    assert adjusted_rand_score(labels, hierarchy.fcluster(wanted, 6, "maxclust")) == 1
    assert list(dict.fromkeys(labels)) == list(range(6))


def test_a_threshold_is_on_the_unshifted_similarity():
    X = np.array([[0.0], [1], [10], [12], [30]])
    assert nw.cluster(X, threshold=-1).tolist() == [0, 0, 1, 2, 3]
    assert nw.cluster(X, threshold=-4).tolist() == [0, 0, 1, 1, 2]
    X, y = blobs(200, 6, n_classes=5, separation=6)
    coding = nw.CodingSimilarity().fit(X, y)
    assert adjusted_rand_score(nw.cluster(X, metric=coding, threshold=0), y) == 1


def test_ties_everywhere_still_give_a_tree():
    X = np.random.default_rng(0).integers(3, size=(500, 3)) / 10
    tree = nw.linkage(X)
    assert hierarchy.is_valid_linkage(tree)
    assert (tree[:, 2] == 0).sum() == 500 - 27
    assert nw.cluster(X[:1], 1).tolist() == [0]


def test_bad_requests():
    X = np.eye(3)
    for options, message in [
        ({}, "either"),
        ({"n_clusters": 2, "threshold": -1}, "either"),
        ({"n_clusters": 4}, "from 1 to 3"),
        ({"threshold": 2}, "minus the squared distance"),
    ]:
        with pytest.raises(ValueError, match=message):
            nw.cluster(X, **options)


def test_a_matrix_of_distances_is_warned_of():
    X = blobs(12, 12)[0]
    distances = cdist(X, X, "cosine")
    for call in (nw.linkage, lambda X: nw.cluster(X, 2)):
        with pytest.warns(UserWarning, match="matrix of distances"):
            call(distances)
    for points in (X, np.triu(distances), distances + 1, 0 * X):
        nw.linkage(points)

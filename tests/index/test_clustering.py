from fractions import Fraction

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import adjusted_rand_score

import nearwise as nw
from helpers import blobs
from nearwise._base import progress
from nearwise._index import clustering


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


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_cosine_that_equals_the_threshold_reaches_it(dtype):
    X = np.tile(blobs(100, 64)[0], (2, 1)).astype(dtype)
    assert nw.cluster(X, metric="cosine", threshold=1).tolist() == [*range(100)] * 2
    halves = np.kron(np.diag(np.arange(1, 21)), [[1, 1, 0], [0, 1, 1]]).astype(dtype)
    assert nw.cluster(halves, metric="cosine", threshold=0.5).max() == 19


@pytest.mark.parametrize("n_rows", [35, 101, 203])
def test_copies_are_at_no_distance_under_a_learner(n_rows):
    X, y = blobs(n_rows, 45)
    labels = nw.cluster(np.tile(X, (3, 1)), metric=nw.RCA().fit(X, y), threshold=0)
    assert labels.tolist() == [*range(n_rows)] * 3


def test_a_mean_that_equals_the_threshold_reaches_it():
    for far in range(5, 60):
        X = np.array([[0.0], [0], [1], [1], [1], [far]])
        mean = Fraction(2 * far**2 + 3 * (far - 1) ** 2, 5)
        assert nw.cluster(X, threshold=-float(mean)).max() == 0
        assert nw.cluster(X, threshold=-float(mean) * (1 - 1e-12)).max() == 1


@pytest.mark.parametrize("metric", [None, "cosine", nw.CodingSimilarity()], ids=repr)
@pytest.mark.parametrize("scale", [1, 1e-42, 1e30])
def test_leaving_out_lone_rows_first_changes_nothing(metric, scale, monkeypatch):
    X, y = blobs(300, 7, n_classes=4)
    X = (X + 1e5 * (metric is None)) * scale
    X[5::50] = X[6]
    metric = metric.fit(X, y) if hasattr(metric, "fit") else metric
    # Thresholds that a pair only just reaches, and one that only copies may.
    thresholds = np.quantile(nw.Index(X, metric).search(None, 1)[0], [0.3, 0.8, 1], method="lower")
    wanted = [nw.cluster(X, metric=metric, threshold=each) for each in thresholds]
    monkeypatch.setattr(clustering, "_MIN_SCREENED_VALUES", 0)
    for threshold, labels in zip(thresholds, wanted, strict=True):
        np.testing.assert_array_equal(nw.cluster(X, metric=metric, threshold=threshold), labels)


def test_lone_rows_are_left_out_of_the_linkage(monkeypatch):
    monkeypatch.setattr(clustering, "_MIN_SCREENED_VALUES", 0)
    link, sizes = clustering._linkage, []
    monkeypatch.setattr(clustering, "_linkage", lambda *a: sizes.append(len(a[1])) or link(*a))
    X = np.array([[0.0], [10], [11], [30]])
    assert nw.cluster(X, threshold=-1).tolist() == [0, 1, 1, 2]
    assert nw.cluster(X, threshold=-0.5).tolist() == [0, 1, 2, 3]
    assert nw.cluster(X[:1], threshold=-1).tolist() == [0]
    assert sizes == [2]


def test_a_bar_shows_when_asked_for_or_when_a_long_job_is_watched(capsys, monkeypatch):
    X = blobs(50, 3)[0]
    nw.linkage(X, verbose=True)
    assert "Clustering: 100%" in capsys.readouterr().err
    for is_watched, delay, verbose, is_shown in [
        (True, 0, None, True),
        (True, 1000, None, False),
        (False, 0, None, False),
        (True, 0, False, False),
    ]:
        monkeypatch.setattr(progress, "_is_watched", lambda is_watched=is_watched: is_watched)
        monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
        with progress.progress_bar("Job", verbose) as report:
            report(0.25)
        assert ("Job:  25%" in capsys.readouterr().err) == is_shown


def test_the_core_reports_its_progress_and_stops_if_the_report_raises():
    seen = []

    def report(fraction):
        seen.append(fraction)
        if fraction > 0:
            raise InterruptedError

    X = np.random.default_rng(0).normal(size=(30_000, 64))
    with pytest.raises(InterruptedError):
        nw._core.average_linkage(X, np.ones(64), np.zeros(len(X)), np.inf, 1, report)
    assert 0 < seen[-1] < 1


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

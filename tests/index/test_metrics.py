"""Wherever "cosine" is taken, so is "euclidean", and it gives what None does."""

import io

import dask.array as da
import numpy as np
import pytest

import nearwise as nw
from helpers import blobs

X, Y = blobs(60, 3)
PAIRS = np.column_stack([np.arange(60), np.arange(60)[::-1]])


def saved_again(model):
    nw.save(model, stream := io.BytesIO())
    return nw.load(io.BytesIO(stream.getvalue()))


CALLS = {
    "Index": lambda metric: saved_again(nw.Index(X, metric)).search(X + 1, 3)[0],
    "linkage": lambda metric: nw.linkage(X, metric=metric),
    "cluster": lambda metric: nw.cluster(X, metric=metric, threshold=-2),
    "classifier": lambda metric: saved_again(nw.KNNClassifier(metric).fit(X, Y)).predict(X + 1),
    "regressor": lambda metric: saved_again(nw.KNNRegressor(metric).fit(X, Y)).predict(X + 1),
    "purity": lambda metric: nw.evaluation.neighbor_purity(X, Y, metric=metric),
    "retrieval": lambda metric: nw.evaluation.retrieval_scores(X, X, PAIRS, metric=metric)["ndcg"],
    "dask": lambda metric: nw.dask.search(da.from_array(X, (25, 3)), X + 1, 3, metric=metric)[0],
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_euclidean_is_none(call):
    np.testing.assert_array_equal(call("euclidean"), call(None))
    with pytest.raises(ValueError, match="'cosine' and 'euclidean', not 'manhattan'"):
        call("manhattan")


def test_it_leaves_rows_as_they_are():
    np.testing.assert_array_equal(nw.dask.transform("euclidean", da.from_array(X, (25, 3))), X)


def test_a_pair_classifier_thresholds_the_squared_distance():
    model = saved_again(nw.PairClassifier("euclidean").fit(X[PAIRS], Y[::-1] == Y))
    squares = ((X - X[::-1]) ** 2).sum(axis=1)
    np.testing.assert_allclose(model.decision_function(X[PAIRS]), -squares - model.threshold_)

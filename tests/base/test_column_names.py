"""Every entry point heeds the names of a frame's columns, as `Index` does."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nearwise as nw
from helpers import blobs

X, Y = blobs(60, 3)
LABELS = {
    "text": ["a", "b", "c"],
    "repeated": ["a", "a", "c"],
    "positions": [0, 1, 2],
    "years": [2021, 2022, 2023],
    "mixed": ["a", 1, 2],
    "two levels": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
}


def reloaded(model):
    nw.save(model, file := io.BytesIO())
    return nw.load(io.BytesIO(file.getvalue()))


CALLS = {
    "transform": lambda A, B: reloaded(nw.RCA().fit(A, Y)).transform(B),
    "partial_fit": lambda A, B: nw.RCA().fit(A, Y).partial_fit(B, Y).components_,
    "fit_pairs": lambda A, B: nw.RCA().fit_pairs(A, B * 1.1).components_,
    "predict": lambda A, B: nw.KNNClassifier().fit(A, Y).predict_proba(B),
    "folds": lambda A, B: nw.KNNRegressor(nw.RCA()).fit(A, X[:, 0]).predict(B),
    "retrieval_roc": lambda A, B: nw.evaluation.retrieval_roc(A, Y, B, Y),
    "nearest": lambda A, B: nw.kernels.nearest(A, B, 2),
    "search": lambda A, B: nw.Index(A).search(B),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_columns_are_taken_in_their_order_and_refused_in_another(call, labels):
    frame = pd.DataFrame(X, columns=labels)
    np.testing.assert_array_equal(call(frame, frame), call(X, X))
    with pytest.raises(ValueError, match="order"):
        call(frame, frame.iloc[:, ::-1])


@pytest.mark.parametrize("make", [pa.table, pa.record_batch])
def test_arrow_may_repeat_a_name(make):
    table = make(list(X.T.copy()), names=["a", "a", "c"])
    for name in "transform", "folds", "search":
        np.testing.assert_array_equal(CALLS[name](table, table), CALLS[name](X, X))
        with pytest.raises(ValueError, match="order"):
            CALLS[name](table, table.select([2, 1, 0]))


@pytest.mark.parametrize("method", ["similarity", "paired_similarity"])
def test_two_frames_must_agree_under_a_learner_that_knows_no_names(method):
    frame = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(ValueError, match="Y's columns must be X's"):
        getattr(nw.RCA().fit(X, Y), method)(frame, frame[list("cba")])


def test_a_frame_of_an_array_goes_by_position():
    model = nw.RCA().fit(pd.DataFrame(X, columns=[1, 2, 3]), Y)
    np.testing.assert_array_equal(model.transform(pd.DataFrame(X)), model.transform(X))
    with pytest.raises(ValueError, match="2 features"):
        model.transform(pd.DataFrame(X[:, :2]))


def test_a_new_fit_forgets_the_labels():
    model = nw.RCA().fit(pd.DataFrame(X, columns=[1, 2, 3]), Y).fit(X, Y)
    found = model.transform(pd.DataFrame(X, columns=[3, 2, 1]))
    np.testing.assert_array_equal(found, model.transform(X))

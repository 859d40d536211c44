"""A frame, a series or a masked array gives the values that it shows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

import nearwise as nw
from helpers import OF_DIFFERENCES, assert_close, blobs
from nearwise._base.arrays import check_points
from nearwise._base.frames import column_names
from nearwise._base.labels import check_weights, encode_groups, encode_labels

FRAMES = {
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda columns: pd.DataFrame({k: pd.array(v) for k, v in columns.items()}),
    "pandas on Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "Arrow": pa.table,
    "Arrow batch": pa.record_batch,
}
every_frame = pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
LONG = 2**62
IDS = [LONG + 1, None, LONG, LONG + 1]


@every_frame
@pytest.mark.parametrize(
    ("other", "precision"), [("f4", "f4"), ("i2", "f4"), ("?", "f4"), ("i4", "f8"), ("f8", "f8")]
)
def test_a_frame_is_float32_if_that_holds_all_its_columns(make, other, precision):
    frame = make({"a": np.float32([0.5, 1.5]), "b": np.array([1, 0], other)})
    points = check_points(frame)
    assert (points.dtype, points.tolist()) == (precision, [[0.5, 1], [1.5, 0]])
    assert column_names(frame) == ["a", "b"]


@every_frame
@pytest.mark.parametrize("values", [[1, None], [0.5, None], [True, None], ["1", None]])
def test_a_null_is_found(make, values):
    with pytest.raises(ValueError, match="NaN at row 1, column 1"):
        check_points(make({"a": [1.5, 2.5], "b": values}))


@every_frame
def test_text_is_named_unless_it_spells_numbers(make):
    assert check_points(make({"a": [1.5], "b": ["2.5"]})).tolist() == [[1.5, 2.5]]
    with pytest.raises(ValueError, match=r"Q's column 'town' is not numeric.*Leeds"):
        check_points(make({"a": [1.5], "town": ["Leeds"]}), "Q")


def test_odd_frames():
    side_by_side = pd.concat([pd.DataFrame([[1.0]]), pd.DataFrame([[2.0]])], axis=1)
    assert check_points(side_by_side).tolist() == [[1, 2]]
    assert check_points(pd.DataFrame({"a": pd.Categorical([30, 10])})).tolist() == [[30], [10]]
    with pytest.raises(ValueError, match="NaN at row 1"):
        check_points(pa.table({"a": pa.array([5, None, 7]).dictionary_encode()}))
    with pytest.raises(ValueError, match="column 'z' is not numeric"):
        check_points(pd.DataFrame({"z": [1j]}))
    with pytest.raises(TypeError, match="collect"):
        check_points(pl.LazyFrame({"a": [1.0]}))


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize("value", [np.nan, "text"])
def test_names_are_checked_before_values(make, value):
    X, y = blobs(30, 2)
    model = nw.RCA().fit(make({"a": X[:, 0], "b": X[:, 1]}), y)
    with pytest.raises(ValueError, match="unseen at fit time:\n- c"):
        model.transform(make({"a": [0.0], "c": [value]}))


@pytest.mark.parametrize("fill", [0, 1, np.nan])
def test_a_sparse_frame(fill):
    X, y = blobs(60, 3)
    X[X < 0] = 0
    frame = pd.DataFrame(X).astype(pd.SparseDtype(float, fill))
    assert sp.issparse(check_points(frame, sparse=True)) == (fill == 0)
    np.testing.assert_array_equal(check_points(frame), X)
    assert_close(nw.RCA().fit(frame, y).transform(frame), nw.RCA().fit_transform(X, y), 1e-9)


def test_sparse_dummies():
    dummies = pd.get_dummies(pd.Series(list("aba")), sparse=True)
    points = check_points(dummies, sparse=True)
    assert (points.dtype, points.toarray().tolist()) == (float, [[1, 0], [0, 1], [1, 0]])
    assert check_points(dummies.assign(c=2.0), sparse=True)[1].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "ids",
    [
        pd.Series(IDS, dtype="Int64"),
        pd.Series(pd.array(IDS, dtype="int64[pyarrow]")),
        pd.array(IDS, dtype="UInt64"),
        pd.Index(pd.array(IDS, dtype="Int64")),
        pd.Categorical.from_codes([1, -1, 0, 1], [LONG, LONG + 1]),
        pd.Series(pd.Categorical.from_codes([1, -1, 0, 1], [LONG, LONG + 1])),
        pl.Series(IDS),
        pa.array(IDS),
        pa.chunked_array([pa.array(IDS).dictionary_encode()]),
        pa.chunked_array([pa.array(["b", None, "a", "b"]).dictionary_encode()]),
        [LONG + 1, np.nan, LONG, LONG + 1],
        [LONG + 1, np.ma.masked, LONG, LONG + 1],
        np.ma.masked_equal([LONG + 1, 0, LONG, LONG + 1], 0),
        np.ma.array(list("bbab"), mask=[0, 1, 0, 0]),
    ],
    ids=lambda ids: type(ids).__name__,
)
def test_ids_stay_apart_beside_a_missing_one(ids):
    assert encode_groups(ids, 4).tolist() == [1, -1, 0, 1]
    with pytest.raises(ValueError, match=r"missing.*row 1"):
        encode_labels(ids, 4)


def test_long_ids_in_a_column_or_beside_minus_one():
    assert encode_groups([2**63 + 1, -1, 2**63], 3).tolist() == [1, -1, 0]
    with pytest.warns(UserWarning, match="column-vector"):
        assert encode_groups(pl.DataFrame({"id": IDS}), 4).tolist() == [1, -1, 0, 1]


@pytest.mark.parametrize("weights", [np.ma.masked_equal([1, 9], 9), pl.Series([1, None])])
def test_a_missing_weight_is_refused(weights):
    with pytest.raises(ValueError, match="nan at row 1"):
        check_weights(weights, 2)


def test_masked_values_are_refused_everywhere():
    X, y = blobs(30, 2)
    model, masked = nw.RCA().fit(np.ma.array(X), y), np.ma.masked_greater(X, 0)
    for call in (
        lambda: model.transform(masked),
        lambda: model.transform(list(masked)),
        lambda: model.pair_distance(masked.reshape(15, 2, 2)),
        lambda: model.pair_distance(list(zip(X, masked, strict=True))),
        lambda: model.get_metric()(X[0], masked[X.argmax() // 2]),
        lambda: nw.Constraints(30, np.ma.masked_equal([[0, 1], [2, 9]], 9)),
        lambda: nw.Constraints(30, [[0, 1]]).subset(np.ma.masked_equal([0, 9], 9)),
        lambda: nw.LMNN().fit(X, y, targets=np.ma.masked_all((30, 1), int)),
    ):
        with pytest.raises(ValueError, match="masked values"):
            call()


@pytest.mark.parametrize("Learner", OF_DIFFERENCES)
def test_every_learner_takes_a_date_beside_float32(Learner):
    X, y = blobs(60, 2)
    seconds = 1_750_000_000 + np.random.default_rng(0).permutation(60)
    frame = pd.DataFrame(np.float32(X), columns=["a", "b"]).assign(at=seconds.astype("M8[s]"))
    same = np.column_stack([np.float32(X), seconds * 1e6])
    found = Learner().fit(frame, y).similarity(frame.astype({"at": "M8[ns]"}))
    np.testing.assert_array_equal(found, Learner().fit(same, y).similarity(same))

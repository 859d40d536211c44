"""Whatever names, text and parameters a model was given, its file opens and has them."""

import datetime as dt
import io
import json
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import nearwise as nw
from helpers import blobs
from nearwise._tables.encoder import read_cells
from storage import models

X, Y = blobs(30, 3)
DAYS = pd.date_range("2020-02-28", periods=3)
NAMES = {
    "dates": DAYS,
    "zoned": DAYS.tz_localize("Europe/Oslo"),
    "periods": DAYS.to_period("D"),
    "durations": DAYS - DAYS[0],
    "intervals": pd.interval_range(0, 3),
    "levels": pd.MultiIndex.from_arrays([["a", "a", None], DAYS]),
    "numbers": [0.5, np.nan, 2],
    "missing": pd.Index([pd.NA, True, np.timedelta64(1, "D")], object),
    "objects": [b"a", Decimal("1.5"), frozenset([dt.time(1)])],
}
#: A pair of surrogates, the character that they stand for in UTF-16, and other awkward text.
TEXTS = ["\ud83d\ude00", "\U0001f600", "\udc80", "", "a\0", "a", "ß"]


def saved(model):
    nw.save(model, stream := io.BytesIO())
    return stream.getvalue()


def reloaded(model):
    return nw.load(io.BytesIO(saved(model)))


@pytest.mark.parametrize("names", NAMES)
def test_an_index_knows_its_columns_whatever_their_names(names):
    frame = pd.DataFrame(X, columns=NAMES[names])
    for index in nw.Index(frame), reloaded(nw.Index(frame)), reloaded(nw.Index().add(frame)):
        assert index.search(frame[4:5], 1)[1] == 4
        with pytest.raises(ValueError, match="columns must be the index's"):
            index.search(frame.iloc[:, ::-1], 1)
    for model in nw.RCA().fit(frame, Y), nw.TableEncoder().fit(frame):
        assert_array_equal(reloaded(model).transform(frame), model.transform(frame))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame,
        lambda values: pd.DataFrame(values).astype("Float64"),
        lambda values: pd.DataFrame(values).astype(object),
        pl.DataFrame,
        lambda values: pa.table(list(values.T), names=list("abc")),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_table_as_a_parameter_comes_back_as_an_array(table):
    matrix = np.eye(3) + 0.25
    for model in nw.ITML(prior=table(matrix), max_iter=2), nw.NCA(init=table(matrix), max_iter=2):
        again = clone(reloaded(model.fit(X, Y))).fit(X, Y)
        assert_array_equal(again.components_, model.components_)


@pytest.mark.parametrize("amount", [Fraction(1, 4), np.longdouble(0.25), np.float16(0.25)])
def test_a_number_of_any_type_is_a_parameter(amount):
    assert reloaded(nw.RCA(shrinkage=amount).fit(X, Y)).shrinkage == 0.25


def test_a_series_is_a_parameter():
    encoder = nw.TableEncoder(categorical=pd.Series(["x1"], [7])).fit(X.round())
    assert reloaded(encoder).categorical == ["x1"]


def test_text_comes_back_as_it_was():
    cells = np.array(TEXTS * 3, object)
    table = pd.DataFrame({"plain": cells, "mixed": np.r_[cells[:-2], 1, 2.5]}, dtype=object)
    table.columns = pd.Index(TEXTS[:2], object)
    model = nw.TableClassifier(class_weight=dict.fromkeys(TEXTS, 2), n_maps=1, max_iter=1)
    loaded = reloaded(model.fit(table, cells))
    assert loaded.classes_.tolist() == sorted(TEXTS)
    assert loaded.feature_names_in_.tolist() == TEXTS[:2]
    assert loaded.class_weight == model.class_weight
    assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    for ours, theirs in zip(loaded._table.columns, model._table.columns, strict=True):
        assert ours.values[ours.codes].tolist() == theirs.values[theirs.codes].tolist()


@pytest.mark.parametrize("dtype", [object, str])
def test_text_is_utf_8_outside_the_header(dtype):
    labels = np.array(["один", "\ud83d\ude00", "三"], dtype)
    model = nw.KNNClassifier().fit(pd.DataFrame(X, columns=["длина", "b", "c"]), labels[Y])
    file = saved(model)
    with np.load(io.BytesIO(file)) as entries:
        header = json.dumps(json.loads(entries["header"].item()), ensure_ascii=False)
    for text in "один", "三", "длина":
        assert text.encode() in file
        assert text not in header
    assert nw.load(io.BytesIO(file)).classes_.tolist() == model.classes_.tolist()


def test_the_rare_values_of_an_old_file_keep_their_output():
    with np.load(Path(__file__).with_name("format_4") / "table_classifier.npz") as entries:
        arrays = dict(entries)
    header = json.loads(arrays.pop("header").item())
    header["model"] = encoder = header["model"]["state"]["encoder_"]
    encoder["state"]["_encodings"]["items"][1]["state"]["rare"]["items"] = ["tiny", "huge"]
    np.savez(stream := io.BytesIO(), header=np.array(json.dumps(header).encode()), **arrays)
    old = nw.load(io.BytesIO(stream.getvalue()))
    table = models.mixed(models.X)[:3].assign(size=["huge", "vast", "tiny"])
    for model in old, reloaded(old):
        cells = read_cells(model, table)
        assert model._encodings[1].is_known(cells.others[1][1]).tolist() == [True, False, True]
        output = model.transform(table)[:, model.get_feature_names_out() == "size_other"]
        assert output.tolist() == [[1], [1], [1]]
    assert b"huge" not in saved(old)

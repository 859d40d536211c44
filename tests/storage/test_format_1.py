"""What the migration from format 1 adds."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import nearwise as nw
from storage.models import X, Y

TICKS = np.round(3 * X).astype(np.int64)
NANOSECONDS, DAYS = TICKS.view("M8[ns]"), TICKS.view("M8[D]")


def old(name):
    return nw.load(Path(__file__).with_name("format_1") / f"{name}.npz")


def saved_again(model):
    nw.save(model, stream := io.BytesIO())
    return nw.load(io.BytesIO(stream.getvalue()))


def answer(model, rows):
    if isinstance(model, nw.Index):
        return model.add(rows).search(rows, 30)[0]
    if isinstance(model, nw.PairClassifier):
        return model.decision_function(np.stack([rows, rows[::-1]], axis=1))
    methods = ("similarity", "decision_function", "predict_proba")
    return next(getattr(model, name) for name in methods if hasattr(model, name))(rows)


def test_new_attributes_describe_the_old_fit():
    lmnn = old("lmnn")
    assert lmnn.alpha == lmnn.alpha_ == 0.0
    assert old("energy").learner_.alpha_ == 0.0
    assert old("auto").failures_ == {}


@pytest.mark.parametrize(
    "name", ["nca", "coding", "knn", "knn_pipeline", "pairs", "energy", "local", "index"]
)
def test_times_stay_in_their_own_unit(name):
    wanted = answer(old(name), TICKS)
    np.testing.assert_array_equal(answer(old(name), DAYS), wanted)
    np.testing.assert_array_equal(answer(saved_again(old(name)), NANOSECONDS), wanted)


def test_so_they_do_in_a_euclidean_index():
    index = saved_again(old("knn")._index)
    np.testing.assert_array_equal(answer(index, DAYS), answer(old("knn")._index, TICKS))


def test_so_they_do_in_frames():
    model, names = old("rca_named"), list("wxyz")
    wanted = model.similarity(pd.DataFrame(TICKS, columns=names))
    mixed = pl.DataFrame(TICKS.astype(float), names).with_columns(w=DAYS[:, 0])
    for frame in (pd.DataFrame(NANOSECONDS, columns=names), mixed):
        np.testing.assert_array_equal(model.similarity(frame), wanted)


def test_so_they_do_in_the_metric_function():
    metric = pickle.loads(pickle.dumps(old("nca").get_metric()))
    assert metric(*DAYS[:2]) == metric(*TICKS[:2])


def test_a_missing_time_is_refused():
    with pytest.raises(ValueError, match="NaN at row 0"):
        old("nca").transform(np.full((1, 4), "NaT", "M8[ns]"))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_further_training_keeps_the_unit():
    summed = (old("coding").partial_fit(rows, Y) for rows in (DAYS, TICKS))
    warm = (old("nca").set_params(warm_start=True, max_iter=2).fit(r, Y) for r in (DAYS, TICKS))
    for on_days, on_ticks in (summed, warm):
        np.testing.assert_array_equal(on_days.similarity(DAYS), on_ticks.similarity(TICKS))


@pytest.mark.parametrize("name", ["coding", "knn"])
def test_a_fresh_fit_reads_microseconds_unless_it_fails(name):
    model = old(name)
    with pytest.raises(ValueError, match="samples"):
        model.fit(DAYS, Y[1:])
    np.testing.assert_array_equal(answer(model, DAYS), answer(old(name), TICKS))
    wanted = answer(clone(model).fit(DAYS, Y), DAYS)
    np.testing.assert_array_equal(answer(model.fit(DAYS, Y), DAYS.astype("M8[ns]")), wanted)

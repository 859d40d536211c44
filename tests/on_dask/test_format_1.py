"""A model of format 1 reads dates in their own unit on Dask too."""

from pathlib import Path

import dask.array as da
import numpy as np
import pytest

import nearwise as nw
from storage.models import X, Y

TICKS = np.round(3 * X).astype(np.int64)
DAYS = TICKS.view("M8[D]")


def old(name):
    return nw.load(Path(__file__).parents[1] / f"storage/format_1/{name}.npz")


def chunked(rows):
    return da.from_array(rows, (10, -1))


@pytest.mark.parametrize("name", ["nca", "coding"])
def test_in_a_transform_and_a_search(name):
    model = old(name)
    np.testing.assert_allclose(nw.dask.transform(model, chunked(DAYS)), model.transform(TICKS))
    wanted = nw.Index(TICKS, model).search(TICKS, 3)[0]
    for queries in (DAYS, chunked(DAYS)):
        found = nw.dask.search(chunked(DAYS), queries, 3, metric=model)[0]
        np.testing.assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_in_a_warm_start():
    on_days, on_ticks = (
        nw.dask.fit(old("nca").set_params(warm_start=True, max_iter=2), chunked(rows), Y)
        for rows in (DAYS, TICKS)
    )
    np.testing.assert_array_equal(on_days.similarity(DAYS), on_ticks.similarity(TICKS))

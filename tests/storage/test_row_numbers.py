"""Which files tell where a classifier's rows were in X."""

import io
from pathlib import Path

import numpy as np
import pytest

import nearwise as nw
from helpers import assert_close
from storage.models import NAMES, X


def old(version, name="knn"):
    return nw.load(Path(__file__).with_name(f"format_{version}") / f"{name}.npz")


def saved_again(model):
    nw.save(model, stream := io.BytesIO())
    return nw.load(io.BytesIO(stream.getvalue()))


def test_format_1_and_new_files_do():
    for model in (old(1), old(1, "knn_pipeline"), nw.KNNClassifier().fit(X, NAMES)):
        for each in (model, saved_again(model)):
            assert each.kneighbors(X, 1)[1].ravel().tolist() == list(range(len(X)))
    lines = old(1).explain(X)
    np.testing.assert_array_equal(lines["target"], NAMES[lines["row"]])


@pytest.mark.parametrize("version", [2, 3])
def test_formats_2_and_3_predict_and_ask_for_a_fit(version):
    model = saved_again(old(version))
    np.testing.assert_array_equal(model.predict(X), old(1).predict(X))
    for method in (model.kneighbors, model.explain):
        with pytest.raises(ValueError, match="Fit it again"):
            method(X)
    ours, theirs = model.fit(X, NAMES).explain(X), old(1).explain(X)
    np.testing.assert_array_equal(*(each[["query", "row", "target"]] for each in (ours, theirs)))
    # X comes from np.cos, whose last bits differ between this system and the file's.
    for name in "weight", "distance":
        assert_close(ours[name], theirs[name], 1e-14)

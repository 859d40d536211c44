"""A file that is not a sound model gets an error that says what it is."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearwise as nw

FOLDER = Path(__file__).with_name("format_1")
SOUND = (FOLDER / "nca.npz").read_bytes()


def rewritten(name="nca", edit=lambda header: None, save=np.savez, **changes):
    with np.load(FOLDER / f"{name}.npz") as stored:
        arrays = dict(stored)
    edit(header := json.loads(arrays["header"].item()))
    arrays |= {"header": np.array(json.dumps(header).encode()), **changes}
    save(stream := io.BytesIO(), **{k: v for k, v in arrays.items() if v is not None})
    return stream.getvalue()


def claiming(shape):
    """A file whose components_ claims a shape, and holds nothing."""
    stream = io.BytesIO(rewritten(components_=None))
    with zipfile.ZipFile(stream, "a") as container, container.open("components_.npy", "w") as entry:
        description = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(entry, description)
    return stream.getvalue()


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


CASES = {
    "empty": (b"", "cut short"),
    "half": (SOUND[: len(SOUND) // 2], "cut short"),
    "text": (b"x,y\n1,2\n", "another kind of file"),
    "other arrays": (rewritten(header=None), "no nearwise header"),
    "pickle": (pickle.dumps(nw.NCA()), "is a pickle"),
    "newer": (rewritten(edit=lambda header: header.update(format=99)), "newer format 99"),
    "bomb": (rewritten(save=np.savez_compressed, pad=np.zeros(2**26, bool)), "would inflate"),
    "false shape": (claiming((10**6, 10**6)), "not the array that it claims"),
    "bit": (flipped(SOUND, SOUND.index(b"components_.npy") + 180), "damaged"),
    "missing": (rewritten(components_=None), "lacks the array 'components_'"),
    "shape": (rewritten(components_=np.ones((2, 5))), "components_ has the wrong shape"),
    "nan": (rewritten(components_=np.full((2, 4), np.nan)), "components_ is not finite"),
    "labels": (rewritten("knn", _labels=np.arange(24, dtype=np.int32)), "_pools is out of range"),
    "columns": (rewritten("nca_diagonal", **{"components_/indices": [0, 1, 2, 9]}), "damaged"),
    "base class": (rewritten(edit=lambda h: h["model"].update(type="Learner")), "not a class"),
    "no parameters": (rewritten(edit=lambda h: h["model"].pop("parameters")), "damaged"),
    "no output": (rewritten(edit=lambda h: h["model"].pop("output")), "damaged"),
    "no format": (rewritten(edit=lambda header: header.update(format=0)), "no valid format"),
    "extra": (rewritten(edit=lambda h: h["model"]["state"].update(fit=1)), "do not belong"),
    "saved name": (rewritten(_spread=np.ones(5)), "_spread has the wrong shape"),
    "correlation": (rewritten("coding", correlations_=np.ones(2)), "correlations_ is out of range"),
    "margins": (rewritten("energy", _margins=np.full((24, 3), np.nan)), "_margins is out of range"),
    "two classes": (rewritten("pairs", classes_=np.arange(3)), "classes_ has the wrong shape"),
    "moments": (rewritten("coding", **{"_evidence/grouped/sums": np.ones((3, 5, 5))}), "sums is"),
    "no width": (
        rewritten("energy", lambda h: h["model"]["state"].pop("n_features_in_")),
        "lacks n_features_in_",
    ),
    "class": (rewritten(edit=lambda h: h["model"].update(type="os.system")), "not a class"),
    "deep": (rewritten(header=np.array(b"[" * 100_000)), "no nearwise header"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_error_names_the_file_and_the_fault(case, tmp_path):
    data, message = CASES[case]
    (tmp_path / "given.npz").write_bytes(data)
    with pytest.raises(ValueError, match=rf"given\.npz .*{message}"):
        nw.load(tmp_path / "given.npz")


def test_a_pickle_inside_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    trap = np.array([Trap()])
    for data in (rewritten(components_=trap), rewritten(header=None, other=trap)):
        with pytest.raises(ValueError, match="holds a pickle"):
            nw.load(io.BytesIO(data))
    assert not (tmp_path / "ran").exists()


def test_a_file_that_was_compressed_later_opens():
    assert isinstance(nw.load(io.BytesIO(rewritten(save=np.savez_compressed))), nw.NCA)


def test_a_file_open_as_text_is_refused():
    with pytest.raises(TypeError, match="mode 'wb'"):
        nw.save(nw.Index([[0.0]]), io.StringIO())
    with pytest.raises(TypeError, match="mode 'rb'"):
        nw.load(io.StringIO())


def test_a_model_that_would_not_load_does_not_replace_a_file(tmp_path):
    (path := tmp_path / "model.npz").write_bytes(SOUND)
    model = nw.load(path)
    model.components_[0, 0] = np.nan
    with pytest.raises(ValueError, match=r"cannot be saved.*components_ is not finite"):
        nw.save(model, path)
    assert path.read_bytes() == SOUND


@pytest.mark.parametrize(
    "changes",
    [
        {"_names/lengths": np.array([1, 2])},
        {"_names/lengths": np.array([2, -1])},
        {"_names/lengths": np.array([1.0, 1.0])},
        {"_names/text": np.array([97, 255], np.uint8)},
        {"_encodings/0/rare": np.array([2, 1], np.uint64)},
    ],
)
def test_damaged_text_is_refused(changes):
    nw.save(nw.TableEncoder().fit(pd.DataFrame({"a": ["x", "y"], "b": 0})), stream := io.BytesIO())
    with np.load(io.BytesIO(stream.getvalue())) as arrays:
        assert set(changes) < set(arrays)
        np.savez(stream := io.BytesIO(), **dict(arrays) | changes)
    with pytest.raises(ValueError, match="is damaged"):
        nw.load(io.BytesIO(stream.getvalue()))

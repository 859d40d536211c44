"""An index that stays in its file, and what a large one saves so that it can."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nearwise as nw
from helpers import assert_close, blobs, peak_bytes
from nearwise._index import segments, stored
from nearwise._storage import archive
from nearwise._storage.entries import entry_start, write_entry
from nearwise.reference._neighbors import Searcher
from storage.models import answers

X, Y = blobs(400, 64)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Where to save. Every index counts as large, and every array of one may be mapped."""
    monkeypatch.setattr(stored, "_MIN_LARGE", 1)
    monkeypatch.setattr(archive, "_MIN_MAPPED_BYTES", 1)
    return tmp_path / "index.npz"


@pytest.fixture
def given_codes(monkeypatch):
    """Gives the twin codes, which are its rows' bytes. Lists those that it is handed."""

    def start(self, points, expected_queries, threads, codes):
        if codes is not None and codes["bytes"].shape != (points.nbytes,):
            raise ValueError("codes do not fit the points")
        given.append(codes)
        self._points = points

    given = []
    monkeypatch.setattr(Searcher, "__init__", start)
    monkeypatch.setattr(Searcher, "codes", lambda self: {"bytes": self._points.view("u1").ravel()})
    return given


def is_mapped(array):
    return isinstance(array, np.memmap) or (array.base is not None and is_mapped(array.base))


def assert_same_answers(index, other):
    for ours, theirs in zip(index.search(X[:9]), other.search(X[:9]), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def rewrite(path, change):
    with np.load(path) as saved:
        arrays = dict(saved)
    with zipfile.ZipFile(path, "w") as container:
        for name, array in (arrays | change(arrays)).items():
            write_entry(container, name, array)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("metric", [None, "cosine", nw.CodingSimilarity().fit(X, Y)], ids=type)
def test_a_mapped_index_answers_changes_and_replaces_its_own_file(metric, dtype, path):
    index = nw.Index(X[:200], metric, dtype=dtype).remove(5)
    nw.save(index, path)
    mapped, untouched = nw.load(path, mmap=True), nw.load(path, mmap=True)
    for side in mapped._segments[0].sides:
        assert is_mapped(side)
        assert not side.flags.writeable
    for change in (
        lambda each: each,
        lambda each: each.add(X[200:210]).remove([0, 203]),
        lambda each: each.add(X[210:]),
    ):
        assert_same_answers(change(mapped), change(index))
        nw.save(mapped, path)
        assert_same_answers(nw.load(path, mmap=True), index)
    first = nw.Index(X[:200], metric, dtype=dtype).remove(5)
    assert_same_answers(untouched, first)
    assert_same_answers(pickle.loads(pickle.dumps(untouched)), first)


def test_mapped_rows_are_not_read_yet_bound_later_ones(path, monkeypatch):
    nw.save(nw.Index(np.float32(X), backend="numpy"), path)
    with monkeypatch.context() as patch:
        patch.setattr(segments, "bounding_box", None)
        patch.setattr("nearwise._base.arrays.check_values", None)
        index = nw.load(path, mmap=True)
    with pytest.raises(ValueError, match="may overflow"):
        index.add(np.full((1, 64), 1e30))


def test_a_large_index_opens_with_the_cores_codes_and_copies_nothing(tmp_path):
    rows = np.random.default_rng(0).standard_normal((2**15, 128), np.float32)
    nw.save(index := nw.Index(rows), path := tmp_path / "index.npz")
    with np.load(path) as saved:
        assert any(name.startswith("codes/") for name in saved)
    assert peak_bytes(lambda: nw.load(path, mmap=True).search(rows[0])) < rows.nbytes / 10
    for mmap in False, True:
        np.testing.assert_array_equal(
            nw.load(path, mmap=mmap).search(rows[:9]), index.search(rows[:9])
        )


@pytest.mark.parametrize("mmap", [False, True])
def test_the_codes_in_a_file_of_format_5_still_find_the_neighbours(mmap):
    """1,200 rows of 72 in float16, with copies, saved with their rotated codes in two stages."""
    file = Path(__file__).with_name("coded_index.npz")
    index, saved = nw.load(file, mmap=mmap), np.load(file)
    with saved:
        assert saved["codes/axes"].size > 0
        plain = nw.Index(saved["items"], dtype="float16", backend="numpy")
    queries = np.random.default_rng(0).normal(size=(40, 72)) / np.arange(3, 75) ** 0.4
    np.testing.assert_array_equal(index.search(queries)[1], plain.search(queries)[1])


@pytest.mark.parametrize("mmap", [False, True])
def test_the_searcher_gets_its_codes_back(mmap, path, given_codes):
    nw.save(nw.Index(X, backend="numpy"), path)
    given_codes.clear()
    nw.load(path, mmap=mmap).remove(0).search(X[0])
    (codes,) = given_codes
    assert codes["bytes"].tobytes() == X.tobytes()
    assert is_mapped(codes["bytes"]) == mmap


@pytest.mark.usefixtures("given_codes")
def test_neither_codes_nor_corners_hold_a_removed_row(path):
    far = np.full((1, 64), 123.456)
    nw.save(nw.Index(np.vstack([far, X]), backend="numpy"), path)
    nw.save(nw.load(path, mmap=True).remove(0), path)
    assert b"codes/bytes" in path.read_bytes()
    assert far[0, 0].tobytes() not in path.read_bytes()


@pytest.mark.usefixtures("given_codes")
def test_a_small_file_has_only_the_rows():
    nw.save(nw.Index(X, backend="numpy"), file := io.BytesIO())
    assert set(np.load(io.BytesIO(file.getvalue()))) == {"header", "items"}


@pytest.mark.parametrize("before", [b"", b"PK" * 7])
def test_every_array_is_aligned_wherever_the_archive_starts(before, path):
    path.write_bytes(before)
    with open(path, "ab") as file:
        nw.save(model := nw.KNNClassifier(nw.RCA()).fit(X, Y), file)
    with open(path, "rb") as file, zipfile.ZipFile(file) as container:
        assert {entry_start(file, entry) % 64 for entry in container.infolist()} == {0}
    loaded = nw.load(path, mmap=True)
    assert is_mapped(loaded._index._segments[0].items)
    assert loaded.learner_.components_.flags.writeable
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("name", ["index", "knn", "local"])
@pytest.mark.parametrize("version", range(2, 6))
def test_files_of_other_formats_map_what_they_can(version, name):
    file = Path(__file__).with_name(f"format_{version}") / f"{name}.npz"
    assert_close(answers(nw.load(file, mmap=True)), answers(nw.load(file)), 1e-12)


@pytest.mark.parametrize(
    "change", [np.asfortranarray, lambda rows: rows.astype(rows.dtype.newbyteorder()), None]
)
def test_rows_that_cannot_be_mapped_are_read(change, path):
    nw.save(index := nw.Index(X), path)
    if change is None:
        with np.load(path) as saved:
            arrays = dict(saved)
        np.savez_compressed(path, **arrays)
    else:
        rewrite(path, lambda arrays: {"items": change(arrays["items"])})
    loaded = nw.load(path, mmap=True)
    assert not is_mapped(loaded._segments[0].items)
    assert_same_answers(loaded, index)


def test_only_a_path_can_be_mapped(path):
    nw.save(nw.Index(X), path)
    with pytest.raises(TypeError, match="needs file to be a path"):
        nw.load(io.BytesIO(path.read_bytes()), mmap=True)
    with pytest.raises(TypeError, match="mmap must be True or False"):
        nw.load(path, mmap="r")


@pytest.mark.usefixtures("given_codes")
@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("corners", lambda corners: corners[::-1]),
        ("corners", lambda corners: corners[:, 1:]),
        ("corners", lambda corners: corners * np.inf),
        ("corners", lambda corners: corners.astype(str)),
        ("codes/bytes", lambda codes: codes[1:]),
        ("items", lambda items: items[1:]),
        ("items", np.ravel),
        ("numbers", lambda numbers: numbers + 1),
    ],
)
def test_parts_that_do_not_fit_are_refused(name, change, mmap, path):
    nw.save(nw.Index(X, backend="numpy").remove(0), path)
    rewrite(path, lambda arrays: {name: change(arrays[name])})
    with pytest.raises(ValueError, match="is damaged"):
        nw.load(path, mmap=mmap)


def test_rows_that_would_run_past_the_end_of_the_file_are_refused(path):
    nw.save(nw.Index(X[:100]), path)
    with np.load(path) as saved:
        header = json.loads(saved["header"].item())
    header["model"]["state"]["n_rows"] = 400
    with zipfile.ZipFile(path, "w") as container:
        write_entry(container, "header", np.array(json.dumps(header).encode()))
        with container.open("items.npy", "w") as entry:
            np.lib.format.write_array_header_1_0(entry, np.lib.format.header_data_from_array_1_0(X))
            entry.write(X[:100].tobytes())
        claimed = container.getinfo("items.npy")
        claimed.file_size = claimed.compress_size = claimed.file_size + X[100:].nbytes
    with pytest.raises(ValueError, match=r"is damaged.*'items'"):
        nw.load(path, mmap=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("width", [3, 64])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e38])
def test_damaged_values_give_real_rows_or_an_error(value, width, path):
    def spoil(arrays):
        arrays["items"][::3, 1] = value
        return {}

    nw.save(nw.Index(np.float32(X[:, :width])), path)
    rewrite(path, spoil)
    try:
        rows = nw.load(path, mmap=True).search(X[:, :width], 200)[1]
    except ValueError:
        return
    assert -1 <= rows.min() <= rows.max() < len(X)

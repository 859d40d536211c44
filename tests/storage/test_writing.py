"""What `save` asks of the file system, and of a file that is already open."""

import errno
import gc
import gzip
import io
import os
import stat
import sys
from contextlib import ExitStack

import numpy as np
import pytest

import nearwise as nw
from helpers import linux, windows
from nearwise._storage import archive, atomic

INDEX = nw.Index([[0.0], [3.0]])


def assert_holds_the_index(file):
    assert nw.load(file).search([[2.0]], 2)[1].tolist() == [[1, 0]]


@pytest.fixture(params=["unnamed draft", "named draft"])
def path(request, tmp_path, monkeypatch):
    if request.param == "named draft":
        monkeypatch.setattr(atomic, "_open_unnamed", lambda folder: None)
    return tmp_path / "model.npz"


def test_the_file_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda at: synced.append((os.fstat(at).st_ino, path.exists())))
    nw.save(INDEX, path)
    folder = [] if sys.platform == "win32" else [(path.parent.stat().st_ino, True)]
    assert synced == [(path.stat().st_ino, False), *folder]
    assert list(path.parent.iterdir()) == [path]
    assert_holds_the_index(path)


@linux
def test_the_owner_is_kept(path):
    if os.getuid() != 0:
        pytest.skip("only root may give a file away")
    path.touch()
    os.chown(path, 1234, 5678)
    nw.save(INDEX, path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_the_systems_error_names_the_path_given(step, path, monkeypatch):
    def deny(*arguments):
        raise OSError(errno.EACCES, "Permission denied", "the draft")

    monkeypatch.setattr(os, step, deny)
    with pytest.raises(PermissionError) as caught:
        nw.save(INDEX, path)
    assert caught.value.filename == str(path)
    assert not list(path.parent.iterdir())


@linux
def test_a_process_killed_while_writing_would_leave_nothing(tmp_path, monkeypatch):
    def look_and_write(*arguments, **options):
        seen.append(list(tmp_path.iterdir()))
        write(*arguments, **options)

    seen, write = [], np.lib.format.write_array_header_1_0
    monkeypatch.setattr(archive.npy, "write_array_header_1_0", look_and_write)
    nw.save(INDEX, tmp_path / "model.npz")
    assert seen[-1] == []


def test_a_mapped_file_is_replaced_and_the_old_one_goes_with_its_last_user(tmp_path):
    rows = np.random.default_rng(0).normal(size=(5000, 4))
    nw.save(nw.Index(rows), path := tmp_path / "modèle 索引.npz")
    mapped = nw.load(path, mmap=True)
    for _ in range(2):
        nw.save(INDEX, path)
    assert_holds_the_index(path)
    assert mapped.search(rows[7], 1)[1] == 7
    del mapped
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        nw.load(path := tmp_path / "absent.npz")
    assert caught.value.filename == str(path)


@windows
@pytest.mark.parametrize("obstacle", ["open in another program", "read-only"])
def test_a_file_that_windows_protects_is_left_whole(obstacle, path):
    path.write_bytes(b"old")
    with ExitStack() as stack:
        if obstacle == "read-only":
            path.chmod(stat.S_IREAD)
            stack.callback(path.chmod, stat.S_IWRITE)
        else:
            stack.enter_context(path.open("rb"))
        with pytest.raises(PermissionError):
            nw.save(INDEX, path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("opener", "mode"), [(open, "ab"), (open, "a+b"), (gzip.open, "wb")])
def test_a_file_that_cannot_be_written_out_of_order_serves(opener, mode, tmp_path):
    with opener(tmp_path / "model", mode) as file:
        nw.save(INDEX, file)
    with opener(tmp_path / "model", "rb") as file:
        assert_holds_the_index(file)


def test_a_model_appended_to_other_data_loads_from_where_it_starts(tmp_path):
    (path := tmp_path / "bundle").write_bytes(b"preface")
    with path.open("ab") as file:
        nw.save(INDEX, file)
    with path.open("rb") as file:
        assert file.read(7) == b"preface"
        assert_holds_the_index(file)


def test_a_streams_own_error_is_not_taken_for_damage():
    class Remote(io.BytesIO):
        def read(self, size=-1):
            if (data := super().read(size)).startswith(b"\x93NUMPY"):
                raise ConnectionResetError("the server hung up")
            return data

    nw.save(INDEX, stream := Remote())
    stream.seek(0)
    with pytest.raises(ConnectionResetError, match="hung up"):
        nw.load(stream)

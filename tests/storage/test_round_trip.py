import copy
import io
import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from helpers import ESTIMATORS, assert_close
from nearwise._storage import archive
from nearwise._storage.migrations import current_format
from storage.models import X, Y, answers, fit_models, save_with_answers

HERE = Path(__file__).parent
MODELS = fit_models()


def listed(version):
    with np.load(HERE / f"format_{version}" / "answers.npz") as answers:
        return list(answers)


def layout(file):
    """What a file says and holds, but for the release that wrote it."""
    with np.load(file) as arrays:
        header = json.loads(arrays["header"].item())
        return header["model"], {name: arrays[name].tobytes() for name in set(arrays) - {"header"}}


def reloaded(model):
    nw.save(model, stream := io.BytesIO())
    return nw.load(io.BytesIO(stream.getvalue()))


def through_joblib(model):
    joblib.dump(model, stream := io.BytesIO())
    return joblib.load(io.BytesIO(stream.getvalue()))


def test_every_public_estimator_is_covered():
    assert {*ESTIMATORS, nw.Index} == {type(model) for model in MODELS.values()}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "route", [reloaded, through_joblib, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_model_comes_back_whole(name, route):
    model = copy.deepcopy(MODELS[name])
    back = route(model)
    assert type(back) is type(model)
    assert vars(back).keys() == vars(model).keys()
    if (name, route) == ("fld_wide", reloaded):
        # The map is the same. `partial_fit` goes on from a rotated factor, which rounds otherwise.
        np.testing.assert_array_equal(back.components_, model.components_)
        assert_close(answers(back), answers(model), 1e-12)
    else:
        np.testing.assert_array_equal(answers(back), answers(model))


@pytest.mark.parametrize("name", ["nca", "nca_diagonal", "lmnn"])
def test_the_parameters_fit_again_to_the_same_model(name):
    first, second = (clone(model).fit(X, Y) for model in (MODELS[name], reloaded(MODELS[name])))
    np.testing.assert_array_equal(first.transform(X), second.transform(X))


@pytest.mark.parametrize("version", range(1, current_format() + 1))
def test_each_folder_of_released_files_lists_what_it_holds(version):
    files = {path.stem for path in HERE.glob(f"format_{version}/*.npz")}
    assert files == {*listed(version), "answers"}


@pytest.mark.parametrize("name", listed(current_format()))
def test_saved_names_do_not_follow_renames(name):
    released = HERE / f"format_{current_format()}" / f"{name}.npz"
    nw.save(nw.load(released), stream := io.BytesIO())
    assert layout(io.BytesIO(stream.getvalue())) == layout(released)


@pytest.mark.parametrize(
    ("version", "name"), [(v, name) for v in range(1, current_format() + 1) for name in listed(v)]
)
def test_files_of_every_released_format_still_open(name, version):
    folder = HERE / f"format_{version}"
    with np.load(folder / "answers.npz") as recorded:
        wanted = recorded[name]
    if (version, name) == (1, "local"):
        wanted[7, :3] = 1 / 3  # a vote split three ways, which that release reported as certain
    assert_close(answers(nw.load(folder / f"{name}.npz")), wanted, 1e-5)


def test_files_from_another_system_give_its_answers(request, tmp_path):
    """Without --saved, the files are this system's own."""
    if not (folder := request.config.getoption("--saved")):
        save_with_answers(MODELS, folder := tmp_path)
    with np.load(Path(folder, "answers.npz")) as recorded:
        assert set(recorded) == set(MODELS)
        for name, wanted in recorded.items():
            assert_close(answers(nw.load(Path(folder, f"{name}.npz"))), wanted, 1e-5)


def test_names_and_the_choice_of_output_are_kept():
    model = reloaded(MODELS["rca_named"])
    assert list(model.transform(pd.DataFrame(X, columns=list("wxyz")))) == ["rca0", "rca1"]
    with pytest.raises(ValueError, match="same order"):
        model.transform(pd.DataFrame(X, columns=list("zyxw")))


def test_numpy_alone_can_apply_a_saved_map(tmp_path):
    nw.save(MODELS["nca"], tmp_path / "model")
    with np.load(tmp_path / "model") as arrays:
        assert_close(X @ arrays["components_"].T, MODELS["nca"].transform(X), 1e-15)
        assert json.loads(arrays["header"].item())["model"]["type"] == "NCA"


def test_a_loaded_index_can_grow():
    index = reloaded(MODELS["index"]).add(X[:1] + 9)
    assert index.search(X[:1] + 9, 1)[1] == 24


def test_a_pickled_index_keeps_attributes_that_a_user_gave_it():
    index = copy.copy(MODELS["index"])
    index.ids = ["a", "b"]
    assert pickle.loads(pickle.dumps(index)).ids == ["a", "b"]


def test_what_cannot_be_saved_is_named():
    with pytest.warns(UserWarning, match="callback cannot be saved"):
        assert reloaded(nw.NCA(callback=lambda step: False).fit(X, Y)).callback is None
    with pytest.raises(TypeError, match=r"StandardScaler.*joblib"):
        reloaded(nw.KNNClassifier(make_pipeline(StandardScaler(), nw.RCA())).fit(X, Y))
    with pytest.raises(TypeError, match="Cannot save the Mine"):
        reloaded(type("Mine", (nw.RCA,), {})().fit(X, Y))
    with pytest.raises(TypeError, match="estimator or Index"):
        reloaded(X)
    with pytest.raises(NotFittedError):
        reloaded(nw.NCA())
    with pytest.raises(NotFittedError):
        reloaded(make_pipeline(nw.NCA()))


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def fill_the_disk(stream, *arguments, **options):
        stream.write(b"half")
        raise OSError("No space left on device")

    nw.save(MODELS["nca"], path := tmp_path / "model.npz")
    before = path.read_bytes()
    monkeypatch.setattr(archive.npy, "write_array_header_1_0", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        nw.save(MODELS["mmc"], path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's modes and symbolic links")
def test_a_save_keeps_links_and_permissions(tmp_path):
    (path := tmp_path / "model.npz").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    nw.save(MODELS["mmc"], link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert isinstance(nw.load(path), nw.MMC)

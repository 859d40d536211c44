"""Files of format 1, as a later release with two made-up formats would open them."""

import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nearwise as nw
from helpers import assert_close
from nearwise._base.state import SAVED_CLASSES, Field
from nearwise._storage import migrations
from storage.models import answers

FOLDER = Path(__file__).with_name("format_1")
RELEASED = migrations.MIGRATIONS


def rename(record):
    """NCA is saved under another name, and so is its `_spread`."""
    if record.type != "NCA":
        return record
    state = {"std" if name == "_spread" else name: value for name, value in record.state.items()}
    return record._replace(type="NCA2", state=state)


def extend(record):
    """It gains an attribute that is worked out from the others, and its `max_iter` is doubled."""
    if record.type != "NCA2":
        return record
    parameters = record.parameters | {"max_iter": 2 * record.parameters["max_iter"]}
    state = record.state and record.state | {"variances_": record.state["std"] ** 2}
    return record._replace(parameters=parameters, state=state)


@pytest.fixture
def upgrade(monkeypatch):
    def to(steps):
        state = nw.NCA._state | {"_std": replace(nw.NCA._state["_std"], saved_as="std")}
        state |= {"variances_": Field("f", "D")} if steps == 2 else {}
        monkeypatch.setattr(nw.NCA, "_state", state)
        monkeypatch.setattr(nw.NCA, "_saved_name", "NCA2")
        monkeypatch.delitem(SAVED_CLASSES, "NCA", raising=False)
        monkeypatch.setitem(SAVED_CLASSES, "NCA2", nw.NCA)
        monkeypatch.setattr(migrations, "MIGRATIONS", RELEASED + [rename, extend][:steps])

    return to


def saved(model):
    nw.save(model, stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("name", ["nca", "knn_pipeline", "coding"])
def test_an_old_file_passes_through_every_migration(name, upgrade):
    upgrade(2)
    with np.load(FOLDER / "answers.npz") as wanted:
        assert_close(answers(nw.load(FOLDER / f"{name}.npz")), wanted[name], 1e-5)


def test_models_inside_others_are_migrated_whether_fitted_or_not(upgrade):
    upgrade(2)
    knn = nw.load(FOLDER / "knn_pipeline.npz")
    given, fitted = knn.learner[-1], knn.learner_[-1]
    assert given.max_iter == fitted.max_iter == 600
    assert not hasattr(given, "variances_")
    np.testing.assert_array_equal(fitted.variances_, fitted._std**2)


def test_the_chain_starts_at_the_files_own_format(upgrade):
    upgrade(1)
    second = saved(nw.load(FOLDER / "nca.npz"))
    upgrade(2)
    third = saved(nw.load(io.BytesIO(second)))
    for version, data in enumerate([second, third], len(RELEASED) + 2):
        assert json.loads(np.load(io.BytesIO(data))["header"].item())["format"] == version
        assert nw.load(io.BytesIO(data)).max_iter == 600


def test_what_a_migration_gives_is_checked(upgrade, monkeypatch):
    upgrade(2)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*RELEASED, rename, lambda record: record])
    with pytest.raises(ValueError, match="lacks variances_"):
        nw.load(FOLDER / "nca.npz")

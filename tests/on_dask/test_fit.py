import os

import dask
import dask.array as da
import joblib
import numpy as np
import psutil
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import nearwise as nw
from helpers import assert_close, blobs, run_python
from nearwise._data import sampling
from nearwise._data.rows import LocalRows
from nearwise._engine import Engine
from nearwise._linear.lmnn.loss import LMNNLoss
from nearwise._linear.nca import LOG_EPSILONS, NCALoss
from nearwise.dask import _groups
from nearwise.dask._rows import DaskRows

pytestmark = pytest.mark.usefixtures("client")
closed_forms = pytest.mark.parametrize("Learner", [nw.RCA, nw.ConstraintFLD, nw.CodingSimilarity])

X, Y = blobs(600, 6, n_classes=4, separation=1)
#: Uneven, with empty chunks and chunked columns.
CHUNKS = ((0, 170, 1, 0, 229, 200), (4, 2))
SHARDED = da.from_array(X, CHUNKS)


@closed_forms
@pytest.mark.parametrize("kind", ["classes", "runs", "scattered", "names"])
def test_closed_forms_equal_one_machines(Learner, kind):
    ids = {
        "classes": Y,
        "runs": 4 * (np.arange(600) // 28) + Y,
        "scattered": np.where(np.arange(600) % 5, 4 * (np.arange(600) % 97) + Y, -1),
        "names": np.array(["a", "b", "c", None])[Y],
    }[kind]
    ours = nw.dask.fit(Learner(3), da.from_array(X + 1e4, 40), da.from_array(ids, 110))
    wanted = Learner(3).fit(X + 1e4, ids)
    assert_close(ours.components_, wanted.components_, 1e-9)
    assert_close(ours.partial_fit(X, Y).similarity(X), wanted.partial_fit(X, Y).similarity(X), 1e-7)


def test_chunks_of_any_shape():
    wanted = nw.RCA().fit(X[Y > 0], Y[Y > 0]).components_
    is_kept = da.from_array(Y > 0, CHUNKS[:1])
    unknown = SHARDED[is_kept]
    assert_close(
        nw.dask.fit(nw.RCA(), unknown, da.from_array(Y, CHUNKS[:1])[is_kept]).components_,
        wanted,
        1e-10,
    )
    assert_close(nw.dask.fit(nw.RCA(), unknown, list(Y[Y > 0])).components_, wanted, 1e-10)
    assert np.isnan(unknown.shape[0])


def test_wide_chunks():
    wide = np.random.default_rng(0).normal(size=(60, 300)) + Y[:60, None]
    ours = nw.dask.fit(nw.RCA(2), da.from_array(wide, (25, -1)), Y[:60])
    assert_close(ours.components_, nw.RCA(2).fit(wide, Y[:60]).components_, 1e-8)


def test_closed_forms_read_each_chunk_once_and_never_here(tmp_path):
    def read(start):
        with open(tmp_path / "reads", "a") as log:
            print(os.getpid(), file=log)
        return X[start : start + 100]

    chunks = [da.from_delayed(dask.delayed(read)(at), (100, 6), float) for at in range(0, 600, 100)]
    nw.dask.fit(nw.CodingSimilarity(), da.concatenate(chunks), Y)
    readers = (tmp_path / "reads").read_text().split()
    assert len(readers) == 6
    assert str(os.getpid()) not in readers


def test_both_forms_of_rows_agree():
    def summary(block, y):
        return y @ block.X, int((block.start + np.arange(len(y))) @ y)

    engine, some = Engine("native", 1), np.arange(3, 600, 7)
    for rows in (LocalRows(X, engine), DaskRows.of(SHARDED, engine)):
        np.testing.assert_array_equal(rows.take([599, 0, 170, 0]), X[[599, 0, 170, 0]])
        doubled = rows[some].map(lambda block: 2 * block.X[:, :3], 3)
        assert doubled.shape == (len(some), 3)
        total, checksum = doubled.sum(summary, Y[some])
        assert_close(total, Y[some] @ (2 * X[some, :3]), 1e-13)
        assert checksum == np.arange(len(some)) @ Y[some]
        # A class is listed once for each block that it is in.
        assert sorted(rows.sum(lambda _, y: np.unique(y).tolist(), Y, by=Y)) == [0, 1, 2, 3]


def test_one_evaluation_equals_one_machines():
    rows = DaskRows.of(SHARDED, Engine("native", 1)).map(lambda block: block.X, 6)
    L, labels = np.random.default_rng(0).normal(size=(3, 6)), Y.astype(np.int32)
    targets = nw.kernels.target_neighbors(X, Y, 3)
    margin = rows.loss(LMNNLoss, None, labels, targets, 0.5)
    both = margin.union(margin.working_set(L), margin.working_set(2 * L))
    value, gradient = nw.kernels.nca_objective(L, X, Y, "log")
    for loss, wanted in [
        (rows.loss(NCALoss, None, labels, LOG_EPSILONS["log"]), (-value, -gradient)),
        (margin, nw.kernels.lmnn_objective(L, X, Y, targets, 0.5)),
        (lambda L: margin(L, both), nw.kernels.lmnn_objective(L, X, Y, targets, 0.5)),
    ]:
        for ours, theirs in zip(loss(L), wanted, strict=True):
            assert_close(ours, theirs, 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [nw.NCA(3), nw.NCA(batch_size=200), nw.LMNN(3), nw.LMNN(n_passes=2), nw.LMNN(batch_size=200)],
    ids=repr,
)
def test_whole_fits_reach_one_machines_loss(learner, monkeypatch):
    monkeypatch.setattr(sampling, "_MIN_BATCH", 200)
    monkeypatch.setattr(sampling, "_MAX_BATCHES", 2)
    steps = []
    ours = nw.dask.fit(clone(learner).set_params(callback=steps.append), SHARDED, da.from_array(Y))
    wanted = clone(learner).fit(X, Y)
    assert ours.loss_curve_[0] == pytest.approx(wanted.loss_curve_[0], rel=1e-5)
    assert ours.loss_curve_[-1] == pytest.approx(wanted.loss_curve_[-1], rel=5e-3)
    assert vars(ours).keys() == vars(wanted).keys()
    assert len(steps) == ours.n_iter_


@pytest.mark.slow
@pytest.mark.parametrize("Learner", [nw.NCA, nw.LMNN])
def test_killing_a_worker_changes_nothing(Learner, client):
    def kill_one(step):
        if step.iteration == 2:
            psutil.Process(min(before)).kill()
        return step.iteration == 6

    wanted = nw.dask.fit(Learner(callback=lambda step: step.iteration == 6), SHARDED, Y)
    before = set(client.run(os.getpid).values())
    ours = nw.dask.fit(Learner(callback=kill_one), SHARDED, Y)
    np.testing.assert_array_equal(ours.components_, wanted.components_)
    client.wait_for_workers(2, timeout=60)
    assert set(client.run(os.getpid).values()) != before


@pytest.mark.parametrize("Learner", [nw.RCA, nw.NCA])
def test_errors_and_warnings_reach_the_caller(Learner, monkeypatch):
    bad = X.copy()
    bad[417, 2] = np.nan
    model = Learner().fit(X[:, :3], Y)
    for arguments, message in [
        ((da.from_array(bad, 100), Y), "NaN at row 417, column 2"),
        ((SHARDED, Y[1:]), "600 rows but y has 599"),
        ((SHARDED, da.from_array(Y[1:])), "600 rows but y has 599"),
        ((SHARDED[:0], Y[:0]), "0 sample"),
        ((SHARDED[:, 0], Y), "rows and columns"),
        ((X, Y), "must be a Dask array"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            nw.dask.fit(model, *arguments)
        assert model.transform(X[:, :3]).shape == (600, 3)

    bad[417] = 1e8
    with pytest.warns(UserWarning, match="Row 417 of X"):
        nw.dask.fit(Learner(1), da.from_array(bad, 100), Y)
    monkeypatch.setattr(_groups, "_MAX_CARRIED_BYTES", 3 * 6 * 8)
    with pytest.raises(ValueError, match=r"4 values of y.*Sort the rows"):
        nw.dask.fit(Learner(), SHARDED, Y)


@pytest.mark.filterwarnings("ignore:.*(placeholder|far out)")
@pytest.mark.parametrize(
    ("learner", "error"), [(nw.CodingSimilarity(), 1e-9), (nw.NCA(max_iter=100, tol=0.1), 1e-2)]
)
def test_a_spoiled_table_gives_one_machines_model(learner, error):
    rows = np.tile(np.c_[X, X[:, 0] + X[:, 1] - X[:, 0] - X[:, 1]][:200], (3, 1))
    rows[::20, 2], rows[333], ids = -999, 1e7, np.tile(Y[:200], 3)
    ours = nw.dask.fit(clone(learner), da.from_array(rows, ((10, 240, 350), -1)), ids)
    assert not ours.components_[:, -1].any()
    assert_close(ours.similarity(rows[:50]), learner.fit(rows, ids).similarity(rows[:50]), error)


def test_a_tiny_last_chunk_does_not_judge_its_own_outliers():
    rows = X.copy()
    rows[-1] = rows[-2] + 1e-6
    nw.dask.fit(nw.RCA(), da.from_array(rows, ((597, 3), 6)), Y)
    rows[-1] = 1e8
    with pytest.warns(UserWarning, match="Row 599 of X"):
        nw.dask.fit(nw.RCA(1), da.from_array(rows, ((599, 1), 6)), Y)


def test_what_cannot_work_is_refused_before_x_is_read():
    huge = da.zeros((500_000, 200), chunks=(100_000, -1))
    with pytest.raises(ValueError, match=r"embedding to fit on each worker.*batch_size"):
        nw.dask.fit(nw.NCA(batch_size=None), huge, np.arange(500_000) % 2)
    for learner in (nw.MMC(), nw.NCA(diagonal=True)):
        with pytest.raises(TypeError, match="learner must be"):
            nw.dask.fit(learner, SHARDED, Y)


def test_grid_search_runs_on_joblibs_dask_backend():
    grid = {"learner": [nw.RCA(), nw.NCA(), nw.LMNN()], "learner__n_components": [1, 3]}
    wanted = GridSearchCV(nw.KNNClassifier(), grid, cv=2).fit(X, Y)
    with joblib.parallel_config("dask"):
        ours = GridSearchCV(nw.KNNClassifier(), grid, cv=2, n_jobs=-1, error_score="raise").fit(
            X, Y
        )
    scores = (search.cv_results_["mean_test_score"] for search in (ours, wanted))
    np.testing.assert_allclose(*scores, atol=0.01)


def test_the_threaded_scheduler_serves_too():
    with dask.config.set(scheduler="threads"):
        ours = nw.dask.fit(nw.LMNN(), SHARDED, Y)
    assert ours.loss_curve_[-1] == pytest.approx(nw.LMNN().fit(X, Y).loss_curve_[-1], rel=5e-3)


def test_importing_nearwise_does_not_import_dask():
    assert run_python("import sys, nearwise; print('dask' in sys.modules)") == "False"

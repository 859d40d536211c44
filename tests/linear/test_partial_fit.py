"""Batches are only summed, and the map is solved for when it is needed."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone

import nearwise as nw
from helpers import assert_close, blobs
from nearwise._linear.shrinkage import Shrinkage

closed_form = pytest.mark.parametrize("Learner", [nw.RCA, nw.ConstraintFLD, nw.CodingSimilarity])
X, Y = blobs(800, 4, n_classes=40)
BATCHES = [(X[batch == Y // 2], Y[batch == Y // 2]) for batch in range(20)]


def streamed(model):
    for batch in BATCHES:
        model.partial_fit(*batch)
    return model


def reloaded(model):
    nw.save(model, file := io.BytesIO())
    file.seek(0)
    return nw.load(file)


def test_it_solves_for_the_first_batch_and_then_on_demand(monkeypatch):
    calls, solve = [], Shrinkage.solve
    monkeypatch.setattr(Shrinkage, "solve", lambda *given: calls.append(1) or solve(*given))
    model = streamed(nw.RCA())
    assert len(calls) == 1
    model.transform(X), model.transform(X)
    assert len(calls) == 2


@closed_form
@pytest.mark.parametrize(
    "copied", [reloaded, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_an_unsolved_model_can_be_copied(Learner, copied):
    wanted = Learner().fit(X, Y).similarity(X[:20])
    assert_close(copied(streamed(Learner())).similarity(X[:20]), wanted, 1e-9)
    assert not hasattr(clone(streamed(Learner())), "components_")


def test_parameters_set_after_the_last_batch_wait_for_the_next_fit():
    model = streamed(nw.RCA(2)).set_params(n_components=3)
    assert model.components_.shape == (2, 4)
    assert model.partial_fit(X, Y).fit(X[:, :3], Y).components_.shape == (3, 3)


def test_a_solve_that_fails_says_why_and_loses_no_rows():
    flat = np.column_stack([X, np.zeros(800)])
    model = nw.RCA(shrinkage=0).partial_fit(flat, Y).partial_fit(flat + np.eye(5)[4], Y)
    with pytest.raises(ValueError, match="do not differ at all along 1"):
        model.transform(flat)
    assert model.set_params(shrinkage=0.1).partial_fit(flat, Y).components_[4, 4] > 0


@closed_form
def test_threads_lose_no_rows(Learner):
    model = Learner()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda batch: model.partial_fit(*batch).transform(X[:2]), BATCHES))
    assert_close(model.similarity(X[:20]), Learner().fit(X, Y).similarity(X[:20]), 1e-9)

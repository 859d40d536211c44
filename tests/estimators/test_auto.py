import itertools

import numpy as np
import pandas as pd
import pytest

import nearwise as nw
from helpers import blobs, dense
from nearwise._estimators import auto


def test_it_reports_what_it_tried_and_refits_the_winner(wine):
    model = nw.AutoMetric().fit(*wine)
    report = pd.DataFrame(model.cv_results_).set_index("name")
    assert {"NCA", "Euclidean", "Euclidean, standardised", "RCA", "LMNN"} <= set(report.index)
    assert report.error["Euclidean"] > 0.2 > 0.04 > report.error[model.best_name_]
    assert report.n_folds["Euclidean"] < report.n_folds[model.best_name_] == 5
    winner = {"NCA": nw.NCA(), "RCA": nw.RCA()}[model.best_name_]
    np.testing.assert_array_equal(model.components_, winner.fit(*wine).components_)


def test_a_clearly_better_candidate_replaces_the_first(monkeypatch, wine):
    def candidates(*_):
        yield "raw", lambda X, y: np.eye(13)
        yield "learned", lambda X, y: nw.RCA(2).fit(X, y).components_

    monkeypatch.setattr(nw.AutoMetric, "_candidates", candidates)
    model = nw.AutoMetric().fit(*wine)
    assert model.best_name_ == "learned"
    np.testing.assert_array_equal(model.components_, nw.RCA(2).fit(*wine).components_)


def test_a_time_budget_cuts_the_search_short(monkeypatch):
    X, y = blobs(300, 5)
    everything = nw.AutoMetric().fit(X, y).cv_results_["name"]
    clock = itertools.count()
    monkeypatch.setattr(auto, "monotonic", lambda: next(clock))
    model = nw.AutoMetric(time_budget=60).fit(X, y)
    assert 0 < len(model.cv_results_["name"]) < len(everything)
    assert next(clock) < 75


def test_with_no_time_it_says_so_and_still_gives_a_metric(iris):
    with pytest.warns(UserWarning, match="used untested"):
        model = nw.AutoMetric(time_budget=0).fit(*iris)
    assert np.linalg.matrix_rank(dense(model.components_)) > 0

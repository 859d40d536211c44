import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import nearwise as nw
from helpers import blobs, dense
from nearwise._neighbors import auto, cross_validation


def raw(X, y):
    return np.eye(X.shape[1])


def learned(X, y):
    return nw.RCA(2).fit(X, y).components_


def broken(X, y):
    raise ValueError("It cannot be done.")


@pytest.fixture
def among(monkeypatch):
    return lambda **metrics: monkeypatch.setattr(auto, "candidates", lambda *_: metrics)


@pytest.fixture
def clock(monkeypatch):
    """A clock that only the test moves."""
    now = [0.0]
    monkeypatch.setattr(cross_validation, "monotonic", lambda: now[0])
    return now


def test_it_reports_what_it_tried_and_refits_the_winner(wine):
    model = nw.AutoMetric().fit(*wine)
    report = pd.DataFrame(model.cv_results_).set_index("name")
    assert {"NCA", "Euclidean", "Euclidean, standardised", "RCA", "LMNN"} <= set(report.index)
    assert report.error["Euclidean"] > 0.2 > 0.04 > report.error[model.best_name_]
    assert report.n_folds["Euclidean"] < report.n_folds[model.best_name_] == 5
    assert model.failures_ == {}
    winners = {"NCA": nw.NCA(), "RCA": nw.RCA(), "RCA, Fisher's axes only": nw.RCA(2)}
    wanted = winners[model.best_name_].fit(*wine).components_
    np.testing.assert_array_equal(model.components_, wanted)


def test_a_clearly_better_candidate_replaces_the_first(among, wine):
    among(raw=raw, learned=learned)
    model = nw.AutoMetric().fit(*wine)
    assert model.best_name_ == "learned"
    np.testing.assert_array_equal(model.components_, learned(*wine))


def test_a_candidate_that_fails_is_reported(among, wine):
    among(broken=broken, raw=raw)
    with pytest.warns(UserWarning, match="'broken' failed.*It cannot be done"):
        model = nw.AutoMetric().fit(*wine)
    assert model.failures_ == {"broken": "It cannot be done."}
    assert model.cv_results_["name"] == [model.best_name_] == ["raw"]


def test_a_winner_that_fails_on_all_the_rows_gives_way_to_the_next(among, wine):
    among(raw=raw, learned=lambda X, y: (broken if len(y) == 178 else learned)(X, y))
    with pytest.warns(UserWarning, match="'learned' failed"):
        assert nw.AutoMetric().fit(*wine).best_name_ == "raw"


def test_if_every_candidate_fails_so_does_the_fit(among, wine):
    among(one=broken, other=broken)
    with pytest.raises(ValueError, match=r"Every candidate failed.*It cannot be done"):
        nw.AutoMetric().fit(*wine)


def test_a_bug_in_a_candidate_is_not_taken_for_a_failure(among, wine):
    among(raw=raw, buggy=lambda X, y: X.no_such_thing)
    with pytest.raises(AttributeError):
        nw.AutoMetric().fit(*wine)


def test_copies_do_not_hide_the_errors(wine):
    X, y = wine
    once, thrice = (nw.AutoMetric().fit(np.tile(X, (n, 1)), np.tile(y, n)) for n in (1, 3))
    errors = [dict(zip(*list(m.cv_results_.values())[:2], strict=True)) for m in (once, thrice)]
    assert errors[1]["Euclidean"] == errors[0]["Euclidean"] > 0.2


def test_fits_in_threads_leave_the_warning_filters_alone():
    X, y = blobs(90, 4)
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        names = set(pool.map(lambda _: nw.AutoMetric(n_jobs=1).fit(X, y).best_name_, range(6)))
    assert len(names) == 1
    assert warnings.filters == before


def test_a_time_budget_cuts_the_search_short(monkeypatch):
    X, y = blobs(300, 5)
    everything = nw.AutoMetric().fit(X, y).cv_results_["name"]
    clock = itertools.count()
    monkeypatch.setattr(cross_validation, "monotonic", lambda: next(clock))
    model = nw.AutoMetric(time_budget=60).fit(X, y)
    assert 0 < len(model.cv_results_["name"]) < len(everything)
    assert next(clock) < 75


def test_euclidean_distance_is_scored_even_after_the_deadline(among, clock, wine):
    def slow_and_bad(X, y):
        clock[0] += 100
        return np.eye(1, 13, 2)

    among(slow=slow_and_bad, Euclidean=raw, learned=learned)
    model = nw.AutoMetric(time_budget=10).fit(*wine)
    assert model.cv_results_["name"] == ["slow", "Euclidean"]
    assert model.best_name_ == "Euclidean"


@pytest.mark.parametrize(("budget", "is_sampled"), [(10, True), (300, True), (10_000, False)])
def test_under_a_budget_it_fits_only_as_many_rows_as_it_has_time_for(
    among, clock, budget, is_sampled
):
    sizes = []

    def quadratic(X, y):
        sizes.append(len(y))
        clock[0] += (len(y) / 1000) ** 2
        return raw(X, y)

    among(quadratic=quadratic)
    nw.AutoMetric(time_budget=budget).fit(*blobs(20_000, 2))
    assert clock[0] <= budget
    assert (max(sizes) < 20_000) == is_sampled


def test_with_no_time_it_says_so_and_still_gives_a_metric(iris):
    with pytest.warns(UserWarning, match="used untested"):
        model = nw.AutoMetric(time_budget=0).fit(*iris)
    assert np.linalg.matrix_rank(dense(model.components_)) > 0


def test_the_adapter_is_tried_on_embeddings_alone():
    X, y = blobs(90, 40)
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    for rows, is_tried in (unit, True), (X, False):
        names = nw.AutoMetric(2, cv=2).fit(rows, y).cv_results_["name"]
        assert ("EmbeddingAdapter" in names) == is_tried

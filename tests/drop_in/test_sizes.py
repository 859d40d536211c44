"""Every size works, or is refused before the work starts."""

import tracemalloc

import numpy as np
import pytest

from drop_in.cases import CLASSES, ON_TUPLES, X, fit, lesson, make, y
from helpers import assert_close
from nearwise import metric_learn as ml
from nearwise._base import memory
from nearwise.metric_learn.constraints import wrap_pairs

MB = 2**20


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: (50 * MB, "this machine has"))


def traced(call):
    """The result, and the most bytes held meanwhile."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_refused_at_once(call, message):
    def refused():
        with pytest.raises(ValueError, match=message):
            call()

    assert traced(refused)[1] < 10 * MB


@pytest.mark.usefixtures("small_machine")
@pytest.mark.parametrize("kind", CLASSES)
def test_a_map_too_large_is_refused(kind):
    model = make(kind, preprocessor=np.tile(X, 750))
    assert_refused_at_once(lambda: model.fit(*lesson(kind)), "The map would be 3,000 × 3,000")


@pytest.mark.usefixtures("small_machine")
@pytest.mark.parametrize("kind", [ml.LFDA, ml.NCA])
def test_a_few_components_of_wide_rows_fit(kind):
    model = make(kind, n_components=2).fit(np.tile(X[:30], 750), y[:30])
    assert model.components_.shape == (2, 3000)
    assert_refused_at_once(model.get_mahalanobis_matrix, "Use components_")


@pytest.mark.parametrize("kind", [ml.ITML, ml.LSML, ml.MMC, ml.SDML])
def test_a_full_metric_has_a_stated_limit_on_any_machine(kind, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: (2**60, "this machine has"))
    ids, *labels = lesson(kind)
    with pytest.raises(ValueError, match="at most 10,000"):
        kind().fit(np.tile(X[ids[:2]], 2501), *(signs[:2] for signs in labels))


@pytest.mark.usefixtures("small_machine")
@pytest.mark.parametrize("name", ["ITML", "LSML", "MMC", "SDML"])
def test_too_many_drawn_pairs_are_refused(name):
    model, rows = make(getattr(ml, f"{name}_Supervised")), np.resize(X, (3000, 32))
    assert_refused_at_once(lambda: model.fit(rows, np.arange(3000) % 100), "lower n_constraints")


@pytest.mark.usefixtures("small_machine")
def test_only_the_pairs_that_exist_need_room():
    with pytest.warns(UserWarning, match="The labels give only"):
        assert len(make(ml.LSML_Supervised, n_constraints=10**12).fit(X, y).w_) == 90 * 29


@pytest.mark.usefixtures("small_machine")
@pytest.mark.parametrize("kind", ON_TUPLES)
def test_ids_of_too_many_points_are_refused(kind):
    model = make(kind, preprocessor=np.tile(X, 25))
    given = [np.repeat(part, 300, axis=0) for part in lesson(kind)]
    assert_refused_at_once(lambda: model.fit(*given), "Pass fewer tuples")


@pytest.mark.usefixtures("small_machine")
def test_constraints_refuse_what_they_cannot_hold():
    known, rows = ml.Constraints(np.arange(3000) % 2), np.zeros((4, 10_000), int)
    assert_refused_at_once(lambda: known.positive_negative_pairs(10**6), "lower n_constraints")
    assert_refused_at_once(lambda: wrap_pairs(np.tile(X, 100), rows), "Draw fewer")


@pytest.mark.parametrize("kind", [ml.ITML, ml.LSML, ml.SCML])
def test_tuples_are_judged_in_blocks(kind):
    model, ids = fit(kind), lesson(kind)[0]
    expected = np.tile(model.decision_function(X[ids]), 400)
    model.components_, wide = np.tile(model.components_, 50) / 50, np.tile(X, 50)
    model.preprocessor_, many = wide.__getitem__, np.tile(ids, (400, 1))
    found, peak = traced(lambda: model.decision_function(many))
    assert_close(found, expected, 1e-9)
    assert peak < many.size * wide[0].nbytes / 5


def test_a_bad_value_in_a_later_block_is_placed():
    pairs = np.zeros((40_000, 2, 4))
    pairs[-1, 1, 2] = np.nan
    with pytest.raises(ValueError, match=r"pairs\[:, 1\] contains NaN at row 39999, column 2"):
        fit(ml.MMC).predict(pairs)


def test_covariance_sums_its_rows_in_blocks():
    rows = np.random.default_rng(0).standard_normal((200_000, 16), np.float32)
    model, peak = traced(lambda: ml.Covariance().fit(rows))
    assert_close(model.get_mahalanobis_matrix() @ np.cov(rows.T), np.eye(16), 1e-9)
    assert peak < rows.nbytes

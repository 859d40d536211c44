"""Ways of writing a program that metric-learn allows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from drop_in.cases import (
    CLASSES,
    ON_PAIRS,
    ON_TUPLES,
    PAIRS,
    QUADRUPLETS,
    SIGNS,
    X,
    fit,
    lesson,
    make,
    y,
)
from nearwise import metric_learn as ml
from nearwise.metric_learn.constraints import wrap_pairs

COUNTS = {"n_components": 2, "max_iter": 500, "n_neighbors": 2, "n_constraints": 40, "n_basis": 10}
COUNTS |= {"n_chunks": 10, "chunk_size": 3, "k_genuine": 2, "k_impostor": 2}


class Bare:
    """It has no shape, length or items, and refuses numpy's functions."""

    def __init__(self, values):
        self._values = np.asarray(values)

    def __array__(self, dtype=None, copy=None):
        return np.array(self._values, dtype)

    def __array_function__(self, *_):
        return NotImplemented


@pytest.mark.parametrize("kind", CLASSES)
def test_counts_may_be_written_as_floats(kind):
    counts = {name: count for name, count in COUNTS.items() if name in kind().get_params()}
    model = fit(kind, **{name: float(count) for name, count in counts.items()})
    assert_array_equal(model.components_, fit(kind, **counts).components_)


def test_other_counts_that_are_floats():
    assert_array_equal(fit(ml.LFDA, k=2.7).components_, fit(ml.LFDA, k=2).components_)
    assert fit(ml.MLKR, max_iter=np.inf).n_iter_ == fit(ml.MLKR).n_iter_
    known = ml.Constraints(y)
    assert len(known.positive_negative_pairs(np.float32(10))[0]) == 10
    assert np.bincount(known.chunks(2.0, 3.0) + 1).tolist() == [84, 3, 3]
    assert len(known.generate_knntriplets(X, 1.0, 2.0)) == 180
    with pytest.raises(TypeError, match="n_neighbors must be an integer"):
        fit(ml.LMNN, n_neighbors=2.5)


def test_lmnn_takes_a_class_with_one_classmate_too_few():
    rows = np.r_[np.flatnonzero(y < 2), np.flatnonzero(y == 2)[:4]]
    model = ml.LMNN(n_neighbors=4).fit(X[rows], y[rows])
    distances = model.pair_distance(X[PAIRS])
    assert distances[SIGNS > 0].mean() < distances[SIGNS < 0].mean()


@pytest.mark.parametrize("kind", CLASSES)
def test_an_object_with_only_an_array_method_is_read_as_that_array(kind):
    (ids, *labels), expected = lesson(kind), fit(kind)
    for source, given in (None, X[ids]), (Bare(X), ids):
        model = make(kind, preprocessor=source).fit(Bare(given), *map(Bare, labels))
        assert_array_equal(model.transform(Bare(X)), expected.transform(X))
    assert_array_equal(model.transform(Bare([3, 1])), expected.transform(X[[3, 1]]))
    assert_array_equal(model.pair_score(Bare(PAIRS)), expected.pair_score(X[PAIRS]))
    assert model.get_metric()(Bare(X[0]), Bare(X[1])) == expected.get_metric()(X[0], X[1])
    if kind in ON_TUPLES:
        assert model.score(Bare(ids), *map(Bare, labels)) == expected.score(X[ids], *labels)


@pytest.mark.parametrize(
    "call",
    [
        lambda given: fit(ml.NCA, preprocessor=lambda ids: given(X[ids])).components_,
        lambda given: fit(ml.NCA, init=given(np.eye(4))).components_,
        lambda given: fit(ml.LMNN, init=given(np.eye(4))).components_,
        lambda given: fit(ml.MLKR, init=given(np.eye(4))).components_,
        lambda given: fit(ml.MMC, init=given(np.eye(4))).components_,
        lambda given: fit(ml.SDML, prior=given(np.eye(4))).components_,
        lambda given: fit(ml.SCML, basis=given(np.eye(4))).components_,
        lambda given: ml.ITML().fit(X[PAIRS], SIGNS, given([1, 5])).components_,
        lambda given: ml.LSML().fit(X[QUADRUPLETS], given(np.arange(45))).components_,
        lambda given: ml.Constraints(given(y)).generate_knntriplets(given(X), 1, 1),
        lambda given: wrap_pairs(given(X), [given(rows) for rows in QUADRUPLETS.T])[0],
    ],
)
def test_so_is_one_in_any_other_argument(call):
    assert_array_equal(call(Bare), call(np.asarray))


def tripled(kind, method):
    """A subclass in which the method gives three times as much."""

    def overridden(self, given):
        return 3 * getattr(kind, method)(self, given)

    return type("Tripled", (kind,), {method: overridden})


@pytest.mark.parametrize("method", ["transform", "pair_distance", "pair_score"])
@pytest.mark.parametrize("kind", ON_TUPLES)
def test_an_override_reaches_the_decision_function(kind, method):
    ids, *labels = lesson(kind)
    model = make(tripled(kind, method), preprocessor=X).fit(ids, *labels)
    assert_allclose(model.decision_function(ids), 3 * fit(kind).decision_function(X[ids]))


@pytest.mark.parametrize("method", ["transform", "decision_function"])
@pytest.mark.parametrize("kind", ON_PAIRS)
def test_an_override_reaches_the_threshold_and_predict(kind, method):
    model, plain = make(tripled(kind, method)).fit(X[PAIRS], SIGNS), fit(kind)
    assert model.threshold_ == pytest.approx(3 * plain.threshold_)
    assert_array_equal(model.predict(X[PAIRS]), plain.predict(X[PAIRS]))


def test_a_fit_calls_an_overridden_calibration():
    class Fixed(ml.MMC):
        def calibrate_threshold(self, pairs_valid, y_valid):
            self.set_threshold(len(pairs_valid))

    assert Fixed().fit(X[PAIRS], SIGNS).threshold_ == len(PAIRS)


def test_of_two_names_in_one_call_the_new_one_counts():
    with pytest.warns(FutureWarning, match="n_neighbors"):
        model = ml.LMNN().set_params(k=7, n_neighbors=2)
    assert model.set_params(max_iter=5).n_neighbors == 2

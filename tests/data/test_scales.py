"""A column far below the scale of the others counts only if it tells the classes apart."""

import numpy as np
import pytest

import nearwise as nw
from helpers import OF_DIFFERENCES
from nearwise._data.scales import column_std
from nearwise._linalg.points import sampled_median

Y = np.arange(240) % 4
every = pytest.mark.parametrize(
    "learner",
    [*(kind(3) for kind in OF_DIFFERENCES if kind is not nw.AutoMetric), nw.MMC(diagonal=True)],
    ids=repr,
)


def table(signal, signal_of_last, unit):
    random = np.random.default_rng(0)
    strengths = np.r_[np.full(39, signal), signal_of_last]
    X = random.normal(size=(240, 40)) + strengths * np.tile(np.eye(4), 10)[Y]
    X[:, -1] *= unit
    return X


@every
@pytest.mark.parametrize("signal_of_last", [0, 2], ids=["residue", "as good as the others"])
def test_a_dead_column_gets_no_weight(learner, signal_of_last):
    X = table(2, signal_of_last, 1e-6)
    moved = learner.fit(X, Y).transform(X + np.eye(40)[-1])
    np.testing.assert_array_equal(moved, learner.transform(X))


@every
def test_a_column_in_tiny_units_counts(learner):
    assert learner.fit(table(0, 8, 1e-9), Y).feature_importances_.argmax() == 39


def test_column_std_tells_them_apart_by_the_classes():
    dead, tiny = table(2, 2, 1e-6), table(0, 8, 1e-6)
    assert column_std(dead, sampled_median(dead), Y)[-1] == 0
    assert column_std(tiny, sampled_median(tiny), Y)[-1] == pytest.approx(tiny[:, -1].std())

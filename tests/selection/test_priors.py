import numpy as np

from nearwise._data.rows import LocalRows
from nearwise._data.supervision import Labels
from nearwise._engine import NUMPY
from nearwise._selection.priors import Neighborhoods, Prior, choose_prior


def test_the_first_prior_stays_unless_a_later_one_is_clearly_purer():
    y = np.arange(200, dtype=np.int32) % 2
    X, measured = np.random.default_rng(0).normal(size=(200, 2)) + np.outer(y, [8, 0]), []

    def measure(scale):
        measured.append(scale)
        return Neighborhoods(LocalRows(X * scale, NUMPY), Labels(y))

    noise, signal, the_same = (Prior(np.array(scale)) for scale in ([0, 1], [1, 0], [2, 0]))
    assert choose_prior(measure, [noise, signal, the_same]) is signal
    assert choose_prior(measure, [the_same, signal, noise]) is the_same
    assert len(measured) == 3

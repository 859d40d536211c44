"""What the optimisers and a cluster assume of every loss."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

import nearwise as nw
from helpers import assert_close, blobs
from nearwise._engine import Engine
from nearwise._linalg.coordinates import DenseCoordinates
from nearwise._linear.lmnn.loss import LMNNLoss
from nearwise._linear.mmc import MMCLoss
from nearwise._linear.nca import LOG_EPSILONS, NCALoss
from nearwise._optim.descent import PenalizedMean, Penalty

X, Y = blobs(50, 4, separation=0.7)
LABELS, TARGETS = Y.astype(np.int32), nw.kernels.target_neighbors(X, Y, 2)
POINTS = DenseCoordinates(X, Engine("native", 1))
MAPS = np.random.default_rng(0).normal(size=(3, 2, 4))
PENALTY = Penalty(np.cov(X.T), MAPS[1])
OVER_PAIRS = {
    "NCA": lambda anchors: NCALoss(POINTS, anchors, LABELS, LOG_EPSILONS["log"]),
    "LMNN": lambda anchors: LMNNLoss(POINTS, anchors, LABELS, TARGETS, 0.5),
    "LMNN, nearest impostors": lambda anchors: LMNNLoss(POINTS, anchors, LABELS, TARGETS, 1, 2),
}
CASES = {name: (make(None), MAPS[0]) for name, make in OVER_PAIRS.items()} | {
    "LMNN, by region": (LMNNLoss(POINTS, None, LABELS, TARGETS, regions=LABELS), MAPS),
    "MMC": (MMCLoss(POINTS, 1.0 + Y), MAPS[0]),
    "MMC, diagonal": (MMCLoss(X**2, 1.0 + Y), MAPS[0, 0]),
    "penalised": (PenalizedMean(OVER_PAIRS["NCA"](None), 50, PENALTY), MAPS[0]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_equals_finite_differences(name):
    loss, A = CASES[name]
    numerical = approx_fprime(A.ravel(), lambda flat: loss(flat.reshape(A.shape))[0], 1e-7)
    assert_close(loss(A)[1].ravel(), numerical, 1e-5)


@pytest.mark.parametrize("name", OVER_PAIRS)
def test_it_adds_up_over_disjoint_anchors(name):
    halves = np.split(np.arange(50, dtype=np.int32), [20])
    whole, first, second = (OVER_PAIRS[name](anchors)(MAPS[0]) for anchors in (None, *halves))
    for total, one, other in zip(whole, first, second, strict=True):
        assert_close(one + other, total, 1e-12)

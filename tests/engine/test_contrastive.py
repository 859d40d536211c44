"""The InfoNCE kernel against its twin, and the twin against the definition."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.sparse import csr_array

from helpers import assert_close
from nearwise import _core
from nearwise._adapter.descent import info_nce
from nearwise._engine import NUMPY
from nearwise.reference._core import Core as twin


def problem(n_anchors, n_candidates, width, dtype=np.float64, scale=1):
    """The first anchor has no relevant candidate, and the last has no other."""
    random = np.random.default_rng(0)
    A, C = (random.normal(size=(n, width)) / width**0.25 for n in (n_anchors, n_candidates))
    is_relevant = random.random((n_anchors, n_candidates)) < 0.1
    is_relevant[0], is_relevant[-1] = False, True
    rows = csr_array(is_relevant)
    weights = random.integers(3, size=rows.nnz) / 2
    lists = rows.indptr.astype(np.int64), rows.indices.astype(np.int32), weights
    return (scale * A).astype(dtype), C.astype(dtype), *lists


@pytest.mark.parametrize("shape", [(2, 1, 1), (7, 33, 5), (300, 801, 70)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("scale", [1, 50])
def test_the_core_agrees_with_its_twin(shape, dtype, tolerance, scale):
    arguments = problem(*shape, dtype, scale)
    native, plain = (core.contrastive_softmax(*arguments, 3) for core in (_core, twin))
    for found, wanted in zip(native, plain, strict=True):
        assert_close(found, wanted, tolerance)


def test_other_relevant_candidates_do_not_count_against_one():
    scores = np.array([[1.0], [2], [3], [0.5], [-1]])
    lists = np.int64([0, 3]), np.int32([0, 1, 2]), np.array([1, 2, 0.0])
    negatives = np.exp(0.5) + np.exp(-1)
    wanted = np.log1p(negatives / np.exp(1)) + 2 * np.log1p(negatives / np.exp(2))
    loss, _, slopes = _core.contrastive_softmax(np.ones((1, 1)), scores, *lists, 1)
    assert loss == pytest.approx(wanted)
    assert slopes[2] == 0


def test_the_gradients_pass_through_the_normalisation():
    A, C, starts, columns, weights = problem(6, 30, 4)
    relevant = csr_array((weights, columns, starts))

    def contrast(x):
        anchors, candidates = np.split(x[1:].reshape(-1, 4), [6])
        return info_nce(anchors, candidates, relevant, np.exp(x[0]), NUMPY)

    x = np.r_[np.log(0.3), A.ravel(), C.ravel()]
    found = contrast(x)
    gradient = np.r_[
        found.log_temperature_gradient,
        found.anchors_gradient.ravel(),
        found.candidates_gradient.ravel(),
    ]
    assert_close(gradient, approx_fprime(x, lambda x: contrast(x).loss), 1e-5)


def test_lists_that_are_out_of_range_are_refused():
    A, C, starts, columns, weights = problem(6, 30, 4)
    with pytest.raises(ValueError, match="starts must ascend"):
        _core.contrastive_softmax(A, C, starts[::-1].copy(), columns, weights, 1)
    with pytest.raises(ValueError, match="relevant is out of range"):
        _core.contrastive_softmax(A, C, starts, columns + 1, weights, 1)

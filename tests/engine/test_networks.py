"""The kernels of MLKR and of the networks against their twins, and those against the definition."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.special import softmax

from helpers import assert_close
from nearwise import _core
from nearwise._engine import NUMPY, Engine
from nearwise._network.networks import Networks, tensor_sizes
from nearwise.reference._core import Core as twin

precisions = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float32, 2e-4), (np.float64, 1e-10)]
)
tasks = pytest.mark.parametrize("task", ["classes", "amounts"])
cores = pytest.mark.parametrize("core", [_core, twin], ids=["native", "twin"])


def supervision(n_rows, task, dtype):
    """Groups, labels and targets. The first three rows are of one group."""
    random = np.random.default_rng(1)
    groups = np.arange(n_rows, dtype=np.int32).clip(2)
    if task == "classes":
        return groups, random.integers(3, size=n_rows, dtype=np.int32), None
    return groups, None, random.normal(size=n_rows).astype(dtype)


@precisions
@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (37, 5), (700, 3), (530, 30), (600, 70)])
@pytest.mark.parametrize("scale", [0.3, 3])
def test_mlkr_agrees_with_its_twin(shape, scale, dtype, tolerance):
    random = np.random.default_rng(0)
    Z = (scale * random.normal(size=shape) * 0.9 ** np.arange(shape[1])).astype(dtype)
    # An anchor needs two near neighbours, or its whole gradient can lie under the cut-off.
    Z[1:3] = Z[0] + Z[1:3] / (4 * scale)
    y = random.normal(size=len(Z)).astype(dtype)
    for anchors in None, np.arange(0, len(Z), 3, dtype=np.int32):
        found, wanted = np.empty_like(Z), np.empty_like(Z)
        value = _core.regression_sweep(Z, y, anchors, 37, found, 2)
        assert value == pytest.approx(twin.regression_sweep(Z, y, anchors, 37, wanted), tolerance)
        assert_close(found, wanted, tolerance)


@precisions
@tasks
@pytest.mark.parametrize(
    ("n_rows", "width", "n_anchors", "first"),
    [(2, 1, 2, 0), (5, 1, 5, 0), (37, 5, 37, 0), (211, 16, 211, 0), (150, 19, 101, 101)],
)
def test_a_batch_agrees_with_its_twin(n_rows, width, n_anchors, first, task, dtype, tolerance):
    Z = (1000 + np.random.default_rng(0).normal(size=(n_rows, width))).astype(dtype)
    arguments = Z, *supervision(n_rows, task, dtype), n_anchors, first, 1e-3
    found, wanted = np.empty_like(Z), np.empty_like(Z)
    value = _core.batch_softmax(*arguments, found)
    assert value == pytest.approx(twin.batch_softmax(*arguments, wanted), tolerance)
    assert value == _core.batch_softmax(*arguments, None)
    assert_close(found, wanted, tolerance)


@cores
@tasks
def test_a_batch_has_the_loss_of_the_definition(core, task):
    Z = np.random.default_rng(0).normal(size=(20, 3))
    Z[5] = Z[6]
    groups, labels, targets = supervision(20, task, float)
    shares = softmax(
        np.where(groups[:, None] == groups, -np.inf, -np.sqrt(cdist(Z, Z) ** 2 + 0.01)), axis=1
    )
    if task == "classes":
        wanted = -np.log((shares * (labels[:, None] == labels)).sum(axis=1) + 1e-3).sum()
    else:
        wanted = ((shares @ targets - targets) ** 2).sum()
    gradient = np.empty_like(Z)
    value = core.batch_softmax(Z, groups, labels, targets, 20, 0, 1e-3, gradient)
    assert value == pytest.approx(wanted)
    assert np.isfinite(gradient).all()


def network_problem(n_rows, n_features, n_hidden, n_outputs, task, dtype):
    """Parameters for two networks, and the arguments that follow them up to `gradient`."""
    random = np.random.default_rng(0)
    columns = np.arange(n_features, dtype=np.int32) // 2
    size = sum(tensor_sizes(columns, n_hidden, n_outputs))
    X, centre = (random.normal(size=each).astype(dtype) for each in [(60, n_features), n_features])
    rows = random.integers(60, size=(2, n_rows), dtype=np.int32)
    dropout = (1.25 * (random.random((n_rows, n_hidden)) < 0.8)).astype(dtype)
    shape, known = (columns, n_hidden, n_outputs), supervision(60, task, dtype)
    parameters = (random.normal(size=(2, size)) / n_features**0.25).astype(dtype)
    return parameters, [*shape, X, centre, *known, rows, n_rows, 0, dropout, 1e-3]


@precisions
@tasks
@pytest.mark.parametrize("shape", [(9, 1, 1, 1), (40, 7, 5, 3), (130, 401, 33, 16)])
def test_a_network_agrees_with_its_twin(shape, task, dtype, tolerance):
    parameters, arguments = network_problem(*shape, task, dtype)
    found, wanted = np.empty_like(parameters), np.empty_like(parameters)
    values = _core.network_losses(parameters, *arguments, found, 2)
    assert_close(values, twin.network_losses(parameters, *arguments, wanted), tolerance)
    assert_close(found, wanted, tolerance)


@cores
@tasks
def test_a_networks_gradient_is_that_of_finite_differences(core, task):
    parameters, arguments = network_problem(12, 4, 5, 2, task, float)
    gradient = np.empty_like(parameters)
    core.network_losses(parameters, *arguments, gradient, 1)

    def total(x):
        return core.network_losses(x.reshape(2, -1), *arguments, None, 1).sum()

    assert_close(gradient.ravel(), approx_fprime(parameters.ravel(), total), 1e-5)


@pytest.mark.parametrize("engine", [NUMPY, Engine("native", 2)])
def test_the_map_that_is_kept_is_the_one_that_was_trained(engine):
    parameters, arguments = network_problem(30, 7, 5, 3, "classes", float)
    columns, n_hidden, n_outputs, X, centre, groups, labels, _, rows = arguments[:9]
    trained = _core.network_losses(parameters, *arguments[:11], None, 1e-3, None, 1)
    Z = Networks(columns, centre, n_hidden, n_outputs, parameters).joined(X, engine)
    for outputs, own, wanted in zip(np.hsplit(Z * 2**0.5, 2), rows, trained, strict=True):
        found = _core.batch_softmax(outputs[own], groups[own], labels[own], None, 30, 0, 1e-3, None)
        assert found == pytest.approx(wanted)


@precisions
def test_adam_agrees_with_its_twin(dtype, tolerance):
    random = np.random.default_rng(0)
    ends, rates = np.array([1, 40, 57]), random.random((3, 5))
    start = [random.random((2, size)) for size in (57, 57, 3, 57)]
    native, plain = (
        [part.astype(float if part.shape[1] == 3 else dtype) for part in start] for _ in range(2)
    )
    for gradient in random.normal(size=(3, 2, 57)).astype(dtype):
        _core.adam_step(*native, gradient, ends, rates, 2)
        twin.adam_step(*plain, gradient, ends, rates)
    for found, wanted, before in zip(native, plain, start, strict=True):
        assert_close(found, wanted, tolerance)
        assert not np.allclose(found, before)


@pytest.mark.parametrize(
    ("at", "spoil", "message"),
    [
        (0, lambda columns: columns + 1, "columns is out of range"),
        (1, lambda n_hidden: n_hidden + 1, "columns is out of range"),
        (2, lambda n_outputs: 2**62, "n_outputs is out of range"),
        (6, lambda labels: None, "labels or targets"),
        (8, lambda rows: rows + 60, "batches is out of range"),
        (9, lambda n_anchors: n_anchors + 1, "n_anchors is out of range"),
        (11, lambda dropout: dropout[1:], "dropout has the wrong number of rows"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(at, spoil, message):
    parameters, arguments = network_problem(12, 4, 5, 2, "classes", float)
    arguments[at] = spoil(arguments[at])
    with pytest.raises(ValueError, match=message):
        _core.network_losses(parameters, *arguments, None, 1)

"""No argument can crash a binding: it is used, or refused with an exception."""

import numpy as np

from helpers import unaligned
from nearwise import _core


def sound_calls(dtype):
    Z = np.cos(np.arange(57.0)).reshape(19, 3).astype(dtype)
    labels, rows = np.arange(19, dtype=np.int32) % 3, np.arange(0, 19, 2, dtype=np.int32)
    margins, gradient, ones = np.full((19, 2), 2, dtype), np.zeros_like(Z), np.ones(19, dtype)
    graph, searcher = _core.PairGraph(19, rows, rows[::-1].copy()), _core.searcher(Z, 9, 2)
    ints, theta = (
        np.arange(19, dtype=np.int32),
        np.cos(np.arange(42.0)).reshape(2, 21).astype(dtype),
    )
    network = theta, ints[:3], 2, 2, Z, Z[0], ints, labels, None, ints[:18].reshape(2, 9)
    state = theta.copy(), theta.copy(), np.ones((2, 2)), theta.copy()
    wide, eye = Z.astype(float), np.eye(3)
    return [
        (_core.quadratic_forms, wide, eye, 2),
        (_core.weighted_scatter, wide, np.ones(19), 2),
        (_core.affinity_sums, Z, np.array([0, 4, 19]), ones, 2),
        (_core.graphical_lasso_pass, np.corrcoef(wide.T), 1 - eye, np.eye(3), 0 * eye),
        (_core.comparison_hinge, np.ones(19), rows, rows[::-1].copy(), np.ones(10), 0.5),
        (_core.regression_sweep, Z, Z[:, 0].copy(), rows, 16, gradient, 2),
        (_core.batch_softmax, Z, ints, None, ones, 9, 9, 1e-3, gradient),
        (_core.network_losses, *network, 9, 0, margins[:9], 1e-3, theta.copy(), 2),
        (_core.adam_step, *state, theta, np.array([4, 21]), np.full((2, 5), 0.5), 2),
        (_core.project, Z, Z[:3], gradient, 2),
        (_core.backproject, gradient, Z, 2),
        (_core.softmax_sweep, Z, labels, rows, 1e-10, 16, gradient, 2),
        (_core.hinge_sweep, Z, labels, rows, None, margins, 1, gradient, 2),
        (_core.find_impostors, Z, labels, None, None, ones, 19, 400, 2),
        (_core.find_impostors, Z, labels, rows, rows, ones, 2, 400, 2),
        (_core.find_targets, Z, labels, rows, 2, 2),
        (_core.searcher, Z, 9, 2),
        (searcher.search, Z, 3, 2),
        (searcher.search, Z, 3, 2, labels == 0),
        (searcher.search_within, Z, np.ones(19), 2, labels == 0),
        (_core.contrastive_softmax, Z[:2], Z, np.array([0, 4, 10]), rows, np.ones(10), 2),
        (_core.group_sums, Z, rows, np.array([0, 4, 10]), np.zeros(3), 2),
        (_core.pair_sums, Z, Z, np.ones(19), np.zeros(3), 2),
        (_core.average_linkage, Z.astype(float), np.ones(3), np.zeros(19), 1.5, 2),
        (_core.unit_rows, Z, gradient, 2),
        (searcher.search, None, 3, 2, None, np.ones(19)),
        (searcher.search_within, None, np.ones(19), 2, labels == 0, 3),
        (_core.energy_rule, Z, labels, margins, 2),
        (_core.energy_rule(Z, labels, margins, 2).energies, Z, 1, 2),
        (_core.PairGraph, 19, rows, rows),
        (graph.distances, Z, 2),
        (graph.add_gradient, Z, ones[:10], gradient, 2),
        (graph.hinge, Z, margins, 1, 1, gradient, 2),
        (graph.merged, graph, 2),
    ]


@np.errstate(invalid="ignore")
def spoiled(random, value):
    odd = [None, "x", -1, 0, 1, 20, 2**40, 2**63 - 1, -(2**63), np.nan, np.inf, np.zeros(3)]
    if isinstance(value, np.ndarray):
        poked = value.copy()
        extremes = (
            [np.nan, np.inf, -np.inf, 1e38, -1] if value.dtype.kind == "f" else [-1, 18, 2**31 - 1]
        )
        poked.flat[random.integers(value.size, size=random.choice([1, 99]))] = random.choice(
            extremes
        )
        odd = [None, *[poked] * 6, value[:0], value[:1], value[1:], value[::-1].copy()]
        odd += [value[..., :0], value[..., 1:].copy(), value[None], value.astype("i2")]
        odd += [np.zeros_like(value), unaligned(value)]
    return odd[random.integers(len(odd))]


def test_spoiled_arguments(seeds):
    outcomes = set()
    for seed in seeds:
        random = np.random.default_rng(seed)
        for function, *arguments in sound_calls(random.choice(["f4", "f8"])):
            for at in random.choice(len(arguments), random.integers(1, 3), replace=False):
                arguments[at] = spoiled(random, arguments[at])
            try:
                function(*arguments)
                outcomes.add("used")
            except (TypeError, ValueError, OverflowError):
                outcomes.add("refused")
    assert outcomes == {"used", "refused"}

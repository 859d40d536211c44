"""NonlinearNCA: train a network on each of several splits, until their held-out loss stalls."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearwise._engine import Engine
from nearwise._linalg.networks import Networks
from nearwise._linalg.points import evenly_spaced
from nearwise._losses.network import NetworkLoss
from nearwise._optim.adam import AveragedAdam
from nearwise._optim.stopping import Result, Stop, Stopping
from nearwise._stats.duplicates import fingerprints
from nearwise._supervision.examples import N_FOLDS, Examples, batches, resample
from nearwise._training.network_importance import permutation_importances
from nearwise._typing import Array, Indices

C = dict(
    H=96,
    d=16,
    lr=0.03,
    rlr=0.06,
    glr=3.0,
    wd=0.02,
    drop=0.15,
    lin=5.0,
    hid=1.5,
    B=4.0,
    S=0.45,
    mem=1.0,
    pat=3,
    rounds=20,
    tol=1e-3,
    rare=16,
    K=128,
    Tf=0.8,
    bins=8,
    rbins=16,
    maps=6,
    cand=1536,
    imp=1,
    fan=0,
)
#: Fewer distinct rows than this cannot be split for training and for validation.
MIN_ROWS = 20
#: The held-out loss is that of at most so many rows, each among so many of the training rows.
_HELD_OUT_ROWS = 2048
#: The dropout factors of a batch are a window on this many more random rows.
_DROPOUT_ROWS = 1024


class NetworkFit(NamedTuple):
    networks: Networks
    #: Each row's. Network k did not see fold k % N_FOLDS. None if the rows were too few to train.
    folds: Array | None
    #: One for each gate.
    importances: Array
    result: Result


def equal_row_groups(X: Array) -> Indices:
    """Number the rows so that copies share a number, whatever their count and their order."""
    keys = fingerprints(X, np.zeros(X.shape[1]), np.ones(X.shape[1]), 10**6)
    return np.unique(keys, return_inverse=True)[1].astype(np.int32)


def stopping_rule(max_iter: int, on_step: Callable[[Array, float], bool]) -> Stopping:
    return Stopping(
        max_iter, C["tol"], loss_floor=C.get("lf", 0.01), patience=C["pat"], on_step=on_step
    )


def fit_networks(
    X: Array,
    columns: Indices,
    examples: Examples,
    shape: tuple[int, int, int],
    stopping: Stopping,
    random: np.random.Generator,
    engine: Engine,
) -> NetworkFit:
    """X is in float32, with features of about unit size. `shape` is (maps, hidden, outputs)."""
    distinct = examples.distinct
    sample = X[distinct[evenly_spaced(len(distinct))]].astype(np.float64)
    radius = float(np.sqrt(sample.var(axis=0).sum())) or 1.0
    networks = _random_networks(columns, sample.mean(axis=0), radius, shape, random)
    folds = examples.folds(random)
    if (folds[distinct] >= 0).sum() < MIN_ROWS or np.ptp(examples.targets) == 0:
        is_used = np.bincount(columns, sample.std(axis=0)) > 0
        even = is_used / max(1, is_used.sum())
        return NetworkFit(networks, None, even, Result(networks.parameters, [0.0], Stop.CONVERGED))

    # A round is about two passes over the rows, in batches that grow with the root of their number.
    batch_size = int(min(C["B"] * len(distinct) ** 0.5, 5 * len(distinct) / 6, 768))
    n_steps = int(np.clip(C["S"] * len(distinct) ** 0.5, 8, 256))
    weights = _with_rare_classes_raised(examples, batch_size)
    is_held_out = [folds == at % N_FOLDS for at in range(len(networks))]
    streams = [batches(np.flatnonzero(~held), weights, batch_size, random) for held in is_held_out]
    checked, n_anchors = _validation_rows(is_held_out, weights, random)

    loss = NetworkLoss.of(networks, X, examples, engine)
    optimiser = _optimiser(networks, radius, examples, n_steps)
    is_kept = random.random((batch_size + _DROPOUT_ROWS, networks.n_hidden)) >= C["drop"]
    dropout = (is_kept / (1 - C["drop"])).astype(X.dtype)
    gradient, best = np.empty_like(networks.parameters), networks.parameters
    curve, stop = [float(loss.held_out(best, checked, n_anchors).mean())], Stop.NOT_YET
    while not stop:
        for start in random.integers(_DROPOUT_ROWS, size=n_steps):
            rows = np.array([next(stream) for stream in streams])
            loss.within(optimiser.parameters, rows, dropout[start : start + batch_size], gradient)
            optimiser.step(gradient, engine)
        # The networks stop together, since one fold's loss alone is too noisy to stop by.
        curve.append(float(loss.held_out(optimiser.average, checked, n_anchors).mean()))
        if curve[-1] == min(curve):
            best = optimiser.average.copy()
        stop = _why_stop(curve, stopping, optimiser.average)

    networks = replace(networks, parameters=best)
    importances = (
        permutation_importances(replace(loss, networks=networks), checked, n_anchors)
        if C["imp"]
        else np.zeros(1)
    )
    return NetworkFit(networks, folds, importances, Result(best, curve, stop))


def _random_networks(
    columns: Indices,
    centre: Array,
    radius: float,
    shape: tuple[int, int, int],
    random: np.random.Generator,
) -> Networks:
    """They start near a multiple of Euclidean distance, under which a row has few neighbours."""
    n_maps, n_hidden, n_outputs = shape

    def normal(size: int, std: float) -> Array:
        return random.standard_normal((n_maps, size), np.float32) * np.float32(std)

    tensors = (
        normal(len(columns) * n_hidden, 1 / radius),
        normal(len(columns) * n_outputs, C["lin"] / radius / n_outputs**0.5),
        np.zeros((n_maps, n_hidden), np.float32),
        normal(n_hidden * n_outputs, C["hid"] * (2 / n_hidden / n_outputs) ** 0.5),
        np.ones((n_maps, columns.max() + 1), np.float32),
    )
    return Networks(columns, centre.astype(np.float32), n_hidden, n_outputs, np.hstack(tensors))


def _optimiser(networks: Networks, radius: float, examples: Examples, memory: int) -> AveragedAdam:
    """Each tensor's step is in proportion to the size of its entries."""
    rate = C["lr"] if examples.amounts is None else C["rlr"]
    rate *= (24 / max(memory, 24)) ** C["fan"]
    rates = rate * np.array([1 / radius, 1 / radius, 1, networks.n_hidden**-0.5, C["glr"]])
    decays = rate * C["wd"] * np.array([1, 1, 1, 1, 0])
    return AveragedAdam(networks.parameters, networks.ends, rates, decays, memory * C["mem"])


def _with_rare_classes_raised(examples: Examples, batch_size: int) -> Array:
    """The rows' weights, such that a batch has enough of each class for them to find each other."""
    if examples.labels is None:
        return examples.weights
    shares = np.bincount(examples.labels, examples.weights) / examples.weights.sum()
    least = min(C["rare"] / batch_size, 1 / np.count_nonzero(shares))
    # No more of a class than it has rows, since copies cannot pick each other.
    wanted = np.minimum(least, np.bincount(examples.labels) / batch_size / 2)[examples.labels]
    return np.asarray(examples.weights * np.maximum(1, wanted / shares[examples.labels]))


def _validation_rows(
    is_held_out: list[Array], weights: Array, random: np.random.Generator
) -> tuple[Indices, int]:
    """For each network, held-out rows and then training rows. Also the number of the former."""
    n_anchors = min(int(is_held_out[0].sum()), _HELD_OUT_ROWS)
    n_candidates = min(int((~is_held_out[0]).sum()), C["cand"])

    def draw(is_chosen: Array, size: int) -> Array:
        return resample(np.flatnonzero(is_chosen), weights, size, random)

    rows = [np.r_[draw(held, n_anchors), draw(~held, n_candidates)] for held in is_held_out]
    return np.array(rows), n_anchors


def _why_stop(curve: list[float], stopping: Stopping, parameters: Array) -> Stop:
    stop = Stop.CALLBACK if stopping.on_step(parameters, curve[-1]) else Stop.NOT_YET
    if stopping.has_converged(np.minimum.accumulate(curve).tolist()):
        return stop | Stop.CONVERGED
    return stop or (Stop.MAX_BATCHES if len(curve) > stopping.max_iter else stop)

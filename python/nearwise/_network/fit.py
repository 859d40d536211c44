"""NonlinearNCA: train a network on each of several splits, until their held-out loss stalls."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearwise._base.labels import factorize
from nearwise._base.memory import check_memory
from nearwise._data.duplicates import first_rows
from nearwise._data.supervision import quantile_bins, standardised, winsorized
from nearwise._engine import Engine
from nearwise._linalg.points import sample_rows
from nearwise._network.networks import Networks, Shape, product
from nearwise._network.whitening import whitening
from nearwise._optim.stochastic import AveragedAdam
from nearwise._optim.stopping import EarlyStopping, Result, Stop, Stopping
from nearwise._selection.folds import folds
from nearwise._typing import Array, Indices

#: Added to p before its logarithm, so that a wrong label stops pulling once it looks hopeless.
_LOG_EPSILON = 1e-3
#: Each network holds out another of this many folds.
N_FOLDS = 6
#: Training ends when so many rounds together gain too little, relative to the loss or to the floor.
_PATIENCE, _LOSS_FLOOR = 3, 0.01
#: Fewer distinct rows than this cannot be split for training and for validation.
MIN_ROWS = 20
#: A network's held-out loss is that of at most so many rows, each among so many training rows.
_MAX_HELD_OUT_ROWS, _MAX_CANDIDATES = 2048, 1536
#: Each task's learning rate, and the gates' as a multiple of it. Tripling the latter diverges.
_RATES = {"classification": (0.03, 6.0), "regression": (0.04, 2.5)}
_WEIGHT_DECAY, _DROPOUT = 0.02, 0.2
#: Dropout masks are drawn once. Each batch takes a slice of them, at a random offset below this.
_MAX_DROPOUT_OFFSET = 1024
#: A batch should hold at least this many rows of a class.
_MIN_ROWS_PER_CLASS = 6
#: The most anchors and candidates for the permutation importances, which take a loss per column.
_SHUFFLED_ROWS, _SHUFFLED_CANDIDATES = 256, 512
#: More classes than this are not one-hot, but random points with so many coordinates.
_MAX_TARGET_WIDTH = 8


@dataclass(frozen=True)
class Examples:
    """What is known about the training rows."""

    #: Integers are the numbers of classes, and floats are to be regressed on.
    targets: Array
    #: Each is positive.
    weights: Array
    #: Duplicates, exact or near, share a number. Each would give the other's target away.
    duplicate_ids: Indices
    #: Rows that belong together, as a customer's do, share a number.
    given_groups: Indices | None = None

    @property
    def groups(self) -> Indices:
        """The rows of one are held out together, and never pick each other."""
        return self.duplicate_ids if self.given_groups is None else self.given_groups

    @property
    def labels(self) -> Indices | None:
        return self.targets if self.targets.dtype.kind == "i" else None

    @property
    def task(self) -> str:
        return "regression" if self.labels is None else "classification"

    @cached_property
    def distinct(self) -> Array:
        """One row for each of the ids."""
        return first_rows(self.duplicate_ids)

    @cached_property
    def vectors(self) -> Array:
        """The targets as centred rows of numbers, whose squared distances say how they differ."""
        if np.ptp(self.targets) == 0:
            return np.zeros((len(self.targets), 1))
        if self.labels is None:
            return standardised(winsorized(self.targets))[:, None]
        classes, codes = factorize(self.labels)
        if len(classes) > _MAX_TARGET_WIDTH:
            points = np.random.default_rng(0).normal(size=(len(classes), _MAX_TARGET_WIDTH))
        else:
            points = np.eye(len(classes))[:, len(classes) == 2 :]
        vectors = points[codes] - points[codes].mean(axis=0)
        return np.asarray(vectors / np.sqrt(vectors.var(axis=0).sum()))


def strata(targets: Array) -> Array:
    """The classes, or else bins of the numeric targets."""
    return targets if targets.dtype.kind == "i" else quantile_bins(targets).codes


def resample(rows: Array, weights: Array, size: int, random: np.random.Generator) -> Array:
    """Draw rows in proportion to weights[rows], by systematic resampling, in a random order.

    With equal weights no row comes twice before every row has come.
    """
    rows = random.permutation(rows)
    totals = np.cumsum(weights[rows])
    places = (np.arange(size) + random.random()) * (totals[-1] / size)
    drawn = rows[np.searchsorted(totals, places).clip(max=len(rows) - 1)]
    return np.asarray(random.permutation(drawn), np.int32)


def batches(rows: Array, weights: Array, size: int, random: np.random.Generator) -> Iterator[Array]:
    """Batches without end, from one `resample` after another."""
    while True:
        count = max(1, len(rows) // size)
        yield from resample(rows, weights, count * size, random).reshape(count, size)


@dataclass(frozen=True)
class NetworkLoss:
    """Each value is a mean over the anchors."""

    networks: Networks
    X: Array
    groups: Indices
    labels: Indices | None
    targets: Array | None
    engine: Engine

    @classmethod
    def of(cls, networks: Networks, X: Array, examples: Examples, engine: Engine) -> "NetworkLoss":
        targets = None
        if examples.labels is None:
            targets = standardised(winsorized(examples.targets)).astype(X.dtype)
        return cls(networks, X, examples.groups, examples.labels, targets, engine)

    def training(self, parameters: Array, rows: Indices, dropout: Array, gradient: Array) -> Array:
        """Each row of a batch picks among the others. `gradient` gets that of the sums."""
        return self._losses(parameters, rows, rows.shape[1], 0, dropout, _LOG_EPSILON, gradient)

    def held_out(self, parameters: Array, rows: Indices, n_anchors: int) -> Array:
        """The first rows of a batch pick among the rest."""
        return self._losses(parameters, rows, n_anchors, n_anchors, None, _LOG_EPSILON, None)

    def of_outputs(self, Z: Array, rows: Indices, n_anchors: int) -> float:
        """As `held_out`, from one network's outputs for its batch."""
        known = [None if each is None else each[rows] for each in (self.labels, self.targets)]
        total = self.engine.core.batch_softmax(
            Z,
            self.groups[rows],
            known[0],
            known[1],
            n_anchors,
            n_anchors,
            _LOG_EPSILON,
            None,
        )
        return total / n_anchors

    def _losses(self, parameters: Array, rows: Indices, n_anchors: int, *options: Any) -> Array:
        shape = self.networks.columns, self.networks.n_hidden, self.networks.n_outputs
        data = self.X, self.networks.centre, self.groups, self.labels, self.targets
        arguments: tuple[Any, ...] = parameters, *shape, *data, rows, n_anchors, *options
        arguments += (self.engine.threads,)
        return np.asarray(self.engine.core.network_losses(*arguments) / n_anchors)


class NetworkFit(NamedTuple):
    networks: Networks
    #: The rows that each network did not see. Empty if nothing could be learned.
    held_out: list[Array]
    #: One for each gate.
    importances: Array
    result: Result


def check_networks_size(n_rows: int, n_features: int, shape: Shape, n_threads: int = 1) -> None:
    """Refuse networks that could not be trained in the memory that there is."""
    n_units, way_out = shape.n_hidden + shape.n_outputs, "Use fewer features, maps or units."
    size = n_features * n_units + shape.n_hidden * shape.n_outputs
    check_memory("The networks", (shape.n_maps, size), 36, way_out)
    n_batched = min(n_threads, shape.n_maps) * min(n_rows, _MAX_HELD_OUT_ROWS + _MAX_CANDIDATES)
    check_memory("The networks' batches", (n_batched, n_units + n_features), 16, way_out)
    check_memory("The maps' orders of the rows", (shape.n_maps, n_rows), 16, way_out)


def fit_networks(
    X: Array,
    columns: Indices,
    examples: Examples,
    shape: Shape,
    stopping: Stopping,
    random: np.random.Generator,
    engine: Engine,
    linear_features: Array | None = None,
) -> NetworkFit:
    """X is in float32, with features of about unit size. Those of a column are side by side.

    If any `linear_features` are collinear, the networks train on their whitened components too.
    """
    check_networks_size(len(X), X.shape[1], shape, engine.threads)
    axes, inputs = None, X
    if linear_features is not None:
        axes = whitening(X, linear_features, examples.distinct, examples.vectors)
    if axes is not None:
        inputs = np.hstack([X, ((X - X.mean(axis=0)) @ axes).astype(X.dtype)])
    gates = np.r_[columns, columns.max() + 1 + np.arange(inputs.shape[1] - X.shape[1])]
    sample = inputs[examples.distinct[sample_rows(len(examples.distinct))]].astype(np.float64)
    radius = float(np.sqrt(sample.var(axis=0).sum())) or 1.0
    networks = Networks.random(gates.astype(np.int32), sample.mean(axis=0), radius, shape, random)

    found = _folds(strata(examples.targets), examples, random)
    n_testable = sum(len(np.unique(examples.duplicate_ids[held])) for held in found)
    if n_testable < MIN_ROWS or np.ptp(examples.targets) == 0:
        result = Result(networks.parameters, [0.0], Stop.CONVERGED)
        networks = networks if axes is None else networks.absorbing(axes)
        importances = _untrained_importances(networks, X, examples, random, engine)
        return NetworkFit(networks, [], importances, result)

    held_out = [found[at % len(found)] for at in range(len(networks))]
    loss = NetworkLoss.of(networks, inputs, examples, engine)
    result, validation = _train(loss, examples, held_out, radius, stopping, random)
    networks = replace(networks, parameters=result.x)
    networks = networks if axes is None else networks.absorbing(axes)
    importances = permutation_importances(replace(loss, networks=networks, X=X), *validation)
    # A group that is alone in its class taught nothing about itself, so it is as good as unseen.
    held_out[0] = np.delete(np.arange(len(X)), np.concatenate([np.empty(0, int), *found[1:]]))
    return NetworkFit(networks, held_out, importances, result)


def _folds(strata: Array, examples: Examples, random: np.random.Generator) -> list[Array]:
    found = folds(strata, examples.groups, np.inf, n_folds=N_FOLDS, random=random)
    if len(found) < N_FOLDS and examples.given_groups is not None:  # too few groups to stratify
        return folds(0 * strata, examples.groups, np.inf, n_folds=N_FOLDS, random=random)
    return found


def _train(
    loss: NetworkLoss,
    examples: Examples,
    held_out: list[Array],
    radius: float,
    stopping: Stopping,
    random: np.random.Generator,
) -> tuple[Result, tuple[Indices, int]]:
    """Also returns the `_validation_rows` that it stopped by."""
    networks, X, engine, distinct = loss.networks, loss.X, loss.engine, examples.distinct
    batch_size, n_steps = _round_size(examples, len(distinct))
    weights = _with_rare_classes_raised(examples, batch_size)
    is_held_out = [np.isin(np.arange(len(X)), held) for held in held_out]
    streams = [batches(np.flatnonzero(~held), weights, batch_size, random) for held in is_held_out]
    validation_rows, n_anchors = _validation_rows(is_held_out, weights, random)

    optimiser = _optimiser(networks, radius, examples.task, memory=2 * n_steps)
    is_kept = random.random((batch_size + _MAX_DROPOUT_OFFSET, networks.n_hidden)) >= _DROPOUT
    dropout = (is_kept / (1 - _DROPOUT)).astype(X.dtype)
    gradient, stop = np.empty_like(networks.parameters), Stop.NOT_YET
    curve = [float(loss.held_out(networks.parameters, validation_rows, n_anchors).mean())]
    early = EarlyStopping(curve[0], networks.parameters, _LOSS_FLOOR)
    while not stop:
        for start in random.integers(_MAX_DROPOUT_OFFSET, size=n_steps):
            rows = np.array([next(stream) for stream in streams])
            loss.training(optimiser.parameters, rows, dropout[start : start + batch_size], gradient)
            optimiser.step(gradient, engine)
        # The networks stop together, since one fold's loss alone is too noisy to stop by.
        curve.append(float(loss.held_out(optimiser.average, validation_rows, n_anchors).mean()))
        stop = Stop.CALLBACK if stopping.on_step(optimiser.average, curve[-1]) else stop
        if early.has_stalled(curve[-1], optimiser.average.copy(), _PATIENCE):
            stop |= Stop.CONVERGED
        elif not stop and len(curve) > stopping.max_iter:
            stop = Stop.BUDGET
    return Result(early.best, curve, stop), (validation_rows, n_anchors)


def _untrained_importances(
    networks: Networks, X: Array, examples: Examples, random: np.random.Generator, engine: Engine
) -> Array:
    """Copies may pick each other here, since a vote among so few distinct rows is a look-up."""
    if np.ptp(examples.targets) == 0:
        return np.zeros(networks.columns.max() + 1)
    loss = NetworkLoss.of(
        networks, X, replace(examples, given_groups=np.arange(len(X), dtype=np.int32)), engine
    )
    halves = [random.permutation(len(X)) % 2 == 0 for _ in range(len(networks))]
    return permutation_importances(loss, *_validation_rows(halves, examples.weights, random))


def _round_size(examples: Examples, n_distinct: int) -> tuple[int, int]:
    """The rows in a batch and the steps in a round: about 4 √n and 0.45 √n.

    A batch that held most of the rows would let each class stay scattered in small clusters. The
    lower bounds keep small tables training, and the upper ones bound a round's time.
    """
    n_classes = 1 if examples.labels is None else len(np.unique(examples.labels))
    usual = min(4 * n_distinct**0.5, n_distinct / 12)
    batch_size = min(max(usual, 32, _MIN_ROWS_PER_CLASS * n_classes), n_distinct * 5 / 6, 768)
    return int(batch_size), int(np.clip(0.45 * n_distinct**0.5, 20, 128))


def _with_rare_classes_raised(examples: Examples, batch_size: int) -> Array:
    """The rows' weights, such that a batch has enough of each class for them to find each other."""
    if (labels := examples.labels) is None:
        return examples.weights
    shares = np.bincount(labels, examples.weights) / examples.weights.sum()
    least = min(_MIN_ROWS_PER_CLASS / batch_size, 1 / np.count_nonzero(shares))
    # At most half of a class's rows, since one that is drawn twice cannot pick itself.
    wanted = np.minimum(least, np.bincount(labels) / batch_size / 2)
    return np.asarray(examples.weights / shares[labels] * np.maximum(shares, wanted)[labels])


def _validation_rows(
    is_held_out: list[Array], weights: Array, random: np.random.Generator
) -> tuple[Indices, int]:
    """For each network, held-out rows and then training rows. Also the number of the former."""
    n_anchors = min(int(is_held_out[0].sum()), _MAX_HELD_OUT_ROWS)
    n_candidates = min(int((~is_held_out[0]).sum()), _MAX_CANDIDATES)

    def draw(is_chosen: Array, size: int) -> Array:
        return resample(np.flatnonzero(is_chosen), weights, size, random)

    rows = [np.r_[draw(held, n_anchors), draw(~held, n_candidates)] for held in is_held_out]
    return np.array(rows), n_anchors


def _optimiser(networks: Networks, radius: float, task: str, memory: int) -> AveragedAdam:
    """Each tensor's step is in proportion to the size of its entries."""
    rate, of_gates = _RATES[task]
    rates = rate * np.array([1 / radius, 1 / radius, 1, networks.n_hidden**-0.5, of_gates])
    decays = rate * _WEIGHT_DECAY * np.array([1, 1, 1, 1, 0])
    return AveragedAdam(networks.parameters, networks.ends, rates, decays, memory)


def permutation_importances(loss: NetworkLoss, validation_rows: Indices, n_held_out: int) -> Array:
    """Each column's share of the increase in the held-out loss when it is shuffled (Breiman, 2001).

    `validation_rows` are as in `NetworkLoss.held_out`, in a random order.
    """
    networks, engine = loss.networks, loss.engine
    n_anchors, n_columns = min(n_held_out, _SHUFFLED_ROWS), int(networks.columns.max()) + 1
    bounds = np.searchsorted(networks.columns, np.arange(n_columns + 1))
    increases = np.zeros(n_columns)
    for at, own in enumerate(validation_rows):
        rows = np.r_[own[:n_anchors], own[n_held_out:][:_SHUFFLED_CANDIDATES]]
        X, layers = loss.X[rows] - networks.centre, networks.layers(at)
        sums = product(X, layers.first, engine)
        Z = layers.outputs(sums.copy(), engine)
        before = loss.of_outputs(Z, rows, n_anchors)
        # Each anchor takes the cells of the next row, which is a random one.
        changes = X[1 : n_anchors + 1] - X[:n_anchors]
        for column in np.flatnonzero(np.diff(bounds)):
            features = slice(*bounds[column : column + 2])
            shuffled = changes[:, features] @ layers.first[features]
            shuffled += sums[:n_anchors]
            Z[:n_anchors] = layers.outputs(shuffled, engine)
            increases[column] += loss.of_outputs(Z, rows, n_anchors) - before
    increases = increases.clip(0)
    return np.asarray(increases / (increases.sum() or 1))

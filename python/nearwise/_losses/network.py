"""NCA's log loss, or MLKR's, of each of several networks on a batch of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearwise._engine import Engine
from nearwise._linalg.networks import Networks
from nearwise._supervision.amounts import standardised, winsorized
from nearwise._supervision.examples import Examples
from nearwise._typing import Array, Indices

#: Added to p before its logarithm, so that a wrong label stops pulling once it looks hopeless.
_LOG_FLOOR = 1e-3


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
        amounts = examples.amounts
        targets = None if amounts is None else standardised(winsorized(amounts)).astype(X.dtype)
        return cls(networks, X, examples.groups, examples.labels, targets, engine)

    def within(self, parameters: Array, rows: Indices, dropout: Array, gradient: Array) -> Array:
        """Each row of a batch picks among the others. `gradient` gets that of the sums."""
        return self._losses(parameters, rows, rows.shape[1], 0, dropout, _LOG_FLOOR, gradient)

    def held_out(self, parameters: Array, rows: Indices, n_anchors: int) -> Array:
        """The first rows of a batch pick among the rest."""
        return self._losses(parameters, rows, n_anchors, n_anchors, None, _LOG_FLOOR, None)

    def of_outputs(self, Z: Array, rows: Indices, n_anchors: int) -> float:
        """As `held_out`, from one network's outputs for its batch."""
        known = [None if each is None else each[rows] for each in (self.labels, self.targets)]
        total = self.engine.core.batch_softmax(
            Z, self.groups[rows], known[0], known[1], n_anchors, n_anchors, _LOG_FLOOR, None
        )
        return total / n_anchors

    def _losses(self, parameters: Array, rows: Indices, n_anchors: int, *options: Any) -> Array:
        shape = self.networks.columns, self.networks.n_hidden, self.networks.n_outputs
        data = self.X, self.networks.centre, self.groups, self.labels, self.targets
        arguments: tuple[Any, ...] = parameters, *shape, *data, rows, n_anchors, *options
        arguments += (self.engine.threads,)
        return np.asarray(self.engine.core.network_losses(*arguments) / n_anchors)

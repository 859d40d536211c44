"""A softmax vote on plain distances, and the choice of its constants on held-out rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearwise._typing import Array
from nearwise._validation.state import Field, saved

#: Rows that are this near are copies, whose embeddings differ only by rounding.
_SAME = 1e-3
_TEMPERATURES = 2 ** np.arange(-6, 3.1, 0.5)
_COPY_FACTORS = 4.0 ** np.arange(7)
_RESERVES = np.geomspace(1e-4, 0.1, 7)


class HeldOut(NamedTuple):
    """For each held-out row: its voters' distances, weights and outcomes, and its own weight.

    An outcome is the share of a voter's weight that has the row's class, or else its mean target
    less the row's. A voter at an infinite distance has no say.
    """

    distances: Array
    weights: Array
    outcomes: Array
    own_weights: Array


@saved(
    "CalibratedVote",
    temperature=Field(float, holds=lambda self: self.temperature >= 1e-30),
    copy_factor=Field(float, holds=lambda self: 0 < self.copy_factor <= 1e30),
    reserve=Field(float, holds=lambda self: 0 <= self.reserve < 1),
)
@dataclass
class CalibratedVote:
    #: A voter weighs exp(−distance / temperature).
    temperature: float
    #: A copy of the query weighs this much more. Training never shows a row its copies.
    copy_factor: float = 1.0
    #: The share that is split evenly among the classes, so that none has a probability of 0.
    reserve: float = 0.0

    def shares(self, distances: Array, weights: Array) -> Array:
        """Each query's voters' shares of the vote, in the precision of `distances`."""
        logits = (distances.min(axis=1, keepdims=True) - distances) / self.temperature
        shares = np.exp(np.maximum(logits, -60, out=logits), out=logits) * weights
        if self.copy_factor != 1:
            shares[distances < _SAME] *= self.copy_factor
        return np.asarray(np.divide(shares, shares.sum(axis=1, keepdims=True), out=shares))


def sharp_vote(distances: Array, n_classes: int) -> CalibratedVote:
    """For rows too few to choose by. `distances` are from each distinct row to its nearest."""
    gaps = distances[distances >= _SAME]
    temperature = float(np.median(gaps)) / 6 if len(gaps) > 0 else 1.0
    return CalibratedVote(temperature, 1.0, 0.02 if n_classes else 0.0)


def _loss(vote: CalibratedVote, voters: HeldOut, n_classes: int) -> float:
    """The log loss, or with no classes the squared error."""
    means = np.einsum("ij,ij->i", vote.shares(voters.distances, voters.weights), voters.outcomes)
    if n_classes:
        losses = -np.log((1 - vote.reserve) * means + vote.reserve / n_classes)
    else:
        losses = means**2
    return float(np.average(losses, weights=voters.own_weights))


def _best(
    vote: CalibratedVote, name: str, values: Array, voters: HeldOut, n_classes: int
) -> CalibratedVote:
    """Walk along `values` from the vote's own, for as long as the loss falls."""
    at = int(np.abs(np.log(values / getattr(vote, name))).argmin())
    least = _loss(vote, voters, n_classes)
    for step in (-1, 1):
        while 0 <= at + step < len(values):
            other = replace(vote, **{name: float(values[at + step])})
            if not (loss := _loss(other, voters, n_classes)) < least:
                break
            vote, least, at = other, loss, at + step
    return vote


def calibrate(voters: HeldOut, n_classes: int) -> CalibratedVote:
    """The temperature comes first, and without copies, since a new row may have none."""
    vote = CalibratedVote(1.0, 1.0, float(_RESERVES[3]) if n_classes else 0.0)
    is_copy = voters.distances < _SAME
    distances = np.where(is_copy, np.float32(np.inf), voters.distances)
    if (has_others := np.isfinite(distances).any(axis=1)).any():
        others = HeldOut(*(part[has_others] for part in voters._replace(distances=distances)))
        vote = _best(vote, "temperature", _TEMPERATURES, others, n_classes)
    if (has_copies := is_copy.any(axis=1)).any():
        copied = HeldOut(*(part[has_copies] for part in voters))
        vote = _best(vote, "copy_factor", _COPY_FACTORS, copied, n_classes)
    return _best(vote, "reserve", _RESERVES, voters, n_classes) if n_classes else vote

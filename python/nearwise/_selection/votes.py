"""Choosing how many neighbours vote, and how softly, from rows that a metric has not seen."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearwise._typing import Array

MAX_VOTERS = 50
_SIZES = (1, 3, 5, 8, 12, 20, 32)
#: Temperatures are tried at these multiples of the voters' `spread`.
_FACTORS = np.geomspace(1 / 128, 4, 19)


class HeldOutVoters(NamedTuple):
    """For each held-out row: its neighbours' similarities and classes, and its own class."""

    similarities: Array
    classes: Array
    own: Array


class HeldOutAmounts(NamedTuple):
    """For each held-out row: its neighbours' similarities, targets and weights, and its own."""

    similarities: Array
    targets: Array
    weights: Array
    own_targets: Array
    own_weights: Array


class Vote(NamedTuple):
    n_neighbors: int
    #: A neighbour weighs exp(similarity / temperature).
    temperature: float
    loss: float


def spread(similarities: Array) -> float:
    """The median fall from a row's first neighbour to its last, among rows that have one, or 1."""
    falls = similarities[:, 0].astype(np.float64) - similarities[:, -1]
    return float(np.median(falls[falls > 0])) if (falls > 0).any() else 1.0


def _loss(own: Array, rival: Array) -> float:
    """A smooth count of mistakes, from the votes for each row's class and for its best rival.

    Accuracy itself is too noisy to choose by. Log loss would choose a vote that is well calibrated
    but errs more, by a point of accuracy on average over few-shot sets.
    """
    doubt = rival**2 / (own**2 + rival**2)
    return float(np.mean(doubt + doubt**2))


def _candidates(
    similarities: Array, n_neighbors: int | None, temperature: float | None
) -> tuple[list[int], Array]:
    """The numbers of voters to try, and the temperatures."""
    depth = similarities.shape[1]
    sizes = [depth] if n_neighbors else [*(size for size in _SIZES if size < depth), depth]
    return sizes, spread(similarities) * _FACTORS if temperature is None else np.r_[temperature]


def _least_loss(votes: list[Vote]) -> Vote:
    # Where every vote is right the losses are all 0, and a middling one is the safest.
    least = min(vote.loss for vote in votes)
    best = [vote for vote in votes if vote.loss == least]
    return best[len(best) // 2]


def best_vote(
    voters: HeldOutVoters, n_neighbors: int | None = None, temperature: float | None = None
) -> Vote:
    """The one with the least loss, keeping what is given. A temperature may be infinite."""
    similarities, classes = voters.similarities[:, :n_neighbors], voters.classes[:, :n_neighbors]
    sizes, temperatures = _candidates(similarities, n_neighbors, temperature)
    n_classes = int(classes.max()) + 1
    # Only the classes among a row's neighbours get a tally.
    keys = np.arange(len(classes))[:, None] * n_classes + classes
    keys, tallies = np.unique(keys.ravel(), return_inverse=True)
    tallies, (rows, tallied) = tallies.reshape(classes.shape), np.divmod(keys, n_classes)
    starts, is_own = np.flatnonzero(np.diff(rows, prepend=-1)), tallied == voters.own[rows]
    falls = (similarities[:, :1] - similarities).astype(np.float64)

    votes = []
    for each in temperatures:
        weights, totals = np.exp(-np.minimum(falls / each, 100)), np.zeros(len(keys))
        for begin, end in pairwise([0, *sizes]):
            places, added = (part[:, begin:end].ravel() for part in (tallies, weights))
            totals += np.bincount(places, added, len(keys))
            own, rival = (np.maximum.reduceat(totals * kind, starts) for kind in (is_own, ~is_own))
            votes.append(Vote(n_neighbors or end, float(each), _loss(own, rival)))
    return _least_loss(votes)


def best_mean(
    voters: HeldOutAmounts, n_neighbors: int | None = None, temperature: float | None = None
) -> Vote:
    """As `best_vote`, for a weighted mean of the neighbours' targets, by its squared error."""
    similarities, targets, weights = (part[:, :n_neighbors] for part in voters[:3])
    sizes, temperatures = _candidates(similarities, n_neighbors, temperature)
    falls = (similarities[:, :1] - similarities).astype(np.float64)
    misses = targets - voters.own_targets[:, None]
    misses /= np.abs(misses).max() or 1  # or the squares of tiny amounts would all be 0

    votes, lasts = [], np.array(sizes) - 1
    for each in temperatures:
        shares = weights * np.exp(-np.minimum(falls / each, 100))
        errors = (shares * misses).cumsum(axis=1)[:, lasts] / shares.cumsum(axis=1)[:, lasts]
        losses = np.average(errors**2, axis=0, weights=voters.own_weights)
        for size, loss in zip(sizes, losses, strict=True):
            votes.append(Vote(n_neighbors or size, float(each), float(loss)))
    return _least_loss(votes)

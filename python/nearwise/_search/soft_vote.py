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


def best_vote(
    voters: HeldOutVoters, n_neighbors: int | None = None, temperature: float | None = None
) -> Vote:
    """The one with the least loss, keeping what is given. A temperature may be infinite."""
    similarities, classes = voters.similarities[:, :n_neighbors], voters.classes[:, :n_neighbors]
    depth, n_classes = classes.shape[1], int(classes.max()) + 1
    sizes = [depth] if n_neighbors else [*(size for size in _SIZES if size < depth), depth]
    temperatures = spread(similarities) * _FACTORS if temperature is None else [temperature]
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
    # Where every vote is right the losses are all 0, and a middling one is the safest.
    least = min(vote.loss for vote in votes)
    best = [vote for vote in votes if vote.loss == least]
    return best[len(best) // 2]

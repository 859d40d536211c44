"""How neighbours vote, and which rows get to vote where many are equally near."""

import numpy as np

from nearwise._base.arrays import row_blocks
from nearwise._base.memory import check_memory
from nearwise._linalg.points import row_dots
from nearwise._typing import Array, Indices, Points


def row_keys(X: Points, random: np.random.Generator) -> Array:
    """A random projection, which tells rows apart."""
    return row_dots(X, random.normal(size=X.shape[1]))


def voting_order(X: Points, labels: Indices) -> Array:
    """An order in which to index rows, since a search gives ties to the lower row.

    The first few of any equal rows hold the classes in proportion, by Sainte-Laguë's method, and
    other ties fall at random. The order in which the rows came plays no part.
    """
    random = np.random.default_rng(0)
    keys = row_keys(X, random)
    order = np.lexsort((labels, keys))
    starts = np.flatnonzero(np.r_[1, np.diff(keys[order]).astype(bool) | np.diff(labels[order])])
    counts = np.diff(starts, append=len(order))
    quotients = (np.arange(len(order)) - starts.repeat(counts) + 0.5) / counts.repeat(counts)
    shuffle = random.permutation(len(order))
    return np.asarray(order[shuffle[np.argsort(quotients[shuffle], kind="stable")]])


def _winners(labels: Array, weights: Array, n_classes: int) -> Array:
    queries, places = np.arange(len(labels)), np.arange(labels.size)
    # Only the classes among a query's neighbours get a tally.
    tallies = np.unique((queries[:, None] * n_classes + labels).ravel(), return_inverse=True)[1]
    totals = np.bincount(tallies, weights.ravel())
    last_votes = np.zeros(len(totals), np.intp)
    np.maximum.at(last_votes, tallies, places)
    # Each total stands at its class's last vote, and argmax takes the first of those that lead.
    standings = np.zeros(labels.shape)
    standings.flat[last_votes] = totals
    return np.asarray(labels[queries, standings.argmax(axis=1)])


def majority_vote(labels: Array, weights: Array, n_classes: int) -> Array:
    """Each query's class. `labels` and `weights` have a row for each, nearest neighbour first.

    A tie goes to the class that would lead if the farthest neighbours were dropped one by one,
    which is the first to have all its votes.
    """
    winners = np.empty(len(labels), np.intp)
    for block in row_blocks(*labels.shape):
        winners[block] = _winners(labels[block], weights[block], n_classes)
    return winners


def vote_fractions(labels: Array, weights: Array, n_classes: int) -> Array:
    """Each class's share of the vote. The winner of a tie is ahead by the least that it can be."""
    shape = len(labels), n_classes
    check_memory("The probabilities", shape, 8, "Use predict.")
    queries, shares = np.arange(len(labels)), np.zeros(shape)
    np.add.at(shares, (queries[:, None], labels), weights)
    shares /= shares.sum(axis=1, keepdims=True)
    is_tied = (shares == (most := shares.max(axis=1))[:, None]).sum(axis=1) > 1
    winners = majority_vote(labels[is_tied], weights[is_tied], n_classes)
    shares[is_tied, winners] = np.nextafter(most[is_tied], 1)
    return shares

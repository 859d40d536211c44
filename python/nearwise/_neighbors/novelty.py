"""How far a row lies from its neighbours, beside how far the training rows lie from theirs."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nearwise._data.pools import Pools
from nearwise._index.index import Index, find_neighbors, own_coordinates
from nearwise._index.neighbors import without_selves
from nearwise._linalg.points import sample_rows
from nearwise._selection.folds import folds
from nearwise._typing import Array

#: A row's remoteness is its mean distance to so many neighbours.
N_NEAREST = 3
#: So many training rows place the 99th percentile to a fifth of a point.
_N_ROWS = 3000
#: Groups are left out in so many folds, which thins the neighbours by a twentieth.
_N_FOLDS = 20
#: For the estimators whose fits hold no rows out. It is found at the first call.
_KNOWN: "WeakKeyDictionary[Pools, Array]" = WeakKeyDictionary()


def _mean(distances: Array) -> Array:
    return np.asarray(distances.sum(axis=1, dtype=np.float64) / max(distances.shape[1], 1))


def remoteness(index: Index, queries: Array, mask: Array | None = None) -> Array:
    count = N_NEAREST if mask is None else min(N_NEAREST, int(mask.sum()))
    return _mean(find_neighbors(index, queries, count, mask).distances)


def usual_remoteness(index: Index, pools: Any = None, groups: Array | None = None) -> Array:
    """That of some of its rows, each among the others, or among those of other groups.

    `groups` numbers the rows of positive weight in the `Pools` that the index's rows stand for.
    """
    if groups is None:
        rows = sample_rows(len(index), _N_ROWS)
        found = find_neighbors(index, own_coordinates(index, rows), N_NEAREST + 1)
        return _mean(without_selves(found.distances, found.rows, rows)[0])
    kept, parts = np.flatnonzero(pools.weights), []
    for rows in folds(0 * groups, groups, np.inf, n_folds=_N_FOLDS):
        _, origins, is_held = pools.split(kept[rows])
        held = origins[is_held][sample_rows(is_held.sum(), _N_ROWS // _N_FOLDS)]
        is_seen = np.bincount(origins, ~is_held) > 0
        parts.append(remoteness(index, own_coordinates(index, held), is_seen))
    return np.concatenate(parts)


def remembered_remoteness(index: Index, pools: Pools) -> Array:
    if (usual := _KNOWN.get(pools)) is None:
        usual = _KNOWN[pools] = usual_remoteness(index)[:, None]
    return usual


def shares_nearer(usual: Array, own: Array) -> Array:
    """Each has a column for each space. A row is as remote as its highest rank in any of them."""
    ordered = np.sort(usual.T)
    theirs, ours = (
        np.max([*map(np.searchsorted, ordered, each.T)], axis=0) for each in (usual, own)
    )
    return np.asarray(np.searchsorted(np.sort(theirs), ours) / len(usual))

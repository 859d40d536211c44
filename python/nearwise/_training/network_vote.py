"""Chooses the vote that goes with trained networks, each judged on the rows that it held out."""

from dataclasses import replace

import numpy as np

from nearwise._engine import Engine
from nearwise._linalg.points import evenly_spaced
from nearwise._search.calibrated_vote import CalibratedVote, HeldOut, calibrate, sharp_vote
from nearwise._search.neighbors import nearest
from nearwise._search.pools import Pools
from nearwise._supervision.amounts import standardised, winsorized
from nearwise._supervision.examples import N_FOLDS, Examples
from nearwise._typing import Array

#: So many rows in all are plenty for choosing three constants.
_HELD_OUT_ROWS = 2400
#: The joined maps err less than one does, so their vote takes a lower temperature.
_SHARPENING = 0.8


def choose_vote(
    Z: Array, n_maps: int, folds: Array | None, examples: Examples, k: int, engine: Engine
) -> CalibratedVote:
    """For `k` voters. Z is the joined embedding of `examples.distinct`."""
    n_classes = 0 if examples.labels is None else len(np.unique(examples.labels))
    if folds is None:
        squares = nearest(Z, Z[evenly_spaced(len(Z))], 2, engine)[0]
        return sharp_vote(np.sqrt(squares[:, -1]), n_classes)

    targets = examples.targets if n_classes else standardised(winsorized(examples.targets))
    pools, parts = Pools.of_groups(examples.groups, targets, examples.weights.clip(1e-10)), []
    for at, outputs in enumerate(np.split(Z, n_maps, axis=1)[:N_FOLDS]):
        held = np.flatnonzero(folds == at)
        held = held[evenly_spaced(len(held), _HELD_OUT_ROWS // min(n_maps, N_FOLDS))]
        points, own = outputs * np.float32(n_maps**0.5), examples.groups[held]
        squares, found = nearest(points, points[own], k + 1, engine)
        parts.append(_held_out(pools, held, squares, found, found == own[:, None], n_classes))
    vote = calibrate(HeldOut(*map(np.concatenate, zip(*parts, strict=True))), n_classes)
    return replace(vote, temperature=vote.temperature * (_SHARPENING if n_maps > 1 else 1))


def _held_out(
    pools: Pools, rows: Array, squares: Array, found: Array, is_own: Array, n_classes: int
) -> HeldOut:
    """Each of the rows is taken out of its own pool, and its copies are left to vote."""
    targets, totals = pools.targets[rows, None], pools.totals[found]
    own = is_own * pools.weights[rows, None]
    if n_classes:
        sums = pools.class_shares[found, targets.astype(np.intp)].toarray() * totals - own
    else:
        sums = (pools.means[found] - targets) * totals
    # What is left of a pool of one, or beside a far heavier row, is rounding.
    votes = totals - own > 1e-9 * totals
    weights = np.where(votes, totals - own, totals)
    outcomes = (sums / weights).clip(0 if n_classes else -np.inf)
    parts = np.where(votes, np.sqrt(squares), np.inf), weights, outcomes, pools.weights[rows]
    return HeldOut(*(part.astype(np.float32) for part in parts))

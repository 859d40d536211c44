"""Chooses the vote that goes with trained networks, each judged on the rows that it held out."""

from dataclasses import replace

import numpy as np

from nearwise._engine import Engine
from nearwise._linalg.points import evenly_spaced
from nearwise._search.calibrated_vote import CalibratedVote, HeldOut, calibrate, sharp_vote
from nearwise._search.neighbors import nearest, without_selves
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
    """For `k` voters. Z is the joined embedding of the training rows."""
    n_classes = 0 if examples.labels is None else len(np.unique(examples.labels))
    if folds is None:
        distinct = Z[examples.distinct]
        squares = nearest(distinct, distinct[evenly_spaced(len(distinct))], 2, engine)[0]
        return sharp_vote(np.sqrt(squares[:, -1]), n_classes)

    targets = examples.targets if n_classes else standardised(winsorized(examples.targets))
    weights, parts = examples.weights.clip(1e-10).astype(np.float32), []
    for at, outputs in enumerate(np.split(Z, n_maps, axis=1)[:N_FOLDS]):
        held = np.flatnonzero(folds == at)
        held = held[evenly_spaced(len(held), _HELD_OUT_ROWS // min(n_maps, N_FOLDS))]
        own = outputs * np.float32(n_maps**0.5)
        squares, rows = without_selves(*nearest(own, own[held], k + 1, engine), held)
        outcomes = (np.equal if n_classes else np.subtract)(targets[rows], targets[held, None])
        distances = np.sqrt(squares, dtype=np.float32)
        parts.append((distances, weights[rows], outcomes.astype(np.float32), weights[held]))
    vote = calibrate(HeldOut(*map(np.concatenate, zip(*parts, strict=True))), n_classes)
    return replace(vote, temperature=vote.temperature * (_SHARPENING if n_maps > 1 else 1))

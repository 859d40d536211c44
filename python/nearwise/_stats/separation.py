"""Tells when whitening costs more than it gains, by stretching directions that hold only noise."""

from dataclasses import replace

import numpy as np

from nearwise._stats.moments import SufficientStats
from nearwise._stats.shrinkage import Shrinkage
from nearwise._typing import Array

#: The fractions of the whitening that are tried.
_KEPT = np.array([1, 0.3, 0.1, 0])
#: Whitening is what was asked for, so less of it must do better by this much, where W is known.
_MARGIN = 0.1


def for_whitening(W: Array, T: Array, shrinkage: Shrinkage, stats: SufficientStats) -> Shrinkage:
    """The same, unless drawing W further would part the groups clearly better.

    The measure is the d′ of squared distances, between new Gaussian pairs that match and others.
    W is about the groups' own means. Its traces are corrected as in generalised cross-validation.
    """
    dof, kept = stats.degrees_of_freedom, (1 - shrinkage.within) * _KEPT
    within, axes = np.linalg.eigh(W)
    total = np.einsum("ij,ij->j", T @ axes, axes)
    weights = 1 / (
        np.outer(kept, within) + (1 - kept[:, None]) * within.sum() / shrinkage.n_features
    )
    traces, squares = weights @ within, weights**2 @ within**2
    inflation = 1 / (1 - kept * traces / dof).clip(1 / dof)
    signal = weights @ total - traces * (1 + inflation * stats.n_groups / dof)
    noise = inflation**2 * np.sqrt(np.maximum(squares - traces**2 / dof, squares / dof))
    separation = signal / noise
    if separation.max() <= (1 + _MARGIN * kept[0]) * max(separation[0], 0):
        return shrinkage
    return replace(shrinkage, within=float(1 - kept[separation.argmax()]))

"""The prior: a plain metric that a fit starts from, and stays near where the data say little."""

from typing import NamedTuple

import numpy as np

from nearwise._linalg.eigen import descending_eigh, in_coordinates
from nearwise._linalg.products import congruent, matmul
from nearwise._search.neighbors import Neighborhoods
from nearwise._supervision.labels import Labels
from nearwise._training.rows import neighborhoods, project
from nearwise._training.training_set import TrainingSet
from nearwise._typing import Array

#: From this many rows for each feature, the rows alone determine a map.
ENOUGH_ROWS_PER_FEATURE = 4
#: With this many rows the pull to the prior is twice as stiff.
_FEW_ROWS = 40
#: As NCA starts, the tenth neighbour is typically this much farther than the first, squared.
_START_GAP = 3.0
#: Whitening is fitted to the labels, so it must raise the purity by this much to be chosen.
_WHITENING_HANDICAP = 0.01


class Candidate(NamedTuple):
    """A map of the whitened coordinates, and the pilot rows' neighbourhoods under it."""

    A: Array
    near: Neighborhoods

    @classmethod
    def tried(cls, A: Array, data: TrainingSet) -> "Candidate":
        return cls(A, neighborhoods(project(data.whitened, A), data.pilot_labels))


def scarcity(labels: Labels) -> float:
    """How much stiffer the pull to the prior is, for the lack of rows. With many it nears 1."""
    return 1 + (_FEW_ROWS / len(labels)) ** 2


def diagonal_scarcity(labels: Labels, std: Array) -> float:
    """The same for a diagonal map, which can memorise the rows if it has a weight for each."""
    return scarcity(labels) + min(1, int(np.count_nonzero(std)) / len(labels)) ** 2


def start_size(near: Neighborhoods, variance: float) -> float:
    """The factor that gives each row a handful of likely neighbours under NCA.

    The rows' total variance serves where their neighbours are all equally far.
    """
    return float(np.sqrt(_START_GAP / (near.gap or variance)))


def plain_metrics(data: TrainingSet) -> tuple[Candidate, Candidate]:
    """Euclidean distance on the raw features, and on the standardised ones."""
    scales = (data.raw_scale, data.basis.inverse_std)
    raw, standardised = (Candidate.tried(data.basis.principal_map(s), data) for s in scales)
    return raw, standardised


def is_clearly_purer(challenger: Neighborhoods, plain: Neighborhoods) -> bool:
    """The fewer the rows, the more evidence it takes to leave the features as they were given."""
    return challenger.lead_over(plain) > min(2, 20 / np.sqrt(len(plain)))


def choose_plain_metric(data: TrainingSet) -> tuple[Candidate, Array]:
    """Return the better of `plain_metrics`, and the features' scale under it."""
    raw, standardised = plain_metrics(data)
    if is_clearly_purer(standardised.near, raw.near):
        return standardised, data.basis.inverse_std
    return raw, data.raw_scale


def whitened_if_purer(plain: Candidate, data: TrainingSet) -> Candidate:
    """A plain metric, or the same with the variation within classes whitened halfway."""
    variances, directions = descending_eigh(congruent(plain.A, data.within_classes))
    if variances[0] <= 0:
        return plain
    ridge = (min(1, 1 / data.rows_per_feature) ** 2 + 1e-4) * variances.mean()
    A = matmul(directions, plain.A) / (variances.clip(0) + ridge)[:, None] ** 0.25
    whitened = Candidate.tried(A / np.linalg.norm(A), data)
    return whitened if whitened.near.purity > plain.near.purity + _WHITENING_HANDICAP else plain


def leading_axes(prior: Array, count: int) -> Array:
    """The prior's principal axes, as a map with so many rows."""
    return prior if count == len(prior) else descending_eigh(prior @ prior.T)[1][:count] @ prior


def aligned(prior: Array, A: Array) -> Array:
    """The prior rotated, and cut to A's number of rows, to lie nearest A (Procrustes)."""
    if A is prior:
        return prior
    left, _, right = np.linalg.svd(in_coordinates(A, prior), full_matrices=False)
    return np.asarray(left @ right @ prior)


def precondition(prior: Array, scatter: Array, weight: float, ridge: float) -> tuple[Array, Array]:
    """Return the P that whitens a scatter plus `weight` times the prior's own norm.

    Also return that norm's diagonal matrix in P's coordinates. `ridge` is relative to the scatter.
    """
    variances, directions = descending_eigh(congruent(prior, scatter))
    curvature = variances.clip(0) + ridge * max(variances.mean(), 1e-2 / len(prior)) + weight
    return matmul(directions, prior) / np.sqrt(curvature)[:, None], 1 / curvature

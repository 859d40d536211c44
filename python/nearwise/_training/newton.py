"""Newton's method for a convex loss of some distances, plus the LogDet divergence from a prior.

It minimises tr M − log det M − n + loss(δᵀMδ) over the positive n × n matrices M = AᵀA. Each step
is taken in the coordinates Aδ, where M is the identity and the divergence's Hessian is too, so
that neither the features' scales nor M's condition slow it.
"""

from collections.abc import Iterator

import numpy as np

from nearwise._linalg.differences import Differences
from nearwise._linalg.eigen import descending_eigh
from nearwise._linalg.products import congruent, matmul
from nearwise._losses.common import Derivatives, DistanceLoss
from nearwise._typing import Array

#: Conjugate gradients end at a step that adds less than this to the decrease that they predict.
_FORCING, _MAX_CG_STEPS = 0.02, 100
_SUFFICIENT_DECREASE, _MAX_HALVINGS = 1e-4, 40
#: A smaller relative change in the loss cannot be told from rounding.
_RESOLUTION = 1e-14
#: The products of conjugate gradients would overflow from a larger loss.
_MAX_LOSS = 1e60


def _direction(gradient: Array, here: Differences, derivatives: Derivatives) -> Array:
    """Solve Newton's equations roughly, by preconditioned conjugate gradients.

    They stop by the decrease that is predicted (Nash and Sofer, 1990), which SciPy's cannot. A
    test of the residual would heed only the stiffest directions.
    """
    # If the δ were Gaussian, the Hessian would be diagonal in this scatter's eigenbasis.
    strengths, axes = descending_eigh(here.scatter(derivatives.stiffness))
    strengths = strengths.clip(0)
    curvature = 1 + 2 * np.outer(strengths, strengths / (strengths.sum() or 1))

    step, search, residual = np.zeros_like(gradient), np.zeros_like(gradient), -gradient
    last_size, decrease = np.inf, 0.0
    for count in range(1, _MAX_CG_STEPS + 1):
        scaled = congruent(axes.T, congruent(axes, residual) / curvature)
        if not (size := float(np.vdot(residual, scaled))) > 0:
            break
        search = scaled + (size / last_size) * search
        image = search + here.scatter(derivatives.times(here.forms(search)))
        length, last_size = size / float(np.vdot(search, image)), size
        step, residual = step + length * search, residual - length * image
        decrease += length * size
        if length * size * count**0.5 < _FORCING * decrease:
            break
    return step


def _start_scale(differences: Differences, loss: DistanceLoss) -> float:
    """The best multiple of the identity up to 1, within a factor of 2.

    Features in large units put the optimum far under the prior, and Newton's steps there are short.
    """

    def value(scale: float) -> float:
        divergence = differences.width * (scale - np.log(scale) - 1)
        return float(divergence + loss(scale * differences.distances))

    scale, best = 1.0, value(1)
    if not best < _MAX_LOSS:
        raise ValueError(
            "Under this prior the loss would overflow; rescale X, or use prior='auto'."
        )
    while (halved := value(scale / 2)) < best:
        scale, best = scale / 2, halved
    return scale


def newton_steps(here: Differences, loss: DistanceLoss) -> Iterator[tuple[Array, float]]:
    """Yield A and its value, while each is lower than the last."""

    def total(A: Array, log_det: float, mapped: Differences) -> float:
        return float(np.vdot(A, A) - log_det - len(A) + loss(mapped.distances))

    scale = _start_scale(here, loss)
    A, log_det = np.sqrt(scale) * np.eye(here.width), here.width * np.log(scale)
    here = here.mapped(A) if scale < 1 else here
    value = total(A, log_det, here)
    while True:
        yield A, value
        derivatives = loss.derivatives(here.distances)
        gradient = matmul(A, A.T) - np.eye(len(A)) + here.scatter(derivatives.slopes)
        direction = _direction(gradient, here, derivatives)
        slope, (rates, axes) = np.vdot(gradient, direction), descending_eigh(direction)
        for size in 0.5 ** np.arange(_MAX_HALVINGS):
            if not -size * slope > _RESOLUTION * value:
                return
            # An axis shrinks by division, which keeps M positive, and is exact for a linear loss.
            factors = (1 + size * abs(rates)) ** np.sign(rates)
            change = np.sqrt(factors)[:, None] * axes
            there, next_A = here.mapped(change), matmul(change, A)
            next_log_det = log_det + np.log(factors).sum()
            reached = total(next_A, next_log_det, there)
            if reached < value + _SUFFICIENT_DECREASE * size * slope:
                break
        else:
            return
        here, A, log_det, value = there, next_A, next_log_det, reached

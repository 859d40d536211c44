"""Newton's method for a convex loss of some distances, plus the LogDet divergence from a prior.

It minimises tr M − log det M − n + loss(δᵀMδ) over the positive n × n matrices M = AᵀA. Each step
is taken in the coordinates Aδ, where M is the identity and the divergence's Hessian is too, so
that neither the features' scales nor M's condition slow it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from nearwise._learner import LearnedMap
from nearwise._linalg.algebra import congruent, descending_eigh, matmul
from nearwise._linalg.differences import Differences
from nearwise._linear.prior_space import PriorSpace
from nearwise._linear.tuples import TupleFit
from nearwise._optim.descent import follow
from nearwise._optim.stopping import Result
from nearwise._typing import Array

#: Conjugate gradients end at a step that adds less than this to the decrease that they predict.
_CG_TOLERANCE, _MAX_CG_STEPS = 0.02, 100
_SUFFICIENT_DECREASE, _MAX_HALVINGS = 1e-4, 40
#: A step takes at most this fraction off M along any axis, and so keeps it positive.
_MAX_SHRINKING = 0.9
#: A smaller relative change in the loss cannot be told from rounding.
_RESOLUTION = 1e-14
#: The products of conjugate gradients would overflow from a larger loss.
_MAX_LOSS = 1e60
#: The first stage weighs the loss down to this much for each dimension, and each later one weighs
#: it so many times more. A stage ends at this squared decrement for each dimension.
_FIRST_LOSS, _GROWTH, _STAGE_DECREMENT, _MAX_STAGE_STEPS = 10, 10, 0.1, 50


class Derivatives(NamedTuple):
    """A loss's, in the distances. The Hessian is never formed, as its entries could overflow."""

    slopes: Array
    #: The Hessian's diagonal times the distances, and its product with a change in them.
    stiffness: Array
    times: Callable[[Array], Array]


class DistanceLoss(Protocol):
    """A convex loss of the squared distances of listed pairs."""

    def __call__(self, distances: Array) -> float: ...

    def derivatives(self, distances: Array) -> Derivatives: ...


def _direction(
    gradient: Array, here: Differences, derivatives: Derivatives, weight: float
) -> Array:
    """Solve Newton's equations roughly, by preconditioned conjugate gradients.

    They stop by the decrease that is predicted (Nash and Sofer, 1990), which SciPy's cannot. A
    test of the residual would heed only the stiffest directions.
    """
    # If the δ were Gaussian, the Hessian would be diagonal in this scatter's eigenbasis.
    strengths, axes = descending_eigh(here.scatter(derivatives.stiffness))
    strengths = weight * strengths.clip(0)
    curvature = 1 + 2 * np.outer(strengths, strengths / (strengths.sum() or 1))

    step, search, residual = np.zeros_like(gradient), np.zeros_like(gradient), -gradient
    last_size, decrease = np.inf, 0.0
    for count in range(1, _MAX_CG_STEPS + 1):
        scaled = congruent(axes.T, congruent(axes, residual) / curvature)
        if not (size := float(np.vdot(residual, scaled))) > 0:
            break
        search = scaled + (size / last_size) * search
        image = search + weight * here.scatter(derivatives.times(here.forms(search)))
        length, last_size = size / float(np.vdot(search, image)), size
        step, residual = step + length * search, residual - length * image
        decrease += length * size
        if length * size * count**0.5 < _CG_TOLERANCE * decrease:
            break
    return step


class _Point(NamedTuple):
    A: Array
    log_det: float
    #: The pairs, as Aδ.
    mapped: Differences

    def value(self, loss: DistanceLoss, weight: float) -> float:
        divergence = np.vdot(self.A, self.A) - self.log_det - len(self.A)
        return float(divergence + weight * loss(self.mapped.distances))

    def stretched(self, factors: Array, axes: Array) -> "_Point":
        change, log_det = np.sqrt(factors)[:, None] * axes, self.log_det + np.log(factors).sum()
        return _Point(matmul(change, self.A), log_det, self.mapped.mapped(change))


def _step(here: _Point, loss: DistanceLoss, weight: float) -> tuple[_Point, float]:
    """With the loss times `weight`: a lower point, and the squared Newton decrement, or else 0."""
    value, derivatives = here.value(loss, weight), loss.derivatives(here.mapped.distances)
    gradient = matmul(here.A, here.A.T) - np.eye(len(here.A))
    gradient += weight * here.mapped.scatter(derivatives.slopes)
    direction = _direction(gradient, here.mapped, derivatives, weight)
    decrement, (rates, axes) = -float(np.vdot(gradient, direction)), descending_eigh(direction)
    longest = _MAX_SHRINKING / max(-rates[-1], _MAX_SHRINKING)
    for size in longest * 0.5 ** np.arange(_MAX_HALVINGS):
        if not size * decrement > _RESOLUTION * value:
            break
        there = here.stretched(1 + size * rates, axes)
        if there.value(loss, weight) < value - _SUFFICIENT_DECREASE * size * decrement:
            return there, decrement
    return here, 0


def _start(differences: Differences, loss: DistanceLoss) -> _Point:
    """A point near the optimum, reached as in a barrier method, by raising the loss's weight.

    A loss that outweighs the divergence would drive M against the singular matrices at once, and
    Newton's steps jam there.
    """
    here, width = _Point(np.eye(differences.width), 0, differences), differences.width
    if not (at_prior := loss(differences.distances)) < _MAX_LOSS:
        raise ValueError(
            "Under this prior the loss would overflow; rescale X, or use prior='auto'."
        )
    weight = _FIRST_LOSS * width / (at_prior or 1)
    while weight < 1 and at_prior > 0:
        for _ in range(_MAX_STAGE_STEPS):
            here, decrement = _step(here, loss, weight)
            if decrement < _STAGE_DECREMENT * width:
                break
        weight *= _GROWTH
    return here


def newton_steps(differences: Differences, loss: DistanceLoss) -> Iterator[tuple[Array, float]]:
    """Yield A and its value, while each is lower than the last."""
    here, decrement = _start(differences, loss), np.inf
    while decrement > 0:
        yield here.A, here.value(loss, 1)
        here, decrement = _step(here, loss, 1)


def minimize_logdet(
    space: PriorSpace, differences: Differences, loss: DistanceLoss, fit: TupleFit
) -> tuple[LearnedMap, Result]:
    # Outside the pairs' span the optimum is the prior.
    span = differences.span()

    def to_map(A: Array) -> Array:
        return A if span is None else np.eye(space.width) + congruent(span.T, A - np.eye(len(A)))

    steps = newton_steps(differences if span is None else differences.mapped(span), loss)
    result = follow(steps, replace(fit.stopping_rule(space, to_map), patience=1))
    return space.learned(space.components(to_map(result.x), fit.n_components)), result

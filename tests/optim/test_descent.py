"""The optimisers say where they ended, by what path, and why."""

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from nearwise._optim.descent import Approximation, minimize, minimize_on_working_sets
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Stop, Stopping

START = np.array([-1.2, 1.0])


def rosenbrock(x):
    return 1 + rosen(x), rosen_der(x)


def descend(objective, stopping, nonsmooth=False, start=START):
    return minimize(objective, start, stopping, QuasiNewton(len(start), nonsmooth=nonsmooth))


def test_the_result_has_the_point_and_the_curve():
    result = descend(rosenbrock, Stopping(200, 1e-9))
    assert result.stop is Stop.CONVERGED
    np.testing.assert_allclose(result.x, 1, atol=1e-3)
    assert (result.curve[0], result.curve[-1]) == (rosenbrock(START)[0], rosenbrock(result.x)[0])
    assert (np.diff(result.curve) <= 0).all()


def test_the_limit_and_the_callback_are_told_apart():
    limited = descend(rosenbrock, Stopping(4, 0))
    assert (limited.stop, limited.n_iter) == (Stop.MAX_ITER, 4)
    stopped = descend(rosenbrock, Stopping(4, 0, on_step=lambda x, loss: loss <= limited.curve[2]))
    assert (stopped.stop, stopped.curve) == (Stop.CALLBACK, limited.curve[:3])


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: (1 + x @ x, -2 * x),
        lambda x: (1.0, x),
        lambda x: (1 + x @ x, np.full(2, np.nan)),
    ],
    ids=["wrong sign", "plateau", "nan"],
)
def test_a_failed_line_search_is_not_convergence(objective):
    def far_from_zero(x):
        return objective(x - 10)

    assert descend(far_from_zero, Stopping(50, 1e-6)).stop is Stop.LINE_SEARCH


def test_a_kink_that_no_step_can_leave_is_convergence():
    def cone(x):
        return 1 + abs(x - 3).sum(), np.where(x >= 3, 1.0, -1.0)

    result = descend(cone, Stopping(200, 0, patience=200), nonsmooth=True)
    assert result.stop is Stop.CONVERGED
    np.testing.assert_allclose(result.x, 3, atol=1e-6)


def test_a_descent_follows_a_kink_that_its_gradient_would_cross():
    def bowl(x):
        return x @ x / 2, x

    def valley(x):
        return 10 * abs(x[0]) + (x[1] - 3) ** 2, np.array([np.copysign(10, x[0]), 2 * (x[1] - 3)])

    optimiser = QuasiNewton(2, nonsmooth=True)
    # As when LMNN's working set changes, the curvature so far is another objective's.
    minimize(bowl, np.ones(2), Stopping(1, 0), optimiser)
    result = minimize(valley, np.array([0.0, 1.0]), Stopping(100, 0), optimiser)
    np.testing.assert_allclose(result.x, [0, 3], atol=1e-4)


class NoisyBowl:
    """Each working set sees the optimum, at 10, with an error of its own."""

    def __init__(self, noise):
        self.noise, self.n_listed = noise, 0

    def __call__(self, x, working_set):
        offset = (x - 10 - np.mean(working_set, axis=0)) * np.linspace(0.3, 1, len(x))
        return 50 + offset @ offset, 2 * offset * np.linspace(0.3, 1, len(x))

    def working_set(self, x, previous=None, draw=0):
        self.n_listed += 1
        return [self.noise * np.random.default_rng(draw).normal(size=len(x))]

    def union(self, first, second):
        return first + second


@pytest.mark.parametrize("noise", [0, 0.1, 1])
def test_an_approximate_descent_ends_at_the_noise_and_lists_only_as_often_as_that_needs(noise):
    loss, optimiser = NoisyBowl(noise), QuasiNewton(50, nonsmooth=False)
    result = minimize_on_working_sets(
        loss, loss, np.ones(50), Stopping(500, 1e-9), optimiser, Approximation(0.02, 1e-4, 4)
    )
    assert result.stop is Stop.CONVERGED
    assert np.std(result.x - 10) < 0.05 + 1.3 * noise
    assert loss.n_listed <= (4 if noise < 1 else 10)


def test_rounds_that_go_too_far_are_not_taken_for_convergence():
    class TooFlat(NoisyBowl):
        """A set is right where it is made, but has only a third of the curvature."""

        def __call__(self, x, working_set):
            value, gradient = super().__call__(x, [0])
            lost = [super(TooFlat, self).__call__(x - at + 10, [0]) for at in working_set]
            values, gradients = zip(*lost, strict=True)
            return value - (np.mean(values) - 50) * 2 / 3, gradient - np.mean(gradients, 0) * 2 / 3

        def working_set(self, x, previous=None, draw=0):
            return [x]

    loss, optimiser = TooFlat(0), QuasiNewton(5, nonsmooth=False)
    result = minimize_on_working_sets(
        loss, loss, np.full(5, 1.0), Stopping(200, 0), optimiser, Approximation(0.02, 1e-4, 8)
    )
    assert loss(result.x, [result.x])[0] < 50 * 1.04

"""The optimisers say where they ended, by what path, and why."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from nearwise._optim.descent import minimize, minimize_on_samples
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


def on_samples(rate, stopping):
    """Twelve rounds, each of which goes this fraction of the way to its own noisy optimum."""
    random = np.random.default_rng(0)

    def step(optimum, x, rule):
        end = x + rate * (optimum - x)
        curve = np.linspace(((x - optimum) ** 2).sum(), ((end - optimum) ** 2).sum(), 7)
        return descend(rosenbrock, rule)._replace(x=end, curve=list(curve[: 1 + rule.max_iter]))

    samples = SimpleNamespace(n_rounds=12, draw=lambda: 10 + random.normal(size=50))
    return minimize_on_samples(step, samples, np.zeros(50), stopping)


def test_a_sampled_descent_converges_only_if_its_rounds_stop_drifting():
    settled, drifting = on_samples(1, Stopping(100, 1e-6)), on_samples(0.05, Stopping(100, 1e-6))
    assert (settled.stop, settled.n_iter) == (Stop.CONVERGED, 72)
    assert (drifting.stop, drifting.n_iter) == (Stop.MAX_ROUNDS, 72)
    # The mean of six optima is nearer to the true one than any is, at 1.
    assert np.std(settled.x - 10) < 0.6


def test_max_iter_counts_the_steps_of_all_rounds():
    result = on_samples(1, Stopping(20, 1e-6))
    assert (result.stop, result.n_iter) == (Stop.MAX_ITER, 20)

"""The optimisers say where they ended, by what path, and why."""

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from nearwise._optim.descent import BatchSchedule, minimize
from nearwise._optim.quasi_newton import QuasiNewton
from nearwise._optim.stopping import Result, Stop, Stopping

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


def on_samples(rate, stopping):
    """Twelve batches, each of which goes this fraction of the way to its own noisy optimum."""
    random = np.random.default_rng(0)
    schedule = BatchSchedule(12, Result(np.zeros(50)), stopping)
    for x, rule in schedule:
        optimum = 10 + random.normal(size=50)
        end = x + rate * (optimum - x)
        losses = (((point - optimum) ** 2).sum() for point in (x, end))
        schedule.record(Result(end, list(np.linspace(*losses, 1 + rule.max_iter)), Stop.MAX_ITER))
    return schedule.result


def test_a_sampled_descent_converges_only_if_its_batches_stop_drifting():
    settled, drifting = on_samples(1, Stopping(100, 1e-6)), on_samples(0.05, Stopping(100, 1e-6))
    assert (settled.stop, settled.n_iter) == (Stop.CONVERGED, 72)
    assert (drifting.stop, drifting.n_iter) == (Stop.BUDGET, 72)
    # The mean of six optima is nearer to the true one than any is, at 1.
    assert np.std(settled.x - 10) < 0.6


def test_one_parameter_that_moves_the_same_way_by_chance_is_not_drifting():
    schedule = BatchSchedule(6, Result(np.zeros(1)), Stopping(100, 0))
    for x, _ in schedule:
        schedule.record(Result(x + 1, [2.0, 1.0], Stop.MAX_ITER))
    assert schedule.result.stop is Stop.CONVERGED


def test_max_iter_counts_the_steps_of_all_batches():
    result = on_samples(1, Stopping(20, 1e-6))
    assert (result.stop, result.n_iter) == (Stop.MAX_ITER, 20)

"""ITML, LSML, SDML and SCML reach the optimum that a general solver finds for each paper."""

import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from sklearn.covariance import graphical_lasso

import nearwise as nw
from helpers import assert_close, blobs

X, Y = blobs(40, 3, separation=1)
PRIOR = np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 0.5]])
priors = pytest.mark.parametrize("prior", ["identity", PRIOR], ids=["identity", "array"])
# With few rows the pairs share them, and take the other route through the code.
sharing = pytest.mark.parametrize("n_rows", [9, 40])


def drawn(n_rows, count, size):
    random = np.random.default_rng(1)
    rows = np.array([random.choice(n_rows, size, replace=False) for _ in range(count)])
    return rows.T, random.uniform(0.2, 2, count)


def as_matrix(prior):
    return np.eye(3) if isinstance(prior, str) else prior


def squared(M, first, second):
    return np.einsum("ij,jk,ik->i", X[first] - X[second], M, X[first] - X[second])


def divergence(M, prior):
    ratio = M @ np.linalg.inv(as_matrix(prior))
    return np.trace(ratio) - np.linalg.slogdet(ratio)[1] - len(M)


def metric(flat):
    return flat[:9].reshape(3, 3).T @ flat[:9].reshape(3, 3)


@priors
@sharing
@pytest.mark.parametrize("gamma", [0.1, 5])
def test_itml(prior, n_rows, gamma):
    (a, b), weights = drawn(n_rows, 24, 2)
    signs = np.where(Y[a] == Y[b], 1, -1)
    bounds = np.where(signs > 0, 1.0, 6.0)

    def loss(flat):
        slack = gamma * weights @ (np.exp(flat[9:]) - flat[9:] - 1)
        return divergence(metric(flat), prior) + slack

    def room(flat):
        return signs * (bounds * np.exp(flat[9:]) - squared(metric(flat), a, b))

    start, options = np.r_[np.eye(3).ravel(), 0 * bounds], {"ftol": 1e-12, "maxiter": 500}
    best = minimize(loss, start, constraints={"type": "ineq", "fun": room}, options=options)
    model = nw.ITML(gamma=gamma, bounds=(1, 6), prior=prior)
    model.fit_pairs(X[a], X[b], signs, sample_weight=weights)
    assert model.loss_curve_[-1] == pytest.approx(best.fun, rel=1e-6)
    assert_close(model.get_mahalanobis_matrix(), metric(best.x), 1e-3)


def test_itml_with_no_slack_meets_bounds_that_can_be_met():
    A = np.array([[1.0, 0.2], [1.2, -0.1], [0.1, 1.0], [-0.2, 0.9]])
    model = nw.ITML(gamma=np.inf, bounds=(0.5, 4), prior="identity").fit_pairs(
        A, 0 * A, [1, 1, 0, 0]
    )
    distances = -model.paired_similarity(A, 0 * A)
    assert distances[:2].max() == pytest.approx(0.5, rel=1e-4)
    assert distances[2:].min() == pytest.approx(4, rel=1e-4)


@priors
@sharing
@pytest.mark.parametrize("gamma", [1, 100])
def test_lsml(prior, n_rows, gamma):
    (a, b, c, d), weights = drawn(n_rows, 30, 4)

    def loss(flat):
        residuals = np.sqrt(squared(metric(flat), a, b)) - np.sqrt(squared(metric(flat), c, d))
        mean = np.average(residuals.clip(0) ** 2, weights=weights)
        return divergence(metric(flat), prior) + gamma * mean

    best = minimize(loss, np.eye(3).ravel(), jac="3-point")
    model = nw.LSML(gamma=gamma, prior=prior)
    model.fit_quadruplets(X[a], X[b], X[c], X[d], sample_weight=weights)
    assert model.loss_curve_[-1] == pytest.approx(best.fun, rel=1e-6)
    assert_close(model.get_mahalanobis_matrix(), metric(best.x), 1e-3)


@priors
@pytest.mark.parametrize("sparsity", [0, 0.02, 0.4])
def test_sdml(prior, sparsity):
    (a, b), weights = drawn(40, 24, 2)
    signs, differences = np.where(Y[a] == Y[b], 1, -1), X[a] - X[b]
    scatter = (differences.T * signs * weights) @ differences
    # There is an optimum only if P is positive. The inverse priors' eigenvalues are over 0.4.
    balance = 0.3 / np.linalg.norm(scatter, 2)
    P = np.linalg.inv(as_matrix(prior)) + balance * scatter
    best = graphical_lasso(P, sparsity, tol=1e-10, enet_tol=1e-12)[1]
    model = nw.SDML(balance=balance, sparsity=sparsity, prior=prior, tol=1e-12)
    M = model.fit_pairs(X[a], X[b], signs, sample_weight=weights).get_mahalanobis_matrix()
    assert_close(M, best, 1e-5)
    np.testing.assert_array_equal(abs(M) < 1e-8, best == 0)
    pairs = balance * (signs * weights) @ squared(M, a, b)
    penalty = sparsity * (abs(M).sum() - np.trace(M))
    assert model.loss_curve_[-1] == pytest.approx(divergence(M, prior) + pairs + penalty)


@sharing
@pytest.mark.parametrize("beta", [1e-5, 0.02])
def test_scml(n_rows, beta):
    (a, p, n), weights = drawn(n_rows, 60, 3)
    # Most triplets agree with a hidden metric, and some do not.
    is_turned = (squared(PRIOR, a, p) > squared(PRIOR, a, n)) != (np.arange(60) % 10 == 0)
    p, n = np.where(is_turned, [n, p], [p, n])
    basis = np.random.default_rng(2).normal(size=(12, 3))
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    excess = ((X[a] - X[p]) @ basis.T) ** 2 - ((X[a] - X[n]) @ basis.T) ** 2
    costs = np.r_[np.full(12, beta), weights / weights.sum()]
    best = linprog(costs, np.hstack([excess, -np.eye(60)]), np.full(60, -1))

    for options, tolerance in ({}, 2e-2), ({"tol": 1e-6}, 1e-4):
        model = nw.SCML(beta=beta, basis=basis, **options)
        M = model.fit_triplets(X[a], X[p], X[n], sample_weight=weights).get_mahalanobis_matrix()
        hinge = np.average((1 + squared(M, a, p) - squared(M, a, n)).clip(0), weights=weights)
        assert hinge + beta * np.trace(M) == pytest.approx(best.fun, rel=tolerance)
        assert model.loss_curve_[-1] >= hinge + beta * np.trace(M) - 1e-12


@pytest.mark.parametrize("gamma", [100, np.inf])
def test_itml_does_not_jam_where_the_pairs_far_outweigh_the_prior(gamma, wine):
    """At the optimum the gradient, which is M₀⁻¹ − M⁻¹ + Σ slope δδᵀ, is 0."""
    a, b = np.random.default_rng(0).permutation(np.arange(600) % 178).reshape(2, -1)
    rows, is_similar = wine[0], wine[1][a] == wine[1][b]
    model = nw.ITML(gamma=gamma, bounds=(30, 900), prior="identity")
    L = model.fit_pairs(rows[a], rows[b], is_similar).components_
    Z, bounds = (rows[a] - rows[b]) @ L.T, np.where(is_similar, 30, 900)
    distances = (Z**2).sum(axis=1).clip(1e-300)
    slopes = ((distances > bounds) == is_similar) * (1 / bounds - 1 / distances)
    gradient = L @ L.T - np.eye(13) + model.gamma_ * (Z.T * slopes) @ Z
    # Convexity bounds the gain that is left by these, in the coordinates where M is the identity.
    assert np.linalg.eigvalsh(gradient)[0] > -1
    assert abs(np.trace(gradient)) < 1e-4 * model.loss_curve_[-1]

"""Coding similarity and FLD against the paper's formulas and theorems."""

import numpy as np
import pytest
import scipy.linalg
from scipy.stats import multivariate_normal

import nearwise as nw
from helpers import assert_close


def draw_pairs(noise, n_pairs=3000, signal=(3, 1.5, 0.7, 0.2), seed=0):
    random = np.random.default_rng(seed)
    sources = random.normal(size=(n_pairs, len(signal))) * signal
    # A Gaussian matrix can be so near singular that the densities lose half their digits.
    left, lengths, right = np.linalg.svd(random.normal(size=(len(signal),) * 2))
    mixing = left * lengths.clip(0.3) @ right
    return [5 + (sources + noise * random.normal(size=sources.shape)) @ mixing for _ in "AB"]


def paper_moments(A, B):
    mean = (A + B).mean(axis=0) / 2
    A, B = A - mean, B - mean
    return mean, (A.T @ A + B.T @ B) / (2 * len(A)), (A.T @ B + B.T @ A) / (2 * len(A))


def log_ratio(X, Y, A, B):
    mean, T, C = paper_moments(A, B)
    joint = multivariate_normal(np.tile(mean, 2), np.block([[T, C], [C, T]]))
    single = multivariate_normal(mean, T)
    return joint.logpdf(np.hstack([X, Y])) - single.logpdf(X) - single.logpdf(Y)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_it_is_the_log_ratio_of_gaussian_densities_and_symmetric(backend):
    A, B = draw_pairs(1, 40, signal=(3, 1, 0, 0, 0, 0, 0, 0))
    # One feature is negatively correlated, by more than chance or shrinkage can hide.
    B[:, -1] = 10 - A[:, -1] + B[:, -1] / 4
    model = nw.CodingSimilarity(shrinkage=0, backend=backend).fit_pairs(A, B)
    assert model.correlations_.min() < 0
    assert_close(model.paired_similarity(A, B[::-1]), log_ratio(A, B[::-1], A, B), 1e-10)
    assert_close(np.diag(model.similarity(A, B)), log_ratio(A, B, A, B), 1e-10)
    assert_close(model.similarity(A, B), model.similarity(B, A).T, 1e-10)
    assert nw.CodingSimilarity().fit_pairs(A, B).correlations_.min() == 0


def test_theorem_1_fishers_projection_has_the_widest_margin():
    A, B = draw_pairs(1)

    def margin(P):
        """The mean similarity of matching pairs less that of all pairs, after a projection."""
        first, second = A @ P.T, B @ P.T
        model = nw.CodingSimilarity(shrinkage=0).fit_pairs(first, second)
        sample = slice(0, 600)
        matching = model.paired_similarity(first, second).mean()
        return matching - model.similarity(first[sample], second[sample]).mean()

    fisher = nw.ConstraintFLD(2, weighted=False, shrinkage=0).fit_pairs(A, B).components_
    random = np.random.default_rng(1)
    rivals = [random.normal(size=(2, 4)) for _ in range(15)]
    rivals += [fisher + 0.3 * abs(fisher).max() * random.normal(size=(2, 4)) for _ in range(15)]
    assert margin(fisher) > max(map(margin, rivals))

    reduced = nw.CodingSimilarity(2, shrinkage=0).fit_pairs(A, B)
    projected = [part @ fisher.T for part in (A, B[::-1], A, B)]
    assert_close(reduced.paired_similarity(A, B[::-1]), log_ratio(*projected), 1e-9)


def test_theorem_2_tight_pairs_give_rcas_metric():
    departures = []
    for noise in (1e-1, 1e-2, 1e-3):
        A, B = draw_pairs(noise, signal=(1, 1, 1))
        model = nw.CodingSimilarity(shrinkage=0).fit_pairs(A, B)
        X, Y = A[:50], B[50:100]
        algorithm_1 = 2 * model.paired_similarity(X, Y) + np.log(1 - model.correlations_**2).sum()
        rca = nw.RCA(shrinkage=0).fit_pairs(A, B).paired_similarity(X, Y)
        departures.append(abs(algorithm_1 / (rca / 4) - 1).max())
    assert departures[0] > 30 * departures[1] > 900 * departures[2]
    assert departures[2] < 1e-3


def test_fld_solves_the_generalised_eigenproblem():
    A, B = draw_pairs(1)
    mean, T, C = paper_moments(A, B)
    rho, vectors = scipy.linalg.eigh(C, T)
    rho, vectors = rho[:-4:-1], vectors.T[:-4:-1]
    plain, weighted = (
        nw.ConstraintFLD(3, weighted=flag, shrinkage=0).fit_pairs(A, B) for flag in (False, True)
    )
    assert_close(plain.correlations_, rho, 1e-10)
    assert_close(abs(plain.components_), abs(vectors), 1e-9)
    assert_close(weighted.components_, plain.components_ * np.sqrt(rho / (1 - rho))[:, None], 1e-9)
    coding = nw.CodingSimilarity(3, shrinkage=0).fit_pairs(A, B)
    assert_close(coding.transform(A), (A - mean) @ weighted.components_.T, 1e-9)


def test_pairs_that_say_nothing_get_a_warning():
    A = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.warns(UserWarning, match="no more alike"):
        nw.CodingSimilarity().fit_pairs(A, -A)

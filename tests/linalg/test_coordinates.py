"""Every form of `Coordinates` gives the distances, and the gradient, of the plain formula."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import pdist

from helpers import assert_close
from nearwise._engine import Engine
from nearwise._linalg.coordinates import coordinates
from nearwise._linalg.points import sampled_median


@pytest.mark.parametrize("is_diagonal", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n_features", [7, 300])
def test_project_and_backproject(n_features, form, is_diagonal):
    random = np.random.default_rng(0)
    X = random.normal(size=(20, n_features)) * (random.random((20, n_features)) < 0.6)
    centre = sampled_median(X)
    shapes = [n_features] * 2 if is_diagonal else [(5, n_features), (3, 5)]
    basis, A = (random.uniform(0.5, 2, shape) for shape in shapes)
    U = (X - centre) * basis if is_diagonal else (X - centre) @ basis.T
    wanted = U * A if is_diagonal else U @ A.T

    operator = coordinates(form(X), centre, basis, np.float64, Engine("native", 1))
    Z = operator.project(A)
    assert_close(pdist(Z), pdist(wanted), 1e-12)
    # The gradient of tr(Zᵀ W Z) / 2, which no rotation of Z changes.
    W = np.cov(random.normal(size=(20, 30)))
    gradient = (W @ wanted * U).sum(axis=0) if is_diagonal else (W @ wanted).T @ U
    assert_close(operator.backproject(W @ Z), gradient, 1e-10)

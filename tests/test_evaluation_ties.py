"""The order of the rows must not decide the measures where rows are equal."""

import numpy as np
import pytest
from sklearn.metrics import auc

from nearwise import evaluation


@pytest.mark.parametrize("step", [1, -1])
def test_equal_rows_score_as_chance(step):
    X, y = np.zeros((100, 2)), np.repeat([0, 1], [20, 80])[::step]
    assert evaluation.neighbor_purity(X, y, 10)[-1] == pytest.approx(0.2**2 + 0.8**2, abs=0.02)
    assert auc(*evaluation.retrieval_roc(X, y, X[:1], [0])) == pytest.approx(0.5, abs=0.02)

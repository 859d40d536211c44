from unittest.mock import Mock

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from helpers import assert_close, blobs
from nearwise import _core


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_an_energy_is_what_the_query_would_add_to_the_loss(backend):
    X, y = blobs(66, 3, separation=1)
    X, Q, y = X[:60], X[60:], y[:60]
    learner = nw.LMNN(n_neighbors=2, push_weight=0.5, dtype="float64", backend=backend)
    rule = nw.EnergyClassifier(learner).fit(X, y)
    L, targets = rule.learner_.components_, rule.learner_.targets_

    def added(query, label):
        distances = np.where(y == label, cdist([L @ query], X @ L.T)[0], np.inf)
        joined = np.vstack([X, query]), [*y, label], np.vstack([targets, distances.argsort()[:2]])
        after = nw.reference.lmnn_objective(L, *joined, 0.5)[0]
        return after - nw.reference.lmnn_objective(L, X, y, targets, 0.5)[0]

    energies = np.array([[added(query, label) for label in range(3)] for query in Q])
    assert_close(rule.decision_function(Q), -energies, 1e-9)
    np.testing.assert_array_equal(rule.predict(Q), energies.argmin(axis=1))


def test_a_pipeline_serves_and_the_labels_are_kept(wine):
    X, y = wine[0], np.array(["a", "b", "c"])[wine[1]]
    rule = nw.EnergyClassifier(make_pipeline(StandardScaler(), nw.LMNN())).fit(X[::2], y[::2])
    assert (rule.predict(X[1::2]) == y[1::2]).mean() > 0.93


def test_only_lmnn_has_the_loss(iris):
    with pytest.raises(TypeError, match="must be an LMNN"):
        nw.EnergyClassifier(nw.NCA()).fit(*iris)


def test_the_rule_is_built_once_for_each_fit(monkeypatch):
    X, y = blobs(60, 3, separation=5)
    monkeypatch.setattr(_core, "energy_rule", build := Mock(wraps=_core.energy_rule))
    model = nw.EnergyClassifier()
    for labels in (y, (y + 1) % 3):
        model.fit(X, labels)
        assert [model.predict(row[None])[0] for row in X[:5]] == labels[:5].tolist()
    assert build.call_count == 2

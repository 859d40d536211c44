"""The estimators keep scikit-learn's conventions."""

import dataclasses
import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearwise as nw
from helpers import ESTIMATORS, LEARNERS, assert_close, brisk, learners_with

MAHALANOBIS = [Learner for Learner in LEARNERS if hasattr(Learner, "get_metric")]
OTHERS = [
    nw.NCA(diagonal=True),
    nw.EnergyClassifier(),
    nw.LocalLMNN(),
    nw.MMC(diagonal=True),
    nw.KNeighborsTransformer(),
    nw.KNeighborsTransformer("cosine", mode="connectivity"),
    nw.KNNClassifier(),
    nw.KNNClassifier(nw.NCA(), weights="softmax"),
    nw.KNNClassifier("cosine", n_neighbors="auto", weights="auto"),
    nw.KNNClassifier(nw.RCA(), n_neighbors="auto", weights="auto"),
]


def unsuited_checks(estimator):
    if not isinstance(estimator, nw.KNNClassifier):
        return {}
    copies = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    if estimator.n_neighbors == "auto":
        return {} if estimator.learner == "cosine" else dict.fromkeys(copies, "RCA has no weights")
    return {
        **dict.fromkeys(copies, "a row of weight 2 is one neighbour, and two copies are two"),
        "check_class_weight_classifiers": "no weight helps a class that has no neighbour of three",
    }


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:Similar rows are no more alike")
@pytest.mark.filterwarnings("ignore:The rows all point nearly")
@pytest.mark.filterwarnings("ignore:X has under 20 distinct rows")
@parametrize_with_checks([*map(brisk, LEARNERS), *OTHERS], expected_failed_checks=unsuited_checks)
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("Learner", LEARNERS)
def test_grid_search_over_a_pipeline(Learner, wine):
    pipeline = make_pipeline(StandardScaler(), brisk(Learner), KNeighborsClassifier(3))
    grid = {f"{Learner.__name__.lower()}__n_components": [1, 3]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(*wine)
    assert search.best_estimator_[:2].transform(wine[0]).shape == (
        178,
        *search.best_params_.values(),
    )
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("Learner", MAHALANOBIS)
def test_every_view_of_the_metric_agrees(Learner, iris):
    X, y = iris
    model = Learner(3).fit(X, y)
    Z = X @ model.components_.T
    squared = cdist(Z, Z, "sqeuclidean")
    assert_close(model.transform(X), Z, 1e-13)
    assert_close(model.similarity(X), -squared, 1e-12)
    assert not np.diag(model.similarity(X)).any()
    assert_close(model.paired_similarity(X, X[::-1]), -np.diag(squared[:, ::-1]), 1e-12)
    assert_close(model.pair_distance(X.reshape(75, 2, 4)) ** 2, np.diag(squared, 1)[::2], 1e-12)
    assert_close(cdist(model.embed(X, "query"), model.embed(X, "item")) ** 2, squared, 1e-12)
    difference = X[0] - X[99]
    assert difference @ model.get_mahalanobis_matrix() @ difference == pytest.approx(squared[0, 99])

    distance = pickle.loads(pickle.dumps(model.get_metric()))
    assert distance(X[0], X[99]) ** 2 == pytest.approx(distance(X[0], X[99], squared=True))
    assert distance(X[0], X[99], squared=True) == pytest.approx(squared[0, 99])


@pytest.mark.parametrize("Learner", learners_with("diagonal"))
def test_sparse_output_suits_estimators_that_need_32_bit_indices(Learner, iris):
    X, y = iris
    model = Learner(diagonal=True).fit(X, y)
    Z = model.transform(csr_array(X))
    assert isinstance(Z, csr_array)
    assert Z.indices.dtype == Z.indptr.dtype == np.int32
    assert_close(Z.toarray(), model.transform(X), 1e-14)
    assert DecisionTreeClassifier(random_state=0).fit(Z, y).score(Z, y) > 0.9


def test_no_estimator_is_a_dataclass_which_dask_would_hash_by_its_parameters_alone():
    drop_ins = [getattr(nw.metric_learn, name) for name in nw.metric_learn.__all__]
    assert list(filter(dataclasses.is_dataclass, ESTIMATORS + drop_ins)) == []

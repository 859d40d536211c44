"""What all seventeen classes have in common."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from drop_in.cases import CLASSES, ON_POINTS, PAIRS, ROWS, SIGNS, X, fit, lesson, make, y
from nearwise import metric_learn as ml
from nearwise.metric_learn.exceptions import PreprocessorError


def test_there_are_seventeen():
    assert len(CLASSES) == 17


@pytest.mark.parametrize("kind", CLASSES)
def test_every_method_tells_of_one_metric(kind):
    model = pickle.loads(pickle.dumps(fit(kind)))
    assert (model.components_.shape, model.n_features_in_) == ((4, 4), 4)
    differences = X[PAIRS[:, 0]] - X[PAIRS[:, 1]]
    expected = np.sqrt(np.sum(differences @ model.get_mahalanobis_matrix() * differences, axis=1))
    mapped, metric = model.transform(X), pickle.loads(pickle.dumps(model.get_metric()))
    with pytest.warns(FutureWarning, match="pair_distance"):
        by_old_name = model.score_pairs(X[PAIRS])
    for found in (
        by_old_name,
        model.pair_distance(X[PAIRS].tolist()),
        -model.pair_score(X[PAIRS]),
        np.linalg.norm(mapped[PAIRS[:, 0]] - mapped[PAIRS[:, 1]], axis=1),
        [metric(*pair, squared=True) ** 0.5 for pair in X[PAIRS]],
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert expected[SIGNS > 0].mean() < expected[SIGNS < 0].mean()
    assert clone(model).get_params() == make(kind).get_params()


@pytest.mark.parametrize("kind", CLASSES)
def test_ids_teach_what_their_points_do(kind):
    np.testing.assert_array_equal(fit(kind, preprocessor=X).components_, fit(kind).components_)


@pytest.mark.parametrize("source", [X, X.tolist(), pd.DataFrame(X), csr_matrix(X), X.__getitem__])
def test_each_kind_of_preprocessor_takes_ids_and_points(source):
    model, plain = fit(ml.MMC, preprocessor=source), fit(ml.MMC)
    for pairs, points in (PAIRS.tolist(), [3, 1]), (X[PAIRS], X[[3, 1]]):
        np.testing.assert_allclose(model.pair_distance(pairs), plain.pair_distance(X[PAIRS]))
        np.testing.assert_allclose(model.transform(points), plain.transform(X[[3, 1]]))
    with pytest.raises(PreprocessorError, match="IndexError"):
        model.pair_distance([[0, 90]])


def test_ids_may_be_names():
    model = ml.MMC(preprocessor=lambda names: [X[int(name[3:])] for name in names])
    model.fit([[f"row{a}", f"row{b}"] for a, b in PAIRS], SIGNS)
    np.testing.assert_array_equal(model.components_, fit(ml.MMC).components_)


def test_a_bad_preprocessor_is_named():
    with pytest.raises(ValueError, match="preprocessor must be"):
        fit(ml.NCA, preprocessor=3)
    with pytest.raises(ValueError, match="one point for each id"):
        fit(ml.MMC, preprocessor=lambda ids: X[:2])


@pytest.mark.parametrize("kind", CLASSES)
def test_bad_input_is_refused_and_leaves_no_fit(kind):
    (ids, *labels), model = lesson(kind), make(kind)
    for points, message in (ids, "need a preprocessor"), (X[ids] * np.nan, "NaN"):
        with pytest.raises(ValueError, match=message):
            model.fit(points, *labels)
    if labels and kind is not ml.Covariance:
        with pytest.raises(ValueError, match="inconsistent numbers"):
            model.fit(X[ids], labels[0][1:])
    assert vars(model) == vars(make(kind))
    for call in model.get_metric, model.get_mahalanobis_matrix, lambda: model.transform(X):
        with pytest.raises(NotFittedError):
            call()


def test_later_input_must_match_the_fit():
    model = fit(ml.Covariance)
    np.testing.assert_allclose(model.transform(csr_matrix(X)), model.transform(X), atol=1e-12)
    with pytest.raises(ValueError, match="expecting 4 features"):
        model.transform(X[:, :3])
    with pytest.raises(ValueError, match=r"shape \(n_pairs, 2, n_features\)"):
        model.pair_distance(X[PAIRS[:, [0, 1, 1]]])


@pytest.mark.parametrize("kind", ON_POINTS)
def test_in_a_pipeline(kind):
    pipeline = make_pipeline(make(kind, preprocessor=X), KNeighborsClassifier(3))
    assert cross_val_score(pipeline, ROWS, y, cv=2, error_score="raise").mean() > 0.6


def test_in_a_grid_search():
    pipeline = make_pipeline(ml.LFDA(), KNeighborsClassifier(3))
    search = GridSearchCV(pipeline, {"lfda__n_components": [1, 2]}, cv=2).fit(X, y)
    assert len(search.best_estimator_[0].components_) == search.best_params_["lfda__n_components"]


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        (ml.LMNN, "k", "n_neighbors"),
        (ml.RCA_Supervised, "num_chunks", "n_chunks"),
        *[(kind, "convergence_threshold", "tol") for kind in (ml.ITML, ml.MMC, ml.MMC_Supervised)],
        *[
            (kind, "num_constraints", "n_constraints")
            for kind in (ml.ITML_Supervised, ml.LSML_Supervised, ml.SDML_Supervised)
        ],
    ],
)
def test_an_old_name_sets_the_new_one(kind, old, new):
    for made in lambda: kind(**{old: 7}), lambda: kind().set_params(**{old: 7}):
        with pytest.warns(FutureWarning, match=new):
            model = made()
        assert clone(pickle.loads(pickle.dumps(model))).get_params()[new] == 7

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm, sem
from sklearn.metrics import auc, f1_score, ndcg_score, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity

import nearwise as nw
from helpers import blobs, questions
from nearwise import datasets, evaluation


def test_purity_equals_the_dense_calculation():
    X, y = blobs(150, 4)
    model = nw.CodingSimilarity().fit(X, y)
    dense = model.similarity(X) - np.diag(np.full(150, np.inf))
    matches = y[np.argsort(-dense, axis=1)] == y[:, None]
    wanted = [matches[:, :k].mean() for k in range(1, 21)]
    np.testing.assert_allclose(evaluation.neighbor_purity(X, y, 20, metric=model), wanted)


def test_roc_by_hand():
    X, y = [[0], [1], [2], [3]], list("abab")
    false, true = evaluation.retrieval_roc(X, y, [[-1], [-1], [9]], list("aza"))
    np.testing.assert_allclose(true, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(false, [0, 0.25, 0.5, 0.75, 1])
    false, true = evaluation.retrieval_roc([[0], [1], [5], [6]], list("aabb"))
    assert (false.tolist(), true.tolist()) == ([0, 0, 0.5, 1], [0, 1, 1, 1])


def test_one_querys_area_is_scikit_learns():
    X, y = blobs(200, 3, separation=0.5)
    curve = evaluation.retrieval_roc(X[1:], y[1:], X[:1], y[:1])
    assert auc(*curve) == pytest.approx(roc_auc_score(y[1:] == y[0], -((X[1:] - X[0]) ** 2).sum(1)))


def test_pairwise_f_equals_the_score_over_listed_pairs():
    classes, clusters = np.random.default_rng(0).integers(4, size=(2, 60))
    first, second = np.array(list(itertools.combinations(range(60), 2))).T
    wanted = f1_score(classes[first] == classes[second], clusters[first] == clusters[second])
    assert evaluation.pairwise_f_score(classes, clusters) == pytest.approx(wanted)
    assert evaluation.pairwise_f_score(np.arange(10**6) % 2, np.arange(10**6) % 2) == 1


def test_equal_error_rate():
    same = np.arange(40_000) % 2
    scores = 2 * same + np.random.default_rng(0).normal(size=len(same))
    assert evaluation.equal_error_rate(same, scores) == pytest.approx(norm.cdf(-1), abs=0.005)
    assert evaluation.equal_error_rate([1, -1], [3, 2]) == 0
    assert evaluation.equal_error_rate([1, 0], [2, 2]) == 0.5
    with pytest.raises(ValueError, match="both"):
        evaluation.equal_error_rate([1, 1], [2, 3])


def test_the_synthetic_sets():
    shapes = {}
    for name, make in datasets.SYNTHETIC.items():
        X, y = make(random_state=1)
        shapes[name] = (*X.shape, len(set(y)))
        np.testing.assert_array_equal(X, make(random_state=1)[0])
        assert not np.array_equal(X, make(random_state=2)[0])
    assert list(shapes.values()) == [(400, 2, 4), (400, 5, 4), (600, 2, 30), (400, 2, 4)]
    X, y = datasets.make_rings(noise=0)
    np.testing.assert_allclose(np.linalg.norm(X, axis=1), 1 + y)
    X, y = datasets.make_gaussian_classes(20_000, n_features=3, noise=0.5)
    assert np.trace(nw.kernels.chunklet_covariance(X, y)) / 3 == pytest.approx(0.25, rel=0.05)


@pytest.mark.parametrize("none", [-1, None, np.nan])
def test_rows_in_no_group_match_nothing_and_ask_nothing(none):
    X, y = [[0], [1], [10], [13], [11], [30], [31]], [5, 5, 1, 1, none, none, none]
    assert evaluation.neighbor_purity(X, y, 1) == 0.5
    alone = [0, 0, 1, 1, 2, 3, 4]
    np.testing.assert_allclose(evaluation.retrieval_roc(X, y), evaluation.retrieval_roc(X, alone))
    np.testing.assert_allclose(
        evaluation.retrieval_roc(X, y, [[12], [29]], [1, none]),
        evaluation.retrieval_roc(X, alone, [[12]], [1]),
    )
    assert evaluation.pairwise_f_score(y, alone) == evaluation.pairwise_f_score(alone, y) == 1
    with pytest.raises(ValueError, match="no group"):
        evaluation.neighbor_purity(X, [none] * 7, 1)


def test_signs_are_two_classes():
    X, y = blobs(40, 2, n_classes=2)
    signs = 2 * y - 1
    assert evaluation.neighbor_purity(X, signs, 1) == evaluation.neighbor_purity(X, y, 1)
    assert evaluation.pairwise_f_score(signs, y) == 1
    np.testing.assert_array_equal(
        evaluation.retrieval_roc(X, signs, X[:1], [-1]), evaluation.retrieval_roc(X, y, X[:1], [0])
    )


def test_dates_name_one_class_in_any_unit():
    X, days = [[0], [1], [5], [6]], np.array([0, 0, 1, 1], "M8[D]")
    assert auc(*evaluation.retrieval_roc(X, days, X, days.astype("M8[ns]"))) == 1


@pytest.mark.parametrize("hold", [pd.Series, pl.Series, lambda y: np.ma.array(y, mask=np.isnat(y))])
def test_so_they_do_beside_a_missing_one(hold):
    X, y = np.arange(12.0)[:, None], np.arange(12) // 4
    asked = y.astype("M8[D]").astype("M8[ns]")
    asked[0] = np.datetime64("NaT", "ns")
    found = evaluation.retrieval_roc(X, y.astype("M8[D]"), X, hold(asked))
    np.testing.assert_array_equal(found, evaluation.retrieval_roc(X, y, X[1:], y[1:]))


@pytest.mark.parametrize("k", [1, 10, 999])
def test_retrieval_scores_are_scikit_learns_and_the_definitions(k):
    Q, items, pairs = questions(80, 150)
    more = np.random.default_rng(0).integers([60, 150], size=(300, 2))
    pairs = np.vstack([pairs[:70], more])
    truth, scores = np.zeros((70, 150)), cosine_similarity(Q[:70], items)
    truth[tuple(pairs.T)] = 1
    ranked = np.take_along_axis(truth, np.argsort(-scores), 1)[:, :k]
    wanted = {
        "ndcg": [ndcg_score([t], [s], k=k) for t, s in zip(truth, scores, strict=True)],
        "recall": ranked.sum(axis=1) / truth.sum(axis=1),
        "mrr": ranked.any(axis=1) / (ranked.argmax(axis=1) + 1),
    }
    found = nw.evaluation.retrieval_scores(Q, items, pairs, metric="cosine", k=k)
    assert found["n_queries"] == 70
    for name, values in wanted.items():
        assert found[name] == pytest.approx(np.mean(values))
        assert found[f"{name}_se"] == pytest.approx(sem(values))


@pytest.mark.parametrize("k", [1, 5, 60])
@pytest.mark.parametrize("seed", range(3))
def test_graded_ndcg_is_scikit_learns(k, seed):
    random = np.random.default_rng(seed)
    queries, items = random.normal(size=(30, 4)), random.normal(size=(40, 4))
    grades = random.integers(4, size=(30, 40)) * (random.random((30, 40)) < 0.1)
    pairs = random.permutation(np.argwhere(grades | (random.random((30, 40)) < 0.1)))
    pairs, judged = np.vstack([pairs, pairs[:9]]), grades.any(axis=1)
    found = nw.evaluation.retrieval_scores(
        queries, items, pairs, grades=grades[tuple(pairs.T)], k=k
    )
    scores = -((queries[:, None] - items) ** 2).sum(axis=2)
    assert found["ndcg"] == pytest.approx(ndcg_score(grades[judged], scores[judged], k=k))
    plain = nw.evaluation.retrieval_scores(queries, items, np.argwhere(grades), k=k)
    assert all(found[name] == plain[name] for name in ("recall", "mrr", "n_queries"))


@pytest.mark.parametrize(
    ("grades", "message"),
    [
        ([1, 2, 3], r"\(0, 1\) has two grades"),
        ([0, 0, 0], "Every grade is 0"),
        ([1, -1, 1], "grades is -1"),
        ([1], "grades"),
    ],
)
def test_wrong_grades_are_named(grades, message):
    with pytest.raises(ValueError, match=message):
        nw.evaluation.retrieval_scores(
            np.eye(2), np.eye(2), [(0, 1), (1, 1), (0, 1)], grades=grades
        )

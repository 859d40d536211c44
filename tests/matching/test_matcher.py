"""`Matcher` links new records, and its probabilities hold on them."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.metrics.pairwise import cosine_similarity

import nearwise as nw
from helpers import assert_close
from nearwise._matching import held_out, links
from nearwise._matching.candidates import Candidates, find_candidates


def records(seed, n=600, counts=(0, 1, 1, 1), noise=0.45):
    """Things come in families of four. Row i of A has `counts[i]` rows in B, by turns."""
    random = np.random.default_rng(seed)
    things = random.normal(size=(n // 2, 24)).repeat(4, 0) + 0.45 * random.normal(size=(2 * n, 24))
    things = things[random.permutation(n + n // 4)]
    owners = np.arange(n).repeat(np.resize(counts, n))
    A, B = (
        np.hstack([X + noise * random.normal(size=X.shape), 2 * random.normal(size=(len(X), 4))])
        for X in (things[:n], things[np.r_[owners, n : len(things)]])
    )
    return A, B, np.column_stack([owners, np.arange(len(owners))])


def f1(found, matches):
    return 2 * len(set(map(tuple, found)) & set(map(tuple, matches))) / (len(found) + len(matches))


@cache
def fitted(counts=(0, 1, 1, 1)):
    return nw.Matcher().fit(*records(0, counts=counts))


@pytest.mark.parametrize("counts", [(0, 1, 1, 1), (0, 1, 2, 4)])
def test_it_beats_the_best_threshold_and_says_how_well_it_does(counts):
    matcher, (A, B, matches) = fitted(counts), records(1, 2000, counts)
    found, scores = matcher.predict(A, B), matcher.learner_.similarity(A, B)
    thresholded = max(f1(np.argwhere(scores > t), matches) for t in np.arange(0.7, 0.95, 0.02))
    assert f1(found, matches) > thresholded + 0.03
    assert f1(found, matches) == pytest.approx(matcher.validation_["f1"], abs=0.06)
    assert matcher.one_to_one_ == (max(counts) == 1)
    assert all(len(set(side)) == len(side) for side in found.T) == matcher.one_to_one_


@pytest.mark.parametrize("counts", [(0, 1, 1, 1), (0, 1, 2, 4)])
def test_the_probabilities_are_calibrated(counts):
    A, B, matches = records(2, 2000, counts)
    found = fitted(counts).predict_proba(A, B).tocoo()
    assert (found.shape, found.nnz) == ((len(A), len(B)), 10 * len(A))
    is_match = held_out.is_among(found.row, found.col, matches)
    bins = np.digitize(found.data, [0.02, 0.2, 0.5, 0.8])
    errors = np.bincount(bins, found.data - is_match) / np.bincount(bins)
    assert abs(errors).max() < 0.1


@pytest.mark.parametrize("counts", [(0, 1, 1, 1), (1,)])
def test_rows_that_are_like_nothing_get_no_link(counts):
    """Also where every row of the fit had a match, and these have no rival."""
    matcher, (A, B, _) = fitted(counts), records(3)
    scores = matcher.learner_.paired_similarity(A[:20], B[-20:])
    for row in np.flatnonzero(scores < 0.3):
        assert matcher.predict_proba(A[[row]], B[[row - 20]]).data < 0.02
    assert len(matcher.predict(0 * A, B)) == 0 < np.sum(scores < 0.3)


@pytest.mark.parametrize(
    "learner",
    [
        nw.CodingSimilarity(),
        nw.RCA(),
        nw.ITML(),
        nw.EmbeddingAdapter(validation_fraction=0, max_iter=30),
    ],
    ids=lambda each: type(each).__name__,
)
def test_any_learner_from_pairs_serves(learner):
    A, B, matches = records(1)
    plain, learned = (
        f1(nw.Matcher(each).fit(*records(0, 300)).predict(A, B), matches)
        for each in ("cosine", learner)
    )
    assert learned > plain + 0.1


def test_a_frozen_learner_is_not_fitted_again():
    adapter = fitted().learner_
    matcher = nw.Matcher(FrozenEstimator(adapter)).fit(*records(1))
    np.testing.assert_array_equal(matcher.learner_.components_, adapter.components_)


def test_a_learner_that_memorises_does_not_flatter_the_probabilities():
    def wide(seed):
        A, B, matches = records(seed, 200)
        random = np.random.default_rng(seed)
        return *(np.hstack([X, 0.4 * random.normal(size=(len(X), 200))]) for X in (A, B)), matches

    matcher, (A, B, matches) = nw.Matcher().fit(*wide(0)), wide(1)
    own = f1(matcher.predict(*wide(0)[:2]), wide(0)[2])
    new = f1(matcher.predict(A, B), matches)
    assert abs(matcher.validation_["f1"] - new) < (own - new) / 2


def test_a_long_table_is_sampled_with_its_rivals(monkeypatch):
    A, B, matches = records(0, 2400)
    whole = nw.Matcher(nw.RCA()).fit(A, B, matches)
    for name, value in (
        ("MAX_ROWS", 1000),
        ("SCORED_ROWS", 400),
        ("MAX_TRAINING_ROWS", 900),
        ("ENOUGH_ROWS", 300),
    ):
        monkeypatch.setattr(held_out, f"_{name}", value)
    sampled = nw.Matcher(nw.RCA()).fit(A, B, matches)
    assert (whole.validation_["n_rows"], sampled.validation_["n_rows"]) == (2400, 400)
    A, B, matches = records(1, 2400)
    assert f1(sampled.predict(A, B), matches) > f1(whole.predict(A, B), matches) - 0.02
    assert sampled.predict_proba(A, B).sum() == pytest.approx(len(matches), rel=0.08)


def names(seed):
    random = np.random.default_rng(seed)
    letters = random.choice(list("abcdefghij"), (400, 12))
    typed = np.where(random.random(letters.shape) < 0.12, "x", letters)
    return list(map("".join, letters[:300])), list(map("".join, typed[100:]))


def test_sparse_rows_are_matched_by_their_cosine():
    tfidf = TfidfVectorizer(analyzer="char", ngram_range=(2, 3)).fit(np.concatenate(names(0)))
    (A, B), (C, D) = (map(tfidf.transform, names(seed)) for seed in (0, 1))
    matches = np.c_[100:300, :200]
    matcher = nw.Matcher().fit(A, B, matches)
    assert matcher.learner_ == "cosine"
    assert f1(matcher.predict(C, D), matches) > 0.9
    for tables in (C.toarray(), D), (C.toarray(), D.toarray()), (C.tocoo(), 1e-200 * D.tocsc()):
        np.testing.assert_array_equal(matcher.predict(*tables), matcher.predict(C, D))
    found = find_candidates(C, D, "cosine", 3, None)
    assert_close(found.scores, -np.sort(-cosine_similarity(C, D))[:, :3].ravel(), 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_propagation_is_exact_on_a_chain(seed):
    a, b = np.array([0, 0, 1, 1, 2, 2]), np.array([0, 1, 1, 2, 2, 3])
    logits = 3 * np.random.default_rng(seed).normal(size=6)
    choices = np.array(list(product([0, 1], repeat=6)))
    choices = choices[[max(*np.bincount(a, c), *np.bincount(b, c)) <= 1 for c in choices]]
    odds = np.exp(choices @ logits)
    found = logits - links._of_propagated_rivals(logits, Candidates(a, b, logits))
    assert_close(found, np.log(odds @ choices / (odds @ (1 - choices))), 1e-9)


def test_contested_links_go_to_the_best_assignment():
    pairs = Candidates(np.array([0, 0, 1, 2, 3]), np.array([0, 1, 0, 0, 2]), None)
    gains = np.array([0.3, 0.2, 0.2, 0.1, -0.1])
    assert links.choose_links(pairs, gains, True).tolist() == [False, True, True, False, False]
    assert links.choose_links(pairs, gains, False).tolist() == [True] * 4 + [False]


def test_few_rows_and_none():
    matcher, (A, B, _) = fitted(), records(1)
    assert matcher.predict_proba(A[:1], B[:3]).nnz == 3
    for tables in (A[:0], B), (A, B[:0]):
        assert matcher.predict(*tables).shape == (0, 2)
        assert matcher.predict_proba(*tables).shape == tuple(map(len, tables))


def test_too_few_candidates_get_a_warning():
    with pytest.warns(UserWarning, match="up to 6 matches"):
        nw.Matcher("cosine", n_candidates=3).fit(*records(0, 100, (0, 6)))


def test_errors_name_their_cause():
    A, B, matches = records(0, 100)
    frame = pd.DataFrame(A).add_prefix("x")
    for options, arguments, message in [
        ({}, (A, B, matches[:9]), "It takes 10 matches"),
        ({}, (A, B, []), "there are 0"),
        ({}, (A, B, matches + np.array([0, 50])), "column of B holds 100"),
        ({}, (A, B, matches[:, 0]), r"shape \(n_pairs, 2\): a row of A and a row of B"),
        ({"learner": "cosine"}, (A, A, matches), "one table"),
        ({}, (A, B[:, 1:], matches), "B has 27 features"),
        ({}, (A, B * np.nan, matches), "B contains NaN"),
        ({"learner": "cosine"}, (frame, frame.iloc[:, ::-1], matches), "order"),
        ({"learner": "euclidean"}, (csr_array(A), B, matches), "A is sparse"),
        ({"learner": nw.NCA()}, (A, B, matches), "FrozenEstimator"),
        ({"one_to_one": "yes"}, (A, B, matches), "'auto'"),
        ({"n_candidates": 0}, (A, B, matches), "n_candidates"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            nw.Matcher(**options).fit(*arguments)


def test_copies_of_a_row_are_held_out_together():
    A, B, matches = records(0, 200)
    copies = np.vstack([matches + np.array([200 * at, 0]) for at in range(3)])
    for rows, learner in held_out.cross_fit(nw.RCA(), np.tile(A, (3, 1)), B, copies).folds:
        assert set(np.bincount(rows % 200)) == {0, 3}
        assert isinstance(learner, nw.RCA)


def test_exact_copies_are_matched_by_cosine():
    A = records(0, 100)[0]
    matcher = nw.Matcher().fit(A, A[:80].copy(), np.c_[:80, :80])
    assert matcher.learner_ == "cosine"
    np.testing.assert_array_equal(matcher.predict(A, A[20:]), np.c_[20:100, :80])

"""The embedding adapter gains where it can, and keeps cosine where it cannot."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import cosine_similarity

import nearwise as nw
from helpers import assert_close, peak_bytes, questions, same_fit
from nearwise._adapter import corpus, shrinkage

Q, ITEMS, PAIRS = questions(600)
TRAIN, TEST = PAIRS[:300], PAIRS[300:]


def ndcg(metric, queries=Q, items=ITEMS, pairs=TEST):
    return nw.evaluation.retrieval_scores(queries, items, pairs, metric=metric)["ndcg"]


def assert_is_cosine(adapter, reason):
    assert adapter.validation_["kept"] == "cosine"
    assert reason in adapter.validation_["reason"]
    np.testing.assert_array_equal(adapter.components_, np.eye(adapter.n_features_in_))


FITS = {
    "retrieval": lambda model: model.fit_retrieval(Q, ITEMS, TRAIN),
    "pairs": lambda model: model.fit_pairs(Q[:300], ITEMS[TRAIN[:, 1]]),
    "triplets": lambda model: model.fit_triplets(Q[:300], ITEMS[TRAIN[:, 1]], ITEMS[TEST[:, 1]]),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize("adapt", ["both", "query"])
def test_it_gains_on_new_queries_and_says_so(fit, adapt):
    adapter = fit(nw.EmbeddingAdapter(adapt=adapt))
    assert ndcg(adapter) > 0.9 > 0.7 > ndcg("cosine")
    report = adapter.validation_
    assert report["kept"] == "adapter"
    assert report["adapter"] > report["cosine"] + 3 * report["gain_se"]
    assert adapter.converged_


def test_the_reported_score_of_cosine_is_the_true_one():
    report = FITS["retrieval"](nw.EmbeddingAdapter()).validation_
    assert report["n_queries"] == 300
    assert report["cosine"] == pytest.approx(ndcg("cosine", pairs=TRAIN))


def test_it_gains_on_classes():
    random, y = np.random.default_rng(0), np.arange(900) % 30
    X = random.normal(size=(30, 40))[y] + random.normal(size=(900, 40))
    X[:, :3] = 5 * random.normal(size=(900, 3))
    plain, adapted = (
        nw.KNNClassifier(metric).fit(X[:300], y[:300]).score(X[300:], y[300:])
        for metric in ("cosine", nw.EmbeddingAdapter())
    )
    assert adapted > plain + 0.2


@pytest.mark.parametrize("adapt", ["both", "query"])
def test_every_view_of_the_similarity_agrees(adapt):
    adapter = FITS["retrieval"](nw.EmbeddingAdapter(adapt=adapt))
    L, rows = adapter.components_, np.vstack([ITEMS[:49], np.zeros(48)])
    wanted = cosine_similarity(Q[:50] @ L.T, rows @ L.T if adapt == "both" else rows)
    assert_close(adapter.similarity(Q[:50], rows), wanted, 1e-13)
    assert_close(adapter.paired_similarity(Q[:50], rows), wanted.diagonal(), 1e-13)
    assert_close(nw.Index(rows, adapter).search(Q[:50], 50)[0], -np.sort(-wanted), 1e-13)
    vectors = adapter.embed(rows, "item", space="inner_product")
    assert_close(adapter.transform(Q[:50]) @ vectors.T, wanted, 1e-13)
    own = adapter.similarity(rows) - 9 * np.eye(50)
    assert_close(nw.Index(rows, adapter).search(k=1)[0][:, 0], own.max(axis=1), 1e-13)
    assert_close(adapter.embed(rows[:49], "item"), vectors[:49], 1e-13)
    with pytest.raises(ValueError, match="Row 49 of X maps to all zeros"):
        adapter.embed(rows, "item")


def test_a_reduction_beats_pca_and_falls_back_on_the_principal_axes():
    pca = PCA(24).fit(ITEMS)
    plain = ndcg("cosine", pca.transform(Q), pca.transform(ITEMS))
    adapter = FITS["retrieval"](nw.EmbeddingAdapter(24))
    assert adapter.transform(Q).shape == (600, 24)
    assert ndcg(adapter) > plain + 0.3
    L = adapter.fit_retrieval(Q, ITEMS, TRAIN[:10]).components_
    assert_close(L @ L.T, np.eye(24), 1e-12)
    assert ndcg(adapter) == pytest.approx(plain, abs=0.03)


@pytest.mark.parametrize("n_components", [None, 20])
def test_wide_rows_are_adapted_along_their_leading_axes(n_components, monkeypatch):
    monkeypatch.setattr(corpus, "_MAX_AXES", 32)
    adapter = FITS["retrieval"](nw.EmbeddingAdapter(n_components))
    assert ndcg(adapter) > ndcg("cosine") + 0.1
    assert ndcg(adapter) == pytest.approx(adapter.validation_["adapter"], abs=0.08)


@pytest.mark.parametrize("count", [1, 10, 20])
def test_a_few_pairs_keep_cosine(count):
    adapter = nw.EmbeddingAdapter().fit_retrieval(Q, ITEMS, TRAIN[:count])
    assert_is_cosine(adapter, f"there are {count}")
    assert adapter.validation_["adapter"] is None


@pytest.mark.parametrize("count", [40, 200])
@pytest.mark.parametrize("seed", range(4))
def test_nonsense_keeps_cosine(count, seed):
    shuffled = np.random.default_rng(seed).permutation(600)[:count]
    assert_is_cosine(nw.EmbeddingAdapter().fit_pairs(Q[:count], ITEMS[shuffled]), "chance")


def test_pairs_that_cosine_already_ranks_as_well_as_can_be_keep_it():
    random = np.random.default_rng(0)
    items = random.normal(size=(400, 48))
    adapter = nw.EmbeddingAdapter().fit_pairs(items + 2 * random.normal(size=items.shape), items)
    assert_is_cosine(adapter, "gains no more")


def test_groups_show_a_gain_that_holds_only_within_them():
    """Each group's queries are its own rotation of their items."""
    random = np.random.default_rng(0)
    items, groups = np.zeros((600, 48)), np.arange(600) % 6
    queries = items.copy()
    for group in range(6):
        place = np.ix_(groups == group, np.arange(8) + 8 * group)
        items[place] = random.normal(size=(100, 8))
        queries[place] = items[place] @ np.linalg.qr(random.normal(size=(8, 8)))[0]
    pairs, adapter = np.c_[:600, :600], nw.EmbeddingAdapter(adapt="query", validation_fraction=0.5)
    assert adapter.fit_retrieval(queries, items, pairs).validation_["adapter"] > 0.9
    assert_is_cosine(
        adapter.fit_retrieval(queries, items, pairs, groups=groups.astype(str)), "chance"
    )


def test_a_few_groups_show_a_gain_only_if_they_agree_on_it(monkeypatch):
    adapter = nw.EmbeddingAdapter().fit_retrieval(Q, ITEMS, PAIRS, groups=np.arange(600) % 4)
    assert adapter.validation_["kept"] == "adapter"
    groups = np.arange(600) % 3
    easy = np.where(groups[:, None] == 0, ITEMS[PAIRS[:, 1]], Q)
    report = adapter.fit_retrieval(easy, ITEMS, PAIRS, groups=groups).validation_
    assert (report["kept"], "may be chance" in report["reason"]) == ("adapter", True)
    monkeypatch.setattr(shrinkage, "_FULL_EVIDENCE", shrinkage._NO_EVIDENCE + 1e-9)
    unshrunk = adapter.fit_retrieval(easy, ITEMS, PAIRS, groups=groups).validation_
    assert report["map_fraction"] < 0.9 * unshrunk["map_fraction"]
    groups = np.arange(600) % 2
    easy = np.where(groups[:, None] == 0, ITEMS[PAIRS[:, 1]], Q)
    adapter.fit_retrieval(easy, ITEMS, PAIRS, groups=groups)
    assert_is_cosine(adapter, "2 groups")


@pytest.mark.parametrize("n_items", [2, 3])
def test_queries_are_routed_among_a_few_items(n_items):
    random, wanted = np.random.default_rng(0), np.arange(400) % n_items
    items, pairs = np.eye(n_items, 8), np.column_stack([np.arange(400), wanted])
    queries = np.eye(8)[4 + wanted] + 0.2 * random.normal(size=(400, 8))
    adapter = nw.EmbeddingAdapter(adapt="query").fit_retrieval(queries, items, pairs)
    assert ndcg(adapter, queries, items, pairs) > 0.98
    assert adapter.validation_["cosine"] == pytest.approx(ndcg("cosine", queries, items, pairs))


def test_exact_matches_count_in_training_and_validation():
    items, pairs = np.random.default_rng(0).normal(size=(900, 32)), np.c_[:900, :900]
    queries = np.where(np.arange(900)[:, None] % 5 == 0, np.roll(items, 1, axis=1), items)
    adapter = nw.EmbeddingAdapter(adapt="query").fit_retrieval(queries, items, pairs[:600])
    assert adapter.validation_["cosine"] == pytest.approx(0.8, abs=0.01)
    assert ndcg(adapter, queries, items, pairs[600:]) >= 0.8


def test_a_few_queries_about_one_corner_move_the_map_less():
    def reach(shift):
        queries, items = Q.copy(), ITEMS.copy()
        queries[:40] += shift
        items[TRAIN[:40, 1]] += shift
        adapter = nw.EmbeddingAdapter(validation_fraction=0, max_iter=20)
        L = adapter.fit_retrieval(queries, items, TRAIN[:40]).components_
        return np.linalg.norm(L - np.eye(48))

    assert reach(2) < reach(0) / 3


def test_weights_reach_the_gradient():
    A, B = Q[:300], ITEMS[TRAIN[:, 1]]
    strongest = PCA(4).fit(ITEMS).components_
    wrong = np.vstack([A, Q[300:]]), np.vstack([B, Q[300:] @ strongest.T @ strongest])

    def fitted(*tables, weights=None):
        adapter = nw.EmbeddingAdapter(validation_fraction=0, max_iter=30)
        return adapter.fit_pairs(*tables, sample_weight=weights)

    heavy, light = (ndcg(fitted(*wrong, weights=np.repeat([1, w], 300))) for w in (1e3, 1e-3))
    assert light > heavy + 0.1


def test_lengths_and_rows_of_zeros_play_no_part():
    wanted = FITS["retrieval"](nw.EmbeddingAdapter())
    lengths = 2.0 ** np.random.default_rng(0).integers(-400, 400, size=(600, 1))
    queries, items = (np.vstack([X * lengths, np.zeros(48)]) for X in (Q, ITEMS))
    found = nw.EmbeddingAdapter().fit_retrieval(queries, items, [*TRAIN, (600, 3), (4, 600)])
    assert_close(found.components_, wanted.components_, 1e-4)


def test_many_items_are_sampled_and_not_copied(monkeypatch):
    monkeypatch.setattr(corpus, "_MIN_UNPAIRED", 100)
    others = np.random.default_rng(0).standard_normal((400_000, 48), np.float32)
    items, adapter = np.vstack([ITEMS, others], dtype=np.float16), nw.EmbeddingAdapter()
    assert peak_bytes(lambda: adapter.fit_retrieval(Q, items, TRAIN)) < items.nbytes
    assert ndcg(adapter) > ndcg("cosine") + 0.05


def test_progress_and_max_iter(capsys):
    seen = []
    adapter = nw.EmbeddingAdapter(max_iter=8, verbose=True, callback=seen.append)
    with pytest.warns(ConvergenceWarning, match="max_iter=8"):
        FITS["retrieval"](adapter)
    assert "8/8" in capsys.readouterr().err
    assert (adapter.n_iter_, adapter.converged_) == (8, False)
    assert [step.loss for step in seen] == adapter.loss_curve_.tolist()
    FITS["retrieval"](adapter.set_params(validation_fraction=0, verbose=False))
    assert_close(seen[-1].components, adapter.components_, 1e-12)
    assert not np.allclose(seen[8].components, adapter.components_)


def test_rows_that_all_point_one_way_get_a_warning():
    with pytest.warns(UserWarning, match="nearly the same way"):
        nw.EmbeddingAdapter().fit_retrieval(Q + 1000, ITEMS + 1000, TRAIN)


def test_errors_name_their_cause_and_keep_the_last_fit():
    adapter = FITS["retrieval"](nw.EmbeddingAdapter())
    before, spoiled = adapter.components_, np.where(np.arange(600)[:, None] == 9, np.nan, ITEMS)
    for call, message in [
        (lambda: adapter.fit_retrieval(Q, ITEMS, TRAIN[:, 0]), r"shape \(n_pairs, 2\)"),
        (lambda: adapter.fit_retrieval(Q, ITEMS, [[0, 600]]), "column of items holds 600"),
        (lambda: adapter.fit_retrieval(Q, ITEMS, [[-1, 0]]), "column of queries holds -1"),
        (lambda: adapter.fit_retrieval(Q, ITEMS, [[0, 0.5]]), "whole row numbers"),
        (lambda: adapter.fit_retrieval(Q, ITEMS[:, 1:], TRAIN), "items has 47 features"),
        (lambda: adapter.fit_retrieval(Q, ITEMS, [[0, 1], [2]]), "list of items for each query"),
        (lambda: adapter.fit_retrieval(Q, ITEMS, csr_array(np.eye(600))), "nonzero"),
        (lambda: adapter.fit_retrieval(Q, spoiled, TRAIN), "items contains NaN at row 9"),
        (lambda: adapter.fit_retrieval(0 * Q, ITEMS, TRAIN), "a row of zeros"),
        (lambda: adapter.fit_retrieval(Q, 0 * ITEMS, TRAIN), "a row of zeros"),
        (lambda: adapter.fit_retrieval(Q, ITEMS, TRAIN, groups=[1, 2]), "groups has 2"),
        (lambda: adapter.fit_retrieval(Q, ITEMS, TRAIN, groups=np.ones(600)), "one group"),
        (lambda: adapter.fit_pairs(Q, ITEMS, np.zeros(600)), "no similar pairs"),
        (lambda: adapter.fit_triplets(Q, ITEMS, ITEMS[1:]), "negatives has 599"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
        assert adapter.components_ is before
    for options, message in [
        ({"adapt": "query", "n_components": 5}, "leaves the items with 48 columns"),
        ({"adapt": "item"}, "'both', 'query'"),
        ({"temperature": 0}, "temperature"),
        ({"validation_fraction": 0.9}, "from 0 to 0.5"),
    ]:
        with pytest.raises(ValueError, match=message):
            FITS["pairs"](nw.EmbeddingAdapter(**options))


def test_queries_in_no_group_are_not_one_group_beside_the_group_1():
    queries, items, pairs = questions(100)
    fits = (
        nw.EmbeddingAdapter().fit_retrieval(queries, items, pairs, groups=[first] * 5 + [-1] * 95)
        for first in (0, 1)
    )
    same_fit(*fits)


def test_no_query_in_a_group_is_the_same_as_no_groups():
    queries, items, pairs = questions(100)
    shared = np.vstack([pairs, np.column_stack([pairs[::2, 0], pairs[1::2, 1]])])
    fits = (
        nw.EmbeddingAdapter().fit_retrieval(queries, items, shared, groups=groups)
        for groups in (None, [-1] * 100)
    )
    same_fit(*fits)

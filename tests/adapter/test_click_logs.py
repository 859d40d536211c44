"""Logs in which items are asked for again, with counts, grades and items that were passed over."""

import numpy as np
import pytest

import nearwise as nw
from helpers import assert_close, questions, same_fit


def faq(n_clicked, n_clicks, seed, n_items=60, width=64, noise=1.3):
    """An answer is one more row of its topic, so its clicks say where it should have been.

    Returns the queries, the answers, the clicks, and test pairs for the clicked and the others.
    """
    random = np.random.default_rng(seed)
    topics = random.normal(size=(n_items, width))
    wanted = np.r_[np.arange(n_clicks) % n_clicked, np.arange(1800) % n_items]
    queries, items = (X + noise * random.normal(size=X.shape) for X in (topics[wanted], topics))
    clicks, test = np.split(np.c_[: len(wanted), wanted], [n_clicks])
    return queries, items, clicks, test[test[:, 1] < n_clicked], test[test[:, 1] >= n_clicked]


def gain(adapter, queries, items, pairs):
    after, before = (
        nw.evaluation.retrieval_scores(queries, items, pairs, metric=metric)["ndcg"]
        for metric in (adapter, "cosine")
    )
    return after - before


@pytest.mark.parametrize("seed", range(3))
def test_clicked_items_gain_and_the_others_keep_their_place(seed):
    queries, items, clicks, clicked, others = faq(15, 600, seed)
    adapter = nw.EmbeddingAdapter().fit_retrieval(queries, items, clicks)
    on_clicked, on_others = (gain(adapter, queries, items, pairs) for pairs in (clicked, others))
    assert on_clicked > 0.05
    assert on_others > -0.03
    assert adapter.validation_["seen_items"] == pytest.approx(on_clicked, abs=0.04)
    assert adapter.validation_["new_items"] == pytest.approx(on_others, abs=0.025)
    whole = nw.EmbeddingAdapter(validation_fraction=0, max_iter=60)
    assert gain(whole.fit_retrieval(queries, items, clicks), queries, items, others) < -0.03


def test_more_of_the_map_is_kept_where_every_item_is_clicked():
    some, every = (
        nw.EmbeddingAdapter().fit_retrieval(*faq(n_clicked, 1200, 0)[:3]).validation_
        for n_clicked in (15, 60)
    )
    assert every["map_fraction"] > 1.5 * some["map_fraction"]


@pytest.mark.parametrize("seed", range(2))
def test_a_gain_on_items_with_a_click_or_two_is_found(seed):
    queries, items, clicks, clicked, others = faq(100, 180, seed, 150, 192, 2)
    adapter = nw.EmbeddingAdapter().fit_retrieval(queries, items, clicks)
    assert gain(adapter, queries, items, clicked) > 0.03
    assert gain(adapter, queries, items, others) > -0.03


def test_twice_the_clicks_do_no_harm():
    queries, items, clicks, *tests = faq(40, 800, 0)
    gains = [
        gain(
            nw.EmbeddingAdapter().fit_retrieval(queries, items, clicks[:n]),
            queries,
            items,
            np.vstack(tests),
        )
        for n in (50, 100, 200, 400, 800)
    ]
    assert np.diff(gains).min() > -0.01
    assert gains[-1] > gains[0]


Q, ITEMS, PAIRS = questions(600)


def quick():
    return nw.EmbeddingAdapter(validation_fraction=0, max_iter=20)


def test_a_count_is_that_many_clicks_and_0_is_none():
    counts = np.arange(600) % 4
    counted = quick().fit_retrieval(Q, ITEMS, PAIRS, sample_weight=counts)
    repeated = quick().fit_retrieval(Q, ITEMS, PAIRS.repeat(counts, axis=0))
    assert_close(counted.components_, repeated.components_, 1e-5)


def test_grades_tell_stray_clicks_from_answers():
    """Each query also has three stray clicks, on the items that cosine ranks first."""
    strays = nw.Index(ITEMS, "cosine").search(Q[:300], 3)[1]
    pairs = np.vstack([PAIRS[:300], np.c_[np.arange(300).repeat(3), strays.ravel()]])
    plain, graded = (
        gain(
            nw.EmbeddingAdapter().fit_retrieval(Q, ITEMS, pairs, sample_weight=w),
            Q,
            ITEMS,
            PAIRS[300:],
        )
        for w in (None, np.repeat([30, 1], [300, 900]))
    )
    assert graded > plain + 0.05


def test_items_that_were_passed_over_are_the_negatives_of_triplets():
    right, wrong = np.split(ITEMS[PAIRS[:, 1]], 2)
    arguments = Q[:300], np.vstack([right, wrong]), np.c_[:300, :300]
    told = quick().fit_retrieval(*arguments, irrelevant=np.c_[:300, 300:600])
    same_fit(told, quick().fit_triplets(Q[:300], right, wrong))
    assert not np.allclose(told.components_, quick().fit_retrieval(*arguments).components_)


def test_a_click_outweighs_being_passed_over_and_none_may_be():
    wanted = quick().fit_retrieval(Q, ITEMS, PAIRS)
    same_fit(quick().fit_retrieval(Q, ITEMS, PAIRS, irrelevant=[]), wanted)
    also_skipped = quick().fit_retrieval(Q, ITEMS, PAIRS, irrelevant=PAIRS)
    assert gain(also_skipped, Q, ITEMS, PAIRS) == pytest.approx(
        gain(wanted, Q, ITEMS, PAIRS), abs=0.01
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": np.ones(599)}, "sample_weight"),
        ({"sample_weight": np.zeros(600)}, "weight above 0"),
        ({"sample_weight": -np.ones(600)}, "not negative"),
        ({"irrelevant": [[0, 600]]}, "irrelevant's column of items holds 600"),
        ({"irrelevant": [0, 1]}, r"irrelevant must have shape \(n_pairs, 2\)"),
    ],
)
def test_wrong_weights_and_pairs_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        quick().fit_retrieval(Q, ITEMS, PAIRS, **options)


@pytest.mark.parametrize("seed", range(3))
def test_popularity_alone_keeps_cosine(seed):
    """The clicks have nothing to do with the queries, but favour a few items."""
    clicked = (np.random.default_rng(seed).zipf(1.3, 300) - 1) % 600
    adapter = nw.EmbeddingAdapter().fit_retrieval(Q + 1, ITEMS, np.c_[:300, clicked])
    np.testing.assert_array_equal(adapter.components_, np.eye(48))


def test_a_tiny_validation_fraction_still_holds_out_enough():
    report = (
        nw.EmbeddingAdapter(validation_fraction=1e-3)
        .fit_retrieval(Q, ITEMS, PAIRS[:200])
        .validation_
    )
    assert (report["kept"], report["n_queries"] >= 30) == ("adapter", True)

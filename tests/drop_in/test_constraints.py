import numpy as np
import pytest
from scipy.spatial.distance import cdist

from drop_in.cases import X, y
from nearwise.metric_learn import Constraints
from nearwise.metric_learn.constraints import wrap_pairs

PARTIAL = np.where(np.arange(90) % 4 == 0, -1, 10 * y)


def test_pairs_are_distinct_labelled_and_of_the_right_kind():
    a, b, c, d = drawn = Constraints(PARTIAL).positive_negative_pairs(50, random_state=0)
    assert (PARTIAL[np.array(drawn)] >= 0).all()
    assert ((y[a] == y[b]) & (a != b) & (y[c] != y[d])).all()
    assert len({frozenset(pair) for pair in zip([*a, *c], [*b, *d], strict=True)}) == 100
    pairs, signs = wrap_pairs(X, drawn)
    np.testing.assert_array_equal(pairs[signs == 1], np.stack([X[a], X[b]], axis=1))
    np.testing.assert_array_equal(pairs[signs == -1], np.stack([X[c], X[d]], axis=1))


@pytest.mark.parametrize(("same_length", "lengths"), [(False, [4, 4, 8, 8]), (True, [4] * 4)])
def test_where_pairs_run_out_all_are_given(same_length, lengths):
    with pytest.warns(UserWarning, match="of the 20 asked for"):
        drawn = Constraints([0, 0, 1, 1, -1]).positive_negative_pairs(20, same_length, 0)
    assert list(map(len, drawn)) == lengths


def test_a_class_has_the_share_of_the_similar_pairs_that_it_has_of_the_rows():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [200, 1600, 200]))
    a, b, c, d = Constraints(labels).positive_negative_pairs(2000, random_state=0)
    assert ((labels[a] == labels[b]) & (a != b) & (labels[c] != labels[d])).all()
    np.testing.assert_allclose(np.bincount(labels[a]) / 2000, [0.1, 0.8, 0.1], atol=0.03)


def test_a_seed_repeats_a_draw_and_none_does_not():
    draw = Constraints(y).chunks
    np.testing.assert_array_equal(draw(10, 2, 1), draw(10, 2, 1))
    random = np.random.RandomState(0)
    assert (draw(10, 2, random) != draw(10, 2, random)).any()
    assert (draw(10) != draw(10)).any()


def test_chunks_are_of_one_class_and_in_the_rows_as_given():
    chunks = Constraints(PARTIAL).chunks(12, 4, random_state=0)
    assert np.bincount(chunks + 1).tolist() == [90 - 48] + [4] * 12
    assert (chunks[PARTIAL < 0] == -1).all()
    assert all(len(set(y[chunks == chunk])) == 1 for chunk in range(12))
    with pytest.raises(ValueError, match="at most 45 chunks"):
        Constraints(y).chunks()


def test_triplets_are_every_near_classmate_with_every_near_impostor():
    known, expected = np.flatnonzero(PARTIAL >= 0), set()
    for a, distances in zip(known, cdist(X[known], X[known]), strict=True):
        others = known[np.argsort(distances)[1:]]
        is_alike = y[others] == y[a]
        expected |= {(a, b, c) for b in others[is_alike][:2] for c in others[~is_alike][:3]}
    found = Constraints(PARTIAL).generate_knntriplets(X, 2, 3)
    assert sorted(map(tuple, found)) == sorted(expected)


def test_small_classes_give_fewer_triplets():
    with pytest.warns(UserWarning, match="fewer than k_genuine=2"):
        assert Constraints([0, 0, 1, 1, 2]).generate_knntriplets(X[:5], 2, 9).shape == (12, 3)


def test_old_names():
    with pytest.warns(FutureWarning, match="n_chunks"):
        assert Constraints(y).chunks(num_chunks=5).max() == 4
    with pytest.warns(FutureWarning, match="n_constraints"):
        assert len(Constraints(y).positive_negative_pairs(5, num_constraints=9)[0]) == 5


@pytest.mark.parametrize("labels", [["a", "b"], [0.5, 1], [np.nan, 1], [None, 1]])
def test_labels_must_be_whole_numbers(labels):
    with pytest.raises(ValueError, match="whole numbers"):
        Constraints(labels)

import numpy as np
import pytest

import nearwise as nw


def test_repeated_reversed_and_self_pairs_count_once():
    known = nw.Constraints(6, [(3, 1), (1, 3), (2, 2), (0, 1), (0, 1)], {(5, 4)})
    assert known.similar.tolist() == [[0, 1], [1, 3]]
    assert known.dissimilar.tolist() == [[4, 5]]
    assert nw.Constraints(6, zip([0], [1], strict=True)).similar.tolist() == [[0, 1]]


def test_chunklets_are_the_closure():
    known = nw.Constraints(7, [(5, 6), (0, 4), (4, 2)])
    assert known.chunklets().tolist() == [0, -1, 0, -1, 0, 1, 1]
    assert nw.Constraints(2, []).chunklets().tolist() == [-1, -1]


@pytest.mark.parametrize("pair", [(0, 4), (-1, 2)])
def test_a_pair_out_of_range_is_named(pair):
    with pytest.raises(ValueError, match=rf"\({pair[0]}, {pair[1]}\)"):
        nw.Constraints(4, [(0, 1), pair])


@pytest.mark.parametrize("pairs", [[(0, 1, 2)], [(0, 1), (2,)], [(0.5, 1)], [0, 1], [("a", "b")]])
def test_what_is_not_pairs_is_refused(pairs):
    with pytest.raises((ValueError, TypeError), match="similar"):
        nw.Constraints(4, pairs)


def test_a_contradiction_through_the_closure_is_named():
    with pytest.warns(UserWarning, match=r"\(0, 2\)"):
        nw.Constraints(4, [(0, 1), (1, 2)], [(2, 0), (0, 3)])


def test_a_subset_renumbers():
    known = nw.Constraints(5, [(0, 1), (1, 4), (2, 3)], [(0, 2)])
    part = known.subset([4, 1, 2, 0])
    assert part.n_samples == 4
    assert part.similar.tolist() == [[0, 1], [1, 3]]
    assert part.dissimilar.tolist() == [[2, 3]]
    assert known.subset(np.arange(5) >= 2).similar.tolist() == [[0, 1]]


def assert_truthful(known, y):
    assert (y[known.similar[:, 0]] == y[known.similar[:, 1]]).all()
    assert (y[known.dissimilar[:, 0]] != y[known.dissimilar[:, 1]]).all()
    assert (y[np.vstack([known.similar, known.dissimilar])] >= 0).all()


def test_from_labels():
    y = np.arange(400) % 5 - 1
    known = nw.Constraints.from_labels(y, 300, random_state=1)
    assert (len(known.similar), len(known.dissimilar)) == (300, 300)
    assert_truthful(known, y)
    with pytest.warns(UserWarning, match="only 4 similar pairs"):
        few = nw.Constraints.from_labels([0, 1, 0, 1, 0], 5)
    assert few.similar.tolist() == [[0, 2], [0, 4], [1, 3], [2, 4]]


def test_from_teachers():
    y = np.arange(400) % 5 - 1
    one = nw.Constraints.from_teachers(y, n_subsets=1)
    assert len(one.similar) + len(one.dissimilar) == 8 * 7 // 2
    known = nw.Constraints.from_teachers(y)
    assert 35 * 28 < len(known.similar) + len(known.dissimilar) <= 40 * 28
    assert_truthful(known, y)


def test_constraints_for_other_rows_point_to_the_way_out(iris):
    with pytest.raises(ValueError, match=r"subset\(rows\).*PairClassifier"):
        nw.RCA().fit(iris[0][:100], constraints=nw.Constraints(150, [(0, 1)]))

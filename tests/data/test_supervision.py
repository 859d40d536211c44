"""Each kind of supervision follows a subset of the rows, and splits them for validation."""

import numpy as np

from nearwise._data.supervision import Groups, Labels, Pairs


def random():
    return np.random.default_rng(0)


def test_a_subset_of_labels_is_numbered_without_gaps():
    labels = Labels.check(list("abcacb"), 6)
    assert labels.subset([0, 2, 4]).codes.tolist() == [0, 1, 1]
    assert labels.subset(slice(1, 3)).codes.tolist() == [0, 1]
    assert labels.subset(slice(None)).codes.tolist() == [0, 1, 2, 0, 2, 1]


def test_folds_of_labels_are_stratified_and_never_hold_out_a_lone_row():
    y = np.array([0] * 12 + [1] * 6 + [2])
    folds = Labels.check(y, 19).folds(3, random())
    assert folds[-1] == -1
    assert [np.bincount(y[folds == fold]).tolist() for fold in range(3)] == [[4, 2]] * 3


def test_an_isolated_row_has_a_class_of_its_own():
    labels = Labels.check([0, 0, 0, 1, 1], 5)
    assert labels.isolate(np.array([1])).codes.tolist() == [0, 2, 0, 1, 1]


def test_a_group_is_held_out_whole():
    ids = np.append(np.arange(60) % 12, [-1, -1])
    groups = Groups.check(ids, 62)
    folds = groups.folds(4, random())
    assert np.bincount(folds + 1).tolist() == [2, 15, 15, 15, 15]
    held_out, rest = (set(groups.subset(rows).codes) for rows in (folds == 0, folds != 0))
    assert (len(held_out), held_out & rest) == (3, set())


def test_pairs_keep_their_partners_and_weights_in_folds_of_both_kinds():
    numbers = np.arange(12.0)
    pairs = Pairs.check(numbers[:, None], numbers < 8, 2 * numbers)
    folds = pairs.folds(4, random())
    for fold in range(4):
        some = pairs.subset(folds == fold)
        assert some.is_similar.tolist() == [True, True, False]
        np.testing.assert_array_equal(some.partners[:, 0], numbers[folds == fold])
        np.testing.assert_array_equal(some.weights, 2 * numbers[folds == fold])

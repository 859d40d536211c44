"""Each kind of supervision follows a subset of the rows."""

import numpy as np

from nearwise._data.supervision import Labels, Pairs


def test_a_subset_of_labels_is_numbered_without_gaps():
    labels = Labels.check(list("abcacb"), 6)
    assert labels.subset([0, 2, 4]).codes.tolist() == [0, 1, 1]
    assert labels.subset(slice(1, 3)).codes.tolist() == [0, 1]
    assert labels.subset(slice(None)).codes.tolist() == [0, 1, 2, 0, 2, 1]


def test_an_isolated_row_has_a_class_of_its_own():
    labels = Labels.check([0, 0, 0, 1, 1], 5)
    assert labels.isolate(np.array([1])).codes.tolist() == [0, 2, 0, 1, 1]


def test_pairs_keep_their_partners_and_weights():
    numbers = np.arange(12.0)
    some = Pairs.check(numbers[:, None], numbers < 8, 2 * numbers).subset([1, 5, 9])
    assert some.is_similar.tolist() == [True, True, False]
    assert (some.partners[:, 0].tolist(), some.weights.tolist()) == ([1, 5, 9], [2, 10, 18])

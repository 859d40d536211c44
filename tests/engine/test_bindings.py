"""The bindings convert nothing, and trust no shape or index."""

import numpy as np
import pytest

from helpers import unaligned
from nearwise import _core

POINTS = np.arange(12.0).reshape(6, 2)
LABELS = np.array([0, 0, 1, 1, 2, 2], np.int32)


def sweep(**changes):
    given = {"points": POINTS, "labels": LABELS, "anchors": None, "log_epsilon": 0, "threads": 1}
    return _core.softmax_sweep(**{**given, "cutoff": 37, "gradient": np.empty((6, 2)), **changes})


def test_the_unchanged_call_works():
    assert sweep() > 0


@pytest.mark.parametrize(
    "changes",
    [
        {"points": POINTS.astype(np.float32)},
        {"points": np.asfortranarray(POINTS)},
        {"points": POINTS.tolist()},
        {"labels": LABELS.astype(np.int64)},
        {"anchors": np.array([0, 1])},
    ],
)
def test_other_types_and_layouts_are_refused(changes):
    with pytest.raises(TypeError):
        sweep(**changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"points": POINTS.ravel()},
        {"labels": LABELS[:5]},
        {"labels": LABELS - 1},
        {"anchors": np.array([0, 6], np.int32)},
        {"anchors": np.array([1, 1], np.int32)},
        {"gradient": np.empty((6, 3))},
        {"gradient": np.frombuffer(bytes(96)).reshape(6, 2)},
        {"threads": 0},
        {"log_epsilon": -1},
        {"cutoff": 100},
    ],
)
def test_wrong_shapes_and_ranges_are_refused(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        sweep(**changes)


def test_listed_rows_are_checked():
    with pytest.raises(ValueError, match="items"):
        _core.PairGraph(2, LABELS[:3], LABELS[3:])
    lists = np.array([[6]], np.int32), np.zeros((1, 1))
    with pytest.raises(ValueError, match="items"):
        _core.softmax_lists(POINTS, LABELS, LABELS[:1], *lists, 0, 0, 37, np.empty((6, 2)), 1)
    with pytest.raises(ValueError, match="noise"):
        _core.sample_neighbors(POINTS, LABELS, None, 1, 1, np.zeros(6), 1, 1)
    with pytest.raises(ValueError, match="bounds"):
        _core.group_sums(POINTS, LABELS, np.array([0, 7]), POINTS[0], 1)
    with pytest.raises(ValueError, match="k is out"):
        _core.searcher(POINTS, 1, 1).search(POINTS, 7, 1)


def test_unaligned_input_is_read_and_unaligned_output_refused():
    Z = np.random.default_rng(0).normal(size=(50, 3))
    searcher = _core.searcher(unaligned(Z), 50, 1)
    np.testing.assert_array_equal(searcher.search(unaligned(Z), 1, 1)[1].ravel(), np.arange(50))
    output = np.frombuffer(bytearray(1 + Z.nbytes), offset=1).reshape(Z.shape)
    with pytest.raises(ValueError, match="aligned"):
        _core.project(Z, Z[:3], output, 1)

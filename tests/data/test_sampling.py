import numpy as np
import pytest

from nearwise._data.sampling import ClassRuns, Partition

Y = np.r_[np.zeros(6000, int), np.ones(200, int), np.arange(2, 1002).repeat(2)]


@pytest.mark.parametrize("seed", range(5))
def test_any_first_part_has_the_classes_in_proportion_and_small_ones_together(seed):
    rows = ClassRuns(Y, 4, np.random.default_rng(seed)).draw(len(Y))
    assert sorted(rows) == list(range(len(Y)))
    sizes = np.bincount(Y[rows[:1000]])
    assert sizes[1] == pytest.approx(200 / 8.2, rel=0.25)
    assert (sizes[2:] == 1).sum() <= 1 < 50 < (sizes[2:] == 2).sum()


def test_draws_differ_and_cover_every_row():
    runs = ClassRuns(Y, 4, np.random.default_rng(0))
    counts = np.bincount(np.concatenate([runs.draw(4100) for _ in range(60)]))
    assert 0 < counts.min() <= counts.max() < 60


@pytest.mark.parametrize("seed", range(3))
def test_parts_share_out_the_rows_and_leave_none_without_a_classmate(seed):
    y = np.r_[Y, np.arange(1002, 1032).repeat(17)]
    anchors = np.arange(0, len(y), 3, dtype=np.int32)
    parts = list(Partition.draw(y, 1, np.random.default_rng(seed)).parts(anchors, 5))
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(len(y)))
    assert sorted(np.concatenate([part.rows[part.anchors] for part in parts])) == list(anchors)
    for part in parts:
        assert len(part.rows) == pytest.approx(len(y) / 5, rel=0.3)
        assert 1 not in np.bincount(y[part.rows])

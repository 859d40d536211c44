import numpy as np
import pytest

from nearwise._data.sampling import ClassRuns

Y = np.r_[np.zeros(6000, int), np.ones(200, int), np.arange(2, 1002).repeat(2)]


@pytest.mark.parametrize("seed", range(5))
def test_any_first_part_has_the_classes_in_proportion_and_small_ones_together(seed):
    rows, is_paired = ClassRuns(Y, 4, np.random.default_rng(seed)).draw(len(Y))
    assert sorted(rows) == list(range(len(Y)))
    assert is_paired.all()
    sizes = np.bincount(Y[rows[:1000]])
    assert sizes[1] == pytest.approx(200 / 8.2, rel=0.25)
    assert (sizes[2:] == 1).sum() <= 1 < 50 < (sizes[2:] == 2).sum()


def test_draws_differ_and_cover_every_row():
    runs = ClassRuns(Y, 4, np.random.default_rng(0))
    counts = np.bincount(np.concatenate([runs.draw(4100)[0] for _ in range(60)]))
    assert 0 < counts.min() <= counts.max() < 60

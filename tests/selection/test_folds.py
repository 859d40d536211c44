import numpy as np
import pytest
from scipy.stats import norm, ttest_1samp

from nearwise._selection.folds import choose, folds, paired_test, standard_error


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_stratified_and_never_hold_out_a_lone_row(seed):
    y = np.array([0] * 12 + [1] * 6 + [2])
    found = folds(y, n_folds=3, random=seed)
    assert [np.bincount(y[held]).tolist() for held in found] == [[4, 2]] * 3
    assert sorted(np.concatenate(found)) == list(range(18))


@pytest.mark.parametrize("seed", range(5))
def test_a_group_is_held_out_whole_and_counts_for_its_rarest_stratum(seed):
    groups, y = 7 * (np.arange(120) % 30), np.zeros(120, int)
    y[-6:] = 1
    found = folds(y, groups, n_folds=6, random=seed)
    assert [(len(held), len(set(groups[held])), y[held].sum()) for held in found] == [
        (20, 5, 1)
    ] * 6


def test_only_as_many_folds_as_hold_enough_rows_and_groups():
    strata = np.zeros(1000, int)
    assert [len(folds(strata, min_rows=n)) for n in (1, 200, 201, np.inf)] == [1, 1, 2, 5]
    assert len(folds(strata, np.arange(1000) % 20, min_rows=1)) == 3
    assert len(folds(strata, np.arange(1000) % 2)) == 2
    assert folds(strata, strata) == []


def test_the_names_of_the_groups_play_no_part():
    y = np.arange(50) % 3
    for plain, named in zip(folds(y), folds(y, 99 - np.arange(50)), strict=True):
        np.testing.assert_array_equal(plain, named)


def test_a_fold_may_be_any_fraction():
    sizes = [len(held) for held in folds(np.zeros(1000, int), n_folds=1 / 0.3)]
    assert sizes == pytest.approx([300, 300, 300, 100], abs=100 / 3 + 1)
    assert sum(sizes) == 1000


@pytest.mark.parametrize("n_rows", [3, 30, 3000])
@pytest.mark.parametrize("shift", [-0.1, 0.1])
def test_the_paired_test_has_the_p_value_of_students(n_rows, shift):
    gains = np.random.default_rng(n_rows).normal(shift, size=n_rows)
    wanted = ttest_1samp(gains, 0, alternative="greater").pvalue
    assert norm.sf(paired_test(gains)) == pytest.approx(wanted, rel=1e-8)
    # Copies within a group are no more evidence.
    copies, groups = gains.repeat(4), np.arange(n_rows).repeat(4)
    assert paired_test(copies, groups) == pytest.approx(paired_test(gains))
    assert standard_error(copies, groups) == pytest.approx(gains.std(ddof=1) / n_rows**0.5)


def test_no_difference_or_one_group_is_no_evidence():
    assert paired_test(np.zeros(9)) == paired_test(np.ones(9), np.zeros(9, int)) == 0
    assert paired_test(np.ones(9)) > 10


def test_a_later_candidate_must_lead_the_best_so_far_by_the_margin():
    noise = np.tile([1.0, -1], 50)
    scores = {"first": 0 * noise, "near": noise + 0.15, "far": noise + 0.5, "short": noise[:9] + 9}
    assert choose(["first", "near", "short"], scores.get, margin=2) == "first"
    assert choose(["first", "near"], scores.get, margin=1) == "near"
    assert choose(["first", "far", "near"], scores.get, margin=1) == "far"

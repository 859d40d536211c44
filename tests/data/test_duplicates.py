import numpy as np
import pytest
from scipy.sparse import csr_array

from nearwise._data.duplicates import first_rows, row_groups

forms = pytest.mark.parametrize("form", [np.asarray, np.float32, csr_array])
tolerances = pytest.mark.parametrize("options", [{}, {"tolerance": 0}], ids=["near", "exact"])


def originals(X, **options):
    ids = row_groups(X, **options)
    assert set(ids) == set(range(ids.max() + 1))
    return first_rows(ids)[ids]


@forms
@tolerances
@pytest.mark.parametrize("width", [3, 400])
def test_a_repeated_row_is_known_wherever_it_stands_and_in_any_units(form, options, width):
    random = np.random.default_rng(width)
    X, order = (
        random.normal(size=(301, width)) * np.geomspace(1e-4, 1e4, width),
        random.permutation(301),
    )
    found = originals(form(np.vstack([X, X[order], X[::-1]])), **options)
    np.testing.assert_array_equal(found, np.r_[:301, order, 300:-1:-1])


def test_rounding_is_within_the_tolerance_unless_that_is_0():
    X = np.random.default_rng(0).normal(size=(200, 5))
    both = np.vstack([X, X * (1 + 1e-13)])
    np.testing.assert_array_equal(originals(both), np.r_[:200, :200])
    np.testing.assert_array_equal(originals(both, tolerance=0), np.arange(400))


@forms
def test_rows_that_differ_beside_a_huge_value_are_not_equal(form):
    X = form([[1e30, 1], [1e30, 2], [1e30, 3], [1e30, 1], [1e30, 2], [0, 0]])
    assert originals(X, tolerance=0).tolist() == [0, 1, 2, 0, 1, 5]


def test_exact_ids_do_not_depend_on_the_order():
    random = np.random.default_rng(0)
    X, order = random.integers(3, size=(200, 4)) * 1.0, random.permutation(200)
    np.testing.assert_array_equal(row_groups(X[order], 0), row_groups(X, 0)[order])


@tolerances
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_a_few_rows_stay_distinct_where_most_are_one_point(options, unit):
    X = np.zeros((1000, 3))
    X[:20] = unit * np.random.default_rng(0).normal(size=(20, 3))
    assert row_groups(X, **options).max() == 20


def test_very_wide_sparse_rows_that_differ_in_one_word_stay_distinct():
    words = np.column_stack([np.tile(np.arange(20) * 9, (2000, 1)), 1000 + 400 * np.arange(2000)])
    X = csr_array((np.ones(words.size), words.ravel(), 21 * np.arange(2001)), (2000, 10**6))
    assert row_groups(X).max() == 1999

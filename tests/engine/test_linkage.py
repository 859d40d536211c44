"""Linkage by rounds gives the greedy tree: its twin's, and SciPy's where there are more rows."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from nearwise import _core as native
from nearwise.reference._core import Core as twin


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def check_twin(points, signs, offsets, threads=2):
    wanted = twin.average_linkage(points, signs, offsets)
    middle = len(wanted) // 2
    for count in (len(wanted), middle) if middle > 0 else (len(wanted),):
        height = np.inf if count == len(wanted) else wanted[count - 1 : count + 1, 2].mean()
        tree = native.average_linkage(points, signs, offsets, height, threads)
        np.testing.assert_allclose(tree, wanted[wanted[:, 2] <= height], rtol=1e-11, atol=1e-11)
    return tree


@pytest.mark.parametrize(("n_rows", "dim"), [(1, 1), (2, 3), (17, 1), (130, 9), (400, 120)])
@pytest.mark.parametrize("signs", [(1.0,), (1.0, 1, -1)])
@pytest.mark.parametrize("spread", [0, 1])
def test_signs_and_offsets(n_rows, dim, signs, spread):
    check_twin(normal(n_rows, dim), np.resize(signs, dim), spread * normal(n_rows) - 0.5, 3)


@pytest.mark.parametrize("offset", [-1e18, 1e18])
def test_one_huge_offset_costs_the_others_no_digits(offset):
    """A search adds the least offset to every distance, which here leaves none of their digits."""
    points, offsets = normal(200, 5), normal(200)
    points[7], offsets[7] = 1e10, offset
    tree = native.average_linkage(points, np.ones(5), offsets, 1e6, 2)
    assert len(tree) == 198
    np.testing.assert_allclose(
        tree, twin.average_linkage(points, np.ones(5), offsets, 1e6), 0, 1e-11
    )


@pytest.mark.parametrize("spread", [0, 1])
def test_copies_merge_in_the_order_of_their_rows(spread):
    which = np.random.default_rng(0).integers(6, size=300)
    points, offsets = np.eye(6)[which] * 2.0 ** which[:, None], np.zeros(300)
    offsets += spread * which / 1024
    tree = native.average_linkage(points, np.ones(6), offsets, 0.5, 2)
    first, second, third = np.flatnonzero(which == (0 if spread else which[0]))[:3]
    assert len(tree) == 294
    assert tree[0].tolist() == [first, second, 0, 2]
    assert [third, 300, 0, 3] in tree.tolist()


def test_tied_pairs_go_by_their_rows():
    points = np.random.default_rng(0).permutation(256)[:, None] * 1.0
    arguments = points, np.ones(1), np.zeros(256), 1.0
    np.testing.assert_array_equal(
        native.average_linkage(*arguments, 2), twin.average_linkage(*arguments)
    )


SHAPES = {
    "wide enough for codes": lambda: normal(1500, 80) / np.arange(3, 83) ** 0.4,
    "every row nearest to one hub": lambda: np.diag(1 + np.arange(300) / 300),
    "a chain of growing gaps": lambda: 1.01 ** np.arange(1000.0)[:, None],
    "a clump among others": lambda: normal(1200, 70) * np.repeat([1e-7, 1], 600)[:, None] + 3,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_tree_is_scipys(shape):
    X = SHAPES[shape]()
    tree = native.average_linkage(X, np.ones(X.shape[1]), np.zeros(len(X)), np.inf, 2)
    wanted = hierarchy.linkage(pdist(X, "sqeuclidean"), "average")
    # The mean of a clump is rounded relative to its place, and not to its size.
    np.testing.assert_allclose(tree, wanted, rtol=1e-7 if "clump" in shape else 1e-11)

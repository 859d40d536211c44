"""Masks, radii and float16 on each route of the core's search, against its twin."""

import numpy as np
import pytest

from nearwise import _core
from nearwise.reference._core import Core as twin


def assert_same(found, wanted):
    *others, distances, rows = found if len(found) == 3 else (None, *found)
    np.testing.assert_array_equal(rows, wanted[-1])
    np.testing.assert_allclose(distances, wanted[-2], rtol=1e-12)
    assert len(found) == 2 or np.array_equal(others[0], wanted[0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("width", [3, 40, 200])
@pytest.mark.parametrize(
    ("kept", "n_queries"),
    [(1, 7), (0.5, 7), (0.01, 3), (0.1, 150), (0.002, 150), (0, 2)],
    ids=["all", "filtered", "listed", "indexed", "short", "none"],
)
def test_every_route_agrees_with_the_twin(dtype, width, kept, n_queries):
    random = np.random.default_rng(0)
    points = random.normal(size=(1300, width)).astype(dtype)
    points[1200:] = points[:20].repeat(5, axis=0)
    mask = random.random(1300) < kept
    queries = points[:n_queries] + 0.3 * random.normal(size=(n_queries, width))
    queries = queries.astype(np.promote_types(dtype, np.float32))
    native, plain = (core.searcher(points, 1, 2) for core in (_core, twin))
    assert_same(native.search(queries, 6, 2, mask), plain.search(queries, 6, 2, mask))
    radii_sq = width * random.choice([0, 0.2, 1.5, np.inf], n_queries)
    assert_same(*(each.search_within(queries, radii_sq, 2, mask) for each in (native, plain)))


def test_every_finite_float16_is_read_as_numpy_reads_it():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    points = values[np.isfinite(values), None]
    distances, rows = _core.searcher(points, 1, 1).search(np.float32([[1]]), len(points), 1)
    np.testing.assert_array_equal(distances[0], (points[rows[0], 0].astype(float) - 1) ** 2)


def test_float16_rows_get_codes_at_widths_where_float32_rows_get_panels():
    points = np.random.default_rng(0).normal(size=(3000, 48))
    assert bool(_core.searcher(points.astype(np.float16), 1, 1).codes()) == _core.has_codes()
    assert not _core.searcher(points.astype(np.float32), 1, 1).codes()


def test_bad_arguments_are_refused():
    points = np.ones((5, 2), np.float16)
    searcher, queries = _core.searcher(points, 1, 1), np.ones((1, 2), np.float32)
    for call, message in [
        (lambda: searcher.search(queries, 1, 1, np.ones(4, bool)), "mask has the wrong length"),
        (lambda: searcher.search_within(None, np.ones(5), 1, None, 0), "must be positive"),
        (lambda: searcher.search_within(queries, np.array([np.nan]), 1), "must not be negative"),
        (lambda: _core.searcher(points * np.inf, 1, 1), "must be finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

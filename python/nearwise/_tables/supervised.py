"""Encoding a training table by its target, so that no row's outputs give its own target away."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearwise._base.column import Column
from nearwise._data.duplicates import row_groups
from nearwise._engine import Engine
from nearwise._index.index import Index
from nearwise._network.fit import Examples
from nearwise._tables.categories import CategoryEncoding, value_weights
from nearwise._tables.cells import Cells, Layout
from nearwise._tables.copies import EQUAL, Copies, Entities, Sketcher, find_entities
from nearwise._tables.kinds import FittedColumn
from nearwise._tables.numbers import NumberEncoding
from nearwise._tables.target import Target, effects_of
from nearwise._tables.thresholds import sharp_thresholds
from nearwise._tables.words import WordEncoding
from nearwise._typing import Array, Indices

#: Bins can fit fewer whole numbers than this in any order.
_MIN_CODES = 10
#: The effects of codes are all rough, but for chance, and those of amounts hardly at all.
_MIN_ROUGHNESS = 0.7
#: Texts are names if under this share of them occur once, which is how often a later one is new.
_MAX_NEW_NAMES = 0.2


class TrainingTable(NamedTuple):
    layout: Layout
    examples: Examples
    pool_ids: Indices
    sketcher: Sketcher
    sketches: Array
    #: How a later row finds its pool, where its outputs cannot show that.
    copies: Copies | None


def encode_by_target(
    fitted: list[FittedColumn | None],
    targets: Array,
    weights: Array,
    groups: Indices | None,
    engine: Engine,
) -> tuple[Array, TrainingTable]:
    """`fitted` has the encodings that were found without the target.

    The first result is the encoded rows. Their outputs that depend on the target are cross-fitted.
    """
    cells = Cells.of(fitted, len(targets))
    sketch = cells.sketch()
    examples = Examples(targets, weights, row_groups(sketch), groups)
    entities = find_entities(cells, sketch, examples, engine) if groups is None else None
    del cells, sketch
    examples = replace(examples, given_groups=entities.ids) if entities else examples

    target = Target(examples)
    fitted = _with_thresholds([each and _as_codes(each, target) for each in fitted], target)
    cross_fitted = {}
    for at, each in enumerate(fitted):
        if each and isinstance(each.encoding, CategoryEncoding | WordEncoding):
            encoding, outputs = each.encoding.with_target(each.column, target)
            if outputs is not None:
                cross_fitted[at] = outputs
                fitted[at] = FittedColumn(encoding, each.column, encoding.read(each.column, ""))
    cells = Cells.of(fitted, len(targets))
    X, ends = cells.encoded(), cells.layout.starts[1:]
    for at, outputs in cross_fitted.items():
        X[:, ends[at] - outputs.shape[1] : ends[at]] = outputs

    sketcher = Sketcher.of_rows((sketch := cells.sketch()).shape[1])
    sketches, copies = sketcher.projected(sketch, engine), None
    is_pooled = entities is not None and entities.are_pure
    # Duplicates need it too, since cross-fitting gave them other outputs than later rows get.
    pooled = (
        entities
        if entities and is_pooled
        else Entities(examples.duplicate_ids, None, EQUAL, True, examples.distinct)
    )
    if is_pooled or (cross_fitted and len(examples.distinct) < len(X)):
        own = sketcher if pooled.key is None else Sketcher(pooled.key)
        points = sketches if own is sketcher else own.points(cells, engine)
        index = Index(points[pooled.rows], n_jobs=engine.threads, backend=engine.backend)
        copies = Copies(own, pooled.radius, index, pooled.ids[pooled.rows])
    return X, TrainingTable(cells.layout, examples, pooled.ids, sketcher, sketches, copies)


def _as_codes(fitted: FittedColumn, target: Target) -> FittedColumn:
    """Take texts that repeat for categories, and whole numbers whose order says little."""
    encoding, column, amounts = fitted
    if isinstance(encoding, WordEncoding):
        counts = value_weights(column.distinct(), None)[1:]
        are_names = np.count_nonzero(counts == 1) < _MAX_NEW_NAMES * counts.sum()
        return _categories(column, target) if are_names else fitted
    if not (isinstance(encoding, NumberEncoding) and column.kind == encoding.measure == "number"):
        return fitted
    if not np.isfinite(present := amounts[amounts == amounts]).all() or (present % 1).any():
        return fitted
    rows = target.independent_rows(amounts)
    rows = rows[amounts[rows] == amounts[rows]]
    if not _MIN_CODES <= len(np.unique(amounts[rows])) <= len(rows) - _MIN_CODES:
        return fitted
    effects = effects_of(amounts[rows], target.vectors[rows])
    if effects.rough <= _MIN_ROUGHNESS * effects.between:
        return fitted
    return _categories(column, target)


def _categories(column: Column, target: Target) -> FittedColumn:
    categories = CategoryEncoding.fit(column, target.weights, len(column))
    return FittedColumn(categories, column, categories.read(column, ""))


def _with_thresholds(
    fitted: list[FittedColumn | None], target: Target
) -> list[FittedColumn | None]:
    numbers = {
        at: (each.encoding, each)
        for at, each in enumerate(fitted)
        if each and isinstance(each.encoding, NumberEncoding)
    }
    if not any(encoding.scale for encoding, _ in numbers.values()):
        return fitted
    columns = [encoding.filled(each.cells) for encoding, each in numbers.values()]
    fitted, places = list(fitted), list(numbers)
    for place, thresholds in sharp_thresholds(columns, target).items():
        encoding, each = numbers[places[place]]
        if encoding.scale:
            fitted[places[place]] = each._replace(encoding=replace(encoding, thresholds=thresholds))
    return fitted

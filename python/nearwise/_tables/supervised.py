"""Encoding a training table by its target, so that no row's outputs give its own target away."""

from dataclasses import replace

import numpy as np

from nearwise._base.column import Column
from nearwise._network.fit import Examples
from nearwise._tables.categories import MAX_CATEGORIES, CategoryEncoding, value_weights
from nearwise._tables.cells import Cells
from nearwise._tables.kinds import FittedColumn
from nearwise._tables.numbers import NumberEncoding
from nearwise._tables.target import Target, effects_of
from nearwise._tables.thresholds import sharp_thresholds
from nearwise._tables.words import WordEncoding
from nearwise._typing import Array

#: Bins can fit fewer whole numbers than this in any order.
_MIN_CODES = 10
#: The effects of codes are all rough, but for chance, and those of amounts hardly at all.
_MIN_ROUGHNESS = 0.7
#: Texts are names if under this share of their rows, the commonest text aside, have their own.
_MAX_NEW_NAMES = 0.2


def encode_by_target(
    fitted: list[FittedColumn | None], examples: Examples, key: int | None
) -> tuple[Array, Cells, bool]:
    """`fitted` has the encodings that were found without the target, and `key` is any key column.

    Returns the encoded rows, their cells, and whether any outputs are cross-fitted, and so differ
    from those that the cells would give.
    """
    target, cross_fitted = Target(examples), {}
    fitted = [each and _as_codes(each, target, at == key) for at, each in enumerate(fitted)]
    fitted = _with_thresholds(fitted, target)
    for at, each in enumerate(fitted):
        if each and isinstance(each.encoding, CategoryEncoding | WordEncoding):
            encoding, outputs = each.encoding.with_target(each.column, target)
            if outputs is not None:
                cross_fitted[at] = outputs
                fitted[at] = FittedColumn(encoding, each.column, encoding.read(each.column, ""))
    cells = Cells.of(fitted, len(examples.targets))
    X, ends = cells.encoded(), cells.layout.starts[1:]
    for at, outputs in cross_fitted.items():
        X[:, ends[at] - outputs.shape[1] : ends[at]] = outputs
    return X, cells, bool(cross_fitted)


def _as_codes(fitted: FittedColumn, target: Target, is_key: bool) -> FittedColumn:
    """Take texts that repeat for categories, and integers or a key whose order says little."""
    encoding, column, amounts = fitted
    if isinstance(encoding, WordEncoding):
        counts = value_weights(column.distinct(), None)[1:]
        are_names = np.count_nonzero(counts == 1) < _MAX_NEW_NAMES * (counts.sum() - counts.max())
        return _categories(column, target) if are_names else fitted
    if not (isinstance(encoding, NumberEncoding) and encoding.is_plain):
        return fitted
    present = amounts[amounts == amounts]
    if not np.isfinite(present).all() or ((present % 1).any() and not is_key):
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
    categories = CategoryEncoding.fit(column, target.weights, MAX_CATEGORIES)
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

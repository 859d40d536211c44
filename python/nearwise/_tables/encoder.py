"""A table of mixed columns, turned into numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY
from itertools import compress
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import TransformerMixin

from nearwise._base.blocks import first_row, in_blocks
from nearwise._base.estimator import Estimator, with_parameters
from nearwise._base.labels import check_row_weights
from nearwise._base.parameters import check_integer
from nearwise._base.state import Field, saved
from nearwise._base.warnings import quietly, warn
from nearwise._tables.cells import Cells, Layout
from nearwise._tables.kinds import Encoding, EncodingFitter, FittedColumn, counted_rows
from nearwise._tables.labels import folded_name
from nearwise._tables.table import (
    Columns,
    InputTable,
    default_names,
    find_columns,
    open_table,
    without_repeats,
)
from nearwise._tables.vectors import unpacked, unpacked_as_fitted
from nearwise._typing import Array, Table

#: A later column is named if it has no known cell where training's share would give so many.
_MIN_EXPECTED_CELLS = 20
#: They take longer to build than a row takes to encode, and would swell a pickle.
_LAYOUTS: "WeakKeyDictionary[TableEncoder, Layout]" = WeakKeyDictionary()


def _has_sound_encodings(encoder: "TableEncoder") -> bool:
    used = [each for each in encoder._encodings if each is not None]
    is_whole = len(encoder._encodings) == encoder.n_features_in_ and len(used) > 0
    return is_whole and all(isinstance(each, Encoding) and each.suffixes() for each in used)


def _has_sound_names(encoder: "TableEncoder") -> bool:
    names = encoder._names
    is_whole = len(names) == encoder.n_features_in_ and all(type(name) is str for name in names)
    known: Any = getattr(encoder, "feature_names_in_", names)
    return is_whole and list(known) == names


@saved(
    "TableEncoder",
    _encodings=Field(list, holds=_has_sound_encodings),
    _names=Field(list, holds=_has_sound_names),
    _known_shares=Field("f", "D", required=False),
)
@with_parameters
class TableEncoder(TransformerMixin, Estimator):  # type: ignore[misc]
    """Turn a table of numbers, categories, text, dates and missing cells into numbers.

    A number gives a softly clipped robust z-score and piecewise-linear quantile bins. A category is
    one-hot. A date gives its instant as a number, and its place in the day, the week and the year.
    Free text gives indicators of its most frequent words. A column with missing cells in training
    gets an output for them. Constant columns, identifiers and row numbers give nothing else.

    Numbers, dates and times may be text in any usual spelling, such as "$1,200" or "31/01/2024".
    A column "v" of vectors counts as "v[0]", and after the last column, "v[1]" and so on.
    Each column's kind and format are fixed by `fit`. A frame's columns are then matched by name,
    and may come in any order, in other types, or from another library. Names and categories match
    across case, spaces and accents. Of a category that is too rare for an output of its own, only a
    hash is kept.

    Parameters
    ----------
    n_bins : int, default=8
        The most bins for a number. With 0 it has only its z-score.
    max_categories : int, default=128
        The most values, or words, of one column that get an output. Rarer values share one more.
    categorical : list of str or int, optional
        The names or positions of columns to take as categories, whatever they hold.

    Attributes
    ----------
    kinds_ : ndarray of str, of shape (n_features_in_,)
        How each column is read: "number", "category", "date", "text" or "ignored", or
        "identifier" for one of which only the missing cells count.
    output_columns_ : ndarray of int, of shape (n_outputs,)
        The position of the column that each output comes from. They ascend.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only if X was a frame whose columns all had text for names.

    See Also
    --------
    TableClassifier, TableRegressor : Encode a table and predict from it.

    References
    ----------
    Gorishniy, Rubachev and Babenko (2022). On embeddings for numerical features in tabular deep
    learning. NeurIPS. The piecewise-linear bins are from there.

    Examples
    --------
    >>> import nearwise as nw
    >>> rows = [
    ...     {"price": "$1,200", "city": "Oslo"},
    ...     {"price": "$950", "city": "Lima"},
    ...     {"price": "$400", "city": "Oslo"},
    ... ] * 10
    >>> encoder = nw.TableEncoder(n_bins=0).fit(rows)
    >>> encoder.kinds_.tolist()
    ['number', 'category']
    >>> encoder.get_feature_names_out().tolist()
    ['price', 'city=Oslo']
    >>> encoder.transform([{"price": 950, "city": "OSLO"}]).tolist()  # 950 is the median
    [[0.0, 1.0]]
    """

    _: KW_ONLY
    n_bins: int = 8
    max_categories: int = 128
    categorical: Sequence[str | int] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = False
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Table, y: Table = None, sample_weight: Table = None) -> "TableEncoder":
        """Find each column's kind, and its quantiles or categories.

        Parameters
        ----------
        X : data frame, array, or list of rows or dicts, of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as a repeated row, and a row of weight 0 plays no part. Only the
            test for an identifier, a new value in nearly every row, counts each row once.
        """
        fit_columns(self, open_table(unpacked(X)), sample_weight)
        return self

    def fit_transform(self, X: Table, y: Table = None, sample_weight: Table = None) -> Any:
        """`fit` and then `transform`, reading X once.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        table = open_table(unpacked(X))
        fitted = fit_columns(self, table, sample_weight)
        if all(len(each.column) == table.n_rows for each in fitted if each):
            return Cells.of(fitted, table.n_rows).encoded()
        with quietly():  # the fit has given its warnings about these cells
            return read_cells(self, table).encoded()

    def transform(self, X: Table) -> Any:
        """Encode rows. A category that training never had counts as a rare one.

        Parameters
        ----------
        X : data frame, array, or list of rows or dicts
            A frame may have further columns, and may lack those that are ignored.

        Returns
        -------
        ndarray of float32, of shape (n_samples, n_outputs)
        """
        self._require_fitted()
        width = _layout(self).width
        return in_blocks(lambda rows: read_cells(self, rows).encoded(), as_input(self, X), width)

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> Array:
        """Name each output after its column, as "age", "age_bin1" or "city=Oslo".

        Parameters
        ----------
        input_features : array-like of str, optional
            The columns' names. They must equal `feature_names_in_`, if there is one.
        """
        self._require_fitted()
        known = getattr(self, "feature_names_in_", None)
        names = default_names(self.n_features_in_) if known is None else list(known)
        if input_features is not None:
            given = list(input_features)
            if known is not None and given != names:
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(given) != len(names):
                raise ValueError(
                    f"input_features should have length equal to the number of features, "
                    f"{len(names)}, not {len(given)}."
                )
            names = given
        outputs = [f"{names[at]}{end}" for at, each in self._used() for end in each.suffixes()]
        return np.array(without_repeats(outputs), object)

    @property
    def kinds_(self) -> Array:
        """How each column is read."""
        self._require_fitted()
        return np.array([each.kind if each else "ignored" for each in self._encodings], object)

    @property
    def output_columns_(self) -> Array:
        """The position of the column that each output comes from."""
        self._require_fitted()
        return np.repeat(np.arange(self.n_features_in_), np.diff(_layout(self).starts))

    def _used(self) -> list[tuple[int, Encoding]]:
        return [(at, each) for at, each in enumerate(self._encodings) if each is not None]

    def _listed_columns(self, names: list[str]) -> set[int]:
        if self.categorical is None:
            return set()
        if isinstance(self.categorical, str) or not isinstance(self.categorical, Iterable):
            raise TypeError(
                f"categorical must be a list of names or positions, not {self.categorical!r}."
            )
        listed = set()
        for entry in self.categorical:
            is_position = isinstance(entry, Integral) and not isinstance(entry, bool)
            if is_position and 0 <= int(entry) < len(names):
                listed.add(int(entry))
            elif isinstance(entry, str) and entry in names:
                listed.update(at for at, name in enumerate(names) if name == entry)
            elif isinstance(entry, str) and folded_name(entry) in (
                keys := [*map(folded_name, names)]
            ):
                listed.add(keys.index(folded_name(entry)))
            else:
                raise ValueError(
                    f"categorical lists {entry!r}, which is neither the name of a column of X "
                    f"nor a position from 0 to {len(names) - 1}."
                )
        return listed

    def _find_columns(self, table: Columns) -> Sequence[int]:
        """Return where each column of the fit is in the table. An ignored one may be absent."""
        was_named, names = hasattr(self, "feature_names_in_"), self._names
        if names == table.names:
            return range(len(names))
        # pandas also has labels that are not text. Only those that count the columns are no names.
        can_match = set(names) <= set(table.names) and (was_named or len(table.names) == len(names))
        if can_match or (
            (was_named or _are_names(names)) and (table.is_named or _are_names(table.names))
        ):
            used = [at for at, _ in self._used()]
            places = np.zeros(len(names), int)
            places[used] = find_columns(table, [names[at] for at in used], names)
            return list(places.tolist())
        if len(table.names) != self.n_features_in_:
            raise ValueError(
                f"X has {len(table.names)} features, but TableEncoder is expecting "
                f"{self.n_features_in_} features as input."
            )
        if was_named:
            warn(
                "X does not have valid feature names, but the fit had them. Its columns are taken "
                "in the order of the fit."
            )
        return range(self.n_features_in_)


def _are_names(labels: list[str]) -> bool:
    return labels not in (default_names(len(labels)), list(map(str, range(len(labels)))))


def _layout(encoder: TableEncoder) -> Layout:
    layout = _LAYOUTS.get(encoder)
    if layout is None or layout.encodings is not encoder._encodings:
        layout = _LAYOUTS[encoder] = Layout(encoder._encodings)
    return layout


# The table estimators use an encoder through these, which are not part of its public interface.


def fit_columns(
    encoder: TableEncoder, table: Columns, sample_weight: Table
) -> list[FittedColumn | None]:
    """Fit it. Returns each column that it uses, with only the rows of positive weight."""
    n_bins = check_integer("n_bins", encoder.n_bins, 0, 10_000)
    max_categories = check_integer("max_categories", encoder.max_categories, 1)
    listed = encoder._listed_columns(table.names)
    rows = weights = None
    if sample_weight is not None:
        weights = check_row_weights(sample_weight, table.n_rows)
        rows = None if weights.all() else np.flatnonzero(weights)
        # Scaled, so that no sum of them overflows.
        weights = weights[weights > 0] / weights.max()
    # A lone column is meant to be used, even if it counts the rows.
    fitter = EncodingFitter(n_bins, max_categories, weights, len(table.names) > 1)
    fitted = [
        fitter.fit(counted_rows(table.column(at), rows), name, at in listed)
        for at, name in enumerate(table.names)
    ]
    if not any(fitted):
        n_rows = table.n_rows if rows is None else len(rows)
        raise ValueError(
            f"No column of X can be encoded: in its {n_rows:,} sample(s), each is constant, "
            "empty or an identifier."
        )
    encoder._encodings = [each.encoding if each else None for each in fitted]
    known = [each.encoding.is_known(each.cells).mean() if each else 0.0 for each in fitted]
    encoder._known_shares, encoder._names = np.array(known), list(table.names)
    encoder.n_features_in_ = len(table.names)
    encoder.__dict__.pop("feature_names_in_", None)
    if table.is_named:
        encoder.feature_names_in_ = np.array(table.names, object)
    return fitted


def as_input(encoder: TableEncoder, X: Table) -> Table:
    """A later table, ready to be cut into blocks."""
    return unpacked_as_fitted(X, encoder._names)


def adopt_layout(encoder: TableEncoder, layout: Layout) -> None:
    """Replace the encodings of its fit by those that a target has refined."""
    encoder._encodings, _LAYOUTS[encoder] = layout.encodings, layout
    encoder._known_shares = encoder._known_shares * (np.diff(layout.starts) > 0)


def expect_new_values(encoder: TableEncoder, column: int | None) -> None:
    """Those of a column such as customers' numbers may well all be new in a later table."""
    if column is not None:
        encoder._known_shares[column] = 0


def read_cells(encoder: TableEncoder, X: Table) -> Cells:
    """X may be the cells that it has read already."""
    if isinstance(X, Cells):
        return X
    table = open_table(X)
    if isinstance(table, InputTable) and hasattr(encoder, "_known_shares"):
        table.allow_gaps(compress(encoder._names, encoder._known_shares < 1))
    cells = _layout(encoder).read(table, encoder._find_columns(table), encoder._names)
    # A column that is wrong is so from its first block on.
    if (
        table.n_rows >= _MIN_EXPECTED_CELLS
        and first_row() == 0
        and hasattr(encoder, "_known_shares")
    ):
        is_expected = table.n_rows * encoder._known_shares >= _MIN_EXPECTED_CELLS
        for at in np.flatnonzero(is_expected & (cells.known_shares() == 0)):
            warn(
                f"X's column {encoder._names[at]!r} has no cell like those of the fit. Each is "
                "missing or unseen, so check that it is the same column, written in the same way."
            )
    return cells

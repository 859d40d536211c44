"""A table of mixed columns, turned into numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import TransformerMixin

from nearwise._base.column import Column
from nearwise._base.estimator import Estimator, with_parameters
from nearwise._base.labels import check_row_weights
from nearwise._base.parameters import check_integer
from nearwise._base.state import Field, saved
from nearwise._base.warnings import quietly, warn
from nearwise._tables.kinds import Encoding, EncodingFitter, counted_rows, encode
from nearwise._tables.table import Columns, default_names, find_columns, open_table, without_repeats
from nearwise._typing import Array, Table


def _has_sound_encodings(encoder: "TableEncoder") -> bool:
    used = [each for each in encoder._encodings if each is not None]
    is_whole = len(encoder._encodings) == encoder.n_features_in_ and len(used) > 0
    return is_whole and all(isinstance(each, Encoding) and each.suffixes() for each in used)


def _has_sound_names(encoder: "TableEncoder") -> bool:
    names = encoder._names
    is_whole = len(names) == encoder.n_features_in_ and all(type(name) is str for name in names)
    return is_whole and list(getattr(encoder, "feature_names_in_", names)) == names


@saved(
    "TableEncoder",
    _encodings=Field(list, holds=_has_sound_encodings),
    _names=Field(list, holds=_has_sound_names),
)
@with_parameters
class TableEncoder(TransformerMixin, Estimator):  # type: ignore[misc]
    """Turn a table of numbers, categories, text, dates and missing cells into numbers.

    A number gives a softly clipped robust z-score and piecewise-linear quantile bins. A category is
    one-hot. A date gives its instant as a number, and its place in the day, the week and the year.
    Free text gives indicators of its most frequent words. A column with missing cells in training
    gets an output for them. Constant columns and identifiers give nothing.

    Each column's kind is fixed by `fit`. A frame's columns are then matched by name, and may come
    in any order, in other types, or from another library. Of a category that is too rare for an
    output of its own, only a hash is kept.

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
        How each column is read: "number", "category", "date", "text" or "ignored".
    output_columns_ : ndarray of int, of shape (n_outputs,)
        The position of the column that each output comes from. They ascend.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only if X was a frame whose columns all had text for names.

    References
    ----------
    Gorishniy, Rubachev and Babenko (2022), for the piecewise-linear bins.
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
        X : data frame, array or list of rows, of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as a repeated row, and a row of weight 0 plays no part. Only the
            test for an identifier, a new value in nearly every row, counts each row once.
        """
        return self._fit(open_table(X), sample_weight)

    def fit_transform(self, X: Table, y: Table = None, sample_weight: Table = None) -> Any:
        """`fit` and then `transform`, reading X once."""
        table = open_table(X)
        columns = [table.column(at) for at in range(len(table.names))]
        self._fit(table, sample_weight, columns)
        # The fit has given its warnings about these cells.
        with quietly():
            parts = [(each, each.read(columns[at], self._names[at])) for at, each in self._used()]
        return encode(parts, table.n_rows)

    def transform(self, X: Table) -> Any:
        """Encode rows. A category that training never had gives zeros, or 0.5 for a single output.

        Parameters
        ----------
        X : data frame, array or list of rows
            A frame may have further columns, which are ignored.

        Returns
        -------
        ndarray of float32, of shape (n_samples, n_outputs)
        """
        self._require_fitted()
        table = open_table(X)
        places = self._find_columns(table)
        parts = [
            (each, each.read(table.column(places[at]), self._names[at]))
            for at, each in self._used()
        ]
        return encode(parts, table.n_rows)

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> Array:
        """Name each output after its column, as "age", "age_bin1" or "city=Oslo"."""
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
        self._require_fitted()
        return np.array([each.kind if each else "ignored" for each in self._encodings], object)

    @property
    def output_columns_(self) -> Array:
        self._require_fitted()
        widths = [len(each.suffixes()) if each else 0 for each in self._encodings]
        return np.repeat(np.arange(len(widths)), widths)

    def _used(self) -> list[tuple[int, Encoding]]:
        return [(at, each) for at, each in enumerate(self._encodings) if each is not None]

    def _fit(
        self, table: Columns, sample_weight: Table, columns: list[Column] | None = None
    ) -> "TableEncoder":
        n_bins = check_integer("n_bins", self.n_bins, 0, 10_000)
        max_categories = check_integer("max_categories", self.max_categories, 1)
        listed = self._listed_columns(table.names)
        rows = weights = None
        if sample_weight is not None:
            weights = check_row_weights(sample_weight, table.n_rows)
            rows = None if weights.all() else np.flatnonzero(weights)
            # Scaled, so that no sum of them overflows.
            weights = weights[weights > 0] / weights.max()
        fitter = EncodingFitter(n_bins, max_categories, weights)
        read = table.column if columns is None else columns.__getitem__
        self._encodings: list[Encoding | None] = [
            fitter.fit(counted_rows(read(at), rows), name, at in listed)
            for at, name in enumerate(table.names)
        ]
        if not self._used():
            n_rows = table.n_rows if rows is None else len(rows)
            raise ValueError(
                f"No column of X can be encoded: in its {n_rows:,} sample(s), each is constant, "
                "empty or an identifier."
            )
        self._names: list[str] = list(table.names)
        self.n_features_in_: int = len(table.names)
        self.__dict__.pop("feature_names_in_", None)
        if table.is_named:
            self.feature_names_in_ = np.array(table.names, object)
        return self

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
            else:
                raise ValueError(
                    f"categorical lists {entry!r}, which is neither the name of a column of X "
                    f"nor a position from 0 to {len(names) - 1}."
                )
        return listed

    def _find_columns(self, table: Columns) -> Sequence[int]:
        """Return where each column of the fit is in the table."""
        was_named = hasattr(self, "feature_names_in_")
        are_all_there = set(self._names) <= set(table.names)
        # pandas also has labels that are not text, which are matched if they can be.
        can_match = are_all_there and (was_named or len(table.names) == self.n_features_in_)
        if can_match or (was_named and table.is_named):
            return find_columns(table, self._names)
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

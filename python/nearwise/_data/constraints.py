"""Pairs of rows known to be of one class, or of two."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nearwise._base.arrays import MAX_ROWS, check_integers
from nearwise._base.labels import encode_groups
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer, check_seed
from nearwise._base.values import refuse_masked
from nearwise._base.warnings import warn
from nearwise._data.sampling import draw_pairs
from nearwise._typing import Array, Seed, Table


def _check_pairs(pairs: Table, name: str, n_samples: int) -> Array:
    """Return the distinct pairs, sorted, each with its lower row first."""
    if pairs is None or (isinstance(pairs, Iterable) and not hasattr(pairs, "__array__")):
        pairs = list(pairs or ())
    refuse_masked(pairs, name)
    try:
        listed = np.asarray(pairs)
    except ValueError:
        raise ValueError(f"{name} must list pairs, but its entries differ in length.") from None
    rows = check_integers(listed if listed.size else np.empty((0, 2), int), name)
    if rows.ndim != 2 or rows.shape[1] != 2:
        raise ValueError(f"{name} must have shape (n_pairs, 2), not {rows.shape}.")
    outside = ((rows < 0) | (rows >= n_samples)).any(axis=1)
    if outside.any():
        raise ValueError(
            f"{name} has the pair {tuple(rows[outside.argmax()].tolist())}, but rows run from 0 "
            f"to {n_samples - 1}."
        )
    low, high = rows.min(axis=1), rows.max(axis=1)
    keys = np.unique((low * n_samples + high)[low != high])
    distinct = np.column_stack(np.divmod(keys, n_samples))
    distinct.flags.writeable = False
    return distinct


class Constraints:
    """Pairs of rows of X that are known to be similar, or dissimilar.

    Repeated and reversed pairs count once, and a row paired with itself is dropped.

    Parameters
    ----------
    n_samples : int
        The number of rows in X. A learner refuses constraints made for another number.
    similar : array-like of shape (n_pairs, 2)
        Pairs of row numbers.
    dissimilar : array-like of shape (n_pairs, 2), optional

    Attributes
    ----------
    n_samples : int
    similar, dissimilar : ndarray of shape (n_pairs, 2)
        Sorted, with the lower row first.

    Notes
    -----
    Cross-validation slices X but not constraints. Give each fold its `subset`, or cross-validate a
    `PairClassifier` on the pairs.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> import nearwise as nw
    >>> X, y = load_iris(return_X_y=True)
    >>> constraints = nw.Constraints(150, [(0, 1), (1, 0), (51, 50), (100, 101)], [(0, 50)])
    >>> constraints.similar.tolist()
    [[0, 1], [50, 51], [100, 101]]
    >>> nw.ITML(2).fit(X, constraints=constraints).transform(X).shape
    (150, 2)
    """

    def __init__(self, n_samples: int, similar: Table, dissimilar: Table = None) -> None:
        self.n_samples = check_integer("n_samples", n_samples, 1, MAX_ROWS)
        self.similar = _check_pairs(similar, "similar", self.n_samples)
        self.dissimilar = _check_pairs(dissimilar, "dissimilar", self.n_samples)
        if len(self.dissimilar) > 0:
            first, second = self.chunklets()[self.dissimilar].T
            joined = self.dissimilar[(first == second) & (first >= 0)]
            if len(joined) > 0:
                warn(
                    f"The pair {tuple(joined[0].tolist())} is dissimilar, yet similar pairs join "
                    f"it, directly or in a chain. Pairs that contradict so: {len(joined)}."
                )

    def __repr__(self) -> str:
        return (
            f"<Constraints on {self.n_samples} rows: {len(self.similar)} similar, "
            f"{len(self.dissimilar)} dissimilar>"
        )

    def chunklets(self) -> Array:
        """Return each row's chunklet, the group that chains of similar pairs join, or −1.

        Chunklets are numbered from 0, in the order of their first rows. Only a learner from pairs
        reads them as groups. To the others, and to a classifier's vote, −1 is one class.

        Examples
        --------
        >>> import nearwise as nw
        >>> nw.Constraints(6, [(0, 1), (1, 4), (2, 5)]).chunklets().tolist()
        [0, 0, 1, -1, 0, 1]
        """
        check_memory("The chunklets", (self.n_samples, 1), 40, "Check n_samples.")
        edges = (np.ones(len(self.similar), bool), tuple(self.similar.T.astype(np.int32)))
        _, parts = connected_components(coo_array(edges, (self.n_samples,) * 2), directed=False)
        is_shared = np.bincount(parts) > 1
        return np.asarray(np.where(is_shared, np.cumsum(is_shared) - 1, -1)[parts])

    def subset(self, rows: Table) -> "Constraints":
        """Return the constraints for `X[rows]`: the pairs with both rows kept, renumbered.

        Parameters
        ----------
        rows : array-like
            Distinct row numbers, or a boolean mask.

        Examples
        --------
        >>> import nearwise as nw
        >>> nw.Constraints(6, [(0, 1), (2, 5)]).subset([1, 2, 5]).similar.tolist()
        [[1, 2]]
        """
        refuse_masked(rows, "rows")
        kept = np.asarray(rows)
        if kept.dtype == bool and kept.shape == (self.n_samples,):
            kept = np.flatnonzero(kept)
        kept = check_integers(kept, "rows")
        if kept.ndim != 1 or len(kept) == 0 or kept.min() < 0 or kept.max() >= self.n_samples:
            raise ValueError(f"rows must list row numbers from 0 to {self.n_samples - 1}.")
        numbers = np.full(self.n_samples, -1)
        numbers[kept] = np.arange(len(kept))
        if (numbers >= 0).sum() < len(kept):
            raise ValueError("rows lists a row more than once, so its pairs cannot be renumbered.")
        similar, dissimilar = (
            pairs[(pairs >= 0).all(axis=1)]
            for pairs in (numbers[self.similar], numbers[self.dissimilar])
        )
        return Constraints(len(kept), similar, dissimilar)

    @classmethod
    def from_labels(
        cls, y: Table, n_pairs: int, *, n_dissimilar: int | None = None, random_state: Seed = None
    ) -> "Constraints":
        """Draw pairs at random from labelled rows.

        Rows labelled None or NaN are skipped. So are those labelled −1, unless the only other label
        is 1, or −2 is a label too.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
        n_pairs : int
            How many similar pairs. If fewer exist, all are taken, with a warning.
        n_dissimilar : int, default=n_pairs
        random_state : int, Generator or RandomState, optional
            None is a fixed seed.

        Examples
        --------
        >>> import nearwise as nw
        >>> nw.Constraints.from_labels(["a", "a", "a", "b", "b", None], 3, n_dissimilar=2)
        <Constraints on 6 rows: 3 similar, 2 dissimilar>
        """
        groups = encode_groups(y, None)
        random = check_seed(random_state)
        wanted = {"similar": check_integer("n_pairs", n_pairs, 1)}
        n_dissimilar = n_pairs if n_dissimilar is None else n_dissimilar
        wanted["dissimilar"] = check_integer("n_dissimilar", n_dissimilar, 0)
        drawn = {}
        for kind, count in wanted.items():
            drawn[kind] = draw_pairs(groups, kind == "similar", count, random)
            if len(drawn[kind]) < count:
                warn(f"y has only {len(drawn[kind])} {kind} pairs, of the {count} asked for.")
        return cls(len(groups), **drawn)

    @classmethod
    def from_teachers(
        cls,
        y: Table,
        *,
        subset_size: int | None = None,
        n_subsets: int | None = None,
        random_state: Seed = None,
    ) -> "Constraints":
        """Simulate teachers who each see a few rows, and judge every pair among them.

        The subsets are drawn independently. Rows are skipped as in `from_labels`.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
        subset_size : int, default=twice the number of classes
        n_subsets : int, default=the number of labelled rows over subset_size
        random_state : int, Generator or RandomState, optional
            None is a fixed seed.

        Examples
        --------
        One teacher who sees four rows judges six pairs.

        >>> import nearwise as nw
        >>> judged = nw.Constraints.from_teachers([0, 1, 2] * 10, subset_size=4, n_subsets=1)
        >>> len(judged.similar) + len(judged.dissimilar)
        6
        """
        groups = encode_groups(y, None)
        rows = np.flatnonzero(groups >= 0)
        if len(rows) < 2:
            raise ValueError("y has fewer than two labelled rows, so there are no pairs to judge.")
        if subset_size is None:
            subset_size = min(2 * (int(groups.max()) + 1), len(rows))
        size = check_integer("subset_size", subset_size, 2, len(rows), "the labelled rows")
        count = check_integer("n_subsets", len(rows) // size if n_subsets is None else n_subsets, 1)
        check_memory("The pairs", (count, size * size // 2), 64, "Use fewer or smaller subsets.")

        random = check_seed(random_state)
        subsets = np.array([random.choice(rows, size, replace=False) for _ in range(count)])
        pairs = subsets[:, np.column_stack(np.triu_indices(size, 1))].reshape(-1, 2)
        alike = groups[pairs[:, 0]] == groups[pairs[:, 1]]
        return cls(len(groups), pairs[alike], pairs[~alike])

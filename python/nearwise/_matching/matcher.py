"""Linking the rows of two tables that stand for the same things."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from nearwise._adapter.adapter import EmbeddingAdapter
from nearwise._base.blocks import count_rows
from nearwise._base.estimator import Estimator, with_parameters
from nearwise._base.frames import check_same_columns
from nearwise._base.parameters import check_choice, check_flag, check_integer
from nearwise._base.selections import check_row_pairs
from nearwise._base.state import Field, saved
from nearwise._base.warnings import once_each, warn
from nearwise._index.metrics import has_no_rows, is_plain
from nearwise._matching.candidates import Candidates, find_candidates
from nearwise._matching.held_out import (
    cross_fit,
    held_out_candidates,
    is_among,
    with_unmatched_rows,
)
from nearwise._matching.links import LinkModel, best_threshold, choose_links
from nearwise._neighbors.wrapper import LEARNER
from nearwise._typing import Array, Table

#: With fewer, the probabilities would be the model's start and little else.
_MIN_MATCHES = 10
#: "auto" is one-to-one if that would cost at most this share of the matches.
_MAX_LOST_SHARE = 0.05


@saved(
    "Matcher",
    learner_=LEARNER,
    threshold_=Field(int | float, holds=lambda self: 0 <= self.threshold_ <= 1),
    validation_=Field(dict),
    _links=Field(LinkModel),
    _n_candidates=Field(int, holds=lambda self: self._n_candidates > 0),
)
@with_parameters
class Matcher(Estimator):
    """Links the rows of two tables of vectors that stand for the same thing.

    Each row of A takes its most similar rows of B as candidates. A candidate's probability comes
    from its similarity and from its leads over its rivals in both tables, so give whole tables and
    not a row at a time. It is calibrated on rows that the learner did not see.

    Parameters
    ----------
    learner : learner with `fit_pairs`, "cosine" or "euclidean", optional
        A copy of it is fitted. None is an `EmbeddingAdapter`, or "cosine" if a table is sparse. A
        `FrozenEstimator` is used as it is, and may hold a Pipeline.
    one_to_one : bool or "auto", default="auto"
        Whether a row of either table gets at most one link. "auto" is True if that would cost at
        most 5% of the matches that `fit` is given.
    n_candidates : int, default=10
        The most links that a row of A can get.
    n_jobs : int, optional
        Threads. None uses every core that the process may.

    Attributes
    ----------
    learner_ : the fitted copy of `learner`, or the metric's name
    one_to_one_ : bool
        Whether a row gets at most one link.
    threshold_ : float
        The probability above which `predict` links a pair. It is chosen for F1, and may be set.
    validation_ : dict
        The "precision", "recall" and "f1" of the links of "n_rows" rows that the learner did not
        see, and "candidate_recall", the share of their matches that were among the candidates.
        If A was part of a table, `predict` on the whole does better, above all with a learner.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, of shape (n_features_in_,)
        Only after a fit on a frame whose column names are all text.

    See Also
    --------
    PairClassifier : Judges pairs that are given one by one.

    Examples
    --------
    B holds noisy copies of A's rows, in reverse order. The first 100 matches are known.

    >>> import numpy as np
    >>> import nearwise as nw
    >>> random = np.random.default_rng(0)
    >>> A = random.normal(size=(200, 16))
    >>> B = A[::-1] + 0.2 * random.normal(size=(200, 16))
    >>> matches = [(row, 199 - row) for row in range(100)]
    >>> matcher = nw.Matcher("cosine").fit(A[:100], B, matches)
    >>> matcher.predict(A, B)[-3:].tolist()
    [[197, 2], [198, 1], [199, 0]]
    """

    learner: Any = None
    _: KW_ONLY
    one_to_one: bool | str = "auto"
    n_candidates: int = 10
    n_jobs: int | None = None

    @property
    def one_to_one_(self) -> bool:
        """Whether a row gets at most one link."""
        self._require_fitted()
        return self._links.is_one_to_one

    def fit(self, A: Table, B: Table, matches: Table) -> "Matcher":
        """Learn the similarity, and how likely a candidate is to match.

        Parameters
        ----------
        A : array-like or sparse matrix of shape (n_a, n_features)
            Only rows whose matches are all known. One that is in no pair is taken to have none, and
            shows what that looks like.
        B : array-like or sparse matrix of shape (n_b, n_features)
            All the rows that they were compared with.
        matches : array-like of shape (n_matches, 2)
            A row of A, and a row of B that matches it. At least ten are needed.
        """
        k = check_integer("n_candidates", self.n_candidates, 1)
        learner = self.learner
        if learner is None:
            is_sparse = issparse(A) or issparse(B)
            # Every row is held out once, so each fold adds to the time.
            adapter = EmbeddingAdapter(validation_fraction=0.25, n_jobs=self.n_jobs)
            learner = "cosine" if is_sparse else adapter
        if is_plain(learner):
            options = {
                "row_for_row": False,
                "lazy": False,
                "narrow": True,
                "sparse": learner == "cosine",
            }
            A, B = self._check_tables({"A": A, "B": B}, **options)
        pairs = check_row_pairs(
            matches, n_rows := count_rows(A), count_rows(B), "matches", ("A", "B"), 0
        )
        if len(known := np.unique(np.column_stack(pairs), axis=0)) < _MIN_MATCHES:
            raise ValueError(
                f"It takes {_MIN_MATCHES} matches to calibrate a probability, and there are "
                f"{len(known)}."
            )
        is_one_to_one = self._is_one_to_one(known)

        with once_each():
            fit, search = (
                cross_fit(learner, A, B, known),
                partial(find_candidates, n_jobs=self.n_jobs),
            )
            found, is_scored = held_out_candidates(fit, A, B, n_rows, known, search, k)
        self.learner_, self._n_candidates = fit.learner, k
        if not is_plain(fit.learner):
            self._adopt_features(fit.learner)
        elif not is_plain(learner):  # every match is an exact copy, and cosine has taken its place
            self._check_features(A, "A", reset=True, lazy=True)
        _refuse_one_table(found, known)
        self._calibrate(found, is_scored, known, is_one_to_one)
        return self

    def _is_one_to_one(self, matches: Array) -> bool:
        if not isinstance(self.one_to_one, str):
            return check_flag("one_to_one", self.one_to_one)
        check_choice("one_to_one", self.one_to_one, ("auto",), ", True or False")
        n_distinct = min(len(np.unique(side)) for side in matches.T)
        return n_distinct >= (1 - _MAX_LOST_SHARE) * len(matches)

    def _calibrate(
        self, found: Candidates, is_scored: Array, matches: Array, is_one_to_one: bool
    ) -> None:
        """`is_scored` tells the rows of A that their candidates' learner did not see."""
        pairs, shown = with_unmatched_rows(found, is_scored, matches)
        is_match, counts = is_among(pairs.a, pairs.b, shown), is_scored[pairs.a]
        if not is_match[counts].any():
            raise ValueError(
                "No match is among its row's candidates, so the similarity says nothing of them. "
                "Check that matches lists a row of A and then a row of B, by position."
            )
        self._links = LinkModel.fit(pairs, is_match, counts, is_one_to_one)

        probabilities, counts = self._links.probabilities(found), is_scored[found.a]
        is_match, n_matches = (
            is_among(found.a, found.b, matches),
            int(is_scored[matches[:, 0]].sum()),
        )
        self.threshold_ = best_threshold(probabilities[counts], n_matches)
        is_link = choose_links(found, probabilities - self.threshold_, is_one_to_one) & counts
        n_right, n_links = int(np.sum(is_link & is_match)), int(is_link.sum())
        self.validation_ = {
            "precision": n_right / max(n_links, 1),
            "recall": n_right / n_matches,
            "f1": 2 * n_right / (n_links + n_matches),
            "candidate_recall": int(np.sum(is_match & counts)) / n_matches,
            "n_rows": int(is_scored.sum()),
        }
        sizes, k = np.bincount(matches[:, 0]), self._n_candidates
        if (sizes - k).clip(0).sum() > _MAX_LOST_SHARE * len(matches) and not is_one_to_one:
            warn(
                f"A row of A has up to {sizes.max()} matches, but can get only n_candidates={k} "
                "links. Raise it."
            )

    def _scored(self, A: Table, B: Table) -> tuple[Candidates, Array]:
        self._require_fitted()
        if any(has_no_rows(X) or (isinstance(X, list) and not X) for X in (A, B)):
            return Candidates(*np.empty((3, 0), np.int64)), np.empty(0)
        if is_plain(self.learner_):
            check_same_columns("A", A, "B", B, self)
            options = {"reset": False, "narrow": True, "sparse": self.learner_ == "cosine"}
            A, B = self._check_features(A, "A", **options), self._check_features(B, "B", **options)
        pairs = find_candidates(A, B, self.learner_, self._n_candidates, self.n_jobs)
        return pairs, self._links.probabilities(pairs)

    def predict_proba(self, A: Table, B: Table) -> Any:
        """Return the probability that each row of A matches each of its candidates.

        Parameters
        ----------
        A : array-like or sparse matrix of shape (n_a, n_features)
        B : array-like or sparse matrix of shape (n_b, n_features)

        Returns
        -------
        scipy.sparse.csr_array of shape (n_a, n_b)
        """
        pairs, probabilities = self._scored(A, B)
        entries = pairs.a.astype(np.int32), pairs.b.astype(np.int32)
        return csr_array((probabilities, entries), (count_rows(A), count_rows(B)))

    def predict(self, A: Table, B: Table) -> Array:
        """Return the links: the candidates whose probability is above `threshold_`.

        Where they are to be one-to-one and some share a row, the likeliest set of them is kept.

        Parameters
        ----------
        A : array-like or sparse matrix of shape (n_a, n_features)
        B : array-like or sparse matrix of shape (n_b, n_features)

        Returns
        -------
        ndarray of shape (n_links, 2)
            A row of A and a row of B, in the order of A's rows.
        """
        pairs, probabilities = self._scored(A, B)
        is_link = choose_links(pairs, probabilities - self.threshold_, self.one_to_one_)
        return np.column_stack([pairs.a[is_link], pairs.b[is_link]]).astype(np.int64)


def _refuse_one_table(found: Candidates, matches: Array) -> None:
    firsts = found.subset(np.flatnonzero(np.diff(found.a, prepend=-1)))
    is_unlisted_self = (firsts.a == firsts.b) & ~is_among(firsts.a, firsts.b, matches)
    if is_unlisted_self.mean() > 0.5:
        raise ValueError(
            "For most rows of A the best candidate is B's row of the same number, and matches does "
            "not list that pair. If the tables match row for row, give only the rows whose matches "
            "are all listed. If they are one table, find its duplicates with nearwise.cluster."
        )

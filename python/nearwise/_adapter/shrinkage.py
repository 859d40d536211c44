"""How much of its change from the identity a map keeps, by the evidence of held-out queries."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearwise._adapter.corpus import Corpus
from nearwise._adapter.folds import MIN_QUERIES
from nearwise._adapter.validation import Ranking, Validation
from nearwise._base.labels import factorize
from nearwise._selection.folds import ENOUGH_GROUPS, paired_test, standard_error
from nearwise._typing import Array

#: These fractions are ranked, and the scores are interpolated to the finer grid.
_TRIED, _GRID = np.array([0, 0.15, 0.3, 0.5, 0.75, 1]), np.linspace(0, 1, 21)
#: A fraction that did well on every development set, and how many observations it counts for. With
#: a few dozen queries or items, it beats the one that they choose.
_PRIOR_FRACTION, _PRIOR_COUNT = 1 / 3, 75
#: Unclicked items may lose this much nDCG. Any more counts this many times over.
_TOLERATED_LOSS, _LOSS_PENALTY = 0.015, 5
#: A loss is plain if it is this many standard errors. A few items often have most of it.
_PLAIN_MARGIN = 2.5
#: The fraction rises from 0 to its full value as the gain goes between these standard errors.
_NO_EVIDENCE, _FULL_EVIDENCE = 0.75, 1.5
#: The adapter must also be this many standard errors above its score with the queries shuffled.
_MARGIN_OVER_CHANCE = 4.5


def towards_prior(fraction: float, corpus: Corpus, validation: Validation) -> float:
    """What to make of a fraction that the held-out queries chose.

    Their choice is as uncertain as the new items are few, so far as those bear on it.
    """
    inverse = 1 / np.count_nonzero(validation.is_typical)
    if share := corpus.concern_for_unclicked:
        inverse += share * (1 / max(len(np.unique(validation.new_items)), 1) - inverse)
    return float(_PRIOR_FRACTION + (fraction - _PRIOR_FRACTION) / (1 + _PRIOR_COUNT * inverse))


class Shrinkage:
    """`rank` gives the ranking of the folds' maps when they keep some fraction of their change."""

    def __init__(
        self,
        corpus: Corpus,
        validation: Validation,
        groups: Array,
        rank: Callable[[float], Ranking],
    ) -> None:
        self._corpus, self._validation, self._rank = corpus, validation, rank
        self._groups = groups[validation.queries[validation.is_typical]]

    def _gains(self, fraction: float) -> Array:
        return self._validation.typical(self._rank(fraction).smooth - self._rank(0).smooth)

    def _gain_of_new_items(self, fraction: float, items: Array) -> tuple[float, float]:
        """The mean, in which each item counts once, and its standard error."""
        gains = self._rank(fraction).new - self._rank(0).new
        by_item = np.bincount(items, gains[~np.isnan(gains)]) / np.bincount(items)
        return float(by_item.mean()), standard_error(by_item)

    def best_fraction(self) -> float:
        """The best for the queries to come, of those that spare the items that have no click."""
        utility = np.interp(_GRID, _TRIED, [self._gains(each).mean() for each in _TRIED])
        distinct, items = factorize(self._validation.new_items)
        share, most = self._corpus.concern_for_unclicked, 1.0
        if len(distinct) > 1:
            found = np.transpose([self._gain_of_new_items(each, items) for each in _TRIED])
            gains, errors = (np.interp(_GRID, _TRIED, each) for each in found)
            utility += share * _LOSS_PENALTY * np.minimum(gains - errors + _TOLERATED_LOSS, 0)
            # The prior may overrule a loss that is in doubt, but not one that is plain.
            most -= share * (1 - _GRID[gains + _PLAIN_MARGIN * errors >= -_TOLERATED_LOSS].max())
        return min(towards_prior(_GRID[utility.argmax()], self._corpus, self._validation), most)

    def by_evidence(self, fraction: float) -> tuple[float, str]:
        """As much of that fraction as its gain supports, and the reason."""
        validation, gains = self._validation, self._gains(fraction)
        # Where the pairs are nonsense both scores are chance's, and one may pass the other by luck.
        ranking = self._rank(fraction)
        if (
            paired_test(validation.typical(ranking.ndcg - validation.chance(ranking)))
            <= _MARGIN_OVER_CHANCE
        ):
            return 0, "The adapter ranks no better than chance might."
        groups = self._groups
        if self._corpus.relevance.from_labels:
            # New rows will be of classes that the whole map has seen.
            gains, groups = (each[validation.are_seen_classes] for each in (gains, groups))
            if len(gains) < MIN_QUERIES:
                return fraction, "The classes have too few rows to test a map, so it is shrunk."
        margin = paired_test(gains, groups)
        if margin >= _FULL_EVIDENCE:
            return fraction, "The adapter gains more than chance would give."
        if margin > _NO_EVIDENCE:
            support = (margin - _NO_EVIDENCE) / (_FULL_EVIDENCE - _NO_EVIDENCE)
            return support * fraction, "The adapter's gain may be chance, so its map is shrunk."
        if gains.mean() > 0 and (n_groups := len(np.unique(groups))) < ENOUGH_GROUPS:
            return 0, f"{n_groups} groups are too few to tell this gain from chance."
        return 0, "The adapter gains no more than chance might give."

    def scores(self, fraction: float) -> dict[str, Any]:
        plain, adapted = self._rank(0), self._rank(fraction)
        before, after = (self._validation.typical(each.ndcg) for each in (plain, adapted))
        seen, new = (
            gains[~np.isnan(gains)]
            for gains in (adapted.seen - plain.seen, adapted.new - plain.new)
        )
        return {
            "cosine": float(before.mean()),
            "adapter": float(after.mean()),
            "gain_se": standard_error(after - before, self._groups),
            "seen_items": float(seen.mean()) if len(seen) else None,
            "new_items": float(new.mean()) if len(new) else None,
            "n_queries": len(before),
        }


def report(fraction: float, reason: str, **scores: Any) -> dict[str, Any]:
    """What `validation_` holds."""
    unscored = dict.fromkeys(("cosine", "adapter", "gain_se", "seen_items", "new_items"))
    kept = {"kept": "adapter" if fraction > 0 else "cosine", "reason": reason}
    return kept | {"map_fraction": float(fraction)} | unscored | {"n_queries": 0} | scores

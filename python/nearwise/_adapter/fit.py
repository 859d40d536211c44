"""The embedding adapter: a descent on InfoNCE for each fold, stopped and judged by validation."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nearwise._adapter.corpus import Corpus, gather_corpus
from nearwise._adapter.descent import BasisMap, Batches, Descent
from nearwise._adapter.folds import MIN_QUERIES, held_out_folds, query_groups
from nearwise._adapter.relevance import Relevance
from nearwise._adapter.shrinkage import Shrinkage, report, towards_prior
from nearwise._adapter.spectrum import axis_weights
from nearwise._adapter.validation import Ranking, Validation
from nearwise._engine import Engine
from nearwise._learner import LearnedMap
from nearwise._linalg.algebra import matmul
from nearwise._optim.stopping import EarlyStopping, Monitor, Stop
from nearwise._selection.votes import HeldOut
from nearwise._typing import Array, Points

#: Validation first comes after so many steps from pairs, or from classes, and then each time that
#: they have grown by this factor. Earlier checks would be chosen only by their noise.
_FIRST_CHECK, _FIRST_CHECK_OF_CLASSES, _CHECK_GROWTH = 27, 12, 1.5
#: Patience is this many checks, or one check once they are that many steps apart.
_PATIENCE, _PATIENCE_STEPS = 2, 30
#: Checks must add this share to the gain over cosine, or to the floor if that is more.
_MIN_ADDED_GAIN, _GAIN_FLOOR = 0.04, 0.05
#: From pairs, the steps are judged with this fraction of the map's change. A longer descent that is
#: then shrunk does better than a shorter one that is not.
_CHECKED_FRACTION = 0.75
#: Beside at most this many folds, one more descent trains on all the queries.
_FEW_FOLDS = 2


@dataclass(frozen=True)
class Settings:
    #: None unless it is less than the features.
    n_components: int | None
    maps_items: bool
    temperature: float
    validation_fraction: float
    #: Folds are taken until they hold so many queries.
    min_held_out: int
    max_iter: int
    random: np.random.Generator
    monitor: Monitor
    engine: Engine


class AdapterFit(NamedTuple):
    learned: LearnedMap
    validation: dict[str, Any]
    curve: list[float]
    stop: Stop
    #: From classes, the neighbours of held-out rows under the metric that was kept.
    neighbors: HeldOut | None = None
    #: Gives each fold's rows of the user's queries, and its map. There are none if cosine was kept.
    folds: Callable[[], list[tuple[Array, LearnedMap]]] = list


def fit_adapter(
    queries: Points, items: Points, relevance: Relevance, settings: Settings
) -> AdapterFit:
    d, fraction, engine = settings.n_components, settings.validation_fraction, settings.engine
    corpus = gather_corpus(queries, items, relevance, d, settings.random)
    # Plain cosine. With `n_components` it is the cosine on so many principal axes.
    identity = BasisMap(np.eye(len(corpus.basis.axes), dtype=np.float32)[:d])
    learned = partial(_learned, corpus, d)

    groups = query_groups(corpus)
    if reason := _why_untried(corpus, groups, fraction > 0):
        return AdapterFit(learned([]), report(0, reason), [], Stop.CONVERGED)
    folds = (
        held_out_folds(corpus, groups, fraction, settings.min_held_out, settings.random)
        if fraction
        else []
    )
    held_out = [fold.held for fold in folds] + [np.empty(0, np.int64)] * (len(folds) <= _FEW_FOLDS)
    hard, most = corpus.hard_negatives(d, engine), corpus.max_fraction
    descents = [_start(corpus, hard, held, identity, settings) for held in held_out]
    from_labels = corpus.relevance.from_labels
    run = _Run(descents, _FIRST_CHECK_OF_CLASSES if from_labels else _FIRST_CHECK)

    def shrunk(maps: list[BasisMap], kept: float) -> list[BasisMap]:
        return [identity.towards(each, float(kept)) for each in maps] if kept else []

    checkpoints = run.checkpoints(settings, lambda maps: learned(shrunk(maps, most)).components)
    if fraction == 0:
        deque(checkpoints, maxlen=0)
        untested = report(most, "validation_fraction is 0, so the adapter was not tested.")
        return AdapterFit(learned(shrunk(run.maps(), most)), untested, run.curve, run.stop)

    validation = Validation(corpus, folds, settings.maps_items, engine)

    plain = validation.rank([identity] * len(folds))
    plain_loss = validation.loss(plain)

    def rank(maps: list[BasisMap], kept: float) -> Ranking:
        return validation.rank(shrunk(maps[: len(folds)], kept)) if kept else plain

    # A vote does as well with few steps as with many that are shrunk.
    checked = towards_prior(1 if from_labels else _CHECKED_FRACTION, corpus, validation)
    best = _stop_early(
        run, checkpoints, lambda maps: validation.loss(rank(maps, checked)) - plain_loss
    )
    shrinkage = Shrinkage(corpus, validation, groups, ranked := cache(partial(rank, best)))
    tried = min(checked if from_labels else shrinkage.best_fraction(), most)
    kept, reason = shrinkage.by_evidence(tried)
    found = report(kept, reason, **shrinkage.scores(kept or tried))
    maps = shrunk(best, kept)

    def by_fold() -> list[tuple[Array, LearnedMap]]:
        return [
            (np.flatnonzero(np.isin(corpus.query_numbers, fold.own)), learned([map_]))
            for fold, map_ in zip(folds, maps, strict=False)
        ]

    return AdapterFit(learned(maps), found, run.curve, run.stop, ranked(kept).neighbors, by_fold)


def _why_untried(corpus: Corpus, groups: Array, is_tested: bool) -> str | None:
    """The reason to keep cosine untried, if any. Groups that allow no test are refused."""
    if (count := len(corpus.answerable)) == 0:
        return "No class has two distinct rows, so there is nothing to learn from."
    if not is_tested:
        return None
    if count < MIN_QUERIES:
        return f"It takes {MIN_QUERIES} queries to tell a gain from chance, and there are {count}."
    if len(np.unique(groups[corpus.answerable])) < 2:
        raise ValueError(
            "Every query with a relevant item is in one group, so none can be held out."
        )
    if (corpus.n_relevant >= corpus.n_candidates)[corpus.answerable].all():
        return "Every item is relevant to every query, so there is none to rank lower."
    return None


def _start(
    corpus: Corpus, hard: Any, held: Array, identity: BasisMap, settings: Settings
) -> Descent:
    batches = Batches(corpus, hard, held, settings.random)
    common = settings.maps_items, settings.temperature, settings.engine
    # Fitted to classes, weights on the axes cost a vote about a point of accuracy.
    if corpus.relevance.from_labels:
        weights = np.ones(corpus.items.shape[1], np.float32)
    else:
        weights = axis_weights(corpus, batches, settings.n_components, *common)
    return Descent(corpus, batches, identity, weights, *common)


class _Run:
    """The folds' descents, in step with each other."""

    def __init__(self, descents: list[Descent], first_check: int) -> None:
        self._descents, self._first_check, self.stop = descents, first_check, Stop.NOT_YET
        self.curve: list[float] = []

    def maps(self) -> list[BasisMap]:
        return [descent.result for descent in self._descents]

    def checkpoints(
        self, settings: Settings, to_components: Callable[[list[BasisMap]], Array]
    ) -> Iterator[list[BasisMap]]:
        """Step until `stop` is set. Yield the maps ever more seldom, and after the last step."""
        # A callback may keep its `Progress`, and read the components after later steps.
        observe = settings.monitor.observer(lambda later: to_components([each() for each in later]))
        next_check = self._first_check
        while not self.stop:
            self.curve.append(float(np.mean([descent.step() for descent in self._descents])))
            if observe([descent.snapshot() for descent in self._descents], self.curve[-1]):
                self.stop = Stop.CALLBACK
            elif len(self.curve) == settings.max_iter:
                self.stop = Stop.MAX_ITER
            if self.stop or len(self.curve) == next_check:
                next_check = int(_CHECK_GROWTH * next_check)
                yield self.maps()


def _stop_early(
    run: _Run, checkpoints: Iterator[list[BasisMap]], loss: Callable[[list[BasisMap]], float]
) -> list[BasisMap]:
    """End the run once its held-out loss has ceased to fall, and return its best maps."""
    maps = next(checkpoints)
    stopping, n_steps = (
        EarlyStopping(loss(maps), maps, _GAIN_FLOOR, _MIN_ADDED_GAIN),
        len(run.curve),
    )
    for maps in checkpoints:
        patience = 1 if len(run.curve) - n_steps >= _PATIENCE_STEPS else _PATIENCE
        n_steps = len(run.curve)
        if stopping.has_stalled(loss(maps), maps, patience):
            run.stop = Stop.CONVERGED  # also if a callback or `max_iter` ended the same step
    return stopping.best


def _learned(corpus: Corpus, d: int | None, maps: list[BasisMap]) -> LearnedMap:
    """The mean of the maps, or with none, plain cosine's.

    The folds' maps start alike and stay near, so their mean has the benefit of all their queries.
    """
    basis = corpus.basis
    if not maps:
        L = np.eye(len(corpus.std)) if d is None else basis.axes[:d].copy()
    else:
        matrix = np.asarray(np.mean([each.matrix for each in maps], axis=0, dtype=np.float64))
        residual_scale = float(np.mean([each.residual_scale for each in maps]))
        L = basis.in_features(matrix, residual_scale) if d is None else matmul(matrix, basis.axes)
    return LearnedMap(L, np.zeros_like(corpus.std), corpus.std)

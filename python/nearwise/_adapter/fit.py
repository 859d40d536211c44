"""The embedding adapter: a descent on InfoNCE for each fold, stopped and judged by validation."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearwise._adapter.corpus import Corpus, gather_corpus
from nearwise._adapter.descent import BasisMap, Batches, Descent
from nearwise._adapter.relevance import Relevance
from nearwise._adapter.spectrum import axis_weights
from nearwise._adapter.validation import (
    MIN_QUERIES,
    Ranking,
    held_out_folds,
    judge,
    rank,
    related_queries,
    verdict,
)
from nearwise._engine import Engine
from nearwise._learner import LearnedMap
from nearwise._linalg.algebra import matmul
from nearwise._optim.stopping import EarlyStopping, Monitor, Stop
from nearwise._selection.votes import HeldOut
from nearwise._typing import Array, Points

#: Validation comes after this many steps, and then each time that they have grown by this factor.
_FIRST_CHECK, _CHECK_GROWTH = 8, 1.5
#: Patience is this many checks, or one check once they are that many steps apart.
_PATIENCE, _PATIENCE_STEPS = 2, 30
#: A reduced map overfits the subjects of the training queries. So only this fraction of its change
#: from its start is kept, unless that raises the held-out loss by this much.
_REDUCED_UPDATE_FRACTION, _MAX_LOSS_INCREASE = 0.7, 0.01


@dataclass(frozen=True)
class Settings:
    #: None unless it is less than the features.
    n_components: int | None
    maps_items: bool
    temperature: float
    validation_fraction: float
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


def fit_adapter(
    queries: Points, items: Points, relevance: Relevance, settings: Settings
) -> AdapterFit:
    d, fraction, engine = settings.n_components, settings.validation_fraction, settings.engine
    corpus = gather_corpus(queries, items, relevance, d, settings.random)
    # Plain cosine. With `n_components` it is the cosine on so many principal axes.
    identity = BasisMap(np.eye(len(corpus.basis.axes), dtype=np.float32)[:d])
    learned = partial(_learned, corpus, d)

    groups = related_queries(corpus)
    if fraction > 0 and (reason := _why_untestable(corpus, groups)):
        return AdapterFit(learned([]), verdict("cosine", reason), [], Stop.CONVERGED)
    no_queries = np.empty(0, np.int64)
    folds = held_out_folds(corpus, groups, fraction, settings.random) if fraction else [no_queries]
    hard = corpus.hard_negatives(d, engine)
    run = _Run([_start(corpus, hard, held, identity, settings) for held in folds])

    def shrunk(maps: list[BasisMap]) -> list[BasisMap]:
        return [identity.towards(each, corpus.update_fraction) for each in maps]

    checkpoints = run.checkpoints(settings, lambda maps: learned(shrunk(maps)).components)
    if fraction == 0:
        deque(checkpoints, maxlen=0)
        untested = verdict("adapter", "validation_fraction is 0, so the adapter was not tested.")
        return AdapterFit(learned(shrunk(run.maps())), untested, run.curve, run.stop)

    def validate(maps: list[BasisMap]) -> Ranking:
        return rank(corpus, folds, maps, settings.maps_items, engine)

    starts = run.maps()
    best, adapted = _stop_early(run, checkpoints, validate)
    if d is not None:
        nearer = [
            start.towards(end, _REDUCED_UPDATE_FRACTION)
            for start, end in zip(starts, best, strict=True)
        ]
        if (ranking := validate(nearer)).loss < adapted.loss + _MAX_LOSS_INCREASE:
            best, adapted = nearer, ranking
    # Shrunk after early stopping, or longer training would have undone it.
    if corpus.update_fraction < 1:
        adapted = validate(best := shrunk(best))

    plain = rank(corpus, folds, [identity] * len(folds), maps_items=d is not None, engine=engine)
    validation = judge(corpus, plain, adapted, groups)
    if validation["kept"] == "cosine":
        return AdapterFit(learned([]), validation, run.curve, run.stop, plain.neighbors)
    return AdapterFit(learned(best), validation, run.curve, run.stop, adapted.neighbors)


def _why_untestable(corpus: Corpus, groups: Array) -> str | None:
    """The reason to keep cosine untested, if any. Groups that allow no test are refused."""
    if (count := len(corpus.answerable)) < MIN_QUERIES:
        return f"It takes {MIN_QUERIES} queries to tell a gain from chance, and there are {count}."
    if len(np.unique(groups[corpus.answerable])) < 2:
        raise ValueError(
            "Every query with a relevant item is in one group, so none can be held out."
        )
    if (corpus.n_relevant >= corpus.n_candidates)[corpus.answerable].all():
        return "Every item is relevant to every query, so any ranking is right."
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

    def __init__(self, descents: list[Descent]) -> None:
        self._descents, self.stop = descents, Stop.NOT_YET
        self.curve: list[float] = []

    def maps(self) -> list[BasisMap]:
        return [descent.result for descent in self._descents]

    def checkpoints(
        self, settings: Settings, to_components: Callable[[list[BasisMap]], Array]
    ) -> Iterator[list[BasisMap]]:
        """Step until `stop` is set. Yield the maps ever more seldom, and after the last step."""
        # A callback may keep its `Progress`, and read the components after later steps.
        observe = settings.monitor.observer(lambda later: to_components([each() for each in later]))
        next_check = _FIRST_CHECK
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
    run: _Run, checkpoints: Iterator[list[BasisMap]], validate: Callable[[list[BasisMap]], Ranking]
) -> tuple[list[BasisMap], Ranking]:
    """End the run once its held-out loss has ceased to fall, and return its best maps."""
    ranking, n_steps = validate(maps := run.maps()), 0
    stopping = EarlyStopping(ranking.loss, (maps, ranking), loss_floor=1)
    for maps in checkpoints:
        patience = 1 if len(run.curve) - n_steps >= _PATIENCE_STEPS else _PATIENCE
        ranking, n_steps = validate(maps), len(run.curve)
        if stopping.has_stalled(ranking.loss, (maps, ranking), patience):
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

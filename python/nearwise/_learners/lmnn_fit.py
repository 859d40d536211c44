"""The steps of fitting LMNN, which its local variant goes on from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearwise._fitting.data import Data
from nearwise._fitting.descent import minimize_in_rounds
from nearwise._fitting.margin_loss import MarginTerms
from nearwise._fitting.monitor import Monitor
from nearwise._fitting.objectives import Scoring
from nearwise._fitting.quasi_newton import QuasiNewton
from nearwise._fitting.sampling import EVERYTHING, Sample, labels_of, solve_in_samples
from nearwise._fitting.training_set import in_coordinates, whiten
from nearwise._learners.labelled import Request
from nearwise._typing import Array, Points, Rows
from nearwise._validation.parameters import check_real

#: The mean squared distance to a target at the start: about where fits end up.
_START_DISTANCE = 3.0
_TRIAL_ROWS = 256
_RIDGE = 1e-3


def check_push_weight(value: Any) -> float:
    weight = check_real("push_weight", value, 0, 1e12)
    if weight == 0:
        raise ValueError("push_weight must be above 0, or every distance would shrink to 0.")
    return weight


@dataclass(frozen=True)
class Settings:
    n_neighbors: int
    push_weight: float
    most_impostors: int | None = None
    alpha: float = 0
    given_targets: Array | None = None


class MarginFit:
    """Its parameters act on coordinates that whiten the pairs of targets.

    The pull term is round there, which shortens the path to the optimum and does not move it.
    """

    def __init__(self, request: Request, settings: Settings, monitor: Monitor) -> None:
        self._request, self._settings, self._monitor = request, settings, monitor
        training = self._training = request.training
        monitor.unit = 1e-3
        monitor.be_patient_for(len(training.labels), 25)

        #: The last sample's targets, as rows of X.
        self.targets = settings.given_targets
        self._target_map: Array | None = None
        self._probed_labels = labels_of(training.labels, training.probed)
        nearest = self.targets
        if nearest is None or request.sampler is not None:
            nearest = self._nearest(training.X[training.probed], self._probed_labels, None)
        if self.targets is None and request.sampler is None:
            self.targets = nearest
        rows, columns = np.nonzero(nearest >= 0)
        scatter = training.pair_scatter(rows, nearest[rows, columns])

        penalty = np.diag(settings.alpha / training.span.variances)
        self._change = whiten(scatter + penalty / max(len(rows), 1), _RIDGE)
        self._penalty = self._change @ penalty @ self._change.T if settings.alpha else 0
        self.data = training.data(self._change)
        self.parameters = self._start(nearest)
        monitor.to_components = self.components

    def _nearest(self, points: Points, labels: Rows, anchors: Rows | None) -> Array:
        return self._training.find_targets(points, labels, anchors, self._settings.n_neighbors)

    def _start(self, targets: Array) -> Array:
        request = self._request
        if not isinstance(request.init, str):
            return self.parameters_of(request.init)
        name = "pca" if request.init == "auto" else request.init
        starts = [in_coordinates(request.named_start(name), self._change)]
        if request.init == "auto":
            starts.append(np.eye(request.rank, len(self._change)))
        starts = [start * (np.sqrt(_START_DISTANCE) / np.linalg.norm(start)) for start in starts]
        if len(starts) == 1:
            return np.asarray(starts[0])

        # Impostors are what a start costs, and a few rows' loss shows how many there will be.
        anchors = np.arange(0, len(targets), 1 + len(targets) // _TRIAL_ROWS, dtype=np.int32)
        few = np.full_like(targets, -1)
        few[anchors] = targets[anchors]
        terms = MarginTerms(self._probed_labels, few, 1, anchors=anchors)
        loss = self._training.margin_loss(self.data, terms, Scoring())
        return np.asarray(min(starts, key=lambda start: loss(start)[0]))

    def components(self, A: Array) -> Array:
        return self._request.to_components(A @ self._change, self._training.raw_scale)

    def parameters_of(self, L: Array) -> Array:
        return in_coordinates(self._training.span.from_features(L), self._change)

    def terms(self) -> MarginTerms:
        """Those of the whole loss, with the current targets."""
        assert self.targets is not None
        settings = self._settings
        return MarginTerms(
            self._training.labels, self.targets, settings.push_weight, settings.most_impostors
        )

    def retarget(self) -> None:
        """From now on, choose the targets under the map learned so far."""
        self._target_map = self.parameters
        if self._request.sampler is None:
            self.targets = self._nearest(
                self.data.project(self.parameters), self._training.labels, None
            )

    def _sampled(self, sample: Sample) -> tuple[Data, MarginTerms]:
        training, rows = self._training, sample.rows
        anchor_rows = rows[sample.anchors]
        given = self._settings.given_targets if self._target_map is None else None
        if given is not None:
            rows = np.union1d(rows, given[anchor_rows][given[anchor_rows] >= 0])
        anchors = np.searchsorted(rows, anchor_rows).astype(np.int32)
        data, labels = training.data(self._change, rows), labels_of(training.labels, rows)

        if given is not None:
            targets = np.full((len(rows), given.shape[1]), -1)
            found = given[anchor_rows]
            targets[anchors] = np.where(found >= 0, np.searchsorted(rows, found), -1)
        else:
            points = (
                training.X[rows] if self._target_map is None else data.project(self._target_map)
            )
            targets = self._nearest(points, labels, anchors)
            self.targets = np.full((len(training.labels), targets.shape[1]), -1)
            self.targets[rows] = np.where(targets >= 0, rows[targets], -1)
        return data, replace(self.terms(), labels=labels, targets=targets, anchors=anchors)

    def _solve(self, sample: Sample, start: Array, optimiser: QuasiNewton, steps: int) -> Array:
        data, terms = (self.data, self.terms()) if sample is EVERYTHING else self._sampled(sample)
        scoring = Scoring(sample.share * len(self._training.labels), sample.share * self._penalty)
        loss = self._training.margin_loss(data, terms, scoring)
        return minimize_in_rounds(loss.at(start), start, self._monitor, optimiser, steps)

    def run_pass(self) -> None:
        optimiser = QuasiNewton(self.parameters.size, has_kinks=True)
        self.parameters = solve_in_samples(
            self._solve, self._request.sampler, self.parameters, optimiser, self._monitor
        )

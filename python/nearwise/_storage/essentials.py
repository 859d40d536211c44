"""What a file keeps of each object: all that it needs to answer, and no more of the user's data.

The object itself is never changed. `save` writes the attributes that `essentials` returns.
"""

import copy
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np

from nearwise._data.moments import Moments
from nearwise._data.pools import Pools, counted_classes
from nearwise._index.index import Index
from nearwise._index.metrics import steps_of
from nearwise._linear.from_pairs import ClosedFormLearner
from nearwise._linear.rca import RCA
from nearwise._neighbors.voting_estimator import VotingClassifier, VotingEstimator
from nearwise._storage.factors import rotated, without_lone_rows


@singledispatch
def essentials(value: Any) -> dict[str, Any]:
    return dict(vars(value))


@essentials.register
def _of_voters(model: VotingEstimator) -> dict[str, Any]:
    """Leave out the rows of weight 0, and the columns that are ignored."""
    state, pools = dict(vars(model)), model._pools
    is_voter, stand_ins = pools.weights > 0, np.zeros(1, pools.targets.dtype)
    targets = pools.targets.copy()
    if isinstance(model, VotingClassifier):
        # A fit has done this, unless it was that of an earlier release.
        state["classes_"], targets = counted_classes(
            model.classes_, targets, pools.weights, model.class_weight
        )
        # Each class must still have a row, also one that `class_weight` silences.
        silent = np.setdiff1d(np.arange(len(state["classes_"])), targets[is_voter])
        stand_ins = silent if len(silent) > 0 else stand_ins
    targets[~is_voter] = np.resize(stand_ins, np.count_nonzero(~is_voter))
    state["_pools"] = Pools(targets, pools.weights, pools.rows, pools.sizes)
    if "_table" in state:
        is_used = ~np.isin(model.encoder_.kinds_, ["ignored", "identifier"])
        state["_table"] = model._table.only(is_voter, is_used)
    return state


@essentials.register
def _of_closed_form(model: ClosedFormLearner) -> dict[str, Any]:
    """Only RCA learns from the rows that have no similar row."""
    stats = model._stats
    if isinstance(model, RCA):
        grouped, ungrouped = without_lone_rows(stats.grouped, stats.ungrouped)
    else:
        grouped, ungrouped = stats.grouped, Moments.empty(model.n_features_in_)
    stats = replace(stats, grouped=rotated(grouped), ungrouped=rotated(ungrouped))
    return vars(model) | {"_stats": stats}


@essentials.register
def _of_index(index: Index) -> dict[str, Any]:
    """Its metric is never fitted further. With the rows that stay, the sums could give the rest."""
    state = index._saved_state()
    steps = {id(step): _without_sums(step) for step in steps_of(state["metric"])}
    return state | {"metric": copy.deepcopy(state["metric"], steps)}


def _without_sums(step: Any) -> Any:
    if not (isinstance(step, ClosedFormLearner) and step.__sklearn_is_fitted__()):
        return step
    step, nothing = copy.copy(step), Moments.empty(step.n_features_in_)
    step._stats = replace(step._stats, grouped=nothing, ungrouped=nothing)
    return step

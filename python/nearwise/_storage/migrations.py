"""The steps that bring a file of an earlier format up to date."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearwise._storage.ticks import MARKER
from nearwise._tables.labels import hashes_of


class Record(NamedTuple):
    """A saved object before it is rebuilt, under the names that the file gives.

    Its arrays have been read, and the objects inside it are already rebuilt. A migration may add
    another object to its state as a record, in the current format.
    """

    type: str
    #: An estimator's arguments. None for other objects.
    parameters: Any
    #: Empty for an estimator that was not fitted.
    state: dict[str, Any]


def _to_format_2(record: Record) -> Record:
    """Add the state that format 1 lacks, with the values that leave every result as it was."""
    if not record.state or record.type in ("Evidence", "Moments"):
        return record
    added: dict[str, Any] = {MARKER: True}
    match record.type:
        case "LMNN":
            added["alpha_"] = float(record.parameters["alpha"])
        case "AutoMetric":
            added["failures_"] = {}
        case "KNNClassifier":
            # Only this format holds the rows in the order in which they came.
            added["_rows"] = np.arange(len(record.state["_labels"]))
        case "LocalLMNN":
            added["_ranks"] = np.argsort(record.state["regions_"], kind="stable")
        case "CodingSimilarity":
            added |= {"_odds_correlations": record.state["correlations_"], "_bias": 0.0}
    return record._replace(state=added | record.state)


def _to_format_3(record: Record) -> Record:
    """An index has lost no row, and a vote was not tuned."""
    added: dict[str, Any] = {}
    if record.type == "Index":
        items = record.state["items"]
        dtype = items.dtype.name if len(items) > 0 else None
        added = {"numbers": None, "n_rows": len(items), "dtype": dtype}
    elif record.type == "KNNClassifier" and record.state:
        added = {"n_neighbors_": None, "temperature_": None}
    return record._replace(state=added | record.state)


def _to_format_4(record: Record) -> Record:
    """Formats 2 and 3 hold a classifier's rows in an order that keeps no trace of the user's."""
    is_voting = record.type == "KNNClassifier" and record.state
    return record._replace(state={"_rows": None} | record.state) if is_voting else record


def _to_format_5(record: Record) -> Record:
    """Every vote has `Pools` of integer classes, a table's a `VoteRule`, and rare values hashes."""
    kind, state, names = record.type, dict(record.state), ("targets", "weights", "rows", "sizes")
    match kind if state else None:
        case "Pools":
            state = {name: state[name] for name in names}
        case "CategoryEncoding":
            state["rare"] = np.unique(hashes_of(state["rare"]))
        case "CalibratedVote":
            renamed = {"copy_factor": "duplicate_factor", "reserve": "smoothing"}
            kind, state = "VoteRule", {renamed.get(old, old): value for old, value in state.items()}
        case "TableClassifier" | "TableRegressor":
            state["_rule"] = state.pop("_vote")
            if kind == "TableClassifier":
                pools = vars(state["_pools"]) | {"targets": state["_pools"].targets.astype(int)}
                state["_pools"] = Record("Pools", None, {name: pools[name] for name in names})
        case "KNNClassifier" | "LocalLMNN":
            # The labels are in the index's order, and the rows say where each was in X.
            labels, rows = state.pop("_labels"), state.pop("_rows", None)
            state |= {"_has_row_numbers": rows is not None} if kind == "KNNClassifier" else {}
            rows, ones = np.arange(len(labels)) if rows is None else rows, np.ones(len(labels))
            parts = labels[np.argsort(rows)], ones, rows, ones.astype(int)
            state["_pools"] = Record("Pools", None, dict(zip(names, parts, strict=True)))
    return Record(kind, record.parameters, state)


#: The first takes a record from format 1 to 2, and so on. Adding one is what starts a new format.
MIGRATIONS: list[Callable[[Record], Record]] = [
    _to_format_2,
    _to_format_3,
    _to_format_4,
    _to_format_5,
]


def current_format() -> int:
    return 1 + len(MIGRATIONS)


def migrated(record: Record, file_format: int) -> Record:
    for migration in MIGRATIONS[file_format - 1 :]:
        record = migration(record)
    return record

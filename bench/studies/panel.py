"""Every estimator's test error at its defaults on the real sets, compared with a saved run.

The run fails if a cell raises, if an estimator's geometric mean of new ÷ saved error is over 1.01,
or if a cell is worse by over two of its saved standard errors. Every measure but RMSE can reach 0,
so 1 ÷ the number of test rows is added to both before dividing, and is the least standard error.

Only the public API is used, so the panel runs on any revision. Digests are comparable only on the
same machine with the same libraries.
"""

import hashlib
import json
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.base import BaseEstimator, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline

import nearwise as nw
from common.arguments import Parser
from common.measure import timed
from common.report import print_table
from common.results import results_file
from common.sets import Split, load, load_retrieval
from common.suite import DENSE
from common.tables import CLASSIFICATION, REGRESSION, encoded, read_table

SAVED = Path(__file__).with_suffix(".json")
MOST_RATIO, MOST_STANDARD_ERRORS = 1.01, 2
TRAINING_ROWS, TEST_ROWS, MOST_COLUMNS = 1000, 2000, 40
#: A set of up to `SMALL` rows is cut into folds, so that each of its rows is tested once.
SMALL, FOLDS = 1100, 3
SEEDS = 3
AUTO = {"n_neighbors": "auto", "weights": "auto"}


def within(folder: str, *names: str) -> list[str]:
    return [f"{folder}/{name}" for name in names]


CLASS_TABLES = within("tables", *CLASSIFICATION)
CLASS_TABLES += within("messy", "lending_club", "open_payments", "pbc_visits", "pd_speech")
NUMBER_TABLES = within("tables", *REGRESSION)
NUMBER_TABLES += within("messy", "hotel_rates", "meats", "videogame_sales")
INTENTS = within("embeddings", "banking77", "hwu64_e5", "hwu64_mpnet")
RETRIEVAL = within("embeddings", "abt_buy", "cosqa_e5", "medquad", "squad")
CLASSES = DENSE + CLASS_TABLES


class Score(NamedTuple):
    error: float
    standard_error: float
    #: 1 ÷ the number of test rows, or 0 for an RMSE, which has the target's units.
    one_row: float
    digest: str


#: The score of each (title, set), or the message of what its fit raised.
Run = dict[str, dict[str, Score | str]]
#: Each test row's loss by the name of the measure, and the outputs to digest.
Trial = tuple[dict[str, np.ndarray], list[np.ndarray]]


@cache
def raw_splits(name: str) -> list[Split]:
    if name in CLASS_TABLES + NUMBER_TABLES:
        folder, table = name.split("/")
        X, target = read_table(table, folder)
        y = target.to_numpy(float) if name in NUMBER_TABLES else pd.factorize(target, sort=True)[0]
        is_test = X.pop("is_test").to_numpy(bool) if "is_test" in X else None
        X = X.drop(columns="group", errors="ignore")
    else:
        X, y, is_test = load(name)
    order = np.random.default_rng(0).permutation(len(y))
    if is_test is not None:
        parts = [(order[~is_test[order]], order[is_test[order]])]
    elif len(y) > SMALL:
        parts = [(order[:TRAINING_ROWS], order[TRAINING_ROWS:])]
    else:
        folds = (KFold if name in NUMBER_TABLES else StratifiedKFold)(FOLDS)
        parts = [(order[train], order[test]) for train, test in folds.split(order, y[order])]
    parts = [(train[:TRAINING_ROWS], test[:TEST_ROWS]) for train, test in parts]
    return [Split(X.take(a, axis=0), y[a], X.take(b, axis=0), y[b]) for a, b in parts]


@cache
def matrix_splits(name: str) -> list[Split]:
    """With tables encoded, and wide sets reduced by PCA."""
    splits = raw_splits(name)
    if isinstance(splits[0].X, pd.DataFrame):
        splits = [encoded(split) for split in splits]
    return [s.reduced(MOST_COLUMNS) if s.X.shape[1] > MOST_COLUMNS else s for s in splits]


def predict(model: Any, split: Split) -> Trial:
    found = model.fit(split.X, split.y).predict(split.X_test)
    if is_regressor(model):
        return {"RMSE": (found - split.y_test) ** 2}, [found]
    shares = [model.predict_proba(split.X_test)] if hasattr(model, "predict_proba") else []
    return {"error": found != split.y_test}, [found, *shares]


def predict_shares(model: Any, split: Split) -> Trial:
    losses, (found, shares) = predict(model, split)
    of_truth = (shares * (model.classes_ == split.y_test[:, None])).sum(axis=1)
    # A rare class may have no training row, and so a share of 0.
    return losses | {"log loss": -np.log(np.maximum(of_truth, 1e-6))}, [found, shares]


def vote(learner: Any, split: Split) -> Trial:
    """By three neighbours for classes, and by `KNNRegressor` for numbers."""
    frozen = FrozenEstimator(learner.fit(split.X, split.y))
    voter = nw.KNNRegressor if split.y.dtype.kind == "f" else nw.KNNClassifier
    losses, outputs = predict(voter(frozen), split)
    return losses, [*outputs, learner.transform(split.X_test)]


def over_seeds(trial: Callable[[Any, Split], Trial], model: Any, split: Split) -> Trial:
    """Each row's mean loss, for a model whose error moves with its seed by more than the limit."""
    trials = [trial(model.set_params(random_state=seed), split) for seed in range(SEEDS)]
    means = {name: np.mean([each[name] for each, _ in trials], axis=0) for name in trials[0][0]}
    return means, [output for _, outputs in trials for output in outputs]


def draw_pairs(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row with another of its class or, for every second row, with one of another class."""
    random, rows = np.random.default_rng(0), np.arange(len(y))
    allowed = ((y == y[:, None]) == (rows % 2 == 0)[:, None]) & (rows != rows[:, None])
    pairs = np.array([(a, random.choice(rows[allowed[a]])) for a in rows if allowed[a].any()])
    return X[pairs], (y[pairs[:, 0]] == y[pairs[:, 1]]).astype(int)


def verify(model: Any, split: Split) -> Trial:
    pairs = Split(*draw_pairs(split.X, split.y), *draw_pairs(split.X_test, split.y_test))
    losses, outputs = predict(model, pairs)
    return losses, [*outputs, model.decision_function(pairs.X_test)]


def digest(outputs: list[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(output.tobytes() for output in outputs)).hexdigest()[:10]


def pooled(
    trial: Callable[[Any, Split], Trial],
    make: Callable[[], Any],
    name: str,
    splits: Callable[[str], list[Split]] = matrix_splits,
) -> dict[str, Score]:
    trials = [trial(make(), split) for split in splits(name)]
    outputs = digest([output for _, outputs in trials for output in outputs])
    scores = {}
    for measure in trials[0][0]:
        losses = np.concatenate([losses[measure] for losses, _ in trials]).astype(float)
        mean, error = losses.mean(), losses.std(ddof=1) / len(losses) ** 0.5
        if measure == "RMSE":
            mean, error = mean**0.5, error / (2 * mean**0.5)
        scores[measure] = Score(mean, error, (measure != "RMSE") / len(losses), outputs)
    return scores


def retrieve(name: str) -> dict[str, Score]:
    queries, items, train, test = load_retrieval(name)
    train = np.random.default_rng(0).permutation(train)[:TRAINING_ROWS]
    adapter = nw.EmbeddingAdapter().fit_retrieval(queries, items, train)
    found = nw.evaluation.retrieval_scores(queries, items, test, metric=adapter)
    outputs = digest([adapter.components_])
    return {"1 − nDCG@10": Score(1 - found["ndcg"], found["ndcg_se"], 1 / len(test), outputs)}


class Entry(NamedTuple):
    measure: Callable[[str], dict[str, Score]]
    sets: list[str]


def entries() -> dict[str, Entry]:
    """An estimator of `nw.__all__` that is not named here is run at its defaults."""

    def entry(trial: Any, make: Any, sets: list[str], splits: Any = matrix_splits) -> Entry:
        return Entry(partial(pooled, trial, make, splits=splits), sets)

    found = {
        "Euclidean": entry(predict, nw.KNNClassifier, CLASSES),
        "NCA(2)": entry(vote, partial(nw.NCA, 2), CLASSES),
        "NCA(diagonal)": entry(vote, partial(nw.NCA, diagonal=True), CLASSES),
        "MLKR": entry(vote, nw.MLKR, NUMBER_TABLES),
        "AutoMetric": entry(vote, nw.AutoMetric, CLASSES),
        "NonlinearNCA": entry(vote, nw.NonlinearNCA, CLASSES + NUMBER_TABLES),
        "EmbeddingAdapter": entry(vote, nw.EmbeddingAdapter, INTENTS, raw_splits),
        "EmbeddingAdapter(retrieval)": Entry(retrieve, RETRIEVAL),
        "KNNClassifier": entry(predict, partial(nw.KNNClassifier, **AUTO), CLASSES),
        "KNNClassifier(NCA)": entry(predict, lambda: nw.KNNClassifier(nw.NCA(), **AUTO), CLASSES),
        "KNNRegressor": entry(predict, nw.KNNRegressor, NUMBER_TABLES),
        "KNNRegressor(MLKR)": entry(predict, lambda: nw.KNNRegressor(nw.MLKR()), NUMBER_TABLES),
        "TableClassifier": entry(
            partial(over_seeds, predict_shares), nw.TableClassifier, CLASS_TABLES, raw_splits
        ),
        "TableRegressor": entry(
            partial(over_seeds, predict), nw.TableRegressor, NUMBER_TABLES, raw_splits
        ),
        "TableEncoder": entry(
            predict,
            lambda: make_pipeline(nw.TableEncoder(), nw.KNNClassifier()),
            CLASS_TABLES,
            raw_splits,
        ),
        "EnergyClassifier": entry(predict, nw.EnergyClassifier, CLASSES),
        "LocalLMNN": entry(predict, nw.LocalLMNN, CLASSES),
        "PairClassifier": entry(verify, lambda: nw.PairClassifier(nw.CodingSimilarity()), CLASSES),
    }
    # An exact graph has no error to measure, and the matcher has a study of its own.
    for title in set(nw.__all__) - {"KNeighborsTransformer", "Matcher"}:
        make = getattr(nw, title)
        if title not in found and isinstance(make, type) and issubclass(make, BaseEstimator):
            trial = predict if hasattr(make, "predict") else vote
            found[title] = entry(trial, make, NUMBER_TABLES if is_regressor(make()) else CLASSES)
    return dict(sorted(found.items()))


def cells_of(title: str, entry: Entry, name: str) -> dict[str, Score | str]:
    """A measure after the first gets a title of its own."""
    try:
        scores = entry.measure(name)
    except Exception as error:
        return {title: f"{type(error).__name__}: {error}"}
    cells: dict[str, Score | str] = {}
    for measure, score in scores.items():
        rounded = (float(f"{number:.6g}") for number in score[:3])
        cells[f"{title}, {measure}" if cells else title] = Score(*rounded, score.digest)
    return cells


def run_set(name: str, titles: list[str]) -> tuple[dict[str, Score | str], dict[str, float]]:
    """The cells of one set, and each estimator's CPU seconds."""
    warnings.simplefilter("ignore")
    cells: dict[str, Score | str] = {}
    seconds = {}
    for title, entry in entries().items():
        if title in titles and name in entry.sets:
            found, seconds[title] = timed(cells_of, title, entry, name, clock=time.process_time)
            cells |= found
    for cached in load, raw_splits, matrix_splits:
        cached.cache_clear()
    return cells, seconds


def run(titles: list[str], names: list[str]) -> tuple[Run, dict[str, float]]:
    # The workers read these as they load their libraries.
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))
    found: Run = {}
    seconds = dict.fromkeys(titles, 0.0)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        results = pool.map(partial(run_set, titles=titles), names)
        for name, (cells, spent) in zip(names, results, strict=True):
            for title, cell in cells.items():
                found.setdefault(title, {})[name] = cell
            for title in spent:
                seconds[title] += spent[title]
            print(f"{name}: {sum(spent.values()):.1f} CPU s", file=sys.stderr)
    return dict(sorted(found.items())), seconds


def read(file: Path) -> Run:
    return {
        title: {name: c if isinstance(c, str) else Score(*c) for name, c in cells.items()}
        for title, cells in json.loads(file.read_text()).items()
    }


def write(found: Run, file: Path) -> None:
    """With a line for each estimator."""
    dump = partial(json.dumps, separators=(",", ":"), sort_keys=True)
    lines = [f"{dump(title)}:{dump(cells)}" for title, cells in sorted(found.items())]
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def in_both(cells: dict[str, Any], saved: dict[str, Any]) -> dict[str, tuple[Score, Score]]:
    pairs = {name: (cell, saved.get(name)) for name, cell in cells.items()}
    return {name: pair for name, pair in pairs.items() if all(isinstance(c, Score) for c in pair)}


def mean_ratio(pairs: dict[str, tuple[Score, Score]]) -> float:
    return gmean([(a.error + b.one_row) / (b.error + b.one_row) for a, b in pairs.values()])


def failures(found: Run, saved: Run) -> Iterator[str]:
    for title, cells in found.items():
        for name, cell in cells.items():
            if isinstance(cell, str):
                yield f"{title} on {name} raised {cell}"
        pairs = in_both(cells, saved.get(title, {}))
        # Written with `not`, so that a NaN fails.
        if pairs and not mean_ratio(pairs) <= MOST_RATIO:
            yield f"{title}: the geometric mean is {mean_ratio(pairs):.4f}, over {MOST_RATIO}"
        for name, (new, old) in pairs.items():
            unit = max(old.standard_error, old.one_row)
            if not new.error - old.error <= MOST_STANDARD_ERRORS * unit:
                yield f"{title} on {name}: {new.error:.4g}, from {old.error:.4g} ± {unit:.2g}"


def print_comparison(found: Run, saved: Run, seconds: dict[str, float]) -> None:
    table, identical = {}, 0
    for title, cells in found.items():
        pairs = in_both(cells, saved.get(title, {}))
        same = sum(new.digest == old.digest for new, old in pairs.values())
        identical += same
        table[title] = {
            "sets": str(len(cells)),
            "compared": str(len(pairs)),
            "identical": str(same),
            "new ÷ saved": f"{mean_ratio(pairs):.4f}" if pairs else "–",
            "CPU s": f"{seconds[title]:.0f}" if title in seconds else "",
        }
    print_table("estimator", table)
    total = sum(map(len, found.values()))
    print(f"\n{identical} of {total} cells are identical. {sum(seconds.values()):.0f} CPU seconds.")


def main() -> None:
    known = entries()
    every_set = list(dict.fromkeys(name for entry in known.values() for name in entry.sets))
    short = {name.split("/")[-1]: name for name in every_set}
    parser = Parser(__doc__)
    parser.add_names("--estimators", known)
    parser.add_names("--sets", short)
    parser.add_argument("--against", type=Path, default=SAVED, metavar="FILE")
    parser.add_argument("--save", action="store_true", help="put these cells in the saved run")
    options = parser.parse_args()
    wanted = {name for title in options.estimators for name in known[title].sets}
    names = [short[name] for name in options.sets if short[name] in wanted]
    if not names:
        parser.error("none of these estimators is run on these sets")
    saved = {} if options.save and not options.against.exists() else read(options.against)

    found, seconds = run(options.estimators, names)
    kept = results_file(time.strftime("panel-%Y%m%d-%H%M%S.json"))
    write(found, kept)
    print_comparison(found, saved, seconds)
    failed = list(failures(found, saved))
    print(*failed, f"The results are in {kept}.", sep="\n")
    if options.save:
        is_whole = set(options.estimators) == set(known) and set(names) == set(every_set)
        old = {} if is_whole or not SAVED.exists() else read(SAVED)
        write(old | {title: old.get(title, {}) | cells for title, cells in found.items()}, SAVED)
    elif failed:
        sys.exit(1)


if __name__ == "__main__":
    main()

"""A program for metric-learn that uses all of it, and prints what each call gave, as JSON.

`studies/drop_in.py` runs it as it is, and again with the first import changed. So it must suit both
environments, and imports nothing of the project's.
"""

import json
import pickle
import warnings
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import metric_learn
import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

X, y = load_iris(return_X_y=True)
_RANDOM = np.random.RandomState(0)
_A, _B = (_RANDOM.permutation(50)[None] + 50 * np.arange(3)[:, None] for _ in "ab")
_IS_NEW = (_A != _B).ravel()
#: A row, another of its class, and one of another class.
TRIPLETS = np.column_stack([_A.ravel(), _B.ravel(), (_B.ravel() + 50) % 150])[_IS_NEW][::2]
PAIRS = np.concatenate([TRIPLETS[:, :2], TRIPLETS[:, ::2]])
SIGNS = np.repeat([1, -1], len(TRIPLETS))
MIXED = _RANDOM.permutation(len(PAIRS))
CHUNKS = np.where(np.arange(150) % 10 < 5, np.arange(150) // 10, -1)

FROM_PAIRS = ["ITML", "MMC", "SDML"]
FROM_LABELS = ["LFDA", "LMNN", "MLKR", "NCA", "RCA_Supervised"]
FROM_LABELS += [f"{name}_Supervised" for name in ("ITML", "LSML", "MMC", "SCML", "SDML")]
#: What each class's `fit` takes, with row numbers in place of the points.
LESSONS = {
    **dict.fromkeys(FROM_LABELS, (np.arange(150), y)),
    **dict.fromkeys(FROM_PAIRS, (PAIRS, SIGNS)),
    "Covariance": (np.arange(150),),
    "LSML": (TRIPLETS[:, [0, 1, 0, 2]],),
    "RCA": (np.arange(150), CHUNKS),
    "SCML": (TRIPLETS,),
}
#: Settings at which metric-learn is quick, and succeeds.
SETTINGS = {
    "random_state": 0,
    "balance_param": 1e-5,
    "max_iter": 10,
    "max_proj": 100,
    "output_iter": 5,
    "n_basis": 20,
    "n_chunks": 30,
    "n_constraints": 40,
}
#: Values to try, one at a time, in every class that has the parameter.
VALUES = {
    "n_components": [1, 2, 0, 5],
    "init": ["identity", "pca", "lda", "random", "covariance", "other", np.eye(4), np.eye(3)],
    "prior": ["covariance", "random", "other", np.eye(4), np.eye(3), -np.eye(4), np.ones((4, 4))],
    "embedding_type": ["plain", "orthonormalized", "other"],
    "basis": ["lda", "triplet_diffs", "other", np.eye(4), np.eye(3)],
    "n_basis": [None, 2.5],
    "diagonal": [True],
    "k": [2],
    "n_neighbors": [60],
    "k_genuine": [60],
    "regularization": [0.9],
    "balance_param": [0.5],
    "n_chunks": [100],
    "chunk_size": [3],
    "n_constraints": [None],
    "weights": [np.arange(1.0, 41), np.ones(3)],
    "num_chunks": [20],
    "num_constraints": [20],
    "convergence_threshold": [0.01],
    "preprocessor": [3],
}
CALIBRATIONS = [
    {},
    {"strategy": "f_beta", "beta": 0.5},
    {"strategy": "max_tpr", "min_rate": 0.9},
    {"strategy": "max_tnr", "min_rate": 0.9},
    {"strategy": "other"},
    {"strategy": "f_beta", "beta": None},
    {"strategy": "max_tpr"},
    {"strategy": "max_tnr", "min_rate": 2},
    {"strategy": "max_tnr", "min_rate": "high"},
]
RECORD: dict[str, Any] = {}


def describe(value: Any) -> Any:
    """Shapes and kinds, and no learned numbers."""
    if hasattr(value, "get_params"):
        fitted = (name for name in dir(value) if name[0] != "_" and name[-1] == "_")
        found = {name: getattr(value, name) for name in fitted if hasattr(value, name)}
        return {name: "b" if isinstance(v, bool) else describe(v) for name, v in found.items()}
    if isinstance(value, np.ndarray):
        return f"{value.dtype.kind}{value.shape}"
    if isinstance(value, tuple):
        return [describe(part) for part in value]
    if isinstance(value, float | int | np.number) and not isinstance(value, bool):
        return np.asarray(value).dtype.kind
    return value if value is None or isinstance(value, bool | str | list) else "object"


def note(title: str, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            RECORD[title] = describe(call(*args, **kwargs))
        except Exception as error:
            RECORD[title] = f"raises {type(error).__name__}"
    own = (w for w in caught if "sklearn" not in w.filename or "metric_learn" in w.filename)
    if any(w.category is FutureWarning for w in own):
        RECORD[title] = [RECORD[title], "FutureWarning"]


def make(name: str, **options: Any) -> Any:
    kind = getattr(metric_learn, name)
    known = signature(kind).parameters
    return kind(**{key: value for key, value in SETTINGS.items() if key in known} | options)


def fit(name: str, **options: Any) -> Any:
    rows, *rest = LESSONS[name]
    return make(name, **options).fit(rows if "preprocessor" in options else X[rows], *rest)


def parameters_of(function: Any) -> list[str]:
    return [str(p.replace(annotation=p.empty)) for p in signature(function).parameters.values()]


def rows_of_X(rows: np.ndarray) -> np.ndarray:
    return X[rows]


def use_parameters(name: str) -> None:
    kind = getattr(metric_learn, name)
    note(f"{name}: signature", parameters_of, kind)
    note(f"{name}: signature of fit", parameters_of, kind.fit)
    note(f"{name}: get_params", lambda: sorted(map(str, clone(kind()).get_params().items())))
    members = set(dir(kind)) - set(signature(kind).parameters)
    note(f"{name}: methods", sorted, (m for m in members if m[0] != "_" and "request" not in m))
    note(f"{name}: is_classifier", is_classifier, kind())
    for parameter in signature(kind).parameters:
        for value in VALUES.get(parameter, []):
            shown = value if np.ndim(value) == 0 else f"{value.shape} of sum {value.sum():g}"
            note(f"{name}: {parameter}={shown}", partial(fit, name, **{parameter: value}))


def use_metric(name: str) -> None:
    """The methods that all the classes have."""
    note(f"{name}: fit", fit, name)
    for state, model in ("fitted", fit(name)), ("unfitted", make(name)):
        for method in "pair_distance", "pair_score", "score_pairs":
            note(f"{name}: {state} {method}", getattr(model, method), X[PAIRS])
        note(f"{name}: {state} transform", model.transform, X)
        note(f"{name}: {state} get_mahalanobis_matrix", model.get_mahalanobis_matrix)
        note(f"{name}: {state} get_metric", lambda m: m.get_metric()(X[0], X[1], True), model)
    model = pickle.loads(pickle.dumps(fit(name)))
    note(f"{name}: pickled", lambda: model)
    note(f"{name}: metric of rows", model.get_metric(), X[:2], X[:2])
    note(f"{name}: metric of too few", model.get_metric(), X[0, :3], X[1, :3])
    tables = {
        "float32": X.astype(np.float32),
        "a list": X.tolist(),
        "integers": X.astype(int),
        "sparse": csr_matrix(X),
        "a row": X[0],
        "pairs": X[PAIRS],
        "too few columns": X[:, :3],
        "NaN": X * np.nan,
        "nothing": X[:0],
    }
    for title, table in tables.items():
        note(f"{name}: transform {title}", model.transform, table)
    for title, pairs in ("points", X), ("triplets", X[TRIPLETS]), ("NaN", X[PAIRS] * np.nan):
        note(f"{name}: pair_distance of {title}", model.pair_distance, pairs)


def use_preprocessors(name: str) -> None:
    for title, source in ("array", X), ("list", X.tolist()), ("callable", rows_of_X):
        note(f"{name}: fit with {title}", fit, name, preprocessor=source)
        model = fit(name, preprocessor=source)
        note(f"{name}: transform with {title}", model.transform, [3, 1, 2])
        note(f"{name}: transform of points with {title}", model.transform, X)
        note(f"{name}: pair_distance with {title}", model.pair_distance, PAIRS)
        note(f"{name}: pair_distance of points with {title}", model.pair_distance, X[PAIRS])
        note(f"{name}: no such row with {title}", model.transform, [150])
        note(f"{name}: no such pair with {title}", model.pair_distance, [[0, 150]])


def fit_wrongly(name: str) -> None:
    rows, *rest = LESSONS[name]
    points = X[rows]
    tables = {
        "row numbers": rows,
        "too many axes": points[..., None, None],
        "NaN": points * np.nan,
        "text": np.full(points.shape, "a"),
        "no columns": points[..., :0],
        "lists": points.tolist(),
    }
    if points.ndim == 3:
        tables["tuples of five"] = points[:, [0, 1, 0, 1, 0]]
    else:
        tables["sparse"] = csr_matrix(points)
    for title, table in tables.items():
        note(f"{name}: fit {title}", make(name).fit, table, *rest)
    note(f"{name}: fit nothing", make(name).fit, points[:0], *(part[:0] for part in rest))
    if rest:
        note(f"{name}: fit too few labels", make(name).fit, points, rest[0][:-1])
        note(f"{name}: fit listed labels", make(name).fit, points, rest[0].tolist())
        note(f"{name}: fit float labels", make(name).fit, points, rest[0].astype(float))


def use_as_transformer(name: str) -> None:
    pipeline = make_pipeline(make(name), KNeighborsClassifier(3))
    note(f"{name}: fit_transform", make(name).fit_transform, X, y)
    note(f"{name}: in a Pipeline", cross_val_score, pipeline, X, y, cv=3, error_score="raise")
    grid = {f"{name.lower()}__preprocessor": [None, X]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise")
    note(f"{name}: in GridSearchCV", lambda: search.fit(X, y).predict(X))


def use_as_judge(name: str) -> None:
    rows, *rest = LESSONS[name]
    for state, model in ("fitted", fit(name)), ("unfitted", make(name)):
        note(f"{name}: {state} predict", model.predict, X[rows])
        note(f"{name}: {state} decision_function", model.decision_function, X[rows])
        note(f"{name}: {state} score", model.score, X[rows], *rest)
    note(f"{name}: n_features_in_", lambda: str(fit(name).n_features_in_))
    note(f"{name}: classes_", lambda: fit(name).classes_.tolist())
    note(f"{name}: predict row numbers", fit(name, preprocessor=X).predict, rows)
    note(f"{name}: predict tuples of five", fit(name).predict, X[rows[:, [0, 1, 0, 1, 0]]])
    if rest:
        rows, rest = rows[MIXED], [rest[0][MIXED]]
    model = make(name, preprocessor=X)
    note(f"{name}: cross_val_score", cross_val_score, model, rows, *rest, cv=3, error_score="raise")
    search = GridSearchCV(model, {"random_state": [0, 1]}, cv=3, error_score="raise")
    note(f"{name}: in GridSearchCV", lambda: search.fit(rows, *rest).predict(rows))


def use_threshold(name: str) -> None:
    pairs = X[PAIRS]
    for goal in CALIBRATIONS:
        note(f"{name}: calibrate {goal}", fit(name).calibrate_threshold, pairs, SIGNS, **goal)
        note(f"{name}: fit to {goal}", make(name).fit, pairs, SIGNS, calibration_params=goal)
    note(f"{name}: calibrate unfitted", make(name).calibrate_threshold, pairs, SIGNS)
    note(f"{name}: calibrate on 0 and 1", fit(name).calibrate_threshold, pairs, SIGNS.clip(0))
    note(f"{name}: fit 0 and 1", make(name).fit, pairs, SIGNS.clip(0))
    note(f"{name}: score on 0 and 1", fit(name).score, pairs, SIGNS.clip(0))
    note(f"{name}: set_threshold unfitted", make(name).set_threshold, 1)
    for value in 1, 0.5, "0.5", True, "high", None, [1, 2]:
        note(f"{name}: set_threshold {value!r}", fit(name).set_threshold, value)
    for title, rows in ("mixed", MIXED), ("sorted", slice(None)):
        for scorer in "roc_auc", "accuracy", "f1", "average_precision":
            scores = partial(cross_val_score, cv=3, scoring=scorer, error_score="raise")
            note(f"{name}: {scorer} of {title} pairs", scores, make(name), pairs[rows], SIGNS[rows])


def use_constraints() -> None:
    known = metric_learn.Constraints(np.where(np.arange(150) % 5 == 0, -1, y).tolist())
    few = metric_learn.Constraints([0, 0, 1, 1, -1])
    note("Constraints: partial_labels", lambda: known.partial_labels)
    for method in "positive_negative_pairs", "chunks", "generate_knntriplets":
        note(f"Constraints: signature of {method}", parameters_of, getattr(known, method))
    note("Constraints: pairs", known.positive_negative_pairs, 20, random_state=0)
    note("Constraints: pairs by old name", known.positive_negative_pairs, 5, num_constraints=9)
    note("Constraints: too many pairs", few.positive_negative_pairs, 20, random_state=0)
    note("Constraints: as many of each", few.positive_negative_pairs, 20, True, 0)
    note("Constraints: chunks", known.chunks, 10, 3, np.random.RandomState(0))
    note("Constraints: chunks by old name", known.chunks, num_chunks=10)
    note("Constraints: too many chunks", known.chunks, 100)
    note("Constraints: triplets", known.generate_knntriplets, X, 2, 3)
    note("Constraints: too many triplets", few.generate_knntriplets, X[:5], 2, 3)
    drawn = known.positive_negative_pairs(20, random_state=0)
    note("Constraints: wrap_pairs", metric_learn.constraints.wrap_pairs, X, drawn)


def use_the_rest() -> None:
    pairs, quadruplets = X[PAIRS], X[LESSONS["LSML"][0]]
    for bounds in [1, 4.5], np.array([[1.0], [5.0]]), [0, 5], [1, 2, 3]:
        note(f"ITML: bounds={np.ravel(bounds)}", make("ITML").fit, pairs, SIGNS, bounds)
    note("ITML_Supervised: bounds", make("ITML_Supervised").fit, X, y, bounds=(1, 4.5))
    note("ITML: gamma=inf", fit, "ITML", gamma=np.inf)
    note("ITML: lopsided prior", fit, "ITML", prior=np.eye(4) + np.eye(4, k=1))
    note("LSML: weights", make("LSML").fit, quadruplets, np.ones(len(quadruplets)))
    note("LSML: too few weights", make("LSML").fit, quadruplets, np.ones(3))
    note("SCML: fewer triplets than features", make("SCML").fit, X[TRIPLETS[:3]])
    note("Covariance: one column", make("Covariance").fit, X[:, :1])
    note("Covariance: dependent columns", make("Covariance").fit, X[:, [0, 1, 1]])
    for name in "LMNN", "NCA", "LFDA", "RCA_Supervised":
        note(f"{name}: text labels", make(name).fit, X, np.array(list("abc"))[y])
        note(f"{name}: one class", make(name).fit, X, 0 * y)
        note(f"{name}: continuous labels", make(name).fit, X, y + 0.5)
    for name in "NCA", "LMNN", "MLKR", "Covariance":
        wide = np.random.RandomState(0).randn(15, 20)
        note(f"{name}: more features than rows", make(name).fit, wide, np.arange(15) % 3)
    for error in "NonPSDError", "PreprocessorError":
        bases = getattr(metric_learn.exceptions, error).__bases__
        note(f"exceptions: {error}", str, [base.__name__ for base in bases])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sorted(LESSONS):
        use_parameters(name)
        use_metric(name)
        use_preprocessors(name)
        fit_wrongly(name)
        (use_as_transformer if LESSONS[name][0].ndim == 1 else use_as_judge)(name)
    for name in FROM_PAIRS:
        use_threshold(name)
    use_constraints()
    use_the_rest()
    print(json.dumps(RECORD))

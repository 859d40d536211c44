"""The LMNN paper's table, and NCA on MNIST. Every setting is chosen on training rows alone."""

import warnings
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy import ndimage
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import nearwise as nw
from common.arguments import Parser
from common.report import print_table, summary
from common.scores import error_of, knn_error
from common.sets import Split, load, official_split, random_split, workload

REPEATS = 100
RULES = ("LMNN", "energy rule")


class Setting(NamedTuple):
    standardised: bool = False
    k: int = 3
    passes: int = 1
    c: float = 1.0

    def learner(self, **options: Any) -> Any:
        options = {"batch_size": None, **options}
        lmnn = nw.LMNN(n_neighbors=self.k, push_weight=self.c, n_passes=self.passes, **options)
        return make_pipeline(StandardScaler(), lmnn) if self.standardised else lmnn


#: From the defaults, each of these is varied in turn, and a change is kept if it errs less.
CHOICES = {"standardised": [True], "k": [2, 5, 9], "passes": [3], "c": [0.1, 0.3, 3.0]}


def errors(setting: Setting, split: Split, **options: Any) -> dict[str, float]:
    """Of the kNN vote and of the energy rule, under one fit."""
    rule = nw.EnergyClassifier(setting.learner(**options)).fit(split.X, split.y)
    X, X_test = (rule.learner_.transform(part) for part in split[::2])
    voted = knn_error(split._replace(X=X, X_test=X_test), k=setting.k)
    return dict(zip(RULES, (voted, error_of(rule, split)), strict=True))


def validation_splits(split: Split, in_order: bool = False) -> list[Split]:
    """Five folds. If they are shuffled, large sets use only as many as hold 2,000 rows."""
    X, y = split[:2]
    shuffling = {} if in_order else {"shuffle": True, "random_state": 0}
    folds = list(StratifiedKFold(5, **shuffling).split(X, y))
    return [
        Split(X[a], y[a], X[b], y[b]) for a, b in folds[: 5 if in_order else -(-10_000 // len(X))]
    ]


def tune(split: Split, in_order: bool = False, **options: Any) -> dict[str, tuple[Setting, float]]:
    """Each rule's best setting, and its validation error."""
    folds = validation_splits(split, in_order)

    @cache
    def validated(setting: Setting) -> dict[str, float]:
        found = [errors(setting, fold, tol=3e-3, **options) for fold in folds]
        return {rule: round(np.mean([each[rule] for each in found]), 9) for rule in RULES}

    chosen = {}
    for rule in RULES:
        best = Setting()
        for name, values in CHOICES.items():
            rivals = [best, *(best._replace(**{name: value}) for value in values)]
            best = rivals[np.argmin([validated(rival)[rule] for rival in rivals])]
        chosen[rule] = best, validated(best)[rule]
    return chosen


def tuned_errors(
    split: Split, in_order: bool = False, **options: Any
) -> tuple[dict[str, float], dict[str, Any]]:
    warnings.simplefilter("ignore")
    chosen = tune(split, in_order, **options)
    tested = {setting: errors(setting, split, **options) for setting, _ in chosen.values()}
    found = {rule: tested[setting][rule] for rule, (setting, _) in chosen.items()}
    return {"Euclidean": knn_error(split), **found}, chosen


def report(title: str, results: list[tuple[dict[str, float], dict[str, Any]]]) -> None:
    row = {name: summary([found[name] for found, _ in results], 2) for name in results[0][0]}
    for rule in RULES:
        ((setting, _),) = Counter(chosen[rule][0] for _, chosen in results).most_common(1)
        row[f"{rule}, commonest choice"] = str(setting)
    print_table("test error %", {title: row})


def repeated(title: str, make_split: Callable[[int], Split]) -> None:
    runs = (joblib.delayed(tuned_errors)(make_split(seed), n_jobs=1) for seed in range(REPEATS))
    report(title, joblib.Parallel(-1)(runs))


def deskew(image: np.ndarray) -> np.ndarray:
    """Shear a digit until its second moments are upright, and centre it."""
    places = np.indices(image.shape).reshape(2, -1)
    centre = np.average(places, axis=1, weights=image.ravel())
    moments = np.cov(places, aweights=image.ravel())
    shear = np.array([[1, 0], [moments[0, 1] / moments[0, 0], 1]])
    middle = (np.array(image.shape) - 1) / 2
    return ndimage.affine_transform(image, shear, centre - shear @ middle, order=1)


def mnist() -> None:
    upright = FunctionTransformer(
        lambda X: np.array([deskew(x.reshape(28, 28)).ravel() for x in X])
    )
    split = official_split("mnist").mapped(upright).reduced(164)
    found, chosen = tuned_errors(split)
    report("MNIST, deskewed", [(found, chosen)])

    (fold,) = validation_splits(split)
    table = {rule: (chosen[rule][1], found[rule]) for rule in RULES}
    for name, model in {
        "LocalLMNN": nw.LocalLMNN(),
        "NCA, softmax vote": nw.KNNClassifier(
            nw.NCA(40, batch_size=None), n_neighbors=30, weights="softmax"
        ),
    }.items():
        table[name] = tuple(error_of(model.fit(*part[:2]), part) for part in (fold, split))
    cells = {name: {"validation": f"{a:.2f}", "test": f"{b:.2f}"} for name, (a, b) in table.items()}
    print_table("classifiers on deskewed MNIST", cells)


def nca_on_mnist() -> None:
    split = workload("mnist", None, 164)
    found = {
        "Euclidean": None,
        "NCA": nw.NCA(20, batch_size=None).fit(split.X, split.y).components_,
    }
    row = {name: f"{knn_error(split, L):.2f}" for name, L in found.items()}
    print_table("test error %", {"MNIST, 164 → 20": row})


@cache
def small_faces() -> np.ndarray:
    faces = load("orl").X.reshape(-1, 112, 92)
    return ndimage.uniform_filter(faces, (1, 3, 3))[:, ::3, ::3].reshape(len(faces), -1)


def face_split(seed: int) -> Split:
    """At 38×31 pixels, with seven images of each person for training."""
    y = load("orl").y
    X, X_test, y, y_test = train_test_split(
        small_faces(), y, test_size=0.3, random_state=seed, stratify=y
    )
    return Split(X, y, X_test, y_test).reduced(30)


STUDIES: dict[str, Callable[[], None]] = {
    "wine": lambda: repeated("wine", lambda seed: random_split("wine", seed)),
    "balance": lambda: repeated("balance", lambda seed: random_split("balance", seed)),
    "orl": lambda: repeated("ORL", face_split),
    # Its rows come speaker by speaker, and the test's speakers are new, so a fold's should be too.
    "isolet": lambda: report(
        "Isolet", [tuned_errors(workload("isolet", None, 172), in_order=True)]
    ),
    "mnist": mnist,
    "nca": nca_on_mnist,
}

if __name__ == "__main__":
    parser = Parser(__doc__)
    parser.add_names("--studies", STUDIES)
    for study in parser.parse_args().studies:
        STUDIES[study]()

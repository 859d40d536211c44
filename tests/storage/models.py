"""One small fitted model of each kind, and what each must answer.

`python tests/storage/models.py FOLDER` saves them with their answers. That is done once for each
format, and the files are never rewritten: they stand for what users have saved. The names in a
folder's answers.npz list what it holds, so a later estimator need not be in an earlier folder.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import is_regressor
from sklearn.pipeline import make_pipeline

import nearwise as nw

Y = np.arange(24) % 3
X = np.cos(np.arange(96).reshape(24, 4) ** 2) + np.eye(3, 4)[Y]
NOISY = X + np.sin(np.arange(96).reshape(24, 4) ** 3)
NAMES = np.array(["a", "b", "c"], object)[Y]
WIDE = sp.hstack([X, sp.eye(24, 300)], "csr")
PAIRS = np.stack([X[:-3], np.vstack([X[3:15], X[13:22]])], axis=1)


def mixed(rows):
    """A column of each kind that an encoder knows."""
    words = np.array(["red", "green", "blue", "old", "new", "big"])
    return pd.DataFrame(
        {
            "amount": np.where(np.arange(24) == 5, np.nan, rows[:, 0]),
            "size": np.where(rows[:, 1] > 0.5, "large", np.where(rows[:, 1] > 0, "small", None)),
            "day": np.datetime64("2020-01-01", "s") + (500 * rows[:, 2]).astype("m8[D]"),
            "is_new": rows[:, 3] > 0,
            "note": [f"{words[at % 6]} {words[at // 4]} thing number {at}" for at in range(24)],
        }
    )


def as_kept(shift):
    """A key, text in formats and duplicates, for all that a table estimator takes from a target."""
    at = np.arange(140) % 136
    return pd.DataFrame(
        {
            "customer": [f"Ç{each % 34 + shift}" for each in at],
            "amount": [f"{each * 37 % 101},5 €" if each % 9 else "free" for each in at],
            "day": [f"{each % 28 + 1}/{each % 12 + 1}/21" for each in at],
            "note": [f"word{each % 7} and word{each % 5} number {each}" for each in at],
        }
    )


def fit_models():
    frame = pd.DataFrame(X, columns=list("wxyz"))
    coding = nw.CodingSimilarity(2).fit(X, Y)
    models = {
        "nca": nw.NCA(2, init=np.eye(2, 4), dtype=np.float64).fit(X, Y),
        "nca_diagonal": nw.NCA(diagonal=True, random_state=np.random.default_rng(1)).fit(X, Y),
        "lmnn": nw.LMNN(batch_size=12, random_state=np.random.RandomState(1)).fit(X, Y),
        "rca_named": nw.RCA(2).set_output(transform="pandas").fit(frame, Y),
        "fld_wide": nw.ConstraintFLD(2).fit(WIDE, Y),
        "coding": coding,
        "mmc": nw.MMC().fit(X, Y),
        "auto": nw.AutoMetric(cv=2).fit(X, Y),
        "knn": nw.KNNClassifier(weights="softmax").fit(X, NAMES),
        "knn_pipeline": nw.KNNClassifier(make_pipeline(nw.RCA(3), nw.NCA())).fit(X, Y > 0),
        "pairs": nw.PairClassifier(nw.RCA()).fit(PAIRS, np.arange(21) < 12),
        "energy": nw.EnergyClassifier().fit(X, NAMES.astype(str)),
        "local": nw.LocalLMNN().fit(X, Y),
        "index": nw.Index(X[:20].astype(np.float32), coding).add(X[20:]),
        "index_half": nw.Index(X, "cosine", dtype="float16").add(X[:3] + 1).remove([24, 26]),
        "adapter": nw.EmbeddingAdapter(adapt="query", validation_fraction=0, max_iter=9).fit(X, Y),
        "knn_auto": nw.KNNClassifier("cosine", n_neighbors="auto", weights="auto").fit(X, Y),
        "knn_regressor": nw.KNNRegressor(nw.RCA(2)).fit(X.round(), X[:, 0], np.arange(24) % 4),
        "pairs_f1": nw.PairClassifier("cosine", criterion="f1").fit(PAIRS, np.arange(21) < 12),
        "knn_class_means": nw.KNNClassifier(n_neighbors="auto", weights="auto").fit(NOISY, Y),
        "matcher": nw.Matcher(nw.RCA()).fit(X, X + NOISY / 9, np.c_[:20, :20]),
        "graph": nw.KNeighborsTransformer(nw.RCA(2), n_neighbors=3).fit(frame, Y),
        "nonlinear_nca": nw.NonlinearNCA(3, n_maps=2, n_hidden=4).fit(X, Y),
        "table_classifier": nw.TableClassifier(n_maps=1, n_bins=2).fit(mixed(X), NAMES),
        "table_regressor": nw.TableRegressor(n_maps=1, n_bins=2).fit(mixed(X), Y, np.arange(24)),
        "table_as_kept": nw.TableRegressor(n_maps=1, n_bins=1, n_neighbors=8).fit(
            as_kept(0), np.cos((np.arange(140) % 136 % 34) ** 2.0)
        ),
    }
    # Any other estimator is taken at its defaults.
    covered = {type(model) for model in models.values()}
    for kind in (getattr(nw, name) for name in nw.__all__):
        if hasattr(kind, "fit") and kind not in covered:
            models[kind.__name__.lower()] = kind().fit(X, Y)
    return models


def answers(model):
    """Numbers that depend on everything that the model holds for answering."""
    if isinstance(model, nw.Index):
        return np.hstack([*model.search(X, 3), *(part[:24] for part in model.search(None, 3))])
    if isinstance(model, nw.PairClassifier):
        return model.decision_function(PAIRS)
    if isinstance(model, nw.Matcher):
        return np.r_[model.predict_proba(X, NOISY).toarray().ravel(), model.threshold_]
    if "customer" in getattr(model, "feature_names_in_", ()):
        rows = pd.concat([as_kept(0)[:6], as_kept(30)[:8]])
        return np.column_stack([model.predict(rows), model.predict_interval(rows, 0.5)])
    if isinstance(model, nw.TableClassifier | nw.TableRegressor):
        lines = model.explain(mixed(X + 0.3)).sort_values(["query", "row"])
        return np.r_[lines.weight, lines.amount.fillna(0), model.feature_importances_]
    rows = WIDE if model.n_features_in_ > 4 else X + 0.3
    if hasattr(model, "feature_names_in_"):
        rows = pd.DataFrame(rows, columns=list("wxyz"))
    if hasattr(model, "classes_"):
        scores = getattr(model, "decision_function", None) or model.predict_proba
        return np.column_stack([scores(rows), model.predict(rows) == model.classes_[0]])
    if is_regressor(model):
        return np.column_stack([model.predict(rows), *model.kneighbors(rows, 2)])
    if isinstance(model, nw.KNeighborsTransformer):
        return model.transform(rows).toarray()
    if not hasattr(model, "similarity"):
        return np.asarray(model.transform(rows))
    found = [model.similarity(rows), np.asarray(model.transform(rows)), model.feature_importances_]
    if hasattr(model, "partial_fit"):
        # Fixed, so that a better estimate in a later release does not count as a lost file.
        model.set_params(shrinkage=0.5)
        found.append(model.partial_fit(rows[:12], Y[:12]).similarity(rows))
    return np.concatenate([part.ravel() for part in found])


def save_with_answers(models, folder):
    for name, model in models.items():
        nw.save(model, folder / f"{name}.npz")
    wanted = {name: answers(model).astype(np.float32) for name, model in models.items()}
    np.savez_compressed(folder / "answers.npz", **wanted)


if __name__ == "__main__":
    save_with_answers(fit_models(), Path(sys.argv[1]))

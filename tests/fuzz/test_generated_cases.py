"""Awkward data give a finite result that agrees with the reference, or a clear error."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import nearwise as nw
from helpers import dense

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore:Row .* times as far out",
    "ignore:Similar rows are no more alike",
    "ignore:y holds .* different whole numbers",
    "ignore:y holds .*-1",
    "ignore:X has under 20 distinct rows",
    "ignore:X has .* as a placeholder would be",
    "ignore:alpha outweighs",
    "ignore:.*With alpha=0",
    "ignore:With shrinkage=0",
    "ignore:With beta=",
    "ignore:.*LFDA's scatter cannot be inverted",
    "ignore:No candidate could be scored",
    "ignore:The candidate .RCA.* (no similar pairs|similar pair is one point twice)",
    "ignore:The rows all point nearly",
)

CLEAR = re.compile(
    "needs at least|has one class|its own class|same point|no similar pairs|one point twice|"
    "do not differ at all|none are dissimilar|must be an integer from|overflow; rescale|"
    "contains (NaN|infinity)|too large to square|No two rows share|only a sign|a row of zeros|"
    "nothing to learn|No column of X|needs a prior on them all|do not differ along"
)


def draw_points(random):
    n_rows = random.choice([1, 2, 3, 5, 7, 13, 31, 50, 97], p=[0.02, 0.03, 0.05] + [0.15] * 6)
    n_features = random.choice([1, 2, 3, 7, 9, 17, 33, 260], p=[0.135] * 7 + [0.055])
    X = random.normal(size=(n_rows, n_features))
    y = random.choice(
        [
            random.integers(random.integers(1, 6), size=n_rows),
            np.arange(n_rows) % 2,
            np.arange(n_rows) // 2,
            np.minimum(np.arange(n_rows), 2),
            random.integers(-1, n_rows, size=n_rows),
        ]
    )
    X[:, 0] += random.choice([0, 1, 100]) * y

    def sometimes(chance):
        return random.random() < chance

    if sometimes(0.3):
        X = X.round()
    if sometimes(0.2):
        X = X[random.integers(1 + n_rows // 2, size=n_rows)]
    if sometimes(0.2):
        X = X[:, random.integers(1 + n_features // 2, size=n_features)]
    if sometimes(0.2):
        X[:, random.integers(n_features)] = 0.1
    if sometimes(0.15):
        X *= random.random(X.shape) < 0.2
    if sometimes(0.2):
        X *= 10.0 ** random.uniform(-4, 4, n_features)
    if sometimes(0.1):
        X[random.integers(n_rows)] *= 1e8
    if sometimes(0.2):
        X += 10.0 ** random.integers(7)
    dtype = random.choice(["f8", "f8", "f8", "f4", "f4", "f2", "i8", "u1", "?"])
    if sometimes(0.3):
        X *= 10.0 ** random.integers(*{"f8": (-120, 120), "f4": (-12, 8)}.get(dtype, (0, 1)))
    if sometimes(0.02):
        X[random.integers(n_rows), 0] = random.choice([np.nan, np.inf, 1e200])
    with np.errstate(over="ignore", invalid="ignore"):
        return X.astype(dtype, order=random.choice(["C", "F"])), y


def draw_model(random, n_features):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    d = pick(None, None, 1, min(2, n_features), n_features)
    steps = {"max_iter": 4, "dtype": pick("float32", "float64")}
    labelled = {**steps, "init": pick("auto", "auto", "pca", "rca", "random", "identity")}
    labelled["batch_size"] = pick(None, None, None, 5)
    shrinkage = pick("auto", "auto", 0, 0.3, 1)
    tuples = {"prior": pick("auto", "auto", "identity", "covariance"), "max_iter": 4}
    return pick(
        nw.ITML(d, gamma=pick("auto", 1, np.inf), **tuples),
        nw.LSML(d, gamma=pick("auto", 1), n_neighbors=pick(1, 3), **tuples),
        nw.SDML(d, balance=pick("auto", 0.5), sparsity=pick("auto", 0, 0.01), **tuples),
        nw.SCML(d, beta=pick("auto", 1e-5), basis=pick("auto", "differences"), max_iter=4),
        nw.LFDA(d, scaling=pick("weighted", "plain", "orthonormal"), shrinkage=shrinkage),
        nw.NCA(d, loss=pick("log", "accuracy"), alpha=pick("auto", 0, 2), **labelled),
        nw.NCA(d, diagonal=True, **steps),
        nw.MLKR(d, alpha=pick("auto", "auto", 0, 2), **labelled),
        nw.LMNN(d, n_neighbors=pick(1, 3), n_impostors=pick(None, 2), alpha=pick(0, 1), **labelled),
        nw.LMNN(d, n_passes=pick(1, 2), push_weight=pick(0.1, 1, 10), **steps),
        nw.RCA(d, shrinkage=shrinkage),
        nw.ConstraintFLD(d, shrinkage=shrinkage, weighted=pick(True, False)),
        nw.CodingSimilarity(d, shrinkage=shrinkage),
        nw.MMC(d, shrinkage=shrinkage, diagonal=pick(True, False), max_iter=4),
        nw.EmbeddingAdapter(d, validation_fraction=pick(0, 0.2, 0.5), max_iter=4),
        nw.NonlinearNCA(d, task=pick("classification", "regression"), n_maps=2, max_iter=2),
    )


def check_kernels(random, X, y):
    """On X as given for the searches, and through a map of the usual size for the losses."""
    X = np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else float)
    close = 1e-3 if X.dtype == np.float32 else 1e-9
    k = random.integers(1, len(X) + 1)
    ours, theirs = (module.nearest(X, X, k)[0] for module in (nw.kernels, nw.reference))
    np.testing.assert_allclose(ours, theirs, close / 100, np.finfo(X.dtype).tiny, False)

    targets = nw.kernels.target_neighbors(X, y, 2)
    np.testing.assert_array_equal(targets < 0, nw.reference.target_neighbors(X, y, 2) < 0)
    L = random.normal(size=(2, X.shape[1])) / (np.ptp(X.astype(float), axis=0).max() or 1)
    for name, last in {"nca_objective": "log", "lmnn_objective": targets}.items():
        ours, theirs = (getattr(m, name)(L, X, y, last) for m in (nw.kernels, nw.reference))
        assert ours[0] == pytest.approx(theirs[0], rel=close, abs=close)
        assert np.isfinite(ours[1]).all()


def check_model(random, X, y):
    model = draw_model(random, X.shape[1])
    given = sp.csr_array(X) if X.dtype != np.float16 and random.random() < 0.15 else X
    similarities = model.fit(given, y).similarity(X.astype(float))
    assert np.isfinite(similarities).all()
    assert np.isfinite(dense(model.transform(given))).all()
    assert np.isfinite(model.feature_importances_).all()
    assert np.isfinite(getattr(model, "loss_curve_", 0)).all()

    ours, theirs = (nw.Index(X, model, backend=b).search(X, 2)[0] for b in ("native", "numpy"))
    np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5 * abs(similarities).max(), False)
    assert np.isfinite(nw.linkage(X, metric=model)).all()


def check_classifier(random, X, y):
    models = [
        nw.KNNClassifier(weights="softmax"),
        nw.EnergyClassifier(nw.LMNN(max_iter=4)),
        nw.LocalLMNN(max_iter=4, regions_per_class=random.integers(1, 3)),
        nw.KNNClassifier(nw.AutoMetric(1, cv=2)),
        nw.KNNClassifier(
            random.choice([None, "cosine", nw.RCA()]), n_neighbors="auto", weights="auto"
        ),
        nw.TableClassifier(n_maps=2, max_iter=2),
    ]
    model = models[random.choice(6, p=[0.15, 0.2, 0.2, 0.1, 0.15, 0.2])].fit(X, y)
    assert np.isfinite((getattr(model, "predict_proba", None) or model.decision_function)(X)).all()
    assert np.isin(model.predict(X), y).all()


def test_generated_cases(seeds):
    answered = 0
    for seed in seeds:
        random = np.random.default_rng(seed)
        check = random.choice([check_model, check_kernels, check_classifier], p=[0.7, 0.2, 0.1])
        try:
            check(random, *draw_points(random))
            answered += 1
        except Exception as error:
            if type(error) is not ValueError or not CLEAR.search(str(error)):
                raise AssertionError(f"seed {seed}") from error
    assert answered > len(seeds) / 2

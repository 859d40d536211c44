"""What real input gets from every learner."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import nearwise as nw
from helpers import (
    FROM_AMOUNTS,
    FROM_CLASSES,
    FROM_GROUPS,
    LEARNERS,
    LINEAR,
    OF_DIFFERENCES,
    assert_close,
    blobs,
    brisk,
    knn_error,
    learners_with,
    peak_bytes,
    same_fit,
    vote_error,
)

every = pytest.mark.parametrize("Learner", LEARNERS)
of_differences = pytest.mark.parametrize("Learner", OF_DIFFERENCES)
linear = pytest.mark.parametrize("Learner", [L for L in OF_DIFFERENCES if L in LINEAR])


@of_differences
def test_scale_and_offset_do_not_matter(Learner, iris):
    X, y = iris
    wanted = knn_error(brisk(Learner), X, y)
    for factor, offset in (1e6, 0), (1e-6, 0), (1, 1e6), (1e100, 0), (1e-100, 0):
        moved = knn_error(brisk(Learner), X * factor + offset, y)
        assert abs(moved - wanted) < 0.014, (factor, offset)


@of_differences
def test_columns_of_very_different_spread(Learner, wine):
    X, y = wine
    assert knn_error(Learner(), X, y) < 0.07


@linear
def test_a_constant_column_changes_nothing(Learner, wine):
    X, y = wine
    padded = np.insert(X, 4, 0.1, axis=1)
    model = Learner().fit(padded, y)
    assert not model.components_[:, 4].any()
    assert_close(model.similarity(padded), Learner().fit(X, y).similarity(X), 0.02)


@every
def test_dependent_columns(Learner):
    factors, y = blobs(3400, 5, separation=1)
    # Orthonormal rows, so that the plain metric is about as good on X as on the factors.
    X = factors @ np.linalg.qr(np.random.default_rng(0).normal(size=(20, 5)))[0].T
    X = np.hstack([X, X[:, :2]])
    model, plain = (Learner().fit(rows[:400], y[:400]) for rows in (X, factors))
    # AutoMetric may choose a candidate with fewer components.
    assert Learner not in set(LINEAR) - {nw.AutoMetric} or model.components_.shape == (22, 22)
    wanted = vote_error(plain, factors[:400], y[:400], factors[400:], y[400:])
    assert vote_error(model, X[:400], y[:400], X[400:], y[400:]) < wanted + 0.03


@linear
def test_wide_data_stays_in_its_span(Learner):
    random = np.random.default_rng(0)
    y = np.arange(150) % 5
    X = random.normal(size=(150, 10_000)) + 0.25 * random.normal(size=(5, 10_000))[y]
    model = nw.KNNClassifier(brisk(Learner))
    assert peak_bytes(lambda: model.fit(X[:100], y[:100])) < 10_000**2 * 8 / 5
    assert model.learner_.components_.shape == (99, 10_000)
    assert model.score(X[100:], y[100:]) > 0.9


@pytest.mark.parametrize(
    "Learner", [L for L in OF_DIFFERENCES if L in LINEAR and L not in FROM_AMOUNTS]
)
@pytest.mark.filterwarnings("ignore:Similar rows are no more alike")
def test_ten_pairs_in_thirty_dimensions(Learner):
    X, y = blobs(60, 30, separation=2)
    ids = np.full(60, -1) if Learner in FROM_GROUPS else 100 + np.arange(60)
    pairs = np.argsort(y, kind="stable").reshape(10, 6)[:, :2]
    ids[pairs] = np.arange(10)[:, None]
    model = Learner().fit(X, ids)
    if Learner in FROM_GROUPS:
        assert nw.evaluation.neighbor_purity(X, y, 1, metric=model)[0] > 0.9
    else:
        # As classes, the ids set every other row apart, so the blobs are not what was taught.
        before, after = (nw.Index(X, metric).search(k=1)[1][pairs, 0] for metric in (None, model))
        assert (after == pairs[:, ::-1]).sum() > (before == pairs[:, ::-1]).sum()


@every
def test_many_small_classes_beside_lone_rows(Learner):
    y = np.concatenate([np.arange(10).repeat(5), np.arange(10, 30)])
    random = np.random.default_rng(0)
    X = 3 * random.normal(size=(30, 5))[y] + random.normal(size=(70, 5)) * [0.3, 0.3, 0.3, 0.3, 9]
    purity = nw.evaluation.neighbor_purity(X, y, 1, metric=Learner().fit(X, y))
    assert purity > nw.evaluation.neighbor_purity(X, y, 1) + 0.1


@of_differences
def test_classes_far_apart_stay_apart(Learner):
    X, y = blobs(200, 3, n_classes=2, separation=0)
    X[y == 1, 0] += 100
    assert knn_error(Learner(), X, y) == 0


@every
def test_the_same_fit_twice_gives_the_same_bits(Learner):
    X, y = blobs(700, 10)
    same_fit(Learner(n_jobs=2).fit(X, y), Learner(n_jobs=2).fit(X, y))


@pytest.mark.parametrize("Learner", [L for L in LEARNERS if hasattr(L, "fit_pairs")])
@pytest.mark.parametrize("n_features", [4, 300])
def test_pairs_of_equal_points(Learner, n_features):
    A = np.random.default_rng(0).normal(size=(30, n_features))
    with pytest.raises(ValueError, match="one point twice"):
        Learner().fit_pairs(A, A)
    B = np.vstack([A[:1], A[1:] + 0.1 * A[:-1]])
    assert np.isfinite(Learner().fit_pairs(A, B).similarity(A, B)).all()


@every
def test_duplicate_rows_with_different_labels(Learner, iris):
    X, y = iris
    X, y = np.vstack([X, X, X[:10]]), np.concatenate([y, y, [2] * 10])
    assert nw.KNNClassifier(Learner()).fit(X, y).score(*iris) > 0.9


@linear
@pytest.mark.filterwarnings("ignore:Similar rows are no more alike")
def test_an_outlier_is_named(Learner, iris):
    X, y = iris
    X[17] = 1e8
    with pytest.warns(UserWarning, match="Row 17 of X"):
        assert np.isfinite(Learner().fit(X, y).components_).all()


@pytest.mark.parametrize("value", [999, 9999, 1e8])
@pytest.mark.parametrize(
    "learner", [nw.NCA(), nw.NCA(diagonal=True), nw.LMNN(), nw.LMNN(batch_size=99)], ids=repr
)
def test_a_row_of_placeholders_does_not_spoil_an_iterative_fit(learner, value, wine):
    X, y = wine
    clean = nw.evaluation.neighbor_purity(X, y, 1, metric=learner.fit(X, y))[0]
    with pytest.warns(UserWarning, match="Row 178 of X"):
        learner.fit(np.vstack([X, np.full(13, value)]), np.append(y, 0))
    assert nw.evaluation.neighbor_purity(X, y, 1, metric=learner)[0] > clean - 0.02 > 0.9


@pytest.mark.parametrize("Learner", [L for L in FROM_GROUPS if L is not nw.MMC])
@pytest.mark.parametrize("shape", [(2000, 50), (200, 400)])
def test_uncorrelated_noise_does_not_shrink_the_signal_away(Learner, shape):
    random = np.random.default_rng(0)
    y = np.arange(shape[0] + 500) % 4
    X = random.normal(size=(len(y), shape[1]))
    X += 3.5 / shape[1] ** 0.5 * random.normal(size=(4, shape[1]))[y]
    model = nw.KNNClassifier(Learner(3)).fit(X[500:], y[500:])
    assert Learner not in learners_with("shrinkage") or model.learner_.shrinkage_ > 0.9
    assert model.score(X[:500], y[:500]) > 0.85


@pytest.mark.parametrize("Learner", [L for L in LEARNERS if hasattr(L, "get_metric")])
def test_the_metric_function_checks_its_vectors(Learner, iris):
    X, y = iris
    distance = Learner().fit(X, y).get_metric()
    assert distance(sp.csr_matrix(X[:1]), X[60]) == distance(X[0], X[60]) > 0
    with pytest.raises(ValueError, match="3 and 4 values"):
        distance(X[0, :3], X[1])


@of_differences
def test_float32_far_from_the_origin(Learner):
    X, y = blobs(300, 4)
    X = (20_000 + X).astype(np.float32)
    single, double = Learner().fit(X, y), Learner().fit(X.astype(float), y)
    assert single.transform(X).dtype == np.float32
    np.testing.assert_array_equal(
        nw.Index(X, single).search(None, 3)[1], nw.Index(X.astype(float), double).search(None, 3)[1]
    )


@every
def test_errors_name_their_cause_and_keep_the_last_fit(Learner, iris):
    X, y = iris
    with_nan, with_inf = X.copy(), X.copy()
    with_nan[7, 2], with_inf[9, 1] = np.nan, np.inf
    model = Learner().fit(X[:, :3], y)
    before = model.transform(X[:, :3])
    if Learner in learners_with("task"):
        model.set_params(task="classification")
    of_classes = [((X, X[:, 0]), "continuous")]
    if Learner is not nw.EmbeddingAdapter:  # which keeps cosine
        of_classes.append(((X, np.arange(150)), "own class|no similar pairs"))
    of_amounts = [((X, y.astype(str)), "must hold numbers"), ((X, y * 0), "0 in every row")]
    for arguments, message in [
        ((X[:0], y[:0]), "0 sample"),
        ((X[:, 0], y), "2D array"),
        ((X, y[:-1]), "150 rows but y has 149"),
        ((X, None), "y is None"),
        ((with_nan, y), "NaN at row 7, column 2"),
        ((with_inf, y), "infinity at row 9, column 1"),
        ((X * 1e200, y), "too large"),
        ((np.ones_like(X), y), "same point"),
        *(of_amounts if Learner in FROM_AMOUNTS else of_classes),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
        np.testing.assert_array_equal(model.transform(X[:, :3]), before)
    with pytest.raises(NotFittedError):
        Learner().transform(X)


@pytest.mark.parametrize("Learner", FROM_CLASSES)
def test_every_row_needs_a_class(Learner, iris):
    X, y = iris
    with pytest.raises(ValueError, match="one class"):
        Learner().fit(X, y * 0)
    for missing in (None, np.nan, pd.NA):
        with pytest.raises(ValueError, match=r"missing.*row 149"):
            Learner().fit(X, [*map(str, y[:-1]), missing])
    same_fit(Learner().fit(X, np.where(y > 0, 1, -1)), Learner().fit(X, y > 0))


@pytest.mark.parametrize("Learner", FROM_GROUPS)
@pytest.mark.filterwarnings("ignore:Similar rows are no more alike")
def test_rows_may_be_in_no_group(Learner, iris):
    X, y = iris
    ids = np.where(np.arange(150) % 4 == 0, -1, y)
    wanted = Learner().fit(X, ids)
    same_fit(Learner().fit(X, np.where(ids < 0, np.nan, ids)), wanted)
    same_fit(Learner().fit(X, [None if id_ < 0 else "abc"[id_] for id_ in ids]), wanted)
    same_fit(Learner().fit(X, np.where(y > 0, 1, -1)), Learner().fit(X, y > 0))


@pytest.mark.parametrize("Learner", FROM_CLASSES + FROM_GROUPS)
def test_labels_of_any_type(Learner, iris):
    X, y = iris
    wanted = brisk(Learner).fit(X, y)
    names = np.array(["a", "b", "c"])[y]
    for labels in (names, list(names), pd.Categorical(names), y * 1.0, 10 * y + 1, y + 10**12):
        same_fit(brisk(Learner).fit(X, labels), wanted)


@every
def test_arrays_of_any_layout(Learner, tmp_path):
    X, y = blobs(90, 4)
    X = (12 * X + 120).round()
    wanted = brisk(Learner).fit(X, y)
    np.save(tmp_path / "X.npy", X)
    for same in (
        X.astype(np.uint8),
        X.astype(np.float16),
        np.asfortranarray(X),
        X.repeat(2, axis=1)[:, ::2],
        X.astype(">f8"),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        X.tolist(),
    ):
        same_fit(brisk(Learner).fit(same, y), wanted)
        np.testing.assert_array_equal(same, X)


@every
def test_data_frames(Learner, iris):
    X, y = iris
    index = np.random.default_rng(0).permutation(150)
    frame = pd.DataFrame(X, index, list("abcd"))
    model = Learner(2).set_output(transform="pandas").fit(frame, pd.Series(y, index))
    same_fit(model, Learner(2).fit(X, y))
    same_fit(model, Learner(2).fit(pl.DataFrame(X, list("abcd")), pl.Series(y)))
    output = model.transform(frame)
    assert list(output.columns) == [f"{Learner.__name__.lower()}{axis}" for axis in (0, 1)]
    assert list(output.index) == list(index)
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[list("badc")])


@pytest.mark.parametrize(
    ("learner", "name"),
    [
        *((kind(max_iter=2), "init") for kind in (nw.NCA, nw.LMNN, nw.MLKR)),
        (nw.NCA(diagonal=True, max_iter=2), "init"),
        *((kind(), "prior") for kind in (nw.ITML, nw.LSML, nw.SDML)),
        (nw.SCML(), "basis"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_frame_as_a_parameter_must_have_the_columns_of_the_fit(learner, name, iris):
    X, y = pd.DataFrame(iris[0], columns=list("abcd")), iris[1]
    matrix = pd.DataFrame(np.diag([1.0, 2, 3, 4]), X.columns, X.columns)

    def fit(value, X=X):
        return clone(learner).set_params(**{name: value}).fit(X, y)

    for same in matrix, pd.DataFrame(matrix.to_numpy()):
        same_fit(fit(same), fit(matrix.to_numpy()))
    same_fit(fit(matrix, X.to_numpy()), fit(matrix.to_numpy(), X.to_numpy()))
    with pytest.raises(ValueError, match=f"{name}'s columns must be those of the fit, in order"):
        fit(matrix.iloc[::-1, ::-1])


def test_a_series_of_weights_must_have_the_columns_of_the_fit(iris):
    X, y = pd.DataFrame(iris[0], columns=list("abcd")), iris[1]
    weights = pd.Series([1.0, 2, 3, 4], X.columns)
    same_fit(*(nw.NCA(diagonal=True, init=w).fit(X, y) for w in (weights, weights.to_numpy())))
    with pytest.raises(ValueError, match="init's columns must be those of the fit, in order"):
        nw.NCA(diagonal=True, init=weights.sort_values(ascending=False)).fit(X, y)


@every
def test_parameters(Learner, iris):
    model = Learner(np.int64(2), n_jobs=np.int32(1)).fit(*iris)
    assert model.transform(iris[0]).shape == (150, 2)
    for options, message in [
        ({"n_components": 5 if Learner in LINEAR else 5000}, "from 1 to 4"),
        ({"n_components": 1.5}, "integer"),
        ({"backend": "nunpy"}, "'native', 'numpy'"),
        ({"n_jobs": 0}, "n_jobs"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            Learner(**options).fit(*iris)


@every
def test_a_similarity_matrix_beyond_memory_is_refused(Learner, iris):
    with pytest.raises(ValueError, match=r"1,000,000 × 1,000,000.*Index"):
        Learner().fit(*iris).similarity(np.zeros((10**6, 4)))
    with pytest.raises(ValueError, match="limit is 2,147,483,647"):
        Learner().fit(np.broadcast_to(1.0, (2**31, 2)), [0])


@pytest.mark.parametrize("Learner", learners_with("callback"))
def test_a_callback_stops_a_fit_by_true_alone(Learner, iris):
    answers = [1, "yes", np.ones(2), np.True_]
    model = Learner(callback=lambda step: answers[step.iteration - 1])
    assert model.set_params(**{"tol": 0} if hasattr(model, "tol") else {}).fit(*iris).n_iter_ == 4


@pytest.mark.parametrize("Learner", learners_with("init"))
def test_an_init_of_the_wrong_height(Learner, iris):
    with pytest.raises(ValueError, match="has 6 rows, but can have at most n_features=4"):
        Learner(init=np.eye(6, 4)).fit(*iris)
    with pytest.raises(ValueError, match="has 3 rows, but needs n_components=2"):
        Learner(2, init=np.eye(3, 4)).fit(*iris)

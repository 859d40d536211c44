"""Labels mean the same in every entry point."""

import enum
import io
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import dask
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nearwise as nw
from helpers import assert_close, blobs
from nearwise._base.labels import check_weights, encode_groups, encode_labels, guess_task

X, Y = blobs(90, 3)
SIGNS = np.where(Y > 0, 1, -1)
CLASSIFIERS = [
    nw.KNNClassifier(),
    nw.EnergyClassifier(nw.LMNN(tol=0.1)),
    nw.LocalLMNN(tol=0.1),
    nw.TableClassifier(max_iter=1, n_maps=1),
]
every_classifier = pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda it: type(it).__name__)


def reloaded(model):
    nw.save(model, file := io.BytesIO())
    return nw.load(io.BytesIO(file.getvalue()))


def on_dask(y):
    with dask.config.set(scheduler="sync"):
        return nw.dask.fit(nw.RCA(), da.from_array(X, (45, -1)), y)


@pytest.mark.parametrize(
    ("y", "codes"),
    [
        ([1, -1, -1], [1, 0, 0]),
        ([1.0, -1.0, np.nan], [1, 0, -1]),
        ([1, -1, None], [1, 0, -1]),
        ([-2, -1, 0, 1, 2], [0, 1, 2, 3, 4]),
        ([-1, 0, 0], [-1, 0, 0]),
        ([-1, 1, 2], [-1, 0, 1]),
        ([-1, 0, 1, 2], [-1, 0, 1, 2]),
        ([-1, "a", "b"], [-1, 0, 1]),
    ],
)
def test_what_minus_one_means(y, codes):
    assert encode_groups(y, None).tolist() == codes


@pytest.mark.parametrize(
    "read",
    [
        lambda y: nw.RCA().fit(X, y),
        lambda y: nw.Constraints.from_labels(y, 5),
        lambda y: nw.Constraints.from_teachers(y),
        lambda y: nw.evaluation.neighbor_purity(X, y),
        lambda y: nw.evaluation.pairwise_f_score(Y, y),
        on_dask,
    ],
)
@pytest.mark.parametrize("y", [Y - 1, 4 * Y - 5], ids=["-1, 0, 1", "-5, -1, 3"])
def test_a_doubt_about_minus_one_is_named(read, y):
    with pytest.warns(UserWarning, match="-1 could be a class"):
        read(y)


def test_three_labels_of_pairs_are_doubted():
    with pytest.warns(UserWarning, match="both -1 and 0 are read as dissimilar"):
        nw.evaluation.equal_error_rate(Y - 1, X[:, 0])


def test_pairs_are_drawn_from_both_signs():
    signed, plain = (nw.Constraints.from_labels(y, 40) for y in (SIGNS, SIGNS > 0))
    np.testing.assert_array_equal(signed.similar, plain.similar)
    np.testing.assert_array_equal(signed.dissimilar, plain.dissimilar)


def test_a_chunk_may_hold_one_sign():
    y = np.repeat([-1, 1], 45)
    assert_close(on_dask(y).components_, on_dask(y > 0).components_, 1e-12)
    ids = np.r_[np.tile([-1, 1, 1], 15), np.tile([-1, 2, 3], 15)]
    assert_close(on_dask(ids).components_, nw.RCA().fit(X, ids).components_, 1e-9)


@pytest.mark.parametrize("first", [SIGNS[:50], np.ones(50, int)], ids=["both", "one"])
def test_a_later_batch_may_hold_one_sign(first):
    signed = reloaded(nw.RCA().fit(X[:50], first)).partial_fit(X[50:], np.full(40, -1))
    plain = nw.RCA().fit(X[:50], first > 0).partial_fit(X[50:], np.zeros(40))
    assert_close(signed.components_, plain.components_, 1e-12)


def test_a_later_batch_of_ids_is_not_taken_for_signs():
    ids, gaps = (nw.RCA().fit(X, Y).partial_fit(X + 1, np.where(Y, 1, no)) for no in (-1, np.nan))
    assert_close(ids.components_, gaps.components_, 1e-12)


def test_batches_that_cannot_tell_what_minus_one_is_say_so():
    with pytest.raises(ValueError, match="only -1"):
        nw.RCA().partial_fit(X, np.full(90, -1))
    with pytest.warns(UserWarning, match="read as a class in earlier batches"):
        nw.RCA().partial_fit(X, SIGNS).partial_fit(X, Y + 2)


def test_an_argument_for_chunklets_has_no_signs():
    gaps = np.where(SIGNS > 0, 0, np.nan)
    np.testing.assert_array_equal(*(nw.kernels.chunklet_covariance(X, y) for y in (SIGNS, gaps)))
    found, wanted = (nw.metric_learn.RCA().fit(X, y) for y in (SIGNS, SIGNS.clip(max=0)))
    np.testing.assert_array_equal(found.components_, wanted.components_)


@every_classifier
@pytest.mark.parametrize(
    "Kind",
    [
        enum.Enum("Tier", {"gold": "g", "iron": "i", "clay": "c"}, type=str),
        enum.IntEnum("Tier", "gold iron clay"),
        enum.Enum("Tier", "gold iron clay"),
    ],
    ids=["text", "whole", "plain"],
)
def test_enums_are_classes(model, Kind):
    labels = [list(Kind)[code] for code in Y]
    predicted = model.fit(X, labels).predict(X)
    assert set(predicted.tolist()) == set(Kind)
    share = np.mean([ours == theirs for ours, theirs in zip(predicted, labels, strict=True)])
    assert model.score(X, labels) == pytest.approx(share)
    assert share > 0.6
    if issubclass(Kind, str | int):
        np.testing.assert_array_equal(reloaded(model).predict(X), predicted)


def test_labels_of_another_type_are_not_scored_as_mistakes():
    with pytest.raises(TypeError, match="mixes the types"):
        nw.KNNClassifier().fit(X, Y).score(X, list(map(str, Y)))


@pytest.mark.parametrize(
    "hold",
    [list, tuple, pl.Series, lambda y: pl.Series(y, dtype=pl.Categorical), pa.array, pd.Series],
)
def test_a_long_label_is_paid_for_once(hold):
    labels = hold(["z" * 5000, *["no", "yes"] * 2500])
    encode_labels(labels[:3], None)  # the libraries' first calls import modules
    tracemalloc.start()
    classes, codes = encode_labels(labels, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (classes[:2].tolist(), codes[:3].tolist()) == (["no", "yes"], [2, 0, 1])
    assert peak < 200 * len(codes)
    assert classes.dtype == object  # or each prediction would be padded


@pytest.mark.parametrize(
    "amounts",
    [
        [Decimal(tenths) / 10 for tenths in range(90)],
        [Fraction(tenths, 10) for tenths in range(90)],
        pl.Series([Decimal(tenths) / 10 for tenths in range(90)]),
        pa.array([Decimal(tenths) / 10 for tenths in range(90)]),
    ],
    ids=["Decimal", "Fraction", "polars", "Arrow"],
)
def test_decimals_and_fractions_are_amounts(amounts):
    assert guess_task(amounts, 90) == "regression"
    np.testing.assert_allclose(check_weights(amounts, 90), np.arange(90) / 10)
    for model in nw.KNNClassifier(), nw.NCA(), nw.RCA():
        with pytest.raises(ValueError, match="continuous"):
            model.fit(X, amounts)


def test_whole_decimals_can_be_classes():
    model = reloaded(nw.KNNClassifier().fit(X, [Decimal(f"{code}.00") for code in Y]))
    np.testing.assert_array_equal(model.predict(X), nw.KNNClassifier().fit(X, Y).predict(X))


@pytest.mark.parametrize(
    "model", [*CLASSIFIERS, nw.NCA(), nw.LFDA()], ids=lambda it: type(it).__name__
)
def test_whole_numbers_that_seldom_repeat_are_doubted(model):
    with pytest.warns(UserWarning) as said:  # noqa: PT030
        model.fit(X, 100 + 7 * (np.arange(90) % 70))
    assert any("70 different whole numbers in 90 rows" in str(each.message) for each in said)


def test_text_that_seldom_repeats_is_not():
    names = [f"person {row % 70}" for row in range(90)]
    assert len(nw.KNNClassifier(nw.NCA()).fit(X, names).classes_) == 70

"""Marked values are planted in all that a model should not keep, and none may be in its file."""

import io
import json
import pickle
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.base import is_regressor
from sklearn.pipeline import make_pipeline

import nearwise as nw
from helpers import ESTIMATORS, LEARNERS, assert_close
from nearwise._data.moments import block_moments
from nearwise._data.pools import Pools
from nearwise._engine import Engine
from nearwise._storage.factors import rotated
from nearwise._tables.table import StoredTable
from storage import models

pytestmark = pytest.mark.filterwarnings("ignore")

MARK = "тайна"
CLOSED_FORMS = [kind for kind in LEARNERS if hasattr(kind, "partial_fit")]
QUICK = {"max_iter": 2, "n_maps": 1, "cv": 2, "n_hidden": 4, "n_bins": 2}
LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table}


def quick(kind, **options):
    known = signature(kind).parameters
    return kind(**{name: value for name, value in QUICK.items() if name in known}, **options)


def marks(count, prefix=""):
    return np.array([f"{prefix}{MARK}{at}" for at in range(count)], object)


def points(random, n_rows, width, labels=0):
    """Far from 0, where no weight or coordinate can equal a cell by chance."""
    return 1000 + random.normal(size=(n_rows, width)) + np.reshape(labels, (-1, 1))


class File:
    def __init__(self, model):
        nw.save(model, stream := io.BytesIO())
        self.bytes, self.numbers = stream.getvalue(), []
        with np.load(io.BytesIO(self.bytes)) as entries:
            self.arrays = dict(entries)
        json.loads(self.arrays["header"].item(), parse_float=self.numbers.append)

    def load(self):
        return nw.load(io.BytesIO(self.bytes))

    def has_text(self, text=MARK):
        forms = text.encode(), text.encode("utf-32-le"), json.dumps(text)[1:-1].encode()
        return any(form in self.bytes for form in forms)

    def has_number(self, numbers):
        held = [array.ravel() for array in self.arrays.values() if array.dtype.kind == "f"]
        held.append(np.array(self.numbers, float))
        return any(np.isin(np.asarray(numbers, part.dtype), part).any() for part in held)

    def has_row(self, rows):
        """As a saved vector or a matrix's row, perhaps added to or taken from another vector."""
        arrays, width = dict(self.arrays), rows.shape[1]
        for name in [name.removesuffix("indptr") for name in arrays if name.endswith("/indptr")]:
            parts = tuple(arrays[name + part] for part in ("data", "indices", "indptr"))
            arrays[name] = sp.csr_array(parts, tuple(arrays[name + "shape"])).toarray()
        wide = [a for a in arrays.values() if a.dtype.kind == "f" and a.shape[-1:] == (width,)]
        origins = [np.zeros(width), *(array for array in wide if array.ndim == 1)]
        held = np.vstack([origins[0], *(array.reshape(-1, width) for array in wide)])
        probe = np.cos(np.arange(width))
        sums = np.add.outer(np.r_[held, -held] @ probe, np.array(origins) @ probe).ravel()
        return bool(np.abs(sums[:, None] - rows @ probe).min() < 1e-10)


def test_the_search_finds_what_a_model_must_keep():
    X, y = points(np.random.default_rng(0), 9, 4), np.arange(9) % 3
    for labels in marks(3)[y], marks(3)[y].astype(str):
        file = File(nw.KNNClassifier().fit(X, labels))
        assert file.has_text()
        assert file.has_number(X[4, 2:3])
        assert file.has_row(X[4:5])
    assert File(nw.RCA(shrinkage=0.123).fit(X, y)).has_number([0.123])


def test_a_matcher_keeps_no_row_of_either_table():
    A, B = (points(np.random.default_rng(seed), 90, 4) for seed in (0, 1))
    B = A + B / 100
    file = File(nw.Matcher().fit(*(pd.DataFrame(X, marks(90)) for X in (A, B)), np.c_[:80, :80]))
    assert not file.has_text()
    assert not file.has_number(np.r_[A, B].ravel())
    assert not file.has_row(np.r_[A, B])


@pytest.mark.parametrize("kind", [kind for kind in ESTIMATORS if kind is not nw.Matcher])
def test_fit_keeps_no_row_of_weight_0_and_nothing_that_lay_beside_its_input(kind):
    random = np.random.default_rng(0)
    model = kind(nw.RCA()) if kind is nw.PairClassifier else quick(kind)
    y, is_weighed = np.arange(120) % 2, "sample_weight" in signature(model.fit).parameters
    X = points(random, 120, 4, y)
    # The last rows are sliced off, and some others get a weight of 0.
    counts = (np.arange(120) < 90) & ((random.random(120) < 0.6) | (not is_weighed))
    secrets = [X[~counts].ravel()]
    rows = pd.DataFrame(X, index=marks(120), columns=list("abcd"))[:90]
    if kind is nw.PairClassifier:
        partners = X + (3 - 2.9 * y[:, None]) * random.normal(size=X.shape)
        rows, targets = np.stack([X, partners], axis=1)[:90], y
        secrets.append(partners[~counts].ravel())
    elif is_regressor(model) or kind is nw.MLKR:
        targets = points(random, 120, 1, y)[:, 0]
        secrets.append(targets[~counts])
    else:
        names = marks(2) if kind in LEARNERS else np.array(["no", "yes"], object)
        targets = pd.Categorical(np.where(counts, names[y], marks(120, "other")))
    weights = {"sample_weight": counts[:90] * 1.5} if is_weighed else {}
    file = File(model.fit(rows, pd.Series(targets, marks(120))[:90], **weights))
    assert not file.has_text()
    assert not file.has_number(np.concatenate(secrets))
    if kind in LEARNERS:
        assert not file.has_row(X)
    if hasattr(model, "predict"):
        answer = "predict_proba" if hasattr(model, "predict_proba") else "predict"
        np.testing.assert_array_equal(*(getattr(m, answer)(rows) for m in (file.load(), model)))


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (kind, method)
        for kind in LEARNERS
        for method in ("fit_pairs", "fit_triplets", "fit_quadruplets")
        if hasattr(kind, method) and "sample_weight" in signature(getattr(kind, method)).parameters
    ],
)
def test_no_tuple_of_weight_0_is_kept(kind, method):
    random, counts = np.random.default_rng(0), np.arange(90) % 3 == 0
    A, C, D = (points(random, 90, 12) for _ in range(3))
    is_same = np.arange(90) % 2 == 0 if method == "fit_pairs" else np.ones(90, bool)
    B = np.where(is_same[:, None], A + 0.3 * random.normal(size=A.shape), C)
    given = {"fit_pairs": (is_same,), "fit_triplets": (C,), "fit_quadruplets": (C, D)}[method]
    file = File(getattr(quick(kind), method)(A, B, *given, sample_weight=counts))
    assert not file.has_number(np.stack([A, B, C, D])[:, ~counts])


@pytest.mark.parametrize("kind", [kind for kind in LEARNERS if kind not in CLOSED_FORMS])
def test_no_learner_keeps_wide_rows(kind):
    y = np.arange(12) % 3
    X = points(np.random.default_rng(0), 12, 260, y)
    assert not File(quick(kind, n_components=2).fit(X, y)).has_row(X)


@pytest.mark.parametrize(
    ("kind", "n_lone"), [*((kind, 1) for kind in CLOSED_FORMS), (nw.RCA, 2), (nw.RCA, 9)]
)
@pytest.mark.parametrize("form", ["narrow", "wide", "sparse", "hashed"])
def test_the_sums_list_no_row_and_still_serve_partial_fit(kind, n_lone, form):
    random, y = np.random.default_rng(0), np.r_[np.arange(24) % 5, np.full(n_lone, -1)]
    X, later = (points(random, len(y), 5 if form == "narrow" else 300, y) - 999 for _ in range(2))
    if form in ("sparse", "hashed"):
        is_filled = (random.random(X.shape) < 0.4) & (
            np.arange(300) < 60 + 240 * (form == "sparse")
        )
        X, later = X * is_filled, later * is_filled
    as_given = sp.csr_array if form in ("sparse", "hashed") else np.asarray
    model = kind(3).fit(as_given(X), y)
    file = File(model)
    assert not file.has_row(X)
    loaded = file.load().partial_fit(as_given(later), y)
    assert_close(loaded.similarity(X), model.partial_fit(as_given(later), y).similarity(X), 1e-8)
    assert not File(loaded).has_row(np.r_[X, later])


@pytest.mark.parametrize("width", [5, 300])
@pytest.mark.parametrize("n_lone", [1, 2])
def test_no_sums_of_one_or_two_rows_are_kept_apart(width, n_lone):
    """Their mean would give them away, and so would the other rows' mean beside the whole one."""
    y = np.r_[np.arange(24) % 5, np.full(n_lone, -1)]
    X = points(np.random.default_rng(0), len(y), width, y)
    means = np.stack([X[y < 0].mean(axis=0), X[y >= 0].mean(axis=0)])
    assert not File(nw.RCA(2).fit(X, y)).has_row(means)


@pytest.mark.parametrize("kind", CLOSED_FORMS)
def test_a_median_that_is_a_row_is_not_the_centre(kind):
    X = np.sort(points(np.random.default_rng(0), 20, 5), axis=0)
    assert not File(kind().fit_pairs(X[:2], X[2:4])).has_row(X)
    assert not File(kind().fit_pairs(X[[0] * 19], X[1:])).has_row(X)
    assert not File(kind().fit(X[:3], [0, 0, 0])).has_row(X)


def test_the_saved_sums_do_not_undo_the_rotation():
    """In the rows' own coordinates the scatter within groups is made of blocks, one a group."""
    y = np.arange(30) // 3
    X = points(np.random.default_rng(0), 30, 300, y)
    arrays = File(nw.RCA(2).fit(X, y)).arrays
    sums, factor = (arrays[f"_evidence/grouped/{name}"] for name in ("sums", "basis"))
    centred = X - X.mean(axis=0)
    assert_close(factor.T @ (sums[0] + sums[1]) @ factor, centred.T @ centred, 1e-11)
    # All that sets one direction apart from another is whether it lies within groups or between.
    assert_close(sums.sum(axis=0), np.eye(29), 1e-11)
    assert_close(sums[2], 1.5 * sums[1], 1e-11)
    assert_close(np.linalg.eigvalsh(sums[0]), np.r_[np.zeros(20), np.ones(9)], 1e-11)
    # Nor is the rotation a fixed one, which anybody could draw again.
    other = File(nw.RCA(2).fit(X * 1.5, y)).arrays["_evidence/grouped/sums"]
    assert np.abs(other - sums).max() > 0.1


def test_groups_that_were_split_between_blocks_keep_their_sums():
    """As on a cluster. The step between a group's parts is a row that adds nothing to the total."""
    X, y = np.random.default_rng(0).normal(size=(30, 300)), np.arange(30) % 7
    blocks = zip(np.split(X, [11]), np.split(y, [11]), strict=True)
    first, second = (block_moments(*block, np.bincount(y), Engine("native", 1)) for block in blocks)
    before = (first + second).moments
    for ours, theirs in zip((after := rotated(before)).sums, before.sums, strict=True):
        wanted = before.dual_basis.T @ theirs @ before.dual_basis
        assert_close(after.dual_basis.T @ ours @ after.dual_basis, wanted, 1e-11)


def orders(random):
    """A table of which the rows that count are among the first 150, and the secrets in it."""
    counts = (np.arange(200) < 150) & (np.arange(200) % 3 > 0)
    plans = np.where(counts, random.choice(["basic", "plus"], 200), marks(200))
    amounts, days = points(random, 200, 1)[:, 0], random.permutation(9000)[:200].astype("M8[D]")
    words = random.choice(["red", "green", "blue", "old", "new"], (200, 4))
    notes = np.array([" ".join([*each, f"n{at}"]) for at, each in enumerate(words)], object)
    frame = pd.DataFrame(
        {
            "plan": pd.Categorical(plans),
            "level": pd.Categorical(np.where(counts, np.arange(200) % 2, amounts + 7)),
            "town": plans,
            "amount": amounts,
            "day": days.astype("M8[ms]"),
            "note": np.where(counts, notes, f"{MARK} and {MARK} " + notes),
            "email": marks(200, "someone@"),
            "declared_email": pd.Categorical(marks(200, "someone@")),
            "tenant": MARK,
            "account": 1234.5678,
        }
    )
    y = pd.Categorical(np.where(counts, np.where(amounts > 1000, "a", "b"), marks(200)))
    numbers = np.r_[amounts[~counts], amounts[~counts] + 7, 1234.5678]
    return frame.assign(y=y), counts[:150], numbers, days[~counts]


@pytest.mark.parametrize(
    ("library", "kind"),
    [
        *((library, nw.TableClassifier) for library in LIBRARIES),
        *zip(LIBRARIES, (nw.TableRegressor, nw.TableEncoder, None), strict=True),
    ],
)
def test_a_table_is_kept_without_what_played_no_part(library, kind):
    frame, counts, numbers, days = orders(np.random.default_rng(0))
    table, y = (
        LIBRARIES[library](frame.drop(columns="y"))[:150],
        LIBRARIES[library](frame)[:150]["y"],
    )
    model = quick(kind) if kind else nw.KNNClassifier(make_pipeline(nw.TableEncoder(), nw.RCA(2)))
    file = File(model.fit(table, table["amount"] if is_regressor(model) else y, counts))
    assert not file.has_text()
    assert not file.has_number(numbers)
    assert not any(np.isin(days, a).any() for a in file.arrays.values() if a.dtype.kind == "M")
    if kind in (nw.TableClassifier, nw.TableRegressor):
        before, after = (each.explain(frame[:9]) for each in (model, file.load()))
        ignored = ["email", "declared_email", "tenant", "account"]
        pd.testing.assert_frame_equal(after, before.drop(columns=ignored))


@pytest.mark.parametrize("library", LIBRARIES)
def test_unused_categories_are_dropped_by_the_fit(library):
    frame, counts, _, _ = orders(np.random.default_rng(0))
    table = LIBRARIES[library](frame[:150][counts][["plan", "amount", "y"]])
    assert MARK.encode() not in pickle.dumps(quick(nw.TableClassifier).fit(table, table["y"]))


def test_rare_values_are_hashes():
    rare = [*marks(20), "True"]
    table = pd.DataFrame({"town": ["Oslo"] * 9 + ["Rome"] * 8 + rare * 2})
    file = File(nw.TableEncoder(max_categories=2).fit(table))
    assert not file.has_text()
    asked = pd.DataFrame({"town": ["Rome", *rare, "1", MARK, "0"]})
    wanted = np.eye(4, 3)[[1, *[2] * 24]]
    np.testing.assert_array_equal(file.load().transform(asked), wanted)


@pytest.mark.parametrize("kind", [nw.KNNClassifier, nw.TableClassifier])
def test_a_class_that_class_weight_silences_keeps_its_column_but_not_its_rows(kind):
    y = np.arange(60) % 4
    X = points(np.random.default_rng(0), 60, 3, y)
    model = quick(kind, class_weight={1: 0, 3: 0}).fit(X, y)
    file = File(model)
    assert not file.has_number(X[y % 2 == 1])
    np.testing.assert_array_equal(file.load().predict_proba(X), model.predict_proba(X))
    swapped = File(model.fit(X, np.where(y % 2, 4 - y, y)))
    np.testing.assert_array_equal(*(f.arrays["_pools/targets"] for f in (file, swapped)))


@pytest.mark.parametrize("metric", [None, "cosine", *CLOSED_FORMS, "pipeline"])
def test_an_index_keeps_no_removed_row_and_no_sums(metric):
    y = np.arange(24) % 6
    X = points(np.random.default_rng(0), 24, 300, y)
    if metric not in (None, "cosine"):
        metric = make_pipeline(nw.RCA(5), nw.RCA()) if metric == "pipeline" else metric(4)
        metric.fit(X[:20], y[:20])
    index = nw.Index(X[:20], metric).add(X[20:]).remove([0, 22])
    file = File(index)
    assert not file.has_row(X[[0, 22]])
    assert not file.has_number(X[22])
    assert not any(array.any() for name, array in file.arrays.items() if name.endswith("/sums"))
    np.testing.assert_array_equal(file.load().search(X, 3), index.search(X, 3))


@pytest.mark.parametrize("kind", [nw.KNNClassifier, nw.KNNRegressor, nw.EnergyClassifier])
def test_a_learner_that_was_given_fitted_brings_nothing_of_its_own_rows(kind):
    random, y = np.random.default_rng(0), np.arange(31) % 2
    earlier = pd.DataFrame(points(random, 31, 2, y), columns=marks(2))
    learner = quick(nw.LMNN).fit(earlier, y)
    if kind is not nw.EnergyClassifier:
        learner = make_pipeline(nw.TableEncoder(), learner).fit(earlier, y)
    file = File(kind(learner).fit(points(random, 31, 2, y), y))
    assert not file.has_text()
    assert not file.has_number(earlier.to_numpy())


@pytest.mark.parametrize(("kind", "name"), [(nw.NCA, "init"), (nw.ITML, "prior")])
def test_a_frame_as_a_parameter_is_kept_without_its_labels(kind, name):
    y = np.arange(30) % 2
    model = quick(kind, **{name: pd.DataFrame(np.eye(3), marks(3))})
    assert not File(model.fit(points(np.random.default_rng(0), 30, 3, y), y)).has_text()


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_an_old_file_loses_its_rows_when_it_is_saved_again(version):
    old = nw.load(Path(__file__).with_name(f"format_{version}") / "fld_wide.npz")
    file = File(old)
    assert not file.has_row(models.WIDE.toarray())
    assert_close(models.answers(file.load()), models.answers(old), 1e-10)


def test_an_old_table_loses_its_row_of_weight_0_when_it_is_saved_again():
    old = nw.load(Path(__file__).with_name("format_4") / "table_regressor.npz")
    file, table = File(old), models.mixed(models.X)
    assert [file.has_text(note) for note in table.note[:2]] == [False, True]
    np.testing.assert_array_equal(file.arrays["_table/columns/0/values"], table.amount[1:])
    np.testing.assert_array_equal(models.answers(file.load()), models.answers(old))


def test_an_old_model_loses_a_class_that_only_rows_of_weight_0_had():
    old = nw.load(Path(__file__).with_name("format_4") / "table_classifier.npz")
    # As that release left it, had row 0 been of weight 0 and alone in the first class.
    pools, table = old._pools, models.mixed(models.X)
    old.classes_ = np.array([MARK, *old.classes_], object)
    old._pools = Pools(
        np.r_[0, pools.targets + 1], np.r_[0, pools.weights], pools.rows + 1, pools.sizes
    )
    old._table = StoredTable.of(table.iloc[[0, *range(24)]])
    file = File(old)
    assert not file.has_text()
    np.testing.assert_array_equal(file.load().predict(table), old.predict(table))
    np.testing.assert_array_equal(file.load().predict_proba(table), old.predict_proba(table)[:, 1:])

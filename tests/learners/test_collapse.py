"""Part of `make study-collapse`: on few rows or many pairs, no default is far worse than none."""

import warnings

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.preprocessing import scale

import nearwise as nw
from helpers import LEARNERS, OF_DIFFERENCES, vote_error


def embedding():
    """Unit rows with a falling spectrum and an all but dead column, as a text model gives."""
    random, y = np.random.default_rng(0), np.arange(1200) % 12
    X = 0.45 * random.normal(size=(12, 96))[y] + random.normal(size=(1200, 96))
    X = X * np.arange(1, 97) ** -0.3 @ np.linalg.qr(random.normal(size=(96, 96)))[0]
    X[:, 5] *= 1e-6
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


pytestmark = pytest.mark.slow

SETS = {
    "digits": load_digits(return_X_y=True),
    "cancer": load_breast_cancer(return_X_y=True),
    "wine, standardised": (scale(load_wine().data), load_wine().target),
    "embedding": embedding(),
}
every_set = pytest.mark.parametrize("name", SETS)


def halves(name):
    X, y = SETS[name]
    train, test = np.array_split(np.random.default_rng(0).permutation(len(y)), 2)
    return X[train], y[train], X[test], y[test]


def few_of_each(count, X, y, *test):
    rows = np.concatenate([np.flatnonzero(y == code)[:count] for code in np.unique(y)])
    return X[rows], y[rows], *test


def has_collapsed(fit, split):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a warning excuses nothing
        model = fit()
    plain = None if type(model) in OF_DIFFERENCES else "cosine"
    return vote_error(model, *split) > 1.5 * vote_error(plain, *split) + 0.03


@every_set
@pytest.mark.parametrize(
    "learner", [kind() for kind in LEARNERS] + [nw.NCA(diagonal=True)], ids=repr
)
def test_a_few_rows_of_each_class(learner, name):
    for count in (2, 5) if isinstance(learner, nw.AutoMetric) else (2, 3, 5, 10, 30):
        split = few_of_each(count, *halves(name))
        assert not has_collapsed(lambda s=split: learner.fit(*s[:2]), split), count


@every_set
@pytest.mark.parametrize("Learner", [kind for kind in LEARNERS if hasattr(kind, "fit_pairs")])
def test_a_few_pairs(Learner, name):
    X, y, *_ = split = halves(name)
    for count in 20, 50, 200:
        pairs = X[nw.Constraints.from_labels(y, count).similar.T]
        assert not has_collapsed(lambda p=pairs: Learner().fit_pairs(*p), split), count


def scattered_modes(n_classes):
    """Each class has several modes, so its neighbours need axes that its mean does not show."""
    random = np.random.default_rng(0)
    modes, own = random.normal(size=(24, 6)), random.integers(24, size=3000)
    X, y = modes[own] + 0.3 * random.normal(size=(3000, 6)), own % n_classes
    return X[:2500], y[:2500], X[2500:], y[2500:]


@pytest.mark.parametrize("Learner", [kind for kind in OF_DIFFERENCES if hasattr(kind, "fit_pairs")])
def test_many_pairs(Learner):
    X, y, *_ = split = scattered_modes(2)
    pairs = X[nw.Constraints.from_labels(y, 5000).similar.T]
    assert not has_collapsed(lambda: Learner().fit_pairs(*pairs), split)


@pytest.mark.parametrize(("Learner", "n_classes"), [(nw.MMC, 4), (nw.CodingSimilarity, 2)])
def test_the_papers_settings_collapse_on_many_pairs(Learner, n_classes):
    X, y, *_ = split = scattered_modes(n_classes)
    pairs = X[nw.Constraints.from_labels(y, 5000).similar.T]
    assert not has_collapsed(lambda: Learner().fit_pairs(*pairs), split)
    assert has_collapsed(lambda: Learner(shrinkage=0).fit_pairs(*pairs), split)


@pytest.mark.parametrize("Learner", [nw.LSML, nw.SCML])
@pytest.mark.parametrize("count", [12, 1500])
def test_triplets(Learner, count):
    X, y, *_ = split = scattered_modes(8)
    anchors, positives = nw.Constraints.from_labels(y, count).similar.T
    negatives = [np.flatnonzero(y != y[row])[at] for at, row in enumerate(anchors)]
    assert not has_collapsed(
        lambda: Learner().fit_triplets(X[anchors], X[positives], X[negatives]), split
    )


def test_the_papers_lmnn_does_collapse_there_and_says_so():
    split = few_of_each(10, *halves("embedding"))
    with pytest.warns(UserWarning, match="alpha=0, 120 rows of 12 classes are too few.*'auto'"):
        model = nw.LMNN(alpha=0).fit(*split[:2])
    assert has_collapsed(lambda: model, split)


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_papers_nca_warns_of_too_few_rows(diagonal):
    with pytest.warns(UserWarning, match="alpha=0.*too few"):
        nw.NCA(alpha=0, diagonal=diagonal).fit(*few_of_each(5, *halves("digits"))[:2])

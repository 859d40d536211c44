import os
import subprocess
import sys
import textwrap
import tracemalloc
from inspect import signature

import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_score

import nearwise as nw

# Read from the exports, so that a new learner joins every suite that applies to it.
ESTIMATORS = [getattr(nw, name) for name in nw.__all__ if hasattr(getattr(nw, name), "fit")]
LEARNERS = [kind for kind in ESTIMATORS if hasattr(kind, "similarity")]
# The others compare directions, so the origin and the columns' units matter to them.
OF_DIFFERENCES = [kind for kind in LEARNERS if kind is not nw.EmbeddingAdapter]
LINEAR = [kind for kind in LEARNERS if kind is not nw.NonlinearNCA]
FROM_GROUPS = [kind for kind in LEARNERS if "constraints" in signature(kind.fit).parameters]
# These take the numbers of classes as amounts, and so join most of the suites.
FROM_AMOUNTS = [nw.MLKR]
FROM_CLASSES = [kind for kind in LEARNERS if kind not in FROM_GROUPS + FROM_AMOUNTS]

linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, or uses an interface of Linux")
windows = pytest.mark.skipif(sys.platform != "win32", reason="uses an interface of Windows")


def learners_with(parameter):
    return [kind for kind in LEARNERS if parameter in kind().get_params()]


def brisk(Learner):
    """At its defaults, except that a learner that cross-validates does so on two folds."""
    return Learner(cv=2) if Learner in learners_with("cv") else Learner()


def blobs(n_rows, n_features, n_classes=3, separation=1.5, seed=0):
    """Overlapping classes whose features' spreads fall off, as real data's do."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(n_rows) % n_classes)
    centres = separation * random.normal(size=(n_classes, n_features))
    X = centres[y] + random.normal(size=(n_rows, n_features))
    return X * 0.9 ** np.arange(n_features), y


def questions(n_queries, n_items=600, width=48, seed=0):
    """Queries, items and relevant pairs. A query is its item, but for noise that a map can mute."""
    random = np.random.default_rng(seed)
    items = random.normal(size=(n_items, width))
    items[:, :4] *= 3
    wanted = random.permutation(max(n_queries, n_items))[:n_queries] % n_items
    queries = items[wanted] + random.normal(size=(n_queries, width))
    queries[:, :4] = 3 * random.normal(size=(n_queries, 4))
    turn = np.linalg.qr(np.random.default_rng(99).normal(size=(width, width)))[0]
    return queries @ turn, items @ turn, np.column_stack([np.arange(n_queries), wanted])


def assert_close(actual, expected, tolerance):
    """Agreement relative to the largest entry, since sums that cancel have no small errors."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    atol = tolerance * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False)


def same_fit(first, second):
    maps = (
        dense(model.components_) if type(model) in LINEAR else model._networks.parameters
        for model in (first, second)
    )
    np.testing.assert_array_equal(*maps)


def knn_error(learner, X, y):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    scores = cross_val_score(nw.KNNClassifier(learner), X, y, cv=folds, error_score="raise")
    return 1 - scores.mean()


def vote_error(metric, X, y, Q, y_query):
    votes = y[nw.Index(X, metric).search(Q, 3)[1]]
    return np.mean(np.where(votes[:, 1] == votes[:, 2], votes[:, 1], votes[:, 0]) != y_query)


def run_python(code, timeout=120, **environment):
    """Run a script in a fresh interpreter, and return what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def peak_bytes(work):
    """The most that Python and numpy hold at once during a call."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def unaligned(array):
    """A read-only copy at an odd address, as one from a socket can be."""
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def dense(matrix):
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix

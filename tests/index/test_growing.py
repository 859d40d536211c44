"""An index that grows: from nothing, from several threads, past bad rows and within its memory."""

import io
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw
from helpers import blobs, linux, run_python
from nearwise._index.segments import Segment

X, Y = blobs(300, 13)
CODING = nw.CodingSimilarity().fit(X, Y)


def assert_same_answers(index, whole, Q, k=8):
    for found, wanted in zip(index.search(Q, k), whole.search(Q, k), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize(
    "metric", [None, CODING, make_pipeline(StandardScaler(), nw.RCA(4)).fit(X, Y)], ids=type
)
def test_it_may_be_empty_and_so_may_batches_and_queries(metric):
    index, rows = nw.Index(X[:0], metric), X.astype(np.float32)
    assert (index.search(X, 1)[1] == -1).all()
    index = pickle.loads(pickle.dumps(index)).add(rows[:0]).add(rows).add(rows[:0])
    assert_same_answers(index, nw.Index(rows, metric), X[:9])
    assert [part.shape for part in index.search(X[:0], 4)] == [(0, 4), (0, 4)]


def test_an_empty_index_is_saved_with_its_width():
    nw.save(nw.Index(X[:0]), file := io.BytesIO())
    index = nw.load(io.BytesIO(file.getvalue()))
    with pytest.raises(ValueError, match="the index has 13"):
        index.add(X[:, :2])
    assert len(index.add(X)) == 300


def test_distances_that_float32_rounds_alike_keep_their_order_across_batches():
    rows = np.float32([[4096, 0.5]] * 4 + [[4096, 0.25]])
    assert nw.Index(rows[:4]).add(rows[4:]).search([[0, 0]], 2)[1].tolist() == [[4, 0]]


@pytest.mark.parametrize("metric", [nw.RCA().fit(X, Y), CODING], ids=type)
def test_equal_rows_tie_under_a_metric_whatever_batch_they_came_in(metric):
    rows = np.tile(X[:5], (21, 1))
    index = nw.Index(rows[:67], metric)
    for batch in np.split(rows[67:], [1, 2, 5, 16]):
        index.add(batch)
    assert (np.diff(index.search(X[5:40], 21)[1]) == 5).all()
    assert_same_answers(index, nw.Index(rows, metric), None)


def test_threads_add_and_search_at_once():
    index = nw.Index(X[:1], n_jobs=1)

    def add_and_find(row):
        return index.add(row[None]).search(row[None], 1)

    with ThreadPoolExecutor(4) as pool:
        scores, rows = np.squeeze(list(pool.map(add_and_find, X[1:]))).T
    assert not scores.any()
    assert sorted(rows) == list(range(1, 300))


@linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_an_add_can_add():
    index = nw.Index(X, n_jobs=1)
    with index._lock.here():
        if (child := os.fork()) == 0:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os._exit(index.add(X[:1]).search(X[7:8], 1)[1].item())
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@pytest.mark.parametrize("metric", [None, CODING], ids=type)
@pytest.mark.parametrize("fill", [-1e30, 1e100])
def test_a_row_too_far_to_compare_is_refused(metric, fill):
    rows = X.astype(np.float32)
    index = nw.Index(rows[:200], metric)
    with pytest.raises(ValueError, match="float32 may overflow"):
        index.add(np.full((1, 13), fill))
    assert_same_answers(index.add(rows[200:]), nw.Index(rows, metric), X[:9])


@pytest.mark.parametrize("size", [10, 100])
def test_an_interrupted_add_adds_nothing(size, monkeypatch):
    def interrupt(segment, engine):
        raise KeyboardInterrupt

    index = nw.Index(X[:100])
    with monkeypatch.context() as patch:
        patch.setattr(Segment, "searcher", interrupt)
        with pytest.raises(KeyboardInterrupt):
            index.add(X[100 : 100 + size])
    assert_same_answers(index, nw.Index(X[:100]), None)
    assert_same_answers(index.add(X[100:]), nw.Index(X), None)


def test_joblib_writes_the_rows_once():
    joblib.dump(nw.Index(X), file := io.BytesIO())
    assert X.nbytes < file.tell() < 1.1 * X.nbytes


@pytest.mark.slow
@linux
def test_growing_takes_no_more_than_the_old_index_and_the_new():
    code = """
        import numpy as np, nearwise as nw
        def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        X = np.random.default_rng(0).random((6000, 1100), np.float32)
        before = peak()
        nw.Index(X[:3500], n_jobs=1).add(X[3500:])
        print(1024 * (peak() - before) / X.nbytes)
    """
    # With this, glibc gives large blocks back as soon as they are freed.
    assert float(run_python(code, MALLOC_MMAP_THRESHOLD_="65536")) < 3 * (1 + 3500 / 6000)

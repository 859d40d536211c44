"""Threads, forks, signals and memory."""

import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nearwise as nw
from helpers import assert_close, blobs, run_python
from nearwise import _core
from nearwise._engine import running

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or forks")

SETUP = """
        import os, signal, threading, time
        import numpy as np
        import nearwise as nw
        random = np.random.default_rng(0)
"""


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_overlapping_fits_agree_and_give_blas_its_threads_back():
    X, y = blobs(1500, 8)
    wanted = nw.KNNClassifier(nw.LMNN()).fit(X, y)

    def work(_):
        return nw.LMNN().fit(X, y).components_, wanted.predict(X)

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with ThreadPoolExecutor(4) as pool:
            for components, predicted in pool.map(work, range(8)):
                np.testing.assert_array_equal(components, wanted.learner_.components_)
                np.testing.assert_array_equal(predicted, wanted.predict(X))
        assert blas_threads() == before


def test_joblib_workers_agree():
    X, y = blobs(600, 8)
    wanted = nw.NCA(n_jobs=1).fit(X, y)
    fits = joblib.Parallel(2)(joblib.delayed(nw.NCA(n_jobs=1).fit)(X, y) for _ in range(3))
    for model in fits:
        assert_close(model.components_, wanted.components_, 1e-6)


def test_a_cpu_quota_is_honoured():
    # joblib reads the control group's quota, and this variable stands in for one.
    show = "from nearwise._engine import count_threads; print(count_threads(None))"
    assert run_python(show, LOKY_MAX_CPU_COUNT="1") == "1"


@linux
def test_small_work_starts_no_threads():
    code = """
        before = len(os.listdir("/proc/self/task"))
        X = random.normal(size=(60, 4))
        nw.Index(X, nw.NCA(n_jobs=8).fit(X, np.arange(60) % 2), n_jobs=8).search(X[:1])
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(SETUP + code) == "0"


def test_limits_on_threads_are_honoured():
    with threadpool_limits(1), running() as engine:
        assert engine.threads == 1
    show = """
        from nearwise._engine import running
        with running() as engine: print(engine.threads)
    """
    assert run_python(show, OMP_NUM_THREADS="1") == "1"
    if sys.platform == "linux":
        pin = "\n        import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
        assert run_python(pin + show) == "1"


@linux
@pytest.mark.parametrize("first_team", ["nw.NCA(n_jobs=2).fit(X, y)", "KMeans(3).fit(X)"])
def test_forked_children_finish(first_team):
    code = f"""
        from sklearn.cluster import KMeans
        X, y = random.normal(size=(800, 8)), np.arange(800) % 3
        {first_team}
        wanted = nw.reference.nearest(X, X, 3)[1]
        for _ in range(200):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                found = nw.Index(X, n_jobs=2).search(X, 3)[1]
                fitted = nw.RCA(n_jobs=2).fit(X, y).components_
                os._exit(int(not (np.array_equal(found, wanted) and np.isfinite(fitted).all())))
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run_python(SETUP + code) == "done"


@pytest.mark.parametrize(
    "work", ["nw.NCA(batch_size=None).fit(X, y)", "nw.Index(X).search(X)", "nw.linkage(X)"]
)
def test_ctrl_c_ends_a_sweep_that_would_take_minutes(work):
    code = f"""
        X, y = random.normal(size=(600_000, 32)), np.arange(600_000) % 3
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {work}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_python(SETUP + code, timeout=40) == "interrupted"


PEAK = """
        def megabytes(field):
            line = next(line for line in open("/proc/self/status") if line.startswith(field))
            return int(line.split()[1]) / 1024
"""


@linux
@pytest.mark.parametrize("learner", ["NCA", "LMNN"])
def test_classes_that_overlap_entirely_need_no_quadratic_memory(learner):
    code = f"""
        X, y = random.normal(size=(8000, 20)), np.arange(8000) % 3
        before = megabytes("VmHWM")
        nw.{learner}(n_jobs=2, callback=lambda step: step.iteration == 8).fit(X, y)
        print(megabytes("VmHWM") - before)
    """
    assert float(run_python(SETUP + PEAK + code)) < 8000**2 * 4 / 2**20 / 3


@linux
def test_a_thousand_fits_and_searches_leave_memory_flat():
    code = """
        X, y = random.normal(size=(600, 12)), np.arange(600) % 4
        X[:, :4] += 4 * np.eye(4)[y]
        brief = {"n_components": 4, "callback": lambda step: True}
        learners = [nw.NCA(**brief), nw.LMNN(**brief), nw.RCA(), nw.CodingSimilarity()]
        for done in range(1100):
            nw.Index(X, learners[done % 4].fit(X, y)).search(X, 5)
            if done == 100:
                before = megabytes("VmRSS")
        print(megabytes("VmRSS") - before)
    """
    assert float(run_python(SETUP + PEAK + code)) < 4


@linux
def test_many_threads_need_little_memory_each():
    code = """
        X, y = random.normal(size=(16_000, 16)).astype("f4"), np.arange(16_000) % 3
        before = megabytes("VmHWM")
        nw.NCA(n_jobs=64, callback=lambda step: True).fit(X, y)
        print(megabytes("VmHWM") - before)
    """
    documented = 64 * 16_000 * (2 * 16 + 96) * 4 / 2**20
    assert float(run_python(SETUP + PEAK + code)) < documented


def test_this_build_has_openmp_unless_told_otherwise(request):
    assert _core.has_openmp() != request.config.getoption("--without-openmp")

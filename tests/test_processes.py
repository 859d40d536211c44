"""Threads, forks, signals and memory."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nearwise as nw
from helpers import blobs, run_python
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
        for _ in range(100):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                found = nw.Index(X, n_jobs=2).search(X, 3)[1]
                os._exit(int(not np.array_equal(found, wanted)))
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run_python(SETUP + code) == "done"


@pytest.mark.parametrize(
    "work", ["nw.kernels.nca_objective(np.eye(32), X, y)", "nw.Index(X).search(X)"]
)
def test_ctrl_c_ends_a_sweep_that_would_take_minutes(work):
    code = f"""
        X, y = random.normal(size=(600_000, 32)), np.arange(600_000) % 3
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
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


def test_this_build_has_openmp_unless_told_otherwise(request):
    assert _core.has_openmp() != request.config.getoption("--without-openmp")

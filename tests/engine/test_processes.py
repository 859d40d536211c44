"""Threads, forks, signals and memory."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nearwise as nw
from helpers import assert_close, blobs, linux, run_python
from nearwise import _core
from nearwise._engine import count_threads

SETUP = """
        import os, signal, threading, time
        import numpy as np
        import nearwise as nw
        random = np.random.default_rng(0)
"""


@pytest.fixture(autouse=True)
def _as_from_a_shell(monkeypatch):
    """Importing scikit-learn set this, and the scripts would inherit it."""
    monkeypatch.delenv("KMP_INIT_AT_FORK", raising=False)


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


@pytest.mark.slow
def test_joblib_workers_agree():
    X, y = blobs(600, 8)
    wanted = nw.NCA(n_jobs=1).fit(X, y)
    fits = joblib.Parallel(2)(joblib.delayed(nw.NCA(n_jobs=1).fit)(X, y) for _ in range(3))
    for model in fits:
        assert_close(model.components_, wanted.components_, 1e-6)


@pytest.mark.slow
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


@pytest.mark.slow
def test_limits_on_threads_are_honoured():
    first_call = """
        from threadpoolctl import threadpool_limits
        from nearwise._engine import running
        with threadpool_limits(1), running() as engine: print(engine.threads)
    """
    assert run_python(first_call) == "1"
    show = """
        from nearwise._engine import running
        with running() as engine: print(engine.threads)
    """
    assert run_python(show, OMP_NUM_THREADS="1") == "1"
    if sys.platform == "linux":
        pin = "\n        import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
        assert run_python(pin + show) == "1"


@linux
@pytest.mark.skipif(not _core.has_openmp(), reason="needs OpenMP")
def test_threads_bound_to_cores_still_get_every_core():
    code = """
        import sklearn.cluster  # its OpenMP runtime starts first, and binds this thread
        import os, numpy as np, nearwise as nw
        from nearwise._engine import count_threads
        before = {*map(int, os.listdir("/proc/self/task"))}
        X = np.random.default_rng(0).normal(size=(2000, 8))
        nw.Index(X, n_jobs=2).search(X)
        team = {0, *map(int, os.listdir("/proc/self/task"))} - before
        print(count_threads(None), len({cpu for at in team for cpu in os.sched_getaffinity(at)}))
    """
    cores = joblib.cpu_count()
    printed = run_python(code, OMP_PROC_BIND="true", OMP_NUM_THREADS=str(cores))
    threads, cores_used = map(int, printed.split())
    assert threads == cores
    assert cores_used >= min(cores, 2)


def foreign_team():
    """A line of code that runs a team on the core's OpenMP runtime, as another library might."""

    def entry(path):
        return ctypes.cast(ctypes.CDLL(path).omp_get_max_threads, ctypes.c_void_p).value

    if not _core.has_openmp():
        return "pass"
    paths = [pool["filepath"] for pool in threadpool_info() if pool["user_api"] == "openmp"]
    ours = next(path for path in paths if entry(path) == entry(_core.__file__))
    idle = "ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None)"
    return f"import ctypes; ctypes.CDLL({ours!r}).GOMP_parallel({idle}, None, 2, 0)"


@pytest.mark.slow
@linux
@pytest.mark.parametrize("first_team", ["ours", "others'"])
def test_forked_children_finish(first_team):
    teams = {"ours": "nw.NCA(n_jobs=2).fit(X, y)", "others'": f"KMeans(3).fit(X); {foreign_team()}"}
    code = f"""
        from sklearn.cluster import KMeans
        X, y = random.normal(size=(800, 8)), np.arange(800) % 3
        {teams[first_team]}
        wanted = nw.reference.nearest(X, X, 3)[1]
        for _ in range(100):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                found = nw.Index(X, n_jobs=2).search(X, 3)[1]
                fitted = nw.RCA(n_jobs=2).fit(X, y).components_
                os._exit(int(not (np.array_equal(found, wanted) and np.isfinite(fitted).all())))
            assert os.waitpid(child, 0)[1] == 0
        if (child := os.fork()) == 0:
            # A normal exit shuts OpenMP down, which may take a new thread for a lost one.
            signal.alarm(20)
            threading.Thread(target=signal.pause, daemon=True).start()
            raise SystemExit
        assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run_python(SETUP + code) == "done"


@pytest.mark.slow
@linux
def test_a_child_that_imports_nearwise_after_the_fork_finishes():
    code = f"""
        import os, signal
        {foreign_team()}
        if child := os.fork():
            os._exit(os.waitpid(child, 0)[1] != 0)
        signal.alarm(30)
        import numpy as np, nearwise as nw
        X = np.random.default_rng(0).normal(size=(2000, 8))
        print((nw.Index(X, n_jobs=2).search(X, 1)[1].T == np.arange(2000)).all())
    """
    assert run_python(code) == "True"


@pytest.mark.slow
def test_python_exits_while_a_daemon_thread_is_in_a_kernel():
    code = """
        import sys

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)  # long enough for the kernel to ask for the GIL

        sys.last_to_go = SlowExit()
        X = random.normal(size=(50_000, 16))
        threading.Thread(target=nw.Index(X).search, args=[X], daemon=True).start()
        time.sleep(0.2)
    """
    run_python(SETUP + code)


@pytest.mark.slow
@pytest.mark.parametrize(
    "work", ["nw.NCA(batch_size=None).fit(X, y)", "nw.Index(X).search(X)", "nw.linkage(X)"]
)
def test_ctrl_c_ends_a_sweep_that_would_take_minutes(work):
    code = f"""
        X, y = random.normal(size=(600_000, 32)), np.arange(600_000) % 3
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(3, signal.raise_signal, [signal.SIGINT]).start()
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


@pytest.mark.slow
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


@pytest.mark.slow
@linux
def test_a_search_for_impostors_stops_at_its_cap_within_a_block():
    code = """
        from nearwise._core import find_impostors
        Z, y = random.normal(size=(40_000, 2)), np.arange(40_000, dtype="i4") % 2
        radii_sq = np.full(len(Z), 1e3)
        before = megabytes("VmHWM")
        for max_impostors in (len(Z), len(Z) // 4):
            assert find_impostors(Z, y, None, None, radii_sq, max_impostors, 50_000, 2) is None
        print(megabytes("VmHWM") - before)
    """
    # One block of anchors has 70 MB of pairs.
    assert float(run_python(SETUP + PEAK + code)) < 16


@pytest.mark.slow
@linux
def test_a_thousand_fits_and_searches_leave_memory_flat():
    code = """
        X, y = random.normal(size=(600, 12)), np.arange(600) % 4
        X[:, :4] += 4 * np.eye(4)[y]
        brief = {"n_components": 4, "max_iter": 1, "callback": lambda step: True}
        learners = [nw.NCA(**brief), nw.LMNN(**brief), nw.RCA(), nw.CodingSimilarity()]
        for done in range(1100):
            nw.Index(X, learners[done % 4].fit(X, y)).search(X, 5)
            if done == 100:
                before = megabytes("VmRSS")
        print(megabytes("VmRSS") - before)
    """
    assert float(run_python(SETUP + PEAK + code)) < 4


@pytest.mark.slow
@linux
def test_a_steps_memory_is_reused_by_the_next():
    code = """
        X, y = random.normal(size=(30_000, 32)), np.arange(30_000) % 4
        X[:, :4] += 2 * np.eye(4)[y]
        sizes = []

        def record(step):
            sizes.append(megabytes("VmRSS"))
            return len(sizes) == 7  # all on the first lists

        nw.NCA(init="random", n_jobs=2, callback=record).fit(X, y)
        print(sizes[6] - sizes[1])
    """
    # A step takes three copies of the embedding.
    assert float(run_python(SETUP + PEAK + code)) < 3 * 30_000 * 32 * 4 / 2**20


@pytest.mark.slow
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


def test_only_linux_has_openmp_and_then_unless_told_otherwise(request):
    is_declined = request.config.getoption("--without-openmp")
    assert _core.has_openmp() == (sys.platform == "linux" and not is_declined)


def test_the_threads_follow_the_cores_and_a_limit():
    for limit in (1, 2):
        with threadpool_limits(limit, "openmp"):
            assert count_threads(None) == min(limit, joblib.cpu_count())

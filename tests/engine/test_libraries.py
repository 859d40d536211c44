"""What the core assumes of BLAS, and whose errors are whose."""

import ctypes
from types import SimpleNamespace

import pytest
from scipy.linalg import cython_blas
from threadpoolctl import threadpool_limits

import nearwise as nw
from nearwise import _core
from nearwise._engine import extension, running
from nearwise._engine import threads as blas


@pytest.fixture
def install_blas(monkeypatch):
    def install(internal_api, dynlib):
        found = [*blas.blas_libraries(), SimpleNamespace(internal_api=internal_api, dynlib=dynlib)]
        monkeypatch.setattr(blas, "blas_libraries", lambda: found)
        monkeypatch.setattr(blas, "_thread_limits", blas._thread_limits.__wrapped__)

    return install


def test_mkl_is_held_to_one_thread(install_blas):
    def set_local(limit):
        limits.append(limit)
        return limits[-2]

    limits = [0]
    install_blas("mkl", SimpleNamespace(MKL_Set_Num_Threads_Local=set_local))
    with running():
        assert limits == [0, 1]
    assert limits == [0, 1, 0]


@pytest.mark.skipif(not _core.has_openmp(), reason="needs OpenMP")
def test_a_blas_on_our_openmp_is_limited_and_we_are_not(install_blas):
    install_blas("openblas", runtime := ctypes.CDLL(_core.__file__))
    with threadpool_limits(2, "openmp"):
        with running() as outer, running() as inner:
            assert runtime.omp_get_max_threads() == 1
            assert inner.threads == outer.threads
        assert runtime.omp_get_max_threads() == 2
    with threadpool_limits(1, "openmp"), running() as engine:
        assert engine.threads == 1


def test_a_scipy_with_64_bit_integers_is_refused(monkeypatch):
    signature = b"void (char *, char *, int64_t *, int64_t *, int64_t *, double *)"
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.c_char_p] * 2)
    capsule = prototype(("PyCapsule_New", ctypes.pythonapi))(1, signature, None)
    monkeypatch.setitem(cython_blas.__pyx_capi__, "dgemm", capsule)
    with pytest.raises(ImportError, match="64-bit"):
        extension.native.__wrapped__()


@pytest.mark.parametrize("learner", [nw.NCA, nw.LMNN])
def test_a_callbacks_overflow_is_not_reworded_as_ours(learner, iris):
    def callback(step):
        raise error

    error = OverflowError("in the user's own sums")
    with pytest.raises(OverflowError) as caught:
        learner(callback=callback).fit(*iris)
    assert caught.value is error

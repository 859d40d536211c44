"""How long OpenMP's idle threads spin."""

import os

import pytest

from helpers import run_python
from nearwise import _core
from nearwise._engine import extension

NAMES = "OMP_WAIT_POLICY", "KMP_LIBRARY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME", "KMP_INIT_AT_FORK"


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    for name in NAMES:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("given", "spins"),
    [
        ({}, ["3000", "1"]),
        ({"OMP_WAIT_POLICY": "active"}, [None, None]),
        ({"KMP_LIBRARY": "turnaround"}, [None, None]),
        ({"GOMP_SPINCOUNT": "7", "KMP_INIT_AT_FORK": "FALSE"}, ["7", "1"]),
        ({"KMP_BLOCKTIME": "7"}, ["3000", "7"]),
    ],
)
def test_the_spin_is_short_unless_the_user_chose_and_the_environment_stays(
    given, spins, monkeypatch
):
    def look(name):
        seen.extend(map(os.environ.get, ["GOMP_SPINCOUNT", "KMP_BLOCKTIME"]))
        return _core

    for name, value in given.items():
        monkeypatch.setenv(name, value)
    before, seen = dict(os.environ), []
    monkeypatch.setattr(extension, "import_module", look)
    extension.native.__wrapped__()
    assert seen == spins
    assert dict(os.environ) == before


@pytest.mark.slow
@pytest.mark.skipif(not _core.has_openmp(), reason="needs OpenMP")
def test_the_runtime_takes_the_setting():
    code = """
        import ctypes, os, nearwise
        os.dup2(1, 2)
        runtime = ctypes.CDLL(nearwise._core.__file__)
        if hasattr(runtime, "kmp_get_blocktime"):
            print(f"KMP_BLOCKTIME = '{runtime.kmp_get_blocktime()}'")
        else:
            runtime.omp_display_env(1)
    """
    shown = run_python(code)
    assert "GOMP_SPINCOUNT = '3000'" in shown or "KMP_BLOCKTIME = '1'" in shown

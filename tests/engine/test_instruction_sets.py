"""The set in use is fixed at import, so each of the others is tested in a process of its own."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from helpers import run_python
from nearwise import _core

OTHERS = [name for name in _core.supported_instruction_sets() if name != _core.instruction_set()]
TWINS = [
    "twins",
    "algebra",
    "dense_sweep",
    "int8_filter",
    "linkage",
    "lists",
    "masked_search",
    "contrastive",
    "networks",
    "differences",
]


def run_twins(name):
    files = [str(Path(__file__).with_name(f"test_{file}.py")) for file in TWINS]
    code = f"""
        import pytest
        from nearwise import _core
        assert _core.instruction_set() == {name!r}
        raise SystemExit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", *{files!r}]))
    """
    return run_python(code, timeout=900, NEARWISE_ISA=name, OMP_WAIT_POLICY="passive")


@pytest.fixture(scope="module")
def runs():
    """Side by side, since most of their time is the reference's, on one thread."""
    with ThreadPoolExecutor() as pool:
        yield {name: pool.submit(run_twins, name) for name in OTHERS}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_twins_agree(name, runs):
    assert " passed" in runs[name].result()


@pytest.mark.slow
def test_an_override_that_the_cpu_lacks_is_refused():
    code = """
        import nearwise
        try:
            nearwise.kernels.nearest([[0.0]], [[1.0]], 1)
        except ValueError as error:
            print(error)
    """
    message = run_python(code, NEARWISE_ISA="avx9000")
    assert "avx9000" in message
    assert "baseline" in message


@pytest.mark.slow
def test_show_config_names_the_set_in_use():
    printed = run_python("import nearwise; nearwise.show_config()", NEARWISE_ISA="baseline")
    assert "instruction set: baseline" in printed
    assert "threads" in printed
    assert "BLAS" in printed


@pytest.mark.slow
def test_the_reference_needs_nothing_compiled():
    code = """
        import sys
        sys.modules["nearwise._core"] = None
        import nearwise
        X, y = [[0.0], [0.1], [1.0], [1.2]], [0, 0, 1, 1]
        print(nearwise.LMNN(backend="numpy").fit(X, y).converged_)
    """
    assert run_python(code) == "True"

import gc
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits, load_iris, load_wine

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def iris():
    return load_iris(return_X_y=True)


@pytest.fixture
def wine():
    return load_wine(return_X_y=True)


@pytest.fixture
def digits():
    return load_digits(return_X_y=True)


@pytest.fixture
def seeds(request):
    first = request.config.getoption("--first-seed")
    return range(first, first + request.config.getoption("--cases"))


@pytest.fixture(autouse=True)
def array_api(request):
    """scikit-learn skips its check of array API dispatch unless this is set."""
    if "check_array_api" in request.node.name:
        request.getfixturevalue("monkeypatch").setenv("SCIPY_ARRAY_API", "1")


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, default=400, help="how many cases each fuzzer tries")
    parser.addoption("--first-seed", type=int, default=0, help="where the fuzzers begin")
    parser.addoption("--without-openmp", action="store_true", help="expect a build on the pool")
    parser.addoption("--saved", help="a folder that storage/models.py wrote on another system")
    parser.addoption("--reseed", type=int, default=0, help="draw other random data in every test")


def pytest_itemcollected(item):
    if "client" in item.fixturenames:
        item.add_marker("cluster")
    # It fits a dozen of the other learners, each of which is in these suites itself.
    if item.path.parent.name == "learners" and "AutoMetric" in item.name:
        item.add_marker("slow")


def pytest_collection_finish():
    # Or every full collection would walk the thousands of tests, and all that they import.
    gc.freeze()


def pytest_configure(config):
    """With --reseed, extend each seed that a test gives `default_rng`, but not the package's.

    This is no fixture, since some modules draw their data as they are imported.
    """
    if not (offset := config.getoption("--reseed")):
        return
    plain, tests = np.random.default_rng, Path(__file__).parent

    def reseeded(seed=None):
        is_for_test = Path(sys._getframe(1).f_code.co_filename).is_relative_to(tests)
        return plain([offset, *np.ravel(seed)] if is_for_test and seed is not None else seed)

    np.random.default_rng = reseeded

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


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, default=400, help="how many cases each fuzzer tries")
    parser.addoption("--first-seed", type=int, default=0, help="where the fuzzers begin")
    parser.addoption("--without-openmp", action="store_true", help="expect a serial build")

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


def pytest_addoption(parser):
    parser.addoption("--without-openmp", action="store_true", help="expect a serial build")

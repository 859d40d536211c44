"""Collects the comparisons, and prints them as a Markdown table at the end of the run."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytest

import nearwise as nw
from common.fits import Outcome, fit_each
from common.measure import loaded_blas
from common.report import print_row
from common.results import write_results

_RESULTS: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
_PEERS_BLAS: dict[str, Sequence[str]] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--full", action="store_true", help="the published sizes; about an hour")


@pytest.fixture
def full(request: pytest.FixtureRequest) -> bool:
    return request.config.getoption("--full")


def record(benchmark: Any, work: str, who: str, seconds: float, facts: dict[str, Any]) -> None:
    benchmark.group = work
    benchmark.extra_info.update(facts)
    _RESULTS[work][who] = {"seconds": seconds, **facts}
    # After every result, so that a long run that is cut short keeps what it had.
    write_results("speed", _RESULTS)


class _Stopwatch:
    """A timer for pytest-benchmark that shows the time which another process measured."""

    def __init__(self) -> None:
        self.elapsed = 0.0

    def __call__(self) -> float:
        return self.elapsed


STOPWATCH = _Stopwatch()


@pytest.fixture
def race(benchmark: Any) -> Callable[..., Outcome]:
    """Times a whole fit in its own process. The test must use STOPWATCH as its timer."""

    def run(
        work: str,
        library: str,
        score: Callable[[np.ndarray], dict[str, float]],
        method: str,
        X: np.ndarray,
        y: np.ndarray,
        options: dict[str, Any] | None = None,
        who: str | None = None,
    ) -> Outcome:
        def fit() -> Outcome:
            (outcome,) = fit_each(library, method, [(X, y)], options, seconds=3)
            STOPWATCH.elapsed += outcome.seconds
            return outcome

        outcome = benchmark.pedantic(fit, rounds=1)
        _PEERS_BLAS[library] = outcome.blas
        facts = {**score(outcome.L), "iterations": outcome.n_iter, "MB": round(outcome.megabytes)}
        record(benchmark, work, who or library, outcome.seconds, facts)
        return outcome

    return run


@pytest.fixture
def clock(benchmark: Any) -> Callable[..., Any]:
    """Times a call in this process, by the median of several rounds."""

    def run(work: str, who: str, call: Callable[[], Any], rounds: int = 5, **facts: Any) -> Any:
        time.sleep(0.2)  # lets the last contestant's idle threads stop spinning
        result = benchmark.pedantic(call, rounds=rounds, warmup_rounds=int(rounds > 1))
        record(benchmark, work, who, benchmark.stats.stats.median, facts)
        return result

    return run


def pytest_terminal_summary() -> None:
    if not _RESULTS:
        return
    nw.show_config()
    for who, kernels in {"this process": loaded_blas(), **_PEERS_BLAS}.items():
        print(f"BLAS kernels of {who}: {'; '.join(kernels)}")
    print()
    print_row("work", "who", "seconds", "× nearwise's time", "result", is_header=True)
    for work, results in _RESULTS.items():
        ours = results.get("nearwise", {}).get("seconds", float("nan"))
        for who, result in results.items():
            facts = [f"{k} {v:.5g}" for k, v in result.items() if k != "seconds" and v is not None]
            seconds = result["seconds"]
            print_row(work, who, f"{seconds:.4g}", f"{seconds / ours:.3g}", ", ".join(facts))


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # The longest case goes last, so that everything else is known early.
    items.sort(key=lambda item: "test_lmnn[mnist" in item.name)

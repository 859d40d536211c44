"""Results that outlast a run, in bench/results, which is not committed."""

import json
from pathlib import Path
from typing import Any


def results_file(name: str) -> Path:
    folder = Path(__file__).parents[1] / "results"
    folder.mkdir(exist_ok=True)
    return folder / name


def read_results(study: str) -> dict[str, Any]:
    file = results_file(f"{study}.json")
    return json.loads(file.read_text()) if file.exists() else {}


def write_results(study: str, results: dict[str, Any]) -> None:
    results_file(f"{study}.json").write_text(json.dumps(results, indent=1))

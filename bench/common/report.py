"""Markdown tables, as the manual has them."""

from pathlib import Path
from typing import Any

import numpy as np

FIGURES = Path(__file__).parents[2] / "docs/figures"


def print_row(*cells: Any, is_header: bool = False) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if is_header:
        print("|---" * len(cells) + "|", flush=True)


def print_table(corner: str, rows: dict[str, dict[str, Any]]) -> None:
    print()
    print_row(corner, *next(iter(rows.values())), is_header=True)
    for title, cells in rows.items():
        print_row(title, *cells.values())


def summary(draws: list[float], digits: int = 3) -> str:
    """The mean, and its standard error if there are several draws."""
    error = f" ± {np.std(draws, ddof=1) / len(draws) ** 0.5:.{digits}f}" if len(draws) > 1 else ""
    return f"{np.mean(draws):.{digits}f}{error}"

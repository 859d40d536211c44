"""Markdown tables, as the manual has them."""

from pathlib import Path

import numpy as np

FIGURES = Path(__file__).parents[1] / "docs/figures"


def print_table(corner: str, rows: dict[str, dict[str, str]]) -> None:
    columns = list(next(iter(rows.values())))
    print(f"\n| {corner} | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
    for title, cells in rows.items():
        print(f"| {title} | {' | '.join(cells.values())} |", flush=True)


def summary(draws: list[float], digits: int = 3) -> str:
    """The mean, and its standard error if there are several draws."""
    error = f" ± {np.std(draws, ddof=1) / len(draws) ** 0.5:.{digits}f}" if len(draws) > 1 else ""
    return f"{np.mean(draws):.{digits}f}{error}"

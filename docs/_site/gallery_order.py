"""The order of the examples, wherever they are listed."""

from pathlib import Path

EXAMPLES = [
    "labels.py",
    "table.py",
    "clicks.py",
    "matching.py",
    "clustering.py",
    "verification.py",
    "retrieval.py",
    "faiss_export.py",
    "nca_in_two_dimensions.py",
    "lmnn_neighborhood.py",
    "local_metrics.py",
    "rca_steps.py",
    "coding_purity.py",
]


def place(file: str) -> int:
    """An example that is not listed comes last."""
    name = Path(file).name
    return EXAMPLES.index(name) if name in EXAMPLES else len(EXAMPLES)

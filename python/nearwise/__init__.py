"""Distance metric learning that is fast, and linear in memory."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from nearwise import datasets, evaluation, kernels, reference
from nearwise._constraints import Constraints
from nearwise._engine.config import show_config
from nearwise._fitting.monitor import Progress
from nearwise._learners.auto import AutoMetric
from nearwise._learners.coding import CodingSimilarity
from nearwise._learners.fld import ConstraintFLD
from nearwise._learners.lmnn import LMNN
from nearwise._learners.mmc import MMC
from nearwise._learners.nca import NCA
from nearwise._learners.rca import RCA
from nearwise._neighbors.classifier import KNNClassifier
from nearwise._neighbors.clustering import cluster, linkage
from nearwise._neighbors.energy import EnergyClassifier
from nearwise._neighbors.index import Index
from nearwise._neighbors.local_lmnn import LocalLMNN
from nearwise._neighbors.verification import PairClassifier
from nearwise._storage import load, save

__version__ = version("nearwise")

__all__ = [
    "LMNN",
    "MMC",
    "NCA",
    "RCA",
    "AutoMetric",
    "CodingSimilarity",
    "ConstraintFLD",
    "Constraints",
    "EnergyClassifier",
    "Index",
    "KNNClassifier",
    "LocalLMNN",
    "PairClassifier",
    "Progress",
    "cluster",
    "datasets",
    "evaluation",
    "kernels",
    "linkage",
    "load",
    "reference",
    "save",
    "show_config",
]


def __getattr__(name: str) -> ModuleType:
    # Imported on first use, since each needs an extra.
    if name in ("dask", "plot"):
        return import_module(f"nearwise.{name}")
    raise AttributeError(f"module 'nearwise' has no attribute {name!r}")

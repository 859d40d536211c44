"""Distance metric learning that is fast, and linear in memory."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from nearwise import datasets, evaluation, kernels
from nearwise._engine.config import show_config
from nearwise._estimators.auto import AutoMetric
from nearwise._estimators.energy import EnergyClassifier
from nearwise._estimators.knn import KNNClassifier
from nearwise._estimators.knn_regressor import KNNRegressor
from nearwise._estimators.local_lmnn import LocalLMNN
from nearwise._estimators.table_classifier import TableClassifier
from nearwise._estimators.table_regressor import TableRegressor
from nearwise._estimators.verification import PairClassifier
from nearwise._learners.adapter import EmbeddingAdapter
from nearwise._learners.coding import CodingSimilarity
from nearwise._learners.fld import ConstraintFLD
from nearwise._learners.itml import ITML
from nearwise._learners.lfda import LFDA
from nearwise._learners.lmnn import LMNN
from nearwise._learners.lsml import LSML
from nearwise._learners.mlkr import MLKR
from nearwise._learners.mmc import MMC
from nearwise._learners.nca import NCA
from nearwise._learners.nonlinear_nca import NonlinearNCA
from nearwise._learners.rca import RCA
from nearwise._learners.scml import SCML
from nearwise._learners.sdml import SDML
from nearwise._learners.table_encoder import TableEncoder
from nearwise._optim.monitor import Progress
from nearwise._search.clustering import cluster, linkage
from nearwise._search.index import Index
from nearwise._storage import load, save
from nearwise._supervision.constraints import Constraints

__version__ = version("nearwise")

__all__ = [
    "ITML",
    "LFDA",
    "LMNN",
    "LSML",
    "MLKR",
    "MMC",
    "NCA",
    "RCA",
    "SCML",
    "SDML",
    "AutoMetric",
    "CodingSimilarity",
    "ConstraintFLD",
    "Constraints",
    "EmbeddingAdapter",
    "EnergyClassifier",
    "Index",
    "KNNClassifier",
    "KNNRegressor",
    "LocalLMNN",
    "NonlinearNCA",
    "PairClassifier",
    "Progress",
    "TableClassifier",
    "TableEncoder",
    "TableRegressor",
    "cluster",
    "datasets",
    "evaluation",
    "kernels",
    "linkage",
    "load",
    "reference",  # imported by `_engine` alone, and so an attribute here
    "save",
    "show_config",
]


def __getattr__(name: str) -> ModuleType:
    # Imported on first use, since two need an extra, and the third is built on this package.
    if name in ("dask", "plot", "metric_learn"):
        return import_module(f"nearwise.{name}")
    raise AttributeError(f"module 'nearwise' has no attribute {name!r}")

"""Distance metric learning that is fast, and linear in memory.

A *learner* is a transformer that learns a distance or a similarity. Estimators follow
scikit-learn's conventions, and their parameters after the first are keyword-only.

The public names are those in `__all__`, here and in the modules `datasets`, `evaluation`,
`kernels`, `reference`, `plot`, `dask` and `metric_learn`.
"""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from nearwise import datasets, evaluation, kernels
from nearwise._adapter.adapter import EmbeddingAdapter
from nearwise._data.constraints import Constraints
from nearwise._engine.config import show_config
from nearwise._index.clustering import cluster, linkage
from nearwise._index.index import Index
from nearwise._linear.coding import CodingSimilarity
from nearwise._linear.fld import ConstraintFLD
from nearwise._linear.itml import ITML
from nearwise._linear.lfda import LFDA
from nearwise._linear.lmnn.learner import LMNN
from nearwise._linear.lsml import LSML
from nearwise._linear.mlkr import MLKR
from nearwise._linear.mmc import MMC
from nearwise._linear.nca import NCA
from nearwise._linear.rca import RCA
from nearwise._linear.scml import SCML
from nearwise._linear.sdml import SDML
from nearwise._matching.matcher import Matcher
from nearwise._neighbors.auto import AutoMetric
from nearwise._neighbors.energy import EnergyClassifier
from nearwise._neighbors.graph import KNeighborsTransformer
from nearwise._neighbors.knn import KNNClassifier, KNNRegressor
from nearwise._neighbors.local_lmnn import LocalLMNN
from nearwise._neighbors.pairs import PairClassifier
from nearwise._network.nonlinear_nca import NonlinearNCA
from nearwise._optim.stopping import Progress
from nearwise._storage import load, save
from nearwise._tables.encoder import TableEncoder
from nearwise._tables.estimators import TableClassifier, TableRegressor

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
    "KNeighborsTransformer",
    "LocalLMNN",
    "Matcher",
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

"""Distance metric learning that is fast, and linear in memory."""

from importlib.metadata import version

from nearwise import kernels, reference
from nearwise._constraints import Constraints
from nearwise._engine.config import show_config
from nearwise._fitting.monitor import Progress
from nearwise._learners.lmnn import LMNN
from nearwise._learners.nca import NCA
from nearwise._learners.rca import RCA
from nearwise._neighbors.classifier import KNNClassifier
from nearwise._neighbors.index import Index

__version__ = version("nearwise")

__all__ = [
    "LMNN",
    "NCA",
    "RCA",
    "Constraints",
    "Index",
    "KNNClassifier",
    "Progress",
    "kernels",
    "reference",
    "show_config",
]

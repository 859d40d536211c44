"""The numpy back end, under the compiled core's names. Its `threads` arguments do nothing."""

from nearwise.reference._energy import EnergyRule as energy_rule
from nearwise.reference._linkage import average_linkage
from nearwise.reference._lmnn import PairGraph, hinge_sweep
from nearwise.reference._lmnn import search_impostors as find_impostors
from nearwise.reference._nca import softmax_sweep
from nearwise.reference._neighbors import Searcher as searcher
from nearwise.reference._neighbors import find_targets
from nearwise.reference._points import backproject, project
from nearwise.reference._scatter import group_sums, pair_sums

__all__ = [
    "PairGraph",
    "average_linkage",
    "backproject",
    "energy_rule",
    "find_impostors",
    "find_targets",
    "group_sums",
    "hinge_sweep",
    "pair_sums",
    "project",
    "searcher",
    "softmax_sweep",
]

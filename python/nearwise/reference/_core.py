"""The numpy back end, under the compiled core's names. Its `threads` arguments do nothing."""

from nearwise.reference._algebra import (
    affine_map,
    backproject,
    descending_eigh,
    matmul,
    project,
    solve_triangular,
)
from nearwise.reference._differences import (
    affinity_sums,
    comparison_hinge,
    graphical_lasso_pass,
    quadratic_forms,
    weighted_scatter,
)
from nearwise.reference._lmnn import EnergyRule as energy_rule
from nearwise.reference._lmnn import PairGraph, hinge_sweep
from nearwise.reference._lmnn import search_impostors as find_impostors
from nearwise.reference._neighbors import Searcher as searcher
from nearwise.reference._neighbors import average_linkage, find_targets
from nearwise.reference._network import adam_step, batch_softmax, network_losses
from nearwise.reference._scatter import group_sums, pair_sums
from nearwise.reference._softmax import contrastive_softmax, regression_sweep, softmax_sweep

__all__ = [
    "PairGraph",
    "adam_step",
    "affine_map",
    "affinity_sums",
    "average_linkage",
    "backproject",
    "batch_softmax",
    "comparison_hinge",
    "contrastive_softmax",
    "descending_eigh",
    "energy_rule",
    "find_impostors",
    "find_targets",
    "graphical_lasso_pass",
    "group_sums",
    "hinge_sweep",
    "matmul",
    "network_losses",
    "pair_sums",
    "project",
    "quadratic_forms",
    "regression_sweep",
    "searcher",
    "softmax_sweep",
    "solve_triangular",
    "weighted_scatter",
]

"""The numpy back end, under the compiled core's names. The twins' docstrings specify both.

Matrices are C-contiguous and share one floating type. Distances are squared. `anchors` and `items`
are ascending row numbers, or None for every row, and results add up over disjoint anchors. The
`threads` arguments do nothing here.
"""

from nearwise.reference import (
    _algebra,
    _differences,
    _lists,
    _lmnn,
    _neighbors,
    _network,
    _scatter,
    _softmax,
)


class Core:
    """It is also the type of the compiled core, which has no annotations."""

    affine_map = staticmethod(_algebra.affine_map)
    backproject = staticmethod(_algebra.backproject)
    descending_eigh = staticmethod(_algebra.descending_eigh)
    matmul = staticmethod(_algebra.matmul)
    project = staticmethod(_algebra.project)
    solve_triangular = staticmethod(_algebra.solve_triangular)
    unit_rows = staticmethod(_algebra.unit_rows)
    affinity_sums = staticmethod(_differences.affinity_sums)
    comparison_hinge = staticmethod(_differences.comparison_hinge)
    graphical_lasso_pass = staticmethod(_differences.graphical_lasso_pass)
    quadratic_forms = staticmethod(_differences.quadratic_forms)
    weighted_scatter = staticmethod(_differences.weighted_scatter)
    regression_lists = staticmethod(_lists.regression_lists)
    sample_neighbors = staticmethod(_lists.sample_neighbors)
    softmax_lists = staticmethod(_lists.softmax_lists)
    energy_rule = _lmnn.EnergyRule
    PairGraph = _lmnn.PairGraph
    hinge_sweep = staticmethod(_lmnn.hinge_sweep)
    find_impostors = staticmethod(_lmnn.search_impostors)
    searcher = _neighbors.Searcher
    average_linkage = staticmethod(_neighbors.average_linkage)
    find_targets = staticmethod(_neighbors.find_targets)
    largest_products = staticmethod(_neighbors.largest_products)
    adam_step = staticmethod(_network.adam_step)
    batch_softmax = staticmethod(_network.batch_softmax)
    network_losses = staticmethod(_network.network_losses)
    group_sums = staticmethod(_scatter.group_sums)
    pair_sums = staticmethod(_scatter.pair_sums)
    contrastive_softmax = staticmethod(_softmax.contrastive_softmax)
    regression_sweep = staticmethod(_softmax.regression_sweep)
    softmax_sweep = staticmethod(_softmax.softmax_sweep)

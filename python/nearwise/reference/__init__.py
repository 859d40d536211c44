"""The equations in plain numpy: the twin of `nearwise.kernels`, to check it and to read.

Nothing here is compiled, nothing is skipped for being small, and the input is not validated.
The functions take the same arguments as their native twins, and compute in the precision of X.
"""

from nearwise.reference._lmnn import find_impostors, lmnn_objective
from nearwise.reference._neighbors import nearest, target_neighbors
from nearwise.reference._scatter import chunklet_covariance
from nearwise.reference._softmax import nca_objective

__all__ = [
    "chunklet_covariance",
    "find_impostors",
    "lmnn_objective",
    "nca_objective",
    "nearest",
    "target_neighbors",
]

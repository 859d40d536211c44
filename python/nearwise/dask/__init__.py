"""The learners on Dask arrays, under whichever Dask scheduler is current. Needs `nearwise[dask]`.

X is a two-dimensional Dask array of dense chunks. Chunked columns are joined, empty chunks are
skipped, and unknown chunk sizes are computed first, at the cost of a pass. A task uses one thread,
or `n_jobs` if that is positive, whatever `OMP_NUM_THREADS` says.
"""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError(
        "nearwise.dask needs Dask. Install nearwise with its 'dask' extra."
    ) from error

from nearwise.dask._above import search_above
from nearwise.dask._cluster import cluster
from nearwise.dask._fit import fit
from nearwise.dask._search import search, transform

__all__ = ["cluster", "fit", "search", "search_above", "transform"]

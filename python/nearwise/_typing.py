"""Names for the array types that recur."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: Row numbers or class codes, as the core takes them.
Indices: TypeAlias = NDArray[np.int32]
#: Whatever a user may pass as a table or as labels: an array, a list, a data frame.
Table: TypeAlias = Any
#: A checked table: a C-contiguous array, or a SciPy `csr_array`, or if asked for, `LazyPoints`.
Points: TypeAlias = Any
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
#: Count, total, and the between-group, within-group and unbiased within-group sums of squares.
GroupSums: TypeAlias = tuple[float, Array, Array, Array, Array]

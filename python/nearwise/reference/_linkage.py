"""Average linkage on the dense matrix."""

import numpy as np

from nearwise._typing import Array


def average_linkage(points: Array, signs: Array, offsets: Array, threads: int = 1) -> Array:
    n = len(points)
    D = np.array([(point - points) ** 2 @ signs for point in points]) + offsets + offsets[:, None]
    np.fill_diagonal(D, np.inf)
    numbers, sizes, tree = np.arange(n), np.ones(n), np.empty((n - 1, 4))
    for step in range(n - 1):
        a, b = np.unravel_index(D.argmin(), D.shape)
        size = sizes[a] + sizes[b]
        tree[step] = *sorted(numbers[[a, b]]), D[a, b], size
        D[b] = D[:, b] = (sizes[a] * D[a] + sizes[b] * D[b]) / size
        D[a] = D[:, a] = np.inf
        numbers[b], sizes[b] = n + step, size
    return tree

"""The directions that SCML weighs, as rows in the prior's coordinates."""

import numpy as np

from nearwise._engine import Engine
from nearwise._linalg.differences import Differences
from nearwise._linalg.eigen import descending_eigh
from nearwise._search.neighbors import nearest
from nearwise._supervision.comparisons import Comparisons
from nearwise._typing import Array, Indices

#: A region holds so many of the rows of each class that are nearest its centre.
_REGION_SIZES = 10, 30
#: It is drawn from at most this many classes.
_MAX_CLASSES = 64
#: The ridge on a region's covariance within classes, relative to its mean variance: the least, and
#: what is added where it has as many features as rows.
_LEAST_SHRINKAGE, _SHRINKAGE = 0.01, 0.2
#: Regions are solved together, in blocks of about this many values.
_BLOCK = 2**16


def _fisher_axes(regions: Array, counts: Array, n_axes: int) -> Array:
    """Each region's leading axes. Its rows, which are standardised, come in runs of one class."""
    means = np.add.reduceat(regions, counts.cumsum() - counts, axis=1) / counts[:, None]
    residuals = regions - means.repeat(counts, axis=1)
    between = (means - regions.mean(axis=1, keepdims=True)) * np.sqrt(counts)[:, None]
    _, n_rows, width = regions.shape
    shrinkage = min(1, _LEAST_SHRINKAGE + _SHRINKAGE * (width / n_rows) ** 2)
    ridge = shrinkage * (residuals**2).sum(axis=(1, 2), keepdims=True) / width + 1e-6
    R, B = residuals / np.sqrt(ridge), between.swapaxes(1, 2)
    # (I + RᵀR)⁻¹ B, by Woodbury's identity where the rows are fewer than the features.
    Rt = R.swapaxes(1, 2)
    if n_rows < width:
        solved = B - Rt @ np.linalg.solve(np.eye(n_rows) + R @ Rt, R @ B)
    else:
        solved = np.linalg.solve(np.eye(width) + Rt @ R, B)
    mixtures = np.linalg.eigh(between @ solved)[1][:, :, : -n_axes - 1 : -1]
    return np.asarray((solved @ mixtures).swapaxes(1, 2))


def fisher_basis(
    Z: Array, codes: Indices, count: int, random: np.random.Generator, engine: Engine
) -> Array:
    """Fisher's axes in small regions, each around a random row."""
    sizes = np.bincount(codes)
    classes = np.lexsort((random.random(len(sizes)), sizes < 2))[:_MAX_CLASSES]
    n_axes = min(len(classes) - 1, Z.shape[1])
    n_centres = min(len(Z), -(-count // (n_axes * len(_REGION_SIZES))))
    centres = Z[random.choice(len(Z), n_centres, replace=False)]
    members = (np.flatnonzero(codes == code) for code in classes)
    nearby = [rows[nearest(Z[rows], centres, max(_REGION_SIZES), engine)[1]] for rows in members]

    std = Z.std(axis=0)
    scale, found = 1 / np.where(std > 1e-12 * std.max(), std, std.max()), []
    for size in _REGION_SIZES:
        regions = np.hstack([rows[:, :size] for rows in nearby])
        blocks = np.array_split(regions, min(n_centres, 1 + regions.size * len(scale) // _BLOCK))
        counts = sizes[classes].clip(max=size)
        found += [_fisher_axes(Z[block] * scale, counts, n_axes) for block in blocks]
    # If there are too many, each region's weakest go.
    return np.asarray(np.vstack(found).transpose(1, 0, 2).reshape(-1, len(scale))[:count] * scale)


def difference_basis(
    differences: Differences, comparisons: Comparisons, count: int, random: np.random.Generator
) -> Array:
    """For small samples of comparisons, the axes along which far pairs most outspread near ones."""
    _, near, far, weights = comparisons
    size, n_pairs = min(differences.width, len(near)), len(differences.distances)
    n_axes, found = -(-size // 2), []
    for _ in range(-(-count // n_axes)):
        # The sizes vary, or a short list of comparisons would give one sample again and again.
        drawn = random.choice(len(near), random.integers(n_axes, size + 1), p=weights)
        signs = np.bincount(far[drawn], minlength=n_pairs) - np.bincount(near[drawn], None, n_pairs)
        found.append(descending_eigh(differences.scatter(1.0 * signs))[1][:n_axes])
    return np.vstack(found)[:count]

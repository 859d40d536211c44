"""Synthetic classes, after those on which Bar-Hillel and Weinshall tried coding similarity.

Each function returns `(X, y)`, with classes of equal size. `SYNTHETIC` holds the four sets by name,
as functions that take `random_state`. None is a fixed seed.

Examples
--------
>>> import nearwise as nw
>>> for name, make in nw.datasets.SYNTHETIC.items():
...     print(name, make(random_state=0)[0].shape)
gaussian_2d (400, 2)
gaussian_5d (400, 5)
tight_classes (600, 2)
rings (400, 2)
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_integer, check_real, check_seed
from nearwise._typing import Array, Seed

__all__ = ["SYNTHETIC", "make_gaussian_classes", "make_rings"]


def _labels(n_samples: int, n_classes: int) -> Array:
    n_samples = check_integer("n_samples", n_samples, 1)
    check_memory("The rows", (n_samples, 2), 32, "Ask for fewer.")
    return np.arange(n_samples) * check_integer("n_classes", n_classes, 1, n_samples) // n_samples


def make_gaussian_classes(
    n_samples: int = 400,
    *,
    n_classes: int = 4,
    n_features: int = 2,
    noise: float = 1.0,
    random_state: Seed = None,
) -> tuple[Array, Array]:
    """Draw class centres from a standard Gaussian, and points around them from another.

    Parameters
    ----------
    n_samples : int, default=400
    n_classes : int, default=4
    n_features : int, default=2
    noise : float, default=1.0
        The classes share one random covariance, whose mean variance is the square of this.
    random_state : int, Generator or RandomState, optional
        None is a fixed seed.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,)

    Examples
    --------
    >>> import nearwise as nw
    >>> X, y = nw.datasets.make_gaussian_classes(6, n_classes=3, n_features=5)
    >>> print(X.shape, y)
    (6, 5) [0 0 1 1 2 2]
    """
    y, random = _labels(n_samples, n_classes), check_seed(random_state)
    n_features = check_integer("n_features", n_features, 1)
    check_memory("The rows", (n_samples + n_features, n_features), 24, "Ask for fewer.")
    mixing = random.normal(size=(n_features, n_features))
    mixing *= check_real("noise", noise) * np.sqrt(n_features) / np.linalg.norm(mixing)
    centres = random.normal(size=(n_classes, n_features))
    return centres[y] + random.normal(size=(n_samples, n_features)) @ mixing, y


def make_rings(
    n_samples: int = 400, *, n_classes: int = 4, noise: float = 0.1, random_state: Seed = None
) -> tuple[Array, Array]:
    """Draw concentric rings of radius 1, 2, and so on, blurred by `noise`.

    The classes share their mean, so no Gaussian model of pairs can tell them apart.

    Parameters
    ----------
    n_samples : int, default=400
    n_classes : int, default=4
    noise : float, default=0.1
        The standard deviation of a point's radius.
    random_state : int, Generator or RandomState, optional
        None is a fixed seed.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
    y : ndarray of shape (n_samples,)

    Examples
    --------
    >>> import numpy as np
    >>> import nearwise as nw
    >>> X, y = nw.datasets.make_rings(6, n_classes=3, noise=0.01)
    >>> print(np.linalg.norm(X, axis=1).round(), y)
    [1. 1. 2. 2. 3. 3.] [0 0 1 1 2 2]
    """
    y, random = _labels(n_samples, n_classes), check_seed(random_state)
    radii = 1 + y + check_real("noise", noise) * random.normal(size=n_samples)
    angles = random.uniform(0, 2 * np.pi, n_samples)
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]), y


SYNTHETIC: dict[str, Callable[..., tuple[Array, Array]]] = {
    "gaussian_2d": make_gaussian_classes,
    "gaussian_5d": partial(make_gaussian_classes, n_features=5),
    "tight_classes": partial(make_gaussian_classes, 600, n_classes=30, noise=0.1),
    "rings": make_rings,
}

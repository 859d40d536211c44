"""metric-learn's arguments, as nearwise's learners take them."""

from typing import Any

import numpy as np
from sklearn.datasets import make_spd_matrix
from sklearn.utils import check_random_state

from nearwise._base.arrays import MAX_SPAN, check_points, check_span, row_blocks
from nearwise._base.memory import check_memory
from nearwise._base.parameters import check_choice, check_seed
from nearwise._base.warnings import warn
from nearwise._data.duplicates import first_rows, row_groups
from nearwise._linalg.algebra import descending_eigh
from nearwise._linalg.points import reciprocal
from nearwise._typing import Array, Seed
from nearwise.metric_learn.exceptions import NonPSDError

#: The default of a parameter that has a newer name.
DEPRECATED = "deprecated"
#: The count that stands for infinity.
_ENDLESS = 2**53


def is_given(old_name: str, value: Any, new_name: str) -> bool:
    """Whether a parameter was passed by its old name, which is warned of."""
    if isinstance(value, str) and value == DEPRECATED:
        return False
    warn(f"{old_name} is an old name. Use {new_name}.", FutureWarning)
    return True


def whole(value: Any) -> Any:
    """A count that is written as a float, such as 1e3, as an integer. The rest is unchanged."""
    if isinstance(value, float | np.floating) and value == np.floor(value):
        return int(np.clip(float(value), -_ENDLESS, _ENDLESS))
    return value


def generator(random_state: Seed) -> np.random.Generator:
    """None follows numpy's global generator here, so that each call draws anew."""
    return check_seed(check_random_state(None) if random_state is None else random_state)


def check_metric(name: str, value: Any, size: int, seed: Seed, definite: bool) -> str | Array:
    """Return "identity", "covariance" or a matrix, which "random" draws."""
    if size > MAX_SPAN:
        raise ValueError(
            f"The points have {size:,} features, and a full metric can be learned over at most "
            f"{MAX_SPAN:,}. Put PCA before it."
        )
    if isinstance(value, str) or value is None:
        check_choice(name, value, ("identity", "covariance", "random"), ", or an array")
        if value != "random":
            return str(value)
        return np.asarray(make_spd_matrix(size, random_state=generator(seed).integers(2**31)))
    matrix: Array = check_points(value, name).astype(np.float64)
    if matrix.shape != (size, size):
        raise ValueError(f"{name} must have shape {(size, size)}, not {matrix.shape}.")
    if not np.allclose(matrix, matrix.T, atol=1e-8 * abs(matrix).max()):
        raise ValueError(f"{name} must be symmetric.")
    eigenvalues = np.linalg.eigvalsh(matrix)
    rounding = size * np.finfo(float).eps * abs(eigenvalues).max()
    if eigenvalues[0] < -rounding:
        raise NonPSDError(f"{name} has the eigenvalue {eigenvalues[0]:g}, so it is no metric.")
    if definite and eigenvalues[0] <= rounding:
        raise np.linalg.LinAlgError(f"{name} is singular, but must be positive definite.")
    return np.asarray((matrix + matrix.T) / 2)


def whitening_of(X: Array) -> Array:
    """A root of the covariance's pseudo-inverse, with a row of zeros for each axis that X lacks."""
    n_rows, size = X.shape
    check_span(min(n_rows, size))
    check_memory("The covariance's axes", (min(n_rows, size), size), 64, "Put PCA before it.")
    mean = X.mean(axis=0, dtype=np.float64)
    if n_rows > size:
        blocks = (X[rows] - mean for rows in row_blocks(n_rows, size))
        scatter = sum(block.T @ block for block in blocks)
        variances, axes = descending_eigh(np.asarray(scatter) / (n_rows - 1))
    else:
        # The covariance's own eigenproblem would be cubic in the features.
        _, lengths, axes = np.linalg.svd(X - mean, full_matrices=False)
        variances = lengths**2 / max(n_rows - 1, 1)
    is_real = variances > size * np.finfo(float).eps * variances[0]
    root = np.zeros((size, size))
    root[: len(axes)] = axes * reciprocal(np.sqrt(np.where(is_real, variances, 0)))[:, None]
    return root


def distinct_points(sides: list[Array]) -> Array:
    points = np.vstack(sides)
    return np.asarray(points[first_rows(row_groups(points, tolerance=0))])


def prior_of(model: Any, sides: list[Array]) -> str | Array:
    """The covariance is that of the tuples' distinct points, however often each is used."""
    prior = check_metric("prior", model.prior, model.n_features_in_, model.random_state, True)
    if not isinstance(prior, str) or prior == "identity":
        return prior
    whitening = whitening_of(distinct_points(sides))
    if not whitening.any(axis=1).all():
        raise np.linalg.LinAlgError("The points' covariance is singular, so it cannot be a prior.")
    return np.asarray(whitening.T @ whitening)


def descent_of(model: Any, starts: tuple[str, ...]) -> dict[str, Any]:
    """The arguments that NCA, LMNN and MLKR share.

    `alpha` stays "auto". metric-learn has no penalty, but it stops far short of the optimum, which
    keeps it from overfitting as a full descent would.
    """
    init, n_components, seed = model.init, whole(model.n_components), model.random_state
    if isinstance(init, str):
        check_choice("init", init, starts, ", or an array")
        # nearwise's None would stop at the rows' span, and fix the seed.
        n_components = model.n_features_in_ if n_components is None else n_components
        seed = generator(seed) if init == "random" else seed
    return {
        "n_components": n_components,
        "init": init,
        "max_iter": whole(model.max_iter),
        "verbose": bool(model.verbose),
        "random_state": seed,
    }

"""Pictures of learned metrics. They need matplotlib: `pip install ".[plot]"`.

Each function draws on `ax`, or on a new figure, and returns the axes.

Labels are read as in `nearwise.evaluation`, so a row may be in no group.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import auc

from nearwise._base.arrays import check_points
from nearwise._base.labels import encode_scored
from nearwise._base.parameters import check_integer
from nearwise._index.index import Index
from nearwise._index.metrics import as_similarity, final_learner, is_plain
from nearwise._linalg.points import dense
from nearwise._typing import Array, Table

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.patches import Rectangle
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("nearwise.plot needs matplotlib, which the extra 'plot' installs.") from error

__all__ = ["embedding", "importances", "loss_curve", "neighbors", "purity", "roc", "spectrum"]

_MAX_LEGEND_ENTRIES = 12


def _axes(ax: Axes | None, *, counts: bool = False, **labels: Any) -> Axes:
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.set(**labels)
    if counts:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def _name(metric: Any) -> str:
    if is_plain(metric):
        return "cosine" if metric == "cosine" else "Euclidean"
    return type(final_learner(metric, "metric")).__name__


def _flatten(Z: Array) -> Array:
    """The rows in a plane: as they are if they fit, else their first principal components."""
    plane = PCA(2, random_state=0).fit_transform(Z) if Z.shape[1] > 2 else Z
    return np.pad(plane, ((0, 0), (0, 2 - plane.shape[1])))


def purity(curves: Mapping[str, Table], *, ax: Axes | None = None) -> Axes:
    """Draw curves of neighbour purity.

    Parameters
    ----------
    curves : dict
        Results of `nearwise.evaluation.neighbor_purity`, by name.
    ax : matplotlib Axes, optional
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> before = nw.evaluation.neighbor_purity(X, y)
    >>> after = nw.evaluation.neighbor_purity(X, y, metric=nw.RCA().fit(X, y))
    >>> nw.plot.purity({"Euclidean": before, "RCA": after}).get_legend_handles_labels()[1]
    ['Euclidean', 'RCA']
    """
    ax = _axes(ax, counts=True, xlabel="neighbours", ylabel="share of the same class")
    for name, curve in curves.items():
        ax.plot(np.arange(1, len(curve) + 1), curve, label=name)
    ax.legend()
    return ax


def roc(curves: Mapping[str, tuple[Table, Table]], *, ax: Axes | None = None) -> Axes:
    """Draw ROC curves of retrieval, with their areas.

    Parameters
    ----------
    curves : dict
        Results of `nearwise.evaluation.retrieval_roc`, by name.
    ax : matplotlib Axes, optional
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> import nearwise as nw
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = nw.plot.roc({"Euclidean": nw.evaluation.retrieval_roc(X, y)})
    >>> ax.get_legend_handles_labels()[1]
    ['Euclidean (0.9...)']
    """
    ax = _axes(
        ax, xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1.01)
    )
    ax.plot([0, 1], [0, 1], ":", color="grey")
    for name, (false, true) in curves.items():
        ax.plot(false, true, label=f"{name} ({auc(false, true):.3f})")
    ax.legend(loc="lower right")
    return ax


def embedding(X: Table, y: Table, *, metric: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the rows by class, in the two directions where they vary most under a fitted metric.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        Class labels.
    metric : fitted learner, Pipeline that ends in one, "cosine" or "euclidean", optional
        None gives the picture before learning.
    ax : matplotlib Axes, optional
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> ax = nw.plot.embedding(X, y, metric=nw.NCA(2).fit(X, y))
    >>> print(ax.get_title(), ax.get_legend_handles_labels()[1])
    NCA ['0', '1', '2']
    """
    if is_plain(metric):
        plane = _flatten(as_similarity(metric).embed(check_points(X), "query", "euclidean"))
    else:
        plane = _flatten(check_points(dense(metric.transform(X))))
    classes, labels = encode_scored(y, len(plane))
    ax = _axes(ax, title=_name(metric), xticks=[], yticks=[])
    palette = plt.get_cmap("tab10" if len(classes) <= 10 else "tab20")
    size = float(np.clip(8000 / len(plane), 2, 25))
    for code, label in enumerate(classes):
        x, height = plane[labels == code].T
        ax.scatter(x, height, size, color=palette(code % palette.N), linewidths=0, label=str(label))
    if (lone := labels >= len(classes)).any():
        x, height = plane[lone].T
        ax.scatter(x, height, size, color="lightgrey", linewidths=0, label="no group", zorder=0)
    ax.set_aspect("equal", adjustable="datalim")
    if len(classes) <= _MAX_LEGEND_ENTRIES:
        ax.legend(markerscale=(25 / size) ** 0.5, fontsize="small", handletextpad=0)
    return ax


def neighbors(
    X: Table,
    row: int,
    *,
    metric: Any,
    y: Table = None,
    n_neighbors: int = 8,
    image_shape: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one row's neighbours under Euclidean distance and under a metric.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    row : int
        The query's position in X.
    metric : fitted learner, Pipeline that ends in one, or "cosine"
    y : array-like of shape (n_samples,), optional
        Class labels.
    n_neighbors : int, default=8
    image_shape : (int, int), optional
        Draw the rows as pictures of this shape, framed in red if `y` says that they are of another
        class. Otherwise they are marked among all the rows, in two principal components.
    ax : matplotlib Axes, optional
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> ax = nw.plot.neighbors(X, 0, metric=nw.RCA().fit(X, y), y=y)
    >>> ax.get_legend_handles_labels()[1]
    ['Euclidean', 'RCA', 'query']
    """
    points = check_points(X)
    row = check_integer("row", row, 0, len(points) - 1)
    k = check_integer("n_neighbors", n_neighbors, 1, len(points) - 1)
    labels = np.zeros(len(points)) if y is None else encode_scored(y, len(points))[1]
    found = {}
    for model, given in ((None, points), (metric, X)):
        similarity = as_similarity(model)
        rows = similarity.check(given, "X")
        index = Index(similarity.item_map(rows, np.float64))
        ranked = index.search(similarity.query_map(rows[[row]], np.float64), k + 1)[1][0]
        found[_name(model)] = ranked[ranked != row][:k]

    ax = _axes(ax, xticks=[], yticks=[])
    if image_shape is None:
        _mark_points(ax, _flatten(points), labels, row, found)
    elif np.prod(image_shape) != points.shape[1]:
        raise ValueError(f"image_shape {image_shape} does not hold X's {points.shape[1]} features.")
    else:
        _line_up_images(ax, points.reshape(-1, *image_shape), labels, row, found)
    return ax


def _mark_points(ax: Axes, plane: Array, labels: Array, row: int, found: dict[str, Array]) -> None:
    colours = np.where(labels == labels[row], "dimgrey", "lightgrey")
    ax.scatter(plane[:, 0], plane[:, 1], 10, colours, linewidths=0)
    for (name, rows), marker, colour in zip(found.items(), "so", ("C0", "C1"), strict=False):
        x, height = plane[rows].T
        ax.scatter(x, height, 70, "none", marker=marker, edgecolors=colour, label=name)
    ax.scatter(plane[row, 0], plane[row, 1], 140, "C3", marker="*", label="query")
    ax.legend()


def _line_up_images(
    ax: Axes, images: Array, labels: Array, row: int, found: dict[str, Array]
) -> None:
    aspect = images.shape[1] / images.shape[2]
    for line, rows in enumerate(found.values()):
        for place, shown in enumerate([row, *rows]):
            left, top = place - 0.45 - 0.3 * (place == 0), line - 0.45
            ax.imshow(images[shown], "gray", extent=(left, left + 0.9, top + 0.9, top))
            if labels[shown] != labels[row]:
                ax.add_patch(Rectangle((left, top), 0.9, 0.9, fill=False, color="red", linewidth=2))
    ax.set(
        xlim=(-0.8, len(rows) + 0.5), ylim=(len(found) - 0.5, -0.5), aspect=aspect, frame_on=False
    )
    ax.set_xticks([-0.3, *range(1, len(rows) + 1)], ["query", *map(str, range(1, len(rows) + 1))])
    ax.set_yticks(range(len(found)), list(found))
    ax.tick_params(length=0)


def importances(estimator: Any, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Draw an estimator's largest `feature_importances_`, as bars by the features' names.

    Parameters
    ----------
    estimator : fitted estimator
    top : int, default=20
        The most bars.
    ax : matplotlib Axes, optional
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import numpy as np
    >>> import nearwise as nw
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> ax = nw.plot.importances(nw.MLKR().fit(X, X[:, 3]), top=3)
    >>> ax.get_yticklabels()[0].get_text()
    'x3'
    """
    top = check_integer("top", top, 1)
    try:
        shares = np.asarray(estimator.feature_importances_)
    except AttributeError as error:
        raise ValueError(f"There are no importances to draw: {error}") from None
    names = getattr(estimator, "feature_names_in_", None)
    largest = np.argsort(-shares, kind="stable")[:top]
    # matplotlib would read what lies between two dollar signs as a formula.
    labels = [f"x{at}" if names is None else str(names[at]).replace("$", r"\$") for at in largest]
    ax = _axes(ax, xlabel="importance", ylim=(len(largest) - 0.5, -0.5))
    ax.barh(np.arange(len(largest)), shares[largest], tick_label=labels)
    return ax


def loss_curve(learner: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a fitted iterative learner's loss against its iterations.

    Parameters
    ----------
    learner : fitted learner
        One that has `loss_curve_`.
    ax : matplotlib Axes, optional
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> losses = nw.plot.loss_curve(nw.LMNN().fit(X, y)).lines[0].get_ydata()
    >>> print(losses[-1] < losses[0])
    True
    """
    if not hasattr(learner, "loss_curve_"):
        raise ValueError(f"{learner!r} has no loss curve: it is not fitted, or does not iterate.")
    ax = _axes(ax, counts=True, xlabel="iteration", ylabel="loss per point")
    ax.plot(learner.loss_curve_, label=type(learner).__name__)
    ax.legend()
    return ax


def spectrum(learner: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how much a fitted learner stretches each of its axes: its map's singular values.

    Parameters
    ----------
    learner : fitted linear learner, or Pipeline that ends in one
    ax : matplotlib Axes, optional
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import nearwise as nw
    >>> X, y = load_wine(return_X_y=True)
    >>> ax = nw.plot.spectrum(nw.NCA(4).fit(X, y))
    >>> print(ax.lines[0].get_xdata())
    [1 2 3 4]
    """
    fitted = final_learner(learner, "learner")
    fitted._require_fitted()
    if not hasattr(fitted, "components_"):
        raise TypeError(f"{type(fitted).__name__}'s map is not linear, so it has no spectrum.")
    L = fitted.components_
    is_dense = isinstance(L, np.ndarray)
    stretches = (
        np.linalg.svd(L, compute_uv=False) if is_dense else np.sort(abs(L).sum(axis=1))[::-1]
    )
    ax = _axes(ax, counts=True, xlabel="axis", ylabel="stretch")
    ax.plot(np.arange(1, len(stretches) + 1), stretches, ".-", label=_name(learner))
    ax.update_datalim([(1, 0)])
    ax.legend()
    return ax

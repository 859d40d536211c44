"""Sparse compositional metric learning, from triplets or from labels."""

from numbers import Integral
from typing import Any

from nearwise._base.estimator import with_parameters
from nearwise._base.parameters import check_choice, check_integer
from nearwise._linear import scml as learner
from nearwise._typing import Seed, Table
from nearwise.metric_learn._arguments import generator, whole
from nearwise.metric_learn._base import Transformer
from nearwise.metric_learn._classifiers import OnTriplets
from nearwise.metric_learn._inputs import read_partial_labels

_BASES = {"triplet_diffs": "differences", "lda": "fisher"}
_MAP_COPIES = 8


def _learner_for(model: Any, bases: list[str], **options: Any) -> learner.SCML:
    basis = model.basis
    if isinstance(basis, str):
        basis = _BASES[check_choice("basis", basis, bases, ", or an array")]
        count = options["n_basis"] = whole(model.n_basis)
        if not (count is None or isinstance(count, Integral)):
            raise ValueError(f"n_basis must be an integer or None, not {count!r}.")
    return learner.SCML(
        model.n_features_in_,
        beta=model.beta,
        basis=basis,
        verbose=bool(model.verbose),
        random_state=generator(model.random_state),
        **options,
    )


@with_parameters
class SCML(OnTriplets):
    """A metric that is a sparse sum over fixed directions, weighed to agree with the triplets.

    Parameters
    ----------
    beta : float, default=1e-5
        The L1 penalty on the weights.
    basis : "triplet_diffs" or array-like of shape (n_basis, n_features), default="triplet_diffs"
        The directions: from the differences within the triplets, or as given.
    n_basis : int, optional
        How many to make. None leaves it to `nearwise.SCML`.
    gamma, max_iter, output_iter, batch_size
        No effect: they steer a stochastic descent, and this fit has none.
    verbose : bool, default=False
        Show a progress bar.
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.
    random_state : int or RandomState, optional
        Seeds the directions.

    Attributes
    ----------
    components_ : ndarray of shape (n_features, n_features)
        If the metric has a lower rank, the last rows are 0.
    n_iter_ : int
    classes_ : ndarray of shape (2,)
        −1 and 1.
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nearwise import metric_learn
    >>> X, y = load_iris(return_X_y=True)
    >>> triplets = metric_learn.Constraints(y).generate_knntriplets(X, 2, 3)
    >>> model = metric_learn.SCML(preprocessor=X, random_state=0).fit(triplets)
    >>> model.predict([[0, 7, 100], [0, 100, 7]]).tolist()  # rows 0 and 7 are of one class
    [1, -1]
    """

    _map_copies = _MAP_COPIES

    beta: float = 1e-5
    basis: Any = "triplet_diffs"
    n_basis: int | None = None
    gamma: float = 0.005
    max_iter: int = 10000
    output_iter: int = 500
    batch_size: int = 10
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None

    def fit(self, triplets: Table) -> "SCML":
        """Learn that in each triplet (a, b, c), b is nearer to a than c is.

        Parameters
        ----------
        triplets : array-like of shape (n_triplets, 3, n_features), or (n_triplets, 3) ids
        """
        sides = self._training_tuples(triplets, 3)
        fitted = _learner_for(self, ["triplet_diffs"]).fit_triplets(*sides)
        self.components_, self.n_iter_ = fitted.components_, fitted.n_iter_
        return self


@with_parameters
class SCML_Supervised(Transformer):
    """`SCML` on triplets of each row, a near classmate and a near row of another class.

    Parameters
    ----------
    k_genuine : int, default=3
        The classmates of each row.
    k_impostor : int, default=10
        The rows of other classes.
    beta, n_basis, gamma, max_iter, output_iter, batch_size, verbose, random_state
        As in `SCML`.
    basis : {"lda", "triplet_diffs"} or array-like, default="lda"
        "lda" takes Fisher's directions in many small regions.
    preprocessor : array-like or callable, optional
        A table of points, or a function from ids to points. Ids may then stand for points.

    Attributes
    ----------
    components_, n_iter_
        As in `SCML`.
    n_features_in_ : int
    preprocessor_ : callable or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearwise import evaluation, metric_learn
    >>> X, y = load_wine(return_X_y=True)
    >>> Z = metric_learn.SCML_Supervised(random_state=0).fit_transform(X, y)
    >>> before, after = (evaluation.neighbor_purity(rows, y)[-1] for rows in (X, Z))
    >>> print(before < 0.7, after > 0.8)
    True True
    """

    _map_copies = _MAP_COPIES

    k_genuine: int = 3
    k_impostor: int = 10
    beta: float = 1e-5
    basis: Any = "lda"
    n_basis: int | None = None
    gamma: float = 0.005
    max_iter: int = 10000
    output_iter: int = 500
    batch_size: int = 10
    verbose: bool = False
    preprocessor: Any = None
    random_state: Seed = None

    def fit(self, X: Table, y: Table) -> "SCML_Supervised":
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or (n_samples,) ids
        y : array-like of shape (n_samples,)
            Class labels, with −1 for unknown.
        """
        points = self._training_points(X)
        labels = read_partial_labels(y, len(points))
        genuine = check_integer("k_genuine", whole(self.k_genuine), 1)
        impostors = check_integer("k_impostor", whole(self.k_impostor), 1)
        fitted = _learner_for(self, list(_BASES), n_neighbors=genuine, n_impostors=impostors)
        fitted.fit(points[labels >= 0], labels[labels >= 0])
        self.components_, self.n_iter_ = fitted.components_, fitted.n_iter_
        return self

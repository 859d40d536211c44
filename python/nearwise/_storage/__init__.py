"""Saving and loading models, without pickle."""

import os
from dataclasses import dataclass
from typing import IO, Any

from nearwise._base.parameters import check_flag
from nearwise._index.index import Index
from nearwise._storage.archive import Archive, Refusal, write_archive
from nearwise._storage.decoding import check_fitted, decode
from nearwise._storage.encoding import Encoder
from nearwise._storage.migrations import current_format
from nearwise._typing import Array


@dataclass
class _Draft:
    """A file before it is written, so that one that would not load never replaces another."""

    model: Any
    arrays: dict[str, Array]
    format: int

    def take(self, name: str, *, may_map: bool = False) -> Array:
        return self.arrays[name]


def save(model: Any, file: str | os.PathLike[str] | IO[bytes]) -> None:
    """Write a fitted estimator or an `Index` as a .npz file that later releases can read.

    A path is used as it is given, and is replaced in one step: a save that fails leaves the old
    file whole, and one that succeeds keeps its permissions and, where allowed, its owner. A
    `callback` is left out, with a warning. Steps from other libraries, such as a scaler in a
    `Pipeline`, cannot be saved this way; joblib can pickle those models.

    The file holds what the model needs to answer. Rows of weight 0, ignored columns and removed
    rows are left out, and a loaded model's `explain` does not show ignored columns.

    Parameters
    ----------
    model : fitted estimator, or Index
    file : path, or binary file open for writing

    See Also
    --------
    load : Reads the file.

    Examples
    --------
    >>> from io import BytesIO
    >>> from sklearn.datasets import load_iris
    >>> import nearwise as nw
    >>> X, y = load_iris(return_X_y=True)
    >>> file = BytesIO()  # or a path
    >>> nw.save(nw.KNNClassifier(nw.RCA()).fit(X, y), file)
    >>> print(nw.load(BytesIO(file.getvalue())).predict(X[::50]))
    [0 1 2]
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("save takes the model first, and then the file.")
    encoder = Encoder()
    tree = encoder.encode(model, "")
    if not (isinstance(tree, dict) and ("parameters" in tree or isinstance(model, Index))):
        raise TypeError(f"model must be a nearwise estimator or Index, not {type(model).__name__}.")
    if not isinstance(model, Index):
        check_fitted(model)
    try:
        decode(_Draft(tree, encoder.arrays, current_format()))
    except Refusal as refusal:
        raise ValueError(f"model cannot be saved: load would say that it {refusal}.") from None
    write_archive(file, tree, encoder.arrays)


def load(file: str | os.PathLike[str] | IO[bytes], *, mmap: bool = False) -> Any:
    """Read a model that `save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    file : path, or seekable binary file open for reading
    mmap : bool, default=False
        Leave the rows and codes of an `Index`, or of an estimator's index, in the file, and map
        them read-only. A large index then opens at once, and processes share one copy of it. What
        is mapped is not checked for damage. `file` must be a path. `save` may replace that file
        while the model is in use, but nothing may write into it.

    Returns
    -------
    fitted estimator, or Index

    Raises
    ------
    ValueError
        If the file is cut short, damaged, of another kind or of a newer format, holds a pickle, or
        would inflate to far more than its size.

    See Also
    --------
    save : Writes the file.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> import nearwise as nw
    >>> with TemporaryDirectory() as folder:
    ...     nw.save(nw.Index([[0.0], [1.0], [3.0]]), Path(folder, "index.npz"))
    ...     index = nw.load(Path(folder, "index.npz"))
    >>> print(index.search([2.5], k=2)[1])
    [2 1]
    """
    with Archive.opened(file, check_flag("mmap", mmap)) as archive:
        return decode(archive)

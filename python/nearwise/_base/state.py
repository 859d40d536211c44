"""How a class declares the state that `save` writes, and the checks that `load` makes of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import issparse

_Class = TypeVar("_Class", bound=type)
#: The only classes that a file can hold, by their names there.
SAVED_CLASSES: dict[str, Any] = {}


@dataclass(frozen=True)
class Field:
    """One saved attribute."""

    #: Its type, or for an array the letters of the `dtype.kind` that it may have.
    kind: Any
    #: A letter or a digit for each axis. Within one object, a letter stands for one size.
    axes: str = ""
    #: Its name in files, which is format and stays when the attribute is renamed.
    saved_as: str | None = None
    #: A further condition, on the restored object. It is not asked of a value of None.
    holds: Callable[[Any], Any] | None = None
    required: bool = True
    may_be_none: bool = False
    may_be_sparse: bool = False
    is_finite: bool = True

    def check(self, name: str, value: Any, sizes: dict[str, int]) -> None:
        """Also enter the sizes of its axes in `sizes`."""
        if value is None and self.may_be_none:
            return
        if not isinstance(self.kind, str):
            require(isinstance(value, self.kind), f"{name} has the wrong type")
            require(not isinstance(value, float) or np.isfinite(value), f"{name} is not finite")
            sizes.update(dict.fromkeys(self.axes, value))
            return
        is_array = isinstance(value, np.ndarray) or (self.may_be_sparse and issparse(value))
        require(is_array and value.dtype.kind in self.kind, f"{name} has the wrong type")
        axes = zip(self.axes, value.shape, strict=False)
        shape = tuple(int(a) if a.isdigit() else sizes.setdefault(a, size) for a, size in axes)
        is_shaped = value.ndim == len(self.axes) and shape == value.shape and 0 not in shape
        require(is_shaped, f"{name} has the wrong shape")
        if self.kind == "f" and self.is_finite:
            values = value.data if issparse(value) else value
            require(np.isfinite(values).all(), f"{name} is not finite")


NUMBER = Field(int | float)


def saved(name: str, /, **fields: Field) -> Callable[[_Class], _Class]:
    """Let `save` and `load` take a class, under `name`, with these fields and its base's."""

    def register(kind: Any) -> Any:
        kind._saved_name, kind._state = name, getattr(kind, "_state", {}) | fields
        SAVED_CLASSES[name] = kind
        return kind

    return register


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def is_numbering(codes: Any, count: int) -> bool:
    """Whether the codes are 0 to count − 1, each at least once."""
    return np.array_equal(np.unique(codes), np.arange(count))

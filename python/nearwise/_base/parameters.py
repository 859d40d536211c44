"""Checks of single parameters. Each error gives the allowed values."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def check_integer(name: str, value: Any, low: int, high: int | None = None, why: str = "") -> int:
    allowed = f"of at least {low}" if high is None else f"from {low} to {high}"
    message = f"{name} must be an integer {allowed}{why and f' ({why})'}, not {value!r}."
    if not _is_number(value, Integral):
        raise TypeError(message)
    if value < low or (high is not None and value > high):
        raise ValueError(message)
    return int(value)


def check_real(
    name: str, value: Any, low: float = 0, high: float = math.inf, also: str = ""
) -> float:
    if _is_number(value, Real) and low <= value <= high and math.isfinite(value):
        return float(value)
    allowed = f"from {low:g} to {high:g}"
    if high == math.inf:
        allowed = "that is finite" if low == -math.inf else f"of at least {low:g}"
    kind = ValueError if isinstance(value, Real | str) else TypeError
    raise kind(f"{name} must be {also}a number {allowed}, not {value!r}.")


def check_real_or_auto(name: str, value: Any, high: float = math.inf) -> float | None:
    """Return None for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    return check_real(name, value, 0, high, also="'auto' or ")


def check_push_weight(value: Any) -> float:
    weight = check_real("push_weight", value, 0, 1e12)
    if weight == 0:
        raise ValueError("push_weight must be above 0, or every distance would shrink to 0.")
    return weight


def check_choice(name: str, value: Any, choices: Collection[str], also: str = "") -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}{also}, not {value!r}.")
    return value


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_precision(value: Any, names: Collection[str] = ("float32", "float64")) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] | None = np.dtype(value)
    except (TypeError, ValueError):
        dtype = None
    if value is None or dtype is None or dtype not in map(np.dtype, names):
        raise ValueError(f"dtype must be {' or '.join(map(repr, names))}, not {value!r}.")
    return dtype


def check_n_components(value: Any, n_features: int) -> int | None:
    if value is None:
        return None
    return check_integer("n_components", value, 1, n_features, f"X has n_features={n_features}")


def check_seed(value: Any) -> np.random.Generator:
    """Return a generator. None is a fixed seed, so that a fit repeats unless told otherwise."""
    if isinstance(value, np.random.Generator):
        return value
    if isinstance(value, np.random.RandomState):
        return np.random.default_rng(value.randint(2**31))
    return np.random.default_rng(0 if value is None else check_integer("random_state", value, 0))

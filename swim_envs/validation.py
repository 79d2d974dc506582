"""Argument validation.

Each `validate_*` function returns its `value` as a plain Python or NumPy type, or raises a
`ValueError` that gives the parameter's `name`, the constraint and the value received.
"""

import numbers
import reprlib
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from swim_envs.arrays import FloatArray

# Far above any physical parameter, yet the product of several such values does not overflow.
MAX_MAGNITUDE = 1e9


def _make_error(name: str, constraint: str, value: object) -> ValueError:
    return ValueError(f"{name} must be {constraint}, not {reprlib.repr(value)}")


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def validate_number(name: str, value: Any, low: float = 0.0, high: float = MAX_MAGNITUDE) -> float:
    """Return a number or zero-dimensional array in [`low`, `high`] as a float."""
    value = value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value
    if not (_is_number(value) and low <= value <= high):
        raise _make_error(name, f"a number from {low:g} to {high:g}", value)
    return float(value)


def validate_real(name: str, value: object) -> float:
    """Return any finite number as a float."""
    return validate_number(name, value, -sys.float_info.max, sys.float_info.max)


def validate_positive(name: str, value: object) -> float:
    """Return a number in [1 / `MAX_MAGNITUDE`, `MAX_MAGNITUDE`] as a float."""
    return validate_number(name, value, low=1 / MAX_MAGNITUDE)


def validate_integer(name: str, value: Any, low: int, high: int) -> int:
    """Return an integer in [`low`, `high`]. An integral float such as `1e5` is accepted."""
    if not (_is_number(value) and low <= value <= high and value == int(value)):
        raise _make_error(name, f"an integer from {low:,} to {high:,}", value)
    return int(value)


def validate_seed(value: object) -> int:
    return validate_integer("seed", value, 0, 2**128)


def validate_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _make_error(name, "a boolean (True or False)", value)
    return bool(value)


def is_sequence(value: object) -> bool:
    """Return whether `value` is a non-string sequence, or an array with at least one axis."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def validate_scalar_or_tuple(
    name: str, value: Any, default: object, low: float = -MAX_MAGNITUDE
) -> Any:
    """Return a float or, if `default` is a tuple, a tuple of floats of the same length.

    A scalar `value` is broadcast to that length.
    """
    if not isinstance(default, tuple):
        return validate_number(name, value, low)
    entries = value if is_sequence(value) else (value,) * len(default)
    if len(entries) != len(default):
        count = "two" if len(default) == 2 else len(default)
        raise _make_error(name, f"one number or {count} numbers", value)
    return tuple(validate_number(name, entry, low) for entry in entries)


def validate_pair(name: str, value: object, low: float = 0.0) -> tuple[float, float]:
    """Return two floats of at least `low`. A scalar `value` is used for both."""
    return validate_scalar_or_tuple(name, value, (low, low), low)


def validate_mapping(name: str, value: object) -> dict[str, Any]:
    """Return a copy of a mapping with string keys, or an empty dictionary for None."""
    if value is None:
        return {}
    if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise _make_error(name, "a dictionary with string keys", value)
    return dict(value)


def validate_choice(name: str, value: object, choices: Collection[str | None]) -> Any:
    """Return `value` if it is one of `choices`."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise _make_error(name, f"one of {', '.join(map(repr, choices))}", value)
    return value


def reject_unknown_names(kind: str, names: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise a `ValueError` for the first invalid name. `kind` is a noun such as "option"."""
    for name in names:
        if name not in valid_names:
            listing = ", ".join(valid_names) or "none"
            raise ValueError(f"unknown {kind} {reprlib.repr(name)}; the valid ones are: {listing}")


def validate_real_array(name: str, value: object) -> FloatArray:
    """Return `value` as a C-ordered float64 array, which may share the caller's memory."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = None  # The rows differ in length.
    if array is None or array.dtype.kind not in "fiub":
        raise _make_error(name, "an array of numbers", value)
    return np.asarray(array, np.float64, order="C")


def validate_finite_array(name: str, value: object, shape: tuple[int, ...]) -> FloatArray:
    """Return `value` as a float64 array, if it has the given `shape` and no NaN or inf."""
    array = validate_real_array(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise _make_error(name, "finite, with no NaN or inf", array.tolist())
    return array


def set_frozen_fields(instance: object, **values: object) -> None:
    """Assign validated `values` to the fields of a frozen dataclass, in its `__post_init__`."""
    vars(instance).update(values)

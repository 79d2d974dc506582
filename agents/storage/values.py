"""A JSON codec for users' keyword arguments, such that each value round-trips.

A value that JSON cannot represent is encoded as an object with one key, which starts with `$`.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from swim_envs import validation


def to_json(name: str, value: Any) -> Any:
    """Encode `value` recursively.

    Raises:
        ValueError: If an element has an unsupported type. The message gives its path from `name`.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiubU":
        return {"$array": [to_json(name, value.tolist()), value.dtype.str]}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: to_json(f"{name}[{key!r}]", item) for key, item in value.items()}
        return {"$dict": [[to_json(name, key), to_json(name, item)] for key, item in value.items()]}
    if validation.is_sequence(value) and not isinstance(value, range | np.ndarray):
        items = [to_json(name, item) for item in value]
        return {"$tuple": items} if isinstance(value, tuple) else items
    raise ValueError(
        f"{name} cannot be saved as JSON: it must be None, a number, a string, a sequence or a "
        f"dictionary, not an object of type {type(value).__name__}"
    )


def from_json(data: Any) -> Any:
    """Decode the result of `to_json`."""
    match data:
        case {"$float": str(literal)}:
            return float(literal)
        case {"$array": [items, str(dtype)]}:
            return np.array(from_json(items), dtype)
        case {"$dict": list(pairs)}:
            return {from_json(key): from_json(item) for key, item in pairs}
        case {"$tuple": list(items)}:
            return tuple(map(from_json, items))
        case dict():
            return {key: from_json(item) for key, item in data.items()}
        case list():
            return list(map(from_json, data))
    return data


def as_lists(data: Any) -> Any:
    """Return encoded `data` with its tuples and arrays replaced by plain lists."""
    match data:
        case {"$tuple": items} | {"$array": [items, _]}:
            return as_lists(items)
        case dict():
            return {key: as_lists(item) for key, item in data.items()}
        case list():
            return list(map(as_lists, data))
    return data

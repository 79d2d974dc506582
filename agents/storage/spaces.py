"""A JSON codec for Gymnasium spaces. An infinite bound is encoded as null."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from agents.policies.interface import MAX_INPUTS
from agents.storage import values
from agents.storage.files import JsonObject
from swim_envs import validation

_DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_DTYPES += ["float16", "float32", "float64", "bool"]
_SUPPORTED_TYPES = "Box, Discrete, MultiDiscrete, MultiBinary, Text, Tuple, OneOf or Dict"


def to_json(space: spaces.Space[Any]) -> JsonObject:
    """Encode `space`, or raise `ValueError` if its type is unsupported."""
    match space:
        case spaces.Box():
            return {
                "type": "Box",
                "shape": list(space.shape),
                "dtype": np.dtype(space.dtype).name,
                "low": _encode_bounds(space.low),
                "high": _encode_bounds(space.high),
            }
        case spaces.Discrete():
            return {
                "type": "Discrete",
                "n": int(space.n),
                "start": int(space.start),
            } | _encode_integer_dtype(space)
        case spaces.MultiDiscrete():
            return {
                "type": "MultiDiscrete",
                "n": space.nvec.tolist(),
                "start": space.start.tolist(),
                **_encode_integer_dtype(space),
            }
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Text():
            lengths = {"min_length": space.min_length, "max_length": space.max_length}
            return {"type": "Text", "characters": "".join(space.character_list), **lengths}
        case spaces.Tuple() | spaces.OneOf():
            type_name = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"type": type_name, "spaces": list(map(to_json, space.spaces))}
        case spaces.Dict():
            subspaces = list(map(to_json, space.values()))
            keys = values.to_json("a key of a Dict space", list(space.keys()))
            return {"type": "Dict", "keys": keys, "spaces": subspaces}
    raise ValueError(f"a space in a controller file must be a {_SUPPORTED_TYPES}, not {space}")


def from_json(data: JsonObject) -> spaces.Space[Any]:
    """Decode the result of `to_json`."""
    match data["type"]:
        case "Box":
            dtype: Any = np.dtype(validation.validate_choice("dtype", data["dtype"], _DTYPES))
            low = _decode_bounds(data["low"], -math.inf, dtype)
            high = _decode_bounds(data["high"], math.inf, dtype)
            shape = [
                validation.validate_integer("shape", length, 0, MAX_INPUTS)
                for length in data["shape"]
            ]
            return spaces.Box(low.reshape(shape), high.reshape(shape), dtype=dtype)
        case "Discrete":
            start = validation.validate_integer("start", data["start"], -(2**62), 2**62)
            value_count = validation.validate_integer("n", data["n"], 1, MAX_INPUTS)
            return spaces.Discrete(value_count, start=start, dtype=_decode_integer_dtype(data))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(
                data["n"], start=data["start"], dtype=_decode_integer_dtype(data)
            )
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Text":
            return spaces.Text(
                data["max_length"], min_length=data["min_length"], charset=data["characters"]
            )
        case "Tuple":
            return spaces.Tuple(map(from_json, data["spaces"]))
        case "OneOf":
            return spaces.OneOf(map(from_json, data["spaces"]))
        case "Dict":
            keys, subspaces = values.from_json(data["keys"]), map(from_json, data["spaces"])
            return spaces.Dict(list(zip(keys, subspaces, strict=True)))
    raise ValueError(f'the "type" of a space must be {_SUPPORTED_TYPES}, not {data["type"]!r}')


def _encode_integer_dtype(space: spaces.Space[Any]) -> JsonObject:
    return {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}


def _decode_integer_dtype(data: JsonObject) -> Any:
    return np.dtype(validation.validate_choice("dtype", data.get("dtype", "int64"), _DTYPES)).type


def _encode_bounds(bounds: np.ndarray) -> list[float | None]:
    return [bound if math.isfinite(bound) else None for bound in bounds.ravel().tolist()]


def _decode_bounds(bounds: list[float | None], infinity: float, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="raise"):
        return np.array([infinity if bound is None else bound for bound in bounds], dtype)

"""Array types, aligned allocation and tree mapping."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]

_CACHE_LINE_BYTES = 64


def allocate_aligned(*shape: int, dtype: str = "float64") -> NDArray[Any]:
    """Return zeros that start on a cache line, so that no SIMD load straddles two lines."""
    size = math.prod(shape)
    buffer = np.zeros(size + _CACHE_LINE_BYTES, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.data))
    offset = -address % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + size].reshape(shape)


def map_tree(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply `function` to the corresponding leaves of trees of equal structure.

    A tree (pytree) is a leaf, None, or a dictionary, tuple or list of trees. Lists become tuples.
    """
    first = trees[0]
    if isinstance(first, dict):
        return {key: map_tree(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple | list):
        children = [map_tree(function, *group) for group in zip(*trees, strict=True)]
        return getattr(first, "_make", tuple)(children)
    return None if first is None else function(*trees)


def list_leaves(tree: Any) -> list[Any]:
    """Return the leaves of `tree`, in the order in which `map_tree` visits them."""
    leaves: list[Any] = []
    map_tree(leaves.append, tree)
    return leaves

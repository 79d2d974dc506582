"""Table lookup and linear systems, without branches on values."""

import numbers
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from swim_envs.compiler.tracer import (
    Real,
    is_tracing,
    is_user_code,
    map_elements,
    prevent_fma,
    set_context,
)
from swim_envs.maths.core import clip, where

MAX_TABLE_SIZE = 1000
MAX_SYSTEM_SIZE = 20


def interp(x: Real, xp: Sequence[Real], fp: Sequence[Real]) -> Real:
    """Interpolate linearly in a table, as `np.interp` does. The cost is linear in its size.

    Args:
        x: Where to evaluate. Outside the table, the result is its first or last value.
        xp: The increasing coordinates of the table.
        fp: The value at each of `xp`.

    Raises:
        ValueError: If the sizes differ or exceed 1,000, or constant `xp` do not increase.
    """
    if not 1 <= len(xp) == len(fp) <= MAX_TABLE_SIZE:
        raise ValueError(
            f"xp and fp must have the same size, from 1 to {MAX_TABLE_SIZE:,}, not {len(xp):,} "
            f"and {len(fp):,}"
        )
    if all(isinstance(x, numbers.Real) for x in xp) and not all(a < b for a, b in pairwise(xp)):
        raise ValueError(f"xp must be strictly increasing, not {np.asarray(xp)}")
    if is_tracing() and isinstance(x, np.ndarray):
        return map_elements(lambda entry: interp(entry, xp, fp), x)
    points = list(zip(map(_to_numpy_scalar, xp), map(_to_numpy_scalar, fp), strict=True))
    slopes = [(f2 - f1) / (x2 - x1) for (x1, f1), (x2, f2) in pairwise(points)]
    segments = [(*point, slope) for point, slope in zip(points, [*slopes, 0.0], strict=True)]
    x, selected = clip(x, points[0][0], points[-1][0]), list(segments[0])
    for segment in segments[1:]:
        selected = _select_row(x >= segment[0], segment, selected)
    return selected[2] * (x - selected[0]) + selected[1]


def solve(matrix: Sequence[Sequence[Real]], vector: Sequence[Real]) -> tuple[Real, ...]:
    """Solve `matrix @ x = vector`, by Gaussian elimination with partial pivoting.

    Args:
        matrix: n rows of n numbers, for n up to 20.
        vector: n numbers.

    Returns:
        The n entries of x. They are not finite if `matrix` is singular.

    Raises:
        ValueError: If the shapes do not match, or n is out of range.
    """
    size, row_sizes = len(vector), [len(row) if hasattr(row, "__len__") else 0 for row in matrix]
    if not 1 <= size <= MAX_SYSTEM_SIZE or row_sizes != [size] * size:
        raise ValueError(
            f"matrix must have n rows of n numbers and vector n numbers, for n up to "
            f"{MAX_SYSTEM_SIZE}, but the rows have sizes {row_sizes} and vector has size {size}"
        )
    rows = [list(map(_to_numpy_scalar, [*row, x])) for row, x in zip(matrix, vector, strict=True)]
    with set_context(is_user_code, False), np.errstate(all="ignore"):
        normalized_rows = []
        while rows:  # Each pass removes one row and the first column.
            pivot_row = rows.pop(0)
            for index, row in enumerate(rows):
                is_larger = abs(row[0]) > abs(pivot_row[0])
                rows[index] = _select_row(is_larger, pivot_row, row)
                pivot_row = _select_row(is_larger, row, pivot_row)
            reciprocal = np.float64(1) / pivot_row[0]
            normalized_rows.append(normalized := [x * reciprocal for x in pivot_row[1:]])
            rows = [
                [x - row[0] * p for x, p in zip(row[1:], normalized, strict=True)] for row in rows
            ]
        solution: list[Real] = []
        for *coefficients, value in reversed(normalized_rows):
            products = (a * x for a, x in zip(coefficients, solution, strict=True))
            solution.insert(0, value - sum(products))
    return tuple(map(_to_numpy_scalar, solution))


def _select_row(condition: Any, then: Sequence[Real], otherwise: Sequence[Real]) -> list[Real]:
    return [where(condition, a, b) for a, b in zip(then, otherwise, strict=True)]


def _to_numpy_scalar(value: Real) -> Real:
    """Avoid Python floats, which raise on division by zero, and fused sums with later code."""
    return np.float64(value) if isinstance(value, numbers.Real) else prevent_fma(value)

"""Range analysis of traced indices, for bounds checks at trace time."""

import math
from collections import defaultdict

from swim_envs.compiler.ir import Op
from swim_envs.compiler.tracer import Index, IndexTracer

type Range = tuple[float, float]  # Inclusive, and infinite where nothing is known.
# An affine form maps each variable, as its name and range, to its coefficient.
type _AffineForm = dict[tuple[str, Range], int]

_ONE = "1", (1, 1)


def get_index_range(index: Index) -> Range:
    """Return bounds on `index` over all iterations. They are exact for an affine expression."""
    low: float = 0
    high: float = 0
    for (_, bounds), coefficient in _to_affine_form(index).items():
        if coefficient:
            ends = [coefficient * bound for bound in bounds]
            low, high = low + min(ends), high + max(ends)
    return low, high


def _to_affine_form(index: Index) -> _AffineForm:
    if not isinstance(index, IndexTracer):
        return {_ONE: int(index)}
    bounds: Range = -math.inf, math.inf
    match index.definition:
        case Op.INDEX_ADD, left, right:
            form: _AffineForm = defaultdict(int, _to_affine_form(left))
            for variable, coefficient in _to_affine_form(right).items():
                form[variable] += coefficient
            return form
        case Op.INDEX_MUL, left, int(factor):
            return {variable: factor * value for variable, value in _to_affine_form(left).items()}
        case Op.INDEX_MUL, left, right:
            ends = [a * b for a in get_index_range(left) for b in get_index_range(right)]
            bounds = (min(ends), max(ends)) if all(map(math.isfinite, ends)) else bounds
        case Op.LOOP_INDEX, count:
            bounds = 0, max(0, get_index_range(count)[1] - 1)
        case Op.LOAD, low, high:
            bounds = low, high
    return {(index.name, bounds): 1}

"""Registers the NumPy functions that accept tracers, beyond those with a name in `maths`."""

import math
import operator

from swim_envs.compiler.tracer import FUNCTION_HANDLERS, UFUNC_HANDLERS
from swim_envs.maths import algorithms, core, derived
from swim_envs.maths.core import where

UFUNC_HANDLERS |= {
    # Unlike `maths.minimum` and `maths.maximum`, these propagate a NaN in either argument.
    "minimum": lambda a, b: where(a <= b, a, where(b < a, b, math.nan)),
    "maximum": lambda a, b: where(a >= b, a, where(b > a, b, math.nan)),
    "arcsin": derived.asin,
    "arccos": derived.acos,
    "arctan": derived.atan,
    "arctan2": derived.atan2,
    "ceil": lambda x: -derived.floor(-x),
    "floor_divide": lambda a, b: derived.divide_with_remainder(a, b)[0],
    "remainder": lambda a, b: derived.divide_with_remainder(a, b)[1],
    "float_power": derived.raise_to_power,
    "hypot": lambda a, b: core.sqrt(a * a + b * b),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
}
FUNCTION_HANDLERS |= {"clip": core.clip, "where": where, "interp": algorithms.interp}

"""The functions that equations may call, besides arithmetic operators, `abs` and comparisons.

Each function accepts floats, NumPy or JAX arrays, and the tracers of compiled code, and applies
element by element. Angles are in radians.
"""

from swim_envs.compiler.tracer import Real
from swim_envs.maths import numpy_handlers  # noqa: F401 (registers them)
from swim_envs.maths.algorithms import interp, solve
from swim_envs.maths.core import (
    clip,
    cos,
    cos_sin,
    exp,
    log,
    loop,
    maximum,
    minimum,
    normal,
    rint,
    round32,
    sin,
    sqrt,
    tanh,
    where,
)
from swim_envs.maths.derived import acos, asin, atan, atan2, floor, sign, tan

__all__ = [
    "Real",
    "acos",
    "asin",
    "atan",
    "atan2",
    "clip",
    "cos",
    "cos_sin",
    "exp",
    "floor",
    "interp",
    "log",
    "loop",
    "maximum",
    "minimum",
    "normal",
    "rint",
    "round32",
    "sign",
    "sin",
    "solve",
    "sqrt",
    "tan",
    "tanh",
    "where",
]

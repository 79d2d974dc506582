"""Control flow, comparisons and the elementary functions from which the others are built."""

import functools
import math
import numbers
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

from swim_envs.compiler import elementary, tracer
from swim_envs.compiler.ir import Op
from swim_envs.compiler.tracer import (
    BoolTracer,
    FloatTracer,
    IndexTracer,
    Real,
    TraceError,
    Tracer,
    emit_float32_rounding,
    emit_pure,
    emit_select,
    get_precision,
    is_tracing,
    is_user_code,
    set_context,
    to_float,
    to_tracer,
)

COS_SIN_OVERRIDES: dict[ModuleType, Callable[[Real], tuple[Real, Real]]] = {}  # By array library.
_MAX_LOOP_COUNT, _MAX_UNROLLED_COUNT = 10**9, 10_000

# Set while a task's equation runs.
normal_sampler: ContextVar[Callable[[], Real] | None] = ContextVar("normal_sampler", default=None)


def get_array_namespace(*values: Real) -> ModuleType:
    """Return NumPy, unless one of `values` is an array of another library."""
    modules = (x.__array_namespace__() for x in values if hasattr(x, "__array_namespace__"))
    return next((module for module in modules if module is not np), np)


def elementwise[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """Extend a function of tracers to NumPy arrays of them, and let NumPy's ufunc call it."""

    @functools.wraps(function)
    def apply(*args: Any, **kwargs: Any) -> Any:
        if is_tracing() and any(isinstance(x, np.ndarray) for x in args):
            return tracer.map_elements(functools.partial(function, **kwargs), *args)
        return function(*args, **kwargs)

    tracer.UFUNC_HANDLERS.setdefault(function.__name__, apply)
    return apply


def dispatch_function(name: str, emit: Callable[..., Real], *arguments: Real) -> Real:
    """Return `emit(*arguments)` while tracing, and otherwise call the array library's `name`.

    A constant is traced too, so that no result depends on the platform's C library.
    """
    if not is_tracing():
        return getattr(get_array_namespace(*arguments), name)(*arguments)
    with set_context(is_user_code, False):  # The approximations rely on fused multiply-adds.
        return emit(*map(to_tracer, arguments))


def loop[Carry](
    times: int,
    body: Callable[[Any, Carry], Carry],
    carry: Carry = (),  # type: ignore[assignment]
) -> Carry:
    """Compute `for index in range(times): carry = body(index, carry)`.

    In a policy the loop is compiled without unrolling, so `body` must have no Python side effects,
    and each index that it computes must stay in range.

    Args:
        times: The iteration count.
        body: Maps the index and the carry to the next carry.
        carry: A number, or nested tuples, lists and dictionaries of numbers.

    Returns:
        The carry after the last iteration.

    Raises:
        TraceError: If `times` is not an integer, or exceeds 10,000 in a task or 10^9 in a policy.
    """
    is_unrolled = normal_sampler.get() is not None or not is_tracing()
    if not isinstance(times, IndexTracer):
        limit = _MAX_UNROLLED_COUNT if is_unrolled and is_tracing() else _MAX_LOOP_COUNT
        if not (isinstance(times, numbers.Integral) and times <= limit):
            raise TraceError(f"times must be an integer of at most {limit:,}, not {times!r}")
        times = int(times)
    if not is_unrolled:
        return tracer.loop(times, body, carry)
    for index in range(times):
        carry = body(index, carry)
    return carry


def normal() -> Real:
    """Return a standard normal sample, for process noise in a task's equations.

    Each call in an equation gives an independent sample, which depends on the episode's seed and
    is constant within a tick. In `Model`, and outside a simulation, it is 0.

    Raises:
        TraceError: If a policy calls it.
    """
    if sampler := normal_sampler.get():
        return sampler()
    if is_tracing():
        raise TraceError(
            "only a task's equations may call maths.normal: policies are deterministic"
        )
    return 0.0


@elementwise
def where(condition: Any, then: Real, otherwise: Real) -> Real:
    """Select a value without branching. Both alternatives are computed.

    Args:
        condition: A comparison, or several combined with `&`, `|` and `~`.
        then: The result where `condition` holds.
        otherwise: The result elsewhere.

    Raises:
        TraceError: If `condition` is a traced number instead of a comparison.
    """
    if isinstance(condition, numbers.Real | np.bool_):
        value = then if condition else otherwise
        # On a Python float, `~` of a later comparison would not be a logical negation.
        return np.float64(value) if is_user_code.get() and type(value) in (int, float) else value
    if isinstance(condition, BoolTracer):
        return emit_select(condition, then, otherwise)
    if isinstance(condition, Tracer):
        bool(condition)  # Raises the TraceError that lists the alternatives.
    return get_array_namespace(condition, then, otherwise).where(condition, then, otherwise)


@elementwise
def minimum(x: Real, limit: Real) -> Real:
    """Return the smaller of `x` and `limit`, or `x` if either is NaN."""
    return where(limit < x, limit, x)


@elementwise
def maximum(x: Real, limit: Real) -> Real:
    """Return the larger of `x` and `limit`, or `x` if either is NaN."""
    return where(x < limit, limit, x)


@elementwise
def clip(x: Real, low: Real, high: Real) -> Real:
    """Return `x` limited to [`low`, `high`]. NaN propagates."""
    return minimum(maximum(x, low), high)


def cos_sin(angle: Real) -> tuple[Real, Real]:
    """Return the cosine and the sine of `angle`, for about the cost of one of them.

    In compiled code, both are NaN if the magnitude of `angle` exceeds 1e12 (in float32, 1e5).
    """
    if is_tracing():
        if isinstance(angle, np.ndarray):
            return tracer.map_elements(cos_sin, angle, output_count=2)
        pair = dispatch_function("", elementary.cos_sin, angle)
        if not is_user_code.get():  # The built-in tasks bound their angles themselves.
            return pair
        is_in_range = abs(angle) <= get_precision().max_angle
        return where(is_in_range, pair[0], math.nan), where(is_in_range, pair[1], math.nan)
    namespace = get_array_namespace(angle)
    if override := COS_SIN_OVERRIDES.get(namespace):
        return override(angle)
    return namespace.cos(angle), namespace.sin(angle)


@elementwise
def cos(angle: Real) -> Real:
    """Return the cosine of `angle`."""
    return cos_sin(angle)[0]


@elementwise
def sin(angle: Real) -> Real:
    """Return the sine of `angle`."""
    return cos_sin(angle)[1]


@elementwise
def sqrt(x: Real) -> Real:
    """Return the square root of `x`, or NaN if `x` is negative."""
    return dispatch_function("sqrt", lambda x: emit_pure(FloatTracer, Op.SQRT, x), x)


@elementwise
def rint(x: Real) -> Real:
    """Return the nearest integer, with ties to even."""
    return dispatch_function("rint", lambda x: emit_pure(FloatTracer, Op.RINT, x), x)


@elementwise
def exp(x: Real) -> Real:
    """Return e to the power `x`."""
    limit = get_precision().max_exp_argument
    return dispatch_function("exp", lambda x: elementary.exp(clip(x, -limit, limit)), x)


@elementwise
def log(x: Real) -> Real:
    """Return the natural logarithm of `x`: -inf at 0, and NaN if `x` is negative."""

    def emit_log(x: FloatTracer) -> Real:
        precision = get_precision()
        is_subnormal = x < 2.0 ** (1 - precision.exponent_bias)
        scaled_log = elementary.log(where(is_subnormal, x * 2.0**64, x), precision.log_term_count)
        value = scaled_log - where(is_subnormal, 64 * math.log(2), 0.0)
        special_value = where(x >= 0, where(x < 1, -math.inf, math.inf), math.nan)
        return where((x > 0) & (x < math.inf), value, special_value)

    return dispatch_function("log", emit_log, x)


@elementwise
def tanh(x: Real) -> Real:
    """Return the hyperbolic tangent of `x`."""
    return dispatch_function("tanh", lambda x: elementary.tanh(clip(x, -20.0, 20.0)), x)


@elementwise
def round32(x: Real) -> Real:
    """Return the float32 value nearest to `x`, in the precision of `x`."""
    if isinstance(x, Tracer):
        return emit_float32_rounding(to_float(x))
    if isinstance(x, numbers.Real):
        with np.errstate(over="ignore"):
            return np.float64(np.float32(x)) if is_user_code.get() else float(np.float32(x))
    return x.astype("float32").astype(x.dtype)

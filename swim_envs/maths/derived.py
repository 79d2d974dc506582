"""Inverse trigonometric functions, rounding, and the operators `%`, `//` and `**`."""

import math

from swim_envs.compiler import elementary
from swim_envs.compiler.elementary import attach_derivatives
from swim_envs.compiler.tracer import Real, get_precision, is_tracing, prevent_fma
from swim_envs.maths.core import (
    cos_sin,
    dispatch_function,
    elementwise,
    exp,
    get_array_namespace,
    log,
    rint,
    sqrt,
    where,
)


@elementwise
def tan(angle: Real) -> Real:
    """Return the tangent of `angle`, which has the range of `cos_sin`."""
    if not is_tracing():
        return get_array_namespace(angle).tan(angle)
    cos, sin = cos_sin(angle)
    return sin / cos


@elementwise
def atan2(y: Real, x: Real) -> Real:
    """Return the angle of the point (x, y), from -pi to pi."""
    return dispatch_function("atan2", elementary.atan2, y, x)


@elementwise
def atan(x: Real) -> Real:
    """Return the inverse tangent of `x`, from -pi / 2 to pi / 2."""
    return atan2(x, 1.0)


@elementwise
def asin(x: Real) -> Real:
    """Return the inverse sine of `x`, from -pi / 2 to pi / 2, or NaN if |x| > 1."""
    return dispatch_function("asin", lambda x: atan2(x, sqrt((1 - x) * (1 + x))), x)


@elementwise
def acos(x: Real) -> Real:
    """Return the inverse cosine of `x`, from 0 to pi, or NaN if |x| > 1."""
    return dispatch_function("acos", lambda x: atan2(sqrt((1 - x) * (1 + x)), x), x)


@elementwise
def sign(x: Real) -> Real:
    """Return -1, 0 or 1. NaN propagates."""

    def emit_sign(x: Real) -> Real:
        return where(x > 0, 1.0, where(x < 0, -1.0, where(x >= 0, 0.0, math.nan)))

    return dispatch_function("sign", emit_sign, x)


@elementwise
def floor(x: Real) -> Real:
    """Return the largest integer that is at most `x`, as a float."""
    return dispatch_function("floor", lambda x: where(rint(x) > x, rint(x) - 1, rint(x)), x)


def divide_with_remainder(dividend: Real, divisor: Real) -> tuple[Real, Real]:
    """Trace Python's `divmod`. Both results are NaN if the quotient is too large to be exact."""

    def emit_divmod(a: Real, b: Real) -> tuple[Real, Real]:
        def compute_remainder(quotient: Real) -> Real:
            return where(abs(quotient) <= 0, a, -quotient * b + a)  # 0 times an infinite b is NaN.

        quotient = floor(a / b)
        is_rounded_up = compute_remainder(quotient) * sign(b) < 0
        quotient = where(is_rounded_up, quotient - 1, quotient)
        is_exact = abs(quotient) < 2.0 ** (get_precision().fraction_bit_count + 1)
        quotient = where(is_exact, quotient, math.nan)
        return quotient, compute_remainder(quotient)

    return dispatch_function("divmod", emit_divmod, dividend, divisor)


def raise_to_power(base: Real, exponent: Real) -> Real:
    """Trace `base ** exponent`. The relative error grows with |exponent * log(base)|."""

    def compute_power(x: Real, y: Real) -> Real:
        is_one = (abs(y) <= 0) | (abs(abs(x) - 1) <= 0)
        magnitude = where(is_one, 1.0, exp(prevent_fma(y * log(abs(x)))))
        is_integer = (rint(y) <= y) & (rint(y) >= y)
        is_odd = is_integer & (abs(rint(0.5 * y) - prevent_fma(0.5 * y)) > 0)
        is_complex = (x < 0) & (x > -math.inf) & ~is_integer
        return where(is_complex, math.nan, where((x < 0) & is_odd, -magnitude, magnitude))

    def emit_power(x: Real, y: Real) -> Real:
        power = compute_power(x, y)
        by_base = where(abs(y) <= 0, 0.0, y * compute_power(x, y - 1))
        by_exponent = where(abs(power) <= 0, 0.0, power * log(x))
        return attach_derivatives(power, (x, by_base), (y, by_exponent))

    return dispatch_function("pow", emit_power, base, exponent)

"""Sines, arctangents, exponentials and logarithms, from arithmetic and bit operations.

The C library's functions do not vectorize, and their last bit differs between platforms.
"""

import math
from collections.abc import Sequence

import numpy as np

from swim_envs.compiler.ir import Op
from swim_envs.compiler.precision import FLOAT64
from swim_envs.compiler.tracer import (
    BitsTracer,
    BoolTracer,
    FloatTracer,
    Real,
    active_trace,
    emit_pure,
    emit_select,
    get_precision,
    prevent_fma,
    run_if_any_lane,
)

type CosSinPairs = tuple[tuple[Real, Real], ...]  # One (cosine, sine) pair for each of some angles.

_LN2 = 0.6931471805599453
_MAX_SMALL_ANGLE = 0.25  # rad


def emit_bit_op(op: Op, left: FloatTracer | BitsTracer, right: Real) -> BitsTracer:
    """Apply `op` to two bit patterns. A float stands for its bits; `right` may be an integer."""
    left, right = (
        emit_pure(BitsTracer, Op.TO_BITS, x) if isinstance(x, FloatTracer) else x
        for x in (left, right)
    )
    return emit_pure(BitsTracer, op, left, np.uint64(right) if isinstance(right, int) else right)


def from_bits(bits: BitsTracer) -> FloatTracer:
    return emit_pure(FloatTracer, Op.FROM_BITS, bits)


def attach_derivatives(value: Real, *pairs: tuple[Real, Real]) -> Real:
    """Return `value`, with a stated partial derivative for each (source, derivative) pair."""
    (source, derivative), *other_pairs = pairs
    value = emit_pure(FloatTracer, Op.CUSTOM_JVP, value, source, derivative)
    for pair in other_pairs:
        value = value + emit_pure(FloatTracer, Op.CUSTOM_JVP, -0.0, *pair)
    return value


def _evaluate_polynomial(coefficients: Sequence[float], z: Real) -> Real:
    """Horner's rule, with the highest power first."""
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * z + coefficient
    return value


def approximate_cos_sin(angle: Real, polynomials: Sequence[Sequence[float]]) -> tuple[Real, Real]:
    """Return the cosine and sine of an angle within the range of `polynomials`."""
    z = prevent_fma(angle * angle)
    cos = z * _evaluate_polynomial(polynomials[0], z) + 1
    return cos, angle * z * _evaluate_polynomial(polynomials[1], z) + angle


def cos_sin(angle: FloatTracer) -> tuple[Real, Real]:
    """Return the cosine and sine, within 4 ulp of 1 up to `Precision.max_angle`."""
    if cached_pair := active_trace.get().open_blocks[-1].cse_table.get(("cos_sin", angle.name)):
        return cached_pair
    precision = get_precision()
    quadrant = angle * (2 / math.pi) + precision.rounding_offset
    quarter_turns = quadrant - precision.rounding_offset
    remainder = quarter_turns * (-math.pi / 2) + angle
    remainder = quarter_turns * -precision.half_pi_remainder + remainder
    cos, sin = approximate_cos_sin(remainder, precision.quarter_pi_polynomials)
    sign_index = precision.bit_count - 1
    is_odd = emit_pure(BoolTracer, Op.SIGN_BIT, emit_bit_op(Op.BITS_SHL, quadrant, sign_index))
    sign = emit_bit_op(Op.BITS_SHL, quadrant, sign_index - 1)
    sign = emit_bit_op(Op.BITS_AND, sign, 2**sign_index)
    swapped = emit_select(is_odd, -sin, cos), emit_select(is_odd, cos, sin)
    cos, sin = (from_bits(emit_bit_op(Op.BITS_XOR, x, sign)) for x in swapped)
    return attach_derivatives(cos, (angle, -sin)), attach_derivatives(sin, (angle, cos))


def reduce_angle(angle: Real) -> Real:
    """In float32, remove whole multiples of four turns, which would cost an angle its resolution.

    In float64 the angle is unchanged, since no episode is long enough for that to matter.
    """
    if (precision := get_precision()) is FLOAT64:
        return angle
    period_count = angle * (1 / (8 * math.pi)) + precision.rounding_offset
    return (period_count - precision.rounding_offset) * (-8 * math.pi) + angle


def cache_cos_sin(angles: Sequence[FloatTracer], pairs: CosSinPairs) -> None:
    """Make later `cos_sin` calls on `angles`, in the current block, return `pairs`."""
    for angle, pair in zip(angles, pairs, strict=True):
        active_trace.get().open_blocks[-1].cse_table["cos_sin", angle.name] = pair


def rotate_cos_sin(
    pairs: CosSinPairs, old_angles: Sequence[Real], new_angles: Sequence[Real]
) -> CosSinPairs:
    """Update the `pairs` of `old_angles` to `new_angles` by the angle-addition formulas.

    The float64 error is below 4e-13, at half the cost. Large changes fall back to `cos_sin`.
    """
    polynomials = get_precision().small_angle_polynomials
    changes = [new - old for new, old in zip(new_angles, old_angles, strict=True)]
    is_large = sum(prevent_fma(change * change) for change in changes) > _MAX_SMALL_ANGLE**2

    def recompute_large(rotated: CosSinPairs) -> CosSinPairs:
        return tuple(
            (emit_select(is_large, exact_cos, cos), emit_select(is_large, exact_sin, sin))
            for (exact_cos, exact_sin), (cos, sin) in zip(
                map(cos_sin, new_angles), rotated, strict=True
            )
        )

    rotations = [approximate_cos_sin(change, polynomials) for change in changes]
    rotated = tuple(
        (cos * c - sin * s, sin * c + cos * s)
        for (cos, sin), (c, s) in zip(pairs, rotations, strict=True)
    )
    return run_if_any_lane(is_large, recompute_large, rotated)


def atan2(y: Real, x: Real) -> Real:
    """Return the angle of (x, y), with the C library's results for zeros and infinities."""
    precision, is_steep = get_precision(), abs(y) > abs(x)
    low, high = emit_select(is_steep, abs(x), abs(y)), emit_select(is_steep, abs(y), abs(x))
    ratio = emit_select((low <= 0) & (high <= 0), 0.0, low / high)
    ratio = emit_select((low >= math.inf) & (high >= math.inf), 1.0, ratio)
    is_reduced = ratio > math.sqrt(2) - 1  # tan(pi / 8)
    r = emit_select(is_reduced, (ratio - 1) / (ratio + 1), ratio)
    z = prevent_fma(r * r)
    angle = r * z * _evaluate_polynomial(precision.atan_polynomial, z) + r
    angle = emit_select(is_reduced, angle + math.pi / 4, angle)
    angle = emit_select(is_steep, math.pi / 2 - angle, angle)
    is_left = emit_pure(BoolTracer, Op.SIGN_BIT, emit_pure(BitsTracer, Op.TO_BITS, x))
    sign = emit_bit_op(Op.BITS_AND, y, 2 ** (precision.bit_count - 1))
    angle = from_bits(emit_bit_op(Op.BITS_XOR, emit_select(is_left, math.pi - angle, angle), sign))
    squared_radius = x * x + y * y
    return attach_derivatives(angle, (y, x / squared_radius), (x, -y / squared_radius))


def exp(x: Real) -> Real:
    """Return e^x, up to `Precision.max_exp_argument`. It under- and overflows as in IEEE 754."""
    precision = get_precision()
    exponent = x * (1 / _LN2) + precision.rounding_offset - precision.rounding_offset
    remainder = exponent * -precision.ln2_remainder + (exponent * -_LN2 + x)
    coefficients = [1 / math.factorial(n) for n in reversed(range(precision.exp_term_count))]
    series = _evaluate_polynomial(coefficients, remainder)
    # 2^exponent may not be representable, so it is applied in two halves.
    half = emit_pure(FloatTracer, Op.RINT, exponent * 0.5)
    value = prevent_fma(
        series * _compute_power_of_two(half) * _compute_power_of_two(exponent - half)
    )
    return attach_derivatives(value, (x, value))


def _compute_power_of_two(exponent: Real) -> Real:
    precision = get_precision()
    biased_exponent = exponent + (precision.rounding_offset + precision.exponent_bias)
    return from_bits(emit_bit_op(Op.BITS_SHL, biased_exponent, precision.fraction_bit_count))


def tanh(x: Real) -> Real:
    """Return the hyperbolic tangent, for x from -40 to 40."""
    # Near zero the exponential form cancels, so a Pade approximant replaces it.
    z = prevent_fma(x * x)
    is_small = z < 0.0625
    numerator = x * _evaluate_polynomial((1, 378, 17325, 135135), z)
    denominator = _evaluate_polynomial((28, 3150, 62370, 135135), z)
    growth = exp(2 * x)
    numerator = emit_select(is_small, numerator, growth - 1)
    return numerator / emit_select(is_small, denominator, growth + 1)


def log(x: Real, term_count: int, scale: float = 1) -> Real:
    """Return `scale` ln(x), for positive normal x.

    With x = m 2^k and m in [sqrt(1/2), sqrt(2)), ln(x) = k ln(2) + 2 artanh((m - 1) / (m + 1)).
    """
    precision = get_precision()
    fraction_bit_count, encode_bits = precision.fraction_bit_count, precision.encode_bits
    sqrt_half_bits, integer_offset = encode_bits(math.sqrt(0.5)), 2.0**fraction_bit_count
    shifted = emit_bit_op(Op.BITS_ADD, x, encode_bits(1.0) - sqrt_half_bits)
    fraction = emit_bit_op(Op.BITS_AND, shifted, 2**fraction_bit_count - 1)
    m = from_bits(emit_bit_op(Op.BITS_ADD, fraction, sqrt_half_bits))
    biased_exponent = emit_bit_op(Op.BITS_SHR, shifted, fraction_bit_count)
    k = from_bits(emit_bit_op(Op.BITS_OR, biased_exponent, encode_bits(integer_offset)))
    k = k - (integer_offset + precision.exponent_bias)
    s = (m - 1) / (m + 1)
    coefficients = [2 * scale / (2 * n + 1) for n in reversed(range(term_count))]
    series = _evaluate_polynomial(coefficients, prevent_fma(s * s))
    return attach_derivatives(k * (scale * _LN2) + s * series, (x, scale / x))

"""Random samples from a counter-based generator, which needs no state in a kernel."""

import math

from swim_envs.compiler.elementary import approximate_cos_sin, emit_bit_op, from_bits, log
from swim_envs.compiler.ir import Op
from swim_envs.compiler.precision import FLOAT64
from swim_envs.compiler.tracer import BitsTracer, FloatTracer, Real, emit_pure, get_precision

_GOLDEN_RATIO_64, _GOLDEN_RATIO_32 = 0x9E3779B97F4A7C15, 0x9E3779B9
# The (shift, multiplier) rounds of SplitMix64 (Steele, Lea and Flood, 2014), and those of
# C. Wellons's lowbias32.
_ROUNDS_64 = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)
_ROUNDS_32 = (16, 0x7FEB352D), (15, 0x846CA68B)
# As in `Precision`, for |r| <= pi / 2. The error of 1e-5 suffices for noise.
_HALF_PI_POLYNOMIALS = (
    (-0.001275752, 0.041507067, -0.499935631),
    (-0.000184923, 0.008312366, -0.166656811),
)


def sample_normal_pair(key: Real, counter: Real, stream: int = 0) -> tuple[Real, Real]:
    """Return two independent standard normal samples, by the Box-Muller transform.

    Args:
        key: A random float whose bits identify the episode.
        counter: A non-negative integer, as a float.
        stream: Selects one of 4,096 independent sequences.
    """
    precision = get_precision()
    radius_uniform, angle_uniform, sign_source = _generate_bits(key, counter, stream)
    radius = emit_pure(FloatTracer, Op.SQRT, log(2 - radius_uniform, term_count=3, scale=-2))
    sign = emit_bit_op(Op.BITS_AND, sign_source, 2 ** (precision.bit_count - 1))
    radius = from_bits(emit_bit_op(Op.BITS_XOR, radius, sign))
    cos, sin = approximate_cos_sin(angle_uniform * math.pi - 1.5 * math.pi, _HALF_PI_POLYNOMIALS)
    return radius * cos, radius * sin


def sample_uniform_pair(key: Real, counter: Real, stream: int) -> tuple[Real, Real]:
    """Return two samples from [0, 1). The arguments are those of `sample_normal_pair`."""
    first, second, _ = _generate_bits(key, counter, stream)
    return first - 1, second - 1


def _generate_bits(key: Real, counter: Real, stream: int) -> tuple[Real, Real, BitsTracer]:
    """Return two uniform samples in [1, 2), and a pattern whose highest bit is random."""
    generate = _generate_bits_64 if get_precision() is FLOAT64 else _generate_bits_32
    return generate(key, counter, stream)


def _generate_bits_64(key: Real, counter: Real, stream: int) -> tuple[Real, Real, BitsTracer]:
    bits = emit_bit_op(Op.BITS_MUL, counter + 2.0**52, 4096 * _GOLDEN_RATIO_64 % 2**64)
    bits = emit_bit_op(Op.BITS_ADD, bits, key)
    bits = _mix_bits(emit_bit_op(Op.BITS_ADD, bits, stream * _GOLDEN_RATIO_64 % 2**64), _ROUNDS_64)
    low_bits = emit_bit_op(Op.BITS_AND, emit_bit_op(Op.BITS_SHL, bits, 19), 2**52 - 1)
    high, low = _to_uniform(emit_bit_op(Op.BITS_SHR, bits, 12)), _to_uniform(low_bits)
    return high, low, emit_bit_op(Op.BITS_SHL, bits, 30)


def _generate_bits_32(key: Real, counter: Real, stream: int) -> tuple[Real, Real, BitsTracer]:
    """The key is not an offset here: episodes would overlap in one 32-bit sequence."""
    stream_key = emit_bit_op(Op.BITS_ADD, key, stream * _GOLDEN_RATIO_32 % 2**32)
    bits = emit_bit_op(Op.BITS_MUL, counter + 2.0**23, _GOLDEN_RATIO_32)
    bits = _mix_bits(emit_bit_op(Op.BITS_XOR, bits, _mix_bits(stream_key, _ROUNDS_32)), _ROUNDS_32)
    more_bits = _mix_bits(bits, _ROUNDS_32[:1])
    high, low = (_to_uniform(emit_bit_op(Op.BITS_SHR, x, 9)) for x in (bits, more_bits))
    return high, low, emit_bit_op(Op.BITS_SHL, bits, 23)


def _mix_bits(bits: BitsTracer, rounds: tuple[tuple[int, int], ...]) -> BitsTracer:
    for shift, multiplier in rounds:
        bits = emit_bit_op(Op.BITS_XOR, bits, emit_bit_op(Op.BITS_SHR, bits, shift))
        bits = emit_bit_op(Op.BITS_MUL, bits, multiplier)
    return bits


def _to_uniform(fraction: BitsTracer) -> FloatTracer:
    return from_bits(emit_bit_op(Op.BITS_OR, fraction, get_precision().encode_bits(1.0)))

"""The floating-point formats in which a kernel can compute."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

type Polynomial = tuple[float, ...]  # Coefficients, with the highest power first.


@dataclass(frozen=True, kw_only=True)
class Precision:
    """An IEEE 754 binary format, with approximations that match its accuracy.

    The polynomial pairs are minimax or Chebyshev fits in z = r^2 to (cos(r) - 1) / z and to
    (sin(r) / r - 1) / z.

    Attributes:
        dtype: The NumPy name of the format.
        bit_count: The width of a value.
        fraction_bit_count: The stored bits of the significand.
        quarter_pi_polynomials: For |r| <= pi / 4.
        small_angle_polynomials: For |r| <= 0.25.
        atan_polynomial: A fit in z to (atan(r) / r - 1) / z, for |r| <= tan(pi / 8).
        half_pi_remainder: pi / 2, minus its nearest value in this format.
        ln2_remainder: The same for ln(2).
        exp_term_count: Taylor terms of the exponential.
        log_term_count: Series terms of the logarithm.
        max_angle: The largest argument of a sine or cosine (rad).
        max_exp_argument: Beyond this magnitude, the exponential is 0 or infinite.
    """

    dtype: str
    bit_count: int
    fraction_bit_count: int
    quarter_pi_polynomials: tuple[Polynomial, Polynomial]
    small_angle_polynomials: tuple[Polynomial, Polynomial]
    atan_polynomial: Polynomial
    half_pi_remainder: float
    ln2_remainder: float
    exp_term_count: int
    log_term_count: int
    max_angle: float
    max_exp_argument: float

    @property
    def exponent_bias(self) -> int:
        return 2 ** (self.bit_count - self.fraction_bit_count - 2) - 1

    @property
    def rounding_offset(self) -> float:
        """Adding this rounds a float to an integer, which is left in the low fraction bits."""
        return 1.5 * 2.0**self.fraction_bit_count

    def round_value(self, value: float) -> float:
        """Return the nearest value in this format."""
        with np.errstate(over="ignore"):
            return float(np.array(value).astype(self.dtype))

    def encode_bits(self, value: float) -> int:
        """Return the bit pattern of the nearest value in this format."""
        return int(np.array(value, self.dtype).view(f"uint{self.bit_count}"))


# fmt: off
FLOAT64 = Precision(
    dtype="float64",
    bit_count=64,
    fraction_bit_count=52,
    quarter_pi_polynomials=(
        (2.0665084193224383e-09, -2.7555849667039985e-07, 2.4801582595279208e-05,
         -0.0013888888882073777, 0.04166666666663057, -0.49999999999999967),
        (1.5917848524808262e-10, -2.5051127944014188e-08, 2.755731608381636e-06,
         -0.00019841269836722418, 0.008333333333330925, -0.16666666666666666),
    ),
    small_angle_polynomials=(
        (2.4767163069661614e-05, -0.0013888875444629403, 0.04166666664986268, -0.4999999999999672),
        (-0.0001981545136160123, 0.00833332728322554, -0.16666666664566002),
    ),
    atan_polynomial=(
        -0.01917688711906226, 0.03923165829558719, -0.0508544973794026, 0.0585814891280221,
        -0.06664511447381948, 0.07692183190826087, -0.09090904578123903, 0.11111111015256361,
        -0.14285714284666542, 0.1999999999999552, -0.3333333333333333,
    ),
    half_pi_remainder=6.123233995736766e-17,
    ln2_remainder=2.3190468138462996e-17,
    exp_term_count=14,
    log_term_count=11,
    max_angle=1e12,
    max_exp_argument=1400.0,
)
FLOAT32 = Precision(
    dtype="float32",
    bit_count=32,
    fraction_bit_count=23,
    quarter_pi_polynomials=(
        (-0.00135978226, 0.0416562945, -0.499998948),
        (-0.000194956357, 0.00833197866, -0.166666507),
    ),
    small_angle_polynomials=((0.0415459627, -0.499997667), (0.00831489141, -0.166666268)),
    atan_polynomial=(0.0852049204, -0.140241428, 0.199912377, -0.333332866),
    half_pi_remainder=-4.371139000186243e-08,
    ln2_remainder=-1.904654323148236e-09,
    exp_term_count=8,
    log_term_count=5,
    max_angle=1e5,
    max_exp_argument=170.0,
)
# fmt: on
PRECISIONS = {precision.dtype: precision for precision in (FLOAT64, FLOAT32)}


def infer_precision(dtypes: Iterable[str]) -> Precision:
    """Return the precision of a kernel: that of its widest floating-point argument."""
    return FLOAT32 if set(dtypes) & set(PRECISIONS) == {"float32"} else FLOAT64

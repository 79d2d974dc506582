"""The JAX baseline: both tasks and both policies at default parameters, with `jit` and `scan`."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from timing import SWIMMER

jax.config.update("jax_enable_x64", True)  # The dtype of the parameters then sets the precision.


def _approximate_sin(angle, shift):
    """Return sin(angle + shift * pi) to float32 precision. Unlike `jnp.sin`, it vectorizes."""
    half_period_count = jnp.round(angle / jnp.pi + shift)
    r = angle - (half_period_count - shift) * jnp.pi
    z = r * r
    series = r + r * z * (-0.16666657 + z * (0.0083330173 + z * (-1.9806615e-4 + z * 2.6000548e-6)))
    return jnp.where(half_period_count.astype(jnp.int32) & 1, -series, series)


POLYNOMIAL_COS_SIN = (
    functools.partial(_approximate_sin, shift=0.5),
    functools.partial(_approximate_sin, shift=0.0),
)


def integrate_rk4(compute_derivative, state, torque):
    def extrapolate_state(derivative, h):
        return [x + h * k for x, k in zip(state, derivative, strict=True)]

    k1 = compute_derivative(state, torque)
    k2 = compute_derivative(extrapolate_state(k1, 0.005), torque)
    k3 = compute_derivative(extrapolate_state(k2, 0.005), torque)
    k4 = compute_derivative(extrapolate_state(k3, 0.01), torque)
    return extrapolate_state(
        [a + 2 * (b + c) + d for a, b, c, d in zip(k1, k2, k3, k4, strict=True)], 0.01 / 6
    )


def compute_swimmer_derivative(cos, sin, state, torque):
    """Return the time derivative of `state`, with the equations and symbols of swimmer_simd.c."""
    _, _, a0, a1, a2, vx, vy, w0, w1, w2 = state
    (u1, u2), kn, kt = torque, 7.5, 0.3
    s0, c0, s1, c1, s2, c2 = sin(a0), cos(a0), sin(a1), cos(a1), sin(a2), cos(a2)
    c01, s01 = c0 * c1 + s0 * s1, s0 * c1 - c0 * s1
    c02, s02 = c0 * c2 + s0 * s2, s0 * c2 - c0 * s2
    c12, s12 = c1 * c2 + s1 * s2, s1 * c2 - c1 * s2
    f0 = -kn * (vy * c0 - vx * s0 - w0 / 3 - w1 * c01 / 2 - w2 * c02 / 6)
    f1 = -kn * (vy * c1 - vx * s1 + (w0 * c01 - w2 * c12) / 6)
    f2 = -kn * (vy * c2 - vx * s2 + w0 * c02 / 6 + w1 * c12 / 2 + w2 / 3)
    g0 = -kt * (vx * c0 + vy * s0 - w1 * s01 / 2 - w2 * s02 / 6)
    g1 = -kt * (vx * c1 + vy * s1 - (w0 * s01 + w2 * s12) / 6)
    g2 = -kt * (vx * c2 + vy * s2 - w0 * s02 / 6 - w1 * s12 / 2)
    q0 = -f0 / 3 + (f1 * c01 + f2 * c02 - g1 * s01 - g2 * s02) / 6 - kn / 12 * w0 - u1
    q1 = (f2 * c12 - f0 * c01 - g2 * s12 - g0 * s01) / 2 - kn / 12 * w1 + u1 - u2
    q2 = f2 / 3 - (f0 * c02 + f1 * c12 + g0 * s02 + g1 * s12) / 6 - kn / 12 * w2 + u2
    q0 -= s01 * w1 * w1 / 4 + s02 * w2 * w2 / 12
    q1 += (s01 * w0 * w0 - s12 * w2 * w2) / 4
    q2 += s02 * w0 * w0 / 12 + s12 * w1 * w1 / 4
    a, b, c, d, e, f = 0.25, c01 / 4, c02 / 12, 7 / 12, c12 / 4, 0.25
    m00, m01, m02 = d * f - e * e, c * e - b * f, b * e - c * d
    m11, m12, m22 = a * f - c * c, b * c - a * e, a * d - b * b
    r = 1 / (a * m00 + b * m01 + c * m02)
    ax = (g0 * c0 + g1 * c1 + g2 * c2 - f0 * s0 - f1 * s1 - f2 * s2) / 3
    ay = (f0 * c0 + f1 * c1 + f2 * c2 + g0 * s0 + g1 * s1 + g2 * s2) / 3
    rows = (m00, m01, m02), (m01, m11, m12), (m02, m12, m22)
    return [vx, vy, w0, w1, w2, ax, ay, *((x * q0 + y * q1 + z * q2) * r for x, y, z in rows)]


def compute_pendulum_derivative(cos, sin, state, torque):
    theta1, theta2, omega1, omega2 = state
    mass12, centripetal_term = 0.5 * cos(theta2), 0.5 * sin(theta2)
    inner_torque = (
        centripetal_term * (omega1 + omega2) ** 2 + 14.715 * sin(theta1) + torque[0] - torque[1]
    )
    outer_torque = -centripetal_term * omega1**2 + 4.905 * sin(theta1 + theta2) + torque[1]
    r = 1 / (4 / 9 - mass12**2)
    alpha1 = (inner_torque / 3 - mass12 * outer_torque) * r
    return [omega1, omega2, alpha1, (4 / 3 * outer_torque - mass12 * inner_torque) * r - alpha1]


def compute_swimmer_return(parameters, cos, sin, is_packed, unroll=1):
    w11, w12, w21, w22, omega2, omega1, phi1, phi2, amplitude1, amplitude2 = parameters

    def take_step(carry, _):
        *state, p1, p2, r1, r2, episode_return = carry
        dp1 = 2 * jnp.pi * omega1 + w11 * r1 * math.sin(-3.7089) + w12 * r2 * sin(p2 - p1 - 5.8108)
        dp2 = 2 * jnp.pi * omega2 + w22 * r2 * math.sin(-3.3912) + w21 * r1 * sin(p1 - p2 - 4.4158)
        dr1, dr2 = 2.2955 * (amplitude1 - r1), 2.2906 * (amplitude2 - r2)
        torque = []
        for j, (p, r, dp, dr) in enumerate([(p1, r1, dp1, dr1), (p2, r2, dp2, dr2)]):
            error = r * sin(p) - state[3 + j] + state[2 + j]
            velocity_error = dr * sin(p) + r * cos(p) * dp - state[8 + j] + state[7 + j]
            torque.append(jnp.clip(2 * error + 0.3 * velocity_error, -5, 5))
        state = integrate_rk4(
            functools.partial(compute_swimmer_derivative, cos, sin), state, torque
        )
        episode_return += 0.01 * (state[5] - 1e-4 * (torque[0] ** 2 + torque[1] ** 2))
        oscillators = p1 + 0.01 * dp1, p2 + 0.01 * dp2, r1 + 0.01 * dr1, r2 + 0.01 * dr2
        return _pack_carry([*state, *oscillators, episode_return], is_packed), None

    zero = jnp.zeros_like(parameters[0])
    initial_carry = _pack_carry([*[zero] * 10, phi1, phi2, zero, zero, zero], is_packed)
    return jax.lax.scan(take_step, initial_carry, length=1000, unroll=unroll)[0][-1]


def compute_pendulum_return(weights, cos, sin, is_packed, unroll=1):
    """Run a `RecurrentNet` on the default observation. `len(weights)` determines its size."""
    node_count = next(n for n in range(2, 100) if n * (8 + n) == len(weights))
    matrix = weights.reshape(node_count, 8 + node_count, *weights.shape[1:])

    def take_step(carry, tick):
        (theta1, theta2, omega1, omega2, episode_return), activations = carry
        observation = [cos(theta1), sin(theta1), cos(theta2), sin(theta2), omega1 / 10, omega2 / 10]
        inputs = jnp.stack([*observation, zero + jnp.minimum(tick / 500, 1), zero + 1])
        sums = (matrix * jnp.concatenate([inputs, activations])).sum(axis=1)
        activations = sums / (1 + jnp.abs(sums))
        state = integrate_rk4(
            functools.partial(compute_pendulum_derivative, cos, sin),
            [theta1, theta2, omega1, omega2],
            10 * activations[:2],
        )
        episode_return -= (tick >= 499) * (cos(state[0]) + cos(state[1]) - 2) ** 2
        omegas = (jnp.clip(omega, -40, 40) for omega in state[2:])
        return (_pack_carry([*state[:2], *omegas, episode_return], is_packed), activations), None

    zero = jnp.zeros_like(weights[0])
    initial_carry = (
        _pack_carry([zero + jnp.pi, *[zero] * 4], is_packed),
        jnp.stack([zero] * node_count),
    )
    ticks = jnp.arange(800, dtype=weights.dtype)
    return jax.lax.scan(take_step, initial_carry, ticks, unroll=unroll)[0][0][-1]


def _pack_carry(values, is_packed):
    """Stack `values` if `is_packed`. Which form XLA runs faster depends on the case."""
    return jnp.stack(values) if is_packed else values


def iterate_variants(env_id, dtypes=("float32", "float64")):
    """Yield (dtype, function) for each population evaluator that is the fastest in some case."""
    compute_return = compute_swimmer_return if env_id == SWIMMER else compute_pendulum_return
    for dtype, is_packed in itertools.product(dtypes, (False, True)):
        for cos, sin in [(jnp.cos, jnp.sin), POLYNOMIAL_COS_SIN][: 1 + (dtype == "float32")]:
            evaluate = functools.partial(compute_return, cos=cos, sin=sin, is_packed=is_packed)
            yield dtype, jax.jit(lambda parameters, evaluate=evaluate: evaluate(parameters.T))
            if jax.default_backend() == "cpu":  # Small blocks of episodes stay in the cache.
                for block_size in (1, 16, 64) if (cos, sin) == POLYNOMIAL_COS_SIN else (1,):
                    evaluate_blocks = functools.partial(_evaluate_in_blocks, evaluate, block_size)
                    yield dtype, jax.jit(evaluate_blocks)
            else:  # Unrolling saves kernel launches.
                unrolled = functools.partial(evaluate, unroll=4)
                yield dtype, jax.jit(lambda parameters, evaluate=unrolled: evaluate(parameters.T))


def _evaluate_in_blocks(evaluate, block_size, parameters):
    if block_size == 1 or len(parameters) % block_size:
        return jax.lax.map(evaluate, parameters)
    blocks = parameters.reshape(-1, block_size, parameters.shape[1]).swapaxes(1, 2)
    return jax.lax.map(evaluate, blocks).ravel()

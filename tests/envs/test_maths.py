"""The derived functions of `maths` and the NumPy functions on tracers, compared with NumPy."""

import itertools
import operator

import gymnasium as gym
import numpy as np
import pytest
from helpers import PENDULUM, register_task
from hypothesis import given
from hypothesis import strategies as st
from test_compiler import compile_function

import swim_envs
from swim_envs import maths
from swim_envs.compiler import autodiff
from swim_envs.compiler.tracer import TraceError

RNG = np.random.default_rng(0)
SPECIAL_VALUES = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e-30, -1e-30, np.inf, -np.inf, np.nan]
VALUES = np.r_[SPECIAL_VALUES, RNG.uniform(-1, 1, 300), RNG.normal(0, 9, 300)]
PAIRS = np.r_[list(itertools.product(SPECIAL_VALUES, repeat=2)), RNG.normal(0, 4, (2000, 2))].T
TABLE = [-2.0, -0.5, 0.0, 1.0, 4.0], [1.0, 3.0, -1.0, -1.0, 7.0]
TOLERANCES = {"float64": 1e-14, "float32": 5e-6}
UNARY_CASES = {
    "tan": (maths.tan, np.tan),
    "asin": (maths.asin, np.arcsin),
    "acos": (maths.acos, np.arccos),
    "atan": (maths.atan, np.arctan),
    "sign": (maths.sign, np.sign),
    "floor": (maths.floor, np.floor),
    "interp": (lambda x: maths.interp(x, *TABLE), lambda x: np.interp(x, *TABLE)),
    "power": (lambda x: x**1.5,) * 2,
    "exponential": (lambda x: 2**x,) * 2,
    "modulo": (lambda x: x % 0.75,) * 2,
    "clip": (lambda x: np.clip(x, -1, 2),) * 2,
    "where": (lambda x: np.where(np.logical_and(x > 0, x < 1), x, -x),) * 2,
    **{f.__name__: (f, f) for f in (np.ceil, np.deg2rad, np.degrees)},
}
BINARY_CASES = {
    "atan2": (maths.atan2, np.arctan2),
    "remainder": (operator.mod, np.remainder),
    "power": (operator.pow, np.power),
}


def assert_matches_numpy(function, reference, columns, dtype):
    columns = np.array(columns, dtype)
    with np.errstate(all="ignore"):
        expected = reference(*columns.astype(float)).astype(dtype)
        np.testing.assert_allclose(function(*columns.astype(float)).astype(dtype), expected, 1e-14)
    for traced in (function, reference):
        actual = compile_function(traced, len(columns), dtype=dtype)(*columns)
        np.testing.assert_allclose(actual, expected, TOLERANCES[dtype], 0.1 * TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", UNARY_CASES)
def test_a_unary_function_matches_numpy(name, dtype):
    assert_matches_numpy(*UNARY_CASES[name], [VALUES], dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", BINARY_CASES)
def test_a_binary_function_matches_numpy(name, dtype):
    columns = PAIRS
    if name == "remainder":  # A huge quotient gives NaN.
        columns = PAIRS[:, abs(PAIRS[1]) != 1e-30]
    if name == "power":  # The sign of a zero base is ignored.
        columns = PAIRS[:, ~((PAIRS[0] == 0) & np.signbit(PAIRS[0]))]
    assert_matches_numpy(*BINARY_CASES[name], columns, dtype)


@given(st.floats(-1e9, 1e9), st.floats(1e-5, 1e9), st.sampled_from([-1, 1]))
def test_modulo_and_floor_division_equal_pythons(dividend, divisor, sign):
    actual = compile_function(lambda a, b: (a // b, a % b), 2, 2)(dividend, sign * divisor)
    assert actual[:, 0].tolist() == list(divmod(dividend, sign * divisor))


def test_modulo_with_an_inexact_quotient_is_nan():
    assert np.isnan(compile_function(lambda x: x % 0.3)(1e17))


def solve_example(x, y):
    return maths.solve([[0, x, 1], [y, 1, x * y], [2, y, -3]], [1, x, y])[0]


@pytest.mark.parametrize(
    "function",
    [
        *(lambda x, y, f=f: f(x * y) for f, _ in UNARY_CASES.values()),
        *(f for f, _ in BINARY_CASES.values()),
        solve_example,
    ],
)
def test_derivatives_match_finite_differences(function):
    x, y = np.random.default_rng(1).uniform(0.1, 0.95, (2, 40))

    def compute_jvp(x, y, dx, dy):
        return autodiff.compute_jvp([dx, dy], [x, y], [function(x, y)])[0]

    for dx, dy in np.eye(2):
        above, below = (function(x + h * dx, y + h * dy) for h in (1e-7, -1e-7))
        actual = compile_function(compute_jvp, 4)(x, y, dx, dy)
        np.testing.assert_allclose(actual, (above - below) / 2e-7, rtol=1e-5, atol=1e-6)


def test_power_law_drag_has_a_finite_jacobian_at_rest():
    env_id = register_task(rates=lambda self, x, u: [u[0] - maths.sign(x[0]) * abs(x[0]) ** 1.5])
    np.testing.assert_allclose(np.ravel(swim_envs.Model(env_id).linearize([0], [0])), [1, 0.01])


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_solve_matches_numpy_also_with_a_zero_pivot(size):
    matrices, vectors = RNG.normal(size=(50, size, size)), RNG.normal(size=(50, size))
    matrices[::2, 0, 0] *= size == 1

    def solve_flattened(*values):
        rows = [values[size * index :][:size] for index in range(size + 1)]
        return *maths.solve(rows[:-1], rows[-1]), 0.0

    columns = np.hstack([matrices.reshape(50, -1), vectors]).T
    expected = np.linalg.solve(matrices, vectors[..., np.newaxis])[..., 0].T
    actual = compile_function(solve_flattened, len(columns), size + 1)(*columns)[:-1]
    np.testing.assert_allclose(actual, expected, rtol=1e-10)
    np.testing.assert_allclose(maths.solve(matrices[0], vectors[0]), expected[:, 0], rtol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: maths.solve([[1, 2], [3]], [1, 2]), r"sizes \[2, 1\]"),
        (lambda: maths.solve(np.eye(21), np.ones(21)), "up to 20"),
        (lambda: maths.interp(0, [0, 1], [1]), "same size"),
        (lambda: maths.interp(0, [1, 0], [1, 2]), "increasing"),
    ],
)
def test_an_invalid_table_or_system_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_singular_system_has_no_finite_solution():
    assert not np.isfinite(maths.solve([[1.0, 2.0], [2.0, 4.0]], [1.0, 1.0])).any()


def test_numpy_solve_on_traced_values_names_the_replacement():
    env_id = register_task(rates=lambda self, x, u: np.linalg.solve([[1 + x[0] ** 2]], [u[0]]))
    with pytest.raises(TraceError, match="`solve` in place of"):
        gym.make(env_id).reset()


def compute_manipulator_rates(task, state, torque):
    """Two unit rods, as M(q) qdd = tau."""
    theta1, theta2, omega1, omega2 = state
    cos2, sin2 = maths.cos_sin(theta2)
    gravity2 = 4.905 * maths.sin(theta1 + theta2)
    mass_matrix = [[5 / 3 + cos2, 1 / 3 + cos2 / 2], [1 / 3 + cos2 / 2, 1 / 3]]
    forces = [
        torque[0] + 14.715 * maths.sin(theta1) + gravity2 + sin2 * omega2 * (omega1 + omega2 / 2),
        torque[1] + gravity2 - sin2 * omega1**2 / 2,
    ]
    return omega1, omega2, *maths.solve(mass_matrix, forces)


def test_a_task_written_with_solve_matches_the_double_pendulum():
    env_id = register_task(
        fields={"max_torque": (10.0, 10.0), "substeps": 1},
        start=(np.pi, 0.0, 0.0, 0.0),
        rates=compute_manipulator_rates,
    )
    states, torques = RNG.uniform(-8, 8, (500, 4)), RNG.uniform(-10, 10, (500, 2))
    actual, expected = (swim_envs.Model(x).step(states, torques) for x in (env_id, PENDULUM))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def test_jax_matches_the_compiled_functions():
    jax = pytest.importorskip("jax")
    import swim_envs.jax

    def compute_rates(task, state, torque):
        x, y = 0.3 + state[0], torque[0]
        unary = [UNARY_CASES[name][0](x * y) for name in list(UNARY_CASES)[:10]]
        return [sum(unary) + sum(f(x, y) for f, _ in BINARY_CASES.values()) + solve_example(x, y)]

    env_id = register_task(rates=compute_rates, fields={"substeps": 1})
    env, _ = swim_envs.jax.make(env_id)
    key = jax.random.key(0)
    state = env.step(key, env.reset(key)[1], np.array([0.5]))[1].state
    np.testing.assert_allclose(state, swim_envs.Model(env_id).step([0], [0.5]), rtol=1e-5)

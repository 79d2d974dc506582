import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from swim_envs import maths
from swim_envs.arrays import map_tree
from swim_envs.compiler import autodiff, elementary, noise
from swim_envs.compiler.cpu import compile_kernel
from swim_envs.compiler.tracer import TraceError
from swim_envs.maths import loop


def compile_function(function, inputs=1, outputs=1, width=4, dtype="float64"):
    """Compile a function of scalars into a function of equally long arrays."""

    def trace_rows(count, input_rows, output_rows):
        def trace_block(index, _):
            results = function(*input_rows.view_rows(index, inputs))
            output_rows.view_rows(index, outputs).assign(results if outputs > 1 else [results])

        loop(count[0], trace_block)

    kernel = compile_kernel(trace_rows, ["int64", dtype, dtype], width)

    def run_kernel(*columns):
        rows = np.column_stack(np.broadcast_arrays(*columns)).astype(dtype)
        padded = np.resize(rows, (-(-len(rows) // width) * width, inputs))
        results = np.empty((len(padded), outputs), dtype)
        kernel(np.array([len(padded) // width]), padded, results)
        return results[: len(rows)].T if outputs > 1 else results[: len(rows), 0]

    return run_kernel


RNG = np.random.default_rng(0)
WIDE_RANGE_VALUES = RNG.choice([-1, 1], 4000) * 10 ** RNG.uniform(-8, 12, 4000)


@pytest.mark.parametrize(
    ("name", "values", "tolerance"),
    [
        ("cos", WIDE_RANGE_VALUES, {"atol": 5e-16}),
        ("sin", WIDE_RANGE_VALUES, {"atol": 5e-16}),
        ("tanh", WIDE_RANGE_VALUES, {"atol": 5e-16}),
        ("sqrt", [*abs(WIDE_RANGE_VALUES), 0, -1], {}),
        ("rint", [*WIDE_RANGE_VALUES, 0.5, 1.5, -2.5], {}),
        ("exp", [*RNG.uniform(-700, 700, 4000), -1e4, 1e4, 0], {"rtol": 5e-16}),
        (
            "log",
            [*abs(WIDE_RANGE_VALUES), *RNG.uniform(0.5, 2, 999), 1e-300, 0, -1, np.inf],
            {"rtol": 1e-15},
        ),
    ],
)
def test_a_function_matches_the_c_library_and_propagates_nan(name, values, tolerance):
    values = np.append(values, np.nan)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(values)
        np.testing.assert_array_equal(getattr(maths, name)(values), expected)
    actual = compile_function(getattr(maths, name))(values)
    np.testing.assert_allclose(actual, expected, **{"rtol": 0} | tolerance)


@pytest.mark.parametrize(
    ("name", "low", "high", "tolerance"),
    [
        ("cos", -1e5, 1e5, {"atol": 2e-7}),
        ("sin", -4, 4, {"atol": 2e-7}),
        ("tanh", -3, 3, {"rtol": 5e-7}),
        ("tanh", -1e3, 1e3, {"rtol": 5e-7}),
        ("exp", -200, 200, {"rtol": 2e-7, "atol": 2e-45}),
        ("log", 0, 3, {"rtol": 3e-7}),
        ("log", -1e-38, 2e-38, {"rtol": 3e-7}),
        ("log", 0, 3e38, {"rtol": 3e-7}),
    ],
)
def test_a_float32_function_matches_the_c_library(name, low, high, tolerance):
    values = np.append(RNG.uniform(low, high, 4000), [0, np.nan]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(values.astype(float)).astype(np.float32)
    actual = compile_function(getattr(maths, name), dtype="float32")(values)
    np.testing.assert_allclose(actual, expected, **{"rtol": 0} | tolerance)


def rotate(old_angle, new_angles):
    return elementary.rotate_cos_sin((maths.cos_sin(old_angle),), [old_angle], [new_angles])[0]


@given(st.floats(-7, 7), st.lists(st.floats(-0.3, 0.3) | st.floats(-9, 9), min_size=4, max_size=4))
def test_rotation_by_any_angle_matches_the_c_library_independently_of_other_lanes(
    old_angle, changes
):
    new_angles = np.add(old_angle, changes)
    batched = compile_function(rotate, 2, 2)(old_angle, new_angles)
    np.testing.assert_allclose(
        batched, [np.cos(new_angles), np.sin(new_angles)], rtol=0, atol=4e-13
    )
    np.testing.assert_array_equal(
        batched, compile_function(rotate, 2, 2, width=1)(old_angle, new_angles)
    )


@given(*[st.floats(-1e3, 1e3)] * 3)
def test_a_product_and_a_sum_round_once(a, b, c):
    exact = float(Fraction(a) * Fraction(b) - Fraction(c))
    assert compile_function(lambda a, b, c: a * b - c, 3)(a, b, c)[0] == exact
    assert compile_function(lambda a, b, c: c - a * b, 3)(a, b, c)[0] == -exact


OPERATIONS = [operator.add, operator.sub, operator.mul, lambda a, b: a / (1 + b**2)]
OPERATIONS += [maths.minimum, lambda a, b: maths.where((a < b) | ~(b <= 1), abs(a), -b)]
TREES = st.recursive(
    st.sampled_from(["x", "y", 0, 1, -1.0, 0.3, np.float64(2.5)]),
    lambda trees: st.tuples(st.sampled_from(OPERATIONS[:5]), trees, trees),
    max_leaves=8,
)


def evaluate_tree(tree, **names):
    if isinstance(tree, tuple):
        return tree[0](*(evaluate_tree(branch, **names) for branch in tree[1:]))
    return names.get(tree, tree)


@given(TREES)
def test_any_expression_matches_numpy(tree):
    x, y = np.random.default_rng(1).uniform(-2, 2, (2, 8))
    tree = (OPERATIONS[5], (operator.add, "x", tree), "y")
    actual = compile_function(lambda x, y: evaluate_tree(tree, x=x, y=y), 2)(x, y)
    np.testing.assert_allclose(actual, evaluate_tree(tree, x=x, y=y), rtol=1e-12, atol=1e-12)


def test_derivatives_match_the_analytic_result():
    def compute_derivative(x, one):
        y = maths.exp(maths.sin(x)) / x + maths.log(x) * maths.sqrt(x) + maths.tanh(abs(-x))
        return autodiff.compute_jvp([one], [x], [y + maths.rint(x) + maths.cos(x)])[0]

    x = np.linspace(0.1, 9, 50)
    expected = np.exp(np.sin(x)) * (np.cos(x) / x - x**-2) + (1 + np.log(x) / 2) / np.sqrt(x)
    expected += np.cosh(x) ** -2 - np.sin(x)
    np.testing.assert_allclose(
        compile_function(compute_derivative, 2)(x, 1.0), expected, rtol=1e-12, atol=1e-13
    )


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_noise_is_gaussian_and_independent(dtype):
    sample_pairs, count = compile_function(noise.sample_normal_pair, 2, 2, dtype=dtype), 200_000
    for first, second in sample_pairs(0.25, np.arange(count)), sample_pairs(RNG.random(count), 7):
        for sample in (first, second, (first + second) / 2**0.5, np.diff(first)[::2] / 2**0.5):
            assert stats.kstest(sample, "norm").pvalue > 1e-3
        assert abs(np.corrcoef(first**2, second**2)[0, 1]) < 0.01
        assert 3.9 < np.abs(first).max() < 6


@pytest.mark.parametrize(
    ("equation", "expected_hint"),
    [
        (lambda x: 1.0 if x > 0 else 2.0, "where"),
        (lambda x: max(x, 0), "maximum"),
        (lambda x: x > 0 and x < 1, "&"),
        (lambda x: maths.where(x, 1, 2), "where"),
        (math.sin, "swim_envs.maths"),
        (np.sinh, "np.sinh.*swim_envs.maths"),
        (lambda x: np.clip(x, 0, None), "np.clip.*swim_envs.maths"),
        (lambda x: x == 0, "<"),
    ],
)
def test_an_untraceable_construct_names_its_replacement(equation, expected_hint):
    with pytest.raises(TraceError, match=expected_hint):
        compile_function(equation)


def test_a_loop_carries_any_tree():
    def compute_fibonacci(x):
        carry = loop(9, lambda _, c: {"pair": (c["pair"][1], sum(c["pair"]))}, {"pair": (0.0, x)})
        return map_tree(abs, carry)["pair"][1]

    assert compile_function(compute_fibonacci)([1, -2]).tolist() == [55, 110]

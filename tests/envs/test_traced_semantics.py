"""A user's traced equation computes what its source computes on floats, or is rejected."""

import math
import operator
import random
from functools import cached_property

import gymnasium as gym
import jax
import numpy as np
import pytest
from helpers import SWIMMER, register_task
from hypothesis import given, settings
from hypothesis import strategies as st

import agents
import swim_envs
import swim_envs.jax
from swim_envs import maths
from swim_envs.compiler.tracer import TraceError

CONSTANTS = [0, 1, -1, 2, 0.0, -0.0, 0.3, -7.25, 1e-300, 1e150, np.float64(2.5), math.inf, math.nan]
# Each operation as an equation writes it, and its reference on NumPy scalars.
EXACT_OPERATIONS = [
    *[(op, op) for op in (operator.add, operator.sub, operator.mul, operator.truediv)],
    (lambda a, b: a**2 - b**2, lambda a, b: a * a - b * b),
    (lambda a, b: maths.sqrt(a) - abs(b), lambda a, b: np.sqrt(a) - abs(b)),
    (lambda a, b: maths.rint(a) * -b, lambda a, b: np.rint(a) * -b),
    (maths.minimum, min),
    (maths.maximum, max),
    (lambda a, b: maths.where(~(a < b), a, b), lambda a, b: b if a < b else a),
    (
        lambda a, b: 1.0 * ((a <= b) & ~(a > 1) | (b >= 2)),
        lambda a, b: np.float64((a <= b and not a > 1) or b >= 2),
    ),
    (
        lambda a, b: maths.loop(3, lambda i, c: c * b + i, a),
        lambda a, b: ((a * b + 0) * b + 1) * b + 2,
    ),
]
# JAX cannot convert its tracers to NumPy arrays.
ARRAY_OPERATION = (
    lambda a, b: (np.array([a, b]) * a + 1).sum(),
    lambda a, b: (a * a + 1) + (b * a + 1),
)
TREES = st.recursive(
    st.sampled_from(["x", "y", "gain", "zero"]),
    lambda trees: st.tuples(
        st.sampled_from([*EXACT_OPERATIONS, ARRAY_OPERATION]),
        trees,
        trees | st.sampled_from(CONSTANTS),
    ),
    max_leaves=6,
)
STATE_VALUES = st.sampled_from([0.0, 1.0, -1.0, 0.5, 1e-200, 1e11]) | st.floats(-1e3, 1e3)


def evaluate_tree(tree, variables, is_reference):
    if isinstance(tree, str):
        return variables[tree]
    if not isinstance(tree, tuple):
        return np.float64(tree) if is_reference else tree
    operation, *operands = tree
    return operation[is_reference](*(evaluate_tree(x, variables, is_reference) for x in operands))


def register_expression(expression, **fields):
    """Register a task at rest, whose `info["value"]` is `expression(task, state)`."""
    return register_task(
        fields=fields,
        start=(0.5, 0.25),
        rates=lambda self, state, torque: (0.0, 0.0),
        info=lambda self, state: {"value": expression(self, state)},
    )


def compute_on_each_backend(env_id, states):
    """Return the expression's values from the single and the vector environment."""
    env, envs = gym.make(env_id), gym.make_vec(env_id, len(states))
    single = [env.reset(options={"state": state})[1]["value"] for state in states]
    envs.reset(options={"state": states})
    return single, envs.step(np.zeros((len(states), 1)))[-1]["value"]


@settings(max_examples=settings().max_examples // 2)
@given(TREES, st.lists(st.tuples(STATE_VALUES, STATE_VALUES), min_size=3, max_size=3))
def test_random_expressions_equal_plain_floats_on_every_backend(tree, states):
    def compute_expression(task, state, is_reference=False):
        values = (*state, task.gain, task.zero)
        variables = dict(zip(["x", "y", "gain", "zero"], values, strict=True))
        return evaluate_tree(tree, variables, is_reference)

    env_id = register_expression(compute_expression, gain=1.5, zero=0.0)
    states = np.array([(0.5, 0.25), *states]) + 0.0  # Integrating turns -0.0 into 0.0.
    task = gym.make(env_id).unwrapped.task.bind_parameters(
        {"gain": np.float64(1.5), "zero": np.float64(0)}
    )
    with np.errstate(all="ignore"):
        expected = [compute_expression(task, state, True) for state in states]
    for actual in compute_on_each_backend(env_id, states):
        np.testing.assert_array_equal(actual, expected)
    _, info = agents.evaluate(env_id, agents.MLP(()), [0, 0, 0], info=True)
    np.testing.assert_array_equal(info["value"][0, 0], expected[0])


@settings(max_examples=settings().max_examples // 10)
@given(st.sampled_from(EXACT_OPERATIONS), st.sampled_from(CONSTANTS), st.floats(0.1, 9))
def test_each_operation_equals_plain_floats_in_jax(operation, constant, x):
    env_id = register_expression(lambda task, state: operation[0](state[0], constant))
    with jax.enable_x64(), np.errstate(all="ignore"):
        env, params = swim_envs.jax.make(env_id)
        _, state = env.reset(key := jax.random.key(0), params, np.array([x, 0.0]))
        actual = env.step(key, state, np.zeros(1), params)[-1]["value"]
        expected = operation[1](np.float64(x), np.float64(constant))
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)  # XLA fuses products.


@pytest.mark.parametrize("name", ["sin", "cos", "exp", "log", "tanh", "sqrt", "rint"])
def test_special_arguments_give_numpys_result_or_nan_for_huge_angles(name):
    values = [0.0, 5e-324, 1e-310, 1e-20, 0.2, 0.3, 709.5, 710, 730, 2**51 + 0.5, 2**52 + 1, 1e300]
    for value in [*values, math.inf, math.nan, *(-x for x in values)][::2] + values[1::2]:
        env_id = register_expression(lambda task, state, x=value: getattr(maths, name)(x))
        actual = gym.make(env_id).reset()[1]["value"]
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(float(value))
        if name in ("sin", "cos") and abs(value) > 1e12:
            expected = math.nan
        np.testing.assert_allclose(actual, expected, rtol=2e-15, atol=1e-323, err_msg=str(value))


@pytest.mark.parametrize(
    "expression",
    [
        lambda task, state: sum(task.gain * np.array(state) + state[0]),
        lambda task, state: sum(state[0] * np.array([1.0, 2.0]) ** 2),
        lambda task, state: sum(maths.clip(maths.sin(np.array(state)), 0.0, 0.4)),
        lambda task, state: np.sin(state[0]) + np.exp(np.array(state)) @ np.ones(2),
        lambda task, state: np.maximum(state[0], 0.3) + np.linalg.norm(np.array(state)),
    ],
)
def test_numpy_arrays_and_ufuncs_work(expression):
    env = gym.make(register_expression(expression, gain=2.0))
    expected = expression(env.unwrapped.task, (0.5, 0.25))
    assert env.reset()[1]["value"] == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (lambda task, state: state[0] + random.gauss(), "maths.normal"),
        (lambda task, state: maths.where(state[0] > 9, random.random(), 0.0), "maths.normal"),
        (lambda task, state: 1.0 * ~(len(state) > 1), "`~` to a Python bool"),
        (lambda task, state: (state[0] > 0) + (state[1] > 0), "comparisons cannot be added"),
        (lambda task, state: np.sinh(np.array(state)).sum(), "swim_envs.maths"),
        (lambda task, state: np.isnan(np.array(state)).sum(), "swim_envs.maths"),
    ],
)
def test_what_would_differ_from_python_is_rejected(expression, message):
    with pytest.raises(TraceError, match=message):
        gym.make(register_expression(expression))


def test_a_selected_constant_behaves_like_any_other_value():
    env_id = register_expression(lambda task, state: 1.0 * ~(maths.minimum(state[0], 0) > 1))
    assert gym.make(env_id).reset()[1]["value"] == 1


def test_process_noise_is_seeded_normal_constant_within_a_tick_and_zero_in_a_model():
    env_id = register_task(
        start=(0.0, 0.0), rates=lambda self, state, torque: (maths.normal(), maths.normal())
    )
    envs = gym.make_vec(env_id, 4000, substeps=3)
    envs.reset(seed=0)
    envs.step(np.zeros((4000, 1)))
    first = envs.unwrapped.state / 0.01
    envs.step(np.zeros((4000, 1)))
    samples = np.hstack([first, envs.unwrapped.state / 0.01 - first])
    np.testing.assert_allclose(np.cov(samples.T), np.eye(4), atol=0.07)

    controller = agents.Controller.from_parameters(env_id, agents.MLP(()), [0, 0, 0])
    assert controller.returns(episodes=2, seed=5).tolist() == [
        agents.play(controller, seed=seed).total for seed in (5, 6)
    ]
    assert not swim_envs.Model(env_id).step([0, 0], [0]).any()
    env, params = swim_envs.jax.make(env_id)
    key = jax.random.key(0)
    assert len(set(env.step(key, env.reset(key)[1], np.zeros(1), params)[0].tolist()) - {0}) == 2


def test_an_attribute_derived_during_construction_is_rejected_with_randomize():
    def store_inertia(self):
        object.__setattr__(self, "inertia", self.length**2)

    members = {"rates": lambda self, state, torque: (torque[0] / self.inertia,)}
    env_id = register_task(fields={"length": 1.0, "drag": 1.0}, check=store_inertia, **members)
    with pytest.raises(ValueError, match=r"inertia is computed from length"):
        gym.make(env_id, randomize={"length": (2, 2)})
    assert gym.make(env_id, randomize={"drag": (1, 2)})
    with pytest.raises(TypeError, match="length"):
        swim_envs.jax.make(env_id)[1].replace(length=2.0)

    inertia = cached_property(lambda self: self.length**2)
    env_id = register_task(
        fields={"length": 1.0}, inertia=inertia, check=lambda self: self.inertia, **members
    )
    env = gym.make(env_id, randomize={"length": (2, 2)})
    env.reset(seed=0)
    assert env.step([1.0])[1] == pytest.approx(0.0025)


def test_linearize_is_finite_at_rest_with_quadratic_drag():
    def compute_rates(self, state, torque):
        speed = maths.sqrt(maths.loop(2, lambda index, total: total + state[index] ** 2, 0.0))
        return torque[0] - speed * state[0], -speed * state[1] - state[1]

    model = swim_envs.Model(register_task(start=(0.0, 0.0), rates=compute_rates))
    np.testing.assert_allclose(model.linearize([0, 0], [0])[0], np.diag([1, math.exp(-0.01)]))


def test_default_substeps_follow_the_stiffest_jacobian_and_ignore_discontinuities():
    def compute_rates(self, state, torque):
        return state[1], -self.stiffness * state[0] - 1e-3 * maths.where(state[1] > 0, 1, -1)

    env_id = register_task(fields={"stiffness": 1.0}, start=(1.0, 0.0), rates=compute_rates)
    assert gym.make(env_id).unwrapped.substeps == 1
    assert gym.make(env_id, randomize={"stiffness": (1, 9e4)}).unwrapped.substeps == 8
    state = swim_envs.Model(env_id, stiffness=4e4).rollout([1, 0], np.zeros((100, 1)))[0][-1]
    assert math.hypot(state[0], state[1] / 200) == pytest.approx(1, abs=0.02)


def test_a_task_field_does_not_affect_other_environments():
    with pytest.raises(ValueError, match="'num_envs' is reserved"):
        register_task(fields={"num_envs": 5})
    assert gym.make(register_task(fields={"nickname": "a"})).unwrapped.nickname == "a"
    env = gym.make(SWIMMER).unwrapped
    assert not hasattr(env, "nickname")
    env.nickname = "b"
    assert env.nickname == "b"

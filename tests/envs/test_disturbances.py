"""`tick`, actuator lag, pushes and motor inertia, against closed forms and explicit equations."""

import copy

import gymnasium as gym
import jax
import numpy as np
import pytest
from helpers import (
    PENDULUM,
    RANDOMIZED_KWARGS,
    SWIMMER,
    compute_reference_return,
    register_task,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import agents
import swim_envs
import swim_envs.jax

# The state is the integral of the net torque on two joints, and only the second is driven.
IMPULSE = register_task(
    max_episode_steps=10**6,
    start=(0.0, 0.0),
    get_torque_limits=lambda self: (0.0, 2.0),
    rates=lambda self, state, torque: tuple(torque),
    reward=lambda self, state, torque, time: torque[1],
)


def record_net_torques(env, actions):
    states = [env.unwrapped.state]
    for action in actions:
        env.step(action)
        states.append(env.unwrapped.state)
    return np.diff(states, axis=0) / env.unwrapped.dt


def make_reset_env(env_id=IMPULSE, seed=0, **kwargs):
    env = gym.make(env_id, **kwargs)
    env.reset(seed=seed)
    return env


@pytest.mark.parametrize("response", [0.25, 1, 1.6])
def test_the_applied_torque_approaches_the_delayed_command_geometrically(response):
    env = make_reset_env(actuator_response=response, action_delay=2)
    expected = [0, 0, *(1 - (1 - response) ** np.arange(1, 9))]
    np.testing.assert_allclose(record_net_torques(env, [[1, 0.5]] * 10)[:, 1], expected, atol=1e-12)


def test_random_pushes_have_the_given_rate_magnitude_and_duration():
    env = make_reset_env(push_rate=1, push_torque=3, push_duration=0.04)
    torques = record_net_torques(env, np.zeros((30_000, 2))).round(6)
    magnitudes, tick_counts = np.unique(torques[torques.any(axis=1)], axis=0, return_counts=True)
    assert len(magnitudes) == pytest.approx(300, abs=3 * 300**0.5)
    assert tick_counts.max() == np.median(tick_counts) == 4
    assert stats.kstest(magnitudes.ravel(), "uniform", (-3, 6)).pvalue > 1e-3
    assert abs(np.corrcoef(magnitudes.T)[0, 1]) < 0.2


def test_random_pushes_have_the_same_distribution_in_float32_and_jax():
    env_id = register_task(
        max_episode_steps=100, reward=lambda self, state, *_: state[0] ** 2 / 100
    )
    kwargs = {"push_rate": 5, "push_torque": 10, "push_duration": 0.03}
    float64, float32 = (
        agents.evaluate(env_id, agents.MLP(()), [0, 0], env_kwargs=kwargs, episodes=4000, dtype=x)
        for x in ("float64", "float32")
    )
    env, params = swim_envs.jax.make(env_id, **kwargs)

    def compute_return(key):
        step = lambda state, key: env.step(key, state, np.zeros(1), params)[1:3]  # noqa: E731
        return jax.lax.scan(step, env.reset(key, params)[1], jax.random.split(key, 100))[1].sum()

    in_jax = jax.vmap(compute_return)(jax.random.split(jax.random.key(0), 4000)).mean()
    assert (float32, float(in_jax)) == pytest.approx((float64, float64), rel=0.1)


@given(
    st.lists(st.tuples(st.floats(-50, 50), st.floats(0, 0.2)), min_size=1, max_size=4),
    st.sampled_from([1, 3]),
)
def test_pushes_add_their_impulses_and_are_not_charged_to_the_actuators(pushes, frame_skip):
    env = make_reset_env(frame_skip=frame_skip)
    for torque, duration in pushes:
        env.unwrapped.apply_push([torque, -torque], duration)
        assert env.step([0, 0])[1] == 0
    record_net_torques(env, np.zeros((21, 2)))
    impulse = sum(torque * duration for torque, duration in pushes)
    np.testing.assert_allclose(env.unwrapped.state, [impulse, -impulse], atol=1e-8)


def test_a_push_changes_nothing_else_and_survives_copying_but_not_a_reset():
    env, reference = (make_reset_env(PENDULUM, **RANDOMIZED_KWARGS[PENDULUM]) for _ in range(2))
    actions = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    env.unwrapped.apply_push([0, 0], 0.1)
    assert (record_net_torques(env, actions) == record_net_torques(reference, actions)).all()
    env.unwrapped.apply_push([5, 1], 10)
    pushed = record_net_torques(copy.deepcopy(env), actions)
    assert (record_net_torques(env, actions) == pushed).all()
    assert (record_net_torques(reference, actions) != pushed).any()
    env.reset(seed=1), reference.reset(seed=1)
    assert (record_net_torques(env, actions) == record_net_torques(reference, actions)).all()


def test_vector_pushes_equal_those_of_single_environments():
    results = []
    for mode in ("vector_entry_point", "sync"):
        envs = gym.make_vec(SWIMMER, 3, vectorization_mode=mode, frame_skip=2, max_episode_steps=4)
        envs.reset(seed=0)
        envs.call("apply_push", [1, -2], 0.05)
        envs.call("apply_push", [3, 0], 1)
        envs.reset(options={"reset_mask": np.array([False, True, False])})
        results.append([envs.step(np.ones((3, 2)))[0] for _ in range(8)])
    np.testing.assert_array_equal(*results)


def test_the_sb3_adapter_pushes_only_the_selected_environment():
    pytest.importorskip("stable_baselines3")
    from swim_envs.sb3 import make_vec_env

    envs = make_vec_env(IMPULSE, 2)
    envs.reset()
    envs.env_method("apply_push", [100, 0], 1, indices=1)
    np.testing.assert_allclose(envs.step(np.zeros((2, 2)))[0], [[0, 0], [1, 0]])


@pytest.mark.parametrize("name", ["swimmer", "pendulum"])
def test_the_compiled_return_equals_gymnasiums_with_every_disturbance(name):
    controller = agents.Controller.pretrained(name)
    controller.env_kwargs = RANDOMIZED_KWARGS[controller.env_id] | {"tick": 0.008}
    if name == "pendulum":
        controller.env_kwargs |= {"rotor_inertia": 1e-4, "damping": -0.01}
    controller = agents.Controller.from_parameters(
        controller.env_id,
        controller.policy,
        controller.parameters,
        env_kwargs=controller.env_kwargs,
    )
    expected = [compute_reference_return(controller, seed) for seed in range(3)]
    assert controller.returns(episodes=3).tolist() == expected


@pytest.mark.parametrize("tick", [0.002, 0.025])
@pytest.mark.parametrize("env_id", [SWIMMER, PENDULUM])
def test_a_return_approximates_the_same_integral_at_any_tick(env_id, tick):
    def compute_return(tick):
        env = make_reset_env(env_id, tick=tick, **{"cost_start": 0} if env_id == PENDULUM else {})
        return sum(env.step([0.2, -0.1])[1] for _ in range(round(2 / tick)))

    assert compute_return(tick) == pytest.approx(compute_return(0.01), rel=0.03)


def test_a_tick_property_follows_randomized_parameters():
    env_id = register_task(fields={"period": 0.02}, tick=property(lambda self: self.period))
    env = make_reset_env(env_id, randomize={"period": (0.03, 0.04)})
    env.step([1])
    assert env.unwrapped.state[0] == pytest.approx(env.unwrapped.physics["period"])
    with pytest.raises(ValueError, match="tick is a property"):
        gym.make(env_id, tick=0.01)


def test_a_task_may_set_a_default_push_rate_but_not_implement_its_own():
    assert gym.make(register_task(fields={"push_rate": 2.0})).unwrapped.task.is_stochastic
    with pytest.raises(ValueError, match=r"push_rate.*rename"):
        register_task(fields={"push_rate": 2.0}, rates=lambda self, *_: (self.push_rate,))


def test_a_task_keeps_its_own_tick_unless_one_is_given():
    env_id = register_task(tick=0.02)
    assert gym.make(env_id).unwrapped.dt == gym.make(env_id).unwrapped.tick == 0.02
    env = make_reset_env(env_id, tick=0.005)
    env.step([1])
    assert env.unwrapped.time == 0.005


@given(st.lists(st.floats(-3, 3), min_size=6, max_size=6))
def test_motor_inertia_and_negative_damping_follow_the_manipulator_equation(values):
    (theta1, theta2, omega1, omega2), torque = values[:4], np.array(values[4:])
    rotor, ratio = 0.01, 4.0
    model = swim_envs.Model(PENDULUM, rotor_inertia=rotor, gear_ratio=ratio, damping=-0.1)
    cos, sin = np.cos(theta2), np.sin(theta2)
    mass_matrix = np.array([[5 / 3 + cos, 1 / 3 + cos / 2], [1 / 3 + cos / 2, 1 / 3]])
    mass_matrix += rotor * np.array([[ratio**2 + 1, -ratio], [-ratio, ratio**2]])
    gravity = 9.81 * (np.array([1.5 * np.sin(theta1), 0]) + np.sin(theta1 + theta2) / 2)
    coriolis = sin / 2 * np.array([omega2 * (2 * omega1 + omega2), -(omega1**2)])
    expected = np.linalg.solve(
        mass_matrix, torque + gravity + coriolis + 0.1 * np.array(values[2:4])
    )
    np.testing.assert_allclose(model.rates(values[:4], torque)[2:], expected, atol=1e-11)
    kinetic = model.energy(values[:4]) - model.energy([theta1, theta2, 0, 0])
    assert kinetic == pytest.approx(values[2:4] @ mass_matrix @ values[2:4] / 2, abs=1e-11)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("tick", x) for x in (0, -1, np.nan, "fast")],
        *[("actuator_response", x) for x in (0, 2.1)],
        *[("push_rate", x) for x in (-1, 101)],
        ("push_torque", -1),
        ("push_duration", 0),
        ("rotor_inertia", -1),
        ("gear_ratio", np.inf),
    ],
)
def test_an_invalid_value_is_rejected_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        gym.make(PENDULUM, **{name: value})


@pytest.mark.parametrize(
    ("torque", "duration", "name"),
    [([1], 1, "torque"), ([1, np.nan], 1, "torque"), ([1, 1], -1, "duration")],
)
def test_an_invalid_push_is_rejected_by_name(torque, duration, name):
    with pytest.raises(ValueError, match=name):
        make_reset_env().unwrapped.apply_push(torque, duration)


def test_sweeps_cover_the_disturbances_and_keep_the_duration_at_any_tick():
    gait = agents.Controller.pretrained("swimmer")
    returns = agents.sweep(gait, episodes=2).returns
    assert all(np.ptp(returns[name], axis=0).all() for name in ("push_torque", "actuator_response"))
    assert np.ptp(agents.sweep(gait, {"push_duration": [0.1, 2]}).returns["push_duration"], 0).any()
    by_tick = agents.sweep(gait, {"tick": [0.005, 0.01]}, episodes=2).returns["tick"]
    np.testing.assert_allclose(*by_tick, rtol=0.02)

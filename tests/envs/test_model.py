"""`Model`, compared with independent references and with the environments."""

import gymnasium as gym
import numpy as np
import pytest
import references
from helpers import IDS, N_LINK_SWIMMER, PENDULUM, SWIMMER

from swim_envs import Model

SWIMMER_KWARGS = {"link_mass": 1.3, "link_length": 0.8, "normal_drag": 6.0, "tangential_drag": 0.5}
PENDULUM_KWARGS = {
    "masses": [1.2, 0.7],
    "lengths": [0.9, 1.1],
    "centers": [0.4, 0.6],
    "inertias": [0.1, 0.2],
    "gravity": 9.0,
    "damping": [0.1, 0.3],
}


@pytest.mark.parametrize("link_count", [2, 3, 7])
def test_swimmer_jacobians_for_any_link_count_match_the_reference(link_count):
    model = Model(N_LINK_SWIMMER, links=link_count, frame_skip=2, **SWIMMER_KWARGS)
    state_size = 2 * link_count + 4

    def step_reference(point):
        state, torque = np.split(point, [state_size])
        for _ in range(2):
            state = references.integrate_rk4(
                lambda z: references.compute_swimmer_derivative(z, torque, **SWIMMER_KWARGS),
                state,
                0.01,
            )
        return state

    point = np.random.default_rng(link_count).uniform(-2, 2, state_size + link_count - 1)
    expected = np.transpose(
        [step_reference(point + 1e-30j * axis).imag * 1e30 for axis in np.eye(len(point))]
    )
    actual = np.hstack(model.linearize(*np.split(point, [state_size])))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)
    assert model.energy(point[:state_size]) == pytest.approx(
        references.compute_swimmer_energy(point[:state_size], 1.3, 0.8)
    )


def test_pendulum_model_with_custom_parameters_matches_mujoco():
    model = Model(PENDULUM, **PENDULUM_KWARGS)
    mujoco_model, data = references.make_mujoco_pendulum(**PENDULUM_KWARGS, timestep=0.01)
    point = np.array([2.0, -1.0, 3.0, -2.0, 25.0, -1.0])  # The first torque exceeds max_torque.

    def step_reference(point):
        return references.simulate_mujoco(mujoco_model, data, point[:4], point[4:], 1)

    np.testing.assert_allclose(model.step(point[:4], point[4:]), step_reference(point), atol=1e-10)
    expected = np.transpose(
        [(step_reference(point + h) - step_reference(point - h)) / 2e-5 for h in 1e-5 * np.eye(6)]
    )
    np.testing.assert_allclose(
        np.hstack(model.linearize(point[:4], point[4:])), expected, rtol=0, atol=1e-8
    )
    assert model.energy(point[:4]) == pytest.approx(
        references.compute_mujoco_energy(mujoco_model, data, point[:4])
    )
    np.testing.assert_allclose(model.points(point[:4])[1], data.xpos[2, [0, 2]])
    np.testing.assert_allclose(
        model.points([np.pi / 2, np.pi / 2, 0, 0]), [[0, 0], [-0.9, 0], [-0.9, -1.1]], atol=1e-15
    )


def test_swimmer_points_in_any_state_are_link_ends_around_the_center_of_mass():
    state = np.random.default_rng(0).uniform(-3, 3, 14)
    points = Model(N_LINK_SWIMMER, links=5, link_length=0.5).points(state)
    np.testing.assert_allclose(np.diff(points, axis=0) @ [1, 1j], 0.5 * np.exp(1j * state[2:7]))
    np.testing.assert_allclose((points[1:] + points[:-1]).mean(axis=0) / 2, state[:2])


@pytest.mark.parametrize("env_id", IDS)
def test_rollout_with_frame_skip_matches_the_environment_bitwise(env_id):
    model, env = Model(env_id, frame_skip=3), gym.make(env_id, frame_skip=3)
    actions = (
        np.random.default_rng(0).uniform(-1, 1, (2, 9, len(model.max_torque))).astype(np.float32)
    )
    states, rewards = model.rollout(model.start, actions * model.max_torque, time=4.9)
    env.reset(options={"state": model.start, "time": 4.9})
    for action, state, reward in zip(actions[1], states[1], rewards[1], strict=True):
        assert env.step(action)[1] == reward and (env.unwrapped.state == state).all()


def test_model_methods_with_leading_axes_broadcast():
    model, rng = Model(SWIMMER), np.random.default_rng(0)
    states, torques = rng.normal(size=(3, 1, 10)), rng.normal(size=(5, 2))
    for method in (model.rates, model.step, lambda *point: model.linearize(*point)[1]):
        np.testing.assert_array_equal(
            method(states, torques)[2, 4], method(states[2, 0], torques[4])
        )
    assert model.energy(states).shape == (3, 1) and model.points(states).shape == (3, 1, 4, 2)
    assert model.step(np.empty((0, 10)), [0, 0]).shape == (0, 10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Model("CartPole-v1"), "swim_envs.register"),
        (lambda: Model(SWIMMER, action_delay=1), "omit action_delay"),
        (lambda: Model(SWIMMER).step([0] * 9, [0, 0]), r"state must have shape \(\.\.\., 10\)"),
        (lambda: Model(SWIMMER).rollout([0] * 10, [0, 0]), "steps, joints"),
    ],
)
def test_model_with_invalid_input_raises_a_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()

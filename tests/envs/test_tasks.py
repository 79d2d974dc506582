"""The documented observations, rewards, limits and parameters of the built-in tasks."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import PENDULUM, SWIMMER
from numpy import cos, pi, sin

from swim_envs import DivergedError

SWIMMER_STATE = np.array([0.1, 0.2, 0.3, 0.7, -0.4, 0.5, -0.6, 0.8, 1.9, -1.3])


def test_swimmer_observation_in_a_given_state_matches_the_documented_entries():
    observation, _ = gym.make(SWIMMER).reset(options={"state": SWIMMER_STATE})
    expected = [cos(0.7), sin(0.7), 0.4, -1.1, 0.5, -0.6, 1.9, 1.1, -3.2]
    np.testing.assert_allclose(observation, expected, rtol=1e-6)
    assert observation.dtype == np.float32


def test_swimmer_reward_and_info_after_a_step_use_the_new_state_and_clipped_torque():
    env = gym.make(SWIMMER, ctrl_cost_weight=0.01)
    env.reset(options={"state": SWIMMER_STATE})
    _, reward, _, _, info = env.step([0.5, -3])
    x, y, *_, vx = env.unwrapped.state[:6]
    control_reward = -0.01 * 0.01 * (2.5**2 + 5**2)
    assert reward == pytest.approx(0.01 * vx + control_reward)
    names = ["x_position", "y_position", "x_velocity", "reward_forward", "reward_ctrl"]
    assert info == pytest.approx(
        dict(zip(names, [x, y, vx, 0.01 * vx, control_reward], strict=True))
    )


def test_swimmer_reward_in_printed_form_matches_the_documented_formula():
    env = gym.make(SWIMMER, reward_form="printed")
    env.reset(options={"state": SWIMMER_STATE})
    reward = env.step([0.5, -3])[1]
    assert reward == pytest.approx(-0.01 * (-env.unwrapped.state[5] + 2.5 - 5) ** 2)


@pytest.mark.parametrize(
    ("env_id", "initial_state", "noise_indices"),
    [(SWIMMER, [0.0] * 10, [2, 3, 4, 7, 8, 9]), (PENDULUM, [pi, 0, 0, 0], [0, 1, 2, 3])],
)
def test_reset_noise_with_a_seed_is_sampled_in_state_order(env_id, initial_state, noise_indices):
    env, expected = gym.make(env_id, reset_noise=0.2), np.array(initial_state)
    env.reset(seed=5)
    expected[noise_indices] += np.random.default_rng(5).uniform(-0.2, 0.2, len(noise_indices))
    np.testing.assert_array_equal(env.unwrapped.state, expected)


def test_pendulum_observation_in_each_form_matches_the_documented_entries():
    options = {"state": [0.3, -0.8, 2.0, -7.0], "time": 1.25}
    expected = [cos(0.3), sin(0.3), cos(0.8), -sin(0.8), 0.2, -0.7, 0.25]
    np.testing.assert_allclose(gym.make(PENDULUM).reset(options=options)[0], expected, rtol=1e-6)
    angles_env = gym.make(PENDULUM, observation="angles")
    expected = [0.3 / pi, -0.8 / pi, 0.2, -0.7]
    np.testing.assert_allclose(angles_env.reset(options=options)[0], expected, rtol=1e-6)
    assert angles_env.reset()[0].tolist() == [1, 0, 0, 0]
    assert gym.make(PENDULUM).reset(options={"time": 7})[0][-1] == 1
    assert gym.make(PENDULUM, cost_start=0).reset()[0][-1] == 1


@pytest.mark.parametrize("angle", [-3 * pi / 2, pi, -pi, 3 * pi, 1e6, -1e6])
def test_angle_observation_for_any_angle_wraps_into_bounds(angle):
    env = gym.make(PENDULUM, observation="angles")
    observation, _ = env.reset(options={"state": [angle, angle, 0, 0]})
    assert observation in env.observation_space
    phasors = np.exp(1j * pi * observation[:2].astype(float))
    np.testing.assert_allclose(phasors, np.exp(1j * angle), atol=1e-6)


@pytest.mark.parametrize(
    ("cost_start", "active_tick_count"), [(5.0, 301), (0, 800), (0.07, 794), (4.995, 301)]
)
def test_pendulum_hanging_at_rest_costs_four_per_tick_from_cost_start(
    cost_start, active_tick_count
):
    env = gym.make(PENDULUM, cost_start=cost_start)
    env.reset()
    steps = [env.step([0, 0]) for _ in range(800)]
    assert [step[1] for step in steps] == [0] * (800 - active_tick_count) + [-4] * active_tick_count
    assert steps[0][4] == {"cost": 4, "is_success": False}


@pytest.mark.parametrize("state_index", range(4))
def test_is_success_with_any_state_entry_beyond_its_limit_is_false(state_index):
    env, limits = gym.make(PENDULUM), np.array([0.25, 0.25, 1, 1])
    state = np.array([2 * pi, -4 * pi, 0, 0]) - 0.99 * limits
    assert env.reset(options={"state": state})[1]["is_success"] is True
    state[state_index] -= 0.02 * limits[state_index]
    assert env.reset(options={"state": state})[1]["is_success"] is False


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "velocity_slice"),
    [
        (PENDULUM, {}, slice(4, 6)),
        (PENDULUM, {"observation": "angles", "masses": 0.01}, slice(2, 4)),
        (SWIMMER, {}, slice(7, 9)),
        (SWIMMER, {"normal_drag": 0, "tangential_drag": 0}, slice(7, 9)),
        (SWIMMER, {"link_length": 0.2}, slice(7, 9)),
        (SWIMMER, {"normal_drag": 2000}, slice(7, 9)),
    ],
)
def test_observation_under_full_torque_along_the_motion_stays_in_bounds(
    env_id, env_kwargs, velocity_slice
):
    env = gym.make(env_id, **env_kwargs)
    observation, _ = env.reset()
    for _ in range(env.spec.max_episode_steps):
        observation, *_ = env.step(np.where(observation[velocity_slice] < 0, -1, 1))
        assert observation in env.observation_space


def test_angular_velocity_above_max_speed_is_clipped_in_step_and_rejected_in_reset():
    env = gym.make(PENDULUM, gravity=0, centers=0, inertias=1)  # Two flywheels.
    env.reset(options={"state": [0, 0, 0, 39.9]})
    env.step([0, 1])
    assert env.unwrapped.state[3] == 40
    with pytest.raises(ValueError, match="exceed max_speed"):
        env.reset(options={"state": [0, 0, 41, 0]})
    gym.make(PENDULUM, max_speed=41).reset(options={"state": [0, 0, 41, 0]})


def test_actuator_with_zero_max_torque_has_no_effect():
    acrobot_env, default_env = gym.make(PENDULUM, max_torque=(0, 10)), gym.make(PENDULUM)
    acrobot_env.reset()
    default_env.reset()
    np.testing.assert_equal(acrobot_env.step([1, 1]), default_env.step([0, 1]))


def test_step_on_divergence_suggests_substeps_and_keeps_the_state_finite():
    env = gym.make(SWIMMER, normal_drag=2000, substeps=1)
    env.reset()
    with pytest.raises(DivergedError, match="substeps"):
        for _ in range(100):
            assert env.step([1, -1])[0] in env.observation_space
    assert np.isfinite(env.unwrapped.state).all()


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "message"),
    [
        (SWIMMER, {"link_mass": -1}, "link_mass"),
        (SWIMMER, {"reward_form": "sped"}, "'speed', 'printed'"),
        (SWIMMER, {"link_length": 1e-3}, "substeps"),
        (SWIMMER, {"frame_skip": 1.5}, "frame_skip"),
        (PENDULUM, {"masses": (1, 2, 3)}, "one number or two"),
        (PENDULUM, {"observation": "angle"}, "'cos_sin', 'angles'"),
        (PENDULUM, {"damping": 1e6}, "substeps"),
        (PENDULUM, {"centers": 0, "inertias": 0}, "inertia"),
        (PENDULUM, {"reset_noise": 50}, "reset_noise"),
    ],
)
def test_make_with_invalid_parameters_raises_value_error(env_id, env_kwargs, message):
    with pytest.raises(ValueError, match=message):
        gym.make(env_id, **env_kwargs)


def test_reward_thresholds_of_builtin_tasks_match_the_documented_values():
    assert [gym.spec(env_id).reward_threshold for env_id in (SWIMMER, PENDULUM)] == [8, -1]

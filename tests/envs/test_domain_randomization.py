"""Domain randomization, observation and action noise, action delay and penalties."""

import itertools
import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from helpers import IDS, PENDULUM, RANDOMIZED_KWARGS, SWIMMER
from scipy import stats

from swim_envs import Model

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (12, 2)).astype(np.float32)


def run_trajectory(env, actions, seed=0):
    """Return the rewards and the states after each of `actions`."""
    env.reset(seed=seed)
    steps = [(env.step(action)[1], env.unwrapped.state) for action in actions]
    return tuple(map(np.array, zip(*steps, strict=True)))


@pytest.mark.parametrize("env_id", IDS)
@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_vector_env_with_randomization_matches_sync_vector_env_bitwise(env_id, autoreset_mode):
    env_kwargs = {**RANDOMIZED_KWARGS[env_id], "max_episode_steps": 4, "frame_skip": 2}
    envs = gym.make_vec(env_id, 19, autoreset_mode=autoreset_mode, **env_kwargs)
    sync_envs = gym.make_vec(env_id, 19, "sync", {"autoreset_mode": autoreset_mode}, **env_kwargs)
    assert data_equivalence(envs.reset(seed=5), sync_envs.reset(seed=5), exact=True)
    for _ in range(11):
        actions = envs.action_space.sample()
        assert data_equivalence(envs.step(actions), sync_envs.step(actions), exact=True)
    for name, values in envs.physics.items():
        np.testing.assert_array_equal(
            values, [env.unwrapped.physics[name] for env in sync_envs.envs]
        )


def test_sampled_parameters_are_uniform_and_independent_with_inclusive_delay_bounds():
    ranges = {"masses": ((1, 2), (3, 2.5)), "action_delay": (1, 3)}
    envs = gym.make_vec(PENDULUM, 3000, randomize=types.MappingProxyType(ranges))
    envs.reset(seed=0)
    masses, physics = envs.physics["masses"], envs.physics
    for column, (low, width) in zip(masses.T, [(1, 2), (2, 0.5)], strict=True):
        assert stats.kstest(column, "uniform", (low, width)).pvalue > 1e-3
    assert abs(np.corrcoef(masses.T)[0, 1]) < 0.06
    np.testing.assert_allclose(np.bincount(physics["action_delay"]), [0, 1000, 1000, 1000], atol=90)
    np.testing.assert_allclose(physics["inertias"], masses / 12)


@pytest.mark.parametrize("env_id", [SWIMMER, PENDULUM])
def test_randomized_episode_matches_an_env_made_with_its_sampled_parameters(env_id):
    randomized_env = gym.make(env_id, randomize=RANDOMIZED_KWARGS[env_id]["randomize"])
    expected = run_trajectory(randomized_env, ACTIONS, seed=2)
    fixed_env = gym.make(
        env_id, substeps=randomized_env.unwrapped.substeps, **randomized_env.unwrapped.physics
    )
    np.testing.assert_allclose(
        run_trajectory(fixed_env, ACTIONS)[1], expected[1], rtol=0, atol=1e-13
    )
    assert np.abs(run_trajectory(randomized_env, ACTIONS, seed=3)[1] - expected[1]).max() > 1e-3


def test_substeps_with_randomization_is_the_maximum_over_range_corners():
    ranges = {"masses": (0.05, 5), "lengths": (0.2, 1)}
    corners = [
        {"masses": masses, "lengths": lengths}
        for masses in itertools.product(ranges["masses"], repeat=2)
        for lengths in itertools.product(ranges["lengths"], repeat=2)
    ]
    expected_substeps = max(gym.make(PENDULUM, **corner).unwrapped.substeps for corner in corners)
    assert gym.make(PENDULUM, randomize=ranges).unwrapped.substeps == expected_substeps > 1


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"masses": (0, 1)}, "invalid.*masses"),
        ({"inertias": (0, 1), "centers": (0, 1)}, "invalid.*inertia"),
        ({"masses": (2, 1)}, r"\(low, high\)"),
        ({"masses": 1}, r"\(low, high\)"),
        ({"action_delay": (0, 0.5)}, "an integer"),
        ({"lengths": (1e-6, 1)}, "substeps"),
        ({"frame_skip": (1, 2)}, "valid ones are: masses"),
        ([1, 2], "dictionary"),
    ],
)
def test_make_with_invalid_ranges_raises_value_error(ranges, message):
    with pytest.raises(ValueError, match=message):
        gym.make(PENDULUM, randomize=ranges)


@pytest.mark.parametrize(("delay", "frame_skip"), [(1, 1), (3, 1), (3, 2), (1, 4)])
def test_action_with_action_delay_is_applied_that_many_ticks_later(delay, frame_skip):
    _, delayed_states = run_trajectory(
        gym.make(SWIMMER, action_delay=delay, frame_skip=frame_skip), ACTIONS
    )
    tick_actions = np.vstack([np.zeros((delay, 2)), ACTIONS.repeat(frame_skip, axis=0)])[:-delay]
    np.testing.assert_array_equal(
        delayed_states,
        run_trajectory(gym.make(SWIMMER), tick_actions)[1][frame_skip - 1 :: frame_skip],
    )


def test_observation_noise_is_gaussian_and_does_not_affect_the_state():
    env_kwargs = {"observation": "angles", "observation_noise": (0.02, 0.3)}
    envs = gym.make_vec(PENDULUM, 4000, **env_kwargs)
    observations, _ = envs.reset(seed=0, options={"state": np.zeros(4)})
    standardized_noise = observations * [np.pi, np.pi, 10, 10] / [0.02, 0.02, 0.3, 0.3]
    assert all(stats.kstest(column, "norm").pvalue > 1e-3 for column in standardized_noise.T)
    next_observations = envs.step(np.zeros((4000, 2)))[0]
    assert np.abs(np.corrcoef(standardized_noise.T, next_observations.T) - np.eye(8)).max() < 0.06
    np.testing.assert_equal(
        run_trajectory(gym.make(PENDULUM, **env_kwargs), ACTIONS),
        run_trajectory(gym.make(PENDULUM), ACTIONS),
    )


def test_action_noise_is_gaussian_and_scales_with_max_torque():
    env_kwargs = {"max_torque": (8, 2), "gravity": 0}
    envs = gym.make_vec(PENDULUM, 4000, action_noise=0.1, **env_kwargs)
    envs.reset(seed=0)
    envs.step(np.zeros((4000, 2)))
    model = Model(PENDULUM, **env_kwargs)
    torques = np.linalg.solve(model.linearize(model.start, [0, 0])[1][2:], envs.state[:, 2:].T)
    assert all(stats.kstest(row, "norm").pvalue > 1e-3 for row in torques / [[0.8], [0.2]])


def test_penalties_are_quadratic_in_action_change_and_angular_velocity():
    rewards, states = run_trajectory(gym.make(PENDULUM, cost_start=0.05), ACTIONS)
    penalty_kwargs = {"smoothness_cost_weight": 0.3, "rate_cost_weight": 2}
    penalized_rewards, _ = run_trajectory(
        gym.make(PENDULUM, cost_start=0.05, **penalty_kwargs), ACTIONS
    )
    squared_changes = (np.diff(ACTIONS.astype(float), axis=0, prepend=0) ** 2).sum(axis=1)
    squared_velocities = (states[:, 2:] ** 2).sum(axis=1) * (np.arange(1, 13) >= 5)
    np.testing.assert_allclose(
        rewards - penalized_rewards, 0.3 * squared_changes + 2 * squared_velocities
    )


def test_observation_space_of_unbounded_entries_is_infinite_and_not_rescaled():
    env = gym.make(SWIMMER, reset_noise=1)
    assert np.isinf(env.observation_space.high[2:]).all()
    low = np.where(np.isinf(env.observation_space.low), -np.inf, 0).astype(np.float32)
    rescaled_env = gym.wrappers.RescaleObservation(
        gym.make(SWIMMER, reset_noise=1), low, env.observation_space.high
    )
    np.testing.assert_array_equal(rescaled_env.reset(seed=0)[0][2:], env.reset(seed=0)[0][2:])

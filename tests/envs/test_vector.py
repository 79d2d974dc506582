"""`TaskVectorEnv`, compared with Gymnasium's `SyncVectorEnv`."""

import copy
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from helpers import IDS, PENDULUM, SWIMMER

from swim_envs import DivergedError
from swim_envs.vector import TaskVectorEnv


def make_env_pair(env_id, env_count, autoreset_mode=AutoresetMode.NEXT_STEP, **env_kwargs):
    """Return a `TaskVectorEnv` and a `SyncVectorEnv` with equal parameters."""
    env_kwargs = {"max_episode_steps": 4, "reset_noise": 0.3, "frame_skip": 2, **env_kwargs}
    native_envs = gym.make_vec(env_id, env_count, autoreset_mode=autoreset_mode, **env_kwargs)
    assert isinstance(native_envs, TaskVectorEnv)
    native_envs.action_space.seed(0)
    vector_kwargs = {"autoreset_mode": autoreset_mode}
    return native_envs, gym.make_vec(env_id, env_count, "sync", vector_kwargs, **env_kwargs)


def assert_same_result(env_pair, call):
    """Apply `call` to each vector environment, assert equal results, and return the first."""
    actual, expected = (call(envs) for envs in env_pair)
    assert data_equivalence(actual, expected, exact=True), (actual, expected)
    return actual


@pytest.mark.parametrize("env_id", IDS)
@pytest.mark.parametrize("env_count", [1, 7, 100])
@pytest.mark.parametrize("autoreset_mode", AutoresetMode)
def test_vector_env_in_each_autoreset_mode_matches_sync_vector_env(
    env_id, env_count, autoreset_mode
):
    env_kwargs = {"cost_start": 0.04} if env_id == PENDULUM else {}
    env_pair = make_env_pair(env_id, env_count, autoreset_mode, **env_kwargs)
    rng = np.random.default_rng(0)
    assert env_pair[0].observation_space == env_pair[1].observation_space
    assert env_pair[0].metadata == env_pair[1].metadata

    def reset_pair(seed=None, mask=None):
        def reset_envs(envs):  # Each needs its own options, because `reset` may remove the mask.
            return envs.reset(seed=seed, options=None if mask is None else {"reset_mask": mask})

        assert_same_result(env_pair, reset_envs)

    reset_pair(0)
    for step in range(40):
        actions = 1.3 * env_pair[0].action_space.sample().astype(float)
        result = assert_same_result(env_pair, lambda envs, actions=actions: envs.step(actions))
        truncated = result[3]
        if autoreset_mode is AutoresetMode.DISABLED and truncated.any():
            reset_pair(mask=truncated)
        if step in (5, 14, 16):
            mask = (rng.random(env_count) < 0.5) | (np.arange(env_count) == 0)
            reset_pair(77 if step == 14 else None, mask)
        if step in (22, 31):
            reset_pair([None, *range(9, 8 + env_count)] if step == 22 else None)


@pytest.mark.parametrize("env_id", IDS)
def test_wrapped_vector_env_with_rendering_matches_sync_vector_env(env_id):
    def apply_wrappers(envs):
        wrappers = gym.wrappers.vector
        return wrappers.DictInfoToList(
            wrappers.NormalizeReward(wrappers.NormalizeObservation(envs))
        )

    native_envs, sync_envs = make_env_pair(env_id, 3, render_mode="rgb_array")
    env_pair = apply_wrappers(native_envs), apply_wrappers(sync_envs)
    assert_same_result(env_pair, lambda envs: envs.reset(seed=1))
    for _ in range(7):
        actions = native_envs.action_space.sample()
        assert_same_result(env_pair, lambda envs, actions=actions: envs.step(actions))
        assert_same_result(env_pair, lambda envs: envs.render())


def test_episode_statistics_across_autoresets_report_each_return():
    envs = gym.make_vec(PENDULUM, 2, max_episode_steps=3, cost_start=0)
    envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)
    envs.reset()
    infos = [envs.step(np.zeros((2, 2)))[4] for _ in range(7)]
    assert [infos[step]["episode"]["r"].tolist() for step in (2, 6)] == [[-12, -12]] * 2


@pytest.mark.parametrize(
    ("actions", "message"),
    [(np.zeros((2, 2)), "shape"), (np.zeros(6), "shape"), ([[0, 0], [0, 0], [0, np.nan]], "NaN")],
)
def test_step_with_invalid_actions_raises_and_preserves_the_state(actions, message):
    envs = gym.make_vec(SWIMMER, 3, reset_noise=1)
    envs.reset()
    state = envs.state
    with pytest.raises(ValueError, match=message):
        envs.step(actions)
    np.testing.assert_array_equal(envs.state, state)


def test_step_with_any_action_memory_layout_matches_sync_vector_env():
    env_pair = make_env_pair(SWIMMER, 5)
    assert_same_result(env_pair, lambda envs: envs.reset(seed=0))
    padded_actions = np.random.default_rng(0).uniform(-1, 1, (5, 4))
    for actions in (
        padded_actions[:, ::2],
        np.asfortranarray(padded_actions[:, :2]),
        padded_actions[:, :2].astype(">f8"),
    ):
        assert_same_result(env_pair, lambda envs, actions=actions: envs.step(actions))


def test_vector_env_on_invalid_use_raises_a_descriptive_error():
    envs = gym.make_vec(SWIMMER, 2, max_episode_steps=1, autoreset_mode="Disabled")
    actions = np.zeros((2, 2))
    with pytest.raises(ResetNeeded):
        envs.step(actions)
    with pytest.raises(ResetNeeded):
        envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(ValueError, match="2 entries"):
        envs.reset(seed=[1])
    with pytest.raises(ValueError, match="reset_mask"):
        envs.reset(options={"reset_mask": [0, 1]})
    envs.reset()
    envs.step(actions)
    with pytest.raises(ResetNeeded, match="reset_mask"):
        envs.step(actions)
    with pytest.raises(ValueError, match="SameStep"):
        gym.make_vec(SWIMMER, 2, autoreset_mode="same")


def test_step_on_divergence_raises_and_returns_only_finite_observations():
    envs = gym.make_vec(SWIMMER, 3, normal_drag=2000, substeps=1)
    envs.reset()
    with pytest.raises(DivergedError, match="substeps"):
        for _ in range(100):
            assert np.isfinite(envs.step(np.eye(3, 2))[0]).all()
    assert np.isfinite(envs.reset()[0]).all()


def test_later_steps_preserve_returned_values_and_match_a_deep_copy():
    envs, _ = make_env_pair(SWIMMER, 20, AutoresetMode.SAME_STEP)
    envs.reset(seed=0)
    actions = envs.action_space.sample()
    results = [envs.step(actions) for _ in range(5)]
    snapshot, copied_envs = copy.deepcopy(results), copy.deepcopy(envs)
    for _ in range(9):
        assert_same_result((envs, copied_envs), lambda envs: envs.step(actions))
    assert data_equivalence(results, snapshot, exact=True)


@pytest.mark.parametrize("reset_noise", [0, 0.1])
def test_peak_memory_per_sub_environment_is_under_two_kilobytes(reset_noise):
    gym.make_vec(SWIMMER, 1)
    tracemalloc.start()
    envs = gym.make_vec(SWIMMER, 2000, reset_noise=reset_noise)
    envs.reset(seed=0)
    envs.step(np.zeros((2000, 2)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes / 2000 < (2048 if reset_noise else 900)

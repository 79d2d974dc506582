"""The contract of every task. Each built-in task in the registry is tested here."""

import copy
import dataclasses
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from helpers import ACROBOT, IDS, PENDUBOT
from hypothesis import given
from hypothesis import strategies as st

from swim_envs import DivergedError

pytestmark = pytest.mark.parametrize("env_id", IDS)


def make_reset_env(env_id, **env_kwargs):
    env = gym.make(env_id, **env_kwargs)
    env.reset(seed=0)
    env.action_space.seed(0)
    return env


def test_check_env_with_default_parameters_emits_no_warning(env_id):
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*value is -?infinity")  # Swimmer-v5 warns too.
        check_env(gym.make(env_id).unwrapped)


def test_episode_at_the_step_limit_truncates_without_terminating(env_id):
    env = make_reset_env(env_id)
    done_flags = [
        env.step(env.action_space.sample())[2:4] for _ in range(env.spec.max_episode_steps)
    ]
    assert done_flags == [(False, False)] * (len(done_flags) - 1) + [(False, True)]
    assert env.unwrapped.time == pytest.approx(len(done_flags) * env.unwrapped.tick)


@given(data=st.data())
def test_step_with_any_finite_action_clips_and_rounds_it_to_float32(env_id, data):
    env, other_env = make_reset_env(env_id), make_reset_env(env_id)
    number_strategy = (
        st.floats(-2, 2) | st.floats(allow_nan=False, allow_infinity=False) | st.integers(-9, 9)
    )
    values = data.draw(st.tuples(*[number_strategy] * env.action_space.shape[0]))
    action = data.draw(st.sampled_from([list, tuple, np.array]))(values)
    observation, reward, *_ = env.step(action)
    expected = other_env.step(np.clip(values, -1, 1).astype(np.float32))
    np.testing.assert_array_equal(observation, expected[0])
    assert reward == expected[1]
    assert list(action) == list(values)


@pytest.mark.parametrize(
    ("corrupt_action", "message"),
    [
        (lambda action: action * np.nan, "NaN"),
        (lambda action: action + np.inf, "inf"),
        (lambda action: action[0], "shape"),
        (lambda action: 0.5, "shape"),
        (lambda action: np.hstack([action, 0]), "shape"),
        (lambda action: action[np.newaxis], "shape"),
        (lambda action: action[:, np.newaxis], "shape"),
        (lambda action: action.astype(str), "numbers"),
        (lambda action: action * 1j, "numbers"),
        (lambda action: None, "numbers"),
    ],
)
def test_step_with_an_invalid_action_raises_and_preserves_the_state(
    env_id, corrupt_action, message
):
    env = make_reset_env(env_id, reset_noise=0.1)
    state = env.unwrapped.state
    with pytest.raises(ValueError, match=message):
        env.step(corrupt_action(env.action_space.sample()))
    np.testing.assert_array_equal(env.unwrapped.state, state)
    assert env.unwrapped.time == 0


def test_error_for_an_unknown_name_lists_the_valid_names(env_id):
    with pytest.raises(ValueError, match=r"'frameskip'.*frame_skip"):
        gym.make(env_id, frameskip=2)
    with pytest.raises(ValueError, match=r"'sate'.*state, time"):
        make_reset_env(env_id).reset(options={"sate": 0})
    with pytest.raises(ValueError, match=r"rgb_array.*'rgb'"), pytest.warns(UserWarning):
        gym.make(env_id, render_mode="rgb")


def test_reset_with_invalid_options_raises_and_preserves_the_state(env_id):
    env = make_reset_env(env_id, reset_noise=0.1)
    state = env.unwrapped.state
    invalid_states = [{"state": state * np.nan}, {"state": state[1:]}, {"state": state + 1e300}]
    invalid_times = [{"time": -1}, {"time": 0.001}, {"time": np.nan}, {"time": [1, 2]}]
    for options in invalid_states + invalid_times:
        with pytest.raises(ValueError, match=next(iter(options))):
            env.reset(options=options)
    np.testing.assert_array_equal(env.unwrapped.state, state)


def test_step_and_render_before_reset_raise_reset_needed(env_id):
    wrapped_env = gym.make(env_id, render_mode="rgb_array")
    for env in (wrapped_env, wrapped_env.unwrapped):
        with pytest.raises(ResetNeeded):
            env.step(env.action_space.sample())
        with pytest.raises(ResetNeeded):
            env.render()


def test_returned_values_after_later_calls_are_unchanged(env_id):
    env = make_reset_env(env_id)
    results = env.step(env.action_space.sample()), env.unwrapped.state
    snapshot = copy.deepcopy(results)
    env.step(env.action_space.sample())
    env.reset()
    np.testing.assert_equal(results, snapshot)


@pytest.mark.parametrize("render_mode", [None, "rgb_array", "human"])
@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_env_copy_during_an_episode_continues_identically(env_id, render_mode, copy_env):
    env = make_reset_env(env_id, reset_noise=0.3, render_mode=render_mode)
    action = env.action_space.sample()
    env.step(action)
    if render_mode:
        env.render()
    other_env = copy_env(env)
    np.testing.assert_equal(other_env.step(action), env.step(action))
    if render_mode:
        np.testing.assert_equal(other_env.render(), env.render())
    np.testing.assert_equal(other_env.reset(), env.reset())
    env.close()
    other_env.close()


def test_reset_with_state_and_time_restores_the_episode_without_reset_noise(env_id):
    env = make_reset_env(env_id, reset_noise=0.5)
    other_env = make_reset_env(env_id, reset_noise=0.5)
    for _ in range(env.spec.max_episode_steps * 2 // 3):
        env.step(env.action_space.sample())
    other_env.reset(options={"state": env.unwrapped.state, "time": env.unwrapped.time})
    action = env.action_space.sample()
    np.testing.assert_equal(other_env.step(action), env.step(action))


def test_step_with_frame_skip_repeats_the_action_and_sums_the_rewards(env_id):
    reference_env, frame_skip_env = make_reset_env(env_id), make_reset_env(env_id, frame_skip=7)
    assert frame_skip_env.unwrapped.dt == pytest.approx(7 * reference_env.unwrapped.tick)
    assert frame_skip_env.metadata["render_fps"] == pytest.approx(1 / frame_skip_env.unwrapped.dt)
    assert reference_env.metadata["render_fps"] == (500 if env_id in (ACROBOT, PENDUBOT) else 100)
    for _ in range(80):
        action, reward_sum = reference_env.action_space.sample(), 0.0
        for _ in range(7):
            observation, reward, *_ = reference_env.step(action)
            reward_sum += reward
        np.testing.assert_equal(frame_skip_env.step(action)[:2], (observation, reward_sum))


def test_substeps_with_default_parameters_is_one(env_id):
    assert gym.make(env_id).unwrapped.substeps == 1


@given(data=st.data())
def test_make_with_arbitrary_parameters_names_the_invalid_one_or_steps_finitely(env_id, data):
    names = [field.name for field in dataclasses.fields(gym.make(env_id).unwrapped.task)]
    number_strategy = st.floats(0.01, 30) | st.floats() | st.integers(-2, 40)
    value_strategy = (
        number_strategy
        | st.tuples(number_strategy, number_strategy)
        | st.sampled_from([None, "x", True, [], {}, 10**400])
    )
    env_kwargs = data.draw(st.dictionaries(st.sampled_from(names), value_strategy, max_size=3))
    try:
        env = make_reset_env(env_id, **env_kwargs)
    except ValueError as error:
        assert any(name in str(error) for name in names)
        return
    assert "links" in env_kwargs or env.observation_space == gym.make(env_id).observation_space
    try:
        for _ in range(20):
            observation, reward, *_ = env.step(np.sign(env.action_space.sample()))
            assert observation in env.observation_space
            assert np.isfinite(reward)
    except DivergedError:
        assert env_kwargs.keys() & {"substeps", "reset_noise", "action_noise"}


@pytest.mark.parametrize("make_env", [gym.make, gym.make_vec])
def test_parameter_attributes_after_make_are_read_only(env_id, make_env):
    env = make_env(env_id, reset_noise=0.25).unwrapped
    assert env.reset_noise == 0.25
    for name in [field.name for field in dataclasses.fields(env.task)]:
        with pytest.raises(AttributeError, match="create a new environment"):
            setattr(env, name, 2)
    with pytest.raises(AttributeError, match="reset"):
        env.state = env.state

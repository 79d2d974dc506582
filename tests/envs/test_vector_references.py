"""The vector, SB3 and JAX environments behave as their references when episodes end or fail."""

import sys
import types

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import PENDULUM, RANDOMIZED_KWARGS, SWIMMER, OneStepEnv, register_task
from hypothesis import given
from hypothesis import strategies as st

import agents
import swim_envs.jax
from swim_envs import DivergedError
from swim_envs.maths import log, sqrt

# The state falls toward zero. Below it, the derivative or the reward is NaN.
COUNTDOWN = register_task(
    max_episode_steps=7,
    fields={"terminal_level": 0.02, "reward_level": -1.0},
    start=(0.045, 0.0),
    angle_entries=(0,),
    rates=lambda self, state, torque: (torque[0] - 0.5, sqrt(state[0])),
    reward=lambda self, state, torque, time: {"height": log(state[0] - self.reward_level)},
    terminated=lambda self, state: state[0] < self.terminal_level,
)
ENV_KWARGS = st.fixed_dictionaries(
    {
        "terminal_level": st.sampled_from([0.016, 0.005, -1.0]),
        "reward_level": st.sampled_from([-1.0, 0.01]),
        "reset_noise": st.sampled_from([0.0, 0.02]),
        "frame_skip": st.sampled_from([1, 2]),
    },
    optional={"max_episode_steps": st.sampled_from([None, -1, 1, 4])},
)


def record_steps(step, actions):
    """Return the results of `step` up to the first divergence, which is recorded too."""
    results = []
    for action in actions:
        try:
            results.append(step(action))
        except DivergedError:
            return [*results, "diverged"]
    return results


def sample_actions(seed, env_count):
    return np.random.default_rng(seed).uniform(-1, 1, (20, env_count, 1)).astype(np.float32)


@given(ENV_KWARGS, st.sampled_from(AutoresetMode), st.integers(1, 9), st.integers(0, 2**32))
def test_native_vector_env_equals_sync_vector_env(env_kwargs, mode, env_count, seed):
    def run(envs):
        def step(action):
            observations, rewards, terminated, truncated, info = envs.step(action)
            is_done = terminated | truncated
            results = [observations, rewards, terminated, truncated, info["height"]]
            if mode is AutoresetMode.DISABLED and is_done.any():
                results.append(envs.reset(options={"reset_mask": is_done})[0])
            if mode is AutoresetMode.SAME_STEP and is_done.any():
                results += [*info["final_obs"][is_done], info["final_info"]["height"]]
            return results

        return [envs.reset(seed=seed)[0], *record_steps(step, sample_actions(seed, env_count))]

    native = gym.make_vec(COUNTDOWN, env_count, autoreset_mode=mode, **env_kwargs)
    sync = gym.make_vec(COUNTDOWN, env_count, "sync", {"autoreset_mode": mode}, **env_kwargs)
    np.testing.assert_equal(run(native), run(sync))


@given(ENV_KWARGS, st.integers(1, 9), st.integers(0, 2**31))
def test_sb3_adapter_equals_sb3s_own_vec_env(env_kwargs, env_count, seed):
    env_util = pytest.importorskip("stable_baselines3.common.env_util")
    from swim_envs import sb3

    def run(make_vec_env):
        envs = make_vec_env(COUNTDOWN, env_count, seed, env_kwargs=dict(env_kwargs))

        def step(action):
            observations, rewards, dones, infos = envs.step(action)
            for info in infos:
                info.get("episode", {}).pop("t", None)
            return observations, rewards, dones, infos

        limit = envs.get_attr("spec")[0].max_episode_steps
        return [limit, envs.reset(), *record_steps(step, sample_actions(seed, env_count))]

    np.testing.assert_equal(run(sb3.make_vec_env), run(env_util.make_vec_env))


@pytest.mark.filterwarnings("ignore:.*failed")
@given(ENV_KWARGS.filter(lambda x: x.get("max_episode_steps") != -1), st.integers(0, 2**32))
def test_episodes_fail_identically_on_every_rollout_backend(env_kwargs, seed):
    parameters = np.random.default_rng(seed).uniform(-1, 1, (5, 3))
    sources = [
        lambda: gym.make(COUNTDOWN, **env_kwargs),
        lambda: gym.make_vec(COUNTDOWN, 3, **env_kwargs),
        lambda: gym.make_vec(COUNTDOWN, 3, "sync", **env_kwargs),
    ]
    expected = agents.evaluate(COUNTDOWN, agents.MLP(()), parameters, env_kwargs=env_kwargs)
    for source in sources:
        np.testing.assert_array_equal(agents.evaluate(source, agents.MLP(()), parameters), expected)


def test_an_action_for_an_environment_that_only_resets_is_ignored():
    envs = gym.make_vec(SWIMMER, 2, max_episode_steps=1)
    envs.reset(seed=0)
    envs.step(np.zeros((2, 2)))
    assert envs.step(np.full((2, 2), np.nan))[1].tolist() == [0, 0]


def test_a_nan_observation_after_an_episodes_end_does_not_change_its_return():
    class NanAfterAutoresetEnv(OneStepEnv):
        def reset(self, *, seed=None, options=None):
            self.step_count, self.length = 0, 9 if seed is None else 2 + seed
            return np.full(1, np.nan if seed is None else 0, np.float32), {}

        def step(self, action):
            self.step_count += 1
            return np.ones(1, np.float32), 1.0, self.step_count == self.length, False, {}

    def make_envs():
        return gym.vector.SyncVectorEnv([NanAfterAutoresetEnv] * 4)

    assert agents.evaluate(make_envs, agents.MLP(()), [1, 1, 1, 1], episodes=4) == 3.5


def test_attribute_methods_match_sync_vector_env():
    all_envs = [
        gym.make_vec(SWIMMER, 3, mode, **RANDOMIZED_KWARGS[SWIMMER]) for mode in (None, "sync")
    ]
    for envs in all_envs:
        envs.reset(seed=0)
        envs.set_attr("tag", ["a", "b", "c"])
        with pytest.raises(AttributeError, match="read-only"):
            envs.set_attr("link_mass", 2.0)
    for name in ("link_length", "state", "time", "physics", "action_space", "tag"):
        np.testing.assert_equal(*(envs.get_attr(name) for envs in all_envs))
        np.testing.assert_equal(*(envs.call(name) for envs in all_envs))


def test_a_nan_state_ends_a_jax_episode():
    env, params = swim_envs.jax.make(SWIMMER)
    key = jax.random.key(0)
    observation, state, reward, done, _ = env.step(
        key, env.reset(key)[1], np.full(2, np.nan), params
    )
    assert done and np.isnan(reward) and np.isfinite(observation).all() and state.time == 0


@pytest.mark.parametrize("env_id", [PENDULUM, COUNTDOWN])
def test_jax_debugging_flags_raise_no_false_alarm(env_id):
    env, params = swim_envs.jax.make(env_id, **RANDOMIZED_KWARGS.get(env_id, {}))
    reset_key, step_key = jax.random.split(jax.random.key(0))
    with jax.debug_nans(), jax.debug_infs(), jax.disable_jit(), jax.numpy_rank_promotion("raise"):
        state = env.reset(reset_key, params)[1]
        assert np.isfinite(env.step(step_key, state, np.zeros(env.num_actions), params)[2])


def test_jax_spaces_are_gymnax_boxes_if_gymnax_is_imported(monkeypatch):
    spaces = types.SimpleNamespace(Box=type("Box", (), {}))
    monkeypatch.setitem(sys.modules, "gymnax.environments.spaces", spaces)
    env, params = swim_envs.jax.make(SWIMMER)
    space = env.observation_space(params)
    assert isinstance(space, spaces.Box) and space.contains(space.sample(jax.random.key(0)))

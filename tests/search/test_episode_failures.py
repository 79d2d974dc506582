"""An exception fails only the episode that raised it, and no environment is left open."""

import functools
import multiprocessing
import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import agents
from swim_envs import DivergedError

POLICY = agents.MLP(())
FAILING_SEED = 2


class FailingEnv(gym.Env):
    """Gives a reward of 1 for `seed + 1` steps, and raises in the episode with `failing_seed`."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, method="step", error_class=RuntimeError, failing_seed=FAILING_SEED):
        self.method, self.error_class, self.failing_seed = method, error_class, failing_seed
        self.is_closed = False

    def reset(self, *, seed=None, options=None):
        self.episode_seed, self.remaining_steps = seed, (seed or 0) + 1
        self.inject_error("reset")
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.remaining_steps -= 1
        if self.remaining_steps == 0:
            self.inject_error("step")
        return np.ones(1, np.float32), 1.0, self.remaining_steps == 0, False, {}

    def inject_error(self, method):
        if method == self.method and self.episode_seed == self.failing_seed:
            if self.error_class is None:
                os._exit(1)  # Simulates a crash of the simulator's process.
            raise self.error_class(f"injected error in {method}")

    def close(self):
        self.is_closed = True


def vectorize(make_env, vector_class):
    """Return a factory of three environments in a `vector_class`, or `make_env` for None."""
    return make_env if vector_class is None else lambda: vector_class([make_env] * 3)


def compute_returns(env, episodes=5, **kwargs):
    controller = agents.Controller.from_parameters(FailingEnv, POLICY, np.zeros(2))
    return controller.returns(env, episodes=episodes, seed=0, workers=1, **kwargs)


@pytest.fixture
def created_envs():
    return []


@pytest.fixture
def make_tracked_env(created_envs):
    """A factory of `FailingEnv` that appends each instance to `created_envs`."""

    def make_env(*arguments):
        created_envs.append(FailingEnv(*arguments))
        return created_envs[-1]

    return make_env


@pytest.mark.parametrize("vector_class", [None, SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("method", ["reset", "step"])
def test_error_fails_only_its_episode_with_one_warning(method, vector_class):
    with pytest.warns(UserWarning) as caught:
        returns = compute_returns(vectorize(functools.partial(FailingEnv, method), vector_class))
    np.testing.assert_array_equal(returns, [1, 2, np.nan, 4, 5])
    assert sum("count as failed" in str(warning.message) for warning in caught) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("vector_class", [None, SyncVectorEnv])
@pytest.mark.parametrize("method", ["reset", "step"])
def test_divergence_fails_only_its_episode_without_a_warning(method, vector_class):
    make_env = functools.partial(FailingEnv, method, DivergedError, 1)
    returns = compute_returns(vectorize(make_env, vector_class))
    np.testing.assert_array_equal(returns, [1, np.nan, 3, 4, 5])


def test_crash_of_an_async_worker_fails_only_its_episode():
    make_env = functools.partial(FailingEnv, "step", None, 1)
    processes_before = set(multiprocessing.active_children())
    with pytest.warns(UserWarning) as caught:
        returns = compute_returns(vectorize(make_env, AsyncVectorEnv), episodes=3)
    np.testing.assert_array_equal(returns, [1, np.nan, 3])
    assert any("count as failed" in str(warning.message) for warning in caught)
    assert set(multiprocessing.active_children()) <= processes_before


def test_error_in_an_automatic_reset_fails_no_episode():
    make_env = functools.partial(FailingEnv, "reset", RuntimeError, None)
    returns = compute_returns(vectorize(make_env, SyncVectorEnv))
    np.testing.assert_array_equal(returns, [1, 2, 3, 4, 5])


@pytest.mark.parametrize("vector_class", [None, SyncVectorEnv])
def test_error_in_reset_is_raised_if_every_episode_fails(vector_class):
    make_env = functools.partial(FailingEnv, "reset", RuntimeError, 0)
    with pytest.raises(RuntimeError, match="injected error in reset"):
        compute_returns(vectorize(make_env, vector_class), episodes=1)


@pytest.mark.parametrize("vector_class", [None, SyncVectorEnv])
def test_replaced_environments_are_closed(vector_class, make_tracked_env, created_envs):
    with pytest.warns(UserWarning, match="injected error"):
        compute_returns(vectorize(make_tracked_env, vector_class))
    assert len(created_envs) > 1 and all(env.is_closed for env in created_envs)


def test_environment_with_an_unsupported_space_is_closed(make_tracked_env, created_envs):
    def make_env():
        env = make_tracked_env()
        env.action_space = gym.spaces.Text(3)
        return env

    with pytest.raises(ValueError):
        agents.search(make_env, budget=10)
    assert created_envs and all(env.is_closed for env in created_envs)


def test_rejected_vector_environments_are_closed(make_tracked_env, created_envs):
    make_env = vectorize(lambda: gym.wrappers.TimeLimit(make_tracked_env(), 5), SyncVectorEnv)
    with pytest.raises(ValueError, match="max_episode_steps=6 exceeds"):
        compute_returns(make_env, env_kwargs={"max_episode_steps": 6})
    assert len(created_envs) == 3 and all(env.is_closed for env in created_envs)
    with pytest.raises(ValueError, match="single environment"):
        agents.play(abs, make_env)
    assert len(created_envs) == 6 and all(env.is_closed for env in created_envs)

"""Python episode loops for a Gymnasium environment and for a vector environment.

Both loops have the failure policy of the compiled kernel: a failure costs only the episode that
caused it, whose return is NaN. This includes an exception from `reset` or from `step`.
"""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from agents.environments import (
    DEFAULT_STEP_LIMIT,
    SingleEnv,
    convert_reward,
    discard_env,
    get_time_limit,
)
from agents.policies import EnvInterface, FittedPolicy
from agents.rollouts.actor import Actor
from agents.rollouts.backend import MAX_EPISODE_STEPS
from swim_envs import DivergedError
from swim_envs.arrays import FloatArray
from swim_envs.vector import TaskVectorEnv

type EpisodeJob = tuple[FloatArray, int]  # Policy parameters and a seed.

# The vector environments whose `reset` accepts a list with one seed per sub-environment.
_SEED_LIST_CLASSES = gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv, TaskVectorEnv


class EpisodeOptions(NamedTuple):
    """The fields of a `RolloutBatch` that apply to each of its episodes."""

    collect_info: bool
    step_limit: int | None


class EpisodeResult(NamedTuple):
    """The result of one episode. `RolloutResult` documents the corresponding arrays."""

    total_reward: float  # NaN if the episode failed.
    step_count: int
    observation_checksum: int
    observation_moments: FloatArray
    info: dict[str, Any] | None
    hit_step_limit: bool  # The environment has no time limit, and the runner truncated it.
    error: Exception | None


def _build_result(
    total_reward: float,
    step_count: int,
    moments: FloatArray,
    info: dict[str, Any] | None,
    hit_step_limit: bool = False,
    error: Exception | None = None,
) -> EpisodeResult:
    """Build a result with a copy of `moments`, which is a row of `Actor.moments`."""
    has_diverged = np.isnan(moments[0])  # The actor's marker for a NaN policy output.
    if has_diverged or not np.isfinite(total_reward):
        total_reward = np.nan
    checksum = zlib.crc32(moments.data)
    return EpisodeResult(
        total_reward, step_count, checksum, moments.copy(), info, hit_step_limit, error
    )


def _classify_error(exception: Exception) -> Exception | None:
    """Return the error to report for an episode that `exception` has ended.

    Divergence is an expected result of bad policy parameters, so it is not reported. Any other
    exception is, and it leaves the environment in an undefined state.
    """
    return None if isinstance(exception, DivergedError) else exception


class EnvRunner:
    """Runs episodes one at a time in a single environment."""

    batch_size = 1

    def __init__(self, env_factory: Callable[[], SingleEnv], env: SingleEnv) -> None:
        self._env_factory = env_factory
        self.env = env
        self.interface = EnvInterface.from_env(self.env)
        self.time_limit = get_time_limit(self.env)
        self._step_limit = MAX_EPISODE_STEPS if self.time_limit else DEFAULT_STEP_LIMIT
        self._get_actor = functools.lru_cache(maxsize=4)(Actor)
        self._has_checked_spaces = False

    def run_episodes(
        self, fitted_policy: FittedPolicy, jobs: Sequence[EpisodeJob], options: EpisodeOptions
    ) -> list[EpisodeResult]:
        """Run one episode per job, and return the results in the order of `jobs`."""
        actor = self._get_actor(fitted_policy)
        return [self._run_episode(actor, *job, options) for job in jobs]

    def _run_episode(
        self, actor: Actor, parameters: FloatArray, seed: int, options: EpisodeOptions
    ) -> EpisodeResult:
        actor.reset(parameters)
        try:
            observation, info = self.env.reset(seed=seed)
        except Exception as exception:
            return _build_result(np.nan, 0, actor.moments[0], None, error=self._recover(exception))
        if not self._has_checked_spaces:
            self._check_spaces()
        total_reward, step_count = 0.0, 0
        hit_step_limit, error = False, None
        last_step = options.step_limit or self._step_limit
        step, act = self.env.step, actor.act  # Avoids two attribute lookups per step.
        try:
            for step_count in range(1, last_step + 1):  # noqa: B007 (used after the loop)
                observation, reward, terminated, truncated, info = step(act(observation))
                total_reward += convert_reward(reward)
                if terminated or truncated:
                    break
            else:
                hit_step_limit = options.step_limit is None
        except Exception as exception:
            total_reward, error = np.nan, self._recover(exception)
        final_info = dict(info) if options.collect_info else None
        return _build_result(
            total_reward, step_count, actor.moments[0], final_info, hit_step_limit, error
        )

    def _recover(self, exception: Exception) -> Exception | None:
        """Replace the environment if `exception` requires it, and return the error to report."""
        error = _classify_error(exception)
        if error is not None:
            discard_env(self.env)
            self.env = self._env_factory()
        return error

    def _check_spaces(self) -> None:
        """Raise ValueError if the first `reset` has changed the size of either space."""
        before, after = self.interface, EnvInterface.from_env(self.env)
        if (after.inputs, after.outputs) != (before.inputs, before.outputs):
            raise ValueError(
                "the environment's spaces changed at its first reset, from "
                f"{before.inputs} inputs and {before.outputs} outputs to {after.inputs} and "
                f"{after.outputs}; as env, pass a function that creates the environment, resets "
                "it once and returns it"
            )
        self._has_checked_spaces = True


class VectorEnvRunner:
    """Runs one episode per sub-environment of a `VectorEnv` or an EnvPool, in lockstep."""

    def __init__(self, env_factory: Callable[[], Any], env: Any, step_limit: int | None) -> None:
        self._env_factory = env_factory
        self.env = env
        self.interface = EnvInterface.from_env(env)
        self.time_limit = step_limit or get_time_limit(env)
        self.batch_size: int = getattr(env, "num_envs", None) or len(env)
        self.has_per_episode_seeds = isinstance(getattr(env, "unwrapped", env), _SEED_LIST_CLASSES)
        if getattr(env, "is_async", False):
            raise ValueError(
                "an EnvPool must step all its environments together, but this one is "
                "asynchronous; create it without batch_size"
            )
        self._is_envpool = not isinstance(env, gym.vector.VectorEnv)
        self._autoreset_mode = AutoresetMode(
            env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        )
        self._get_actor = functools.lru_cache(maxsize=4)(Actor)
        # The actor takes a batch of `Box` observations whole. Others are split, using this space.
        space = self.interface.observation_space
        is_box = isinstance(space, gym.spaces.Box)
        self._batched_space = None if is_box else batch_space(space, self.batch_size)

    def run_episodes(
        self, fitted_policy: FittedPolicy, jobs: Sequence[EpisodeJob], options: EpisodeOptions
    ) -> list[EpisodeResult]:
        """Run one episode per job, and return the results in the order of `jobs`."""
        actor = self._get_actor(fitted_policy, self.batch_size)
        results: list[EpisodeResult] = []
        for start in range(0, len(jobs), self.batch_size):
            results += self._run_batch(actor, jobs[start : start + self.batch_size], options)
        return results

    def _run_batch(
        self, actor: Actor, jobs: Sequence[EpisodeJob], options: EpisodeOptions
    ) -> list[EpisodeResult]:
        """Run at most `batch_size` jobs, until the last of their episodes has ended.

        An exception does not identify the sub-environment that raised it, so the episodes that
        it interrupts are rerun separately. Only one that raises on its own counts as failed.
        """
        size, space = self.batch_size, self._batched_space
        padding = [jobs[0]] * (size - len(jobs))
        parameters, seeds = zip(*jobs, *padding, strict=True)
        actor.reset(np.array(parameters))
        actor.active_mask[len(jobs) :] = 0
        is_active = actor.active_mask > 0
        returns, step_counts = np.zeros(size), np.zeros(size, int)
        infos: list[dict[str, Any] | None] = [None] * size
        step_limit = options.step_limit or self.time_limit
        last_step = step_limit or DEFAULT_STEP_LIMIT
        step, error = 0, None
        try:
            observations = self._reset_env(seeds)
            for step in range(1, last_step + 1):
                rows = observations if space is None else iterate(space, observations)
                actions = actor.act_on_batch(rows)
                observations, rewards, terminated, truncated, info = self.env.step(actions)
                np.add(returns, rewards, out=returns, where=is_active)
                is_done = terminated | truncated
                if step < last_step and not is_done.any():
                    continue
                has_ended = is_active & (is_done | (step == last_step))
                step_counts[has_ended] = step
                actor.active_mask[has_ended] = 0
                if options.collect_info:
                    for index in np.flatnonzero(has_ended).tolist():
                        final_info = info.get("final_info", info) if is_done[index] else info
                        infos[index] = _extract_info(final_info, index)
                is_active = is_active & ~has_ended
                if not is_active.any():
                    break
                if self._autoreset_mode is AutoresetMode.DISABLED:
                    observations, _ = self.env.reset(options={"reset_mask": is_done})
        except Exception as exception:
            returns[is_active], step_counts[is_active] = np.nan, step
            error = _classify_error(exception)
            # Even after divergence, since any exception stops a worker of an `AsyncVectorEnv`.
            discard_env(self.env)
            self.env = self._env_factory()

        hit_step_limit = step_limit is None and step_counts.max() == last_step
        episodes = zip(returns[: len(jobs)], step_counts, actor.moments, infos, strict=False)
        results = [_build_result(*episode, hit_step_limit) for episode in episodes]
        for index in np.flatnonzero(is_active).tolist():  # Empty, unless there was an exception.
            if len(jobs) == 1:
                results[index] = results[index]._replace(error=error)
            else:
                (results[index],) = self._run_batch(actor, [jobs[index]], options)
        return results

    def _reset_env(self, seeds: Sequence[int]) -> Any:
        """Reset with as many of `seeds` as the environment accepts, and return the observations."""
        if self._is_envpool:  # An EnvPool is seeded only when it is created.
            return self.env.reset()[0]
        return self.env.reset(seed=list(seeds) if self.has_per_episode_seeds else seeds[0])[0]


def _extract_info(vector_info: dict[str, Any], index: int) -> dict[str, Any]:
    """Return one sub-environment's `info`, without Gymnasium's `_key` masks."""
    return {
        key: values[index]
        for key, values in vector_info.items()
        if isinstance(values, np.ndarray) and not key.startswith("_")
    }

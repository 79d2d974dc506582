"""Stable-Baselines3's `make_vec_env`, on the native vector environment. Needs the `sb3` extra."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from stable_baselines3.common import env_util
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from swim_envs import validation
from swim_envs.registry import find_spec, is_task_spec

__all__ = ["make_vec_env"]

type _Info = dict[str, Any]


def make_vec_env(
    env_id: str | Callable[..., gym.Env[Any, Any]],
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | None = None,
    wrapper_class: Callable[..., gym.Env[Any, Any]] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    vec_env_cls: type[DummyVecEnv | SubprocVecEnv] | None = None,
    vec_env_kwargs: dict[str, Any] | None = None,
    monitor_kwargs: dict[str, Any] | None = None,
    wrapper_kwargs: dict[str, Any] | None = None,
    **kwargs: Any,
) -> VecEnv:
    """Create a monitored `VecEnv`: a drop-in replacement for Stable-Baselines3's function.

    A registered task runs in one native vector environment. Any other environment is delegated to
    Stable-Baselines3 and runs at its speed, as is a call that requires separate environment
    objects: one with `wrapper_class`, `vec_env_kwargs`, `monitor_kwargs`, or a `vec_env_cls` other
    than `DummyVecEnv`.

    Args:
        env_id: An environment id, or a function that creates an environment.
        n_envs: The number of sub-environments.
        seed: The seed of the first sub-environment. The others use the following integers.
        start_index: The rank of the first sub-environment, which names its monitor file.
        monitor_dir: The directory for the monitor files. None writes no files.
        wrapper_class: A wrapper to apply to each sub-environment.
        env_kwargs: Arguments for the environment, such as task parameters.
        vec_env_cls: The `VecEnv` class.
        vec_env_kwargs: Arguments for `vec_env_cls`.
        monitor_kwargs: Arguments for each `Monitor`.
        wrapper_kwargs: Arguments for `wrapper_class`.
        **kwargs: Further arguments for the environment, which override `env_kwargs`.

    Returns:
        A `VecEnv` with `n_envs` sub-environments.

    Raises:
        ValueError: If an argument for the environment is invalid.
    """
    env_kwargs = validation.validate_mapping("env_kwargs", env_kwargs) | kwargs
    spec = find_spec(env_id) if isinstance(env_id, str) else None
    task_spec = spec if spec and is_task_spec(spec) else None
    needs_separate_envs = (
        wrapper_class or vec_env_kwargs or monitor_kwargs or vec_env_cls not in (None, DummyVecEnv)
    )
    if needs_separate_envs or task_spec is None:
        if task_spec and isinstance(env_id, str) and ":" not in env_id:
            env_id = f"swim_envs:{env_id}"  # A subprocess must import the package to find the id.
        return env_util.make_vec_env(
            env_id,
            n_envs,
            seed,
            start_index,
            monitor_dir,
            wrapper_class,
            env_kwargs,
            vec_env_cls,
            vec_env_kwargs,
            monitor_kwargs,
            wrapper_kwargs,
        )
    envs = _VecEnvAdapter(task_spec, n_envs, env_kwargs)
    if monitor_dir is not None:
        for rank, env in enumerate(envs.envs, start_index):
            header: dict[str, float | str] = {"t_start": envs.start_time, "env_id": task_spec.id}
            env.results_writer = ResultsWriter(str(Path(str(monitor_dir), str(rank))), header)
    if seed is not None:
        envs.action_space.seed(seed + start_index)
    envs.seed(seed)
    return envs


class _SubEnvProxy:
    """One sub-environment as `get_attr` and `env_method` see it, with the API of `Monitor`."""

    def __init__(self, adapter: "_VecEnvAdapter", index: int) -> None:
        self._adapter, self._index = adapter, index
        self.episode_returns: list[float] = []
        self.episode_lengths: list[int] = []
        self.episode_times: list[float] = []
        self.results_writer: ResultsWriter | None = None

    unwrapped = property(lambda self: self)
    render_mode = property(lambda self: self._adapter.requested_render_mode)
    spec = property(lambda self: self._adapter.single_spec)
    observation_space = property(lambda self: self._adapter.vector_env.single_observation_space)
    action_space = property(lambda self: self._adapter.vector_env.single_action_space)
    state = property(lambda self: self._adapter.vector_env.state[self._index])
    time = property(lambda self: float(self._adapter.vector_env.time[self._index]))
    physics = property(lambda self: self._adapter.vector_env.get_physics(self._index))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("step", "close"):
            raise AttributeError(f"a sub-environment of a VecEnv has no attribute {name!r}")
        return getattr(self._adapter.vector_env, name)

    def apply_push(self, torque: Any, duration: float) -> None:
        self._adapter.vector_env.apply_push(torque, duration, self._index)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self, name)

    def get_episode_rewards(self) -> list[float]:
        return self.episode_returns

    def get_episode_lengths(self) -> list[int]:
        return self.episode_lengths

    def get_episode_times(self) -> list[float]:
        return self.episode_times

    def get_total_steps(self) -> int:
        return self._adapter.step_count

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, _Info]:
        adapter, mask = self._adapter, np.arange(self._adapter.num_envs) == self._index
        observations, info = adapter.vector_env.reset(
            seed=[seed] * len(mask), options={**(options or {}), "reset_mask": mask}
        )
        adapter.record_resets(info, mask)
        return observations[self._index], adapter.reset_infos[self._index]

    def render(self) -> np.ndarray | None:
        episode_return = self._adapter.running_returns[self._index]
        return self._adapter.vector_env.render_env(self._index, episode_return)

    def record_episode(self, episode_return: float, length: int) -> _Info:
        """Log a finished episode as `Monitor` does, and return the value of `info["episode"]`."""
        elapsed_seconds = time.time() - self._adapter.start_time
        self.episode_returns.append(episode_return)
        self.episode_lengths.append(length)
        self.episode_times.append(elapsed_seconds)
        episode = {"r": round(episode_return, 6), "l": length, "t": round(elapsed_seconds, 6)}
        if self.results_writer:
            self.results_writer.write_row(episode)
        return episode


class _VecEnvAdapter(VecEnv):
    """Presents a `TaskVectorEnv` as a `DummyVecEnv` of monitored environments."""

    def __init__(self, spec: EnvSpec, env_count: int, env_kwargs: dict[str, Any]) -> None:
        # Stable-Baselines3 defaults to "rgb_array". Tracking every sub-environment for rendering
        # would slow down each step, so tracking starts with a sub-environment's first frame.
        render_mode = env_kwargs.pop("render_mode", "rgb_array")
        self.requested_render_mode = validation.validate_choice(
            "render_mode", render_mode, ("human", "rgb_array", None)
        )
        env_kwargs.pop("disable_env_checker", None)
        self.vector_env: Any = gym.make_vec(
            spec,
            env_count,
            autoreset_mode=AutoresetMode.SAME_STEP,
            render_mode="human" if render_mode == "human" else None,
            **env_kwargs,
        )
        env_kwargs.pop("max_episode_steps", None)
        max_episode_steps = self.vector_env.max_episode_steps  # type: ignore[attr-defined]
        self.single_spec = dataclasses.replace(
            spec, max_episode_steps=max_episode_steps, kwargs=spec.kwargs | env_kwargs
        )
        self.envs = [_SubEnvProxy(self, index) for index in range(self.vector_env.num_envs)]
        super().__init__(
            len(self.envs),
            self.vector_env.single_observation_space,
            self.vector_env.single_action_space,
        )
        self.metadata = self.vector_env.metadata
        self.start_time = time.time()
        self.step_count = 0
        self.running_returns = np.zeros(self.num_envs)
        self._episode_start_steps = np.zeros(self.num_envs, int)
        self._actions: np.ndarray | None = None
        self._has_reset = False

    def reset(self) -> np.ndarray:
        """Reset each sub-environment once with its seed, and with its options if it has any."""
        has_options = np.array([bool(options) for options in self._options])
        requests: list[tuple[np.ndarray, dict[str, Any]]] = []
        if not has_options.all():
            requests.append((~has_options, {}))
        for index in np.flatnonzero(has_options):
            requests.append((np.arange(self.num_envs) == index, self._options[index]))
        if has_options.any() and not self._has_reset:
            self.vector_env.reset()  # The first reset must include all sub-environments.
        for mask, options in requests:
            observations, info = self.vector_env.reset(
                seed=self._seeds, options={**options, "reset_mask": mask}
            )
            self.record_resets(info, mask)
        self._has_reset = True
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[_Info]]:
        observations, rewards, terminated, truncated, info = self.vector_env.step(self._actions)
        self.running_returns += rewards
        self.step_count += 1
        infos = self._split_info(info, {"TimeLimit.truncated": False})
        dones = terminated | truncated
        if "final_info" in info:
            final_infos = self._split_info(info["final_info"])
            for index in np.flatnonzero(dones).tolist():
                episode_return = float(self.running_returns[index])
                length = self.step_count - int(self._episode_start_steps[index])
                infos[index] = final_infos[index] | {
                    "episode": self.envs[index].record_episode(episode_return, length),
                    "TimeLimit.truncated": not terminated[index],
                    "terminal_observation": info["final_obs"][index],
                }
            self.record_resets(info, dones)
        return observations, rewards.astype(np.float32), dones, infos

    def record_resets(self, info: _Info, mask: np.ndarray) -> None:
        """Store the reset `info` of the sub-environments in `mask`, and restart their counters."""
        infos = self._split_info(info)
        for index in np.flatnonzero(mask):
            self.reset_infos[index] = infos[index]
        self.running_returns[mask] = 0.0
        self._episode_start_steps[mask] = self.step_count

    def close(self) -> None:
        self.vector_env.close()
        for env in self.envs:
            if env.results_writer:
                env.results_writer.close()

    def get_images(self) -> list[np.ndarray | None]:
        has_frames = self.requested_render_mode == "rgb_array"
        return [env.render() if has_frames else None for env in self.envs]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.envs[index], attr_name) for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if hasattr(self.vector_env, attr_name):
            raise AttributeError(f"{attr_name} is read-only; pass task parameters to make_vec_env")
        for index in self._get_indices(indices):
            setattr(self.envs[index], attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        is_wrapped = wrapper_class in (Monitor, gym.wrappers.TimeLimit)
        return [is_wrapped for _ in self._get_indices(indices)]

    def _split_info(self, info: _Info, shared_entries: _Info | None = None) -> list[_Info]:
        """Convert Gymnasium's dictionary of arrays to one dictionary per sub-environment."""
        columns = {
            name: info[name].tolist() for name in info if not name.startswith(("_", "final_"))
        }
        template = {**dict.fromkeys(columns), **(shared_entries or {})}
        infos = [template.copy() for _ in self.envs]
        for name, column in columns.items():
            for env_info, value in zip(infos, column, strict=True):
                env_info[name] = value
        return infos

"""The native vector environment that `gym.make_vec` returns."""

import functools
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.attributes import add_parameter_properties, make_reset_only_property
from swim_envs.registry import get_reward_threshold, make_task
from swim_envs.rendering import Viewer, build_render_metadata
from swim_envs.simulation.batch import INFO, REWARD, TERMINATED, SimulationBatch
from swim_envs.simulation.reset import (
    NO_OPTIONS,
    ResetOptions,
    parse_reset_options,
    sample_initial_records,
)
from swim_envs.tasks.task import DivergedError, Task

MAX_ENVS = 1_000_000
_NO_STEP_LIMIT = 2**62

type Mask = NDArray[np.bool_]
type Observations = NDArray[np.float32]


class TaskVectorEnv(VectorEnv):
    """Many simulations in one kernel call, bitwise equal to `SyncVectorEnv` over `TaskEnv`.

    Args:
        task: A built-in id or a `Task` subclass.
        num_envs: The number of sub-environments.
        max_episode_steps: The step count at which episodes are truncated. As in `gym.make`, None
            selects the limit of the spec, and -1 means no limit.
        autoreset_mode: Any of Gymnasium's modes.
        render_mode: "human", which shows the first sub-environment, "rgb_array" or None.
        **parameters: The task's parameters, which are also read-only attributes.
    """

    def __init__(
        self,
        task: str | type[Task],
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **parameters: Any,
    ) -> None:
        self.task = make_task(task, **parameters)
        self.num_envs = validation.validate_integer("num_envs", num_envs, 1, MAX_ENVS)
        add_parameter_properties(TaskVectorEnv, self.task)
        self.max_episode_steps: int | None = None
        self._uses_spec_limit, self._spec = max_episode_steps is None, None
        if max_episode_steps not in (None, -1):
            self.max_episode_steps = validation.validate_integer(
                "max_episode_steps", max_episode_steps, 1, _NO_STEP_LIMIT
            )
        if not isinstance(autoreset_mode, AutoresetMode):
            mode_names = [mode.value for mode in AutoresetMode]
            validation.validate_choice("autoreset_mode", autoreset_mode, mode_names)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = build_render_metadata(self.task, render_mode)
        self.metadata["autoreset_mode"] = self.autoreset_mode
        self.render_mode = render_mode

        self.single_observation_space = self.task.observation_space()
        self.single_action_space = self.task.action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        self._batch = SimulationBatch(self.task, self.num_envs)
        self._layout, self._can_terminate = self._batch.layout, self.task.can_terminate
        self._action_shape = (self.num_envs, self._batch.signature.action_size)
        self._all_envs_mask = np.ones(self.num_envs, bool)
        self._info_mask_names = [f"_{name}" for name in self._batch.signature.info_names]
        # A seed becomes a generator on first use, because creating generators is slow.
        self._rngs_or_seeds: list[np.random.Generator | int | None] = [None] * self.num_envs
        # One step counter, compared with the earliest episode end, keeps arrays out of `step`.
        self._step_count = 0
        self._episode_end_steps = np.zeros(self.num_envs, np.int64)
        self._earliest_end_step = 0
        self._has_reset = False
        self._assigned_attributes: dict[str, tuple[Any, ...]] = {}
        self._viewers: dict[int, Viewer] = {}
        if render_mode:
            indices = range(1 if render_mode == "human" else self.num_envs)
            self._viewers = {index: Viewer(self.task, render_mode) for index in indices}

    @property  # type: ignore[override]
    def spec(self) -> Any:
        """The `EnvSpec`, which `gym.make_vec` assigns after construction."""
        return self._spec

    @spec.setter
    def spec(self, spec: Any) -> None:
        self._spec = spec and replace(spec, reward_threshold=get_reward_threshold(spec, self.task))
        if self._uses_spec_limit and spec is not None:
            self.max_episode_steps = spec.max_episode_steps

    @make_reset_only_property
    def state(self) -> FloatArray:
        """A copy of the states, of shape (num_envs, state size)."""
        return self._batch.get_records()[:, self._layout.state]

    @make_reset_only_property
    def time(self) -> FloatArray:
        """The simulated times (s), of shape (num_envs,)."""
        return self._layout.get_time(self._batch.get_records())

    @property
    def physics(self) -> dict[str, Any]:
        """Each parameter that `randomize` accepts, with one row per sub-environment."""
        return self._layout.get_physics(self._batch.get_records())

    def get_physics(self, index: int) -> dict[str, Any]:
        """Return `TaskEnv.physics` of one sub-environment."""
        return self._batch.get_physics(index)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Observations, dict[str, Any]]:
        """Start new episodes.

        Args:
            seed: One seed per sub-environment, or the first of consecutive seeds.
            options: "state" and "time" (s), for all sub-environments or with one row for each, and
                "reset_mask", which selects the sub-environments to reset.

        Returns:
            The observations, of shape (num_envs, observation size), and `info`.

        Raises:
            ValueError: If `seed` or an option is invalid.
        """
        options = options or {}
        parsed_options = parse_reset_options(self.task, options, (self.num_envs,))
        seeds = self._validate_seeds(seed)
        mask = np.asarray(options.get("reset_mask", self._all_envs_mask))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise ValueError(
                f"reset_mask must be {self.num_envs} booleans with at least one True, not {mask}"
            )
        if not (self._has_reset or mask.all()):
            raise ResetNeeded("the first reset must include every sub-environment in reset_mask")

        if isinstance(seed, numbers.Integral):
            super().reset(seed=int(seed))
        for index in np.flatnonzero(mask).tolist() if seeds else ():
            if seeds[index] is not None:
                self._rngs_or_seeds[index] = seeds[index]
        observations, results = self._reset_envs(mask, parsed_options.select_rows(mask))
        self._has_reset = True
        return observations, self._build_info(np.where(mask, results, 0.0), mask)

    def step(self, actions: Any) -> tuple[Observations, FloatArray, Mask, Mask, dict[str, Any]]:
        """Advance all sub-environments by `dt`, and autoreset those whose episodes have ended.

        Args:
            actions: Shape (num_envs, actuators). Values are clipped to [-1, 1].

        Returns:
            Gymnasium's observations, rewards, terminations, truncations and info.

        Raises:
            ValueError: If `actions` has the wrong shape or is not finite.
            DivergedError: If any integration diverges. A reset is then required.
        """
        if not self._has_reset:
            raise ResetNeeded("call reset() before step()")
        has_pending_reset = self._step_count >= self._earliest_end_step
        if has_pending_reset and self.autoreset_mode is AutoresetMode.DISABLED:
            raise ResetNeeded("an episode has ended: reset it with options={'reset_mask': ...}")
        if not (type(actions) is np.ndarray and actions.dtype.kind == "f"):
            actions = validation.validate_real_array("actions", actions)
        if actions.shape != self._action_shape:
            raise ValueError(f"actions must have shape {self._action_shape}, not {actions.shape}")
        needs_reset = self._episode_end_steps <= self._step_count if has_pending_reset else None
        try:
            observations, results = self._batch.step(actions, needs_reset)
        except DivergedError:
            self._has_reset = False
            raise
        self._step_count += 1
        for index, viewer in self._viewers.items():
            state, time = self._get_state_and_time(index)
            if needs_reset is None or not needs_reset[index]:
                viewer.record_step(
                    state,
                    time,
                    actions[index],
                    results[REWARD, index],
                    self._batch.get_push_torque(index),
                )

        terminated, truncated = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        final_info: dict[str, Any] = {}
        if needs_reset is not None:
            observations, reset_results = self._reset_envs(needs_reset)
            np.copyto(results, reset_results, where=needs_reset)
        if self._step_count >= self._earliest_end_step:
            truncated = self._episode_end_steps == self._step_count
        if self._can_terminate and (terminated := results[TERMINATED] > 0).any():
            self._episode_end_steps[terminated] = self._earliest_end_step = self._step_count
        has_episode_end = self._step_count >= self._earliest_end_step
        if has_episode_end and self.autoreset_mode is AutoresetMode.SAME_STEP:
            is_done = terminated | truncated
            final_info = self._build_final_info(observations, results, is_done)
            observations, reset_results = self._reset_envs(is_done)
            np.copyto(results[INFO:], reset_results[INFO:], where=is_done)
        info = self._build_info(results, self._all_envs_mask)
        info.update(final_info)
        return observations, results[REWARD], terminated, truncated, info

    def apply_push(self, torque: ArrayLike, duration: float, index: int | None = None) -> None:
        """Push sub-environment `index`, or all, as `TaskEnv.apply_push` does.

        Without `index`, `torque` may also have one row per sub-environment.
        """
        if not self._has_reset:
            raise ResetNeeded("call reset() before apply_push()")
        if index is not None:
            index = validation.validate_integer("index", index, 0, self.num_envs - 1)
        self._batch.add_push(torque, duration, index)

    def render(self) -> Any:
        """Return one frame per sub-environment in "rgb_array" mode, and otherwise None."""
        if not self._has_reset:
            raise ResetNeeded("call reset() before render()")
        if not self._viewers:
            gym.logger.warn("render() returns None, because gym.make_vec received no render_mode")
            return None
        frames = tuple(viewer.render() for viewer in self._viewers.values())
        return frames if self.render_mode == "rgb_array" else None

    def render_env(self, index: int, episode_return: float = 0.0) -> Any:
        """Render one sub-environment. If it has no viewer, start one at `episode_return`."""
        if index not in self._viewers:
            if self.render_mode == "human":
                return None
            viewer = self._viewers[index] = Viewer(self.task, "rgb_array")
            state, time = self._get_state_and_time(index)
            viewer.reset_episode(state, time, self.get_physics(index), episode_return)
        return self._viewers[index].render()

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return each sub-environment's value of an attribute of `TaskEnv`, or from `set_attr`."""
        indices = range(self.num_envs)
        if name in self._assigned_attributes:
            return self._assigned_attributes[name]
        if name in ("state", "time"):
            return tuple(getattr(self, name))
        if name in ("physics", "np_random"):
            return tuple(map(self.get_physics if name == "physics" else self._get_rng, indices))
        if name == "apply_push":
            return tuple(functools.partial(self.apply_push, index=index) for index in indices)
        if name == "render":
            return self.render() or (None,) * self.num_envs
        value = getattr(self, f"single_{name}" if name.endswith("_space") else name)
        if callable(value):
            raise AttributeError(f"sub-environments have no separate {name}: call it on the batch")
        return (value,) * self.num_envs

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return `get_attr(name)`, with each callable value replaced by its result."""
        return tuple(x(*args, **kwargs) if callable(x) else x for x in self.get_attr(name))

    def set_attr(self, name: str, values: Any) -> None:
        """Store a new attribute: one value for all sub-environments, or a list or tuple of them.

        Raises:
            AttributeError: If `name` is a task parameter or another existing attribute.
            ValueError: If the number of `values` is not `num_envs`.
        """
        if hasattr(self, name):
            raise AttributeError(
                f"{name} is read-only: create a new environment, or use the options of reset()"
            )
        if not isinstance(values, list | tuple):
            values = (values,) * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(
                f"values must have num_envs={self.num_envs} entries, not {len(values)}"
            )
        self._assigned_attributes[name] = tuple(values)

    def close(self, **kwargs: Any) -> None:
        # `close_extras` runs only once, but a later reset may have reopened the window.
        for viewer in getattr(self, "_viewers", {}).values():
            viewer.close()
        super().close(**kwargs)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        add_parameter_properties(TaskVectorEnv, self.task)

    def _validate_seeds(self, seed: Any) -> Sequence[int | None]:
        if seed is None:
            return ()
        if not isinstance(seed, Sequence | np.ndarray):
            first_seed = validation.validate_seed(seed)
            return range(first_seed, first_seed + self.num_envs)
        if len(seed) != self.num_envs:
            raise ValueError(f"seed must have num_envs={self.num_envs} entries, not {len(seed)}")
        return [None if entry is None else validation.validate_seed(entry) for entry in seed]

    def _get_rng(self, index: int) -> np.random.Generator:
        # `default_rng` seeds as Gymnasium does, and returns a generator unchanged.
        rng = self._rngs_or_seeds[index] = np.random.default_rng(self._rngs_or_seeds[index])
        return rng

    def _reset_envs(
        self, mask: Mask, options: ResetOptions = NO_OPTIONS
    ) -> tuple[Observations, FloatArray]:
        """Reset the sub-environments in `mask`, and observe all sub-environments."""
        indices = np.flatnonzero(mask)
        rngs = list(map(self._get_rng, indices.tolist())) if self.task.is_stochastic else []
        records = sample_initial_records(self._layout, rngs, len(indices), options)
        self._batch.set_records(indices, records)
        step_limit = self.max_episode_steps or _NO_STEP_LIMIT
        self._episode_end_steps[indices] = self._step_count + step_limit
        self._earliest_end_step = int(self._episode_end_steps.min())
        for index, viewer in self._viewers.items():
            if mask[index]:
                viewer.reset_episode(*self._get_state_and_time(index), self.get_physics(index))
        return self._batch.observe()

    def _get_state_and_time(self, index: int) -> tuple[FloatArray, float]:
        record = self._batch.get_records([index])[0]
        return record[self._layout.state], self._layout.get_time(record)

    def _build_info(self, results: FloatArray, mask: Mask) -> dict[str, Any]:
        info = self._batch.build_info(results)
        for name in self._info_mask_names:
            info[name] = mask.copy()
        return info

    def _build_final_info(
        self, observations: Observations, results: FloatArray, is_done: Mask
    ) -> dict[str, Any]:
        final_observations = np.full(self.num_envs, None, object)
        for index in np.flatnonzero(is_done):
            final_observations[index] = observations[index]
        return {
            "final_obs": final_observations,
            "_final_obs": is_done.copy(),
            "final_info": self._build_info(np.where(is_done, results, 0.0), is_done),
            "_final_info": is_done.copy(),
        }

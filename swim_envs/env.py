"""The Gymnasium environment of any task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from numpy.typing import ArrayLike, NDArray

from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.attributes import add_parameter_properties, make_reset_only_property
from swim_envs.registry import get_reward_threshold, make_task
from swim_envs.rendering import Viewer, build_render_metadata
from swim_envs.simulation.batch import INFO, REWARD, TERMINATED, SimulationBatch
from swim_envs.simulation.reset import NO_OPTIONS, parse_reset_options, sample_initial_records
from swim_envs.tasks import Task

type Observation = NDArray[np.float32]

_FLOAT_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


class TaskEnv(gym.Env[Any, Any]):
    """One simulation of a task. Create it with `gym.make`.

    Args:
        task: A built-in id or a `Task` subclass.
        render_mode: "human", "rgb_array" or None.
        **parameters: The task's parameters, which are also read-only attributes.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 100}  # noqa: RUF012

    def __init__(self, task: str | type[Task], render_mode: str | None = None, **parameters: Any):
        self.task = make_task(task, **parameters)
        add_parameter_properties(TaskEnv, self.task)
        self.metadata = build_render_metadata(self.task, render_mode)
        self.render_mode = render_mode
        self.observation_space = self.task.observation_space()
        self.action_space = self.task.action_space()

        self._batch = SimulationBatch(self.task, 1)
        self._layout, signature = self._batch.layout, self._batch.signature
        self._is_stochastic = self.task.is_stochastic
        self._action_shape = (signature.action_size,)
        self._observation_template = np.zeros(signature.observation_size, np.float32)
        self._results = np.zeros(INFO + len(signature.info_names))
        self._viewer = Viewer(self.task, render_mode) if render_mode else None
        self._has_reset = False
        self._spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        """The `EnvSpec` that `gym.make` assigns, with the threshold for this task's parameters."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and replace(spec, reward_threshold=get_reward_threshold(spec, self.task))

    @make_reset_only_property
    def state(self) -> FloatArray:
        """A copy of the state, in float64."""
        return self._batch.records[0, self._layout.state, 0].copy()

    @make_reset_only_property
    def time(self) -> float:
        """The simulated time (s)."""
        return float(self._layout.get_time(self._batch.records[0, :, 0]))

    @property
    def physics(self) -> dict[str, Any]:
        """This episode's value of each parameter that `randomize` accepts."""
        return self._batch.get_physics(0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: Seeds the reset noise, the domain randomization and the step noise.
            options: "state" replaces the initial state, and "time" (s) the initial time. A task
                may have further ones, such as "target".

        Returns:
            The first observation, and `info`.

        Raises:
            ValueError: If an option is unknown or invalid.
        """
        parsed_options = parse_reset_options(self.task, options) if options else NO_OPTIONS
        super().reset(seed=None if seed is None else validation.validate_seed(seed))
        batch, record = self._batch, self._layout.initial_record
        if options or self._is_stochastic:
            record = sample_initial_records(self._layout, [self.np_random], 1, parsed_options)
        batch.records[..., 0] = record
        batch.pushes.cancel_pushes(0)
        observation = self._observation_template.copy()
        batch.run_observe_kernel(observation, self._results)
        self._has_reset = True
        if self._viewer:
            self._viewer.reset_episode(self.state, self.time, self.physics)
        return observation, batch.build_info(self._results.tolist())

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Advance the simulation by `dt`.

        Args:
            action: One value per actuator, which is clipped to [-1, 1].

        Returns:
            Gymnasium's observation, reward, terminated, truncated and info.

        Raises:
            ValueError: If `action` has the wrong shape or is not finite. The state is unchanged.
            DivergedError: If the integration diverges. The state is unchanged.
        """
        if not self._has_reset:
            raise ResetNeeded("call reset() before step()")
        # A float array skips the full validation, because the kernel detects NaN and inf.
        is_float_array = type(action) is np.ndarray and action.dtype in _FLOAT_DTYPES
        if not (is_float_array and action.shape == self._action_shape):
            action = validation.validate_finite_array("action", action, self._action_shape)
        batch, observation = self._batch, self._observation_template.copy()
        batch.first_action[...] = action
        batch.run_step_kernel(observation, self._results)
        results = self._results.tolist()
        reward = results[REWARD]
        if reward != reward:  # NaN
            validation.validate_finite_array("action", action, self._action_shape)
            raise self.task.make_diverged_error()
        if self._viewer:
            self._viewer.record_step(self.state, self.time, action, reward, self.external_torque)
        return observation, reward, results[TERMINATED] > 0.0, False, batch.build_info(results)

    def apply_push(self, torque: ArrayLike, duration: float) -> None:
        """Add a constant external torque, from the next step on. A reset cancels it.

        Args:
            torque: One value per joint (N m), which `max_torque` does not limit.
            duration: In seconds.

        Raises:
            ValueError: If `torque` has the wrong shape or is not finite, or `duration` is negative.
        """
        if not self._has_reset:
            raise ResetNeeded("call reset() before apply_push()")
        self._batch.add_push(torque, duration, 0)

    def set_option(self, name: str, value: ArrayLike) -> None:
        """Change one of the task's own options of `reset`, such as "target", within an episode.

        Raises:
            ValueError: If the task has no such option, or `value` is invalid.
        """
        if not self._has_reset:
            raise ResetNeeded("call reset() before set_option()")
        validation.reject_unknown_names("option", [name], self.task.option_entries)
        for values in parse_reset_options(self.task, {name: value}).entries.values():
            self._batch.records[0, self._layout.state, 0][list(self.task.option_entries[name])] = (
                values
            )

    def locate_pixel(self, pixel: tuple[float, float]) -> tuple[float, float] | None:
        """Return the point (m) at `pixel` of the last frame, or None in a custom drawing."""
        camera = self._viewer.camera if self._viewer else None
        return camera and camera.to_point(pixel)

    @property
    def external_torque(self) -> FloatArray:
        """The torque (N m) of the pushes in the last step."""
        return self._batch.get_push_torque(0)

    @property
    def link_pixels(self) -> Sequence[tuple[float, float]]:
        """The link ends in the last rendered frame. Empty if the task draws its own scene."""
        return self._viewer.link_pixels if self._viewer else ()

    def render(self) -> Any:
        """Return a frame of shape (height, width, 3) in "rgb_array" mode, and otherwise None."""
        if not self._has_reset:
            raise ResetNeeded("call reset() before render()")
        if self._viewer is None:
            gym.logger.warn("render() returns None, because gym.make received no render_mode")
            return None
        return self._viewer.render()

    def close(self) -> None:
        if self._viewer:
            self._viewer.close()

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        add_parameter_properties(TaskEnv, self.task)

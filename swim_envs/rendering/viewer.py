"""Implements the render modes of one environment."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.rendering.state import Camera, Frame, RenderState
from swim_envs.tasks.actuators import compute_torques
from swim_envs.tasks.task import Task


def build_render_metadata(task: Task, render_mode: str | None) -> dict[str, Any]:
    """Validate `render_mode`, and return the Gymnasium `metadata` of an environment for `task`."""
    modes = ["human", "rgb_array"]
    validation.validate_choice("render_mode", render_mode, [None, *modes])
    fps = 1 / task.tick / task.frame_skip
    return {"render_modes": modes, "render_fps": int(fps) if fps.is_integer() else fps}


class Viewer:
    """Tracks and renders one environment. In "human" mode, it displays each step in real time."""

    def __init__(self, task: Task, render_mode: str) -> None:
        self._task = task.bind_parameters({})  # Bound to each episode's parameters at its reset.
        self._is_human_mode = render_mode == "human"
        self._should_display = self._is_human_mode
        self._window: Any = None  # A `Window`, imported on first use because it loads pygame.
        self._render_state = RenderState()
        self.link_pixels: Sequence[tuple[float, float]] = ()  # Of the last rendered frame.
        self.camera: Camera | None = None

    def reset_episode(
        self, state: FloatArray, time: float, physics: dict[str, Any], episode_return: float = 0.0
    ) -> None:
        """Discard the history, and start from `state` with the physical parameters `physics`."""
        self._task = self._task.bind_parameters(physics)
        self._render_state = RenderState()
        zero_action = [0.0] * len(self._task.get_torque_limits())
        self.record_step(state, time, zero_action, episode_return)

    def record_step(
        self,
        state: FloatArray,
        time: float,
        action: Iterable[float],
        reward: float,
        push_torque: Iterable[float] = (),
    ) -> None:
        """Record the `state` and the `time`, in seconds, that resulted from `action`."""
        render_state = self._render_state
        render_state.states.append(state.tolist())
        render_state.time = time
        render_state.torques = list(
            compute_torques(self._task, [min(max(x, -1), 1) for x in action])
        )
        render_state.push_torques = list(push_torque)
        render_state.episode_return += reward
        if self._should_display:
            self._update_window(self._task.dt)

    def render(self) -> Frame | None:
        """Return the current frame, or in "human" mode, redraw the window and return None."""
        if not self._is_human_mode:
            return self.render_frame()
        if self._should_display:
            self._update_window(0.0)  # `record_step` has already waited for this frame's duration.
        return None

    def render_frame(self) -> Frame:
        """Return the current frame, in any render mode."""
        from swim_envs.rendering import scenes  # Loads pygame.

        canvas = scenes.draw_frame(self._task, self._render_state)
        self.link_pixels, self.camera = canvas.link_pixels, canvas.camera
        return canvas.frame

    def close(self) -> None:
        if self._window:
            self._window.close()
            self._window = None

    def _update_window(self, frame_seconds: float) -> None:
        from swim_envs.rendering.window import NoDisplayError, Window

        try:
            self._window = self._window or Window(type(self._task).__name__)
        except NoDisplayError:
            warnings.warn(
                "render_mode='human' shows nothing, because no display is available; "
                "use render_mode='rgb_array'",
                stacklevel=2,
            )
            self._should_display = False
            return
        self._window.show_frame(self.render_frame, frame_seconds)
        if "quit" in self._window.poll_commands():
            self.close()
            self._should_display = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_window": None}

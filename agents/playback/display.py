"""Renders episodes to a video file or to a window."""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents.environments import SingleEnv
from agents.playback.adapters import PlaybackPolicy, Step, iterate_steps
from agents.storage import files
from swim_envs import Task
from swim_envs.arrays import FloatArray
from swim_envs.env import TaskEnv
from swim_envs.rendering import Viewer, build_render_metadata
from swim_envs.rendering.state import Frame

_DEFAULT_FPS = 30
_FINAL_FRAME_SECONDS = 1.5  # How long the window displays the last frame of an episode.
_IDLE_POLL_SECONDS = 0.03  # The interval between keyboard polls while no step is running.


def _get_step_seconds(metadata: Mapping[str, Any]) -> float:
    return 1 / (metadata.get("render_fps") or _DEFAULT_FPS)


def _render_env(env: SingleEnv) -> Frame:
    from swim_envs.rendering.video import as_frame  # Loads Pillow.

    return as_frame(env.render())


def save_frames(
    frames: Iterable[Frame], frame_seconds: float, path: Path, max_seconds: float | None = None
) -> None:
    """Write a video atomically.

    Args:
        frames: The frames, which are consumed one at a time.
        frame_seconds: The duration of each frame.
        path: The output file, whose suffix is .gif or .mp4.
        max_seconds: The duration at which to truncate the video, if any.
    """
    from swim_envs.rendering.video import write_video

    max_frame_count = None if max_seconds is None else math.ceil(max_seconds / frame_seconds)
    with files.write_atomically(path) as temporary_path:
        write_video(temporary_path, itertools.islice(frames, max_frame_count), frame_seconds)


def record_video(
    env: SingleEnv, steps: Iterable[Step], path: Path, seconds: float | None = None
) -> None:
    """Record a running environment as a real-time video.

    Args:
        env: An environment whose render mode is "rgb_array".
        steps: A lazy iterable that advances `env`, such as the result of `iterate_steps`.
        path: The output file, whose suffix is .gif or .mp4.
        seconds: The duration at which to truncate the video, if any.
    """
    from swim_envs.rendering.video import compute_frame_stride

    step_seconds = _get_step_seconds(env.metadata)
    stride = compute_frame_stride(path, step_seconds)
    frames = (_render_env(env) for n, step in enumerate(steps) if n % stride == 0 or step.is_last)
    save_frames(frames, stride * step_seconds, path, seconds)


class RecordedFrames:
    """The compressed frames that an environment rendered during an episode, one per step."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.step_seconds = _get_step_seconds(metadata)
        self._compressed_frames: list[tuple[bytes, tuple[int, ...]]] = []

    def capture_frame(self, env: SingleEnv) -> None:
        frame = _render_env(env)
        self._compressed_frames.append((zlib.compress(frame.tobytes(), 1), frame.shape))

    def iterate_frames(self, stride: int) -> Iterator[Frame]:
        """Yield the frame of the reset, one every `stride` steps, and the final one."""
        for data, shape in [*self._compressed_frames[:-1:stride], self._compressed_frames[-1]]:
            yield np.frombuffer(zlib.decompress(data), np.uint8).reshape(shape)


class RenderedFrames:
    """The frames of a task's episode, rendered on demand from its recorded states."""

    def __init__(
        self,
        task: Task,
        states: Sequence[FloatArray],
        steps: Sequence[Step],
        push_torques: Sequence[Iterable[float]],
    ) -> None:
        self.step_seconds = _get_step_seconds(build_render_metadata(task, None))
        self._task = task
        self._trajectory = list(zip(states, steps, push_torques, strict=True))

    def iterate_frames(self, stride: int) -> Iterator[Frame]:
        """Yield the frame of the reset, one every `stride` steps, and the final one."""
        viewer = Viewer(self._task, "rgb_array")
        actuator_count = len(self._task.get_torque_limits())
        for index, (state, step, push_torque) in enumerate(self._trajectory):
            if index == 0:
                viewer.reset_episode(state, 0.0, {})
            else:
                action = np.resize(step.action, actuator_count)
                viewer.record_step(state, index * self._task.dt, action, step.reward, push_torque)
            if index % stride == 0 or step.is_last:
                yield viewer.render_frame()


def show_episodes(policy: PlaybackPolicy, env: SingleEnv, seeds: range) -> Iterator[float]:
    """Display one episode per seed in real time and yield its return, until the user quits."""
    from agents.playback.interaction import PushInput  # Loads pygame.
    from swim_envs.rendering.window import Window

    window = Window("swim watch  -  space: pause   R: restart   Q: quit")
    task_env = env.unwrapped
    push_input = PushInput(task_env, window.input_state) if isinstance(task_env, TaskEnv) else None

    def render_frame() -> Frame:
        frame = _render_env(env)
        return push_input.draw_overlay(frame) if push_input else frame

    def show_episode(seed: int) -> float | str:
        """Return the episode's return, or the command that interrupted the episode."""
        steps = iterate_steps(policy, env, seed)
        total_reward, seconds_since_end, is_paused = 0.0, 0.0, False
        while seconds_since_end < _FINAL_FRAME_SECONDS:
            step = None if is_paused else next(steps, None)
            if step is not None:
                total_reward += step.reward
                if push_input:
                    push_input.push_body()
            elif not is_paused:
                seconds_since_end += _IDLE_POLL_SECONDS
            frame_seconds = _get_step_seconds(env.metadata) if step else _IDLE_POLL_SECONDS
            window.show_frame(render_frame, frame_seconds)
            for command in window.poll_commands():
                if command != "pause":
                    return command
                is_paused = not is_paused
        return total_reward

    try:
        for seed in seeds:
            while (result := show_episode(seed)) == "restart":
                pass
            if isinstance(result, str):  # The command "quit".
                return
            yield result
    finally:
        window.close()

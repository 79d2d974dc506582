"""Records one episode for inspection, plotting and export."""

import base64
import contextlib
import copy
import html
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from agents.environments import SingleEnv
from agents.playback.adapters import (
    EnvFactory,
    PlaybackPolicy,
    Step,
    iterate_steps,
    make_env_factory,
)
from agents.playback.display import RecordedFrames, RenderedFrames, record_video, save_frames
from agents.rollouts import Environment
from agents.storage import files
from swim_envs import Task, validation
from swim_envs.arrays import FloatArray

_MAX_NOTEBOOK_VIDEO_SECONDS = 30  # The video is embedded in the notebook's file.


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """A recorded episode of n steps, as returned by `play`. A notebook displays it as a video.

    Attributes:
        observations: An array with n + 1 rows, starting with the observation from `reset`. For a
            `Dict` or `Tuple` space, it is a list.
        actions: An array with n rows, or a list for a `Dict` or `Tuple` space.
        rewards: The rewards, of shape (n,).
        infos: The `info` dictionaries of the n steps.
        states: The physical states, of shape (n + 1, state size), starting with the initial
            state. None unless the environment simulates a `Task`.
        task: That task, bound to the parameters that were sampled for this episode.
        dt: The duration of one step in seconds, if the environment has a `dt` attribute.
        seed: The seed that was passed to `reset`.
    """

    observations: Any
    actions: Any
    rewards: FloatArray
    infos: list[dict[str, Any]]
    states: FloatArray | None
    task: Task | None
    dt: float | None
    seed: int
    _observation_space: gym.Space[Any]
    _action_space: gym.Space[Any]
    _frame_source: RecordedFrames | RenderedFrames | EnvFactory

    @property
    def total(self) -> float:
        """The return: the sum of the rewards, accumulated in step order."""
        return float(np.add.accumulate(self.rewards)[-1])

    def to_columns(self) -> dict[str, NDArray[Any]]:
        """Return the columns of the CSV table by name, each of shape (n,).

        A row has the time at the end of a step (or its number, if `dt` is None), the resulting
        state, the action, the resulting observation and the reward.
        """
        step_numbers = np.arange(1, len(self.rewards) + 1)
        columns = {"time": step_numbers * self.dt} if self.dt else {"step": step_numbers}
        if self.task and self.states is not None:
            columns |= dict(zip(self.task.state_labels(), self.states[1:].T, strict=True))
        tables = {
            "action": _flatten_rows(self._action_space, self.actions),
            "observation": _flatten_rows(self._observation_space, self.observations[1:]),
        }
        for prefix, table in tables.items():
            columns |= {f"{prefix} {index}": column for index, column in enumerate(table.T)}
        return columns | {"reward": self.rewards}

    def plot(self) -> Any:
        """Plot a task's states and torques, or else observations and actions, and the reward.

        Returns:
            A new `matplotlib.figure.Figure`, managed by pyplot, with time on the horizontal axis.
        """
        from agents import plots

        return plots.create_figure(plots.episode, self)

    def save(self, path: files.PathLike) -> None:
        """Save the episode as a real-time video, or as a table with one row per step.

        Args:
            path: The output file. Its suffix, .gif, .mp4 or .csv, selects the format.

        Raises:
            ValueError: If the suffix is unsupported, or the episode cannot be rendered.
            ImportError: If the suffix is .mp4 and the mp4 extra is not installed.
        """
        path = Path(path)
        suffix = path.suffix.lower()
        validation.validate_choice("the suffix of path", suffix, (".gif", ".mp4", ".csv"))
        if suffix == ".csv":
            columns = self.to_columns()
            rows = zip(*(column.tolist() for column in columns.values()), strict=True)
            files.write_csv(path, columns, rows)
        else:
            self._save_video(path, None)

    def _save_video(self, path: Path, max_seconds: float | None) -> None:
        from swim_envs.rendering.video import compute_frame_stride

        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # Gymnasium's renderers initialize audio.
        source = self._frame_source
        if isinstance(source, RecordedFrames | RenderedFrames):
            stride = compute_frame_stride(path, source.step_seconds)
            frames = source.iterate_frames(stride)
            save_frames(frames, stride * source.step_seconds, path, max_seconds)
        else:
            with source("rgb_array") as env:
                record_video(env, self._replay_steps(env), path, max_seconds)

    def _replay_steps(self, env: SingleEnv) -> Iterator[Step]:
        """Apply the recorded actions to `env`, and verify that it reproduces the observations."""
        is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
        actions = iter(self.actions.tolist() if is_discrete else self.actions)
        steps = iterate_steps(lambda _: next(actions), env, self.seed)
        for step, recorded_observation in zip(steps, self.observations, strict=False):
            actual = _flatten_rows(self._observation_space, [step.observation])
            expected = _flatten_rows(self._observation_space, [recorded_observation])
            if not np.array_equal(actual, expected, equal_nan=True):
                raise ValueError(
                    f"the environment does not reproduce this episode with seed={self.seed}, so "
                    "it cannot be rendered afterward; pass play an environment instance that was "
                    'created with render_mode="rgb_array"'
                )
            yield step

    def _repr_html_(self) -> str:
        """Embed the video as a GIF, which any notebook can display without extra packages."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "episode.gif")
            try:
                self._save_video(path, _MAX_NOTEBOOK_VIDEO_SECONDS)
            except (ValueError, gym.error.Error) as error:
                return f"<pre>{html.escape(f'{self!r} has no video: {error}')}</pre>"
            data = base64.b64encode(path.read_bytes()).decode()
        return f'<img src="data:image/gif;base64,{data}" alt="{html.escape(repr(self))}">'

    def __repr__(self) -> str:
        return f"<Episode: return {self.total:.6g} in {len(self.rewards):,} steps>"


def play(
    policy: PlaybackPolicy,
    env: Environment | SingleEnv | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Episode:
    """Run and record one episode.

    Args:
        policy: A `Controller`, a function from an observation to an action, or a model with a
            `predict` method as in Stable-Baselines3.
        env: A Gymnasium id, a function that returns an environment, or an environment instance,
            which is left open. By default, the environment of the `Controller`.
        env_kwargs: Keyword arguments for `gym.make` or for the function.
        seed: The seed for `env.reset`.

    Returns:
        The recorded episode.

    Raises:
        ValueError: If an argument is invalid, `env` is omitted for a policy that is not a
            `Controller`, or `env_kwargs` is combined with an environment instance. Exceptions
            from the environment or the policy propagate.
    """
    seed = validation.validate_seed(seed)
    if isinstance(env, gym.Env) and env_kwargs:
        raise ValueError(
            f"env_kwargs={env_kwargs!r} cannot be applied to an existing environment instance; "
            "pass an id or a function as env, or omit env_kwargs"
        )
    env_factory = make_env_factory(policy, env, env_kwargs)
    context = contextlib.nullcontext(env) if isinstance(env, gym.Env) else env_factory(None)
    with context as active_env:
        return _record_episode(policy, active_env, seed, env_factory)


def _record_episode(
    policy: PlaybackPolicy, env: SingleEnv, seed: int, env_factory: EnvFactory
) -> Episode:
    unwrapped: Any = env.unwrapped
    has_task = isinstance(getattr(unwrapped, "task", None), Task)
    # A task is rendered later from its states. Another environment is captured now if it is in
    # "rgb_array" mode, and is otherwise recreated and replayed when a video is requested.
    should_capture = env.render_mode == "rgb_array" and not has_task
    recorded_frames = RecordedFrames(env.metadata) if should_capture else None
    steps, states = [], []
    has_pushes = has_task and unwrapped.task.push_rate
    push_torques: list[Any] = []
    for step in iterate_steps(policy, env, seed):
        action, observation, reward, info, is_last = step
        steps.append(
            Step(_snapshot(action), _snapshot(observation), reward, _snapshot(info), is_last)
        )
        if has_task:
            states.append(unwrapped.state)
            push_torques.append(unwrapped.external_torque if has_pushes else ())
        if recorded_frames:
            recorded_frames.capture_frame(env)

    task = unwrapped.task.bind_parameters(unwrapped.physics) if has_task else None
    dt = getattr(unwrapped, "dt", None)
    actions, observations, rewards, infos, _ = zip(*steps, strict=True)
    return Episode(
        observations=_stack_values(observations),
        actions=_stack_values(actions[1:]),
        rewards=np.array(rewards[1:]),
        infos=list(infos[1:]),
        states=np.array(states) if has_task else None,
        task=task,
        dt=dt if isinstance(dt, float) else None,
        seed=seed,
        _observation_space=env.observation_space,
        _action_space=env.action_space,
        _frame_source=(
            RenderedFrames(task, states, steps, push_torques)
            if task
            else recorded_frames or env_factory
        ),
    )


def _snapshot(value: Any) -> Any:
    """Copy a value, since environments and policies may reuse their buffers."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if type(value) is dict:
        return {k: x if type(x) in (float, bool) else _snapshot(x) for k, x in value.items()}
    try:
        return copy.deepcopy(value)
    except Exception:  # A handle, such as a lock or a simulator, is recorded by reference.
        return value


def _stack_values(values: tuple[Any, ...]) -> NDArray[Any] | list[Any]:
    """Stack `values` into an array, or return a list if they are dictionaries or tuples."""
    return list(values) if isinstance(values[0], dict | tuple) else np.array(values)


def _flatten_rows(space: gym.Space[Any], values: NDArray[Any] | list[Any]) -> NDArray[Any]:
    """Convert elements of `space` to a matrix with one row per element."""
    is_nested = isinstance(values, list) and isinstance(values[0], dict | tuple)
    rows: Any = [gym.spaces.flatten(space, value) for value in values] if is_nested else values
    return np.reshape(rows, (len(values), -1))

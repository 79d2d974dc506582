"""The properties of an environment that a policy depends on: its spaces and its time step."""

from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from agents.environments import get_single_space, iterate_wrappers
from swim_envs import Task, validation
from swim_envs.tasks import Acrobot, Pendubot
from swim_envs.tasks.actuators import compute_min_torques

MAX_INPUTS = 100_000
UNBOUNDED_THRESHOLD = 1e9  # A bound of at least this magnitude is treated as infinite.

_ACTION_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


@dataclass(frozen=True, eq=False)
class EnvInterface:
    """The description of an environment that `Policy.fit` receives.

    Attributes:
        observation_space: The observation space of one environment.
        action_space: Its action space: a `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`.
        dt: The duration of one step (s), or None if the environment does not report it.
        task: The name of the class that the task derives from, such as "Swimmer" or "Acrobot", or
            None for other environments.
        max_torque: The task's torque limit per actuator (N m). Empty for other environments.
        min_torque: The torques at an action of -1. Empty if they are the negated limits.
        inputs: The size of a flattened observation.
        outputs: The number of policy outputs. A discrete action has one per possible value.

    Raises:
        ValueError: If a space is unsupported or too large.
    """

    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    dt: float | None = None
    task: str | None = None
    max_torque: tuple[float, ...] = ()
    min_torque: tuple[float, ...] = ()
    inputs: int = field(init=False)
    outputs: int = field(init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.action_space, _ACTION_SPACES):
            raise ValueError(
                "the action space must be a Box, Discrete, MultiDiscrete or MultiBinary, "
                f"not {self.action_space}"
            )
        try:
            inputs = spaces.flatdim(self.observation_space)
        except (NotImplementedError, ValueError):
            raise ValueError(
                f"Gymnasium cannot flatten the observation space {self.observation_space}; "
                "wrap the environment so that its observations are numeric and of a fixed size"
            ) from None
        outputs = spaces.flatdim(self.action_space)
        validation.set_frozen_fields(
            self,
            inputs=validation.validate_integer("the size of an observation", inputs, 1, MAX_INPUTS),
            outputs=validation.validate_integer("the size of an action", outputs, 1, MAX_INPUTS),
        )

    @classmethod
    def from_task(cls, task: Task) -> "EnvInterface":
        return cls(task.observation_space(), task.action_space(), *_get_task_metadata(task))

    @classmethod
    def from_env(cls, env: Any) -> "EnvInterface":
        """Describe the outermost wrapper of `env`, or one sub-environment if it is vectorized."""
        observation_space = get_single_space(env, "observation_space")
        action_space = _find_effective_action_space(env)
        unwrapped = getattr(env, "unwrapped", env)
        task, dt = getattr(unwrapped, "task", None), getattr(unwrapped, "dt", None)
        if isinstance(task, Task):
            return cls(observation_space, action_space, *_get_task_metadata(task))
        dt = float(dt) if isinstance(dt, float) and dt > 0 else None
        return cls(observation_space, action_space, dt)

    def adapt_to_env(self, other: "EnvInterface") -> "EnvInterface":
        """Return the interface with which a controller trained for `self` runs in `other`.

        Bounds and physical parameters may differ. The result keeps the observation space of
        `self`, so that the keys of a `Dict` are read in the order used in training.

        Raises:
            ValueError: If the tasks differ, or the spaces differ in structure.
        """
        expected, actual = self._describe_spaces(), other._describe_spaces()
        link_counts = [len(interface.max_torque) + 1 for interface in (self, other)]
        if self.task == other.task == "Swimmer" and link_counts[0] != link_counts[1]:
            raise ValueError(
                f"the controller is for another environment: it requires links={link_counts[0]}, "
                f"but this swimmer has links={link_counts[1]}. Use SwimmerNLink-v0 or "
                f"SwimmerTarget-v0 with links={link_counts[0]}"
            )
        differences = []
        if expected != actual:
            differences.append(f"it requires {expected}, but this environment has {actual}")
        if self.task and other.task and self.task != other.task:
            differences.append(f"the tasks are {self.task} and {other.task}")
        if differences:
            raise ValueError(f"the controller is for another environment: {'; '.join(differences)}")
        action_space = self.action_space if _is_unbounded(self.action_space) else other.action_space
        return replace(other, observation_space=self.observation_space, action_space=action_space)

    def _describe_spaces(self) -> str:
        kind = "continuous" if isinstance(self.action_space, spaces.Box) else "discrete"
        source, target = map(_describe_space, (self.observation_space, self.action_space))
        return f"{self.inputs} inputs and {self.outputs} {kind} actions ({source} to {target})"


def _get_task_metadata(task: Task) -> tuple[float, str, tuple[float, ...], tuple[float, ...]]:
    """Return the fields from `dt` to `min_torque`. A subclass of a task keeps that task's name."""
    # The two robots have equal spaces, but a controller for one does not suit the other.
    classes = type(task).__mro__
    task_name = next(x for x in classes if Task in x.__bases__ or x in (Acrobot, Pendubot)).__name__
    max_torque = tuple(map(float, task.get_torque_limits()))
    min_torque = () if task.min_torque is None else compute_min_torques(task)
    return task.dt, task_name, max_torque, min_torque


def _is_unbounded(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and bool(
        ((space.low <= -UNBOUNDED_THRESHOLD) & (space.high >= UNBOUNDED_THRESHOLD)).all()
    )


def _find_effective_action_space(env: Any) -> spaces.Space[Any]:
    """Return the action space, or the one that `ClipAction` clips to behind its infinite bounds."""
    for wrapper in iterate_wrappers(env):
        if not _is_unbounded(get_single_space(wrapper, "action_space")):
            break
        if isinstance(wrapper, gym.wrappers.ClipAction | gym.wrappers.vector.ClipAction):
            return _find_effective_action_space(wrapper.env)
        if isinstance(wrapper, gym.ActionWrapper | gym.vector.VectorActionWrapper):
            break
    return get_single_space(env, "action_space")


def _describe_space(space: spaces.Space[Any]) -> str:
    """Describe the structure of `space`, ignoring dtypes, `Box` bounds and key order."""
    match space:
        case spaces.Dict():
            parts = sorted(
                f"{np.asarray(key, object).tolist()}: {_describe_space(subspace)}"
                for key, subspace in space.items()
            )
        case spaces.Tuple() | spaces.OneOf():
            parts = [_describe_space(subspace) for subspace in space.spaces]
        case spaces.Box():
            parts = list(map(str, space.shape))
        case spaces.Discrete():
            parts = [str(space.n)] + [f"start={space.start}"] * bool(space.start)
        case spaces.MultiDiscrete():
            parts = [str(space.nvec.tolist())] + [f"start={space.start}"] * bool(space.start.any())
        case _:
            return str(space)
    return f"{type(space).__name__}({', '.join(parts)})"

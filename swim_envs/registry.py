"""Maps Gymnasium ids to tasks: the built-in ones, and those that users register."""

import dataclasses
import importlib
import inspect
from types import CodeType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from swim_envs import validation
from swim_envs.compiler.cache import is_builtin
from swim_envs.tasks import (
    Acrobot,
    DoublePendulum,
    NLinkSwimmer,
    Pendubot,
    Swimmer,
    TargetSwimmer,
    Task,
)
from swim_envs.tasks.contract import create_user_task

BUILTIN_TASKS: dict[str, type[Task]] = {
    "Swimmer3Link-v0": Swimmer,
    "SwimmerNLink-v0": NLinkSwimmer,
    "SwimmerTarget-v0": TargetSwimmer,
    "DoublePendulumSwingUp-v0": DoublePendulum,
    "AcrobotSwingUp-v0": Acrobot,
    "PendubotSwingUp-v0": Pendubot,
}

# Of SwimmerNLink-v0, interpolated linearly. By symmetry, two links cannot move along x.
_THRESHOLDS_BY_LINK_COUNT = {3: 8.0, 4: 9.0, 6: 10.0, 12: 9.0, 32: 7.0}
_ENTRY_POINT = "swim_envs.env:TaskEnv"
# Arguments of `gym.make` and `gym.make_vec`, and attributes of tasks and environments.
_RESERVED_NAMES = {
    *("id", "task", "state", "time", "physics", "dt", "start", "spec", "render_mode"),
    *("max_episode_steps", "disable_env_checker", "num_envs", "autoreset_mode", "wrappers"),
    *("vectorization_mode", "vector_kwargs", "metadata", "closed", "np_random", "unwrapped"),
    *("observation_space", "action_space", "single_observation_space", "single_action_space"),
}


def register(
    id: str, task: type[Task], max_episode_steps: int = 1000, reward_threshold: float | None = None
) -> None:
    """Register a task for `gym.make`, `gym.make_vec`, `Model`, JAX and `agents`.

    Args:
        id: The Gymnasium id, such as "Rotor-v0".
        task: A subclass of `Task`, decorated with `@dataclass(frozen=True, kw_only=True)`.
        max_episode_steps: The step count at which episodes are truncated.
        reward_threshold: The return that counts as a success.

    Raises:
        ValueError: If `task` is not a complete `Task` dataclass, or a field has a reserved name.
    """
    _validate_task_class(task)
    gym.register(
        id,
        entry_point=_ENTRY_POINT,
        vector_entry_point="swim_envs.vector:TaskVectorEnv",
        # The spec contains a user's class, so that a worker process needs no registration.
        kwargs={"task": id if BUILTIN_TASKS.get(id) is task else task},
        max_episode_steps=_validate_step_limit(max_episode_steps),
        reward_threshold=reward_threshold,
        # The environments make these checks themselves, at a lower cost than the wrappers.
        order_enforce=False,
        disable_env_checker=True,
    )


def _validate_step_limit(max_episode_steps: object) -> int:
    return validation.validate_integer("max_episode_steps", max_episode_steps, 1, 2**62)


def _validate_task_class(task: type[Task]) -> None:
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise ValueError(f"task must be a subclass of swim_envs.Task, not {task!r}")
    if inspect.get_annotations(task) and "__dataclass_fields__" not in vars(task):
        raise ValueError(f"put @dataclass(frozen=True, kw_only=True) above {task.__name__}")
    missing_names = sorted(task.__abstractmethods__) + ["start"] * (not hasattr(task, "start"))
    if task.get_torque_limits is Task.get_torque_limits and not hasattr(task, "max_torque"):
        missing_names.append("max_torque")
    if missing_names:
        raise ValueError(f"{task.__name__} must define {', '.join(missing_names)}")
    parameter_names = set(get_parameter_names(task))
    if task.__dataclass_fields__["tick"].default is None:  # The class attribute then applies.
        parameter_names.discard("tick")
    _reject_reimplemented_parameters(task)
    if unannotated := parameter_names.intersection(vars(task)) - {*inspect.get_annotations(task)}:
        name = min(unannotated)
        raise ValueError(
            f"a new default for {name} needs an annotation, as in `{name}: float = ...`"
        )
    if reserved := _RESERVED_NAMES & parameter_names:
        raise ValueError(
            f"{min(reserved)!r} is reserved and cannot be a field of {task.__name__}: rename it, "
            "or write it without an annotation"
        )


def _reject_reimplemented_parameters(task: type[Task]) -> None:
    """Reject a class that declares and uses the parameter of a built-in effect."""
    user_classes = [cls for cls in task.__mro__ if not is_builtin(cls)]
    members = [
        getattr(member, "fget", member)
        for cls in user_classes
        for name, member in vars(cls).items()
        if name == "__post_init__" or not name.startswith("__")  # Generated methods use all fields.
        if name not in ("check", "draw", "get_training_defaults")
    ]
    used_names = {
        name for x in members if inspect.isfunction(x) for name in _list_names(x.__code__)
    }
    builtin_base = next(cls for cls in task.__mro__ if is_builtin(cls))
    for name in ("actuator_response", "push_rate", "rotor_inertia", "min_torque"):
        is_declared = any(name in vars(cls) for cls in user_classes)
        if is_declared and name in used_names and hasattr(builtin_base, name):
            raise ValueError(
                f"{task.__name__} declares and uses {name}, which {builtin_base.__name__} already "
                "implements, so its effect would apply twice: rename the field, or do not read it"
            )


def _list_names(code: CodeType) -> list[str]:
    """Return the attribute and global names in `code` and in the functions nested in it."""
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _list_names(inner))]


def get_parameter_names(task: Task | type[Task]) -> list[str]:
    return [field.name for field in dataclasses.fields(task)]


def make_task(task: str | type[Task], /, **parameters: Any) -> Task:
    """Create and validate a task from a built-in id or a user's class."""
    if not isinstance(task, type):
        task = BUILTIN_TASKS[validation.validate_choice("task", task, BUILTIN_TASKS)]
    if task is Swimmer and "links" in parameters:
        raise ValueError(
            f"Swimmer3Link-v0 has 3 links and does not accept links={parameters['links']!r}: use "
            "the id SwimmerNLink-v0"
        )
    validation.reject_unknown_names("parameter", parameters, get_parameter_names(task))
    is_builtin_task = task in BUILTIN_TASKS.values()
    return task(**parameters) if is_builtin_task else create_user_task(task, parameters)


def find_spec(env_id: str) -> EnvSpec:
    """Return the spec that `gym.make(env_id)` would use."""
    module, _, name = env_id.rpartition(":")
    if module:
        if module.endswith(".py") or not all(map(str.isidentifier, module.split("."))):
            raise ValueError(f"{module!r} is not a module name: write the id as in my_envs:{name}")
        importlib.import_module(module)
    if name in gym.registry:
        return gym.registry[name]
    versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0] == name]
    return max(versions, key=lambda spec: spec.version or 0) if versions else gym.spec(name)


def get_reward_threshold(spec: EnvSpec, task: Task) -> float | None:
    """Return the threshold of `spec`, which for SwimmerNLink-v0 depends on `task.links`."""
    if isinstance(task, NLinkSwimmer) and BUILTIN_TASKS.get(spec.id) is NLinkSwimmer:
        link_counts, thresholds = np.transpose(list(_THRESHOLDS_BY_LINK_COUNT.items()))
        return float(np.interp(task.links, link_counts, thresholds)) if task.links > 2 else None
    return spec.reward_threshold


def is_task_spec(spec: object) -> bool:
    """Return whether `spec` creates a `TaskEnv` whose only wrapper is its time limit."""
    return (
        isinstance(spec, EnvSpec)
        and spec.entry_point == _ENTRY_POINT
        and not spec.additional_wrappers
        and spec.max_episode_steps is not None
    )


def make_task_from_spec(spec: EnvSpec, env_kwargs: dict[str, Any]) -> tuple[Task, int]:
    """Return the task and the step limit that `gym.make(spec, **env_kwargs)` would use."""
    if not is_task_spec(spec):
        raise ValueError(
            f"the id must be one of {', '.join(BUILTIN_TASKS)} or come from swim_envs.register, "
            f"not {spec.id}"
        )
    parameters = {**spec.kwargs, **env_kwargs}
    step_limit = parameters.pop("max_episode_steps", None)
    for name in ("disable_env_checker", "render_mode"):
        parameters.pop(name, None)
    task = make_task(parameters.pop("task"), **parameters)
    return task, _validate_step_limit(spec.max_episode_steps if step_limit is None else step_limit)


register("Swimmer3Link-v0", Swimmer, 1000, 8.0)
register("SwimmerNLink-v0", NLinkSwimmer, 1000, 10.0)
register("SwimmerTarget-v0", TargetSwimmer, 2000, -45.0)
register("DoublePendulumSwingUp-v0", DoublePendulum, 800, -1.0)
register("AcrobotSwingUp-v0", Acrobot, 5000, 4000.0)
register("PendubotSwingUp-v0", Pendubot, 5000, 4000.0)

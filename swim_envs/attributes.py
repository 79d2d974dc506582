"""Read-only environment attributes.

Assigning an attribute changes the physics of Gymnasium's classic environments. A task is frozen, so
the same assignment must raise an error here instead of having no effect.
"""

from collections.abc import Callable
from typing import Any

from swim_envs.registry import get_parameter_names
from swim_envs.tasks import Task


def make_reset_only_property(getter: Callable[[Any], Any]) -> Any:
    name = getter.__name__

    def reject_assignment(env: object, value: object) -> None:
        raise AttributeError(f"{name} cannot be assigned: use reset(options={{{name!r}: ...}})")

    return property(getter, reject_assignment, doc=getter.__doc__)


class _ParameterAttribute:
    """A read-only task parameter. If a task has no such parameter, it is an ordinary attribute."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _is_parameter_of(self, env: Any) -> bool:
        return self._name == "dt" or self._name in get_parameter_names(env.task)

    def __get__(self, env: Any, owner: type | None = None) -> Any:
        if env is None:
            return self
        if self._is_parameter_of(env):
            return getattr(env.task.bind_parameters({}), self._name)
        if self._name not in vars(env):
            raise AttributeError(f"{type(env).__name__} has no attribute {self._name!r}")
        return vars(env)[self._name]

    def __set__(self, env: Any, value: object) -> None:
        if self._is_parameter_of(env):
            raise AttributeError(
                f"{self._name} is read-only: create a new environment with the required value"
            )
        vars(env)[self._name] = value


def add_parameter_properties(env_class: type, task: Task) -> None:
    """Expose each parameter of `task` on the instances of `env_class`, which have a `task`."""
    for name in ["dt", *get_parameter_names(task)]:
        if not (hasattr(env_class, name) or name.startswith("_")):
            setattr(env_class, name, _ParameterAttribute(name))

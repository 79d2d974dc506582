"""Creates a user's task, and rejects one whose compiled form would differ from its source."""

import contextlib
import numbers
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from swim_envs import validation
from swim_envs.compiler.cache import is_builtin
from swim_envs.compiler.tracer import IMPURE_EQUATION_MESSAGE, TraceError, set_context
from swim_envs.tasks.actuators import count_joints, get_action_scaling
from swim_envs.tasks.equations import call_equation, process_noise
from swim_envs.tasks.randomization import ParameterRanges
from swim_envs.tasks.stiffness import estimate_rk4_rate
from swim_envs.tasks.task import Task


def create_user_task(task_class: type[Task], arguments: Mapping[str, Any]) -> Task:
    """Construct and validate a user-defined task, and choose its default `substeps`."""
    if isinstance(task_class.tick, property):
        if "tick" in arguments:
            raise ValueError(f"{task_class.__name__}.tick is a property, so tick cannot be passed")
    elif any(field.name == "tick" for field in fields(task_class)):
        arguments = {"tick": task_class.tick, **arguments}
    task = task_class(**arguments)
    if task.substeps is None:
        raise ValueError(
            f"{task_class.__name__}.__post_init__ must call super().__post_init__(); or override "
            "check() instead"
        )
    noise_streams: list[int] = []

    def record_stream(stream: int) -> np.float64:
        noise_streams.append(stream)
        return np.float64(0)

    with set_context(process_noise, record_stream):
        _validate_equations(task)
    _validate_actuators(task)
    _validate_option_entries(task)
    validation.set_frozen_fields(task, _has_process_noise=bool(noise_streams), _arguments=arguments)

    for name in task.randomize or ():
        if attribute := find_derived_attribute(task, name):
            raise ValueError(
                f"{task_class.__name__}.{attribute} is computed from {name} once, during "
                f"construction, so it would ignore randomize[{name!r}]: make {attribute} a property"
            )
    needs_estimate = is_builtin(task.fastest_rate) and not is_builtin(task.rates)
    if needs_estimate and arguments.get("substeps", task_class.substeps) is None:
        substeps = max(task.substeps, task.compute_min_substeps(estimate_rk4_rate))
        validation.set_frozen_fields(task, substeps=substeps)
    return task


def find_derived_attribute(task: Task, parameter: str) -> str | None:
    """Return an attribute that a user's constructor code computes from `parameter`, if any."""
    task_class = type(task)
    if is_builtin(task_class.__post_init__) and is_builtin(task_class.check):
        return None
    builtin_base = next(cls for cls in task_class.__mro__ if is_builtin(cls))
    ignored_names = {parameter, *(field.name for field in fields(builtin_base))}
    attributes = vars(task.bind_parameters({}))
    nominal = np.array(task.physics[parameter])
    nearby_values = [(1.01 * nominal + 0.01).tolist(), (0.99 * nominal).tolist()]
    for value in [*(task.randomize or {}).get(parameter, ()), *nearby_values]:
        with contextlib.suppress(ValueError):  # A nearby value may be out of range.
            other = task_class(**{**task._arguments, parameter: value})
            for name, other_value in vars(other.bind_parameters({})).items():
                is_stored = vars(other).get(name) is not None and name not in ignored_names
                if is_stored and not _are_equal(other_value, attributes.get(name)):
                    return name
    return None


def _are_equal(left: object, right: object) -> bool:
    """Compare by serialized value, which also works for arrays, closures and plain objects."""
    import cloudpickle

    try:
        return bool(cloudpickle.dumps(left) == cloudpickle.dumps(right))
    except TypeError:
        return left is right


def _validate_equations(task: Task) -> None:
    """Call each equation at the initial state, so that errors name the faulty method."""
    bound_task, state = task.bind_parameters({}), tuple(map(float, task.start))
    torque = (0.0,) * len(task.get_torque_limits())

    def validate_method(
        name: str, arguments: tuple[object, ...], is_valid: Callable[[object], bool], expected: str
    ) -> None:
        qualified_name = f"{type(task).__name__}.{name}"
        try:
            result, repeated_result = (
                call_equation(bound_task, name, *arguments) for _ in range(2)
            )
        except TraceError:
            raise
        except TypeError as error:
            raise ValueError(
                f"{qualified_name} failed: {error}. The state and the torque are sequences"
            ) from error
        if not is_valid(result):
            raise ValueError(f"{qualified_name} must return {expected}, not {result!r}")
        if repr(result) != repr(repeated_result):
            raise TraceError(IMPURE_EQUATION_MESSAGE.format(qualified_name))

    def is_state(result: Any) -> bool:
        return _is_number_sequence(result) and len(result) == len(state)

    def is_reward(result: object) -> bool:
        return _is_number_dictionary(result) or _is_number_sequence([result])

    def is_boolean(result: object) -> bool:
        return isinstance(result, bool | np.bool_)

    joint_torque = (0.0,) * count_joints(task)
    validate_method("rates", (state, joint_torque), is_state, f"{len(state)} numbers")
    validate_method("limited", (state,), is_state, f"{len(state)} numbers")
    validate_method("reward", (state, torque, 0.0), is_reward, "a number or a dictionary of them")
    validate_method("observe", (state, 0.0), _is_number_sequence, "a sequence of numbers")
    validate_method("terminated", (state,), is_boolean, "a comparison")
    validate_method("info", (state,), _is_number_dictionary, "a dictionary of numbers")


def _validate_actuators(task: Task) -> None:
    ranges = ParameterRanges(task.randomize)
    task, count = task.bind_parameters({}), len(task.get_torque_limits())
    if np.shape(task.min_torque) not in ((), (count,)) or isinstance(task.min_torque, np.ndarray):
        raise ValueError(
            f"min_torque must be a number or a tuple of {count}, not {task.min_torque!r}"
        )

    def compute_inversion(values: dict[str, Any]) -> float:
        return max(-scale for _, scale in get_action_scaling(task.bind_parameters(values)))

    if task.min_torque is not None and ranges.maximize_over_corners(compute_inversion) > 0:
        raise ValueError(
            f"min_torque={task.min_torque} must not exceed max_torque={task.get_torque_limits()}, "
            "also within the ranges of randomize"
        )
    if len(labels := task.action_labels()) != count:
        raise ValueError(f"action_labels must return {count} labels, not {labels!r}")


def _validate_option_entries(task: Task) -> None:
    size = len(task.start)
    for name, indices in validation.validate_mapping("option_entries", task.option_entries).items():
        if name in ("state", "time") or not validation.is_sequence(indices):
            raise ValueError(
                f"option_entries must map a new option to a sequence of state indices, not "
                f"{name!r} to {indices!r}"
            )
        for index in indices:
            validation.validate_integer(f"each of option_entries[{name!r}]", index, -size, size - 1)


def _is_number_sequence(values: Any) -> bool:
    return validation.is_sequence(values) and all(
        isinstance(value, numbers.Real | np.bool_) for value in values
    )


def _is_number_dictionary(values: object) -> bool:
    return isinstance(values, dict) and _is_number_sequence(list(values.values()))

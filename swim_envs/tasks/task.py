"""The base class of tasks, with the parameters that all tasks share."""

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, fields, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.maths import Real
from swim_envs.tasks.equations import call_equation
from swim_envs.tasks.randomization import ParameterRanges
from swim_envs.tasks.training import TrainingDefaults

type Reals = Sequence[Real]
type Pair = tuple[float, float]

DEFAULT_TICK, MIN_TICK = 0.01, 1e-6  # s
MAX_SUBSTEPS = 1000
MAX_FRAME_SKIP = 10_000
MAX_DELAY = 100  # ticks
MAX_STATE = 1e12  # A larger state counts as diverged: angles lose a resolution of 1e-4 rad.


class DivergedError(FloatingPointError):
    """The state is no longer finite, usually because the integration step is too long."""


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A control problem: a frozen dataclass whose fields are the arguments of `gym.make`.

    The equations, from `rates` to `energy`, use arithmetic and `swim_envs.maths`. They are traced
    once and compiled for many simulations, whose float parameters may differ. A subclass defines at
    least `start`, `max_torque`, `rates` and `reward`. docs/extending.md has an example.

    Args:
        tick: The interval at which the torque and the reward are updated (s). The default is the
            class attribute of the same name.
        frame_skip: Ticks per environment step.
        substeps: RK4 steps per tick. The default follows from `fastest_rate`, or without it from
            the Jacobian of `rates` at the initial state.
        reset_noise: Half-width of the uniform noise on the initial state.
        randomize: Domain randomization, as `{parameter: (low, high)}`.
        observation_noise: Standard deviations of the noise on angles (rad) and rates (rad/s).
        action_noise: Standard deviation of the torque noise, as a fraction of `max_torque`.
        action_delay: Ticks until an action takes effect.
        smoothness_cost_weight: Weight of the penalty on the squared change of the action.
        actuator_response: The fraction of (command - applied torque) by which the applied torque
            changes in a tick. 1 is an ideal actuator.
        push_rate: The mean number of random pulses of external torque per second.
        push_torque: Their largest magnitude on each joint (N m).
        push_duration: Their duration (s).

    Attributes:
        start: The initial state.
        angle_entries: The state indices of angles, for `reset_noise` and `observation_noise`.
        rate_entries: The state indices of their rates.
        option_entries: The state indices that each further option of `reset` sets.
        min_torque: The torque at an action of -1, in the form of `max_torque`. None negates that.
        periodic_entries: The indices of a built-in task's angles that matter only modulo 2 pi.
        penalizes_first_action: Whether the smoothness cost applies at time 0, to a change from 0.

    Raises:
        ValueError: If a parameter has the wrong type or is out of range.
    """

    tick: float = None  # type: ignore[assignment]
    frame_skip: int = 1
    substeps: int | None = None
    reset_noise: float = 0.0
    randomize: Mapping[str, tuple[Any, Any]] | None = None
    observation_noise: Pair = (0.0, 0.0)
    action_noise: float = 0.0
    action_delay: int = 0
    smoothness_cost_weight: float = 0.0
    actuator_response: float = 1.0
    push_rate: float = 0.0
    push_torque: float = 1.0
    push_duration: float = 0.1

    start: ClassVar[Any]
    angle_entries: ClassVar[Any] = ()
    rate_entries: ClassVar[Any] = ()
    option_entries: ClassVar[Mapping[str, Sequence[int]]] = {}
    min_torque = cast(Any, None)  # Unannotated, so that a subclass can make it a field.
    periodic_entries: ClassVar[tuple[int, ...]] = ()
    penalizes_first_action: ClassVar[bool] = True

    # `contract.create_user_task` sets these on the instance.
    _has_process_noise: ClassVar[bool] = False  # Whether an equation calls `maths.normal`.
    _arguments: ClassVar[Mapping[str, Any]] = {}  # Those of the constructor.

    # Equations, which are traced.

    @abstractmethod
    def rates(self, state: Reals, torque: Reals) -> Reals:
        """Return the time derivative of `state` under `torque` (N m, one entry per joint)."""

    @abstractmethod
    def reward(self, state: Reals, torque: Reals, time: Real) -> Real | dict[str, Real]:
        """Return the reward of a tick that applies `torque` and ends in `state` at `time` (s).

        The terms of a dictionary are summed, and also reported in `info`.
        """

    def observe(self, state: Reals, time: Real) -> Reals:
        """Return the observation of `state` at `time` (s). The default is the state."""
        return state

    def terminated(self, state: Reals) -> Any:
        """Return whether `state` is terminal. It is tested after each tick."""
        return False

    def info(self, state: Reals) -> dict[str, Any]:
        """Return the numbers and booleans that `step` reports for `state`."""
        return {}

    def limited(self, state: Reals) -> Reals:
        """Return `state` projected onto its limits. It is applied after each RK4 step."""
        return state

    def get_torque_limits(self) -> Reals:
        """Return each actuator's torque at an action of 1. The default is `max_torque`."""
        limits = self.max_torque  # type: ignore[attr-defined]
        is_sequence = isinstance(limits, tuple | list) or getattr(limits, "ndim", 0) > 0
        return tuple(limits) if is_sequence else (limits,)

    def compute_joint_torques(self, torque: Reals) -> Reals:
        """Map the actuators' `torque` to the joints, where pushes add to it, for `rates`."""
        return torque

    def get_cached_angles(self, state: Reals) -> Reals:
        """Return the angles whose cosines and sines are cached between RK4 stages, for speed."""
        return ()

    def points(self, state: Reals) -> Sequence[Reals]:
        """Return the (x, y) link ends in m, with y upward, for `Model.points` and `draw`."""
        return ()

    def energy(self, state: Reals) -> Real:
        """Return the mechanical energy in J, for `Model.energy`."""
        raise ValueError(f"{type(self).__name__} defines no energy(state)")

    # Hooks that run as ordinary Python, on floats.

    def check(self) -> None:
        """Raise `ValueError` for invalid parameters. Float parameters are known to be finite."""

    def sample_start(self, rng: np.random.Generator) -> ArrayLike:
        """Return an episode's initial state. The default is `start` plus `reset_noise`."""
        state = np.array(self.start, float)
        if self.reset_noise:
            indices = self.noise_indices
            state[indices] += self.scale_reset_noise(rng.random(len(indices)))
        return state

    def check_start(self, state: FloatArray) -> None:
        """Raise `ValueError` for invalid initial states, of shape (..., state size)."""

    def check_episode(self, steps: int) -> None:
        """Raise `ValueError` if episodes of `steps` steps give every policy the same return."""

    def fastest_rate(self) -> float:
        """Return the number of RK4 steps per second that the dynamics require."""
        return 0.0

    def derive_parameters(self) -> dict[str, Any]:
        """Return the values of parameters that are None and follow from the others."""
        return {}

    def observation_bounds(self) -> tuple[ArrayLike, ArrayLike]:
        """Return the lower and the upper bounds of the observation."""
        return -math.inf, math.inf

    def state_labels(self) -> Sequence[str]:
        """Return "name (unit)" for each state entry. Plots group the entries by unit."""
        return [f"state {index}" for index in range(len(self.start))]

    def action_labels(self) -> Sequence[str]:
        """Return "name (unit)" for the quantity that each action commands."""
        return [f"torque {index + 1} (N m)" for index in range(len(self.get_torque_limits()))]

    def observation_labels(self) -> Sequence[str]:
        """Return a name for each observation entry, or nothing. Network diagrams show them."""
        observes_state = type(self).observe is Task.observe
        has_labels = type(self).state_labels is not Task.state_labels
        return self.state_labels() if observes_state and has_labels else ()

    def get_training_defaults(self) -> TrainingDefaults:
        """Return the policy, the ranges and the budget that `agents.search` uses by default."""
        return TrainingDefaults()

    def draw(self, canvas: Any, state: Sequence[float]) -> None:
        """Draw `state` on a `swim_envs.rendering.canvas.Canvas`. The default joins `points`."""
        canvas.draw_links(self.points(state), self.points(self.start), get_target(self, state))

    # Behavior that all tasks share.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if isinstance(tick := cls.tick, property):  # The constructor assigns every field.
            cls.tick = tick.setter(lambda self, value: None)

    def __post_init__(self) -> None:
        if self.tick is None:
            del vars(self)["tick"]  # This reveals the class attribute.
        self._validate_parameter_types()
        self.check()
        validation.set_frozen_fields(self, randomize=self._validate_ranges())
        if self.substeps is not None:
            substeps = validation.validate_integer("substeps", self.substeps, 1, MAX_SUBSTEPS)
        else:
            substeps = self.compute_min_substeps(type(self).fastest_rate)
        validation.set_frozen_fields(self, substeps=substeps)

    def _get_subclass_fields(self) -> tuple[Field[Any], ...]:
        return tuple(x for x in fields(self) if x.name not in Task.__dataclass_fields__)

    def _validate_parameter_types(self) -> None:
        values: dict[str, Any] = {
            name: validation.validate_number(name, getattr(self, name))
            for name in ("reset_noise", "action_noise", "smoothness_cost_weight", "push_torque")
        }
        tick = values["tick"] = validation.validate_number("tick", self.tick, MIN_TICK)
        values["push_rate"] = validation.validate_number("push_rate", self.push_rate, 0, 1 / tick)
        values["push_duration"] = validation.validate_positive("push_duration", self.push_duration)
        values["actuator_response"] = validation.validate_number(
            "actuator_response", self.actuator_response, 1 / validation.MAX_MAGNITUDE, 2
        )
        for name, low, high in (("frame_skip", 1, MAX_FRAME_SKIP), ("action_delay", 0, MAX_DELAY)):
            values[name] = validation.validate_integer(name, getattr(self, name), low, high)
        values["observation_noise"] = validation.validate_pair(
            "observation_noise", self.observation_noise
        )
        for field in filter(_is_float_field, self._get_subclass_fields()):
            if field.type is Any and getattr(self, field.name) is None:
                continue  # `derive_parameters` supplies it.
            values[field.name] = validation.validate_scalar_or_tuple(
                field.name, getattr(self, field.name), field.default
            )
        validation.set_frozen_fields(self, **values)

    def _validate_ranges(self) -> dict[str, tuple[Any, Any]] | None:
        """Return `randomize` in field order, with each bound in its parameter's stored form."""
        if not (ranges := validation.validate_mapping("randomize", self.randomize)):
            return None
        validation.reject_unknown_names("parameter in randomize", ranges, self.physics)
        for name, bounds in ranges.items():
            if not validation.is_sequence(bounds) or len(bounds) != 2:
                raise ValueError(f"randomize[{name!r}] must be (low, high), not {bounds!r}")
        names = [name for name in self.physics if name in ranges]
        try:
            low, high = (
                replace(self, randomize=None, substeps=1, **{n: ranges[n][side] for n in names})
                for side in (0, 1)
            )
        except ValueError as error:
            raise ValueError(f"randomize contains invalid parameter values: {error}") from None
        if not np.array_equal(low.start, high.start):
            raise ValueError(
                f"randomize varies {', '.join(names)}, on which `start` depends: use reset_noise "
                "to vary the initial state"
            )
        for name in names:
            if np.any(np.greater(low.physics[name], high.physics[name])):
                raise ValueError(f"randomize[{name!r}] must be (low, high), not {ranges[name]!r}")
        return {name: (low.physics[name], high.physics[name]) for name in names}

    def _describe_changed_parameters(self) -> str:
        changes = [
            f"{field.name}={getattr(self, field.name)} (default {field.default})"
            for field in self._get_subclass_fields()
            if not np.array_equal(getattr(self, field.name), field.default)  # type: ignore[arg-type]
        ]
        changes += [f"randomize={self.randomize}"] if self.randomize else []
        return ", ".join(changes) or "its default parameters"

    def compute_min_substeps(self, get_rk4_rate: Callable[[Self], float]) -> int:
        """Return the substeps that the stiffest parameters within `randomize` require."""
        substeps = max(1, math.ceil(self._maximize_over_ranges(get_rk4_rate) * self.tick))
        if substeps > MAX_SUBSTEPS:
            raise ValueError(
                f"{type(self).__name__} needs substeps={substeps:,} per tick of {self.tick:g} s, "
                f"and the limit is {MAX_SUBSTEPS:,}. The dynamics are too stiff with "
                f"{self._describe_changed_parameters()}: use values closer to the defaults, or "
                "set substeps to accept a larger integration error"
            )
        return substeps

    def _maximize_over_ranges(self, objective: Callable[[Self], float]) -> float:
        ranges = ParameterRanges(self.randomize)
        return ranges.maximize_over_corners(lambda values: objective(self.bind_parameters(values)))

    def bind_parameters(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with these parameter values, unvalidated: floats, arrays or tracers."""
        bound_task = copy.copy(self)
        for name in vars(self).keys() - self.__dataclass_fields__.keys():
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                del vars(bound_task)[name]  # It may depend on `values`.
        vars(bound_task).update(values)
        vars(bound_task).update(bound_task.derive_parameters())
        return bound_task

    @property
    def physics(self) -> dict[str, Any]:
        """The nominal value of each parameter that `randomize` accepts."""
        bound_task = self.bind_parameters({})
        values = {f.name: getattr(bound_task, f.name) for f in self._get_subclass_fields()}
        floats = {name: value for name, value in values.items() if is_runtime_parameter(value)}
        return floats | {
            name: getattr(self, name) for name in ("actuator_response", "action_delay")
        }

    @property
    def noise_indices(self) -> list[int]:
        """The state indices that receive noise: the angles and rates if given, or else all."""
        last_index = len(self.start) - 1
        indices = [
            validation.validate_integer("each of angle_entries and rate_entries", n, 0, last_index)
            for n in np.hstack([self.angle_entries, self.rate_entries]).tolist()
        ]
        return sorted(indices) or list(range(last_index + 1))

    @property
    def has_step_noise(self) -> bool:
        has_random_torque = self.action_noise or self.push_rate
        return bool(has_random_torque or any(self.observation_noise) or self._has_process_noise)

    @property
    def has_actuator_lag(self) -> bool:
        return self.actuator_response != 1 or "actuator_response" in (self.randomize or {})

    @property
    def is_stochastic(self) -> bool:
        """Whether episodes depend on the seed."""
        has_random_start = self.reset_noise or self.has_custom_start
        return bool(has_random_start or self.randomize or self.has_step_noise)

    @property
    def has_custom_start(self) -> bool:
        return type(self).sample_start is not Task.sample_start

    def scale_reset_noise(self, uniforms: Real) -> Real:
        """Map samples from [0, 1) to the range of `reset_noise`."""
        return -self.reset_noise + 2 * self.reset_noise * uniforms

    @property
    def can_terminate(self) -> bool:
        return type(self).terminated is not Task.terminated

    @property
    def dt(self) -> float:
        """The duration of one environment step (s)."""
        return self.tick * self.frame_skip

    @property
    def nominal_tick(self) -> float:
        """The tick of this class (s), for which its rewards and limits are specified."""
        class_tick = type(self).tick
        return class_tick if isinstance(class_tick, float | int) else self.tick

    def count_ticks(self, duration: float) -> float:
        """Convert `duration` (s) to ticks, without the rounding error of the division."""
        return round(duration / self.tick, 9)

    def observation_space(self) -> Box:
        shape = (len(call_equation(self.bind_parameters({}), "observe", self.start, 0.0)),)
        low, high = (np.broadcast_to(bound, shape) for bound in self.observation_bounds())
        return Box(low.astype(np.float32), high.astype(np.float32))

    def action_space(self) -> Box:
        return Box(-1.0, 1.0, (len(self.get_torque_limits()),), np.float32)

    def make_diverged_error(self) -> DivergedError:
        return DivergedError(
            f"the simulation diverged at substeps={self.substeps}, or its reward is not finite: "
            "pass a larger `substeps`, or check the domains of the equations"
        )


# The field's default stays None, so that a subclass can set `tick` without an annotation.
Task.tick = DEFAULT_TICK


def get_target(task: Task, state: Reals) -> Reals:
    """Return the (x, y) of the option "target", which drawings mark, or else nothing."""
    indices = task.option_entries.get("target", ())
    return [state[index] for index in indices] if len(indices) == 2 else ()


def _is_float_field(field: Field[Any]) -> bool:
    """Return whether a field holds a float or a tuple of floats, by its annotation or default."""
    defaults = field.default if isinstance(field.default, tuple) else (field.default,)
    is_numeric = all(isinstance(x, int | float) or x is MISSING for x in defaults)
    is_declared_float = field.type in (float, "float") or field.name in ("min_torque", "max_torque")
    return is_numeric and (is_declared_float or any(isinstance(x, float) for x in defaults))


def is_runtime_parameter(value: object) -> bool:
    """Return whether `value` is data to a kernel. All but floats are static arguments."""
    entries = value if isinstance(value, tuple) and value else (value,)
    return all(isinstance(entry, float) for entry in entries)

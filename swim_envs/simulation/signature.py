"""The static properties of a task, which determine its compiled kernels."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from swim_envs.arrays import list_leaves
from swim_envs.compiler.cpu import get_register_count
from swim_envs.simulation.transition import Push, SimulationState, StepResult, compute_info
from swim_envs.tasks.actuators import count_joints
from swim_envs.tasks.equations import call_equation
from swim_envs.tasks.randomization import ParameterRanges
from swim_envs.tasks.task import Task, is_runtime_parameter


class TaskSignature:
    """A task's sizes, `info` names and kernel key.

    Attributes:
        rk4_step_count: RK4 steps per environment step.
        ranges: The parameters that are sampled per episode.
        shared_parameters: The other nonzero float parameters, which all simulations share.
        constants: `shared_parameters`, flattened into a kernel argument.
        kernel_key: Equal for tasks that differ only in sampled and shared parameters, and which
            therefore use the same kernels.
        initial_sim_state: The state at reset, without noise.
        zero_result: A result with zero reward, which has the structure of every step's result.
    """

    def __init__(self, task: Task) -> None:
        assert task.substeps is not None
        self.task, self.ranges = task, ParameterRanges(task.randomize)
        self.state_size, self.action_size = len(task.start), len(task.get_torque_limits())
        self.rk4_step_count = task.frame_skip * task.substeps

        state, zero_action = tuple(map(float, task.start)), (0.0,) * self.action_size
        max_delay = (task.randomize or {}).get("action_delay", (0, task.action_delay))[1]
        self.initial_sim_state = SimulationState(
            state,
            ticks=0.0,
            previous_action=zero_action if task.smoothness_cost_weight else (),
            delay_queue=(zero_action,) * max_delay,
            applied_action=zero_action if task.has_actuator_lag else (),
            push=Push((0.0,) * count_joints(task), 0.0) if task.push_rate else None,
        )

        values = {field.name: getattr(task, field.name) for field in fields(task)}
        values |= {"action_delay": float(task.action_delay), "reset_noise": None, "randomize": None}
        for name in self.ranges.lower_bounds:
            del values[name]
        values |= {name: repr(getattr(task, name)) for name in ("tick", "push_duration")}  # Static.
        # A parameter of zero is a static argument, so that its terms are eliminated when tracing.
        self.shared_parameters = {
            name: value
            for name, value in values.items()
            if is_runtime_parameter(value) and any(list_leaves(value))
        }
        self.constants = np.array([*list_leaves(self.shared_parameters), 0.0])
        static = {name: values[name] for name in values if name not in self.shared_parameters}
        self.kernel_key = (
            type(task),
            repr((static, list(self.ranges.lower_bounds), max_delay, task.has_actuator_lag)),
        )

        bound_task = task.bind_parameters({})
        reward = call_equation(bound_task, "reward", state, zero_action, 0.0)
        zero_terms = dict.fromkeys(reward, 0.0) if isinstance(reward, dict) else {}
        self.zero_result = StepResult(0.0, zero_terms, False if task.can_terminate else None)
        info = compute_info(bound_task, self.initial_sim_state, zero_terms, None)
        self.info_names = tuple(info)
        self._info_is_boolean = tuple(isinstance(x, bool | np.bool_) for x in info.values())
        self.observation_size = len(call_equation(bound_task, "observe", state, 0.0))

    @property
    def interleave_factor(self) -> int:
        """SIMD registers to process at once. More hide latency, until they cause spills."""
        registers_per_state = 8 if self.state_size <= 4 else 16 if self.state_size <= 12 else 32
        return max(1, get_register_count() // registers_per_state)

    def make_info_builder(self, offset: int) -> Callable[[Any], dict[str, Any]]:
        """Return a function that builds `info` from `values[offset:]`, of floats or arrays."""
        return _compile_info_builder(self.info_names, self._info_is_boolean, offset)


@functools.lru_cache(maxsize=64)
def _compile_info_builder(
    names: tuple[str, ...], is_boolean: tuple[bool, ...], offset: int
) -> Callable[[Any], dict[str, Any]]:
    """A dictionary display takes half as long as `dict(zip(...))`, which matters in `step`."""
    items = [
        f"{str(name)!r}: values[{offset + index}]{' > 0' if is_boolean[index] else ''}"
        for index, name in enumerate(names)
    ]
    return eval(f"lambda values: {{{', '.join(items)}}}")

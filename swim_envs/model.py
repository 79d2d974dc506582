"""A task's dynamics without an environment, for planning and model-based control."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.compiler.autodiff import compute_jvp
from swim_envs.compiler.buffers import BufferView
from swim_envs.compiler.cache import KERNEL_CACHE
from swim_envs.compiler.cpu import Kernel, compile_kernel, get_simd_width
from swim_envs.compiler.tracer import Index, IndexTracer, loop
from swim_envs.registry import find_spec, make_task_from_spec
from swim_envs.simulation import transition
from swim_envs.simulation.layout import RecordLayout
from swim_envs.simulation.reset import parse_reset_options
from swim_envs.simulation.signature import TaskSignature
from swim_envs.simulation.transition import SimulationState
from swim_envs.tasks.actuators import compute_min_torques
from swim_envs.tasks.equations import call_equation
from swim_envs.tasks.task import Reals, Task

MAX_RESULT_SIZE = 500_000_000

_UNSUPPORTED_PARAMETERS = (
    *("randomize", "action_noise", "action_delay", "smoothness_cost_weight"),
    *("actuator_response", "push_rate"),
)


class _RowContext(NamedTuple):
    """The traced arguments of one row of a batched call. `inputs` starts with the state."""

    signature: TaskSignature
    task: Task
    inputs: BufferView
    outputs: BufferView
    step_count: IndexTracer

    def load_inputs(self, offset: Index, count: int) -> Reals:
        return tuple(self.inputs[offset + index] for index in range(count))

    def load_state(self) -> Reals:
        return self.load_inputs(0, self.signature.state_size)


type _RowFunction = Callable[[_RowContext], None]


class Model:
    """The deterministic dynamics of a task, in float64.

    States have n entries and torques m. Torques are in N m, and are neither rounded nor clipped.
    The leading axes of all arguments broadcast. A wrong shape raises `ValueError`.

    >>> model = Model("DoublePendulumSwingUp-v0", masses=1.5)
    >>> A, B = model.linearize([0, 0, 0, 0], [0, 0])

    Args:
        id: A built-in id, or one from `swim_envs.register`.
        **parameters: The task's parameters, as for `gym.make`.

    Attributes:
        dt: The duration of one step (s).
        start: The initial state, of shape (n,).
        max_torque: The torques at an action of 1, of shape (m,).
        min_torque: Those at an action of -1.

    Raises:
        ValueError: If a parameter is invalid, or adds randomization, pushes or a nonideal actuator.
    """

    def __init__(self, id: str, **parameters: Any) -> None:
        self._bind_task(make_task_from_spec(find_spec(id), parameters)[0])

    @classmethod
    def from_task(cls, task: Task) -> Self:
        """Return the model of `task`, without its randomization, pushes and actuator model."""
        model, defaults = cls.__new__(cls), {n: getattr(Task, n) for n in _UNSUPPORTED_PARAMETERS}
        model._bind_task(task.bind_parameters(defaults))
        return model

    def _bind_task(self, task: Task) -> None:
        self.task = task
        for name in _UNSUPPORTED_PARAMETERS:
            if (value := getattr(self.task, name)) != getattr(Task, name):
                raise ValueError(
                    f"Model computes the nominal dynamics under given torques, and does not "
                    f"support {name}={value}: omit {name}"
                )
        self._signature = TaskSignature(self.task)
        self.dt, self.start = self.task.dt, np.array(self.task.start, float)
        self.max_torque = np.array(self.task.get_torque_limits(), float)
        self.min_torque = np.array(compute_min_torques(self.task))
        self._unit_tangents = np.eye(len(self.start) + len(self.max_torque))

    def rates(self, state: ArrayLike, torque: ArrayLike) -> FloatArray:
        """Return the time derivative (..., n) of `state` (..., n) under `torque` (..., m)."""
        inputs = self._validate_state(state), self._validate_torque(torque)
        return self._run_batched(_trace_derivative, len(self.start), *inputs)

    def step(self, state: ArrayLike, torque: ArrayLike) -> FloatArray:
        """Return the state (..., n) that follows `state` after `dt` under `torque` (..., m)."""
        states, _ = self.rollout(state, self._validate_torque(torque)[..., np.newaxis, :])
        return states[..., 0, :]

    def linearize(self, state: ArrayLike, torque: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Differentiate `step` at `state` (..., n) and `torque` (..., m), exactly.

        Returns:
            The Jacobians with respect to the state (..., n, n) and to the torque (..., n, m).
        """
        state_size = len(self.start)
        jacobian = self._run_batched(
            _trace_jvp,
            state_size,
            self._validate_state(state)[..., np.newaxis, :],
            self._validate_torque(torque)[..., np.newaxis, :],
            self._unit_tangents,
        ).swapaxes(-1, -2)
        return jacobian[..., :state_size], jacobian[..., state_size:]

    def rollout(
        self, state: ArrayLike, torques: ArrayLike, time: ArrayLike = 0.0
    ) -> tuple[FloatArray, FloatArray]:
        """Simulate a torque sequence, and continue past termination.

        Args:
            state: The initial state (..., n).
            torques: One torque per step (..., steps, m).
            time: The initial time (s), on which rewards may depend.

        Returns:
            The state after each step (..., steps, n), and each step's reward (..., steps).
        """
        torques, state_size = self._validate_torque(torques), len(self.start)
        if torques.ndim < 2:
            raise ValueError(f"torques must have shape (..., steps, joints), not {torques.shape}")
        *batch_shape, step_count, action_size = torques.shape
        ticks = parse_reset_options(self.task, {"time": time}, np.shape(time)).ticks
        outputs = self._run_batched(
            _trace_rollout,
            step_count * (state_size + 1),
            self._validate_state(state),
            ticks[..., np.newaxis],
            torques.reshape(*batch_shape, step_count * action_size),
            step_count=step_count,
        )
        outputs = outputs.reshape(*outputs.shape[:-1], step_count, state_size + 1)
        return outputs[..., :state_size], outputs[..., state_size]

    def energy(self, state: ArrayLike) -> Any:
        """Return the kinetic plus potential energy (...) of `state` (..., n), in J."""
        return self._run_batched(_trace_energy, 1, self._validate_state(state))[..., 0][()]

    def points(self, state: ArrayLike) -> FloatArray:
        """Return the link ends (..., links + 1, 2) of `state` (..., n), in m."""
        point_count = _count_points(self.task)
        if not point_count:
            raise ValueError(f"{type(self.task).__name__} defines no points(state)")
        outputs = self._run_batched(_trace_points, 2 * point_count, self._validate_state(state))
        return outputs.reshape(*outputs.shape[:-1], point_count, 2)

    def _validate_state(self, state: ArrayLike) -> FloatArray:
        return _validate_last_axis("state", state, len(self.start))

    def _validate_torque(self, torque: ArrayLike) -> FloatArray:
        return _validate_last_axis("torque", torque, len(self.max_torque))

    def _run_batched(
        self, function: _RowFunction, output_size: int, *arrays: FloatArray, step_count: int = 0
    ) -> FloatArray:
        """Broadcast and concatenate `arrays`, and apply the kernel of `function` to each row."""
        batch_shape = np.broadcast_shapes(*[array.shape[:-1] for array in arrays])
        row_count, input_size = math.prod(batch_shape), sum([x.shape[-1] for x in arrays])
        result_size = row_count * max(output_size, input_size)
        validation.validate_integer("the size of the result", result_size, 0, MAX_RESULT_SIZE)
        lane_count = 1 if row_count == 1 else get_simd_width()
        block_count = -(-row_count // lane_count)
        inputs = np.zeros((block_count * lane_count, input_size))
        outputs = np.empty((block_count * lane_count, output_size))
        rows, offset = inputs[:row_count].reshape(*batch_shape, input_size), 0
        for array in arrays:
            rows[..., offset : offset + array.shape[-1]] = array
            offset += array.shape[-1]
        kernel = KERNEL_CACHE.get_kernel(
            (function, self._signature.kernel_key, lane_count),
            lambda: _compile_batched(self._signature, function, lane_count),
            traced_classes=[type(self.task)],
            owner=self,
        )
        sizes = np.array([block_count, input_size, output_size, step_count], np.int64)
        kernel(sizes, self._signature.constants, inputs, outputs)
        return outputs[:row_count].reshape(*batch_shape, output_size)


def _validate_last_axis(name: str, value: ArrayLike, size: int) -> FloatArray:
    array = validation.validate_real_array(name, value)
    if array.shape[-1:] != (size,):
        raise ValueError(f"{name} must have shape (..., {size}), not {array.shape}")
    return array


def _count_points(task: Task) -> int:
    return len(call_equation(task.bind_parameters({}), "points", task.start))


def _compile_batched(signature: TaskSignature, function: _RowFunction, lane_count: int) -> Kernel:
    def trace_rows(
        sizes: BufferView, constants: BufferView, inputs: BufferView, outputs: BufferView
    ) -> None:
        block_count, input_size, output_size, step_count = sizes.as_constant(4)

        def trace_block(index: IndexTracer, _: None) -> None:
            rows = inputs.view_rows(index, input_size), outputs.view_rows(index, output_size)
            task = RecordLayout(signature).load_task(constants)
            function(_RowContext(signature, task, *rows, step_count))

        loop(block_count, trace_block, None)

    return compile_kernel(trace_rows, ["int64", *["float64"] * 3], lane_count, release_gil=True)


def _trace_derivative(row: _RowContext) -> None:
    state = row.load_state()
    torque = row.load_inputs(row.signature.state_size, row.signature.action_size)
    joint_torques = call_equation(row.task, "compute_joint_torques", torque)
    row.outputs.assign(call_equation(row.task, "rates", state, joint_torques))


def _trace_energy(row: _RowContext) -> None:
    row.outputs[0] = call_equation(row.task, "energy", row.load_state())


def _trace_points(row: _RowContext) -> None:
    values = [x for point in call_equation(row.task, "points", row.load_state()) for x in point]
    # A static size makes the view reject more points than the output has room for.
    dataclasses.replace(row.outputs, size=2 * _count_points(row.signature.task)).assign(values)


def _trace_rollout(row: _RowContext) -> None:
    """The inputs are the state, the ticks and the torques. Each step outputs state and reward."""
    state_size, action_size = row.signature.state_size, row.signature.action_size

    def take_step(index: IndexTracer, sim_state: SimulationState) -> SimulationState:
        torque = row.load_inputs(state_size + 1 + index * action_size, action_size)
        sim_state, result = transition.simulate_ticks(
            row.task,
            sim_state,
            lambda _, sim_state: (sim_state, torque, ()),
            None,
            row.signature.zero_result,
        )
        row.outputs[index * (state_size + 1) :].assign([*sim_state.state, result.reward])
        return sim_state

    state, ticks = row.load_state(), row.inputs[state_size]
    pairs = transition.compute_cos_sin(row.task, state)
    loop(row.step_count, take_step, SimulationState(state, ticks, cos_sin=pairs))


def _trace_jvp(row: _RowContext) -> None:
    """The inputs are the state, the torque and their tangents. The output is a state tangent."""
    state_size, action_size = row.signature.state_size, row.signature.action_size
    torque = row.load_inputs(state_size, action_size)
    torque_tangent = row.load_inputs(2 * state_size + action_size, action_size)

    def run_substep(_: Index, carry: tuple[Reals, Reals]) -> tuple[Reals, Reals]:
        state, tangent = carry
        joint_torques = call_equation(row.task, "compute_joint_torques", torque)
        next_state = transition.integrate_rk4(row.task, state, (), joint_torques)
        return next_state, compute_jvp([*tangent, *torque_tangent], [*state, *torque], next_state)

    state_and_tangent = row.load_state(), row.load_inputs(state_size + action_size, state_size)
    row.outputs.assign(loop(row.signature.rk4_step_count, run_substep, state_and_tangent)[1])

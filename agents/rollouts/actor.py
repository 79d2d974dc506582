"""Runs a policy one step at a time, for environments that are stepped from Python."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from agents.policies import FittedPolicy
from agents.policies.interface import UNBOUNDED_THRESHOLD
from agents.rollouts.kernel import update_moments
from swim_envs import DivergedError
from swim_envs.arrays import FloatArray
from swim_envs.compiler.buffers import BufferView
from swim_envs.compiler.cpu import compile_kernel
from swim_envs.compiler.tracer import Index, IndexTracer
from swim_envs.maths import Real, clip, loop, where

_IS_FIRST_STEP = 1  # Index into the kernel's `control` argument.


def _trace_policy_step(
    fitted_policy: FittedPolicy,
    is_continuous: bool,
    control: BufferView,
    action_ranges: BufferView,
    parameter_rows: BufferView,
    memory_rows: BufferView,
    observations: BufferView,
    actions: BufferView,
    moment_rows: BufferView,
    active_mask: BufferView,
    *constant_buffers: BufferView,
) -> None:
    """Apply the policy to each row. A NaN output in an active row sets its count to NaN."""
    row_count, is_first_step, parameter_count, memory_size = control.as_constant(4)
    input_count, output_count = fitted_policy.interface.inputs, fitted_policy.interface.outputs
    constant_arrays = fitted_policy.view_constant_arrays(constant_buffers)

    def trace_row(row: IndexTracer, _: None) -> None:
        parameters, memory = fitted_policy.size_buffers(
            parameter_rows.view_rows(row, parameter_count), memory_rows.view_rows(row, memory_size)
        )
        observation = observations.view_rows(row, input_count)
        action = actions.view_rows(row, output_count)
        moments = moment_rows.view_rows(row, 1 + 2 * input_count)
        loop(
            is_first_step,
            lambda *_: fitted_policy.trace_initialization(parameters, memory, *constant_arrays),
            None,
        )
        update_moments(observation, moments[0], moments[1:], active_mask[row])
        action.assign(
            fitted_policy.compute_outputs(parameters, observation, memory, *constant_arrays)
        )

        def scale_output(index: Index, count: Real) -> Real:
            output = action[index]
            if is_continuous:
                half_width = action_ranges[output_count + index]
                action[index] = half_width * clip(output, -1.0, 1.0) + action_ranges[index]
            return where((abs(output) >= 0) | (active_mask[row] <= 0), count, np.nan)

        moments[0] = loop(output_count, scale_output, moments[0] + active_mask[row])

    loop(row_count, trace_row, None)
    control[_IS_FIRST_STEP] = 0


class Actor:
    """The policy state of `count` concurrent episodes, each with its own parameters.

    Attributes:
        memory: The policy state, of shape (count, memory size).
        moments: Each episode's observation statistics, in the form that `merge_moments` accepts.
        active_mask: 1 for each running episode. The caller sets it to 0 when an episode ends.
    """

    def __init__(self, fitted_policy: FittedPolicy, count: int = 1) -> None:
        self._fitted_policy, interface = fitted_policy, fitted_policy.interface
        sizes = fitted_policy.size, fitted_policy.memory_size
        self._control = np.array([count, 1, *sizes], np.int64)
        self._parameters = np.zeros((count, fitted_policy.size))
        self._inputs = np.zeros((count, interface.inputs))
        self._outputs = np.zeros((count, interface.outputs))
        self.memory = np.zeros((count, fitted_policy.memory_size))
        self.moments = np.zeros((count, 1 + 2 * interface.inputs))
        self.active_mask = np.ones(count)
        self._bind_kernel()

    def _bind_kernel(self) -> None:
        """Create the views and the bound kernel, which do not survive copying."""
        fitted_policy, constant_arrays = self._fitted_policy, self._fitted_policy.constant_arrays
        observation_space = fitted_policy.interface.observation_space
        action_space = fitted_policy.interface.action_space
        is_continuous = isinstance(action_space, spaces.Box)
        trace = functools.partial(_trace_policy_step, fitted_policy, is_continuous)
        dtypes = ["int64", *["float64"] * 7, *(array.dtype.name for array in constant_arrays)]
        self._run_kernel = functools.partial(
            fitted_policy.get_kernel(
                ("act", is_continuous), lambda: compile_kernel(trace, dtypes, 1)
            ),
            self._control,
            compute_action_ranges(action_space),
            *(self._parameters, self.memory, self._inputs, self._outputs),
            *(self.moments, self.active_mask, *constant_arrays),
        )
        self._decode_action = _make_action_decoder(action_space)
        self._flatten: Callable[[Any], Any] | None = None
        self._first_input, self._first_output = self._inputs[0], self._outputs[0]
        self._first_moments = self.moments[0].data  # Indexing a memoryview is faster.
        if isinstance(observation_space, spaces.Box):
            self._first_input = self._first_input.reshape(observation_space.shape)
        else:
            self._flatten = functools.partial(spaces.flatten, observation_space)

    def reset(self, parameters: FloatArray) -> None:
        """Start new episodes with `parameters`, of shape (size,) or (count, size)."""
        self._parameters[:] = parameters
        self.memory[:] = self.moments[:] = 0.0
        self.active_mask[:] = self._control[_IS_FIRST_STEP] = 1

    def act(self, observation: Any) -> Any:
        """Return the action for one observation. It requires `count=1`."""
        self._first_input[...] = self._flatten(observation) if self._flatten else observation
        self._run_kernel()
        if self._first_moments[0] != self._first_moments[0]:  # NaN
            raise DivergedError(
                "the policy's output is NaN: the policy or the observation diverged"
            )
        return self._decode_action(self._first_output)

    def act_on_batch(self, observations: Any) -> Any:
        """Return the actions for `count` observations, given as an array or an iterable."""
        return self._decode_action(self.compute_outputs(observations))

    def compute_outputs(self, observations: Any) -> FloatArray:
        """Return the actions before their conversion to the action space. It reuses one array."""
        rows: Any = list(map(self._flatten, observations)) if self._flatten else observations
        self._inputs[...] = np.reshape(rows, self._inputs.shape)
        self._run_kernel()
        if np.isnan(self._outputs).any():
            self._outputs[np.isnan(self._outputs)] = 0.0
        return self._outputs

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(["_run_kernel", "_decode_action", "_first_moments"])

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._bind_kernel()


def _make_action_decoder(space: Any) -> Callable[[FloatArray], Any]:
    """Return a function from policy outputs, along the last axis, to actions in `space`."""
    dtype, shape = space.dtype, space.shape

    def to_action(values: np.ndarray) -> np.ndarray:
        return values.astype(dtype).reshape(values.shape[:-1] + shape)

    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        return lambda outputs: (
            start + (int(outputs.argmax()) if outputs.ndim == 1 else outputs.argmax(1))
        )
    if isinstance(space, spaces.MultiBinary):
        return lambda outputs: to_action(outputs > 0)
    if isinstance(space, spaces.MultiDiscrete):
        splits, starts = np.cumsum(space.nvec)[:-1], space.start.ravel()
        return lambda outputs: to_action(
            starts + np.stack([part.argmax(-1) for part in np.split(outputs, splits, -1)], -1)
        )
    if dtype.kind != "f":
        return lambda outputs: to_action(np.rint(outputs))
    return to_action if len(shape) != 1 else lambda outputs: outputs.astype(dtype)


def compute_action_ranges(space: spaces.Space[Any]) -> FloatArray:
    """Return the centers of a `Box`'s ranges, followed by their half-widths.

    An infinite bound is replaced by one at a distance of 2 from the other bound, or by [-1, 1].
    """
    if not isinstance(space, spaces.Box):
        return np.zeros(1)
    low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
    has_low, has_high = low > -UNBOUNDED_THRESHOLD, high < UNBOUNDED_THRESHOLD
    low = np.where(has_low, low, np.where(has_high, high - 2, -1.0))
    high = np.where(has_high, high, low + 2)
    return np.concatenate([low / 2 + high / 2, high / 2 - low / 2])

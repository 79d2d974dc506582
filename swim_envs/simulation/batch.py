"""A batch of simulations of one task, and the kernel that steps them."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from swim_envs.arrays import FloatArray, allocate_aligned
from swim_envs.compiler.buffers import BufferView
from swim_envs.compiler.cache import KERNEL_CACHE
from swim_envs.compiler.cpu import Kernel, compile_kernel, get_simd_width
from swim_envs.compiler.tracer import Index, IndexTracer, active_trace, loop, run_if_any_lane
from swim_envs.simulation import transition
from swim_envs.simulation.layout import RecordLayout
from swim_envs.simulation.pushes import PushSchedule
from swim_envs.simulation.reset import sample_initial_records
from swim_envs.simulation.signature import TaskSignature
from swim_envs.tasks.actuators import count_joints
from swim_envs.tasks.task import Reals, Task

# Indices into the kernel's `control` argument.
_BLOCK_COUNT, _STEP_COUNT, _HAS_INVALID_ACTION, _HAS_DIVERGED = range(4)
# Row indices of the kernel's `results` argument. The `info` values start at INFO.
REWARD, TERMINATED, INFO = range(3)

_ARGUMENT_DTYPES = ("int64", "float64", "float64", "float64", "float32", "float64")


def _trace_step_kernel(
    layout: RecordLayout,
    control: BufferView,
    constants: BufferView,
    records: BufferView,
    actions: BufferView,
    observations: BufferView,
    results: BufferView,
    push_torques: BufferView | None = None,
) -> None:
    """Take `control[_STEP_COUNT]` steps, which is 0 or 1, and compute the observations.

    A non-finite action leaves all records unchanged, and a simulation whose state or reward
    diverges keeps its record. Both give a reward of NaN. `push_torques` has the shape
    (simulations, frame_skip, joints).
    """
    signature = layout.signature
    block_count, step_count = control[_BLOCK_COUNT], control[_STEP_COUNT]
    simulation_count = block_count * active_trace.get().lane_count

    def report_invalid_action(_: None) -> None:
        control[_HAS_INVALID_ACTION], results[0] = 1, math.nan

    def validate_actions(block_index: IndexTracer, _: None) -> None:
        # The order of the values is irrelevant here, so they are loaded contiguously.
        zero_or_nan = sum(a - a for a in actions.view_block(block_index, signature.action_size))
        run_if_any_lane(~(zero_or_nan <= 0), report_invalid_action, None)

    def step_block(block_index: IndexTracer, _: None) -> None:
        record = records.view_block(block_index, layout.size)
        task, sim_state, sample_noise = layout.load_record(constants, record)

        def get_external_torque(tick_index: Index) -> Reals:
            if push_torques is None:
                return ()
            size = count_joints(signature.task)
            torques = push_torques.view_rows(block_index, task.frame_skip * size)
            return [torques[tick_index * size + joint] for joint in range(size)]

        def take_step(_: IndexTracer, carry: Any) -> Any:
            action = list(actions.view_rows(block_index, signature.action_size))
            return transition.simulate_step(
                task,
                carry[0],
                action,
                sample_noise,
                signature.zero_result,
                loop,
                get_external_torque,
            )

        sim_state, result = loop(step_count, take_step, (sim_state, signature.zero_result))
        is_valid = transition.is_valid(sim_state.state, result.reward)

        def revert_diverged(state_and_reward: Any) -> Any:
            stored_sim_state = layout.load_record(constants, record)[1]
            control[_HAS_DIVERGED] = 1
            return transition.select_tree(~is_valid, (stored_sim_state, math.nan), state_and_reward)

        sim_state, reward = run_if_any_lane(~is_valid, revert_diverged, (sim_state, result.reward))
        layout.store_record(record, sim_state)
        observation = transition.compute_observation(task, sim_state, sample_noise)
        observations.view_rows(block_index, signature.observation_size).assign(observation)
        info = transition.compute_info(task, sim_state, result.reward_terms, sample_noise)
        row_count = INFO + len(signature.info_names)
        column = [reward, 0.0 if result.terminated is None else result.terminated, *info.values()]
        results.view_columns(block_index, row_count, simulation_count).assign(column)

    control[_HAS_INVALID_ACTION] = control[_HAS_DIVERGED] = 0
    loop(block_count * step_count, validate_actions, None)
    loop(block_count - block_count * control[_HAS_INVALID_ACTION], step_block, None)


class SimulationBatch:
    """The records of `count` simulations. Episode boundaries are the caller's concern.

    Attributes:
        records: Shape (blocks, record size, lanes).
        first_action: The action buffer of simulation 0.
        pushes: The pending pushes.
        run_step_kernel: Steps with the buffered actions, into `(observations, results)`.
        run_observe_kernel: Fills the same arrays without stepping.
        build_info: Converts `results` to an `info` dictionary.
    """

    def __init__(self, task: Task, count: int) -> None:
        self.signature, self.count = TaskSignature(task), count
        self.layout = RecordLayout(self.signature)
        vector_lane_count = min(2, self.signature.interleave_factor) * get_simd_width()
        self._lane_count = 1 if count == 1 else vector_lane_count
        block_count = -(-count // self._lane_count)
        self._padded_count = block_count * self._lane_count
        self._control = np.array([block_count, 1, 0, 0], np.int64)
        self._padded_actions = np.zeros((self._padded_count, self.signature.action_size))
        self._observation_shape = self._padded_count, self.signature.observation_size
        self._result_shape = INFO + len(self.signature.info_names), self._padded_count
        self.records = allocate_aligned(block_count, self.layout.size, self._lane_count)
        rngs = [np.random.default_rng(0)] if task.is_stochastic else []
        self.records[:] = sample_initial_records(self.layout, rngs, 1).T
        self.pushes = PushSchedule(task, count)
        self._bind_kernel()

    def _bind_kernel(self) -> None:
        """Create the views and bound kernels, which do not survive copying."""
        signature, kernel = self.signature, self._get_kernel(_ARGUMENT_DTYPES)
        arrays = signature.constants, self.records, self._padded_actions
        self._run_plain_kernel = functools.partial(kernel, self._control, *arrays)
        self.run_step_kernel: Kernel = self._run_push_kernel
        self.run_observe_kernel = functools.partial(kernel, self._control * [1, 0, 0, 0], *arrays)
        self.build_info = signature.make_info_builder(INFO)
        self._actions = self._padded_actions[: self.count]
        self.first_action = self._padded_actions[0]

    def _get_kernel(self, dtypes: tuple[str, ...]) -> Kernel:
        function = functools.partial(_trace_step_kernel, self.layout)
        return KERNEL_CACHE.get_kernel(
            ("step", self.signature.kernel_key, self._lane_count, dtypes),
            lambda: compile_kernel(function, dtypes, self._lane_count),
            traced_classes=[type(self.signature.task)],
            owner=self,
        )

    def add_push(self, torque: ArrayLike, duration: float, index: int | None) -> None:
        """Schedule a push, and switch to the kernel that applies it."""
        self.pushes.add_push(torque, duration, index)
        self.run_step_kernel = self._run_push_kernel

    def _run_push_kernel(self, observations: np.ndarray, results: FloatArray) -> None:
        """Step with the pending pushes. If there are none, switch to the faster plain kernel."""
        if not self.pushes.pending:
            self.pushes.last_torques[...] = 0.0
            self.run_step_kernel = self._run_plain_kernel
            self.run_step_kernel(observations, results)
            return
        padding = (0, self._padded_count - self.count), (0, 0), (0, 0)
        torques = np.pad(self.pushes.compute_step_torques(), padding)
        kernel = self._get_kernel((*_ARGUMENT_DTYPES, "float64"))
        kernel(*self._run_plain_kernel.args, observations, results, torques)
        if not self._control[_HAS_INVALID_ACTION]:
            self.pushes.advance_step(torques[: self.count, 0])

    def get_records(self, indices: ArrayLike | None = None) -> FloatArray:
        """Return a copy of the records at `indices`, or of all, with one record per row."""
        indices = np.arange(self.count) if indices is None else indices
        blocks, lanes = np.divmod(indices, self._lane_count)
        return self.records[blocks, :, lanes]

    def set_records(self, indices: NDArray[np.intp], records: FloatArray) -> None:
        blocks, lanes = np.divmod(indices, self._lane_count)
        self.records[blocks, :, lanes] = records
        self.pushes.cancel_pushes(indices)

    def get_push_torque(self, index: int) -> FloatArray:
        """Return the external torque (N m) with which one simulation started its last step."""
        torque = self.layout.get_push_torque(self.get_records([index])[0])
        return torque + self.pushes.last_torques[index]

    def get_physics(self, index: int) -> dict[str, Any]:
        """Return one simulation's parameters, in the form that `gym.make` accepts."""
        columns = self.layout.get_physics(self.get_records([index]))
        values = {name: column[0].tolist() for name, column in columns.items()}
        return {name: tuple(x) if isinstance(x, list) else x for name, x in values.items()}

    def observe(self) -> tuple[NDArray[np.float32], FloatArray]:
        """Return the same arrays as `step`, without advancing time."""
        return self._run_kernel(self.run_observe_kernel)

    def step(
        self, actions: np.ndarray, ignored_mask: NDArray[np.bool_] | None = None
    ) -> tuple[NDArray[np.float32], FloatArray]:
        """Return new arrays, with one observation row and one result column per simulation.

        The simulations in `ignored_mask` are about to be reset, and cannot cause an error.
        """
        self._actions[...] = actions
        if ignored_mask is not None:
            self._actions[ignored_mask] = 0.0
        observations, results = self._run_kernel(self.run_step_kernel)
        _, _, has_invalid_action, has_diverged = self._control.tolist()
        if has_invalid_action:
            raise ValueError("actions must be finite, but contains NaN or inf")
        if has_diverged:  # The flag also covers padding lanes.
            is_failed = np.isnan(results[REWARD])
            if (is_failed if ignored_mask is None else is_failed & ~ignored_mask).any():
                raise self.signature.task.make_diverged_error()
        return observations, results

    def _run_kernel(self, kernel: Kernel) -> tuple[NDArray[np.float32], FloatArray]:
        observations = np.empty(self._observation_shape, np.float32)
        results = np.empty(self._result_shape)
        kernel(observations, results)
        if self._padded_count == self.count:
            return observations, results
        return observations[: self.count], results[:, : self.count]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(
            ["_run_plain_kernel", "run_step_kernel", "run_observe_kernel", "build_info"]
        )

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._bind_kernel()

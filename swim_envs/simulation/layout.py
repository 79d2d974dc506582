"""The memory layout of one simulation."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from swim_envs.arrays import FloatArray, list_leaves, map_tree
from swim_envs.compiler.buffers import BufferView
from swim_envs.compiler.noise import sample_normal_pair, sample_uniform_pair
from swim_envs.maths import Real
from swim_envs.simulation.signature import TaskSignature
from swim_envs.simulation.transition import NoiseSampler, SimulationState, compute_cos_sin
from swim_envs.tasks.actuators import count_joints
from swim_envs.tasks.randomization import unflatten_values
from swim_envs.tasks.task import Reals, Task


class RecordLayout:
    """The offsets in a record: the `size` floats that hold one simulation.

    A record contains the flattened `SimulationState`, then the noise key if the task has step
    noise, and then the sampled parameters.
    """

    def __init__(self, signature: TaskSignature) -> None:
        self.signature, self._task = signature, signature.task
        initial_values = list_leaves(signature.initial_sim_state)
        self.state = slice(0, signature.state_size)
        self.tick_offset = signature.state_size
        self.noise_key_offset = len(initial_values)
        first_parameter = self.noise_key_offset + self._task.has_step_noise
        self.size = first_parameter + signature.ranges.size
        self.sampled_parameters = slice(first_parameter, self.size)
        self.initial_record = np.array([initial_values + [0.0] * (self.size - len(initial_values))])
        self._push_offsets: Any = self._unflatten_record(range(self.size)).push

    def get_time(self, records: FloatArray) -> Any:
        """Return the simulated time (s) of records of shape (..., size)."""
        return records[..., self.tick_offset] / (1 / self._task.tick)

    def get_physics(self, records: FloatArray) -> dict[str, Any]:
        """Return `Task.physics` for records of shape (count, size), with a leading record axis."""
        sampled = self.signature.ranges.unflatten_values(records.T[self.sampled_parameters])
        bound_task = self._task.bind_parameters(sampled)

        def broadcast(value: Real) -> FloatArray:
            return np.broadcast_to(value, len(records))

        physics = {
            name: np.array(map_tree(broadcast, getattr(bound_task, name))).T
            for name in self._task.physics
        }
        return physics | {"action_delay": physics["action_delay"].astype(int)}

    def get_push_torque(self, record: FloatArray) -> FloatArray:
        """Return the torque (N m) of the random push in progress, or zeros."""
        if (offsets := self._push_offsets) and record[offsets.remaining_ticks] > 0:
            return record.take(offsets.torque)
        return np.zeros(count_joints(self._task))

    def _unflatten_record(self, record: Iterable[Real]) -> SimulationState:
        entries = iter(record)
        return map_tree(lambda _: next(entries), self.signature.initial_sim_state)

    # The remaining methods emit IR.

    def load_task(self, constants: BufferView, record: BufferView | None = None) -> Task:
        """Bind the shared parameters from `constants`, and the sampled ones from `record`."""
        signature = self.signature
        sampled = () if record is None else record[self.sampled_parameters.start :]
        constants = constants.as_constant(len(signature.constants))
        shared = unflatten_values(signature.shared_parameters, constants)
        return self._task.bind_parameters(shared | signature.ranges.unflatten_values(sampled))

    def load_record(
        self, constants: BufferView, record: BufferView
    ) -> tuple[Task, SimulationState, NoiseSampler]:
        task, sim_state = self.load_task(constants, record), self._unflatten_record(record)
        noise_key = record[self.noise_key_offset] if self._task.has_step_noise else None
        sim_state = sim_state._replace(cos_sin=compute_cos_sin(task, sim_state.state))
        return task, sim_state, functools.partial(_sample_noise, noise_key)

    def store_record(self, record: BufferView, sim_state: SimulationState) -> None:
        record.assign(list_leaves(sim_state._replace(cos_sin=())))


def _sample_noise(
    key: Real, ticks: Real, stream: int, count: int, is_uniform: bool = False
) -> Reals:
    sample_pair = sample_uniform_pair if is_uniform else sample_normal_pair
    pairs = (sample_pair(key, ticks, 2 * index + stream) for index in range(-(-count // 2)))
    return [sample for pair in pairs for sample in pair][:count]

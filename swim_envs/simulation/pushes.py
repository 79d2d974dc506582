"""The external torques that `apply_push` schedules."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.tasks.actuators import count_joints
from swim_envs.tasks.task import Task


class PushSchedule:
    """The pending pushes of `count` simulations. Overlapping pushes add up."""

    def __init__(self, task: Task, count: int) -> None:
        self._task, self._has_pushed = task, False
        self._shape = count, count_joints(task)
        # Each push has a torque per simulation and joint, and its remaining duration in ticks.
        self.pending: list[tuple[FloatArray, float]] = []
        self.last_torques = np.zeros(self._shape)  # At the start of the last step.

    def add_push(self, torque: ArrayLike, duration: float, index: int | None = None) -> None:
        """Validate and schedule a push on simulation `index`, or on all.

        Raises:
            ValueError: If `torque` is not finite or has the wrong shape, or `duration` is negative.
        """
        torque = validation.validate_real_array("torque", torque)
        is_batched = index is None and torque.ndim == 2
        torque = validation.validate_finite_array("torque", torque, self._shape[not is_batched :])
        tick_count = self._task.count_ticks(validation.validate_number("duration", duration))
        torques = np.zeros(self._shape)
        torques[slice(None) if index is None else index] = torque
        if tick_count:
            self._has_pushed = True
            self.pending.append((torques, tick_count))

    def cancel_pushes(self, indices: NDArray[np.intp] | int) -> None:
        """Remove the pushes of some simulations."""
        if not self._has_pushed:
            return
        self.last_torques[indices] = 0.0
        for torques, _ in self.pending:
            torques[indices] = 0.0
        self.pending = [push for push in self.pending if push[0].any()]

    def compute_step_torques(self) -> FloatArray:
        """Return the torques of the next step, of shape (count, frame_skip, joints).

        A push that covers part of a tick is scaled by that fraction, which preserves its impulse.
        """
        tick_indices = np.arange(self._task.frame_skip)[:, np.newaxis]
        total = np.zeros((self._shape[0], len(tick_indices), self._shape[1]))
        for torques, tick_count in self.pending:
            total += torques[:, np.newaxis] * np.clip(tick_count - tick_indices, 0, 1)
        return total

    def advance_step(self, applied_torques: FloatArray) -> None:
        self.last_torques, step_ticks = applied_torques, self._task.frame_skip
        self.pending = [(x, ticks - step_ticks) for x, ticks in self.pending if ticks > step_ticks]

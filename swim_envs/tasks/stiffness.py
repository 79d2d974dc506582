"""Estimates the integration rate that a task needs, if it does not define `fastest_rate`."""

import numpy as np

from swim_envs.arrays import FloatArray
from swim_envs.tasks.actuators import count_joints
from swim_envs.tasks.equations import call_equation
from swim_envs.tasks.task import Task

_MAX_PHASE_PER_STEP = 0.4  # rad. RK4 then loses 3e-5 of an oscillation's amplitude per step.


def estimate_rk4_rate(task: Task) -> float:
    """Return RK4 steps per second, from the Jacobian's spectral radius at the initial state."""
    fine, coarse = (_compute_jacobian(task, step) for step in (1e-7, 1e-6))
    # At a discontinuity, such as Coulomb friction at rest, the quotient depends on the step.
    with np.errstate(invalid="ignore"):
        is_smooth = np.abs(fine - coarse) < 0.1 * np.abs(coarse)
    eigenvalues = np.linalg.eigvals(np.where(is_smooth, coarse, 0.0))
    return float(np.abs(eigenvalues).max()) / _MAX_PHASE_PER_STEP


def _compute_jacobian(task: Task, relative_step: float) -> FloatArray:
    """Differentiate `rates` by central differences, at zero torque."""
    start, torque = np.array(task.start, float), (0.0,) * count_joints(task)
    columns = []
    for step in np.diag(relative_step * np.maximum(1.0, np.abs(start))):
        above, below = (
            np.array(call_equation(task, "rates", state.tolist(), torque), float)
            for state in (start + step, start - step)
        )
        with np.errstate(invalid="ignore"):
            columns.append((above - below) / (2 * step.sum()))
    return np.column_stack(columns)

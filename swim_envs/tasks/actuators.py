"""How a task's actions map to the torques of its actuators and joints."""

from swim_envs.maths import Real
from swim_envs.tasks.equations import call_equation
from swim_envs.tasks.task import Reals, Task


def get_action_scaling(task: Task) -> list[tuple[Real, Real]]:
    """Return each actuator's torque at an action of 0, and its change per unit of action."""
    limits, lows = call_equation(task, "get_torque_limits"), task.min_torque
    if lows is None:
        return [(0.0, limit) for limit in limits]
    lows = lows if isinstance(lows, tuple | list) else [lows] * len(limits)
    return [
        (0.5 * (low + high), 0.5 * (high - low)) for low, high in zip(lows, limits, strict=True)
    ]


def compute_torques(task: Task, action: Reals) -> Reals:
    """Map `action` from [-1, 1] to the actuators' ranges."""
    pairs = zip(action, get_action_scaling(task), strict=True)
    if task.min_torque is None:  # Adding 0 would change the sign of a zero.
        return [entry * scale for entry, (_, scale) in pairs]
    return [entry * scale + center for entry, (center, scale) in pairs]


def compute_min_torques(task: Task) -> tuple[float, ...]:
    """Return each actuator's torque at an action of -1."""
    return tuple(map(float, compute_torques(task, [-1.0] * len(task.get_torque_limits()))))


def count_joints(task: Task) -> int:
    """Return the number of torques that `rates` receives, and that a push has."""
    return len(task.compute_joint_torques(task.get_torque_limits()))

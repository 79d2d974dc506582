"""AcrobotSwingUp-v0 and PendubotSwingUp-v0. docs/underactuated.md specifies them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from swim_envs import validation
from swim_envs.maths import Real, cos_sin, where
from swim_envs.tasks.double_pendulum import DoublePendulum
from swim_envs.tasks.task import Pair, Reals
from swim_envs.tasks.training import TrainingDefaults
from swim_envs.tasks.underactuated_training import make_underactuated_defaults

GOAL_HEIGHT = 0.9  # Of the tip, as a fraction of the total length.

# DFKI's design C.1, whose inertias are published about the joints.
_MASSES = 0.5234602302310271, 0.6255677234174437
_CENTERS = 0.2, 0.25569305436052964
_JOINT_INERTIAS = 0.031887199591513114, 0.05086984812807257
_INERTIAS = tuple(i - m * r**2 for i, m, r in zip(_JOINT_INERTIAS, _MASSES, _CENTERS, strict=True))
_OBSERVATION_SIZE = 6  # The pendulum's clock is omitted.


@dataclass(frozen=True, kw_only=True)
class UnderactuatedPendulum(DoublePendulum):
    """The double pendulum of the RealAIGym benchmark, with a motor at `driven_joint` only.

    The reward is dense, from 0.21 when hanging to 1 when balanced, minus four optional costs. The
    other arguments are those of `DoublePendulum`.

    Args:
        max_torque: The motor's torque at an action of 1 (N m).
        max_speed: Joint speed limit (rad/s). None selects 100 times the required substeps.
        cost_start: The time from which the dense reward applies (s). The costs always apply.
        rate_cost_weight: Weight of the cost on squared angular velocities.
        torque_cost_weight: Weight of the cost on the squared torque.
        power_cost_weight: Weight of the cost on the magnitude of the motor's power.
        time_cost_weight: The cost of a tick in which the tip is below 90% of its greatest height.
    """

    masses: Pair = _MASSES
    lengths: Pair = (0.2, 0.3)
    centers: Any = _CENTERS
    inertias: Any = _INERTIAS
    max_torque: float = 6.0  # type: ignore[assignment]
    cost_start: float = 0.0
    reward_form: str = "dense"
    torque_cost_weight: float = 0.0
    power_cost_weight: float = 0.0
    time_cost_weight: float = 0.0

    tick = 0.002
    driven_joint: ClassVar[int]
    penalizes_first_action = False  # As in the benchmark's smoothness metric.
    _speed_per_substep = 100.0  # rad/s, which is 0.2 rad per RK4 step

    def compute_joint_torques(self, torque: Reals) -> Reals:
        return (0.0, *torque) if self.driven_joint else (*torque, 0.0)

    def compute_height(self, state: Reals) -> Real:
        """Return the height of the tip, from -1 when hanging to 1 when upright."""
        (cos1, sin1), (cos2, sin2) = cos_sin(state[0]), cos_sin(state[1])
        length1, length2 = self.lengths
        return (length1 * cos1 + length2 * (cos1 * cos2 - sin1 * sin2)) * (1 / (length1 + length2))

    def reward(self, state: Reals, torque: Reals, time: Real) -> Real:
        height, squared_speed = self.compute_height(state), state[2] ** 2 + state[3] ** 2
        cost = (
            self.rate_cost_weight * squared_speed
            + self.torque_cost_weight * torque[0] ** 2
            + self.power_cost_weight * abs(torque[0] * state[2 + self.driven_joint])
            + self.time_cost_weight * where(height > GOAL_HEIGHT, 0.0, 1.0)
        )
        reward = where(self.is_cost_active(time), self._compute_state_reward(state), 0.0)
        return (reward - cost) * (self.tick / self.nominal_tick)  # type: ignore[operator]

    def observe(self, state: Reals, time: Real) -> Reals:
        return super().observe(state, time)[:_OBSERVATION_SIZE]

    def info(self, state: Reals) -> dict[str, Any]:
        return {"height": self.compute_height(state), "is_success": self.is_balanced(state)}

    def action_labels(self) -> Sequence[str]:
        return [f"{('shoulder', 'elbow')[self.driven_joint]} torque (N m)"]

    def observation_labels(self) -> Sequence[str]:
        return super().observation_labels()[:_OBSERVATION_SIZE]

    def observation_bounds(self) -> tuple[ArrayLike, ArrayLike]:
        low, high = np.array(super().observation_bounds())[:, :_OBSERVATION_SIZE]
        return low, high

    def get_training_defaults(self) -> TrainingDefaults:
        return make_underactuated_defaults(self)

    def check(self) -> None:
        super().check()
        for name in ("torque_cost_weight", "power_cost_weight", "time_cost_weight"):
            validation.validate_number(name, getattr(self, name))

    def _check_max_torque(self) -> None:
        validation.validate_number("max_torque", self.max_torque)


@dataclass(frozen=True, kw_only=True)
class Acrobot(UnderactuatedPendulum):
    """The underactuated pendulum with its motor at the elbow."""

    driven_joint = 1


@dataclass(frozen=True, kw_only=True)
class Pendubot(UnderactuatedPendulum):
    """The underactuated pendulum with its motor at the shoulder."""

    driven_joint = 0

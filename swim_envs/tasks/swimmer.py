"""Swimmer3Link-v0 and SwimmerNLink-v0: the locomotion tasks. docs/swimmer.md specifies them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from swim_envs import validation
from swim_envs.maths import Real, cos_sin
from swim_envs.physics.swimmer import SwimmerDynamics, SwimmerState
from swim_envs.tasks.task import Reals, Task
from swim_envs.tasks.training import Phase, TrainingDefaults, make_relative_range

MAX_LINKS = 32


@dataclass(frozen=True, kw_only=True)
class Swimmer(Task):
    """Swim along +x with a planar chain of three rods in a viscous fluid.

    The state is the center of mass (m), the absolute link angles from tail to head (rad), and the
    time derivatives of those.

    Args:
        link_mass: Mass of each link (kg).
        link_length: Length of each link (m).
        normal_drag: Drag coefficient across a link (kg / (m s)).
        tangential_drag: Drag coefficient along a link (kg / (m s)).
        max_torque: Joint torque at an action of 1 (N m).
        ctrl_cost_weight: Weight of the penalty on squared torques.
        reward_form: "speed", or "printed" for eq. 3.1 of Wiesner (2011) as it is printed.
    """

    link_mass: float = 1.0
    link_length: float = 1.0
    normal_drag: float = 7.5
    tangential_drag: float = 0.3
    max_torque: float = 5.0
    ctrl_cost_weight: float = 1e-4
    reward_form: str = "speed"

    links: ClassVar[int] = 3

    @property
    def start(self) -> Sequence[float]:  # type: ignore[override]
        return (0.0,) * (2 * self.links + 4)

    angle_entries = property(lambda self: range(2, 2 + self.links))
    rate_entries = property(lambda self: range(4 + self.links, 4 + 2 * self.links))

    @property
    def dynamics(self) -> SwimmerDynamics:
        return SwimmerDynamics(
            self.link_mass, self.link_length, self.normal_drag, self.tangential_drag
        )

    def _get_body_state(self, state: Reals) -> Reals:
        """Omit any entries that a subclass has appended."""
        return state[: 2 * self.links + 4]

    def rates(self, state: Reals, torque: Reals) -> Reals:
        return self.dynamics.compute_derivative(self._get_body_state(state), torque)

    def reward(self, state: Reals, torque: Reals, time: Real) -> dict[str, Real]:
        vx = SwimmerState.from_vector(self._get_body_state(state)).vx
        if self.reward_form == "printed":
            return {"reward_forward": -self.tick * (sum(torque) - vx) ** 2, "reward_ctrl": 0.0}
        squared_torque = sum(u**2 for u in torque)
        return {
            "reward_forward": self.tick * vx,
            "reward_ctrl": -self.tick * self.ctrl_cost_weight * squared_torque,
        }

    def observe(self, state: Reals, time: Real) -> Reals:
        _, _, angles, vx, vy, angular_velocities = SwimmerState.from_vector(
            self._get_body_state(state)
        )
        middle = self.links // 2
        joints, joint_rates = (
            [b - a for a, b in pairwise(part)] for part in (angles, angular_velocities)
        )
        return *cos_sin(angles[middle]), *joints, vx, vy, angular_velocities[middle], *joint_rates

    def info(self, state: Reals) -> dict[str, Any]:
        x, y, _, vx, _, _ = SwimmerState.from_vector(self._get_body_state(state))
        return {"x_position": x, "y_position": y, "x_velocity": vx}

    def get_torque_limits(self) -> Reals:
        return (self.max_torque,) * (self.links - 1)

    def get_cached_angles(self, state: Reals) -> Reals:
        angles = SwimmerState.from_vector(self._get_body_state(state)).angles
        if self.links != 3:
            return angles
        tail, middle, head = angles
        return middle, tail - middle, head - middle

    def points(self, state: Reals) -> Sequence[Reals]:
        return self.dynamics.compute_link_ends(self._get_body_state(state))

    def energy(self, state: Reals) -> Real:
        return self.dynamics.compute_energy(self._get_body_state(state))

    def check(self) -> None:
        for name in ("link_mass", "link_length"):
            validation.validate_positive(name, getattr(self, name))
        for name in ("normal_drag", "tangential_drag", "max_torque", "ctrl_cost_weight"):
            validation.validate_number(name, getattr(self, name))
        validation.validate_choice("reward_form", self.reward_form, ("speed", "printed"))

    def fastest_rate(self) -> float:
        """Limit an RK4 step to half the time constant of the drag, and to 0.4 rad."""
        mass, length = self.link_mass, self.link_length
        decay_rate = max(self.normal_drag, self.tangential_drag) * length / mass
        # Two actuators accelerate a link until drag balances them, or for ten seconds.
        acceleration = 2 * self.max_torque / (mass * length**2 / 12)
        angular_speed = acceleration / max(self.normal_drag * length / mass, 1 / 10)
        return max(decay_rate / 0.5, angular_speed / 0.4)

    def get_training_defaults(self) -> TrainingDefaults:
        names = "link_mass", "normal_drag", "tangential_drag"
        ranges = {name: make_relative_range(0.2, getattr(self, name)) for name in names}
        policy = "cpg" if type(self).observe is Swimmer.observe else None
        return TrainingDefaults(
            policy=policy,
            budget=210_000,
            randomization={"randomize": ranges, "reset_noise": 0.1},
            start_count=8,
            exploration=Phase(episodes=12_000, episodes_per_candidate=2),
            finetuning=Phase(episodes=80_000, episodes_per_candidate=8, horizon_factor=1.3),
            population_size=64,
            nominal_policy=policy,
            nominal_budget=40_000,
            nominal_target=math.inf,
        )

    def state_labels(self) -> Sequence[str]:
        angles, angular_velocities = (
            [f"{name}{n} ({unit})" for n in range(self.links)]
            for name, unit in (("a", "rad"), ("w", "rad/s"))
        )
        return ["x (m)", "y (m)", *angles, "vx (m/s)", "vy (m/s)", *angular_velocities]

    def observation_labels(self) -> Sequence[str]:
        joints = [f"joint {number}" for number in range(1, self.links)]
        body_rates = "vx", "vy", "heading rate"
        return "cos heading", "sin heading", *joints, *body_rates, *(f"{x} rate" for x in joints)

    def observation_bounds(self) -> tuple[ArrayLike, ArrayLike]:
        unbounded_count = 2 * self.links + 1
        return (-1, -1, *[-math.inf] * unbounded_count), (1, 1, *[math.inf] * unbounded_count)


@dataclass(frozen=True, kw_only=True)
class NLinkSwimmer(Swimmer):
    """The swimmer with `links` links, from 2 to 32."""

    links: int = 6  # type: ignore[misc]

    def check(self) -> None:
        validation.set_frozen_fields(
            self, links=validation.validate_integer("links", self.links, 2, MAX_LINKS)
        )
        super().check()

"""DoublePendulumSwingUp-v0: the swing-up task. docs/pendulum.md specifies it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.maths import Real, clip, cos, cos_sin, maximum, rint, sqrt, where
from swim_envs.physics import double_pendulum
from swim_envs.physics.double_pendulum import SLIP_RATE, PendulumDynamics, compute_friction_torque
from swim_envs.tasks.pendulum_training import make_pendulum_defaults
from swim_envs.tasks.randomization import ParameterRanges
from swim_envs.tasks.task import Pair, Reals, Task
from swim_envs.tasks.training import TrainingDefaults

_RATE_SCALE = 0.1  # Scales typical angular velocities to about [-1, 1].
_SUCCESS_COSINE = 0.9689124217106447  # cos(0.25 rad)
_SUCCESS_RATE = 1.0  # rad/s
_TIME_TOLERANCE = 1e-9  # s; includes a tick whose time rounds to just before `cost_start`


@dataclass(frozen=True, kw_only=True)
class DoublePendulum(Task):
    """Swing a double pendulum up from rest and balance it.

    The state is `theta1, theta2, omega1, omega2`: link 1 from upright, link 2 relative to link 1
    (rad), and their rates (rad/s). A pair has one value per link or joint; a scalar sets both.

    Args:
        masses: Link masses (kg).
        lengths: Link lengths (m).
        centers: Distances from joint to center of mass (m). None selects uniform rods.
        inertias: Moments of inertia about the centers of mass (kg m^2). None selects uniform rods.
        gravity: Gravitational acceleration (m/s^2).
        damping: Viscous joint friction (N m s). A negative value models overcompensation.
        friction: Coulomb joint friction (N m), which may also be negative.
        rotor_inertia: The moment of inertia of each motor's rotor (kg m^2).
        gear_ratio: The speed of a rotor relative to its joint.
        max_torque: Joint torques at an action of 1 (N m).
        max_speed: Joint speed limit (rad/s). None selects 40 times the required substeps.
        cost_start: The time from which the cost applies (s).
        rate_cost_weight: Weight of the penalty on squared angular velocities.
        observation: "cos_sin" or "angles".
        reward_form: "cost", or "dense" for a reward from 0 to 1 that also rewards the right energy.
    """

    masses: Pair = (1.0, 1.0)
    lengths: Pair = (1.0, 1.0)
    centers: Any = None
    inertias: Any = None
    gravity: float = 9.81
    damping: Pair = (0.0, 0.0)
    friction: Pair = (0.0, 0.0)
    rotor_inertia: float = 0.0
    gear_ratio: float = 6.0
    max_torque: Pair = (10.0, 10.0)
    max_speed: Any = None
    cost_start: float = 5.0
    rate_cost_weight: float = 0.0
    observation: str = "cos_sin"
    reward_form: str = "cost"

    start = (math.pi, 0.0, 0.0, 0.0)
    angle_entries = periodic_entries = (0, 1)
    rate_entries = (2, 3)
    _speed_per_substep: ClassVar[float] = 40.0  # rad/s, which is 0.4 rad per RK4 step of 0.01 s

    @property
    def dynamics(self) -> PendulumDynamics:
        return PendulumDynamics.from_links(
            self.masses,
            self.lengths[0],
            self.centers,
            self.inertias,
            self.gravity,
            self.rotor_inertia,
            self.gear_ratio,
        )

    def rates(self, state: Reals, torque: Reals) -> Reals:
        joints = zip(torque, state[2:], self.damping, self.friction, strict=True)
        return self.dynamics.compute_derivative(
            state, [applied - compute_friction_torque(*joint) for applied, *joint in joints]
        )

    def limited(self, state: Reals) -> Reals:
        return *state[:2], *(clip(omega, -self.max_speed, self.max_speed) for omega in state[2:])

    def reward(self, state: Reals, torque: Reals, time: Real) -> Real:
        _, _, omega1, omega2 = state
        cost = -self._compute_state_reward(state) + self.rate_cost_weight * (omega1**2 + omega2**2)
        return where(self.is_cost_active(time), -cost * (self.tick / self.nominal_tick), 0.0)

    def _compute_state_reward(self, state: Reals) -> Real:
        """Return the reward of `reward_form`. The energy term rewards pumping at any angle."""
        if self.reward_form == "cost":
            return -_compute_cost(state)
        theta1, theta2, omega1, omega2 = state
        goal_energy = self.dynamics.gravity_torque1 + self.dynamics.gravity_torque2
        energy_error = (self.energy(state) - goal_energy) * (1 / maximum(goal_energy, 1e-9))
        squared_distance = (
            2 - cos(theta1) - cos(theta2) + 0.01 * (omega1**2 + omega2**2) + 2 * energy_error**2
        )
        return maximum(1 - 0.25 * sqrt(maximum(squared_distance, 0.0)), 0.0)

    def is_cost_active(self, time: Real) -> Any:
        return time >= self.cost_start - _TIME_TOLERANCE

    def observe(self, state: Reals, time: Real) -> Reals:
        theta1, theta2, omega1, omega2 = state
        rates = _RATE_SCALE * omega1, _RATE_SCALE * omega2
        if self.observation == "angles":
            return _normalize_angle(theta1), _normalize_angle(theta2), *rates
        clock = where(
            self.is_cost_active(time), 1.0, time * (1 / maximum(self.cost_start, _TIME_TOLERANCE))
        )
        return *cos_sin(theta1), *cos_sin(theta2), *rates, clock

    def info(self, state: Reals) -> dict[str, Any]:
        return {"cost": _compute_cost(state), "is_success": self.is_balanced(state)}

    def is_balanced(self, state: Reals) -> Any:
        theta1, theta2, omega1, omega2 = state
        is_upright = (cos(theta1) >= _SUCCESS_COSINE) & (cos(theta2) >= _SUCCESS_COSINE)
        is_at_rest = (abs(omega1) < _SUCCESS_RATE) & (abs(omega2) < _SUCCESS_RATE)
        return is_upright & is_at_rest

    def get_cached_angles(self, state: Reals) -> Reals:
        return state[:2]

    def points(self, state: Reals) -> Sequence[Reals]:
        return double_pendulum.compute_link_ends(state, self.lengths)

    def energy(self, state: Reals) -> Real:
        return self.dynamics.compute_energy(state)

    def derive_parameters(self) -> dict[str, Any]:
        rods = list(zip(self.masses, self.lengths, strict=True))
        defaults = {
            "centers": tuple(0.5 * length for _, length in rods),
            "inertias": tuple(mass * length**2 / 12 for mass, length in rods),
            "max_speed": math.inf,  # Until `__post_init__` has computed it.
        }
        return {name: value for name, value in defaults.items() if getattr(self, name) is None}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_speed is None:
            rk4_rate = self._maximize_over_ranges(DoublePendulum._get_dynamics_rate)
            validation.set_frozen_fields(
                self,
                max_speed=self._speed_per_substep * max(1, math.ceil(rk4_rate * self.nominal_tick)),
            )
        validation.validate_number("reset_noise", self.reset_noise, high=self.get_min_speed_limit())

    def check(self) -> None:
        for name in ("masses", "lengths"):
            validation.validate_pair(name, getattr(self, name), low=1 / validation.MAX_MAGNITUDE)
        self._check_max_torque()
        for name in ("centers", "inertias"):
            if getattr(self, name) is not None:
                validation.set_frozen_fields(
                    self, **{name: validation.validate_pair(name, getattr(self, name))}
                )
        for name in ("gravity", "rotor_inertia", "gear_ratio", "cost_start", "rate_cost_weight"):
            validation.validate_number(name, getattr(self, name))
        if self.max_speed is not None:
            validation.set_frozen_fields(
                self, max_speed=validation.validate_positive("max_speed", self.max_speed)
            )
        validation.validate_choice("observation", self.observation, ("cos_sin", "angles"))
        validation.validate_choice("reward_form", self.reward_form, ("cost", "dense"))
        dynamics = self.bind_parameters({}).dynamics
        if dynamics.inertia1 * dynamics.inertia2 <= dynamics.max_coupling**2 * (1 + 1e-9):
            raise ValueError(
                f"the mass matrix is singular with masses={self.masses}, centers={self.centers} "
                f"and inertias={self.inertias}: give each link a positive inertia"
            )

    def _check_max_torque(self) -> None:
        max_torque = validation.validate_pair("max_torque", self.max_torque)
        validation.set_frozen_fields(self, max_torque=max_torque)

    def fastest_rate(self) -> float:
        """Return the RK4 rate required by the dynamics, `max_speed` and Coulomb friction."""
        shoulder, elbow = self._compute_inverse_inertias()
        friction_rate = (
            1.5 / SLIP_RATE * (shoulder * abs(self.friction[0]) + elbow * abs(self.friction[1]))
        )
        speed = self.max_speed if self.max_speed < math.inf else 0.0
        speed_rate = speed / (self._speed_per_substep * self.nominal_tick)
        return max(self._get_dynamics_rate(), speed_rate, friction_rate / 2)

    def _get_dynamics_rate(self) -> float:
        """Return the RK4 rate required by the fastest free fall, the damping and the actuators."""
        shoulder, elbow = self._compute_inverse_inertias()
        fall_speed = math.sqrt(
            4 * (self.dynamics.gravity_torque1 + self.dynamics.gravity_torque2) * elbow
        )
        decay_rate = shoulder * abs(self.damping[0]) + elbow * abs(self.damping[1])
        limit1, limit2 = self.compute_joint_torques(self.get_torque_limits())
        acceleration = math.sqrt(shoulder * elbow) * limit1 + elbow * limit2
        max_rotation = self._speed_per_substep * self.nominal_tick
        return max(fall_speed / max_rotation, decay_rate / 0.5, math.sqrt(acceleration / 0.05))

    def _compute_inverse_inertias(self) -> Pair:
        """Return an upper bound on the diagonal of the inverse mass matrix."""
        (inertia1, inertia2), coupling = self.dynamics[:2], self.dynamics.max_coupling
        determinant = inertia1 * inertia2 - coupling**2
        return inertia2 / determinant, (inertia1 + inertia2 + 2 * coupling) / determinant

    def get_min_speed_limit(self) -> float:
        return self.bind_parameters(ParameterRanges(self.randomize).lower_bounds).max_speed

    def get_training_defaults(self) -> TrainingDefaults:
        has_builtin_reward = type(self).reward is DoublePendulum.reward
        return make_pendulum_defaults(self, has_builtin_reward)

    def state_labels(self) -> Sequence[str]:
        return "theta1 (rad)", "theta2 (rad)", "omega1 (rad/s)", "omega2 (rad/s)"

    def observation_labels(self) -> Sequence[str]:
        rates = "omega1 / 10", "omega2 / 10"
        if self.observation == "angles":
            return "theta1 / pi", "theta2 / pi", *rates
        return "cos theta1", "sin theta1", "cos theta2", "sin theta2", *rates, "clock"

    def observation_bounds(self) -> tuple[ArrayLike, ArrayLike]:
        if self.observation == "angles":
            return (-1, -1, -math.inf, -math.inf), (1, 1, math.inf, math.inf)
        return (-1, -1, -1, -1, -math.inf, -math.inf, 0), (1, 1, 1, 1, math.inf, math.inf, 1)

    def check_start(self, state: FloatArray) -> None:
        if np.abs(state[..., 2:]).max() > (limit := self.get_min_speed_limit()):
            raise ValueError(
                f"the rates in state must not exceed max_speed={limit:g} rad/s, but reach "
                f"{np.abs(state[..., 2:]).max():g}"
            )

    def check_episode(self, steps: int) -> None:
        if not self.is_cost_active(steps * self.dt):
            raise ValueError(
                f"the episode ends at {steps * self.dt:g} s, before cost_start="
                f"{self.cost_start:g}, so every policy would return 0: raise max_episode_steps or "
                "lower cost_start"
            )


def _compute_cost(state: Reals) -> Real:
    return (cos(state[0]) + cos(state[1]) - 2) ** 2


def _normalize_angle(angle: Real) -> Real:
    """Return `angle / pi` wrapped to [-1, 1]. Rounding ties to even maps pi to +1."""
    half_turns = angle * (1 / math.pi)
    return -2 * rint(0.5 * half_turns) + half_turns

"""The equations of motion of two links on a fixed pivot, with an actuator at each joint.

The state is `theta1, theta2, omega1, omega2`: the angle of link 1, counterclockwise from upright,
the angle of link 2 relative to link 1 (rad), and their angular velocities (rad/s).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from swim_envs.maths import Real, clip, cos_sin
from swim_envs.physics import Vector

SLIP_RATE = 0.1  # The angular velocity at which Coulomb friction saturates, rad/s.


class PendulumDynamics(NamedTuple):
    """The lumped parameters of the equations of motion."""

    inertia1: Real  # Link 1 about the pivot, with link 2's mass at the elbow, kg m^2.
    inertia2: Real  # Link 2 about the elbow, kg m^2.
    coupling: Real  # mass2 * length1 * center2, kg m^2.
    rotor_coupling: Real  # The motors' part of the off-diagonal mass matrix entry, kg m^2.
    gravity_torque1: Real  # Gravitational torque on horizontal link 1, with link 2's mass, N m.
    gravity_torque2: Real  # Gravitational torque on horizontal link 2, N m.

    @classmethod
    def from_links(
        cls,
        masses: Vector,
        length1: Real,
        centers: Vector,
        inertias: Vector,
        gravity: Real,
        rotor_inertia: Real = 0.0,
        gear_ratio: Real = 1.0,
    ) -> "PendulumDynamics":
        """Compute the lumped parameters from those of the two links.

        Args:
            masses: Each link's mass, kg.
            length1: The length of link 1, m.
            centers: The distance from each link's joint to its center of mass, m.
            inertias: Each link's moment of inertia about its center of mass, kg m^2.
            gravity: The gravitational acceleration, m/s^2.
            rotor_inertia: Each motor's moment of inertia, kg m^2.
            gear_ratio: The speed of a rotor relative to its joint, in the opposite direction.
        """
        (mass1, mass2), (center1, center2) = masses, centers
        # The elbow's rotor turns at omega1 - gear_ratio * omega2, and the shoulder's at
        # -gear_ratio * omega1.
        return cls(
            inertia1=inertias[0]
            + mass1 * center1**2
            + mass2 * length1**2
            + rotor_inertia * (gear_ratio**2 + (gear_ratio + 1) ** 2),
            inertia2=inertias[1] + mass2 * center2**2 + rotor_inertia * gear_ratio**2,
            coupling=mass2 * length1 * center2,
            rotor_coupling=-rotor_inertia * gear_ratio * (gear_ratio + 1),
            gravity_torque1=gravity * (mass1 * center1 + mass2 * length1),
            gravity_torque2=gravity * mass2 * center2,
        )

    @property
    def max_coupling(self) -> Real:
        """The largest magnitude of the off-diagonal mass matrix entry, kg m^2."""
        return abs(self.coupling) + abs(self.rotor_coupling)

    def compute_time_constant(self) -> float:
        """Return the inverse of the natural frequency with straight links (s), for floats."""
        stiffness = self.gravity_torque1 + self.gravity_torque2
        inertia = self.inertia1 + self.inertia2 + 2 * self.coupling
        return math.sqrt(inertia / stiffness) if stiffness else 1.0

    def compute_derivative(self, state: Vector, torque: Vector) -> Vector:
        """Return the time derivative of `state`, given each joint's net `torque` after friction."""
        theta1, theta2, omega1, omega2 = state
        (cos1, sin1), (cos2, sin2) = cos_sin(theta1), cos_sin(theta2)
        torque1, torque2 = torque

        # The equations are shortest in absolute angles. The mass matrix is then
        # [[inertia1, mass12], [mass12, inertia2]], and alpha is the angular acceleration.
        absolute_sin2, absolute_omega2 = sin1 * cos2 + cos1 * sin2, omega1 + omega2
        mass12, centripetal = self.coupling * cos2 + self.rotor_coupling, self.coupling * sin2
        moment1 = torque1 - torque2 + self.gravity_torque1 * sin1 + centripetal * absolute_omega2**2
        moment2 = torque2 + self.gravity_torque2 * absolute_sin2 - centripetal * omega1**2
        inverse_determinant = 1 / (-mass12 * mass12 + self.inertia1 * self.inertia2)
        alpha1 = (moment1 * self.inertia2 - moment2 * mass12) * inverse_determinant
        absolute_alpha2 = (self.inertia1 * moment2 - mass12 * moment1) * inverse_determinant
        return omega1, omega2, alpha1, absolute_alpha2 - alpha1

    def compute_energy(self, state: Vector) -> Real:
        """Return the kinetic plus potential energy (J), with heights measured from the pivot."""
        theta1, theta2, omega1, omega2 = state
        (cos1, sin1), (cos2, sin2) = cos_sin(theta1), cos_sin(theta2)
        absolute_omega2 = omega1 + omega2
        kinetic = 0.5 * (self.inertia1 * omega1**2 + self.inertia2 * absolute_omega2**2)
        kinetic += (self.coupling * cos2 + self.rotor_coupling) * omega1 * absolute_omega2
        return (
            kinetic
            + self.gravity_torque1 * cos1
            + self.gravity_torque2 * (cos1 * cos2 - sin1 * sin2)
        )


def compute_friction_torque(omega: Real, damping: Real, friction: Real) -> Real:
    """Return the viscous plus Coulomb torque (N m) that opposes a joint's motion.

    The Coulomb term rises along a cubic, so that its derivative is continuous.

    Args:
        omega: The joint's angular velocity, rad/s.
        damping: The viscous coefficient, N m s/rad.
        friction: The Coulomb torque at and above `SLIP_RATE`, N m.
    """
    slip = clip(omega, -SLIP_RATE, SLIP_RATE)
    linear, cubic = friction * (1.5 / SLIP_RATE), friction * (0.5 / SLIP_RATE**3)
    return slip * (linear - cubic * slip**2) + damping * omega


def compute_link_ends(state: Vector, lengths: Vector) -> Sequence[Vector]:
    """Return the (x, y) positions (m) of the pivot, the elbow and the tip, with y upward."""
    cos1, sin1 = cos_sin(state[0])
    absolute_cos2, absolute_sin2 = cos_sin(state[0] + state[1])
    x, y = -lengths[0] * sin1, lengths[0] * cos1
    return (0.0, 0.0), (x, y), (x - lengths[1] * absolute_sin2, y + lengths[1] * absolute_cos2)

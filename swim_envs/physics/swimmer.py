"""The equations of motion of a planar chain of uniform rods in a viscous fluid.

The state is the position of the center of mass (m), the absolute link angles from tail to head
(rad), and the time derivatives of both. The solvers use scaled units, which remove most constant
factors: lengths in half links, masses in links, and torques in `m L^2 / 4`. In them, `c` and `s`
are the cosine and sine of a link's angle, `w` its angular velocity, and `alpha` the derivative of
`w`.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from swim_envs.maths import Real, cos_sin
from swim_envs.physics import Vector


class SwimmerState(NamedTuple):
    """The named parts of the state vector."""

    x: Real
    y: Real
    angles: Vector
    vx: Real
    vy: Real
    angular_velocities: Vector

    @classmethod
    def from_vector(cls, state: Vector) -> "SwimmerState":
        half = len(state) // 2
        (x, y), (vx, vy) = state[:2], state[half : half + 2]
        return cls(x, y, state[2:half], vx, vy, state[half + 2 :])


class SwimmerDynamics(NamedTuple):
    """The physical parameters, which all links share. The state's length gives the link count."""

    mass: Real  # Per link, kg.
    length: Real  # Per link, m.
    normal_drag: Real  # kg / (m s)
    tangential_drag: Real  # kg / (m s)

    def compute_derivative(self, state: Vector, torque: Vector) -> Vector:
        """Return the time derivative of `state`, given each joint's `torque` (N m)."""
        _, _, angles, vx, vy, angular_velocities = SwimmerState.from_vector(state)
        # The isotropic part of the drag damps all velocities at one rate, and is added last.
        # The remainder acts on each link against its normal velocity.
        decay_rate = self.tangential_drag * self.length / self.mass
        drag_rate = (self.normal_drag - self.tangential_drag) * self.length / self.mass
        torque_scale = 4 / (self.mass * self.length**2)
        link_torques = [
            torque_scale * (rear - front) for rear, front in pairwise([0.0, *torque, 0.0])
        ]
        velocity = vx * (2 / self.length), vy * (2 / self.length)

        solve = _solve_three_links if len(angles) == 3 else _solve_n_links
        drag_force, alphas = solve(angles, angular_velocities, velocity, link_torques, drag_rate)
        linear_acceleration = [self.length / (2 * len(angles)) * force for force in drag_force]
        velocities = vx, vy, *angular_velocities
        pairs = zip(velocities, [*linear_acceleration, *alphas], strict=True)
        return *velocities, *(-decay_rate * v + acceleration for v, acceleration in pairs)

    def compute_link_ends(self, state: Vector) -> Sequence[Vector]:
        """Return the (x, y) positions (m) of the tail, the joints and the head."""
        x, y, angles, *_ = SwimmerState.from_vector(state)
        cosines, sines = zip(*map(cos_sin, angles), strict=True)
        xs = _compute_end_coordinates(self.length, cosines, x)
        ys = _compute_end_coordinates(self.length, sines, y)
        return list(zip(xs, ys, strict=True))

    def compute_energy(self, state: Vector) -> Real:
        """Return the kinetic energy (J)."""
        _, _, angles, *velocity, angular_velocities = SwimmerState.from_vector(state)
        directions = [cos_sin(angle) for angle in angles]
        link_velocities = _compute_link_velocities(
            directions, angular_velocities, velocity, self.length / 2
        )
        translational = 0.5 * sum(vx**2 + vy**2 for vx, vy in link_velocities)
        rotational = self.length**2 / 24 * sum(w**2 for w in angular_velocities)
        return self.mass * (translational + rotational)


def _compute_end_coordinates(length: Real, components: Vector, center: Real) -> Vector:
    """Return one coordinate of all link ends, such that the link centers average to `center`.

    `components` holds that coordinate of each link's unit direction.
    """
    ends = [0.0, *accumulate(length * component for component in components)]
    offset = center - (sum(ends) - 0.5 * ends[-1]) / len(components)
    return [end + offset for end in ends]


def _compute_link_velocities(
    directions: Sequence[Vector],
    angular_velocities: Vector,
    velocity: Vector,
    half_length: Real = 1.0,
) -> Sequence[Vector]:
    """Return the velocity of each link's center, such that their mean is `velocity`."""
    # The velocity of each link's front end relative to its center.
    end_velocities = [
        (-half_length * w * s, half_length * w * c)
        for (c, s), w in zip(directions, angular_velocities)
    ]
    components = []
    for axis in (0, 1):
        from_tail = [0.0, *accumulate(a[axis] + b[axis] for a, b in pairwise(end_velocities))]
        tail_velocity = velocity[axis] - sum(from_tail) * (1 / len(angular_velocities))
        components.append([tail_velocity + relative for relative in from_tail])
    return list(zip(*components))


def _solve_n_links(
    angles: Vector, angular_velocities: Vector, velocity: Vector, torques: Vector, drag_rate: Real
) -> tuple[Vector, Vector]:
    """Solve the dynamics without the isotropic drag, in time linear in the link count.

    Args:
        angles: Each link's absolute angle.
        angular_velocities: Each link's angular velocity.
        velocity: The velocity of the center of mass, in scaled units.
        torques: The net actuator torque on each link, in scaled units.
        drag_rate: A link's drag force per unit of normal velocity, in scaled units.

    Returns:
        The total drag force (x, y) in scaled units, and each link's angular acceleration.
    """
    directions = [cos_sin(angle) for angle in angles]
    velocities = _compute_link_velocities(directions, angular_velocities, velocity)
    drags = [-drag_rate * (c * vy - s * vx) for (c, s), (vx, vy) in zip(directions, velocities)]
    free_alphas = [3 * torque - drag_rate * w for torque, w in zip(torques, angular_velocities)]

    # The accelerations that each link's two ends would have without the joint forces.
    rears, fronts = [], []
    for (c, s), w, drag, alpha in zip(directions, angular_velocities, drags, free_alphas):
        rear, front = drag - alpha, drag + alpha
        centripetal_x, centripetal_y = w**2 * c, w**2 * s
        rears.append((-rear * s + centripetal_x, rear * c + centripetal_y))
        fronts.append((-front * s - centripetal_x, front * c - centripetal_y))
    residuals = [(b[0] - a[0], b[1] - a[1]) for a, b in zip(fronts, rears[1:])]

    joint_forces = [(0.0, 0.0), *_solve_joint_forces(directions, residuals), (0.0, 0.0)]
    alphas = [
        alpha + 3 * (c * (rear[1] + front[1]) - s * (rear[0] + front[0]))
        for alpha, (c, s), (rear, front) in zip(free_alphas, directions, pairwise(joint_forces))
    ]
    force_x = -sum(drag * s for drag, (_, s) in zip(drags, directions))
    force_y = sum(drag * c for drag, (c, _) in zip(drags, directions))
    return (force_x, force_y), alphas


def _multiply_add(matrix: Vector, vector: Vector, addend: Vector = (0.0, 0.0)) -> Vector:
    """Return `matrix @ vector + addend`, for a symmetric 2 x 2 matrix stored as (xx, xy, yy)."""
    (xx, xy, yy), (x, y) = matrix, vector
    return addend[0] + xx * x + xy * y, addend[1] + xy * x + yy * y


def _solve_joint_forces(
    directions: Sequence[Vector], residuals: Sequence[Vector]
) -> Sequence[Vector]:
    """Return the constraint forces that cancel `residuals`, the joints' relative accelerations.

    A force on one end of a link with normal n accelerates that end through the matrix
    `I + 3 n n^T`, and the other end through `I - 3 n n^T`, so the system is block tridiagonal. The
    Thomas algorithm runs from both ends at once, which halves the chain of dependent operations.
    """
    couplings = [(3 * s * s - 1, -3 * s * c, 2 - 3 * s * s) for c, s in directions]  # 3 n n^T - I
    middle = len(residuals) // 2
    elimination_order = sorted(range(len(residuals)), key=lambda joint: -abs(joint - middle))

    # Forward elimination, from the ends to the middle joint.
    inverse_pivots: dict[int, Vector] = {}
    reduced_rhs: dict[int, Vector] = {}
    for joint in elimination_order:
        terms = zip(couplings[joint], couplings[joint + 1], (4, 0, 4))
        xx, xy, yy = (rear + front + diagonal for rear, front, diagonal in terms)
        rhs = residuals[joint]
        for outer in sorted({joint - 1, joint + 1}.intersection(inverse_pivots)):
            a, b, d = coupling = couplings[max(joint, outer)]
            # p and q are the columns of -inverse_pivot @ coupling.
            p = _multiply_add(inverse_pivots[outer], (-a, -b))
            q = _multiply_add(inverse_pivots[outer], (-b, -d))
            xx, xy = _multiply_add(coupling, p, (xx, xy))
            yy = yy + b * q[0] + d * q[1]
            x, y = reduced_rhs[outer]
            rhs = rhs[0] + p[0] * x + p[1] * y, rhs[1] + q[0] * x + q[1] * y
        scale = 1 / (xx * yy - xy * xy)
        inverse_pivots[joint], reduced_rhs[joint] = (yy * scale, -xy * scale, xx * scale), rhs

    # Back substitution, from the middle joint to the ends.
    forces: dict[int, Vector] = {}
    for joint in reversed(elimination_order):
        rhs = reduced_rhs[joint]
        for inner in {joint - 1, joint + 1}.intersection(forces):
            reaction = -forces[inner][0], -forces[inner][1]
            rhs = _multiply_add(couplings[max(joint, inner)], reaction, rhs)
        forces[joint] = _multiply_add(inverse_pivots[joint], rhs)
    return [forces[joint] for joint in range(len(residuals))]


def _solve_three_links(
    angles: Vector, angular_velocities: Vector, velocity: Vector, torques: Vector, drag_rate: Real
) -> tuple[Vector, Vector]:
    """`_solve_n_links` in closed form for three links, with half the operations.

    Vectors are in the middle link's frame, with a tangential (`_t`) and a normal (`_n`) component.
    """
    (a0, a1, a2), (w0, w1, w2), (vx, vy) = angles, angular_velocities, velocity
    (c0, s0), (c1, s1), (c2, s2) = cos_sin(a0 - a1), cos_sin(a1), cos_sin(a2 - a1)

    # The middle link's velocity: that of the center of mass, less the end links' contribution.
    velocity_t = (w2 * s2 - w0 * s0) * (1 / 3) + (c1 * vx + s1 * vy)
    velocity_n = (w0 * c0 - w2 * c2) * (1 / 3) + (c1 * vy - s1 * vx)
    drag0 = -drag_rate * (c0 * (velocity_n - w1) - (s0 * velocity_t + w0))
    drag1 = -drag_rate * velocity_n
    drag2 = -drag_rate * (c2 * (velocity_n + w1) - (s2 * velocity_t - w2))

    # The force that each end link transmits: its drag force and its centripetal term.
    force0 = -(w0**2) * c0 - drag0 * s0, -(w0**2) * s0 + drag0 * c0
    force2 = w2**2 * c2 - drag2 * s2, w2**2 * s2 + drag2 * c2
    mean_force_t = (force0[0] + force2[0]) * (1 / 3)
    mean_force_n = (force0[1] + force2[1] + drag1) * (1 / 3)
    moment0, moment1, moment2 = (
        -drag_rate / 3 * w + torque for torque, w in zip(torques, angular_velocities)
    )
    moment0 = moment0 - drag0 + c0 * mean_force_n - s0 * (w1**2 + mean_force_t)
    moment1 = moment1 + (force2[1] - force0[1])
    moment2 = moment2 + drag2 - c2 * mean_force_n - s2 * (w1**2 - mean_force_t)

    # The mass matrix is [[1, c0, k], [c0, 7/3, c2], [k, c2, 1]]. Eliminate its first row.
    k = (c0 * c2 + s0 * s2) * (1 / 3)
    m11, m12, m22 = 7 / 3 - c0 * c0, c2 - c0 * k, 1 - k * k
    rhs1, rhs2 = moment1 - c0 * moment0, moment2 - k * moment0
    inverse_determinant = 1 / (m11 * m22 - m12 * m12)
    alpha1 = (rhs1 * m22 - rhs2 * m12) * inverse_determinant
    alpha2 = (m11 * rhs2 - m12 * rhs1) * inverse_determinant
    alpha0 = moment0 - c0 * alpha1 - k * alpha2

    drag_t, drag_n = -drag0 * s0 - drag2 * s2, drag0 * c0 + drag2 * c2 + drag1
    return (c1 * drag_t - s1 * drag_n, s1 * drag_t + c1 * drag_n), (alpha0, alpha1, alpha2)

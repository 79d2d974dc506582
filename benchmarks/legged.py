"""Planar stand-ins for Hopper-v5 and Walker2d-v5, for tuning the default search in seconds.

They have those tasks' bodies, observations, rewards and termination, but spring contacts.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import agents
import swim_envs
from swim_envs import maths

GROUND_STIFFNESS, GROUND_DAMPING, SLIP_DAMPING = 6e4, 400.0, 500.0
LIMIT_STIFFNESS, LIMIT_DAMPING = 2500.0, 10.0
FOOT_RADIUS, LEG_RANGE, ANKLE_RANGE = 0.06, (0.0, math.radians(150)), (-math.pi / 4, math.pi / 4)


class Link(NamedTuple):
    """Vectors are (forward, up) in the link's frame, from its joint."""

    parent: int | None
    joint: tuple[float, float]  # In the parent's frame.
    center: tuple[float, float]
    mass: float
    inertia: float
    limits: tuple[float, float] = (0.0, 0.0)  # Of the clockwise angle relative to the parent.
    contacts: tuple[tuple[float, float], ...] = ()


def make_leg(first_index, heel, toe, foot_mass, foot_inertia):
    foot = ((heel + toe) / 2, 0.0), foot_mass, foot_inertia, ANKLE_RANGE, ((heel, 0.0), (toe, 0.0))
    return (
        Link(0, (0.0, -0.2), (0.0, -0.225), 4.06, 0.093, LEG_RANGE),
        Link(first_index, (0.0, -0.45), (0.0, -0.25), 2.78, 0.072, LEG_RANGE),
        Link(first_index + 1, (0.0, -0.5), *foot),
    )


TORSO = Link(None, (0.0, 0.0), (0.0, 0.0), 3.67, 0.069)


@dataclass(frozen=True, kw_only=True)
class Hopper(swim_envs.Task):
    """The state is the torso's x and z, the clockwise angle of each link, and their rates."""

    substeps: int = 4
    reset_noise: float = 0.005

    tick = 0.008
    links = (TORSO, *make_leg(1, -0.13, 0.26, 5.32, 0.104))
    gear, armature, damping, friction = 200.0, 1.0, 1.0, 2.0
    min_height, max_tilt = 0.7, 0.2

    @property
    def start(self):
        return (0.0, 1.25, *[0.0] * (2 * len(self.links) + 2))

    @property
    def max_torque(self):
        return (self.gear,) * (len(self.links) - 1)

    def list_terms(self, index, vector):
        """Return the (link, vector) pairs whose rotated vectors sum to a point of link `index`."""
        link = self.links[index]
        return [(index, vector), *(self.list_terms(link.parent, link.joint) if index else [])]

    def rates(self, state, torque):
        size = len(state) // 2
        angles, velocity = state[2:size], state[size:]
        rotations = [maths.cos_sin(angle) for angle in angles]
        matrix, forces = [[0.0] * size for _ in range(size)], [0.0] * size

        def compute_jacobian(index, vector):
            """Return the nonzero columns of a point's Jacobian. Column k is (z, -x) of a term."""
            columns = {0: (1.0, 0.0), 1: (0.0, 1.0)}
            for link_index, (a, b) in self.list_terms(index, vector):
                cos, sin = rotations[link_index]
                columns[2 + link_index] = b * cos - a * sin, -a * cos - b * sin
            return columns

        def apply_force(columns, fx, fz):
            for k, (x, z) in columns.items():
                forces[k] += x * fx + z * fz

        for index, link in enumerate(self.links):
            columns, k = compute_jacobian(index, link.center), 2 + index
            terms = [(column, velocity[n] ** 2) for n, column in columns.items() if n > 1]
            centrifugal_x = sum(-z * squared_rate for (_, z), squared_rate in terms)
            centrifugal_z = sum(x * squared_rate for (x, _), squared_rate in terms)
            apply_force(columns, link.mass * centrifugal_x, link.mass * (centrifugal_z - 9.81))
            for i, (xi, zi) in columns.items():
                for j, (xj, zj) in columns.items():
                    matrix[i][j] += link.mass * (xi * xj + zi * zj) if i <= j else 0.0
            matrix[k][k] += link.inertia
            if index:
                p = 2 + link.parent
                angle, rate = state[k] - state[p], velocity[k] - velocity[p]
                excess = angle - maths.clip(angle, *link.limits)
                damping = self.damping + maths.where(abs(excess) > 0, LIMIT_DAMPING, 0.0)
                net_torque = torque[index - 1] - damping * rate - LIMIT_STIFFNESS * excess
                forces[k], forces[p] = forces[k] + net_torque, forces[p] - net_torque
                for i, j, sign in ((k, k, 1), (p, p, 1), (p, k, -1)):
                    matrix[i][j] += sign * self.armature
            for contact in link.contacts:
                columns = compute_jacobian(index, contact)
                vx, vz = (sum(c[axis] * velocity[n] for n, c in columns.items()) for axis in (0, 1))
                depth = FOOT_RADIUS - state[1] - sum(x for n, (x, _) in columns.items() if n > 1)
                normal = maths.maximum(GROUND_STIFFNESS * depth - GROUND_DAMPING * vz, 0.0)
                normal = maths.where(depth > 0, normal, 0.0)
                grip = self.friction * normal
                apply_force(columns, maths.clip(-SLIP_DAMPING * vx, -grip, grip), normal)
        symmetric = [[matrix[min(i, j)][max(i, j)] for j in range(size)] for i in range(size)]
        return *velocity, *maths.solve(symmetric, forces)

    def reward(self, state, torque, time):
        return 1 + state[len(state) // 2] - 1e-3 * sum((u / self.gear) ** 2 for u in torque)

    def terminated(self, state):
        return (state[1] < self.min_height) | (abs(state[2]) > self.max_tilt)

    def observe(self, state, time):
        positions, velocities = (
            [*part[:3], *(part[2 + n] - part[2 + x.parent] for n, x in enumerate(self.links) if n)]
            for part in (state[: len(state) // 2], state[len(state) // 2 :])
        )
        return *positions[1:], *(maths.clip(x, -10, 10) for x in velocities)


@dataclass(frozen=True, kw_only=True)
class Walker(Hopper):
    links = (TORSO, *make_leg(1, 0.0, 0.2, 3.17, 0.024), *make_leg(4, 0.0, 0.2, 3.17, 0.024))
    gear, armature, damping, friction = 100.0, 0.01, 0.1, 1.9
    min_height, max_tilt = 0.8, 1.0


swim_envs.register("FastHopper-v0", Hopper)
swim_envs.register("FastWalker-v0", Walker)


def benchmark_legged_tasks():
    print("\n### The default search on the legged stand-ins\n")
    print("| environment | steps | return on seeds 0 to 9, sorted |")
    print("|---|--:|---|")
    for env_id, stop_step in (("FastHopper-v0", 3_000_000), ("FastWalker-v0", 5_400_000)):

        def is_finished(progress, stop_step=stop_step):
            return progress.steps >= stop_step

        runs = [
            agents.search(env_id, None, None, 30_000, n, callback=is_finished) for n in range(10)
        ]
        returns = ", ".join(f"{x:.0f}" for x in sorted(run.best_return for run in runs))
        print(f"| {env_id} | {stop_step:,} | {returns} |", flush=True)

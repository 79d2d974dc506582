"""Reference models of both tasks, which share no code and no derivation with the package."""

import mujoco
import numpy as np


def integrate_rk4(derivative, state, h):
    """Return `state` after one classical Runge-Kutta step of size `h`."""
    k1 = derivative(state)
    k2 = derivative(state + h / 2 * k1)
    k3 = derivative(state + h / 2 * k2)
    k4 = derivative(state + h * k3)
    return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def compute_link_kinematics(state, length):
    """Return each link's unit tangent, unit normal, center velocity and angular velocity."""
    (_, angles), (velocity, angular_velocities) = (
        np.split(half, [2]) for half in np.split(state, 2)
    )
    tangents = np.column_stack([np.cos(angles), np.sin(angles)])
    normals = np.column_stack([-np.sin(angles), np.cos(angles)])
    velocities = np.zeros_like(tangents)
    for link in range(1, len(angles)):
        relative_velocity = (
            angular_velocities[link - 1] * normals[link - 1]
            + angular_velocities[link] * normals[link]
        )
        velocities[link] = velocities[link - 1] + length / 2 * relative_velocity
    return tangents, normals, velocities - velocities.mean(axis=0) + velocity, angular_velocities


def compute_swimmer_derivative(state, torque, link_mass, link_length, normal_drag, tangential_drag):
    """Return the state derivative, from the Newton-Euler equations with unknown joint forces.

    `state` may be complex, for complex-step differentiation.
    """
    tangents, normals, velocities, angular_velocities = compute_link_kinematics(state, link_length)
    link_count, half_length = len(angular_velocities), link_length / 2
    link_torques = np.append(0, torque) - np.append(torque, 0)
    size = 3 * link_count + 2 * (link_count - 1)
    matrix, rhs = np.zeros((size, size), state.dtype), np.zeros(size, state.dtype)
    for link in range(link_count):
        t, n, v = tangents[link], normals[link], velocities[link]
        rows = slice(3 * link, 3 * link + 3)
        matrix[rows, rows] = np.diag([link_mass, link_mass, link_mass * link_length**2 / 12])
        force = -link_length * (normal_drag * (v @ n) * n + tangential_drag * (v @ t) * t)
        rhs[rows] = (
            *force,
            link_torques[link] - normal_drag * link_length**3 * angular_velocities[link] / 12,
        )
    for joint in range(link_count - 1):
        rows = slice(3 * link_count + 2 * joint, 3 * link_count + 2 * joint + 2)
        for link, sign in ((joint, 1), (joint + 1, -1)):  # Both ends accelerate equally.
            block = np.column_stack([sign * np.eye(2), half_length * normals[link]])
            matrix[rows, 3 * link : 3 * link + 3] = block
            matrix[3 * link : 3 * link + 3, rows] = block.T
            rhs[rows] += half_length * angular_velocities[link] ** 2 * tangents[link]
    accelerations = np.linalg.solve(matrix, rhs)[: 3 * link_count].reshape(link_count, 3)
    return np.concatenate(
        [state[link_count + 2 :], accelerations[:, :2].mean(axis=0), accelerations[:, 2]]
    )


def compute_swimmer_energy(state, mass=1.0, length=1.0):
    _, _, velocities, angular_velocities = compute_link_kinematics(state, length)
    return mass / 2 * np.sum(velocities**2) + mass * length**2 / 24 * np.sum(angular_velocities**2)


def make_mujoco_pendulum(masses, lengths, centers, inertias, gravity, damping, timestep):
    """Return the MuJoCo model and data of a double pendulum."""

    def format_link_xml(index):
        return f"""
            <joint axis="0 -1 0" damping="{damping[index]!r}"/>
            <inertial pos="0 0 {centers[index]!r}" mass="{masses[index]!r}"
                      diaginertia="{f"{inertias[index]!r} " * 3}"/>"""

    link1, link2 = format_link_xml(0), format_link_xml(1)
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <option integrator="RK4" timestep="{timestep!r}" gravity="0 0 {-gravity!r}">
            <flag energy="enable"/>
          </option>
          <worldbody>
            <body>{link1}<body pos="0 0 {lengths[0]!r}">{link2}</body></body>
          </worldbody>
        </mujoco>""")
    return model, mujoco.MjData(model)


def simulate_mujoco(model, data, state, torque, step_count):
    """Return the state after `step_count` MuJoCo steps with a constant `torque`."""
    data.qpos[:], data.qvel[:], data.qfrc_applied[:] = state[:2], state[2:], torque
    mujoco.mj_step(model, data, step_count)
    return np.concatenate([data.qpos, data.qvel])


def compute_mujoco_energy(model, data, state):
    data.qpos[:], data.qvel[:] = state[:2], state[2:]
    mujoco.mj_forward(model, data)
    return data.energy.sum()

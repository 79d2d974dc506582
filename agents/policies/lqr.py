"""The linear-quadratic regulator (LQR) of a task at an equilibrium, in terms of observations."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from swim_envs import Model, Task, validation
from swim_envs.arrays import FloatArray
from swim_envs.tasks.actuators import get_action_scaling
from swim_envs.tasks.equations import call_equation

DEFAULT_ACTION_COST = 10.0
_EQUILIBRIUM_TOLERANCE = 1e-7  # The largest time derivative of a state entry.
_MAX_DOUBLINGS = 40  # Iteration k of the Riccati solver covers a horizon of 2^k steps.


class Regulator(NamedTuple):
    """A regulator for n state entries, m actions and p observation entries.

    A deviation is the difference from `observation`. For a cosine and a sine of the same angle, it
    is 0 and the deviation of that angle.

    Attributes:
        state: The equilibrium (n,).
        action: The action that holds it (m,).
        observation: The observation there (p,).
        jacobian: Maps the state error to the deviation (p, n).
        projection: Maps the deviation to the state error (n, p).
        gains: Maps the state error to the change of action (m, n).
        cost_factor: The upper Cholesky factor of the cost-to-go (n, n), scaled so that the
            largest change of action at a cost of 1 is 1.
        angle_pairs: The observation indices of a cosine and a sine, in each row.
        rate_pairs: In each row the state indices i and j, where entry j is the time derivative of
            entry i, and whether entry i is observed modulo 2 pi.
    """

    state: FloatArray
    action: FloatArray
    observation: FloatArray
    jacobian: FloatArray
    projection: FloatArray
    gains: FloatArray
    cost_factor: FloatArray
    angle_pairs: NDArray[np.int64]
    rate_pairs: NDArray[np.int64]

    @classmethod
    def from_lists(cls, values: Any) -> "Regulator":
        """Validate the fields, which are nested sequences in the order above."""
        if not (validation.is_sequence(values) and len(values) == len(cls._fields)):
            raise ValueError("regulator is invalid: create the policy with BlendedLQR.from_model")
        n, m, p = (np.size(vector) for vector in values[:3])
        shapes = (n,), (m,), (p,), (p, n), (n, p), (m, n), (n, n)
        arrays = map(validation.validate_finite_array, cls._fields, values, shapes)
        angle_pairs, rate_pairs = np.reshape(values[-2], (-1, 2)), np.reshape(values[-1], (-1, 3))
        if not (np.isin(angle_pairs, range(p)).all() and np.isin(rate_pairs, range(n)).all()):
            raise ValueError("regulator has an index in angle_pairs or rate_pairs out of range")
        return cls._make([*arrays, angle_pairs.astype(int), rate_pairs.astype(int)])


def design_regulator(model: Model, state: ArrayLike | None, action_cost: float) -> Regulator:
    """Minimize the squared deviation of the observation, plus `action_cost` times the action's.

    Raises:
        ValueError: If no action holds `state`, or feedback on the observation cannot stabilize it.
    """
    shape = model.start.shape
    state = validation.validate_finite_array(
        "equilibrium", np.zeros(shape) if state is None else state, shape
    )
    torque = _find_holding_torque(model, state)
    center, half_range = np.transpose(get_action_scaling(model.task))
    action = (torque - center) / np.where(half_range, half_range, 1.0)
    if np.abs(action).max() >= 1:
        raise ValueError(
            f"equilibrium={state.tolist()} needs the torque {torque}, beyond its limit"
        )

    probes = state + np.random.default_rng(0).uniform(-0.5, 0.5, (3, len(state)))
    jacobian, angle_pairs = _linearize_observation(model.task, state, probes)
    A, B = model.linearize(state, torque)
    B, R = B * half_range, action_cost * np.eye(len(action))
    cost_to_go = solve_riccati(A, B, jacobian.T @ jacobian, R)
    gains = -np.linalg.solve(R + B.T @ cost_to_go @ B, B.T @ cost_to_go @ A)
    cost_factor = np.linalg.cholesky(cost_to_go).T
    cost_factor *= np.linalg.norm(gains @ np.linalg.inv(cost_factor), axis=1).max()
    fields = (
        state,
        action,
        compute_observations(model.task, [state])[0],
        jacobian,
        np.linalg.pinv(jacobian).round(12),  # Exact zeros cost nothing in the compiled policy.
        gains,
        cost_factor,
        angle_pairs,
        _find_rate_pairs(model, probes, torque),
    )
    return Regulator._make(fields)


def compute_observations(task: Task, states: ArrayLike) -> FloatArray:
    """Return the observation of each row of `states`, at time 0."""
    rows = np.asarray(states).tolist()
    return np.array([call_equation(task, "observe", state, 0.0) for state in rows], float)


def solve_riccati(A: FloatArray, B: FloatArray, Q: FloatArray, R: FloatArray) -> FloatArray:
    """Solve the discrete algebraic Riccati equation, by the doubling algorithm (Anderson, 1978).

    Raises:
        ValueError: If the cost-to-go is infinite.
    """
    G, H = B @ np.linalg.solve(R, B.T), Q
    for _ in range(_MAX_DOUBLINGS):
        if not np.abs(A).max() < 1e30:
            break
        W = np.linalg.inv(np.eye(len(A)) + G @ H)
        A, G, H = A @ W @ A, G + A @ W @ G @ A.T, H + A.T @ H @ W @ A
        if np.abs(A).max() < 1e-12:
            return (H + H.T) / 2
    raise ValueError("linear feedback cannot stabilize the task at this equilibrium")


def _find_holding_torque(model: Model, state: FloatArray) -> FloatArray:
    """Solve `rates(state, torque) = 0` by Gauss-Newton iteration."""
    torque = np.transpose(get_action_scaling(model.task))[0]
    for _ in range(20):
        if np.abs(model.rates(state, torque)).max() < _EQUILIBRIUM_TOLERANCE:
            return torque
        _, B = model.linearize(state, torque)
        torque = torque - np.linalg.lstsq(B, model.step(state, torque) - state)[0]
    raise ValueError(
        f"no torque holds the state {state.tolist()} at rest: pass an equilibrium of the task"
    )


def _linearize_observation(
    task: Task, state: FloatArray, probes: FloatArray
) -> tuple[FloatArray, NDArray[np.int64]]:
    """Return `Regulator.jacobian` and `Regulator.angle_pairs`."""
    steps = 1e-6 * np.eye(len(state))
    above, below = (compute_observations(task, state + sign * steps) for sign in (1, -1))
    jacobian, angle_pairs = ((above - below).T / 2e-6).round(8), []
    entries = compute_observations(task, probes).T
    for index, angles in enumerate(probes.T):
        cosines, sines = (
            np.flatnonzero(np.isclose(entries, values).all(axis=1))
            for values in (np.cos(angles), np.sin(angles))
        )
        if cosines.size and sines.size:
            angle_pairs.append((cosines[0], sines[0]))
            jacobian[cosines[0], index], jacobian[sines[0], index] = 0.0, 1.0
    if np.linalg.matrix_rank(jacobian) < len(state):
        raise ValueError("linear feedback needs an observation that determines the whole state")
    return jacobian, np.array(angle_pairs, int).reshape(-1, 2)


def _find_rate_pairs(model: Model, probes: FloatArray, torque: FloatArray) -> NDArray[np.int64]:
    is_rate = (model.rates(probes, torque)[:, :, np.newaxis] == probes[:, np.newaxis]).all(axis=0)
    rotated = probes[0] + 2 * math.pi * np.eye(probes.shape[1])
    observation, *rotated_observations = compute_observations(model.task, [probes[0], *rotated])
    is_periodic: Any = np.isclose(rotated_observations, observation).all(axis=1)
    return np.array([(i, j, is_periodic[i]) for i, j in np.argwhere(is_rate)], np.int64).reshape(
        -1, 3
    )

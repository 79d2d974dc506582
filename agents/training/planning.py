"""Trajectory optimization from a task's initial state to an equilibrium.

The method is Gauss-Newton multiple shooting (Giftthaler et al., 2018), a variant of iterative LQR
whose initial trajectories need not obey the dynamics. Each iteration solves the linearized problem
by a Riccati recursion, for several random initial trajectories at once.
"""

from typing import NamedTuple

import numpy as np

from agents.policies.lqr import DEFAULT_ACTION_COST, Regulator
from swim_envs import Model
from swim_envs.arrays import FloatArray
from swim_envs.tasks.actuators import get_action_scaling

_START_COUNT, _ITERATION_COUNT = 32, 60
_POSITION_WEIGHT = 0.03  # Relative to the regulator's. A large one would shorten the motion.
_TERMINAL_WEIGHT = 3000.0  # s
_MAX_POSITION_CHANGE = 0.3  # In one iteration.
_MAX_ACTION = 0.8  # Beyond it, an action has an extra cost, which leaves room for feedback.
_SATURATION_WEIGHT = 100.0
_DEFECT_WEIGHT = 10.0  # For comparing trajectories that do not yet obey the dynamics.


class Plan(NamedTuple):
    """States of shape (..., steps + 1, n), and actions of shape (..., steps, m)."""

    states: FloatArray
    actions: FloatArray


def plan_trajectory(
    model: Model, regulator: Regulator, step_count: int, rng: np.random.Generator
) -> Plan:
    """Minimize the squared actions and rates, with the weights of the default regulator."""
    positions, rates, _ = regulator.rate_pairs.T
    unit_cost = regulator.jacobian.T @ regulator.jacobian
    Q = unit_cost * model.dt
    Q[positions, positions] *= _POSITION_WEIGHT
    center, half_range = np.transpose(get_action_scaling(model.task))
    states = _sample_paths(model.start, regulator.state, step_count, rng)
    states[..., rates] = np.gradient(states[..., positions], model.dt, axis=1)
    states[:, 0] = model.start
    actions = np.tile(regulator.action, (_START_COUNT, step_count, 1))

    def compute_defects() -> FloatArray:
        return model.step(states[:, :-1], center + half_range * actions) - states[:, 1:]

    def compute_action_costs() -> tuple[FloatArray, FloatArray]:
        """Return half the gradient and half the curvature of the cost of each action."""
        excess, weight = actions - actions.clip(-_MAX_ACTION, _MAX_ACTION), DEFAULT_ACTION_COST
        gradient = actions - regulator.action + _SATURATION_WEIGHT * excess
        curvature = 1 + _SATURATION_WEIGHT * (excess != 0)
        return weight * model.dt * gradient, weight * model.dt * curvature

    with np.errstate(all="ignore"):  # A start may diverge.
        for iteration in range(_ITERATION_COUNT):
            A, B = model.linearize(states[:, :-1], center + half_range * actions)
            errors = states - regulator.state
            state_costs = errors @ Q, Q + 3 * 0.85**iteration * model.dt * unit_cost  # Damped.
            terminal_cost = _TERMINAL_WEIGHT * unit_cost
            change = _solve_linearized_problem(
                A,
                B * half_range,
                compute_defects(),
                state_costs,
                compute_action_costs(),
                (errors[:, -1] @ terminal_cost, terminal_cost),
            )
            largest_change = np.abs(change.states[..., positions]).max(axis=(1, 2), initial=0.0)
            step_sizes = np.minimum(0.5, _MAX_POSITION_CHANGE / largest_change)[:, None, None]
            states, actions = (
                states + step_sizes * change.states,
                actions + step_sizes * change.actions,
            )

        errors = states - regulator.state
        costs = (errors @ Q * errors).sum(axis=(1, 2))
        costs += (compute_action_costs()[0] * (actions - regulator.action)).sum(axis=(1, 2))
        costs += _TERMINAL_WEIGHT * (errors[:, -1] @ unit_cost * errors[:, -1]).sum(axis=1)
        costs += _DEFECT_WEIGHT * np.abs(compute_defects()).sum(axis=(1, 2))
    if not np.isfinite(costs).any():
        raise ValueError("trajectory optimization diverged: omit plan_duration, or change it")
    return Plan(states[np.nanargmin(costs)], actions[np.nanargmin(costs)])


def _sample_paths(
    start: FloatArray, goal: FloatArray, step_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return smooth random paths from `start` to `goal`, of shape (starts, steps + 1, n)."""
    phases = np.linspace(0, np.pi, step_count + 1)[:, np.newaxis]
    harmonics = np.sin(phases * [1, 2, 3]) @ rng.normal(0, 0.8, (_START_COUNT, 3, len(start)))
    return goal + (start - goal) * (1 + np.cos(phases)) / 2 + harmonics


def _solve_linearized_problem(
    A: FloatArray,
    B: FloatArray,
    defects: FloatArray,
    state_costs: tuple[FloatArray, FloatArray],
    action_costs: tuple[FloatArray, FloatArray],
    terminal_cost: tuple[FloatArray, FloatArray],
) -> Plan:
    """Return the optimal changes. Each cost is half its gradient and half its curvature."""
    (q, Q), (r, R_diagonal), (p, P) = state_costs, action_costs, terminal_cost
    start_count, step_count, state_size, action_size = B.shape
    feedback_laws = []
    for t in reversed(range(step_count)):
        a, b, cost_gradient = A[:, t], B[:, t], p + np.matvec(P, defects[:, t])
        coupling = b.mT @ P @ a
        inverse = np.linalg.inv(R_diagonal[:, t, np.newaxis] * np.eye(action_size) + b.mT @ P @ b)
        gains = -inverse @ coupling
        offset = -np.matvec(inverse, r[:, t] + np.matvec(b.mT, cost_gradient))
        p = q[:, t] + np.matvec(a.mT, cost_gradient) + np.matvec(coupling.mT, offset)
        P = Q + a.mT @ P @ a + coupling.mT @ gains
        P = (P + P.mT) / 2
        feedback_laws.append((gains, offset))
    states, actions = [np.zeros((start_count, state_size))], []
    for t, (gains, offset) in enumerate(reversed(feedback_laws)):
        actions.append(offset + np.matvec(gains, states[-1]))
        states.append(
            np.matvec(A[:, t], states[-1]) + np.matvec(B[:, t], actions[-1]) + defects[:, t]
        )
    return Plan(np.stack(states, axis=1), np.stack(actions, axis=1))

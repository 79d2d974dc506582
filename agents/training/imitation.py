"""Initializes a policy by regression on a planned trajectory and its time-varying LQR."""

import math
from typing import NamedTuple

import numpy as np

from agents.policies import BlendedLQR, FittedPolicy
from agents.policies.lqr import (
    DEFAULT_ACTION_COST,
    compute_observations,
    solve_riccati,
)
from agents.rollouts.actor import Actor
from agents.training.planning import plan_trajectory
from swim_envs import Model, Task
from swim_envs.arrays import FloatArray
from swim_envs.tasks.actuators import get_action_scaling

MAX_IMITATION_SIZE = 1000  # Policy parameters. The regression takes time cubic in this number.
_PLAN_STEPS, _HOLD_STEPS = 200, 60  # About as many steps to the equilibrium, and at it.
_SAMPLES_PER_STEP = 8  # The first lies on the trajectory.
_NOMINAL_WEIGHT = 3.0  # Of the error of that sample.
_SAMPLE_COST = 0.01  # The typical cost-to-go of another sample's deviation, per dimension.
_SAMPLE_DEVIATION = 0.07  # The largest standard deviation of its observation.
_MAX_TIME_SHIFT = 0.05  # s
_ITERATION_COUNT, _WEIGHT_DECAY = 40, 3e-3


class Demonstrations(NamedTuple):
    """One row per sample."""

    observations: FloatArray
    actions: FloatArray
    weights: FloatArray


def plan_demonstrations(
    task: Task, policy: BlendedLQR, duration: float, rng: np.random.Generator
) -> Demonstrations:
    """Plan a trajectory to the equilibrium of `policy`, and label the states around it."""
    frame_skip = max(1, round(duration / _PLAN_STEPS / task.tick))
    model = Model.from_task(task.bind_parameters({"frame_skip": frame_skip}))
    regulator = policy.get_regulator()
    plan = plan_trajectory(model, regulator, math.ceil(duration / model.dt), rng)
    states = np.vstack([plan.states[:-1], np.tile(regulator.state, (_HOLD_STEPS, 1))])
    actions = np.vstack([plan.actions, np.tile(regulator.action, (_HOLD_STEPS, 1))])

    center, half_range = np.transpose(get_action_scaling(model.task))
    torques = center + half_range * actions
    (A, B), state_rates = model.linearize(states, torques), model.rates(states, torques)
    B, action_rates = B * half_range, np.gradient(actions, model.dt, axis=0)
    unit_cost = regulator.jacobian.T @ regulator.jacobian
    Q, R = unit_cost * model.dt, DEFAULT_ACTION_COST * model.dt * np.eye(len(center))
    P, samples, labels = solve_riccati(A[-1], B[-1], Q, R), [], []
    for t in reversed(range(len(states))):
        gains = -np.linalg.solve(R + B[t].T @ P @ B[t], B[t].T @ P @ A[t])
        P = Q + A[t].T @ P @ (A[t] + B[t] @ gains)
        P = (P + P.T) / 2
        covariance = np.linalg.inv(P / _SAMPLE_COST + unit_cost / _SAMPLE_DEVIATION**2)
        deviations = (
            rng.standard_normal((_SAMPLES_PER_STEP, len(P))) @ np.linalg.cholesky(covariance).T
        )
        deviations[0] = 0.0
        # The policy has no clock, so a deviation along the trajectory counts as a shift in time.
        cost_gradient = P @ state_rates[t]
        shift_curvature = state_rates[t] @ cost_gradient + _SAMPLE_COST / _MAX_TIME_SHIFT**2
        shifts = deviations @ cost_gradient / shift_curvature
        transverse = deviations - np.outer(shifts, state_rates[t])
        samples.append(states[t] + deviations)
        labels.append(actions[t] + np.outer(shifts, action_rates[t]) + transverse @ gains.T)
    weights = np.tile([_NOMINAL_WEIGHT] + [1.0] * (_SAMPLES_PER_STEP - 1), len(states))
    observations = compute_observations(model.task, np.vstack(samples))
    return Demonstrations(observations, np.vstack(labels).clip(-1, 1), weights[:, np.newaxis])


def fit_demonstrations(
    fitted_policy: FittedPolicy, demonstrations: Demonstrations, rng: np.random.Generator
) -> FloatArray:
    """Return parameters that minimize the squared error, by the Levenberg-Marquardt method."""
    observations, actions, weights = demonstrations
    actor, identity = Actor(fitted_policy, len(observations)), np.eye(fitted_policy.size)

    def compute_residuals(parameters: FloatArray) -> FloatArray:
        actor.reset(parameters)
        errors = weights * (actor.compute_outputs(observations) - actions)
        return np.append(errors, math.sqrt(_WEIGHT_DECAY) * parameters)

    assert fitted_policy.first_spread is not None
    parameters = fitted_policy.first_spread * rng.standard_normal(fitted_policy.size)
    residuals, damping = compute_residuals(parameters), 1.0
    for _ in range(_ITERATION_COUNT):
        J = (
            np.array([compute_residuals(parameters + 1e-6 * x) - residuals for x in identity])
            / 1e-6
        )
        curvature, gradient = J @ J.T, J @ residuals
        for _ in range(10):
            trial = parameters - np.linalg.solve(curvature + damping * identity, gradient)
            trial_residuals = compute_residuals(trial)
            if trial_residuals @ trial_residuals < residuals @ residuals:
                parameters, residuals, damping = trial, trial_residuals, damping / 3
                break
            damping *= 4
    return parameters

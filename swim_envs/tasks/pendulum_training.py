"""The training defaults of the double pendulum. docs/robustness.md describes them."""

from dataclasses import replace
from typing import Any

import numpy as np

from swim_envs.arrays import FloatArray
from swim_envs.tasks.task import MAX_DELAY
from swim_envs.tasks.training import Phase, TrainingDefaults, Variant, make_relative_range

_RECOVERY_NOISE = 5.0  # rad and rad/s

# For a `BlendedLQR`. Small steps keep its swing-up, and the covariance matrix must quickly find the
# directions in which larger ones are harmless.
BLENDED_LQR_PHASE = Phase(
    episodes=1,
    episodes_per_candidate=1,
    sigma=0.04,
    max_sigma=0.5,
    parents=0.5,
    covariance_rate=3.0,
)


def make_pendulum_defaults(task: Any, has_builtin_reward: bool) -> TrainingDefaults:
    """Return the defaults of a `DoublePendulum`. The fitness transforms need its own reward."""
    if has_builtin_reward and any(task.max_torque) and not all(task.max_torque):
        return _make_single_motor_defaults(task)
    extra_damping = 0.3 * task.bind_parameters({}).dynamics.inertia2  # 0.1 N m s by default.
    ranges = {
        "masses": make_relative_range(0.1, task.masses),
        "lengths": make_relative_range(0.05, task.lengths),
        "damping": (task.damping, [damping + extra_damping for damping in task.damping]),
        "action_delay": (task.action_delay, min(task.action_delay + 2, MAX_DELAY)),
    }
    randomization = {"randomize": ranges, "reset_noise": 0.1, "observation_noise": (0.005, 0.05)}
    defaults = TrainingDefaults(
        policy="mlp",
        budget=3_700_000,
        randomization=randomization,
        start_count=4,
        exploration=Phase(episodes=150_000, episodes_per_candidate=4),
        finetuning=Phase(episodes=1_200_000, episodes_per_candidate=16, horizon_factor=1.5),
        population_size=64,
        nominal_policy="net",
        nominal_budget=2_000_000,
    )
    if not has_builtin_reward or task.reward_form != "cost":
        return defaults

    # Without a velocity penalty, most stages end with link 1 upright and link 2 rotating.
    penalized = randomization | {"rate_cost_weight": 0.01, "smoothness_cost_weight": 1.0}
    variants = [Variant(penalized)]
    if not task.reset_noise:
        recovery = {  # The range of `cost_start` keeps the policy from relying on the clock.
            "reset_noise": min(_RECOVERY_NOISE, task.get_min_speed_limit()),
            "randomize": ranges | {"cost_start": (0.2 * task.cost_start, task.cost_start)},
        }
        variants.append(Variant(penalized | recovery))
    return replace(
        defaults,
        exploration=replace(defaults.exploration, variants=variants, utility=_compute_log_utility),
        finetuning=replace(defaults.finetuning, variants=variants, utility=_compute_final_utility),
        is_solved=_is_balanced,
        max_recovered_cost=20.0 if len(variants) > 1 else None,  # The penalties cost about 1.
        nominal_target=-0.005,
    )


def _make_single_motor_defaults(task: Any) -> TrainingDefaults:
    """Train a `BlendedLQR` on the dense reward with small disturbances."""
    randomization = {
        "randomize": {"masses": make_relative_range(0.03, task.masses)},
        "reset_noise": 0.1,
    }
    time_constant = task.bind_parameters({}).dynamics.compute_time_constant()
    overrides = {"reward_form": "dense", "cost_start": 8 * time_constant}
    variants = [
        Variant(randomization, 5, duration=21 * time_constant, overrides=overrides),
        Variant(
            randomization,
            1,
            duration=21 * time_constant,
            overrides=overrides | {"reset_noise": 3.0},
        ),
    ]
    phase = replace(
        BLENDED_LQR_PHASE, episodes=300_000, episodes_per_candidate=6, variants=variants
    )
    return TrainingDefaults(
        policy="blended-lqr",
        randomization=randomization,
        exploration=replace(phase, sigma=0.2),
        finetuning=replace(phase, episodes=2_000_000, episodes_per_candidate=18),
        population_size=128,
        budget=12_000_000,  # Three rounds.
        is_solved=lambda returns: bool(np.mean(returns > -1) >= 0.99),
        nominal_policy="net",
        nominal_budget=2_000_000,
        nominal_target=-0.005,
    )


def _compute_log_utility(returns: FloatArray, penalties: Any) -> FloatArray:
    """Return the negative logarithm of the cost, so that one fall does not dominate the mean."""
    return -np.log(0.1 - returns)


def _compute_final_utility(returns: FloatArray, penalties: Any) -> FloatArray:
    """Return a log utility with the smoothness penalty outside the logarithm.

    Inside the logarithm, the penalty would mask the last improvements of a small cost. This form
    does not suit exploration, where it would make hanging at rest the best policy.
    """
    return -np.log(0.05 - (returns + penalties)) - penalties


def _is_balanced(returns: FloatArray) -> bool:
    """Return whether 99.8% of the episodes succeed, and the median one has a negligible cost."""
    return bool(np.mean(returns > -1) >= 0.998 and np.median(returns) > -0.003)

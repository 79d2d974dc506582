"""The training defaults of the acrobot and the pendubot. docs/underactuated.md describes them."""

from dataclasses import replace
from typing import Any

import numpy as np

from swim_envs.tasks.pendulum_training import BLENDED_LQR_PHASE
from swim_envs.tasks.task import MAX_DELAY
from swim_envs.tasks.training import Phase, TrainingDefaults, Variant, make_relative_range

_TIME_CONSTANT = 0.212  # Of the default robot (s). All durations scale with it.
_TRAINING_STEP = 0.01  # s
_EPISODES_PER_CANDIDATE = 16
_PERFORMANCE_IMPORTANCE = 2.4  # On the scale of the importances in `_list_disturbances`.

# The slope of the benchmark's performance penalty in each metric at a good swing-up, per second.
_PENALTY_SLOPES = {
    "time_cost_weight": 0.153,
    "power_cost_weight": 0.044,
    "torque_cost_weight": 0.143,
    "rate_cost_weight": 0.0055,
}
_SMOOTHNESS_SLOPE = 0.32  # Per squared change of torque in 2 ms.
_PENALTY_SCALE = 0.3  # With a larger one, hanging at rest would beat swinging up.


def make_underactuated_defaults(task: Any) -> TrainingDefaults:
    """Return the defaults of an `UnderactuatedPendulum`."""
    task = task.bind_parameters({})
    max_delay = min(task.action_delay + round(0.02 / task.tick), MAX_DELAY)
    ranges = {
        "masses": make_relative_range(0.1, task.masses),
        "action_delay": (task.action_delay, max_delay),
    }
    noise = {"reset_noise": 0.1, "observation_noise": (0.0, 0.1), "action_noise": 0.05}

    def make_phase(episodes: int, sigma: float, severity: float, nominal_step: float) -> Phase:
        variants = [
            _make_performance_variant(task, nominal_step),
            *_list_disturbances(task, severity),
        ]
        return replace(
            BLENDED_LQR_PHASE,
            episodes=episodes,
            sigma=sigma,
            episodes_per_candidate=_EPISODES_PER_CANDIDATE,
            variants=variants,
        )

    return TrainingDefaults(
        policy="blended-lqr",
        policy_options={"rate_mix": 0.0 if task.observation_noise[0] else 1.0},
        randomization={"randomize": ranges, **noise},
        start_count=3,
        exploration=make_phase(1_200_000, 0.01, 0.5, _TRAINING_STEP),
        finetuning=make_phase(10_000_000, 0.02, 1.0, 0.004),
        population_size=256,
        plan_duration=2.0 * _get_time_scale(task),
        nominal_policy="blended-lqr",
        nominal_budget=100_000,
    )


def _get_time_scale(task: Any) -> float:
    return round(task.dynamics.compute_time_constant() / _TIME_CONSTANT, 2)


def _choose_tick(task: Any, step: float) -> float:
    """Return the tick for a control period near `step`, unless a parameter counts in ticks."""
    has_delay = task.action_delay or "action_delay" in (task.randomize or {})
    if has_delay or task.has_actuator_lag or task.has_step_noise or task.smoothness_cost_weight:
        return task.tick
    return max(task.tick, step * min(1.0, _get_time_scale(task)) / task.frame_skip)


def _make_variant(
    task: Any, tick: float, times: tuple[float, float], share: int, importance: float, **kwargs: Any
) -> Variant:
    """Return a variant whose dense reward counts between `times`, and weighs `importance`."""
    start, end = (time * _get_time_scale(task) for time in times)
    defaults = {"substeps": task.substeps, "max_speed": 40.0}
    weight = 2 * importance * _EPISODES_PER_CANDIDATE / share / (end - start)
    return Variant(defaults | kwargs, share, weight, end, {"tick": tick, "cost_start": start})


def _make_performance_variant(task: Any, step: float) -> Variant:
    """Return the undisturbed episode, whose costs are the linearized performance penalty."""
    tick = _choose_tick(task, step)
    costs = {name: _PENALTY_SCALE * slope for name, slope in _PENALTY_SLOPES.items()}
    smoothness_slope = _SMOOTHNESS_SLOPE * task.max_torque**2 / (tick * task.frame_skip)
    costs["smoothness_cost_weight"] = _PENALTY_SCALE * smoothness_slope
    return _make_variant(task, tick, (1.4, 3.0), 1, _PERFORMANCE_IMPORTANCE, **costs)


def _list_disturbances(task: Any, severity: float) -> list[Variant]:
    """Return one variant per kind of disturbance. A `severity` of 1 is about the benchmark's."""
    tick = _choose_tick(task, _TRAINING_STEP)

    def make_variant(share: int, importance: float, **kwargs: Any) -> Variant:
        kwargs = {"reset_noise": 0.01} | kwargs
        return _make_variant(task, tick, (1.5, 4.0), share, importance, **kwargs)

    def make_range(name: str, *radii: float) -> dict[str, Any]:
        nominal, radius = np.array(getattr(task, name)), severity * np.array(radii)
        return {name: ((nominal - radius).tolist(), (nominal + radius).tolist())}

    fractions = {"masses": (0.25, 0.15), "centers": (0.1, 0.12), "inertias": (0.6, 0.95)}
    mass_ranges = {
        name: make_relative_range(severity * np.array(fraction), getattr(task, name))
        for name, fraction in fractions.items()
    }
    delays = [min(round(severity * seconds / tick), MAX_DELAY) for seconds in (0.01, 0.03)]
    noise_scale = severity * (0.002 / tick) ** 0.5  # Keeps the benchmark's spectral density.
    recovery = make_variant(6, 1.0, max_speed=60.0)  # It starts anywhere, as after a pulse.
    return [
        make_variant(3, 0.5, randomize=mass_ranges),
        make_variant(1, 0.15, randomize=make_range("damping", 0.1, 0.01)),
        make_variant(1, 0.15, randomize=make_range("damping", 0.01, 0.1)),
        make_variant(
            1, 0.3, randomize=make_range("friction", 0.25, 0.25), substeps=2 * task.substeps
        ),
        make_variant(2, 0.6, randomize={"action_delay": delays}),
        make_variant(
            1, 0.3, observation_noise=(0.0, 0.5 * noise_scale), action_noise=0.18 * noise_scale
        ),
        recovery._replace(overrides={**recovery.overrides, "reset_noise": 10 * severity}),
    ]

"""The benchmark's performance and robustness scores."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from agents import tables
from agents.environments import SingleEnv, iterate_wrappers
from agents.playback import adapters
from agents.playback.adapters import PlaybackPolicy
from agents.realaigym.robot import (
    NOMINAL_TASK,
    TICK,
    TICK_COUNT,
    Conditions,
    Trajectories,
    simulate_episodes,
)
from agents.rollouts import Environment
from agents.storage import files
from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.tasks.equations import call_equation
from swim_envs.tasks.underactuated import GOAL_HEIGHT, UnderactuatedPendulum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INTERFACE_PARAMETERS = "tick", "frame_skip", "max_torque", "observation"
_METRIC_SCALES = {
    "time": 20.0,
    "energy": 60.0,
    "torque_cost": 20.0,
    "smoothness": 0.1,
    "velocity_cost": 400.0,
}
_MODEL_RANGES = {
    **{
        name: (0.75 * value, 1.25 * value)
        for name, value in zip(Conditions._fields[:5], Conditions(), strict=False)
    },
    "Ir": (0.0, 1e-4),
    **dict.fromkeys(["b1", "b2"], (-0.1, 0.1)),
    **dict.fromkeys(["cf1", "cf2"], (-0.2, 0.2)),
}
_OTHER_RANGES = {
    "rate_noise": (0.0, 0.5),
    "torque_noise": (0.0, 1.1),
    "response": (0.1, 2.0),
    "delay": (0.0, 0.04),
}
_LEVELS = {
    **{name: np.linspace(a, b, 21) for name, (a, b) in (_MODEL_RANGES | _OTHER_RANGES).items()},
    "pulses": np.arange(1.0, 51.0),
}
_REPETITIONS = {"rate_noise": 10, "torque_noise": 10}  # A level passes if most of them succeed.
_MAX_FINAL_ANGLE, _MAX_FINAL_RATE = 0.35, 1.0  # rad and rad/s


@dataclass(frozen=True, eq=False, repr=False)
class RealAIGymScore:
    """The result of `score_realaigym`. Printing it gives a table.

    Attributes:
        robot: "acrobot" or "pendubot".
        metrics: The nominal episode's "time" (s), "energy" (J), "torque_cost" (N^2 m^2 s),
            "smoothness" (N m) and "velocity_cost" (rad^2/s).
        levels: The tested values of each varied quantity. For "pulses", they number the episodes.
        outcomes: Whether each of `levels` passed.
        states: The nominal episode's states, of shape (5001, 4).
        torques: Its commanded torques (N m), of shape (5000,).
    """

    robot: str
    metrics: dict[str, float]
    levels: dict[str, FloatArray]
    outcomes: dict[str, np.ndarray]
    states: FloatArray
    torques: FloatArray

    @property
    def penalties(self) -> dict[str, float]:
        """The amount that each metric subtracts from a performance of 1."""
        return {
            name: math.tanh(math.pi * self.metrics[name] / scale) / len(_METRIC_SCALES)
            for name, scale in _METRIC_SCALES.items()
        }

    @property
    def performance(self) -> float:
        """The performance score, from 0 to 1. It is 0 unless the tip ends above the goal line."""
        has_swung_up = self.metrics["time"] < TICK * (TICK_COUNT - 0.5)
        return 1 - sum(self.penalties.values()) if has_swung_up else 0.0

    @property
    def success_rates(self) -> dict[str, float]:
        """The fraction that passed in each of the six groups."""
        groups = {"model": [self.outcomes[name] for name in _MODEL_RANGES]}
        groups |= {name: [x] for name, x in self.outcomes.items() if name not in _MODEL_RANGES}
        return {name: float(np.mean(outcomes)) for name, outcomes in groups.items()}

    @property
    def robustness(self) -> float:
        """The robustness score: the mean of `success_rates`."""
        return float(np.mean(list(self.success_rates.values())))

    def plot(self) -> "Figure":
        """Plot the nominal episode and the parts of both scores on a new pyplot figure."""
        from agents import plots

        return plots.create_figure(plots.realaigym, self)

    def save(self, path: files.PathLike) -> None:
        """Write both scores and their parts to a CSV file."""
        rows = [("performance", self.performance), *self.metrics.items()]
        rows += [("robustness", self.robustness), *self.success_rates.items()]
        files.write_csv(path, ("quantity", "value"), rows)

    def _build_table(self) -> tables.Rows:
        rates = self.success_rates
        return [
            [self.robot, "value", "score"],
            ["performance", "", f"{self.performance:.3f}"],
            *([f"  {n}", f"{x:.4g}", f"{-self.penalties[n]:.3f}"] for n, x in self.metrics.items()),
            ["robustness", "", f"{self.robustness:.3f}"],
            *([f"  {n}", f"{x:.0%}", f"{x / len(rates):+.3f}"] for n, x in rates.items()),
        ]

    def __repr__(self) -> str:
        return tables.format_text_table(self._build_table())

    def _repr_html_(self) -> str:
        return tables.format_html_table(self._build_table())


def score_realaigym(
    policy: PlaybackPolicy,
    env: Environment | SingleEnv | None = None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> RealAIGymScore:
    """Score a policy on the 2024 RealAIGym simulation benchmark, in 722 episodes of 10 s.

    The physics are always the benchmark's. `env` gives the driven joint, and the policy's
    observation, torque scale and control period.

    Args:
        policy: A `Controller`, a function of the observation, or a model with `predict`.
        env: The acrobot or the pendubot, as for `play`. A `Controller` has a default.
        env_kwargs: Any of `tick`, `frame_skip`, `max_torque` and `observation`.
        seed: Seeds the noise and the pulses.

    Returns:
        Both scores and their parts.

    Raises:
        ValueError: If `env` is another environment, has wrappers, or has a step that is not a
            multiple of 2 ms.
    """
    env_kwargs = validation.validate_mapping("env_kwargs", env_kwargs)
    validation.reject_unknown_names(
        "parameter for the benchmark", env_kwargs, _INTERFACE_PARAMETERS
    )
    rng = np.random.default_rng(validation.validate_seed(seed))
    if not isinstance(env, gym.Env):
        with adapters.make_env_factory(policy, env, env_kwargs)(None) as instance:
            return _score_in_env(policy, instance, rng)
    if env_kwargs:
        raise ValueError("env_kwargs cannot be applied to an environment instance")
    return _score_in_env(policy, env, rng)


def _score_in_env(policy: PlaybackPolicy, env: Any, rng: np.random.Generator) -> RealAIGymScore:
    task = _get_robot_task(env)
    episodes = [
        Conditions(**{name: level})
        for name, levels in _LEVELS.items()
        for level in levels.repeat(_REPETITIONS.get(name, 1))
    ]
    final_states, states, torques = _run_policy(policy, env, episodes, rng)
    return RealAIGymScore(
        "acrobot" if task.driven_joint else "pendubot",
        _compute_metrics(states, torques, task.driven_joint),
        _LEVELS,
        _classify_outcomes(final_states),
        states,
        torques,
    )


def _get_robot_task(env: SingleEnv) -> UnderactuatedPendulum:
    task = getattr(env.unwrapped, "task", None)
    if not isinstance(task, UnderactuatedPendulum):
        raise ValueError(
            "the benchmark requires AcrobotSwingUp-v0 or PendubotSwingUp-v0, not "
            f"{env.spec.id if env.spec else env}"
        )
    for wrapper in iterate_wrappers(env):
        is_transparent = isinstance(wrapper, TimeLimit | OrderEnforcing | PassiveEnvChecker)
        if wrapper is not env.unwrapped and not is_transparent:
            raise ValueError(
                f"the benchmark cannot apply the wrapper {type(wrapper).__name__}: pass the "
                "environment without it, and transform observations or actions in the policy"
            )
    if not math.isclose(task.dt / TICK, round(task.dt / TICK)):
        raise ValueError(f"tick x frame_skip must be a multiple of {TICK} s, not {task.dt:g} s")
    return task


def _run_policy(
    policy: PlaybackPolicy, env: SingleEnv, episodes: Sequence[Conditions], rng: np.random.Generator
) -> Trajectories:
    """Run all episodes in lockstep, unless the policy has a state that they would share."""
    task, nominal_index = _get_robot_task(env), episodes.index(Conditions())
    ticks_per_step = round(task.dt / TICK)

    def simulate(batch: Sequence[Conditions], recorded_index: int = 0) -> Trajectories:
        select_actions = adapters.make_batch_action_function(policy, env, len(batch))
        commands = np.zeros(len(batch))

        def compute_commands(states: FloatArray, tick: int) -> FloatArray:
            if tick % ticks_per_step == 0:
                entries = call_equation(task, "observe", tuple(states.T), tick * TICK)
                observations = np.stack(np.broadcast_arrays(*entries), 1, dtype=np.float32)
                actions = np.asarray(select_actions(observations))
                actions = validation.validate_finite_array("actions", actions, (len(batch), 1))
                commands[:] = actions[:, 0].astype(np.float32).clip(-1, 1)
                commands[:] *= task.max_torque
            return commands

        return simulate_episodes(batch, recorded_index, task.driven_joint, compute_commands, rng)

    if adapters.supports_batches(policy):
        return simulate(episodes, nominal_index)
    isolated, result = simulate([Conditions()]), simulate(episodes, nominal_index)
    if np.array_equal(isolated.commands, result.commands):
        return result
    warnings.warn(
        "The policy is random or has a state that cannot be copied, so the episodes run one after "
        "another, which takes minutes.",
        stacklevel=4,
    )
    final_states = np.vstack([simulate([conditions]).final_states for conditions in episodes])
    return isolated._replace(final_states=final_states)


def _compute_metrics(states: FloatArray, torques: FloatArray, joint: int) -> dict[str, float]:
    is_low = ~(NOMINAL_TASK.compute_height(list(states.T)) > GOAL_HEIGHT)
    metrics = {
        "time": TICK * (np.flatnonzero(is_low)[-1] + 1),
        "energy": np.abs(np.diff(states[:, joint]) * torques).sum(),
        "torque_cost": TICK * (torques**2).sum(),
        "smoothness": np.diff(torques).std(),
        "velocity_cost": TICK * (states[:-1, 2:] ** 2).sum(),
    }
    return {name: float(value) for name, value in metrics.items()}


def _classify_outcomes(final_states: FloatArray) -> dict[str, np.ndarray]:
    with np.errstate(invalid="ignore"):
        angles = (final_states[:, :2] + np.pi) % (2 * np.pi) - np.pi
    is_success = (np.abs(angles) < _MAX_FINAL_ANGLE).all(axis=1)
    is_success &= (np.abs(final_states[:, 2:]) < _MAX_FINAL_RATE).all(axis=1)
    counts = [len(levels) * _REPETITIONS.get(name, 1) for name, levels in _LEVELS.items()]
    parts = np.split(is_success, np.cumsum(counts)[:-1])
    return {
        name: part.reshape(len(levels), -1).mean(axis=1) > 0.5
        for (name, levels), part in zip(_LEVELS.items(), parts, strict=True)
    }

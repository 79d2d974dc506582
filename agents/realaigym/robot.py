"""The benchmark's robot and disturbances, simulated for many episodes at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from swim_envs import Model, Task
from swim_envs.arrays import FloatArray
from swim_envs.maths import Real, atan
from swim_envs.physics.double_pendulum import PendulumDynamics
from swim_envs.tasks import Acrobot
from swim_envs.tasks.task import Reals

NOMINAL_TASK = Acrobot()
TICK, TICK_COUNT, MAX_TORQUE = NOMINAL_TASK.tick, 5000, NOMINAL_TASK.max_torque

_MASSES, _CENTERS, _INERTIAS = NOMINAL_TASK.masses, NOMINAL_TASK.centers, NOMINAL_TASK.inertias
_MAX_MEASUREMENT = 1e6  # Negative damping can diverge, and the policy must not receive NaN.
_PULSES_PER_JOINT = 3


class Conditions(NamedTuple):
    """What the benchmark varies between episodes. The first ten fields are the model's."""

    m1r1: float = _MASSES[0] * _CENTERS[0]  # Mass times center of mass (kg m).
    m2r2: float = _MASSES[1] * _CENTERS[1]
    m2: float = _MASSES[1]
    I1: float = _INERTIAS[0] + _MASSES[0] * _CENTERS[0] ** 2  # About the joint (kg m^2).
    I2: float = _INERTIAS[1] + _MASSES[1] * _CENTERS[1] ** 2
    Ir: float = 0.0  # Of each rotor (kg m^2).
    b1: float = 0.0  # Viscous friction (N m s).
    b2: float = 0.0
    cf1: float = 0.0  # Coulomb friction (N m).
    cf2: float = 0.0
    rate_noise: float = 0.0  # Standard deviation (rad/s).
    torque_noise: float = 0.0  # Standard deviation (N m).
    response: float = 1.0  # As `Task.actuator_response`.
    delay: float = 0.0  # Of the measurement (s).
    pulses: float = 0.0  # Nonzero adds random pulses of torque.


_MODEL_PARAMETER_COUNT = Conditions._fields.index("rate_noise")


class Trajectories(NamedTuple):
    """The result of `simulate_episodes`."""

    final_states: FloatArray  # Of all episodes (episodes, 4).
    states: FloatArray  # Of the recorded episode (ticks + 1, 4).
    commands: FloatArray  # Its commanded torques (ticks,).


@dataclass(frozen=True, kw_only=True)
class _BenchmarkRobot(Task):
    """The state ends with the constant model parameters, so that each episode has its own."""

    tick = TICK
    start = (*NOMINAL_TASK.start, *Conditions()[:_MODEL_PARAMETER_COUNT])
    max_torque = (MAX_TORQUE, MAX_TORQUE)

    def rates(self, state: Reals, torque: Reals) -> Reals:
        model = Conditions(*state[4:])
        mass1 = _MASSES[0]  # It cancels, as in the other lumped parameters.
        masses, centers = (mass1, model.m2), (model.m1r1 / mass1, model.m2r2 / model.m2)
        inertias = model.I1 - model.m1r1 * centers[0], model.I2 - model.m2r2 * centers[1]
        dynamics = PendulumDynamics.from_links(
            masses,
            NOMINAL_TASK.lengths[0],
            centers,
            inertias,
            NOMINAL_TASK.gravity,
            model.Ir,
            NOMINAL_TASK.gear_ratio,
        )
        joints = zip(torque, state[2:4], (model.b1, model.b2), (model.cf1, model.cf2), strict=True)
        net_torque = [tau - b * omega - cf * atan(100 * omega) for tau, omega, b, cf in joints]
        return *dynamics.compute_derivative(state[:4], net_torque), *[0.0] * len(state[4:])

    def reward(self, state: Reals, torque: Reals, time: Real) -> Real:
        return 0.0


def simulate_episodes(
    episodes: Sequence[Conditions],
    recorded_index: int,
    driven_joint: int,
    compute_commands: Callable[[FloatArray, int], FloatArray],
    rng: np.random.Generator,
) -> Trajectories:
    """Simulate one episode for each of `episodes`, in lockstep.

    Args:
        episodes: The conditions of each episode.
        recorded_index: The episode whose trajectory is returned.
        driven_joint: The index of the joint with the motor.
        compute_commands: Maps the measured states (episodes, 4) and the tick to torques (N m).
        rng: The source of the noise and the pulses.
    """
    table, rows = np.array(episodes), np.arange(len(episodes))
    conditions, model = Conditions(*table.T), Model.from_task(_BenchmarkRobot())
    pulse_rows = np.flatnonzero(conditions.pulses)
    pulses = np.reshape([_sample_pulses(rng) for _ in pulse_rows], (-1, TICK_COUNT, 2))
    delays = np.rint(conditions.delay / TICK).astype(int)
    states = np.tile(model.start, (len(rows), 1))
    states[:, 4:] = table[:, :_MODEL_PARAMETER_COUNT]
    history = np.tile(states[:, :4], (delays.max() + 1, 1, 1))  # A ring buffer.
    recorded_states, recorded_commands = [states[recorded_index, :4].copy()], []
    applied = np.zeros(len(rows))

    for tick in range(TICK_COUNT):
        history[tick % len(history)] = states[:, :4]
        measured = history[(tick - delays) % len(history), rows]
        measured[:, 2:] += (conditions.rate_noise * rng.standard_normal((len(rows), 2)).T).T
        measured = np.fmax(np.fmin(measured, _MAX_MEASUREMENT), -_MAX_MEASUREMENT)
        commands = compute_commands(measured, tick).clip(-MAX_TORQUE, MAX_TORQUE)
        applied = applied + conditions.response * (commands - applied)
        applied += conditions.torque_noise * rng.standard_normal(len(rows))
        applied = applied.clip(-MAX_TORQUE, MAX_TORQUE)
        torques = np.zeros((len(rows), 2))
        torques[:, driven_joint] = applied
        torques[pulse_rows] += pulses[:, tick]
        states = model.step(states, torques)
        recorded_states.append(states[recorded_index, :4].copy())
        recorded_commands.append(commands[recorded_index])
    return Trajectories(states[:, :4], np.array(recorded_states), np.array(recorded_commands))


def _sample_pulses(rng: np.random.Generator) -> FloatArray:
    """Return Gaussian pulses of 0.5 to 5 N m, 1 to 1.5 s apart, of shape (ticks, joints)."""
    count = 2 * _PULSES_PER_JOINT
    centers = rng.permutation(np.cumsum(1 + 0.5 * rng.random(count)))
    amplitudes, widths = rng.uniform(-4.5, 4.5, count), rng.uniform(0.05, 0.1, count)
    times = TICK * np.arange(TICK_COUNT)[:, np.newaxis]
    shapes = np.exp(-0.5 * ((times - centers) / widths) ** 2)
    pulses = (amplitudes + 0.5 * np.sign(amplitudes)) * shapes
    return pulses.reshape(TICK_COUNT, 2, _PULSES_PER_JOINT).sum(axis=2)

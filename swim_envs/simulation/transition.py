"""One environment step as pure functions, shared by the compiled kernels and JAX.

Each `task` here is a bound task (`Task.bind_parameters`): its parameters hold the values of the
individual simulations.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np

from swim_envs.arrays import map_tree
from swim_envs.compiler.cache import is_builtin
from swim_envs.compiler.elementary import CosSinPairs, cache_cos_sin, reduce_angle, rotate_cos_sin
from swim_envs.compiler.precision import FLOAT64
from swim_envs.compiler.tracer import (
    get_precision,
    is_tracing,
    is_user_code,
    loop,
    prevent_fma,
    set_context,
)
from swim_envs.maths import Real, clip, cos_sin, minimum, round32, where
from swim_envs.tasks.actuators import compute_torques
from swim_envs.tasks.equations import call_equation, process_noise
from swim_envs.tasks.task import MAX_STATE, Reals, Task

type Loop = Callable[[Any, Callable[[Any, Any], Any], Any], Any]  # The signature of `maths.loop`.
type ExternalTorque = Callable[[Any], Reals]  # Takes the index of a tick within its step.

# The streams of `maths.normal` lie between the last two.
OBSERVATION_STREAM, ACTION_STREAM, PUSH_STREAM = 0, 1, 3584

# With more cached angles, four unrolled copies of the equations take too long to compile.
_MAX_UNROLLED_ANGLES = 8


class NoiseSampler(Protocol):
    def __call__(self, ticks: Real, stream: int, count: int, is_uniform: bool = False) -> Reals:
        """Return samples from N(0, 1), or from [0, 1), as a pure function of the arguments."""


class Push(NamedTuple):
    """The latest random pulse of external torque."""

    torque: Reals  # N m
    remaining_ticks: Real


class SimulationState(NamedTuple):
    """Everything that a simulation carries from one step to the next."""

    state: Reals
    ticks: Real  # Elapsed ticks.
    previous_action: Reals = ()  # Empty without a smoothness penalty.
    delay_queue: tuple[Reals, ...] = ()  # The actions of the last ticks, newest first.
    applied_action: Reals = ()  # Empty for an ideal actuator.
    push: Push | None = None
    cos_sin: CosSinPairs = ()  # Of `Task.get_cached_angles`; only in compiled code.


class StepResult(NamedTuple):
    """The reward and the termination flag of a tick or a step."""

    reward: Real
    reward_terms: dict[str, Real]
    terminated: Any  # None if the task cannot terminate.


def compute_time(task: Task, ticks: Real) -> Real:
    """Return the time (s). The rounding error of `tick` must not shift an event by a tick."""
    if get_precision() is FLOAT64 or not isinstance(task.tick, float):
        return ticks * task.tick
    rounded_tick = get_precision().round_value(task.tick)
    return ticks * rounded_tick + ticks * (task.tick - rounded_tick)


def compute_cos_sin(task: Task, state: Reals) -> CosSinPairs:
    return tuple(map(cos_sin, task.get_cached_angles(state))) if is_tracing() else ()


def restore_cos_sin(task: Task, state: Reals, pairs: CosSinPairs) -> None:
    """Let the equations reuse `pairs` for the cached angles of `state`."""
    if pairs:
        cache_cos_sin(task.get_cached_angles(state), pairs)


def integrate_rk4(
    task: Task, state: Reals, pairs: CosSinPairs, torque: Reals, loop: Loop = loop
) -> Reals:
    """Take one classical Runge-Kutta step. Each stage rotates the previous stage's `pairs`."""
    assert task.substeps is not None
    h = task.tick / task.substeps

    def run_stage(_: Any, carry: Any) -> Any:
        ((weight, offset), *tableau), point, pairs, weighted_sum = carry
        restore_cos_sin(task, point, pairs)
        derivative = call_equation(task, "rates", point, torque)
        weighted_sum = [weight * k + s for k, s in zip(derivative, weighted_sum, strict=True)]
        next_point = [offset * k + x for k, x in zip(derivative, state, strict=True)]
        if pairs:
            angles = task.get_cached_angles(point), task.get_cached_angles(next_point)
            pairs = rotate_cos_sin(pairs, *angles)
        return (*tableau, (weight, offset)), next_point, pairs, weighted_sum

    carry = ((1.0, h / 2), (2.0, h / 2), (2.0, h), (1.0, h)), state, pairs, [0.0] * len(state)
    if len(pairs) > _MAX_UNROLLED_ANGLES or not is_tracing():  # XLA is faster with a loop.
        carry = loop(4, run_stage, carry)
    else:
        for stage in range(4):
            carry = run_stage(stage, carry)
    next_state = [h / 6 * k + x for k, x in zip(carry[3], state, strict=True)]
    if is_builtin(type(task)):  # A subclass may add terms that are not periodic.
        for index in task.periodic_entries:
            next_state[index] = reduce_angle(next_state[index])
    return tuple(call_equation(task, "limited", next_state))


def simulate_tick(
    task: Task, sim_state: SimulationState, torque: Reals, push_torque: Reals, loop: Loop = loop
) -> tuple[SimulationState, StepResult]:
    """Integrate one tick under the actuators' `torque`, plus an external `push_torque` if any."""
    net_torque = _add_torques(call_equation(task, "compute_joint_torques", torque), push_torque)

    def run_substep(_: Any, carry: tuple[Reals, CosSinPairs]) -> tuple[Reals, CosSinPairs]:
        state = map_tree(prevent_fma, integrate_rk4(task, *carry, net_torque, loop))
        return state, compute_cos_sin(task, state) if carry[1] else ()

    state, pairs = loop(task.substeps, run_substep, (sim_state.state, sim_state.cos_sin))
    restore_cos_sin(task, state, pairs)
    next_sim_state = sim_state._replace(state=state, cos_sin=pairs, ticks=sim_state.ticks + 1)
    time = compute_time(task, next_sim_state.ticks)
    terms = map_tree(prevent_fma, call_equation(task, "reward", state, torque, time))
    reward, terms = (sum(terms.values()), terms) if isinstance(terms, dict) else (terms, {})
    terminated = call_equation(task, "terminated", state) if task.can_terminate else None
    return next_sim_state, StepResult(reward, terms, terminated)


def simulate_ticks(
    task: Task,
    sim_state: SimulationState,
    actuate: Callable[[Any, SimulationState], tuple[SimulationState, Reals, Reals]],
    sample_noise: NoiseSampler | None,
    zero_result: StepResult,
    loop: Loop = loop,
) -> tuple[SimulationState, StepResult]:
    """Run `frame_skip` ticks, or those up to termination. `actuate` gives each tick's torques."""

    def run_tick(index: Any, carry: tuple[SimulationState, StepResult]) -> Any:
        sim_state, total = carry
        with _provide_process_noise(sample_noise, sim_state):
            next_sim_state, result = simulate_tick(task, *actuate(index, sim_state), loop)
        sums = map_tree(lambda a, b: a + b, total[:2], result[:2])
        if total.terminated is None or task.frame_skip == 1:
            return next_sim_state, StepResult(sums[0], sums[1], result.terminated)
        next_sim_state, reward, terms = select_tree(
            total.terminated, (sim_state, *total[:2]), (next_sim_state, *sums)
        )
        return next_sim_state, StepResult(reward, terms, total.terminated | result.terminated)

    return loop(task.frame_skip, run_tick, (sim_state, zero_result))


def simulate_step(
    task: Task,
    sim_state: SimulationState,
    action: Reals,
    sample_noise: NoiseSampler,
    zero_result: StepResult,
    loop: Loop = loop,
    get_external_torque: ExternalTorque = lambda tick_index: (),
) -> tuple[SimulationState, StepResult]:
    """Take one environment step, with the actuator model, pushes and the smoothness penalty."""
    action = tuple(clip(round32(entry), -1.0, 1.0) for entry in action)

    def actuate(index: Any, sim_state: SimulationState) -> tuple[SimulationState, Reals, Reals]:
        command: Reals = action
        for age, delayed_action in enumerate(sim_state.delay_queue, 1):
            command = select_tree(task.action_delay >= age, delayed_action, command)
        if sim_state.applied_action:
            pairs = zip(command, sim_state.applied_action, strict=True)
            command = tuple(task.actuator_response * (new - old) + old for new, old in pairs)
            sim_state = sim_state._replace(applied_action=command)
        if not _is_static_zero(task.action_noise):
            noise = sample_noise(sim_state.ticks, ACTION_STREAM, len(action))
            command = [task.action_noise * e + a for e, a in zip(noise, command, strict=True)]
        torque = compute_torques(task, command)
        push, push_torque = _advance_push(task, sim_state, sample_noise)
        sim_state = sim_state._replace(delay_queue=(action, *sim_state.delay_queue)[:-1], push=push)
        push_torque = _add_torques(push_torque, get_external_torque(index))
        return sim_state, map_tree(prevent_fma, torque), push_torque

    next_sim_state, result = simulate_ticks(
        task, sim_state, actuate, sample_noise, zero_result, loop
    )
    if sim_state.previous_action:
        penalty = compute_smoothness_penalty(task, sim_state, action)
        next_sim_state = next_sim_state._replace(previous_action=action)
        result = result._replace(reward=result.reward - penalty)
    return next_sim_state, result


def _advance_push(
    task: Task, sim_state: SimulationState, sample_noise: NoiseSampler
) -> tuple[Push | None, Reals]:
    """Return the next `Push` and this tick's torque. A new pulse replaces the one in progress."""
    if (push := sim_state.push) is None:
        return None, ()
    trigger, *uniforms = sample_noise(sim_state.ticks, PUSH_STREAM, 1 + len(push.torque), True)
    new_torque = tuple(task.push_torque * (2 * uniform - 1) for uniform in uniforms)
    new_push = Push(new_torque, task.count_ticks(task.push_duration))
    torque, remaining_ticks = select_tree(trigger < task.push_rate * task.tick, new_push, push)
    fraction = minimum(remaining_ticks, 1.0)  # Of this tick, for which the pulse lasts.
    return Push(torque, remaining_ticks - fraction), [prevent_fma(fraction * x) for x in torque]


def _add_torques(first: Reals, second: Reals) -> Reals:
    """Add two torque vectors, of which an empty one counts as zero."""
    return (
        [a + b for a, b in zip(first, second, strict=True)] if first and second else first or second
    )


def compute_smoothness_penalty(task: Task, sim_state: SimulationState, action: Reals) -> Real:
    """Return the penalty for taking `action` in `sim_state`."""
    pairs = zip(action, sim_state.previous_action, strict=True)
    squared_change = sum((a - b) ** 2 for a, b in pairs)
    if not task.penalizes_first_action:
        squared_change = where(sim_state.ticks > 0, squared_change, 0.0)
    return prevent_fma(task.smoothness_cost_weight * squared_change)


def compute_observation(
    task: Task, sim_state: SimulationState, sample_noise: NoiseSampler
) -> Reals:
    """Return `task.observe` of the state plus observation noise."""
    restore_cos_sin(task, sim_state.state, sim_state.cos_sin)
    state = list(sim_state.state)
    if not all(map(_is_static_zero, task.observation_noise)):
        angle_std, rate_std = task.observation_noise
        stds = dict.fromkeys(task.noise_indices, angle_std)
        stds |= dict.fromkeys(np.ravel(task.rate_entries).tolist(), rate_std)
        noise = sample_noise(sim_state.ticks, OBSERVATION_STREAM, len(stds))
        for (index, std), sample in zip(stds.items(), noise, strict=True):
            state[index] = std * sample + state[index]
        if sim_state.cos_sin:
            angles = task.get_cached_angles(sim_state.state), task.get_cached_angles(state)
            restore_cos_sin(task, state, rotate_cos_sin(sim_state.cos_sin, *angles))
    time = compute_time(task, sim_state.ticks)
    with _provide_process_noise(sample_noise, sim_state):
        return tuple(call_equation(task, "observe", tuple(state), time))


def compute_info(
    task: Task,
    sim_state: SimulationState,
    reward_terms: dict[str, Real],
    sample_noise: NoiseSampler | None,
) -> dict[str, Any]:
    restore_cos_sin(task, sim_state.state, sim_state.cos_sin)
    with _provide_process_noise(sample_noise, sim_state):
        return {**call_equation(task, "info", sim_state.state), **reward_terms}


def _provide_process_noise(
    sample_noise: NoiseSampler | None, sim_state: SimulationState
) -> AbstractContextManager[None]:
    """Make `maths.normal` return the samples of the current tick, or 0 without a sampler."""
    if sample_noise is None:
        return nullcontext()

    def sample_stream(stream: int) -> Real:
        with set_context(is_user_code, False):
            return sample_noise(sim_state.ticks, stream, 1)[0]

    return set_context(process_noise, sample_stream)


def is_valid(state: Reals, reward: Real) -> Any:
    """Return whether the simulation has not diverged, and its reward or return is finite."""
    zero_or_nan = prevent_fma(reward) - prevent_fma(reward)
    return sum(abs(entry) for entry in state) + zero_or_nan < MAX_STATE


def select_tree(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Apply `where` to each pair of leaves."""
    return map_tree(lambda b, a: where(condition, a, b), if_false, if_true)


def _is_static_zero(parameter: Real) -> bool:
    return isinstance(parameter, float) and parameter == 0

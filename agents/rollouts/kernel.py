"""The rollout kernel: whole episodes of a task under a policy, traced for the CPU and the GPU."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from agents.policies import FittedPolicy
from swim_envs.compiler.buffers import BufferView
from swim_envs.compiler.precision import FLOAT64
from swim_envs.compiler.tracer import (
    Index,
    IndexTracer,
    get_precision,
    loop,
    prevent_fma,
    run_if_any_lane,
)
from swim_envs.maths import Real, round32, where
from swim_envs.simulation import transition
from swim_envs.simulation.layout import RecordLayout
from swim_envs.simulation.signature import TaskSignature
from swim_envs.simulation.transition import SimulationState
from swim_envs.tasks.task import Reals


class AccumulatorLayout:
    """The offsets of an episode's accumulators.

    Five scalars come first, then the last `info`, and then the means and the sums of squared
    deviations of the observations.
    """

    RETURN, STEP_COUNT, SMOOTHNESS_PENALTY, TERMINATED, RETURN_ERROR, INFO = range(6)

    def __init__(self, signature: TaskSignature) -> None:
        self.moments_offset = self.INFO + len(signature.info_names)
        self.size = self.moments_offset + 2 * signature.observation_size


class _EpisodeCarry(NamedTuple):
    sim_state: SimulationState
    episode_return: Real
    return_error: Real  # The compensation term of Kahan summation.
    step_count: Real
    smoothness_penalty: Real
    reward_terms: dict[str, Real]  # Of the last step.
    terminated: Any = None


def get_workspace_size(layout: RecordLayout, fitted_policy: FittedPolicy) -> int:
    """Return the floats per episode: record, accumulators, policy state and observation."""
    input_count = 0 if fitted_policy.is_builtin else fitted_policy.interface.inputs
    accumulator_count = AccumulatorLayout(layout.signature).size
    return layout.size + accumulator_count + fitted_policy.memory_size + input_count


def get_argument_dtypes(fitted_policy: FittedPolicy, dtype: str) -> list[str]:
    """Return the dtypes of the buffers of `trace_episode_block`, for the precision `dtype`."""
    constant_dtypes = [array.dtype.name for array in fitted_policy.get_constant_arrays(dtype)]
    return ["int64", dtype, dtype, dtype, *constant_dtypes]


def trace_episode_block(
    layout: RecordLayout,
    fitted_policy: FittedPolicy,
    collect_moments: bool,
    block_index: IndexTracer,
    control: BufferView,
    constants: BufferView,
    workspace: BufferView,
    parameter_blocks: BufferView,
    *constant_buffers: BufferView,
) -> None:
    """Continue one block of episodes from where the previous call stopped.

    Observations and actions are rounded to float32 as in `TaskEnv`, and rewards are summed in
    order, so that each float64 return equals that of a Python episode loop.

    Args:
        layout: The task's record layout.
        fitted_policy: The policy.
        collect_moments: Whether to accumulate observation statistics.
        block_index: The block of lanes to run.
        control: The step count, whether this is the first call, and the sizes per episode of
            `workspace` and `parameter_blocks`.
        constants: The task's shared parameters.
        workspace: Each episode's record, accumulators and policy state.
        parameter_blocks: Each episode's policy parameters.
        *constant_buffers: The policy's constant arrays.
    """
    signature, offsets = layout.signature, AccumulatorLayout(layout.signature)
    step_count, is_first_call, workspace_size, parameter_count = control.as_constant(4)
    record = workspace.view_block(block_index, workspace_size)
    accumulators = record[layout.size :]
    parameters, memory = fitted_policy.size_buffers(
        parameter_blocks.view_block(block_index, parameter_count), accumulators[offsets.size :]
    )
    task, sim_state, sample_noise = layout.load_record(constants, record[: layout.size])
    constant_arrays = fitted_policy.view_constant_arrays(constant_buffers)
    loop(
        is_first_call,
        lambda *_: fitted_policy.trace_initialization(parameters, memory, *constant_arrays),
        None,
    )

    def take_step(carry: _EpisodeCarry) -> _EpisodeCarry:
        sim_state, terminated = carry.sim_state, carry.terminated
        entries = transition.compute_observation(task, sim_state, sample_noise)
        observation = [round32(entry) for entry in entries]
        if collect_moments:
            weight = 1.0 if terminated is None else where(terminated, 0.0, 1.0)
            moments = accumulators[offsets.moments_offset :]
            update_moments(observation, carry.step_count, moments, weight)
        inputs: BufferView | Reals = observation
        if not fitted_policy.is_builtin:  # A user's `act` receives a view on every backend.
            inputs = accumulators[offsets.size + fitted_policy.memory_size :]
            inputs = replace(inputs, size=len(observation))
            inputs.assign(observation)
        action = fitted_policy.compute_outputs(parameters, inputs, memory, *constant_arrays)
        next_sim_state, result = transition.simulate_step(
            task, sim_state, list(action), sample_noise, signature.zero_result
        )
        penalty = carry.smoothness_penalty + transition.compute_smoothness_penalty(
            task, sim_state, next_sim_state.previous_action
        )
        return_and_error = _add_reward(carry, prevent_fma(result.reward))
        next_carry = _EpisodeCarry(
            next_sim_state, *return_and_error, carry.step_count + 1, penalty, result.reward_terms
        )
        if terminated is None:
            return next_carry
        next_carry = transition.select_tree(terminated, carry._replace(terminated=None), next_carry)
        return next_carry._replace(terminated=terminated | result.terminated)

    def take_step_if_active(_: Index, carry: _EpisodeCarry) -> _EpisodeCarry:
        if carry.terminated is None:
            return take_step(carry)
        return run_if_any_lane(~carry.terminated, take_step, carry, is_unlikely=False)

    reward_terms = {
        name: accumulators[offsets.INFO + signature.info_names.index(name)]
        for name in signature.zero_result.reward_terms
    }
    terminated = accumulators[offsets.TERMINATED] > 0 if task.can_terminate else None
    carry = _EpisodeCarry(
        sim_state,
        accumulators[offsets.RETURN],
        accumulators[offsets.RETURN_ERROR],
        accumulators[offsets.STEP_COUNT],
        accumulators[offsets.SMOOTHNESS_PENALTY],
        reward_terms,
        terminated,
    )
    carry = loop(step_count, take_step_if_active, carry)
    layout.store_record(record, carry.sim_state)
    info = transition.compute_info(task, carry.sim_state, carry.reward_terms, sample_noise)
    is_valid = transition.is_valid(carry.sim_state.state, carry.episode_return)
    episode_return = where(is_valid, carry.episode_return, math.nan)
    terminated = 0.0 if carry.terminated is None else carry.terminated
    totals = episode_return, carry.step_count, carry.smoothness_penalty
    replace(accumulators, size=offsets.moments_offset).assign(
        [*totals, terminated, carry.return_error, *info.values()]
    )


def _add_reward(carry: _EpisodeCarry, reward: Real) -> tuple[Real, Real]:
    """Return the next return and error. A plain float32 sum would drift in a long episode."""
    if get_precision() is FLOAT64:
        return carry.episode_return + reward, 0.0
    corrected_reward = reward - carry.return_error
    episode_return = carry.episode_return + corrected_reward
    return episode_return, (episode_return - carry.episode_return) - corrected_reward


def update_moments(
    observation: BufferView | Reals, count: Real, moments: BufferView, weight: Real = 1.0
) -> None:
    """Apply Welford's update, with a `weight` of 1 or 0, to the statistics of `count` observations.

    `moments` holds the means, followed by the sums of squared deviations.
    """
    size, rate = len(observation), weight / (count + 1)

    def update_entry(index: Any, _: None = None) -> None:
        value, mean = observation[index], moments[index]
        deviation = where(rate > 0, value - mean, 0.0)
        moments[index] = deviation * rate + mean
        moments[size + index] = deviation * deviation * (1 - rate) + moments[size + index]

    if isinstance(observation, BufferView):
        loop(size, update_entry, None)
    else:
        for index in range(size):
            update_entry(index)

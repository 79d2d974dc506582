"""Generates a self-contained C99 file from a traced policy."""

import functools
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from string import Template
from typing import Any

import numpy as np
from gymnasium import spaces

from agents.policies import FittedPolicy
from agents.rollouts.actor import compute_action_ranges
from swim_envs.arrays import FloatArray
from swim_envs.compiler import c99
from swim_envs.compiler.buffers import BufferView, trace_kernel
from swim_envs.maths import Real, clip, rint, where

_TEMPLATE = Template("""\
/* A $policy_name controller for $env_name, exported by swim-envs.

   Observation:     $input_count floats, flattened
   Action:          $action_count floats
   Control period:  $period
   Torque at an action of 1:  $torques

   Call controller_reset before each episode, and then controller_step once per control period.
   Do not compile with -ffast-math, which breaks the range reductions. */
$preamble
#define CONTROLLER_OBSERVATION_SIZE $input_count
#define CONTROLLER_ACTION_SIZE $action_count

typedef struct { double memory[$memory_size]; } controller_state;

void controller_reset(controller_state *state);
void controller_step(controller_state *state, const float *observation, float *action);

$arrays

void controller_reset(controller_state *state) {
    for (long index = 0; index < $memory_size; index++) state->memory[index] = 0.0;
$reset_body
}

void controller_step(controller_state *state, const float *observation, float *action) {
    (void)state, (void)observation; /* Not every policy uses both. */
$step_body
}
""")


def generate_c_source(
    fitted_policy: FittedPolicy, parameters: FloatArray, env_id: str | None
) -> str:
    """Return the C file that docs/hardware.md describes."""
    interface = fitted_policy.interface
    arrays = {"parameters": parameters}
    arrays |= {f"constants{n}": array for n, array in enumerate(fitted_policy.constant_arrays)}
    names = ["observation", "action", "state->memory", *arrays]
    dtypes = ["float32", "float32", "float64", *(array.dtype.name for array in arrays.values())]

    def generate_body(is_reset: bool) -> str:
        kernel = trace_kernel(functools.partial(_trace_policy, fitted_policy, is_reset), dtypes, 1)
        return "\n".join(c99.generate_statements(kernel, {f"a{n}": x for n, x in enumerate(names)}))

    reset_body, step_body = generate_body(is_reset=True), generate_body(is_reset=False)
    torques, min_torques = (
        ", ".join(f"{x:g}" for x in limits)
        for limits in (interface.max_torque, interface.min_torque)
    )
    suffix = (
        f", and {min_torques} at an action of -1, in the task's units" if min_torques else " N m"
    )
    return _TEMPLATE.substitute(
        policy_name=_escape_comment(type(fitted_policy.policy).__name__),
        env_name=_escape_comment(env_id or "a custom environment"),
        input_count=interface.inputs,
        action_count=np.prod(interface.action_space.shape or (), dtype=int),
        period=f"{interface.dt:g} s" if interface.dt else "one step of the environment",
        torques=torques + suffix if torques else "defined by the environment",
        preamble=c99.PREAMBLE,
        memory_size=max(1, fitted_policy.memory_size),
        arrays="\n".join(
            _format_array(name, array)
            for name, array in arrays.items()
            if f" {name}[" in reset_body + step_body
        ),
        reset_body=reset_body,
        step_body=step_body,
    )


def _escape_comment(text: str) -> str:
    """Replace each character that could end a comment or form a trigraph."""
    return re.sub(r"[^A-Za-z0-9_./-]", " ", text)


def _format_array(name: str, array: np.ndarray) -> str:
    entries = textwrap.fill(
        ", ".join(map(c99.format_number, array.tolist())),
        width=100,
        initial_indent="    ",
        subsequent_indent="    ",
        break_on_hyphens=False,
    )
    c_type = "long" if array.dtype.kind == "i" else "double"
    return f"static const {c_type} {name}[{len(array)}] = {{\n{entries}\n}};"


def _trace_policy(
    fitted_policy: FittedPolicy,
    is_reset: bool,
    observation: BufferView,
    action: BufferView,
    memory: BufferView,
    parameters: BufferView,
    *constant_buffers: BufferView,
) -> None:
    interface = fitted_policy.interface
    parameters, memory = fitted_policy.size_buffers(
        replace(parameters, size=fitted_policy.size),
        replace(memory, size=fitted_policy.memory_size),
    )
    buffers = memory, *fitted_policy.view_constant_arrays(constant_buffers)
    if is_reset:
        fitted_policy.trace_initialization(parameters, *buffers)
    else:
        inputs = observation.as_constant(interface.inputs)
        outputs = fitted_policy.compute_outputs(parameters, inputs, *buffers)
        action.assign(list(_decode_action(interface.action_space, list(outputs))))


def _decode_action(space: Any, outputs: Sequence[Real]) -> Iterator[Real]:
    """Yield the flattened action that `Actor` returns for these policy outputs."""
    if isinstance(space, spaces.Box):
        centers, half_widths = compute_action_ranges(space).reshape(2, -1).tolist()
        for output, center, half_width in zip(outputs, centers, half_widths, strict=True):
            value = half_width * clip(output, -1.0, 1.0) + center
            yield value if np.issubdtype(space.dtype, np.floating) else rint(value)
    elif isinstance(space, spaces.MultiBinary):
        yield from (where(output > 0, 1.0, 0.0) for output in outputs)
    else:
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        for start, count, end in zip(np.ravel(space.start), counts, counts.cumsum(), strict=True):
            yield int(start) + _find_argmax(outputs[end - count : end])


def _find_argmax(values: Sequence[Real]) -> Real:
    best_index, maximum = 0.0, values[0]
    for index, value in enumerate(values[1:], 1):
        is_larger = value > maximum
        best_index, maximum = where(is_larger, index, best_index), where(is_larger, value, maximum)
    return best_index

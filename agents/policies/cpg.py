"""A central pattern generator for the swimmer: coupled oscillators and a PD controller.

With two joints it is the controller of Wiesner (2011), to which the equation numbers refer.
"""

import functools
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from agents.policies.interface import EnvInterface
from agents.policies.policy import FittedPolicy, Policy
from swim_envs import validation
from swim_envs.compiler.buffers import BufferView
from swim_envs.compiler.elementary import reduce_angle
from swim_envs.maths import Real, cos_sin

# Wiesner's constants. In a longer chain, the values of the two oscillators alternate.
_AMPLITUDE_GAINS = (2.2955, 2.2906)  # a_i, 1/s
_SELF_PHASE_BIASES = (3.7089, 3.3912)  # psi_ii, rad
_NEXT_PHASE_BIAS, _PREVIOUS_PHASE_BIAS = 5.8108, 4.4158  # psi_ij for j = i + 1 and j = i - 1, rad


@dataclass(frozen=True)
class CPG(Policy):
    """A central pattern generator (CPG) for the swimmers, with one oscillator per joint.

    Two joints have ten bounded parameters: the coupling weights `w11, w12, w21, w22`, the
    frequencies `omega2, omega1` (Hz), the initial phases `phi1, phi2` (rad) and the target
    amplitudes `R1, R2` (rad). Each further joint adds six.

    Args:
        kp: The proportional gain with which a joint tracks its oscillator, N m / rad.
        kd: The derivative gain, N m s / rad.

    Raises:
        ValueError: If a gain is not a non-negative number.
    """

    kp: float = 2.0
    kd: float = 0.3

    name = "cpg"

    def __post_init__(self) -> None:
        validation.set_frozen_fields(
            self,
            kp=validation.validate_number("kp", self.kp),
            kd=validation.validate_number("kd", self.kd),
        )

    def _count_joints(self, interface: EnvInterface, env_ids: str, extra_inputs: int = 0) -> int:
        """Raise `ValueError` unless `interface` is a swimmer's, with `extra_inputs` appended."""
        joint_count = len(interface.max_torque)
        expected_sizes = 2 * joint_count + 5 + extra_inputs, joint_count
        is_unmodified = (interface.inputs, interface.outputs) == expected_sizes
        if interface.task != "Swimmer" or interface.dt is None or not is_unmodified:
            raise ValueError(
                f"{type(self).__name__} requires {env_ids} with unmodified observations and "
                f"actions, not {interface.task or 'an environment'} with {interface.inputs} inputs "
                f"and {interface.outputs} outputs; use RecurrentNet (--policy net)"
            )
        return joint_count

    def fit(self, interface: EnvInterface) -> FittedPolicy:
        joint_count = self._count_joints(interface, "Swimmer3Link-v0 or SwimmerNLink-v0")
        # The weights; the frequencies and the phases; the amplitudes.
        group_sizes = [3 * joint_count - 2, 2 * joint_count, joint_count]
        upper_bounds = np.repeat([10.0, math.pi, 10.0], group_sizes)
        return FittedPolicy(
            self,
            interface,
            functools.partial(_act, joint_count),
            size=len(upper_bounds),
            memory_size=2 * joint_count,  # The phases, then the amplitudes.
            initialize_memory=functools.partial(_initialize_memory, joint_count),
            bounds=(-upper_bounds, upper_bounds),
            constant_arrays=(compute_pd_constants(self, interface),),
            kernel_key=joint_count,
        )


def compute_pd_constants(policy: CPG, interface: EnvInterface) -> np.ndarray:
    """Return both gains in units of the action, and the time step."""
    max_torque = interface.max_torque[0] or math.inf
    return np.array([policy.kp / max_torque, policy.kd / max_torque, interface.dt])


class _Parameters(NamedTuple):
    """The named parts of the parameter vector."""

    weights: dict[tuple[int, int], Real]  # w_ij: the coupling from oscillator j to oscillator i.
    frequencies: list[Real]
    initial_phases: list[Real]
    target_amplitudes: list[Real]


def _unpack_parameters(joint_count: int, parameters: BufferView) -> _Parameters:
    joints = range(joint_count)
    values = (parameters[index] for index in range(6 * joint_count - 2))
    weights = {(i, j): next(values) for i in joints for j in (i - 1, i, i + 1) if j in joints}
    frequencies, phases, amplitudes = ([next(values) for _ in joints] for _ in range(3))
    return _Parameters(weights, frequencies[::-1], phases, amplitudes)


def _initialize_memory(
    joint_count: int, parameters: BufferView, memory: BufferView, constants: BufferView
) -> None:
    memory.assign(_unpack_parameters(joint_count, parameters).initial_phases)


def _act(
    joint_count: int,
    parameters: BufferView,
    observation: BufferView,
    memory: BufferView,
    constants: BufferView,
) -> list[Real]:
    """Return the joints' actions, and advance the oscillators by one Euler step."""
    kp, kd, dt = constants
    weights, frequencies, _, target_amplitudes = _unpack_parameters(joint_count, parameters)
    phases = [memory[i] for i in range(joint_count)]
    amplitudes = [memory[joint_count + i] for i in range(joint_count)]
    phasors = [cos_sin(phase) for phase in phases]

    # The pairs (j, sin(phi_j - phi_i - psi_ij)) of each oscillator i, including j = i.
    coupling_terms = [[(i, -cos_sin(_SELF_PHASE_BIASES[i % 2])[1])] for i in range(joint_count)]
    for i, ((c1, s1), (c2, s2)) in enumerate(pairwise(phasors)):
        cos_delta, sin_delta = c1 * c2 + s1 * s2, c1 * s2 - s1 * c2
        from_next = _compute_shifted_sine(_NEXT_PHASE_BIAS, cos_delta, sin_delta)
        from_previous = _compute_shifted_sine(_PREVIOUS_PHASE_BIAS, cos_delta, -sin_delta)
        coupling_terms[i].append((i + 1, from_next))
        coupling_terms[i + 1].append((i, from_previous))

    actions = []
    for i, (cos, sin) in enumerate(phasors):
        phase, amplitude = phases[i], amplitudes[i]
        coupling = sum(weights[i, j] * amplitudes[j] * sine for j, sine in coupling_terms[i])
        phase_rate = 2 * math.pi * frequencies[i] + coupling  # eq. 1.1
        amplitude_rate = _AMPLITUDE_GAINS[i % 2] * (target_amplitudes[i] - amplitude)  # eq. 1.2

        # The PD law tracks the angle of eq. 1.4 and its time derivative.
        angle_error = amplitude * sin - observation[2 + i]
        target_velocity = amplitude * phase_rate * cos + amplitude_rate * sin
        velocity_error = target_velocity - observation[5 + joint_count + i]
        actions.append(kp * angle_error + kd * velocity_error)
        next_phase, next_amplitude = dt * phase_rate + phase, dt * amplitude_rate + amplitude
        memory[i], memory[joint_count + i] = reduce_angle(next_phase), next_amplitude
    return actions


def _compute_shifted_sine(bias: float, cos: Real, sin: Real) -> Real:
    """Return sin(angle - bias), given the cosine and the sine of the angle."""
    bias_cos, bias_sin = cos_sin(bias)
    return bias_cos * sin - bias_sin * cos

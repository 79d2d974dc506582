"""A central pattern generator that steers the swimmer to a target."""

import functools
import math
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from agents.policies.cpg import CPG, compute_pd_constants
from agents.policies.interface import EnvInterface
from agents.policies.policy import FittedPolicy
from swim_envs.compiler.buffers import BufferView
from swim_envs.compiler.elementary import reduce_angle
from swim_envs.maths import Real, clip, cos_sin, minimum, sqrt

# The bounds of each parameter, in order.
_BOUNDS = {
    "frequency": (0.1, 2.0),  # Hz
    "phase_lag": (0.2, 2.5),  # Between consecutive joints (rad).
    "amplitude": (0.1, 3.0),  # rad
    "amplitude_slope": (-1.0, 1.0),  # The relative change from the middle to the leading end.
    "reversal_gain": (0.0, 10.0),  # How decisively it swims toward the end nearer the target.
    "reversal_memory": (0.0, 10.0),  # The hysteresis of that choice.
    "slowdown_distance": (0.01, 2.0),  # m
    "bend_gain": (0.0, 12.0),  # Joint offset per sine of the bearing (rad).
    "near_bend_gain": (-3.0, 16.0),  # An addition to it near the target.
    "bend_slope": (-1.0, 1.0),
    "end_bend": (-3.0, 3.0),  # The relative change of the offset from the middle to both ends.
    "max_bend": (0.1, 6.0),  # rad
    "turn_slowdown": (-2.0, 1.0),  # The relative loss of amplitude with the target abeam.
    "lookahead": (0.0, 2.0),  # The time by which the velocity extrapolates the position (s).
    "filter_rate": (0.5, 40.0),  # Of the target's position (1/s).
}


@dataclass(frozen=True)
class SteeredCPG(CPG):
    """A traveling wave for SwimmerTarget-v0, with the same 15 parameters for any link count.

    The wave runs toward the end that is farther from the target, a common offset of the joints
    turns the body, and the amplitude falls near the target. The arguments are those of `CPG`.
    """

    name = "steered-cpg"

    def fit(self, interface: EnvInterface) -> FittedPolicy:
        joint_count = self._count_joints(interface, "SwimmerTarget-v0", extra_inputs=2)
        low, high = np.transpose(list(_BOUNDS.values()))
        return FittedPolicy(
            self,
            interface,
            functools.partial(_act, joint_count),
            size=len(_BOUNDS),
            memory_size=4,  # The phase, the filtered target (2) and the direction.
            bounds=(low, high),
            constant_arrays=(compute_pd_constants(self, interface),),
            kernel_key=joint_count,
        )


def _act(
    joint_count: int,
    parameters: BufferView,
    observation: BufferView,
    memory: BufferView,
    constants: BufferView,
) -> list[Real]:
    kp, kd, dt = constants
    p = dict(zip(_BOUNDS, parameters, strict=True))
    joints, joint_rates = (
        [observation[offset + i] for i in range(joint_count)] for offset in (2, 5 + joint_count)
    )
    phase, ahead, left, direction = memory

    # The mean direction of the links oscillates less than the middle link, which the target is
    # observed from.
    angles = [0.0, *accumulate(joints)]
    cos, sin = cos_sin(sum(angles) * (1 / len(angles)) - angles[len(angles) // 2])
    heading_cos, heading_sin = observation[0], observation[1]
    vx, vy = (p["lookahead"] * observation[joint_count + index] for index in (2, 3))
    x = observation[2 * joint_count + 5] - heading_cos * vx - heading_sin * vy
    y = observation[2 * joint_count + 6] - heading_cos * vy + heading_sin * vx
    smoothing = minimum(dt * p["filter_rate"], 1.0)
    ahead += smoothing * (cos * x + sin * y - ahead)
    left += smoothing * (cos * y - sin * x - left)
    distance = sqrt(ahead**2 + left**2 + 1e-6)
    inverse_distance = 1 / distance
    bearing_cos, bearing_sin = ahead * inverse_distance, left * inverse_distance

    preference = p["reversal_gain"] * bearing_cos + p["reversal_memory"] * direction + 0.1
    direction += smoothing * (clip(preference, -1.0, 1.0) - direction)
    phase_rate = 2 * math.pi * p["frequency"] * direction
    distance_factor = distance / (distance + p["slowdown_distance"])
    amplitude = p["amplitude"] * distance_factor * (1 - p["turn_slowdown"] * bearing_sin**2)
    bend_gain = p["bend_gain"] + p["near_bend_gain"] / (1 + distance)
    bend = clip(bend_gain * bearing_sin * distance_factor, -p["max_bend"], p["max_bend"]) * (
        2 / joint_count
    )
    memory.assign([reduce_angle(dt * phase_rate + phase), ahead, left, direction])

    actions, (cos, sin), (lag_cos, lag_sin) = [], cos_sin(phase), cos_sin(p["phase_lag"])
    for index, (joint, joint_rate) in enumerate(zip(joints, joint_rates, strict=True)):
        position = direction * ((2 * index + 1) / joint_count - 1)  # Positive in the leading half.
        joint_amplitude = amplitude * (1 + p["amplitude_slope"] * position)
        bend_profile = 1 + p["bend_slope"] * position + p["end_bend"] * position**2
        angle = joint_amplitude * sin + bend * bend_profile
        actions.append(
            kp * (angle - joint) + kd * (joint_amplitude * phase_rate * cos - joint_rate)
        )
        cos, sin = cos * lag_cos - sin * lag_sin, sin * lag_cos + cos * lag_sin
    return actions

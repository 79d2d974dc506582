"""A network that is blended with linear feedback near an equilibrium."""

import functools
import inspect
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from agents.policies.interface import EnvInterface
from agents.policies.layers import apply_dense_layer, apply_softsign
from agents.policies.lqr import DEFAULT_ACTION_COST, Regulator, design_regulator
from agents.policies.policy import MAX_PARAMETERS, FittedPolicy, Policy
from swim_envs import Model, Task, validation
from swim_envs.compiler.buffers import BufferView
from swim_envs.maths import Real, atan2, clip, rint, where

_OUTPUT_SCALE = 0.5
_FEEDBACK_SCALE = 0.5  # Of the parameters that change the gains and the blending region.
_BLEND_RADIUS = 2.5  # Initially, both parts weigh 1/2 where the LQR action can reach this value.


@dataclass(frozen=True, repr=False)
class BlendedLQR(Policy):
    """A network, blended with linear feedback near an equilibrium. Create it with `from_model`.

    The parameters are those of a network with one softsign layer, followed by changes to the rate
    estimate, the gains and the blending region. Where those are zero, the feedback is the LQR's.

    Args:
        regulator: The fields of a `Regulator`.
        hidden: The number of hidden nodes.
        rate_mix: The initial rate estimate: 0 is the measurement, and 1 a finite difference.
    """

    regulator: Any
    hidden: int = 16
    rate_mix: float = 0.0

    name = "blended-lqr"

    def __post_init__(self) -> None:
        validation.set_frozen_fields(
            self,
            regulator=tuple(_to_tuples(array.tolist()) for array in self.get_regulator()),
            hidden=validation.validate_integer("hidden", self.hidden, 1, MAX_PARAMETERS),
            rate_mix=validation.validate_number("rate_mix", self.rate_mix, 0, 1),
        )

    @classmethod
    def from_model(
        cls,
        model: Model,
        hidden: int = 16,
        equilibrium: ArrayLike | None = None,
        action_cost: float = DEFAULT_ACTION_COST,
        rate_mix: float = 0.0,
    ) -> Self:
        """Design the linear-quadratic regulator (LQR) from `model.linearize`.

        Args:
            model: The task's dynamics.
            hidden: The number of hidden nodes.
            equilibrium: The state to hold, by default all zeros.
            action_cost: The weight of the squared action, relative to the squared observation.
            rate_mix: See the class. 1 suits noisy rates with precise positions.

        Raises:
            ValueError: If no action holds `equilibrium`, or no feedback stabilizes it.
        """
        if not isinstance(model, Model):
            raise ValueError(f"model must be a swim_envs.Model, not {model!r}")
        action_cost = validation.validate_positive("action_cost", action_cost)
        return cls(design_regulator(model, equilibrium, action_cost), hidden, rate_mix)

    @classmethod
    def create_for_task(cls, task: Task | None, **options: Any) -> Self:
        if task is None:
            raise ValueError(f"the policy {cls.name} needs the model of a swim_envs task")
        _, *names = inspect.signature(cls.from_model).parameters
        validation.reject_unknown_names("policy option", options, names)
        return cls.from_model(Model.from_task(task), **options)

    def get_regulator(self) -> Regulator:
        return Regulator.from_lists(self.regulator)

    def fit(self, interface: EnvInterface) -> FittedPolicy:
        regulator, inputs, outputs = self.get_regulator(), interface.inputs, interface.outputs
        expected_sizes = len(regulator.observation), len(regulator.action)
        if expected_sizes != (inputs, outputs) or interface.dt is None:
            raise ValueError(
                "this BlendedLQR requires a task with {} inputs and {} outputs, not an environment "
                "with {} and {}".format(*expected_sizes, inputs, outputs)
            )
        n = len(regulator.state)
        network_size = (inputs + 1) * self.hidden + (self.hidden + 1) * outputs
        feedback_size = len(regulator.rate_pairs) + outputs * n + n * (n + 1) // 2
        return FittedPolicy(
            self,
            interface,
            functools.partial(_act, self, regulator, network_size),
            network_size + feedback_size,
            memory_size=inputs + self.hidden + outputs + len(regulator.rate_pairs) + 1,
            constant_arrays=(np.array([1 / interface.dt]),),
            kernel_key=self,
            first_spread=np.repeat([0.3, 0.0], [network_size, feedback_size]),
        )

    def __repr__(self) -> str:
        return f"BlendedLQR(hidden={self.hidden}, equilibrium={self.regulator[0]})"


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value


def _act(
    policy: BlendedLQR,
    regulator: Regulator,
    network_size: int,
    parameters: BufferView,
    observation: Sequence[Real],
    memory: BufferView,
    constants: BufferView,
) -> list[Real]:
    """`memory` holds the network's three layers, and then the history of `_estimate_rates`."""
    observation = list(observation)
    feedback_parameters = map(parameters.__getitem__, count(network_size))
    inputs, memory = memory[: len(observation)], memory[len(observation) :]
    hidden, memory = memory[: policy.hidden], memory[policy.hidden :]
    outputs, history = memory[: len(regulator.action)], memory[len(regulator.action) :]

    error = _compute_state_error(regulator, observation)
    mixes = [policy.rate_mix + x for x in islice(feedback_parameters, len(regulator.rate_pairs))]
    correction = _estimate_rates(regulator, error, mixes, history, constants[0])
    error = [entry + change for entry, change in zip(error, correction, strict=True)]
    inputs.assign(_add_product(observation, regulator.jacobian, correction))
    apply_dense_layer(parameters, inputs, hidden, apply_softsign, has_bias=True)
    output_parameters = parameters[(len(observation) + 1) * policy.hidden :]
    apply_dense_layer(
        output_parameters, hidden, outputs, lambda x: _OUTPUT_SCALE * x, has_bias=True
    )

    # The search changes the feedback in the metric of the cost-to-go, where it is well conditioned.
    whitened = _add_product([0.0] * len(error), regulator.cost_factor / _BLEND_RADIUS, error)

    def add_change(value: Real, entries: Sequence[Real]) -> Real:
        return _FEEDBACK_SCALE * _dot(islice(feedback_parameters, len(entries)), entries) + value

    lqr_action = _add_product(regulator.action.tolist(), regulator.gains, error)
    feedback = [clip(add_change(entry, whitened), -1.0, 1.0) for entry in lqr_action]
    distance = sum(add_change(x, whitened[index:]) ** 2 for index, x in enumerate(whitened))
    weight = 1 / (distance * distance + 1)
    return [weight * (near - far) + far for near, far in zip(feedback, outputs, strict=True)]


def _compute_state_error(regulator: Regulator, observation: Sequence[Real]) -> list[Real]:
    center = regulator.observation.tolist()
    deviation = [x - x0 for x, x0 in zip(observation, center, strict=True)]
    for cos_index, sin_index in regulator.angle_pairs.tolist():
        cos, sin, cos0, sin0 = (x[i] for x in (observation, center) for i in (cos_index, sin_index))
        deviation[cos_index] = 0.0
        deviation[sin_index] = atan2(sin * cos0 - cos * sin0, cos * cos0 + sin * sin0)
    return _add_product([0.0] * len(regulator.state), regulator.projection, deviation)


def _estimate_rates(
    regulator: Regulator,
    error: Sequence[Real],
    mixes: Sequence[Real],
    history: BufferView,
    frequency: Real,
) -> list[Real]:
    """Return the change to `error` that mixes each measured rate with a difference of positions.

    `history` holds the previous positions, and finally a flag that is 1 after the first step.
    """
    flag_index, correction = len(regulator.rate_pairs), [0.0] * len(error)
    for index, (position, rate, is_periodic) in enumerate(regulator.rate_pairs.tolist()):
        change = error[position] - history[index]
        if is_periodic:
            change = rint(change * (0.5 / math.pi)) * (-2 * math.pi) + change
        mixed_change = mixes[index] * (change * frequency - error[rate])
        correction[rate] = where(history[flag_index] > 0, mixed_change, 0.0)
        history[index] = error[position]
    history[flag_index] = 1.0
    return correction


def _dot(row: Iterable[Real], vector: Sequence[Real]) -> Real:
    return sum(a * x for a, x in zip(row, vector, strict=True))


def _add_product(offset: Sequence[Real], matrix: np.ndarray, vector: Sequence[Real]) -> list[Real]:
    """Return `offset + matrix @ vector`. Tracing eliminates the zeros of `matrix`."""
    return [x + _dot(row, vector) for x, row in zip(offset, matrix.tolist(), strict=True)]

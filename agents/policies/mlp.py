"""The multilayer perceptron policy."""

import functools
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents.policies.interface import EnvInterface
from agents.policies.layers import apply_dense_layer
from agents.policies.policy import MAX_PARAMETERS, FittedPolicy, Policy, compute_edge_indices
from swim_envs import validation
from swim_envs.compiler.buffers import BufferView
from swim_envs.maths import Real, maximum

MAX_LAYERS = 16


@dataclass(frozen=True)
class MLP(Policy):
    """A multilayer perceptron with ReLU hidden layers and a linear output layer.

    The parameters are ordered by layer and then by node: a node's weights, followed by its bias.

    Args:
        hidden: The size of each hidden layer, or one integer for a single layer. `()` or 0 gives
            a linear policy.

    Raises:
        ValueError: If a size is not a positive integer, or there are more than 16 hidden layers.
    """

    hidden: tuple[int, ...] = (16,)

    name = "mlp"

    def __post_init__(self) -> None:
        sizes: Any = self.hidden
        if not validation.is_sequence(sizes):
            sizes = [sizes] if sizes else []
        validation.validate_integer("the number of hidden layers", len(sizes), 0, MAX_LAYERS)
        hidden = [validation.validate_integer("hidden", size, 1, MAX_PARAMETERS) for size in sizes]
        validation.set_frozen_fields(self, hidden=tuple(hidden))

    def get_edges(self, interface: EnvInterface) -> NDArray[np.int64]:
        """Return each parameter's (source, destination), with the node order of `RecurrentNet`."""
        bias_node = interface.inputs
        first_hidden_node = bias_node + 1 + interface.outputs
        hidden_nodes = first_hidden_node + np.arange(sum(self.hidden))
        hidden_layers = np.split(hidden_nodes, np.cumsum(self.hidden, dtype=int))[:-1]
        layers = [np.arange(bias_node), *hidden_layers, np.arange(bias_node + 1, first_hidden_node)]
        grids = (
            np.meshgrid(np.append(sources, bias_node), destinations)
            for sources, destinations in pairwise(layers)
        )
        return np.vstack([np.dstack(grid).reshape(-1, 2) for grid in grids])

    def fit(self, interface: EnvInterface) -> FittedPolicy:
        layer_sizes = (interface.inputs, *self.hidden, interface.outputs)
        parameter_counts = [(fan_in + 1) * fan_out for fan_in, fan_out in pairwise(layer_sizes)]
        size = validation.validate_integer(
            "the number of parameters", sum(parameter_counts), 1, MAX_PARAMETERS
        )
        edges = self.get_edges(interface)
        input_indices, bias_indices = compute_edge_indices(edges, interface.inputs)
        # Random hidden weights break the symmetry between nodes. The output layer starts at zero.
        initial_stds = np.repeat([0.5] * len(self.hidden) + [0.0], parameter_counts)
        layer_scales = [1.0, *(min(1.0, 2 / fan_in**0.5) for fan_in in self.hidden)]
        parameter_scales = np.repeat(layer_scales, parameter_counts)
        # A large bias in the first layer would make a node insensitive to the observation.
        parameter_scales[bias_indices[: parameter_counts[0]]] = 0.25
        return FittedPolicy(
            self,
            interface,
            functools.partial(_act, layer_sizes),
            size,
            memory_size=sum(layer_sizes),
            kernel_key=layer_sizes,
            input_indices=input_indices,
            bias_indices=bias_indices,
            parameter_scales=parameter_scales,
            first_spread=initial_stds if self.hidden else None,
        )


def _act(
    layer_sizes: tuple[int, ...],
    parameters: BufferView,
    observation: BufferView,
    memory: BufferView,
) -> BufferView:
    """Run the forward pass. `memory` holds the activations of all layers, consecutively."""
    memory.assign(observation)
    for layer, (fan_in, fan_out) in enumerate(pairwise(layer_sizes), 1):
        is_output_layer = layer == len(layer_sizes) - 1
        activation = _apply_identity if is_output_layer else _apply_relu
        inputs, outputs = memory[:fan_in], memory[fan_in:][:fan_out]
        apply_dense_layer(parameters, inputs, outputs, activation, has_bias=True)
        parameters, memory = parameters[(fan_in + 1) * fan_out :], memory[fan_in:]
    return memory[: layer_sizes[-1]]


def _apply_relu(x: Real) -> Real:
    return maximum(x, 0.0)


def _apply_identity(x: Real) -> Real:
    return x

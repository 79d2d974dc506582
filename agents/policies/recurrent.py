"""A recurrent network whose topology is runtime data, so that it grows without recompilation."""

import functools
import reprlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents.policies.interface import EnvInterface
from agents.policies.layers import apply_dense_layer, apply_softsign, apply_sparse_layer
from agents.policies.policy import MAX_PARAMETERS, FittedPolicy, Policy, compute_edge_indices
from swim_envs import validation
from swim_envs.compiler.buffers import BufferView

MAX_HIDDEN = 400

type Edge = tuple[int, int]  # (source, destination)


@dataclass(frozen=True)
class RecurrentNet(Policy):
    """A recurrent network with softsign activations, whose nodes all update synchronously.

    Nodes are numbered in this order: the inputs, the bias, the outputs, the hidden nodes.

    Args:
        hidden: The number of hidden nodes, at most 400.
        bias: Whether there is a bias node, with the constant value 1.
        edges: The `(source, destination)` pair of each weight. None connects every node to every
            output and hidden node, ordered by destination and then by source.

    Raises:
        ValueError: If an argument has the wrong type or is out of range. An edge to a missing node
            raises when the policy is fitted to an environment.
    """

    hidden: int = 0
    bias: bool = True
    edges: tuple[Edge, ...] | None = None

    name = "net"

    def __post_init__(self) -> None:
        validation.set_frozen_fields(
            self,
            hidden=validation.validate_integer("hidden", self.hidden, 0, MAX_HIDDEN),
            bias=validation.validate_bool("bias", self.bias),
            edges=None if self.edges is None else _validate_edges(self.edges),
        )

    def get_first_output_index(self, interface: EnvInterface) -> int:
        return interface.inputs + self.bias

    def count_nodes(self, interface: EnvInterface) -> int:
        return self.get_first_output_index(interface) + interface.outputs + self.hidden

    def get_edges(self, interface: EnvInterface) -> NDArray[np.int64]:
        """Return the (source, destination) of each weight, of shape (weights, 2).

        Raises:
            ValueError: If there are too many weights, or an edge does not fit `interface`.
        """
        first_output = self.get_first_output_index(interface)
        node_count = self.count_nodes(interface)
        dense_count = node_count * (node_count - first_output)
        weight_count = dense_count if self.edges is None else len(self.edges)
        if weight_count > MAX_PARAMETERS:
            raise ValueError(
                f"the network has {weight_count:,} weights, but the limit is {MAX_PARAMETERS:,}; "
                "use fewer hidden nodes, edges or inputs"
            )
        if self.edges is None:
            rows, sources = np.divmod(np.arange(dense_count), node_count)
            return np.column_stack([sources, first_output + rows])
        edges = np.array(self.edges)
        is_invalid = (edges.max(axis=1) >= node_count) | (edges[:, 1] < first_output)
        if is_invalid.any():
            source, destination = edges[is_invalid.argmax()]
            raise ValueError(
                f"the edge ({source}, {destination}) refers to a missing node: sources must be "
                f"from 0 to {node_count - 1}, destinations from {first_output} to {node_count - 1}"
            )
        return edges

    def fit(self, interface: EnvInterface) -> FittedPolicy:
        first_output = self.get_first_output_index(interface)
        node_count = self.count_nodes(interface)
        neuron_count = node_count - first_output  # The output and hidden nodes.
        edges = self.get_edges(interface)
        input_indices, bias_indices = compute_edge_indices(edges, interface.inputs, self.bias)
        # A dense network gets a faster kernel that is specialized to its size. All sparse networks
        # share one kernel, which reads the topology from the constant arrays.
        is_dense = self.edges is None
        kernel_key = first_output, interface.outputs, self.bias, neuron_count if is_dense else None
        return FittedPolicy(
            self,
            interface,
            functools.partial(_act, *kernel_key),
            size=len(edges),
            memory_size=node_count + neuron_count,
            constant_arrays=() if is_dense else _build_csr_arrays(edges, first_output, node_count),
            kernel_key=kernel_key,
            is_resizable=not is_dense,
            input_indices=input_indices,
            bias_indices=bias_indices,
        )

    def add_random_node(self, interface: EnvInterface, rng: np.random.Generator) -> "RecurrentNet":
        """Return a copy with a new hidden node (AddNode), or `self` if it has the maximum.

        The node gets one edge from any existing node, and one to an output or hidden node.
        """
        if self.hidden == MAX_HIDDEN:
            return self
        new_node = self.count_nodes(interface)
        source = rng.integers(new_node)
        destination = rng.integers(self.get_first_output_index(interface), new_node)
        edges: Any = [*self.get_edges(interface), (source, new_node), (new_node, destination)]
        return replace(self, hidden=self.hidden + 1, edges=edges)

    def add_random_edge(self, interface: EnvInterface, rng: np.random.Generator) -> "RecurrentNet":
        """Return a copy with a uniformly sampled new edge (AddEdge), or `self` if it is dense."""
        first_output = self.get_first_output_index(interface)
        node_count = self.count_nodes(interface)
        old_edges = self.get_edges(interface)
        is_absent = np.ones((node_count - first_output, node_count), bool)
        is_absent[old_edges[:, 1] - first_output, old_edges[:, 0]] = False
        if not is_absent.any():
            return self
        row, source = rng.choice(np.argwhere(is_absent))
        edges: Any = np.vstack([old_edges, (source, first_output + row)])
        return replace(self, edges=edges)


def _validate_edges(value: object) -> tuple[Edge, ...]:
    edges = validation.validate_real_array("edges", value)
    is_index = (edges >= 0) & (edges <= validation.MAX_MAGNITUDE) & (edges == np.rint(edges))
    if edges.ndim != 2 or edges.shape[1] != 2 or not len(edges) or not is_index.all():
        raise ValueError(
            "edges must be one or more (source, destination) pairs of node numbers "
            f"(non-negative integers), not {reprlib.repr(value)}"
        )
    return tuple(map(tuple, edges.astype(int).tolist()))


def _build_csr_arrays(
    edges: NDArray[np.int64], first_output: int, node_count: int
) -> tuple[NDArray[np.int64], ...]:
    """Return the `row_offsets`, `sources` and `weight_indices` of `apply_sparse_layer`."""
    sources, destinations = edges.T
    order = np.argsort(destinations, kind="stable")
    row_pointers = np.searchsorted(destinations[order], np.arange(first_output, node_count + 1))
    return np.append(node_count - first_output, row_pointers), sources[order], order


def _act(
    first_output: int,
    output_count: int,
    has_bias: bool,
    dense_neuron_count: int | None,
    parameters: BufferView,
    observation: BufferView,
    memory: BufferView,
    *csr_arrays: BufferView,
) -> BufferView:
    """Update all neurons (output and hidden nodes) synchronously, and return the outputs.

    `memory` holds the value of every node, followed by a buffer for the neurons' next values.
    """
    memory.assign(observation)
    if has_bias:
        memory[first_output - 1] = 1.0
    neuron_count: Any = csr_arrays[0][0] if csr_arrays else dense_neuron_count
    neurons = memory[first_output:]
    next_values = neurons[neuron_count : neuron_count + neuron_count]
    if csr_arrays:
        apply_sparse_layer(parameters, memory, next_values, apply_softsign, *csr_arrays)
    else:
        nodes = memory[: first_output + neuron_count]
        apply_dense_layer(parameters, nodes, next_values, apply_softsign, has_bias=False)
    neurons.assign(next_values)
    return neurons[:output_count]

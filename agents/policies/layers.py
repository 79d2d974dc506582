"""Dense and sparse neural network layers, as traced functions."""

from collections.abc import Callable
from typing import Any

from swim_envs.compiler.buffers import BufferView
from swim_envs.maths import Real, loop

type Activation = Callable[[Real], Real]

# Nodes per loop iteration. Their sums share each input load, and are independent of each other.
_UNROLL_FACTOR = 5


def apply_softsign(x: Real) -> Real:
    return x / (1 + abs(x))


def apply_dense_layer(
    parameters: BufferView,
    inputs: BufferView,
    outputs: BufferView,
    activation: Activation,
    has_bias: bool,
) -> None:
    """Write `activation(W @ inputs + b)` to `outputs`.

    `parameters` has one row per output: a weight per input, followed by the bias if `has_bias`.
    """
    row_size = len(inputs) + has_bias

    def compute_nodes(first_node: Any, node_count: int) -> None:
        rows = [parameters[(first_node + n) * row_size :] for n in range(node_count)]

        def accumulate(index: Any, totals: list[Real]) -> list[Real]:
            value = inputs[index]
            return [row[index] * value + total for row, total in zip(rows, totals, strict=True)]

        biases = [row[len(inputs)] if has_bias else 0.0 for row in rows]
        outputs[first_node:].assign(
            [activation(total) for total in loop(len(inputs), accumulate, biases)]
        )

    group_count, remainder = divmod(len(outputs), _UNROLL_FACTOR)
    if group_count:
        loop(group_count, lambda index, _: compute_nodes(index * _UNROLL_FACTOR, _UNROLL_FACTOR))
    if remainder:
        compute_nodes(group_count * _UNROLL_FACTOR, remainder)


def apply_sparse_layer(
    parameters: BufferView,
    inputs: BufferView,
    outputs: BufferView,
    activation: Activation,
    row_offsets: BufferView,
    sources: BufferView,
    weight_indices: BufferView,
) -> None:
    """Write `activation(W @ inputs)` to `outputs`, for W in compressed sparse row (CSR) format.

    Args:
        parameters: The weights.
        inputs: The values of the source nodes.
        outputs: Receives the value of each destination node.
        activation: The activation function.
        row_offsets: The number of destination nodes, followed by the CSR row pointers: the index
            of each destination's first edge, and finally the edge count.
        sources: Each edge's index into `inputs`. The edges are sorted by destination.
        weight_indices: Each edge's index into `parameters`.
    """

    def compute_node(node: Any, _: object) -> None:
        first_edge = row_offsets[node + 1]

        def accumulate(offset: Any, total: Real) -> Real:
            weight = parameters[weight_indices[first_edge + offset]]
            return weight * inputs[sources[first_edge + offset]] + total

        outputs[node] = activation(loop(row_offsets[node + 2] - first_edge, accumulate, 0.0))

    loop(row_offsets[0], compute_node)

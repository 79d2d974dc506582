"""A diagram of a neural network policy."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, FancyArrowPatch

from agents.plots import style
from agents.plots.protocols import ControllerLike
from agents.policies import MLP, RecurrentNet, count_hidden_nodes
from swim_envs.registry import is_task_spec, make_task_from_spec

_MAX_EDGES = 300
_MAX_INPUTS = 40  # With more inputs, only those that have a visible edge are drawn.
_NODE_SIZE = 24  # In typographic points.
_MIN_LABELED_NODE_SIZE = 14
_COLUMN_HEIGHT = 250  # In typographic points.


def network(figure: Figure, controller: ControllerLike) -> None:
    """Draw inputs on the left and outputs on the right. Edge width shows the weight's magnitude.

    Raises:
        ValueError: If the controller's policy is neither a `RecurrentNet` nor an `MLP`.
    """
    policy, interface, weights = controller.policy, controller.interface, controller.parameters
    if not isinstance(policy, RecurrentNet | MLP):
        raise ValueError(
            f"a network diagram requires a RecurrentNet or an MLP, but the policy is {policy!r}"
        )
    edges = policy.get_edges(interface)
    visible = np.argsort(np.abs(weights))[-_MAX_EDGES:]
    # Nodes are numbered in this order: observations, the bias, outputs, hidden nodes.
    input_count = interface.inputs + getattr(policy, "bias", True)
    inputs = [
        node
        for node in range(input_count)
        if input_count <= _MAX_INPUTS or node in edges[visible, 0]
    ]
    outputs = range(input_count, input_count + interface.outputs)
    hidden = range(outputs.stop, outputs.stop + count_hidden_nodes(policy))
    positions = _compute_positions(policy, inputs, outputs, hidden)

    figure.set_size_inches(8, 5.5)
    axes = figure.subplots()
    axes.set(xlim=(-0.6, 11), ylim=(-3.8, 3.6), aspect="equal")
    axes.axis("off")
    max_magnitude = np.abs(weights).max() or 1
    for (source, destination), weight in zip(edges[visible], weights[visible], strict=True):
        strength = abs(weight) / max_magnitude
        edge_style = _get_sign_style(weight)
        edge_style |= {"linewidth": 0.4 + 2.6 * strength, "alpha": 0.45 + 0.55 * strength}
        x, y = positions[source]
        if source == destination:
            axes.add_patch(Circle((x + 0.3, y + 0.3), 0.25, fill=False, **edge_style))
            continue
        curvature = 0.04 if source < input_count or isinstance(policy, MLP) else 0.25
        arrow = FancyArrowPatch(
            (x, y),
            positions[destination],
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={curvature}",
            mutation_scale=10,
            shrinkA=_NODE_SIZE / 2 + 1,
            shrinkB=_NODE_SIZE / 2 + 1,
            **edge_style,
        )
        axes.add_patch(arrow)

    input_names = [*_get_observation_labels(controller), "bias"]
    tallest_layer = max(policy.hidden, default=1) if isinstance(policy, MLP) else len(hidden)
    for node, (x, y) in positions.items():
        if node < input_count:
            name, marker, column_length = input_names[node], "s", len(inputs)
        elif node in outputs:
            name, marker, column_length = f"u{node - input_count}", "o", len(outputs)
        else:
            name, marker, column_length = f"h{node - outputs.stop}", "o", tallest_layer
        size = min(_NODE_SIZE, _COLUMN_HEIGHT / column_length)
        axes.plot(x, y, marker, markersize=size, mfc="0.85" if node in outputs else "w", mec="k")
        if node < input_count:
            label = style.escape_mathtext(name)
            axes.text(x - 0.4, y, label, ha="right", va="center", fontsize=min(9, size))
        elif size >= _MIN_LABELED_NODE_SIZE:
            axes.text(x, y, name, ha="center", va="center", fontsize=size * 0.375)

    title = f"{len(hidden)} hidden node{'' if len(hidden) == 1 else 's'}, {len(weights)} weights"
    if len(visible) < len(weights):
        title += f" (the {len(visible)} largest shown)"
    axes.set_title(title)
    axes.legend(
        [Line2D([], [], **_get_sign_style(sign)) for sign in (1, -1)],
        ["positive", "negative"],
        title="left: observation, h: hidden, u: output",
        ncols=2,
        frameon=False,
        loc="upper center",
        bbox_to_anchor=(0.5, 0.04),
    )


def _get_observation_labels(controller: ControllerLike) -> Sequence[str]:
    """Return the task's labels if they fit the controller, and otherwise x0, x1 and so on."""
    spec, input_count = gym.registry.get(controller.env_id or ""), controller.interface.inputs
    if spec and is_task_spec(spec):
        labels = make_task_from_spec(spec, controller.env_kwargs)[0].observation_labels()
        if len(labels) == input_count:
            return labels
    return [f"x{index}" for index in range(input_count)]


def _compute_positions(
    policy: RecurrentNet | MLP, inputs: Sequence[int], outputs: range, hidden: range
) -> dict[int, tuple[float, float]]:
    """Return the (x, y) position of each node, with x from 0 to 10."""
    # Hidden nodes lie on an ellipse, so that the edges between them cross no other node.
    angles = 2 * np.pi * (np.arange(len(hidden)) + 0.25) / max(1, len(hidden))
    positions = {
        node: (5 + 1.8 * np.cos(angle), 2.6 * np.sin(angle))
        for node, angle in zip(hidden, angles, strict=True)
    }
    # Each column has an x coordinate, a half height and its nodes.
    columns: list[tuple[float, float, Any]] = [(0.0, 3.4, inputs), (10.0, 3.0, outputs)]
    if isinstance(policy, MLP) and hidden:  # An MLP's hidden layers form columns instead.
        layers = np.split(hidden, np.cumsum(policy.hidden)[:-1])
        columns += [
            (10 * depth / (len(layers) + 1), 3.3, layer) for depth, layer in enumerate(layers, 1)
        ]
    for x, half_height, nodes in columns:
        heights = np.linspace(half_height, -half_height, len(nodes) + 2)[1:-1]
        positions |= {node: (x, y) for node, y in zip(nodes, heights, strict=True)}
    return positions


def _get_sign_style(weight: float) -> dict[str, Any]:
    if weight >= 0:
        return {"color": style.BLUE, "linestyle": "-"}
    return {"color": style.ORANGE, "linestyle": "--"}

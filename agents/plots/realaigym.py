"""The parts of the two RealAIGym scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from agents.plots import style
from agents.plots.protocols import RealAIGymScoreLike

_EPISODE_SECONDS = 10.0


def realaigym(figure: Figure, score: RealAIGymScoreLike) -> None:
    """Plot the nominal episode and its penalties, and the outcome at each disturbance level."""
    figure.set_size_inches(10, 6.5)
    (episode_axes, penalty_axes), (outcome_axes, rate_axes) = figure.subplots(
        2, 2, width_ratios=(3, 2), height_ratios=(2, 3)
    )
    _plot_episode(episode_axes, score)
    _plot_outcomes(outcome_axes, score)
    _plot_bars(penalty_axes, score.penalties, "penalty", f"Performance {score.performance:.3f}")
    _plot_bars(rate_axes, score.success_rates, "success rate", f"Robustness {score.robustness:.3f}")


def _plot_episode(axes: Axes, score: RealAIGymScoreLike) -> None:
    times = np.linspace(0, _EPISODE_SECONDS, len(score.states))[:-1]
    is_shown = times <= score.metrics["time"] + 1.5
    curves = {"theta1 (rad)": score.states[:-1, 0], "theta2 (rad)": score.states[:-1, 1]}
    for index, (label, values) in enumerate((curves | {"torque (N m)": score.torques}).items()):
        line_style: dict[str, Any] = style.get_line_style(index) | {
            "marker": None,
            "linewidth": 1.5,
        }
        axes.plot(times[is_shown], values[is_shown], label=label, **line_style)
    style.label_axes(axes, "time (s)", "")
    axes.set_title(f"Nominal episode of the {score.robot}")
    axes.legend(frameon=False)


def _plot_outcomes(axes: Axes, score: RealAIGymScoreLike) -> None:
    colors, labels = ListedColormap([style.ORANGE, style.BLUE]), []
    for row, (name, levels) in enumerate(score.levels.items()):
        edges = np.linspace(0, 1, len(levels) + 1), [row - 0.4, row + 0.4]
        outcomes = score.outcomes[name][np.newaxis]
        axes.pcolormesh(*edges, outcomes, cmap=colors, vmin=0, vmax=1, edgecolors="w", lw=0.3)
        labels.append(name if name == "pulses" else f"{name}: {levels[0]:.2g} to {levels[-1]:.2g}")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xticks=[], title="Levels that pass (blue) and fail (orange)")
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)


def _plot_bars(axes: Axes, values: dict[str, float], x_label: str, title: str) -> None:
    bars = axes.barh(list(values), list(values.values()), color=style.BLUE)
    axes.bar_label(bars, fmt="%.3f", padding=3)
    style.label_axes(axes, x_label, "")
    axes.set_title(title)
    axes.margins(x=0.2)
    axes.invert_yaxis()

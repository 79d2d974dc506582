"""A controller's return as a function of each task parameter."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.plots import style
from agents.plots.protocols import SweepLike


def sweep(figure: Figure, result: SweepLike) -> None:
    """Plot the return in one panel per swept parameter."""
    names = list(result.values)
    column_count = min(4, len(names))
    row_count = math.ceil(len(names) / column_count)
    figure.set_size_inches(max(6, 2.7 * column_count), 2.2 * row_count + 0.6)
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    for index, name in enumerate(names):
        _plot_parameter(panels[index], result, name, "" if index % column_count else "return")
    if not any((returns > 0).any() for returns in result.returns.values()):
        panels[0].set_yscale("symlog", linthresh=0.01)  # Costs span many orders of magnitude.
        panels[0].set_ylim(top=0.002)
    for axes in panels[len(names) :]:
        axes.remove()
    legend_entries = panels[0].get_legend_handles_labels()
    figure.legend(*legend_entries, loc="outside lower center", ncols=4, frameon=False)


def _plot_parameter(axes: Axes, result: SweepLike, name: str, y_label: str) -> None:
    """Plot the return against the parameter `name`, or against its last element for a tuple."""
    values, returns = result.values[name], result.returns[name]
    positions = [np.ravel(value)[-1] for value in values]
    low, high = np.quantile(returns, [0.1, 0.9], axis=1)
    axes.fill_between(
        positions, low, high, color=style.BLUE, alpha=0.2, linewidth=0, label="percentiles 10-90"
    )
    axes.plot(positions, returns.mean(axis=1), color=style.BLUE, label="mean")
    if (nominal_value := result.nominal_values[name]) is not None:
        position = np.ravel(nominal_value)[-1]
        axes.axvline(position, color=style.GRAY, linewidth=1, label="nominal value")
    if result.threshold is not None:
        axes.axhline(result.threshold, color="k", linestyle=":", label="threshold")
    x_label = style.escape_mathtext(name)
    if len(set(np.ravel(values[-1]))) > 1:
        x_label += " (last element)"
    style.label_axes(axes, x_label, y_label)

"""Figures that compare the methods of a study. Runs are loaded one at a time."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from agents.plots import style
from agents.plots.protocols import RunLike, StudyLike
from swim_envs.arrays import FloatArray

# Returns a metric of a run at each of the given episode counts.
type Metric = Callable[[RunLike, FloatArray], FloatArray]

_SAMPLE_COUNT = 250  # Points per curve.


def _sample_step_function(changes: NDArray[Any], column: int, episodes: FloatArray) -> FloatArray:
    """Return `column` of the latest row of `changes` at each episode count, or NaN if none."""
    row_counts = np.searchsorted(changes[:, 0], episodes, side="right")
    return np.append(np.nan, changes[:, column])[row_counts]


def _sample_best_return(run: RunLike, episodes: FloatArray) -> FloatArray:
    return _sample_step_function(run.bests, 1, episodes)


def _sample_candidate_return(run: RunLike, episodes: FloatArray) -> FloatArray:
    """Return the next candidate's return at each episode count, or NaN after the last one."""
    return np.append(run.returns, np.nan)[np.searchsorted(run.candidate_episodes(), episodes)]


def _sample_hidden_node_count(run: RunLike, episodes: FloatArray) -> FloatArray:
    return _sample_step_function(run.sizes, 1, episodes)


def _sample_parameter_count(run: RunLike, episodes: FloatArray) -> FloatArray:
    return _sample_step_function(run.sizes, 2, episodes)


_RETURN_METRICS: dict[str, Metric] = {
    "return of each episode": _sample_candidate_return,
    "best return so far": _sample_best_return,
}


def _compute_curves(
    study: StudyLike, metric: Metric
) -> tuple[FloatArray, list[tuple[FloatArray, FloatArray]]]:
    """Return sampled episode counts, and each method's mean and standard deviation at them."""
    episodes = np.unique(np.linspace(1, study.budget, _SAMPLE_COUNT).round())
    curves = []
    for runs in study.get_finished_runs().values():
        values = np.array([metric(run, episodes) for run in runs])
        # NumPy warns about episode counts at which too few runs have a value.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            curves.append((np.nanmean(values, axis=0), np.nanstd(values, axis=0, ddof=1)))
    return episodes, curves


def _plot_means(
    axes: Axes, study: StudyLike, metric: Metric, y_label: str, show_error_bars: bool = False
) -> None:
    """Plot one line per method, with the mean of `metric` over its runs."""
    episodes, curves = _compute_curves(study, metric)
    for index, (mean, std) in enumerate(curves):
        line_style = style.get_line_style(index)
        if show_error_bars:  # Staggered, so that the bars of different methods do not overlap.
            interval = max(1, len(episodes) // 7)
            marked = slice((index + 1) * interval // (len(curves) + 1), None, interval)
            line_style["markevery"] = marked
            bars = episodes[marked], mean[marked], std[marked]
            axes.errorbar(*bars, fmt="none", color=line_style["color"], elinewidth=0.7, alpha=0.7)
        axes.plot(episodes, mean, linewidth=1.2, **line_style)
    style.label_axes(axes, "episodes", y_label)


def _add_method_legend(figure: Figure, study: StudyLike) -> None:
    labels = [style.escape_mathtext(label) for label in study.get_finished_runs()]
    handles = [Line2D([], [], **style.get_line_style(index)) for index in range(len(labels))]
    for handle in handles:
        handle.set_markevery(None)
    placement: dict[str, Any] = {"loc": "outside right center"}
    if len(labels) <= 6:
        placement = {"loc": "outside lower center", "ncols": 3}
    figure.legend(handles, labels, frameon=False, handlelength=3, **placement)


def comparison(figure: Figure, study: StudyLike) -> None:
    """Plot the mean and standard deviation of the returns, with all methods on shared axes."""
    figure.set_size_inches(10, 4.6)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (y_label, metric) in zip(panels, _RETURN_METRICS.items(), strict=True):
        _plot_means(axes, study, metric, y_label, show_error_bars=True)
    figure.suptitle("Mean and standard deviation over runs")
    _add_method_legend(figure, study)


def methods(figure: Figure, study: StudyLike) -> None:
    """Plot the mean and standard deviation of the returns, with one panel per method."""
    labels = list(study.get_finished_runs())
    column_count = min(3, len(labels))
    row_count = math.ceil(len(labels) / column_count)
    figure.set_size_inches(max(6, 3.4 * column_count), 2.7 * row_count + 0.6)
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    line_styles = ("0.4", 0.7), (style.BLUE, 2)
    for (name, metric), (color, width) in zip(_RETURN_METRICS.items(), line_styles, strict=True):
        episodes, curves = _compute_curves(study, metric)
        for axes, (mean, std) in zip(panels, curves, strict=False):
            axes.plot(episodes, mean, color=color, linewidth=width, label=name)
            axes.fill_between(episodes, mean - std, mean + std, color=color, alpha=0.2, linewidth=0)
    for index, label in enumerate(labels):
        panels[index].set_title(style.escape_mathtext(label), fontsize=10)
        style.label_axes(panels[index], "episodes", "" if index % column_count else "return")
    for axes in panels[len(labels) :]:
        axes.remove()
    legend_entries = panels[0].get_legend_handles_labels()
    figure.legend(*legend_entries, loc="outside lower center", ncols=2, frameon=False)


def finals(figure: Figure, study: StudyLike) -> None:
    """Plot each run's best return. If all are negative, plot them as costs on a log axis."""
    best_returns = {
        label: np.array([run.best_return for run in runs])
        for label, runs in study.get_finished_runs().items()
    }
    should_plot_costs = all((returns < 0).all() for returns in best_returns.values())
    sign = -1 if should_plot_costs else 1
    figure.set_size_inches(8, 1.4 + 0.36 * len(best_returns))
    axes = figure.subplots()
    for row, returns in enumerate(best_returns.values()):
        values = sign * returns
        extremes = [values.min(), values.max()]
        axes.plot(extremes, [row, row], "|-", color="k", markersize=10, linewidth=1)
        axes.plot(values, np.full(len(values), row), ".", color=style.GRAY, alpha=0.6)
        axes.plot(values.mean(), row, "D", color=style.BLUE)
    if study.threshold is not None and (study.threshold < 0 or not should_plot_costs):
        axes.axvline(sign * study.threshold, color="k", linestyle=":")
    labels = [style.escape_mathtext(label) for label in best_returns]
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.set_xscale("log" if should_plot_costs else "linear")
    x_label = "best cost (negated return)" if should_plot_costs else "best return"
    style.label_axes(axes, x_label, "")
    axes.set_title(
        "Runs (dots), mean (diamond), range (line) and success threshold (dotted)", fontsize=10
    )


def success(figure: Figure, study: StudyLike) -> None:
    """Plot the fraction of runs that have reached the success threshold."""
    threshold = study.threshold
    if threshold is None:
        raise ValueError(
            "kind='success' requires a success threshold, but the study has none; pass target "
            "to compare, or use an environment with a reward_threshold"
        )

    def sample_success(run: RunLike, episodes: FloatArray) -> FloatArray:
        return (episodes >= run.episodes_to(threshold)).astype(np.float64)

    figure.set_size_inches(9, 4.4)
    axes = figure.subplots()
    _plot_means(axes, study, sample_success, f"fraction of runs with return ≥ {threshold:g}")
    axes.set_ylim(-0.03, 1.03)
    _add_method_legend(figure, study)


def sizes(figure: Figure, study: StudyLike) -> None:
    """Plot the mean numbers of hidden nodes and parameters of the policy being optimized."""
    figure.set_size_inches(11, 4.4)
    node_axes, parameter_axes = figure.subplots(1, 2)
    _plot_means(node_axes, study, _sample_hidden_node_count, "hidden nodes")
    _plot_means(parameter_axes, study, _sample_parameter_count, "parameters")
    _add_method_legend(figure, study)


# The keys are the values of `kind` in `Study.plot`, and the file names that `swim compare` writes.
STUDY_FIGURES: dict[str, style.PlotFunction[StudyLike]] = {
    "comparison": comparison,
    "methods": methods,
    "finals": finals,
    "success": success,
    "sizes": sizes,
}

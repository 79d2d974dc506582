"""The time series of one episode."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from agents.plots import style
from agents.plots.protocols import EpisodeLike
from swim_envs import Task
from swim_envs.tasks.actuators import compute_torques

type Series = dict[str, NDArray[Any]]  # Values per step, by name.

_MAX_LINES, _MAX_LEGEND_ROWS = 36, 6  # Per panel.
_QUANTITIES_BY_UNIT = {
    "m": "position",
    "rad": "angle",
    "m/s": "velocity",
    "rad/s": "angular\nvelocity",
}


def episode(figure: Figure, trajectory: EpisodeLike) -> None:
    """Plot a task's states and torques, or else observations and actions, and then the reward."""
    columns = trajectory.to_columns()
    times = columns["time" if trajectory.dt else "step"]
    if trajectory.task:
        panels = _build_task_panels(trajectory.task, columns)
    else:
        panels = {prefix: _select_columns(columns, prefix) for prefix in ("observation", "action")}
    panels["reward"] = {"": columns["reward"]}

    figure.set_size_inches(8, 0.7 + 1.45 * len(panels))
    all_axes = figure.subplots(len(panels), sharex=True)
    for axes, (y_label, series) in zip(all_axes, panels.items(), strict=True):
        series = dict(list(series.items())[:_MAX_LINES])
        for index, values in enumerate(series.values()):
            line_style = style.get_line_style(index) | {"marker": None, "linewidth": 1.2}
            axes.plot(times, values, **line_style)
        style.label_axes(axes, "", style.escape_mathtext(y_label))
        if any(series):
            axes.legend(
                axes.lines,  # Explicit entries, or a name with a leading underscore is hidden.
                list(map(style.escape_mathtext, series)),
                loc="center left",
                bbox_to_anchor=(1, 0.5),
                frameon=False,
                fontsize=8,
                ncols=-(-len(series) // _MAX_LEGEND_ROWS),
            )
    all_axes[-1].set_xlabel("time (s)" if trajectory.dt else "step")
    figure.suptitle(f"Return {trajectory.total:.4g}")
    figure.align_ylabels()


def _build_task_panels(task: Task, columns: Series) -> dict[str, Series]:
    """Return one panel per unit of the state and one for the torques, by axis label."""
    panels: dict[str, Series] = {}
    for label in task.state_labels():
        name, unit = _split_label(label)
        y_label = f"{_QUANTITIES_BY_UNIT.get(unit, 'state')} ({unit})" if unit else "state"
        panels.setdefault(y_label, {})[name] = columns[label]
    actions = [np.clip(action, -1, 1) for action in _select_columns(columns, "action").values()]
    if len(actions) == len(labels := task.action_labels()):  # A wrapper may change the actions.
        for label, torques in zip(labels, compute_torques(task, actions), strict=True):
            name, unit = _split_label(label)
            panels.setdefault(f"command ({unit})" if unit else "command", {})[name] = torques
    return panels


def _split_label(label: str) -> tuple[str, str]:
    """Return the parts of "name (unit)", or all of `label` and an empty unit."""
    name, _, unit = label.partition(" (")
    return name, unit.removesuffix(")")


def _select_columns(columns: Series, prefix: str) -> Series:
    """Return the columns named "`prefix` 0", "`prefix` 1" and so on, by their index."""
    return {name.split()[1]: columns[name] for name in columns if name.startswith(f"{prefix} ")}

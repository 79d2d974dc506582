"""Figures of a swimmer that is controlled by a central pattern generator (CPG)."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.plots import style
from agents.plots.protocols import EpisodeLike
from swim_envs.arrays import FloatArray
from swim_envs.tasks import Swimmer

_HEAD_COLOR = "#da3030"


def _get_times_and_states(episode: EpisodeLike) -> tuple[FloatArray, FloatArray]:
    """Return the time and the state at the end of each step."""
    assert episode.states is not None
    return episode.to_columns()["time"], episode.states[1:]


def oscillators(figure: Figure, episode: EpisodeLike, policy_states: FloatArray) -> None:
    """Plot the phase locking of the first two oscillators, and the joint angles that track them.

    Args:
        figure: The figure to draw on.
        episode: An episode of a swimmer.
        policy_states: The CPG's phases followed by its amplitudes, of shape (steps, 2 * joints).
    """
    times, states = _get_times_and_states(episode)
    phases, amplitudes = np.split(policy_states, 2, axis=1)
    target_angles = amplitudes * np.sin(phases)
    joint_count = min(2, phases.shape[1])
    figure.set_size_inches(7.5, 6)
    output_axes, phase_axes, angle_axes = figure.subplots(3, sharex=True)
    for joint in range(joint_count):
        line_style = style.get_line_style(joint) | {"marker": None}
        output_axes.plot(times, target_angles[:, joint], label=f"joint {joint + 1}", **line_style)
        angle_axes.plot(times, states[:, 3 + joint] - states[:, 2 + joint], **line_style)
    phase_axes.plot(times, phases[:, joint_count - 1] - phases[:, 0], color="k")
    style.label_axes(output_axes, "", "oscillator output (rad)")
    style.label_axes(phase_axes, "", "phase difference (rad)")
    style.label_axes(angle_axes, "time (s)", "joint angle (rad)")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)


def gait(figure: Figure, episode: EpisodeLike) -> None:
    """Plot the swimmer along its whole trajectory, and six snapshots of the final second."""
    task = episode.task
    assert isinstance(task, Swimmer)
    times, states = _get_times_and_states(episode)
    third_of_body = task.link_length * task.links / 3
    figure.set_size_inches(9, 4.6)
    path_axes, snapshot_axes = figure.subplots(2)

    def draw_body(axes: Axes, index: int, offset: tuple[float, float], color: str) -> None:
        points = np.array(task.points(states[index])) + offset
        axes.plot(*points.T, "-o", color=color, linewidth=2, markersize=3)
        axes.plot(*points[-1], "o", color=_HEAD_COLOR, markeredgecolor="k", markersize=7)

    for fraction in np.linspace(0, 1, 4):
        gray_level = f"{0.7 * (1 - fraction):.2f}"
        draw_body(path_axes, round(fraction * (len(times) - 1)), (0, 0), gray_level)
    path_axes.plot(states[:, 0], states[:, 1], ":", color=style.ORANGE)
    path_axes.set_title(f"Return {episode.total:.2f}: trajectory from start (light) to end (dark)")
    style.label_axes(path_axes, "x (m)", "y (m)")

    for snapshot, time in enumerate(np.linspace(max(0, times[-1] - 1), times[-1], 6)):
        index = int(np.abs(times - time).argmin())
        row, column = divmod(snapshot, 3)
        x, y = 3.4 * third_of_body * column, -1.9 * third_of_body * row
        draw_body(snapshot_axes, index, (x - states[index, 0], y - states[index, 1]), style.BLUE)
        label = f"{times[index]:.1f} s"
        snapshot_axes.text(x, y + 0.6 * third_of_body, label, ha="center", fontsize=9)
    snapshot_axes.axis("off")
    for axes in (path_axes, snapshot_axes):
        axes.set_aspect("equal", adjustable="datalim")

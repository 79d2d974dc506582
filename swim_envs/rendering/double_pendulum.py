"""The side view of the double pendulum, with the goal configuration in the background."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from swim_envs.physics.double_pendulum import compute_link_ends
from swim_envs.rendering import canvas as c
from swim_envs.rendering.state import RenderState
from swim_envs.tasks.double_pendulum import DoublePendulum
from swim_envs.tasks.underactuated import UnderactuatedPendulum

_PIVOT = (c.WIDTH / 2, (c.HEIGHT + c.HEADER) / 2)
_TOTAL_LENGTH_PIXELS = 170
_TRAIL_SECONDS = 1.5  # The duration of the tip trajectory that is drawn.


def draw_scene(canvas: c.Canvas, task: DoublePendulum, render_state: RenderState) -> None:
    """Draw the goal, the recent trajectory of the tip, the links and the cost indicator."""
    pixel_lengths = [length * _TOTAL_LENGTH_PIXELS / sum(task.lengths) for length in task.lengths]

    def locate_elbow_and_tip(state: Any) -> Sequence[Any]:
        """Return pixel coordinates for one state, or for an array with one state per column."""
        link_ends = compute_link_ends(state, pixel_lengths)[1:]
        return [(_PIVOT[0] + x, _PIVOT[1] - y) for x, y in link_ends]

    _, goal = locate_elbow_and_tip((0.0, 0.0))
    canvas.rod(c.PALE_GREEN, _PIVOT, goal, 14)
    canvas.label("goal", goal[0] + 22, goal[1] - 6, c.GREEN)

    trail_steps = max(2, int(task.count_ticks(_TRAIL_SECONDS)) // task.frame_skip)
    recent_states = list(islice(reversed(render_state.states), trail_steps))
    _, trail = locate_elbow_and_tip(np.transpose(recent_states))
    canvas.path(c.ORANGE, np.transpose(trail).tolist())

    elbow, tip = locate_elbow_and_tip(render_state.states[-1])
    canvas.link_pixels = _PIVOT, elbow, tip
    canvas.rod(c.INK, _PIVOT, elbow, 8)
    canvas.rod(c.BLUE, elbow, tip, 8)
    if isinstance(task, UnderactuatedPendulum):
        canvas.disc(c.GREY, (_PIVOT, elbow)[task.driven_joint], 13)  # The motor.
    for joint in (_PIVOT, elbow):
        canvas.disc(c.PAPER, joint, 4)
    canvas.disc(c.ORANGE, tip, 4)
    canvas.draw_push_arrows((_PIVOT, elbow), render_state.push_torques, task.get_torque_limits())

    if task.reward_form != "cost":
        return
    if task.is_cost_active(render_state.time):
        canvas.disc(c.RED, (26, c.HEIGHT - 22), 6)
        canvas.label("cost is active", 40, c.HEIGHT - 29, c.RED, 22)
    else:
        canvas.disc(c.FAINT, (26, c.HEIGHT - 22), 6)
        canvas.label(f"cost starts at {task.cost_start:g} s", 40, c.HEIGHT - 29, c.GREY, 22)

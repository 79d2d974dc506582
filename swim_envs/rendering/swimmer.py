"""The top view of the swimmer, with the path of its center of mass and any target."""

import math
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np

from swim_envs.rendering import canvas as c
from swim_envs.rendering.state import Camera, RenderState
from swim_envs.tasks.swimmer import Swimmer
from swim_envs.tasks.swimmer_target import SUCCESS_DISTANCE
from swim_envs.tasks.task import get_target

_MAX_LINK_PIXELS, _MAX_BODY_PIXELS = 92, 480
_CENTER = (c.WIDTH * 0.58, (c.HEIGHT + c.HEADER) / 2)  # Offset to the right, to show the trail.
_TRAIL_INTERVAL_TICKS = 4
_MIN_VIEW_RADIUS = 5.5  # m, with a target


def draw_scene(canvas: c.Canvas, task: Swimmer, render_state: RenderState) -> None:
    """Draw a grid in world coordinates, the trajectory of the center of mass, and the links."""
    state = render_state.states[-1]
    target = get_target(task, state)
    camera = canvas.camera = _place_camera(task, state, target)
    (center_x, center_y), center_pixel, scale = camera
    radius = round(3 + 5 * scale * task.link_length / _MAX_LINK_PIXELS)

    def to_pixels(x: float, y: float) -> c.Point:
        return camera.to_pixel((x, y))

    spacing = _choose_grid_spacing(_MAX_LINK_PIXELS / scale)
    canvas.box(c.FAINT, to_pixels(0, 0)[0] - 1, 0, 3, c.HEIGHT)  # The line x = 0.
    rows = _get_grid_indices(center_y, center_pixel[1] / scale, spacing)
    row_positions = [to_pixels(0, row * spacing)[1] for row in rows]
    for column in _get_grid_indices(center_x, center_pixel[0] / scale, spacing):
        x = to_pixels(column * spacing, 0)[0]
        for y in row_positions:
            canvas.box(c.SILVER, x - 4, y, 9, 1)
            canvas.box(c.SILVER, x, y - 4, 1, 9)
        canvas.box(c.GREY, x, c.HEIGHT - 22, 1, 22)
        canvas.label(f"{column * spacing:.10g} m", x + 5, c.HEIGHT - 20)
    if target:
        canvas.draw_target(to_pixels(*target), max(6, round(SUCCESS_DISTANCE * scale)))

    stride = max(1, _TRAIL_INTERVAL_TICKS // task.frame_skip)
    trail = [*islice(render_state.states, 0, None, stride), state]
    canvas.path(c.ORANGE, [to_pixels(past_state[0], past_state[1]) for past_state in trail])

    points = canvas.link_pixels = [to_pixels(*point) for point in task.points(state)]
    for start, end in pairwise(points):
        canvas.rod(c.BLUE, start, end, radius)
    for joint in points[1:-1]:
        canvas.disc(c.PAPER, joint, radius // 2)
    canvas.disc(c.RED, points[-1], radius * 13 // 8)
    canvas.draw_push_arrows(points[1:-1], render_state.push_torques, task.get_torque_limits())


def _place_camera(task: Swimmer, state: Sequence[float], target: Sequence[float]) -> Camera:
    """Track the center of mass. With a target, stay at the origin while both are in view."""
    scale = min(_MAX_LINK_PIXELS, _MAX_BODY_PIXELS / task.links) / task.link_length
    if not target:
        return Camera((state[0], state[1]), _CENTER, scale)
    half_view = np.array([c.WIDTH, c.HEIGHT - c.HEADER]) / 2
    body_radius = task.links * task.link_length / 2
    low = np.minimum(np.subtract(state[:2], body_radius), np.subtract(target, SUCCESS_DISTANCE))
    high = np.maximum(np.add(state[:2], body_radius), np.add(target, SUCCESS_DISTANCE))
    scale = min(
        scale, half_view[1] / (_MIN_VIEW_RADIUS + body_radius / 2), *(2 * half_view / (high - low))
    )
    center = np.clip(0.0, high - half_view / scale, low + half_view / scale)
    return Camera(tuple(center.tolist()), (c.WIDTH / 2, _CENTER[1]), float(scale))


def _choose_grid_spacing(target: float) -> float:
    """Return the smallest of ..., 0.5, 1, 2, 5, 10, ... that is at least 80% of `target`."""
    power = 10.0 ** math.floor(math.log10(target))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= 0.8 * target)


def _get_grid_indices(center: float, radius: float, spacing: float) -> range:
    """Return the indices of the grid lines within `radius` of `center`.

    The range starts one line earlier, because that line's label may still be visible.
    """
    return range(math.floor((center - radius) / spacing), math.ceil((center + radius) / spacing))

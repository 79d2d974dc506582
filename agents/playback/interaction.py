"""Converts the input in the window of `swim watch` to pushes and targets. Loads pygame."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from swim_envs.arrays import FloatArray
from swim_envs.env import TaskEnv
from swim_envs.rendering import canvas
from swim_envs.rendering.state import Frame
from swim_envs.rendering.window import InputState
from swim_envs.tasks.actuators import count_joints
from swim_envs.tasks.equations import call_equation
from swim_envs.tasks.task import get_target

_HELP_LINES = "drag or arrow keys: push", "space: pause", "R: restart", "Q: quit"
_STRENGTH = 1.5  # The largest push, relative to the strongest actuator.
_FULL_STRENGTH_PIXELS = 100  # The drag distance at which a push has that strength.
_MIN_KEY_PUSH_SECONDS = 0.15  # Even the shortest key press must have a visible effect.


class _LinkPoint(NamedTuple):
    """A point on a link."""

    link_index: int
    fraction: float  # Of the link's length.

    def locate_on(self, link_ends: object) -> FloatArray:
        start, end = np.asarray(link_ends)[self.link_index : self.link_index + 2]
        return start + self.fraction * (end - start)


class PushInput:
    """Pushes the body of `env` according to the user's input, and draws that input."""

    def __init__(self, env: TaskEnv, input_state: InputState) -> None:
        self._env, self._input = env, input_state
        torque_limits = np.abs(env.task.get_torque_limits())
        self._max_torque = _STRENGTH * (torque_limits.max() or 1.0)
        self._joint_count = count_joints(env.task)
        self._has_target = bool(get_target(env.task, env.task.start))
        self._key_direction, self._key_seconds = np.zeros(2), 0.0
        self._grip: _LinkPoint | None = None
        self._grip_origin: canvas.Point | None = None  # The `drag_start` that `_grip` belongs to.

    def push_body(self) -> None:
        """Apply the current input for the next step."""
        if (
            (click := self._input.consume_click())
            and self._has_target
            and (target := self._env.locate_pixel(click))
        ):
            self._env.set_option("target", target)
        torque = self._compute_key_torque() + self._compute_drag_torque()
        if torque.any():
            self._env.apply_push(self._max_torque * torque, self._env.task.dt)

    def draw_overlay(self, frame: Frame) -> Frame:
        """Draw the key bindings, and a line from the gripped point to the pointer."""
        overlay = canvas.Canvas(frame)
        for index, line in enumerate(("click: move the target",) * self._has_target + _HELP_LINES):
            overlay.label(line, 20, canvas.HEADER + 10 + 16 * index)
        if (anchor := self._locate_anchor()) is not None:
            overlay.rod(canvas.RED, (anchor[0], anchor[1]), self._input.pointer, 3)
            overlay.disc(canvas.RED, self._input.pointer, 6)
        return frame

    def _compute_key_torque(self) -> FloatArray:
        if any(direction := self._input.consume_arrow_direction()):
            if direction != tuple(self._key_direction) or self._key_seconds <= 0:
                self._key_seconds = _MIN_KEY_PUSH_SECONDS
            self._key_direction = np.array(direction)
        elif self._key_seconds <= 0:
            self._key_direction = np.zeros(2)
        self._key_seconds -= self._env.task.dt
        return self._map_axes_to_joints(self._key_direction * (-1, 1))

    def _map_axes_to_joints(self, direction: FloatArray) -> FloatArray:
        """The horizontal axis acts on the first joint, and the vertical axis on the last."""
        torque = np.zeros(self._joint_count)
        torque[0] += direction[0]
        torque[-1] += direction[1]
        return torque

    def _locate_anchor(self) -> FloatArray | None:
        """Return the pixel from which the pointer pulls, or None unless the user is dragging."""
        if (drag_start := self._input.drag_start) is None:
            return None
        if self._has_target and not self._input.has_dragged:  # It may be a click.
            return None
        link_pixels, task = self._env.link_pixels, self._env.task.bind_parameters({})
        if len(link_pixels) < 2 or len(link_pixels) != len(task.points(task.start)):
            return np.array(drag_start, float)
        if self._grip is None or drag_start is not self._grip_origin:
            self._grip, self._grip_origin = _find_nearest_grip(link_pixels, drag_start), drag_start
        return self._grip.locate_on(link_pixels)

    def _compute_drag_torque(self) -> FloatArray:
        """Return torques in [-1, 1] that accelerate the gripped point toward the pointer."""
        if (anchor := self._locate_anchor()) is None:
            return np.zeros(self._joint_count)
        pull = (self._input.pointer - anchor) * (1, -1) / _FULL_STRENGTH_PIXELS
        pull /= max(1.0, math.hypot(*pull))
        if self._grip is None:  # The task draws itself, so its links cannot be located.
            return self._map_axes_to_joints(pull)
        response = self._estimate_response(self._grip)
        if not (largest_gain := np.linalg.norm(np.nan_to_num(response), 2)):
            return np.zeros(self._joint_count)
        # Damped least squares, because a straight chain cannot move along its own axis.
        response = np.nan_to_num(response) / largest_gain
        torque = response.T @ np.linalg.solve(response @ response.T + 0.003 * np.eye(2), pull)
        return torque * min(1.0, math.hypot(*pull) / max(np.abs(torque).max(), 1e-9))

    def _estimate_response(self, grip: _LinkPoint) -> FloatArray:
        """Return the displacement of `grip` per unit of each torque, of shape (2, joints)."""
        task = self._env.task.bind_parameters(self._env.physics)

        def predict_position(torque: FloatArray) -> FloatArray:
            state = self._env.state
            for _ in range(2):  # A torque changes the positions in the second Euler step.
                rates = call_equation(task, "rates", tuple(state.tolist()), tuple(torque.tolist()))
                state = state + 1e-3 * np.array(rates)
            return grip.locate_on(task.points(state.tolist()))

        unpushed = predict_position(np.zeros(self._joint_count))
        return np.transpose([predict_position(x) - unpushed for x in np.eye(self._joint_count)])


def _find_nearest_grip(link_pixels: object, pixel: canvas.Point) -> _LinkPoint:
    grips = []
    for index, (start, end) in enumerate(pairwise(np.asarray(link_pixels))):
        fraction = np.dot(pixel - start, end - start) / max(np.sum((end - start) ** 2), 1e-9)
        grips.append(_LinkPoint(index, float(np.clip(fraction, 0, 1))))
    return min(grips, key=lambda grip: float(np.linalg.norm(grip.locate_on(link_pixels) - pixel)))

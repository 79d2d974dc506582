"""The input and the output of rendering."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Frame = NDArray[np.uint8]  # An RGB image of shape (height, width, 3).

_MAX_HISTORY_STEPS = 2001


class Camera(NamedTuple):
    """Maps points in meters, with y upward, to pixels."""

    center: tuple[float, float]  # m
    center_pixel: tuple[float, float]
    scale: float  # Pixels per meter.

    def to_pixel(self, point: Sequence[float]) -> tuple[float, float]:
        (x, y), (column, row), scale = self
        return column + (point[0] - x) * scale, row - (point[1] - y) * scale

    def to_point(self, pixel: Sequence[float]) -> tuple[float, float]:
        (x, y), (column, row), scale = self
        return x + (pixel[0] - column) / scale, y - (pixel[1] - row) / scale


@dataclass
class RenderState:
    """The data about the current episode that a frame displays."""

    # The most recent physical states, oldest first.
    states: deque[list[float]] = field(default_factory=lambda: deque(maxlen=_MAX_HISTORY_STEPS))
    time: float = 0.0  # s
    torques: list[float] = field(default_factory=list)  # N m, as commanded by the last action.
    push_torques: list[float] = field(default_factory=list)  # N m; empty or zero without a push.
    episode_return: float = 0.0

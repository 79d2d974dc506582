"""Anti-aliased drawing primitives, and the heads-up display (HUD) that all scenes share."""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pygame

from swim_envs.rendering.state import Camera, Frame, RenderState

type Color = tuple[int, int, int]  # Red, green and blue, each from 0 to 255.
type Point = tuple[float, float]

WIDTH, HEIGHT = 768, 432  # 16:9, in multiples of 16, as video encoders require.
HEADER = 52  # The height of the HUD, in pixels.

_VIEW_MARGIN = 30  # Pixels between a followed body and the edge of the frame.

PAPER: Color = (247, 249, 251)  # The background color.
INK: Color = (33, 47, 61)  # The foreground color.
GREY: Color = (112, 126, 140)
SILVER: Color = (170, 182, 194)
FAINT: Color = (218, 225, 232)
BLUE: Color = (36, 104, 172)
RED: Color = (218, 48, 48)
ORANGE: Color = (232, 138, 24)
GREEN: Color = (38, 150, 96)
PALE_GREEN: Color = (203, 233, 215)

_draw_circle = getattr(pygame.draw, "aacircle", pygame.draw.circle)  # Only pygame-ce has aacircle.
_BLANK_FRAME = np.full((HEIGHT, WIDTH, 3), PAPER, np.uint8)


@functools.lru_cache(maxsize=512)
def _render_text(text: str, size: int, color: Color) -> pygame.Surface:
    # Surfaces are cached, not fonts: any environment that calls pygame.quit() invalidates fonts.
    pygame.font.init()
    return pygame.font.Font(None, size).render(text, True, color, PAPER)


class Canvas:
    """A frame of `WIDTH` by `HEIGHT` pixels to draw on.

    Coordinates are in pixels from the top left corner, with y pointing down. A color is an RGB
    tuple of integers from 0 to 255. The HUD covers the top `HEADER` rows.

    Attributes:
        frame: The image, of shape (HEIGHT, WIDTH, 3).
        surface: A pygame surface that shares memory with `frame`, so that no copy is needed.
        link_pixels: The link ends, if the scene sets them, which the mouse can then drag.
        camera: The scene's camera, if it sets one, by which a click moves the target.
    """

    def __init__(self, frame: Frame | None = None) -> None:
        self.frame: Frame = _BLANK_FRAME.copy() if frame is None else frame
        self.link_pixels: Sequence[Point] = ()
        self.camera: Camera | None = None
        self.surface = pygame.image.frombuffer(self.frame.data, self.frame.shape[1::-1], "RGB")

    def box(self, colour: Color, left: float, top: float, width: float, height: float) -> None:
        """Draw a filled, axis-aligned rectangle.

        Args:
            colour: The fill color.
            left: The x coordinate of the left edge.
            top: The y coordinate of the top edge.
            width: The width in pixels.
            height: The height in pixels.
        """
        if abs(left) < 2 * WIDTH and abs(top) < 2 * HEIGHT:
            rectangle = pygame.Rect(round(left), round(top), round(width), round(height))
            # `fill` would shift a rectangle that starts outside the surface, instead of clipping.
            self.surface.fill(colour, rectangle.clip(0, 0, WIDTH, HEIGHT))

    def disc(self, colour: Color, centre: Point, radius: int) -> None:
        """Draw a filled circle.

        Args:
            colour: The fill color.
            centre: The (x, y) coordinates of the center.
            radius: The radius in pixels.
        """
        if abs(centre[0]) < 2 * WIDTH and abs(centre[1]) < 2 * HEIGHT:
            _draw_circle(self.surface, colour, (round(centre[0]), round(centre[1])), radius)

    def rod(self, colour: Color, start: Point, end: Point, radius: int) -> None:
        """Draw a thick line with round caps.

        Args:
            colour: The fill color.
            start: The (x, y) coordinates of one end.
            end: The (x, y) coordinates of the other end.
            radius: Half the line width, in pixels.
        """
        angle = math.atan2(end[1] - start[1], end[0] - start[0])
        normal_x, normal_y = -math.sin(angle), math.cos(angle)

        def compute_corners(half_width: float) -> list[Point]:
            offsets = (
                (start, half_width),
                (end, half_width),
                (end, -half_width),
                (start, -half_width),
            )
            return [(x + offset * normal_x, y + offset * normal_y) for (x, y), offset in offsets]

        # pygame does not anti-alias filled polygons, so lines cover the outer two pixels.
        interior = [(round(x), round(y)) for x, y in compute_corners(radius - 2)]
        pygame.draw.polygon(self.surface, colour, interior)
        for inset in (0.5, 1.0, 1.4, 1.8, 2.2, 2.6):
            pygame.draw.aalines(self.surface, colour, True, compute_corners(radius - inset))
        self.disc(colour, start, radius)
        self.disc(colour, end, radius)

    def path(self, colour: Color, points: Sequence[Point]) -> None:
        """Draw a polyline that is one pixel wide.

        Args:
            colour: The line color.
            points: The (x, y) coordinates of the vertices. Fewer than two draw nothing.
        """
        if len(points) > 1:
            pygame.draw.aalines(self.surface, colour, False, points)

    def label(self, text: str, x: float, y: float, colour: Color = GREY, size: int = 19) -> None:
        """Draw text. The rendered text is cached, so repeating it in later frames is fast.

        Args:
            text: The text to draw.
            x: The x coordinate of the left edge.
            y: The y coordinate of the top edge.
            colour: The text color.
            size: The font size in pixels.
        """
        self.surface.blit(_render_text(text, size, colour), (x, y))

    def draw_number(self, text: str, x: float, y: float) -> None:
        """Draw text that changes in every frame, by caching each character separately."""
        for character in text:
            x += self.surface.blit(_render_text(character, 28, INK), (x, y)).width

    def draw_links(
        self, points: Sequence[Point], initial_points: Sequence[Point], target: Sequence[float] = ()
    ) -> None:
        """Draw links between `points`, in meters, at a scale that fits `initial_points`.

        The camera stays at the origin while the body and any `target` are in view, and otherwise
        follows them.
        """
        if not len(points) or not np.isfinite(points).all():
            return
        total_length = sum(math.dist(*ends) for ends in pairwise(initial_points)) or 1.0
        visible_points = [*points, target] if target else points
        low, high = np.min(visible_points, axis=0), np.max(visible_points, axis=0)
        half_view = np.array([WIDTH, HEIGHT - HEADER]) / 2 - _VIEW_MARGIN
        scale = 1 / max(total_length / (0.3 * (HEIGHT - HEADER)), *((high - low) / 2 / half_view))
        camera = np.clip(0.0, high - half_view / scale, low + half_view / scale)
        self.camera = Camera(tuple(camera.tolist()), (WIDTH / 2, (HEIGHT + HEADER) / 2), scale)
        to_pixel = self.camera.to_pixel

        # A grid with the spacing of the body's length shows the motion of the camera.
        grid_origin = np.array(to_pixel(tuple(np.round(camera / total_length) * total_length)))
        for offset in scale * total_length * np.arange(-4, 5):
            self.box(FAINT, grid_origin[0] + offset, 0, 1, HEIGHT)
            self.box(FAINT, 0, grid_origin[1] + offset, WIDTH, 1)
        self.box(SILVER, 0, to_pixel((0.0, 0.0))[1], WIDTH, 1)
        if target:
            self.draw_target(to_pixel(target))
        pixels = self.link_pixels = list(map(to_pixel, points))
        for ends in pairwise(pixels):
            self.rod(BLUE, *ends, 6)
        for pixel in pixels:
            self.disc(INK, pixel, 7)

    def draw_target(self, center: Point, radius: int = 12) -> None:
        self.disc(PALE_GREEN, center, radius)
        self.disc(GREEN, center, 4)

    def draw_push_value(self, torques: Sequence[float]) -> None:
        """Print the external torque of the largest magnitude, if there is a push."""
        if any(torques):
            self.label("push (N m)", WIDTH - 110, HEIGHT - 74, RED)
            self.draw_number(f"{max(torques, key=abs):+z.2f}", WIDTH - 110, HEIGHT - 57)

    def draw_push_arrows(
        self, joints: Sequence[Point], torques: Sequence[float], torque_limits: Sequence[float]
    ) -> None:
        """Draw each external torque, positive if counterclockwise, as an arrow around its joint."""
        full_torque = max(map(abs, [*torques, *torque_limits]))
        for joint, torque in zip(joints, torques, strict=False):
            if abs(torque) > 0.02 * full_torque:
                self._draw_arc_arrow(joint, math.copysign(1, torque) + 3.5 * torque / full_torque)

    def _draw_arc_arrow(self, center: Point, sweep_angle: float) -> None:
        """Draw an arrow that turns counterclockwise by `sweep_angle` (rad) above `center`."""

        def locate_point(angle: float, radius: float = 28) -> Point:
            return center[0] - radius * math.sin(angle), center[1] - radius * math.cos(angle)

        angles = np.linspace(-sweep_angle / 2, sweep_angle / 2, 12).tolist()
        for ends in pairwise(map(locate_point, angles)):
            self.rod(RED, *ends, 3)
        tip = locate_point(angles[-1] + math.copysign(0.5, sweep_angle), 30)
        head = [locate_point(angles[-1], 19), locate_point(angles[-1], 37), tip]
        pygame.draw.polygon(self.surface, RED, head)
        pygame.draw.aalines(self.surface, RED, True, head)

    def draw_hud(
        self, render_state: RenderState, ranges: Sequence[Point], labels: Sequence[str]
    ) -> None:
        """Draw the time, the return, and a gauge for each of `get_action_scaling`."""
        self.frame[:HEADER] = _BLANK_FRAME[:HEADER]
        self.box(FAINT, 0, HEADER, WIDTH, 1)
        self.label("time", 20, 8)
        self.draw_number(f"{render_state.time:.2f} s", 20, 25)
        self.label("return", 150, 8)
        self.draw_number(f"{render_state.episode_return:z.2f}", 150, 25)
        actuators = list(zip(render_state.torques, ranges, strict=True))
        if len(actuators) > 2:  # There is no room for numeric values.
            is_torque = labels[0].startswith("torque")
            self.label("torques, in joint order" if is_torque else ", ".join(labels), 340, 8)
            spacing = 400 / len(actuators)
            for index, (torque, torque_range) in enumerate(actuators):
                self._draw_gauge(340 + spacing * index, 0.4 * spacing, torque, *torque_range)
            return
        for index, (torque, torque_range) in enumerate(actuators):
            left = 340 + 215 * index
            self.label(labels[index], left, 8)
            self._draw_gauge(left, 55, torque, *torque_range)
            self.draw_number(f"{torque:+z.2f}", left + 120, 25)

    def _draw_gauge(
        self, left: float, half_width: float, torque: float, center: float, half_range: float
    ) -> None:
        """Draw a bar from zero, or from the end of the range that is nearer to zero."""
        self.box(FAINT, left, 29, 2 * half_width, 10)
        zero, end = (
            left
            + half_width * (1 + min(max((x - center) / half_range if half_range else 0, -1), 1))
            for x in (0.0, torque)
        )
        self.box(ORANGE, min(zero, end), 29, abs(end - zero), 10)
        self.box(GREY, zero, 26, 1, 16)

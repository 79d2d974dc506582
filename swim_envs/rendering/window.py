"""A window that displays frames in real time and reports the user's input."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pygame
from pygame._sdl2 import video  # The only multi-window API that pygame and pygame-ce share.

from swim_envs.rendering.state import Frame

_KEY_COMMANDS = {
    pygame.K_ESCAPE: "quit",
    pygame.K_q: "quit",
    pygame.K_SPACE: "pause",
    pygame.K_r: "restart",
}
_ARROW_DIRECTIONS = {
    pygame.K_LEFT: (-1, 0),
    pygame.K_RIGHT: (1, 0),
    pygame.K_UP: (0, 1),
    pygame.K_DOWN: (0, -1),
}
_INPUT_EVENTS = (
    *(pygame.KEYDOWN, pygame.KEYUP, pygame.WINDOWCLOSE, pygame.QUIT),
    *(pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP, pygame.MOUSEMOTION),
)
_MAX_CLICK_PIXELS = 5
_POLL_SECONDS = 0.05  # The interval between checks of the event queue while waiting.
_MAX_LAG_SECONDS = 0.1  # With more lag, the window resets its clock instead of dropping frames.

_open_windows: list[video.Window] = []


class NoDisplayError(OSError):
    """No display is available on which to open a window."""


class InputState:
    """The state of the mouse and the arrow keys.

    Attributes:
        drag_start: The pixel at which the left button was pressed, or None if it is released.
        pointer: The pixel under the mouse pointer.
        has_dragged: Whether the pointer has moved since the button was pressed.
    """

    def __init__(self) -> None:
        self.drag_start: tuple[float, float] | None = None
        self.pointer: tuple[float, float] = (0, 0)
        self.has_dragged = False
        self._click: tuple[float, float] | None = None
        self._held_keys: set[int] = set()
        self._pressed_keys: set[int] = set()  # Since the last query, even if released again.

    def process_event(self, event: pygame.event.Event) -> None:
        self.pointer = getattr(event, "pos", self.pointer)
        match event.type:
            case pygame.KEYDOWN:
                self._held_keys.add(event.key)
                self._pressed_keys.add(event.key)
            case pygame.KEYUP:
                self._held_keys.discard(event.key)
            case pygame.MOUSEBUTTONDOWN if event.button == pygame.BUTTON_LEFT:
                self.drag_start = event.pos[0], event.pos[1]
            case pygame.MOUSEBUTTONUP if event.button == pygame.BUTTON_LEFT:
                if self.drag_start and not self.has_dragged:
                    self._click = self.pointer
                self.drag_start = None
        is_far = self.drag_start and math.dist(self.drag_start, self.pointer) > _MAX_CLICK_PIXELS
        self.has_dragged = bool(self.drag_start and (self.has_dragged or is_far))

    def consume_click(self) -> tuple[float, float] | None:
        """Return the pixel of a press and release without motion, once."""
        click, self._click = self._click, None
        return click

    def consume_arrow_direction(self) -> tuple[int, int]:
        """Return the (right, up) sum of the arrow keys that are held or were recently pressed."""
        keys, self._pressed_keys = self._held_keys | self._pressed_keys, set()
        directions = [_ARROW_DIRECTIONS[key] for key in keys & _ARROW_DIRECTIONS.keys()]
        return sum(x for x, _ in directions), sum(y for _, y in directions)


class Window:
    """A window that is independent of any others, and does not initialize audio."""

    def __init__(self, title: str) -> None:
        try:
            pygame.display.init()
        except pygame.error as error:
            raise NoDisplayError(f"no display is available ({error})") from None
        is_headless = pygame.display.get_driver() in ("dummy", "offscreen")
        if is_headless and not os.environ.get("SDL_VIDEODRIVER"):
            raise NoDisplayError("no display is available")
        self.input_state = InputState()
        self._title = title
        self._window: video.Window | None = None
        self._renderer: Any = None
        self._next_frame_time = 0.0

    def show_frame(self, render_frame: Callable[[], Frame], frame_seconds: float) -> None:
        """Display a frame for `frame_seconds`, or drop it unrendered if playback is lagging."""
        now = time.perf_counter()
        if now - self._next_frame_time > _MAX_LAG_SECONDS:
            self._next_frame_time = now
        if not self._is_open():  # Other code may have called pygame.quit().
            pygame.display.init()
            self._window = None
        is_on_time = now < self._next_frame_time + frame_seconds
        if self._window is None or not frame_seconds or is_on_time:
            self._present_frame(render_frame())
        self._next_frame_time += frame_seconds
        while (delay := self._next_frame_time - time.perf_counter()) > 0 and not _has_close_event():
            time.sleep(min(delay, _POLL_SECONDS))

    def poll_commands(self) -> list[str]:
        """Update `input_state`, and return the new commands: "quit", "pause" or "restart"."""
        commands = []
        for event in pygame.event.get():
            window = getattr(event, "window", None)
            if event.type not in _INPUT_EVENTS:
                continue
            if window is not None and window is not self._window:
                if window in _open_windows:
                    pygame.event.post(event)  # Requeue it for the window that it belongs to.
            elif event.type in (pygame.WINDOWCLOSE, pygame.QUIT):
                commands.append("quit")
            elif event.type == pygame.KEYDOWN and event.key in _KEY_COMMANDS:
                commands.append(_KEY_COMMANDS[event.key])
            else:
                self.input_state.process_event(event)
        return commands

    def close(self) -> None:
        if self._window is not None and self._is_open():
            _open_windows.remove(self._window)
            self._renderer = None
            self._window.destroy()
        self._window = None

    def _is_open(self) -> bool:
        """Return whether the window exists. Shutting down the display destroys every window."""
        if self._window is None or not pygame.display.get_init():
            return False
        try:
            self._renderer.clear()
        except RuntimeError:  # The base class of both pygame's and its SDL2 bindings' errors.
            return False
        return True

    def _present_frame(self, frame: Frame) -> None:
        size = frame.shape[1], frame.shape[0]
        if self._window is None:
            self._window = video.Window(self._title, size)
            self._renderer = video.Renderer(self._window)
            _open_windows.append(self._window)
        surface = pygame.image.frombuffer(np.ascontiguousarray(frame).data, size, "RGB")
        video.Texture.from_surface(self._renderer, surface).draw()
        self._renderer.present()


def _has_close_event() -> bool:
    return pygame.event.peek([pygame.WINDOWCLOSE, pygame.QUIT])

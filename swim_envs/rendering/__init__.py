"""Renders the tasks. pygame is imported when the first frame is drawn."""

import os

from swim_envs.rendering.viewer import Viewer, build_render_metadata

__all__ = ["Viewer", "build_render_metadata"]

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

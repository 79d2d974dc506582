"""Runs a policy for inspection: as a stream of steps, a recorded `Episode`, or a video."""

from agents.playback.episode import Episode, play

__all__ = ["Episode", "play"]

"""Backends that evaluate policy parameters: compiled (CPU or CUDA), or through Gymnasium."""

from agents.rollouts.backend import RolloutBackend, RolloutBatch, RolloutResult, average_returns
from agents.rollouts.factory import Environment, open_backend

__all__ = [
    "Environment",
    "RolloutBackend",
    "RolloutBatch",
    "RolloutResult",
    "average_returns",
    "open_backend",
]

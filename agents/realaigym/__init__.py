"""The 2024 RealAIGym simulation benchmark of DFKI. docs/underactuated.md describes the protocol."""

from agents.realaigym.scores import RealAIGymScore, score_realaigym

__all__ = ["RealAIGymScore", "score_realaigym"]

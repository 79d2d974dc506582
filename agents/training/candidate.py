"""Candidate solutions, and the evaluated generations that they come from."""

import math
from typing import NamedTuple

import numpy as np

from agents.policies import FittedPolicy
from agents.rollouts import RolloutBatch, RolloutResult
from agents.training.estimates import ReturnEstimate
from swim_envs.arrays import FloatArray


class EpisodeReference(NamedTuple):
    """The seed and the fingerprint of an episode, against which a replay is compared."""

    seed: int
    fingerprint: bytes


class Candidate(NamedTuple):
    """One vector of policy parameters, and what has been measured about it."""

    fitted_policy: FittedPolicy
    parameters: FloatArray
    mean_return: float = -math.inf  # From `estimate` if there is one, else from its generation.
    estimate: ReturnEstimate | None = None
    first_episode: EpisodeReference | None = None  # None if the backend computes no checksums.
    found_at: int | None = None  # The episodes used when it was shortlisted.
    is_truncated: bool = False  # Whether `mean_return` is of episodes with a step limit.

    def with_estimate(self, estimate: ReturnEstimate) -> "Candidate":
        return self._replace(mean_return=estimate.mean, estimate=estimate, is_truncated=False)


class Generation(NamedTuple):
    """An evaluated population."""

    batch: RolloutBatch
    result: RolloutResult
    mean_returns: FloatArray  # Shape (candidates,), with NaN for a failed candidate.

    def get_candidate(self, row: int) -> Candidate:
        """Return the candidate in `row`, with a mean return of -inf if it failed."""
        batch, result = self.batch, self.result
        first_episode = None
        if result.observation_checksums is not None:
            fingerprint = compute_fingerprint(result, row, 0)
            first_episode = EpisodeReference(batch.get_seed(row, 0), fingerprint)
        mean_return = max(-math.inf, float(self.mean_returns[row]))  # This order maps NaN to -inf.
        parameters = batch.parameters[row].copy()
        return Candidate(
            batch.fitted_policy,
            parameters,
            mean_return,
            first_episode=first_episode,
            is_truncated=batch.step_limit is not None,
        )


def compute_fingerprint(result: RolloutResult, row: int, column: int) -> bytes:
    """Return bytes that are equal for episodes with equal observations and an equal return."""
    assert result.observation_checksums is not None
    episode_return = result.returns[row, column]
    if math.isnan(episode_return):
        episode_return = math.inf  # NaN has many bit patterns.
    return np.array([episode_return, result.observation_checksums[row, column]]).tobytes()

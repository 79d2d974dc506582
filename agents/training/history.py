"""The measurements that a search accumulates for its `Run`."""

import math
from array import array
from collections import Counter
from typing import Any

import numpy as np

from agents.policies import FittedPolicy, count_hidden_nodes
from agents.rollouts import RolloutResult, average_returns
from agents.training.run import Run
from swim_envs.arrays import FloatArray


class SearchHistory:
    """Records the returns, step counts, incumbents and stages of one search.

    Attributes:
        returns: The mean return of each candidate, in order of evaluation.
        step_count: The environment steps of all episodes.
        confirmed_incumbents: For each incumbent with an estimate, the episodes used when it was
            found, and its mean return.
    """

    def __init__(self) -> None:
        self.returns = array("d")
        self.step_count = 0
        self.confirmed_incumbents: list[tuple[int, float]] = []
        self._episodes_per_candidate: list[tuple[int, int]] = []
        self._confirmation_counts: Counter[int] = Counter()  # By the number of earlier candidates.
        self._policy_sizes: list[tuple[int, int, int]] = []
        self._stage_descriptions: list[str] = []
        self._attempt_count = 0

    def record_generation(self, result: RolloutResult, return_scale: float) -> FloatArray:
        """Record a generation, and return its mean returns, of shape (candidates,)."""
        self._record_episodes(result)
        episode_count, changes = result.returns.shape[1], self._episodes_per_candidate
        if not changes or changes[-1][1] != episode_count:
            changes.append((len(self.returns), episode_count))
        mean_returns = average_returns(result.returns) * return_scale
        self.returns.frombytes(mean_returns.tobytes())
        return mean_returns

    def record_confirmation(self, result: RolloutResult) -> None:
        """Record episodes that were run outside a generation."""
        self._record_episodes(result)
        self._confirmation_counts[len(self.returns)] += result.returns.size

    def record_policy(self, fitted_policy: FittedPolicy, used_count: int) -> None:
        """Record the size of a policy, unless it is that of the previous generation."""
        sizes = count_hidden_nodes(fitted_policy.policy), fitted_policy.size
        if not self._policy_sizes or self._policy_sizes[-1][1:] != sizes:
            self._policy_sizes.append((used_count, *sizes))

    def record_stage(self, description: str, restart_count: int) -> None:
        """Record a finished stage, whose optimizer made `restart_count` restarts."""
        self._stage_descriptions.append(description)
        self._attempt_count += 1 + restart_count

    def to_run_fields(self) -> dict[str, Any]:
        """Return the recorded fields of `Run` by name. No generation may be recorded afterward."""
        return {
            "returns": np.frombuffer(self.returns),
            "steps": self.step_count,
            "restarts": self._attempt_count - 1,
            "choices": self._stage_descriptions,
            "confirmations": np.array([*self._confirmation_counts.items()], np.int64).reshape(
                -1, 2
            ),
            "costs": np.array(self._episodes_per_candidate, np.int64),
            "bests": np.array(self.confirmed_incumbents, float).reshape(-1, 2),
            "sizes": np.array(self._policy_sizes, np.int64),
        }

    def _record_episodes(self, result: RolloutResult) -> None:
        if isinstance(result.step_counts, int):  # All episodes have the same length.
            self.step_count += result.step_counts * result.returns.size
        else:
            self.step_count += int(result.step_counts.sum())


def compute_running_best(run: Run) -> FloatArray:
    """Return rows of (episodes used, return), one for each new maximum of `run.returns`."""
    maxima = np.maximum.accumulate(np.fmax(run.returns, -math.inf))
    improvements = np.flatnonzero(maxima > np.append(-math.inf, maxima[:-1]))
    return np.column_stack([run.candidate_episodes()[improvements], maxima[improvements]])

"""Estimators of evaluation noise, of early termination, and of a plateau in fitness."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from agents.rollouts import RolloutResult
from swim_envs.arrays import FloatArray


class EpisodeCountController:
    """Chooses the episodes per candidate, so that evaluation noise does not dominate ranking."""

    _MEASUREMENT_PERIOD = 10  # Generations between noise measurements, which need two episodes.
    _MAX_NOISE_TO_SIGNAL = 2.0  # The tolerated ratio of variances in a candidate's mean fitness.
    _MAX_EPISODE_COUNT = 16
    _DECAY = 0.85
    _SIGNAL_PRIOR = 0.2  # Expresses the prior that one episode is sufficient.

    def __init__(self) -> None:
        self._episode_count, self._generation_count = 1, 0
        self._noise = self._signal = 0.0  # Exponentially decaying sums of variance fractions.

    def choose_episode_count(self) -> int:
        """Return the episodes per candidate for the next generation. Call it once for each."""
        self._generation_count += 1
        is_measurement_due = self._generation_count % self._MEASUREMENT_PERIOD == 3
        return max(self._episode_count, 2 if is_measurement_due else 1)

    def update_variances(self, episode_fitness: FloatArray) -> None:
        """Separate noise from signal by a two-way analysis of variance.

        Args:
            episode_fitness: Shape (candidates, seeds). Under common random numbers, each column
                has a seed effect, which is removed because it does not change the ranking.
        """
        fitness = episode_fitness[~np.isnan(episode_fitness).any(axis=1)]
        candidate_count, episode_count = fitness.shape
        if candidate_count < 4 or episode_count < 2:
            return
        fitness = fitness - fitness.mean(axis=0)
        candidate_means = fitness.mean(axis=1)
        residuals = fitness - candidate_means[:, np.newaxis]
        noise = (residuals**2).sum() / ((candidate_count - 1) * (episode_count - 1))
        signal = candidate_means.var(ddof=1) - noise / episode_count
        if (total := noise + signal) > 0:
            self._noise = self._DECAY * self._noise + noise / total
            self._signal = self._DECAY * self._signal + signal / total
            noise_to_signal = self._noise / (max(self._signal, 0.0) + self._SIGNAL_PRIOR)
            required_count = max(1, round(noise_to_signal / self._MAX_NOISE_TO_SIGNAL))
            self._episode_count = min(
                required_count, 2 * self._episode_count, self._MAX_EPISODE_COUNT
            )


class TerminationProfile(NamedTuple):
    """What the episodes of untrained policies reveal about termination and an alive bonus.

    An alive bonus is the reward that each step earns merely because the episode has not terminated.
    It makes standing still a local optimum.

    Attributes:
        has_early_termination: Whether most episodes last less than half of the time limit.
        step_cost: The amount to subtract from each step's reward. It cancels most of the bonus
            but never all, since in a balancing task the bonus is the whole reward.
        has_mixed_rewards: Whether there is a bonus besides other rewards, as in locomotion.
    """

    has_early_termination: bool = False
    step_cost: float = 0.0
    has_mixed_rewards: bool = False

    @classmethod
    def from_results(cls, results: Sequence[RolloutResult], time_limit: int) -> Self:
        """Infer a bonus if longer episodes have higher returns. Failed episodes are ignored."""
        episodes = np.hstack(
            [np.reshape(np.broadcast_arrays(x.returns, x.step_counts), (2, -1)) for x in results]
        )
        returns, lengths = episodes[:, ~np.isnan(episodes[0])]
        # An environment may have a time limit of its own, at which most episodes then end.
        if len(lengths) == 0 or np.median(lengths) >= min(time_limit / 2, lengths.max()):
            return cls()
        correlation = float(np.corrcoef(returns, lengths)[0, 1]) if np.ptp(returns) else 0.0
        if not correlation > 0.4:
            return cls(True)
        step_reward = max(0.0, float(returns.sum() / lengths.sum()))
        return cls(True, 0.9 * step_reward, has_mixed_rewards=correlation < 0.999)


class PlateauDetector:
    """The criterion for restarts in the automatic schedule.

    Args:
        parameter_count: The size of the policy. A stage gets 100 candidates per parameter.
    """

    def __init__(self, parameter_count: int) -> None:
        self._remaining_candidate_count = 100 * parameter_count
        self._generation_means: list[float] = []
        self._flat_generation_count = 0  # Consecutive generations in which all fitness is equal.

    def has_plateaued(self, fitness: FloatArray) -> bool:
        """Record a generation's fitness, of shape (candidates,), and test for a plateau.

        A stage has plateaued if its fitness has never varied, or if it has used its candidates and
        the last third of its generations gave at most a tenth of its total improvement.
        """
        valid, means = fitness[~np.isnan(fitness)], self._generation_means
        is_flat = len(valid) == 0 or np.ptp(valid) == 0
        self._flat_generation_count = self._flat_generation_count + 1 if is_flat else 0
        self._remaining_candidate_count -= len(fitness)
        if len(valid):
            means.append(float(valid.mean()))
        if self._flat_generation_count >= 4 and len(set(means)) <= 1:
            return True

        window = len(means) // 3
        if self._remaining_candidate_count > 0 or window < 8:
            return False
        recent, previous = np.mean(means[-window:]), np.mean(means[-2 * window : -window])
        return bool(recent - previous <= 0.1 * (recent - np.mean(means[:3])))

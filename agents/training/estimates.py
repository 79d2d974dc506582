"""Return estimates on held-out seeds, and the two statistical procedures that produce them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from agents.rollouts import average_returns
from swim_envs.arrays import FloatArray

# Gives a candidate's return for each seed, with NaN for a failed episode.
type EvaluateFunction[T] = Callable[[T, range], FloatArray]
# Gives the requested number of seeds, none of which has been used before.
type AllocateSeedsFunction = Callable[[int], range]

MIN_TARGET_EPISODES = 100  # The smallest sample on which a target is accepted.
_MAX_TARGET_EPISODES = 300
_TARGET_MARGIN = 3.0  # Standard errors by which the mean must exceed the target.
_OUTLIER_STDS = 8.0  # Gaussian noise rarely spans this many standard deviations.


class ReturnEstimate(NamedTuple):
    """The returns of one candidate on held-out seeds, which took no part in its selection."""

    returns: FloatArray  # Shape (seeds,), with NaN for a failed episode.
    seeds: range
    max_return_range: float = 0.0  # Of all returns of this candidate, also on other seeds.

    @property
    def failure_count(self) -> int:
        return int(np.isnan(self.returns).sum())

    @property
    def mean(self) -> float:
        """The mean return of the episodes that did not fail, or -inf if all failed."""
        valid = self.returns[~np.isnan(self.returns)]
        return float(average_returns(valid[np.newaxis])[0]) if len(valid) else -math.inf

    @property
    def standard_error(self) -> float | None:
        """The standard error of `mean`, or None with fewer than two valid returns.

        If `max_return_range` far exceeds the sample's standard deviation, a rare event may be
        underrepresented. The sample is then padded with one such outlier in each direction.
        """
        sample = self.returns[~np.isnan(self.returns)]
        if len(sample) < 2:
            return None
        if self.max_return_range > _OUTLIER_STDS * sample.std():
            sample = np.append(sample, sample.mean() + np.array([-1, 1]) * self.max_return_range)
        return float(sample.std(ddof=1)) / math.sqrt(len(sample))


def run_sequential_test[T](
    candidate: T,
    target: float,
    worst_return: float,
    evaluate: EvaluateFunction[T],
    allocate_seeds: AllocateSeedsFunction,
    max_episodes: int,
    min_batch_size: int,
) -> tuple[ReturnEstimate, bool]:
    """Add episodes until it is clear whether the candidate's mean return reaches `target`.

    Any sample may miss a rare failure, so the test must also pass with one extra episode of
    `worst_return`. That is impossible if `target` is the maximum return, so the test also accepts
    a sample of maximum length in which every episode reaches `target`.

    Args:
        candidate: The first argument of `evaluate`.
        target: The mean return to test for.
        worst_return: The lowest return of any confirmation episode so far, or inf.
        evaluate: Runs one episode of a candidate per seed.
        allocate_seeds: Provides the held-out seeds.
        max_episodes: The maximum sample size, at least 1. At most 300 episodes are run.
        min_batch_size: The number of episodes that cost about as much as one.

    Returns:
        The estimate from all episodes that were run, and whether the target was accepted.
    """
    seeds, returns = allocate_seeds(_MAX_TARGET_EPISODES)[:max_episodes], np.empty(0)
    while (sample_size := len(returns)) < len(seeds):
        batch_size = max(min_batch_size, 1 + sample_size // 4)
        if sample_size < MIN_TARGET_EPISODES:
            batch_size = min(batch_size, MIN_TARGET_EPISODES - sample_size)
        batch_seeds = seeds[sample_size : sample_size + batch_size]
        returns = np.append(returns, evaluate(candidate, batch_seeds))
        estimate = ReturnEstimate(returns, seeds[: len(returns)])

        if estimate.failure_count or estimate.mean < target:
            break
        if len(returns) == len(seeds) and returns.min() >= target:
            return estimate, True
        if len(returns) >= MIN_TARGET_EPISODES // 3:
            padded = np.append(returns, min(worst_return, returns.min()))
            lower_bound = _compute_lower_bound(padded.mean(), padded.std(ddof=1), len(padded))
            if len(returns) >= MIN_TARGET_EPISODES and lower_bound >= target:
                return estimate, True
            # Stop for futility if even the maximum sample size would not give the margin.
            if _compute_lower_bound(estimate.mean, returns.std(ddof=1), len(seeds)) < target:
                break
    return estimate, False


def _compute_lower_bound(mean: float, std: float, sample_size: int) -> float:
    """Return the lower confidence bound of a mean."""
    return mean - _TARGET_MARGIN * std / math.sqrt(sample_size)


def run_successive_halving[T](
    candidates: Sequence[T],
    evaluate: EvaluateFunction[T],
    allocate_seeds: AllocateSeedsFunction,
    episode_count: int,
) -> tuple[T, ReturnEstimate]:
    """Discard the worse half of the candidates until one is left, then estimate its return.

    Each round uses common random numbers. The final estimate uses held-out seeds, so it has no
    selection bias.

    Args:
        candidates: In order of priority, since a small `episode_count` admits only the first few.
        evaluate: Runs one episode of a candidate per seed.
        allocate_seeds: Provides the seeds of each round and of the final estimate.
        episode_count: The exact number of episodes to run, including the final estimate.

    Returns:
        The selected candidate and its estimate.
    """
    estimation_count = max(episode_count // 3, min(MIN_TARGET_EPISODES, -(-2 * episode_count // 3)))
    selection_count = episode_count - estimation_count
    round_count = math.ceil(math.log2(len(candidates)))
    while round_count and selection_count // round_count < 3 * 2**round_count:
        round_count -= 1  # Each candidate needs three episodes in the first round.

    survivors = list(candidates[: 2**round_count])
    returns = np.empty((len(survivors), 0))
    while len(survivors) > 1:
        seeds = allocate_seeds(selection_count // round_count // len(survivors))
        returns = np.hstack([returns, [evaluate(survivor, seeds) for survivor in survivors]])
        episode_count -= len(survivors) * len(seeds)
        ranking = np.argsort(-_impute_failures(returns).sum(axis=1), kind="stable")
        better_half = ranking[: -(-len(survivors) // 2)]
        survivors, returns = [survivors[index] for index in better_half], returns[better_half]
    seeds = allocate_seeds(episode_count)
    return survivors[0], ReturnEstimate(evaluate(survivors[0], seeds), seeds)


def _impute_failures(returns: FloatArray) -> FloatArray:
    """Replace each NaN by a value slightly below the minimum of `returns`."""
    minimum = np.fmin.reduce(returns, axis=None, initial=math.inf)
    substitute = minimum - abs(minimum) * 1e-6 - 1e-9 if minimum < math.inf else 0
    return np.nan_to_num(returns, nan=substitute)

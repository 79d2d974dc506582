"""Selects the incumbent, the best candidate so far, and estimates its return.

In a deterministic environment, the highest return determines the incumbent. In a stochastic one,
a high return only shortlists a candidate, and the incumbent is chosen on new seeds: by successive
halving, or by a sequential test against the target.
"""

import math
from collections import deque
from itertools import chain, zip_longest

import numpy as np

from agents.training.budget import FINAL_REPLAY_EPISODES, MAX_HALVING_EPISODES, SeedAllocator
from agents.training.candidate import Candidate, Generation
from agents.training.estimates import (
    MIN_TARGET_EPISODES,
    ReturnEstimate,
    run_sequential_test,
    run_successive_halving,
)
from agents.training.evaluator import Evaluator
from agents.training.stochasticity import StochasticityDetector
from swim_envs.arrays import FloatArray

_MIN_HALVING_EPISODES = 10  # Fewer episodes do not justify replacing an existing estimate.
MIN_FINAL_ESTIMATE_EPISODES = 20  # A sequential test leaves at least this many.
_FIRST_CHECK_EPISODE = 200  # Periodic replays and halvings start here, at growing intervals.
_RECENT_COUNT, _HIGHEST_COUNT = 10, 5  # Shortlisted generation bests of each kind.


class Shortlist:
    """The candidates for successive halving: the most recent and the highest generation bests.

    Attributes:
        distribution_mean: The latest mean of the search distribution, which has no return yet.
        best_validated: The result of an earlier stage that had the highest return in validation.
    """

    def __init__(self) -> None:
        self.distribution_mean: Candidate | None = None
        self.best_validated: Candidate | None = None
        self._recent: deque[Candidate] = deque(maxlen=_RECENT_COUNT)
        self._highest: list[Candidate] = []

    @property
    def is_empty(self) -> bool:
        return not (self.distribution_mean or self._recent)

    def add_generation_best(self, candidate: Candidate) -> None:
        self._recent.appendleft(candidate)
        ranked = sorted([candidate, *self._highest], key=lambda entry: -entry.mean_return)
        self._highest = ranked[:_HIGHEST_COUNT]

    def clear_highest(self) -> None:
        self._highest = []

    def list_candidates(self, incumbent: Candidate | None) -> list[Candidate]:
        """Return the distinct candidates, including `incumbent`, in order of priority."""
        confirmed = incumbent if incumbent and incumbent.estimate else None
        generation_bests = list(chain.from_iterable(zip_longest(self._recent, self._highest)))
        if generation_bests:
            ordered = [
                self.distribution_mean,
                confirmed,
                self.best_validated,
                *generation_bests,
                incumbent,
            ]
        else:  # The schedule chose the incumbent, which outranks the mean of an unfinished stage.
            ordered = [confirmed, self.distribution_mean, incumbent]
        distinct = {id(candidate.parameters): candidate for candidate in ordered if candidate}
        return list(distinct.values())


class IncumbentSelector:
    """Maintains the incumbent, and decides when to spend confirmation episodes on it.

    Attributes:
        incumbent: The best candidate so far, or None while every candidate has failed.
        has_reached_target: Whether the incumbent has been accepted as reaching the target.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        seed_allocator: SeedAllocator,
        detector: StochasticityDetector,
        target: float | None,
    ) -> None:
        self._evaluator, self._detector = evaluator, detector
        self._budget, self._history = evaluator.budget, evaluator.history
        self._allocate_seeds = seed_allocator.allocate_seeds
        self._target = math.inf if target is None else target
        self.incumbent: Candidate | None = None
        self.has_reached_target = False
        self._shortlist = Shortlist()
        self._next_check_episode = _FIRST_CHECK_EPISODE
        self._best_float32_return = -math.inf
        self._worst_return = math.inf  # Of all episodes that this class has run.
        self._return_bounds: dict[int, tuple[float, float]] = {}  # By the hash of the parameters.
        self._is_estimate_biased = False  # A sequential test stops depending on its own returns.

    @property
    def incumbent_estimate(self) -> ReturnEstimate | None:
        return self.incumbent.estimate if self.incumbent else None

    def observe_generation(self, generation: Generation, mean: Candidate | None) -> None:
        """Update the incumbent from a generation, and test it against the target.

        Args:
            generation: Its returns must come from the evaluator's own backend.
            mean: The mean of the search distribution, if it should be shortlisted.
        """
        detector = self._detector
        if detector.is_undetermined:
            detector.record_outliers(generation)
        returns = np.fmax(generation.mean_returns, -math.inf)
        best_row = int(returns.argmax())
        if generation.batch.dtype != "float64" and not detector.is_stochastic:
            self._confirm_in_float64(generation.get_candidate(best_row))
            return
        incumbent_return = self.incumbent.mean_return if self.incumbent else -math.inf
        is_improvement = returns[best_row] > incumbent_return
        if not (is_improvement or detector.is_stochastic or detector.is_undetermined):
            return

        found_at = self._budget.used_count
        generation_best = generation.get_candidate(best_row)._replace(found_at=found_at)
        if is_improvement and not self.incumbent_estimate:
            self.incumbent = generation_best
        if generation_best.mean_return > -math.inf:
            self._shortlist.add_generation_best(generation_best)
        self._shortlist.distribution_mean = mean and mean._replace(found_at=found_at)

        if not detector.is_stochastic:
            self._test_determinism()
        if detector.is_stochastic:  # The preceding test may have just detected it.
            self._test_target(returns, generation_best)
            if self._budget.used_count >= self._next_check_episode and not self.has_reached_target:
                self.run_periodic_halving()

    def observe_training_generation(self, generation: Generation, mean: Candidate) -> None:
        """Observe a generation with shaped rewards, whose samples never become the incumbent.

        The distribution's `mean` serves as the incumbent until a candidate has been confirmed. Its
        provisional return is the generation's mean.
        """
        self._shortlist.distribution_mean = mean
        if not self.incumbent_estimate:
            returns = generation.mean_returns[np.isfinite(generation.mean_returns)]
            if len(returns):
                self.incumbent = mean._replace(mean_return=float(returns.mean()))
        if self._target < math.inf:
            self._test_target(np.fmax(generation.mean_returns, -math.inf), mean)

    def confirm_as_incumbent(self, candidate: Candidate, max_episodes: int) -> None:
        """Estimate a candidate's return, and make it the incumbent even if that is lower."""
        seeds = self._allocate_seeds(max(0, min(max_episodes, self._get_confirmation_limit())))
        self._set_incumbent(candidate, ReturnEstimate(self._evaluate(candidate, seeds), seeds))

    def shortlist_validated(self, candidate: Candidate) -> None:
        """Shortlist the result of a stage, unless an earlier one had a higher return."""
        best = self._shortlist.best_validated
        if candidate.mean_return >= (best.mean_return if best else -math.inf):
            self._shortlist.best_validated = candidate._replace(found_at=self._budget.used_count)

    def discard_mean(self) -> None:
        """Remove the distribution's mean from the shortlist, once the schedule has chosen."""
        self._shortlist.distribution_mean = None

    def finalize_selection(self) -> None:
        """Choose the final incumbent, and estimate its return on seeds that decided nothing."""
        if not self.has_reached_target:
            self._spend_reserve()
        episode_count = min(MIN_TARGET_EPISODES, self._get_confirmation_limit())
        if self.incumbent and self._is_estimate_biased and episode_count:
            seeds = self._allocate_seeds(episode_count)
            estimate = ReturnEstimate(self._evaluate(self.incumbent, seeds), seeds)
            self._set_incumbent(self.incumbent._replace(found_at=None), estimate)

    def _spend_reserve(self) -> None:
        """Spend the reserved episodes, whose number is the same if the search has stopped early."""
        budget, detector = self._budget, self._detector
        detector.run_final_replay(self.incumbent)
        is_last_episode = budget.remaining_count == FINAL_REPLAY_EPISODES
        detector.replay_candidates(self.incumbent, outlier_count=0, force=is_last_episode)

        episode_count = min(budget.remaining_count, budget.final_selection_count)
        is_final = self.incumbent_estimate and (
            episode_count < _MIN_HALVING_EPISODES or self._shortlist.is_empty
        )
        if detector.is_stochastic and episode_count > 0 and not is_final:
            self._select_from_shortlist(episode_count)

    def _confirm_in_float64(self, generation_best: Candidate) -> None:
        """On a deterministic task, replay each new float32 maximum, which rounding may cause."""
        if not generation_best.mean_return > self._best_float32_return:
            return
        self._best_float32_return = generation_best.mean_return
        replayed_return = float(self._evaluate(generation_best, self._allocate_seeds(1))[0])
        if replayed_return > (self.incumbent.mean_return if self.incumbent else -math.inf):
            self.incumbent = generation_best._replace(mean_return=replayed_return)
            self._history.confirmed_incumbents.append((self._budget.used_count, replayed_return))
            self.has_reached_target = replayed_return >= self._target

    def _test_determinism(self) -> None:
        """Replay candidates periodically, and before accepting the target on a single return."""
        detector, incumbent, used_count = self._detector, self.incumbent, self._budget.used_count
        # A rare event needs some episodes in which to occur, and training can use those.
        is_too_early = detector.is_undetermined and used_count < MIN_TARGET_EPISODES
        if incumbent and incumbent.mean_return >= self._target and not is_too_early:
            detector.replay_candidates(incumbent, outlier_count=3)
            # Replay twice, since a rare high return may occur again.
            detector.replay_candidates(incumbent, outlier_count=0, force=True)
            self.has_reached_target = not detector.is_stochastic
        elif detector.is_undetermined and used_count >= self._next_check_episode:
            detector.replay_candidates(incumbent, outlier_count=1)
            self._next_check_episode *= 8

    def _test_target(self, returns: FloatArray, generation_best: Candidate) -> None:
        """Run a sequential test if a generation's `returns` suggest that the target is reached."""
        budget = self._budget
        is_median_on_target = len(returns) > 1 and np.median(returns) >= self._target
        # A single high return is often noise, so it may use only a small part of the budget.
        single_return_limit = 12 + min(
            0.03 * budget.search_limit, 0.1 * budget.used_count + 0.003 * budget.search_limit
        )
        should_test = is_median_on_target or (
            generation_best.mean_return >= self._target
            and budget.confirmation_count < single_return_limit
        )
        if not should_test:
            return
        max_episodes = self._get_confirmation_limit() - MIN_FINAL_ESTIMATE_EPISODES
        if max_episodes < MIN_TARGET_EPISODES:
            return

        mean = self._shortlist.distribution_mean
        candidate = mean if mean and is_median_on_target else generation_best
        estimate, self.has_reached_target = run_sequential_test(
            candidate,
            self._target,
            self._worst_return,
            self._evaluate,
            self._allocate_seeds,
            max_episodes,
            self._evaluator.backend.batch_size,
        )
        has_enough_episodes = len(estimate.seeds) >= MIN_TARGET_EPISODES // 3
        previous = self.incumbent_estimate
        is_improvement = previous is None or estimate.mean > previous.mean
        if self.has_reached_target or (has_enough_episodes and is_improvement):
            self._set_incumbent(candidate, estimate)
            self._is_estimate_biased = True

    def run_periodic_halving(self) -> None:
        """Spend 2% of the episodes used so far on selection, if the reserves permit it."""
        budget = self._budget
        self._next_check_episode = 2 * budget.used_count
        episode_count = min(budget.used_count // 50, MAX_HALVING_EPISODES)
        # Keep one sample for the final estimate, and another for a test of the target.
        reserved_count = (2 if self._target < math.inf else 1) * MIN_TARGET_EPISODES
        max_episodes = min(
            budget.remaining_confirmation_count - reserved_count,
            budget.get_available_count(self._detector.status),
        )
        if _MIN_HALVING_EPISODES <= episode_count <= max_episodes:
            self._select_from_shortlist(episode_count)

    def _select_from_shortlist(self, episode_count: int) -> None:
        """Choose the incumbent by successive halving."""
        if not (candidates := self._shortlist.list_candidates(self.incumbent)):
            return
        selected, estimate = run_successive_halving(
            candidates, self._evaluate, self._allocate_seeds, episode_count
        )
        self._shortlist.clear_highest()
        self._set_incumbent(selected, estimate)
        if not self.incumbent_estimate:  # All episodes failed, and one noisy return is no result.
            self.incumbent = None

    def _set_incumbent(self, candidate: Candidate, estimate: ReturnEstimate) -> None:
        """Make `candidate` the incumbent, unless every episode of `estimate` failed."""
        if estimate.mean == -math.inf:
            return
        low, high = self._return_bounds[hash(candidate.parameters.tobytes())]
        self.incumbent = candidate.with_estimate(estimate._replace(max_return_range=high - low))
        self._is_estimate_biased = False
        incumbents = self._history.confirmed_incumbents
        found_at = candidate.found_at or self._budget.used_count
        incumbents.append((max(found_at, incumbents[-1][0] if incumbents else 0), estimate.mean))

    def _get_confirmation_limit(self) -> int:
        return min(self._budget.remaining_confirmation_count, self._budget.remaining_count)

    def _evaluate(self, candidate: Candidate, seeds: range) -> FloatArray:
        """Return one return per seed, with NaN for a failed episode."""
        if not seeds:
            return np.empty(0)
        returns = self._evaluator.evaluate_candidate(candidate, seeds).returns[0]
        self._worst_return = float(np.fmin.reduce(returns, initial=self._worst_return))
        # The return for which a candidate was shortlisted may be a rare outlier of its own.
        is_comparable = candidate.found_at and not candidate.is_truncated
        shortlisted_return = candidate.mean_return if is_comparable else math.nan
        key = hash(candidate.parameters.tobytes())
        known = np.hstack([returns, self._return_bounds.get(key, ()), shortlisted_return])
        known = known[np.isfinite(known)]
        if len(known):
            self._return_bounds[key] = float(known.min()), float(known.max())
        return returns

"""Detects whether an environment is stochastic, by replaying candidates on new seeds.

Frequent randomness shows in any replay. A rare event shows only in the episodes that it affected:
as the highest return, or as a return far below those around it. These are the ones replayed.
"""

import math

import numpy as np

from agents.training.budget import SeedAllocator, StochasticityStatus
from agents.training.candidate import Candidate, Generation, compute_fingerprint
from agents.training.evaluator import Evaluator

_MIN_REFERENCE_RETURNS = 16  # The minimum number of recent returns that define an outlier.
_MAX_OUTLIERS = 3


class StochasticityDetector:
    """Tracks whether episodes depend on the seed.

    Attributes:
        is_stochastic: Whether stochasticity has been declared or detected.
        is_undetermined: Whether the environment declares nothing and nothing has been detected.
    """

    def __init__(self, evaluator: Evaluator, seed_allocator: SeedAllocator) -> None:
        self._evaluator, self._seed_allocator = evaluator, seed_allocator
        self.is_stochastic = bool(evaluator.backend.is_stochastic)
        self.is_undetermined = not (self.is_stochastic or evaluator.backend.is_known_deterministic)
        self._outliers: list[tuple[float, Candidate]] = []  # By descending outlier score.
        self._replayed_incumbent: Candidate | None = None
        self._has_run_final_replay = False

    @property
    def status(self) -> StochasticityStatus:
        if self.is_stochastic:
            return StochasticityStatus.STOCHASTIC
        if not self.is_undetermined:
            return StochasticityStatus.DETERMINISTIC
        if self._has_run_final_replay:
            return StochasticityStatus.PRESUMED_DETERMINISTIC
        return StochasticityStatus.UNDETERMINED

    def assume_stochastic(self) -> None:
        """Treat an undetermined environment as stochastic from now on."""
        if self.is_undetermined:
            self.is_stochastic, self.is_undetermined = True, False

    def record_outliers(self, generation: Generation) -> None:
        """Check for episodes that differ between seeds, else keep the worst one for a replay."""
        candidate_count, seed_count = generation.batch.shape
        if seed_count > 1:
            for row in range(candidate_count):
                fingerprints = {
                    compute_fingerprint(generation.result, row, column)
                    for column in range(seed_count)
                }
                if len(fingerprints) > 1:
                    self._record_detection(generation.get_candidate(row))
                    return

        worst = generation.get_candidate(int(np.fmax(generation.mean_returns, -math.inf).argmin()))
        reference_count = max(_MIN_REFERENCE_RETURNS, candidate_count)
        recent = np.array(self._evaluator.history.returns[-reference_count:])
        recent = np.sort(recent[~np.isnan(recent)])
        if len(recent) and worst.mean_return < (median := recent[len(recent) // 2]):
            upper_range = recent[-1] - median + 1e-9 * (median - recent[0]) + 1e-300  # Never zero.
            outlier_score = (median - worst.mean_return) / upper_range
            outliers = [(outlier_score, worst), *self._outliers]
            self._outliers = sorted(outliers, key=lambda outlier: -outlier[0])[:_MAX_OUTLIERS]

    def replay_candidates(
        self, incumbent: Candidate | None, outlier_count: int, force: bool = False
    ) -> None:
        """Replay the incumbent and the strongest outliers, each for one episode on a new seed.

        Args:
            incumbent: The best candidate so far.
            outlier_count: How many of the outliers recorded since the previous call to replay.
            force: Whether to replay `incumbent` even if the previous call did.
        """
        if not self.is_undetermined:
            return
        candidates = [outlier for _, outlier in self._outliers[:outlier_count]]
        if incumbent and (force or incumbent is not self._replayed_incumbent):
            candidates.insert(0, incumbent)
        self._outliers, self._replayed_incumbent = [], incumbent
        for candidate in candidates:
            if not self._evaluator.budget.remaining_count:
                return
            if not self._is_reproducible(candidate, self._seed_allocator.allocate_seeds(1)):
                self._record_detection(candidate)
                return

    def run_final_replay(self, incumbent: Candidate | None) -> None:
        """Test for stochasticity a last time. If none shows, generations may use the reserve."""
        if not self._has_run_final_replay:
            self._has_run_final_replay = True
            self.replay_candidates(incumbent, outlier_count=2)

    def _is_reproducible(self, candidate: Candidate, seeds: range) -> bool:
        """Return whether one episode on `seeds` equals the candidate's first episode."""
        assert candidate.first_episode is not None
        result = self._evaluator.evaluate_candidate(candidate, seeds)
        return compute_fingerprint(result, 0, 0) == candidate.first_episode.fingerprint

    def _record_detection(self, candidate: Candidate) -> None:
        """Record that `candidate` varies between episodes, and warn if it does so on one seed."""
        self.assume_stochastic()
        assert candidate.first_episode is not None
        seed = candidate.first_episode.seed
        can_replay = self._evaluator.budget.remaining_count > 2
        if can_replay and not self._is_reproducible(candidate, range(seed, seed + 1)):
            self._evaluator.backend.warn_once(
                "seed",
                "The environment ignores the seed that is passed to reset(), so this search is not "
                "reproducible. Draw its random numbers from self.np_random.",
            )

"""Runs the episodes of a search, or replays them from its journal."""

import math
import zlib
from collections.abc import Callable

import numpy as np

from agents.rollouts import RolloutBackend, RolloutBatch, RolloutResult
from agents.rollouts.mixture import MixtureBackend
from agents.storage.journal import Journal
from agents.training.budget import EpisodeBudget
from agents.training.candidate import Candidate
from agents.training.history import SearchHistory
from swim_envs.arrays import FloatArray

_MAX_INITIAL_FAILURES = 4  # If the first so many candidates all fail, the error is raised.
_VERIFICATION_SIZE = 6  # Candidates, and seeds for each, that `verify_replay` evaluates again.


class Evaluator:
    """Evaluates batches through the journal, and decides which environment errors are raised.

    Attributes:
        backend: The environment in which the incumbent is selected.
        budget: Is charged for confirmation episodes. `SearchState.tell` charges generations.
        history: Records confirmation episodes, with the same division of work.
        journal: If set, stored results are replayed from it and new results are appended to it.
        last_error: The most recent exception that the environment raised.
    """

    def __init__(
        self, backend: RolloutBackend, budget: EpisodeBudget, history: SearchHistory
    ) -> None:
        self.backend, self.budget, self.history = backend, budget, history
        self.journal: Journal | None = None
        self.last_error: Exception | None = None
        self._has_succeeded = False
        self._last_replayed: tuple[RolloutBackend, RolloutBatch, FloatArray] | None = None

    def evaluate_generation(self, batch: RolloutBatch, backend: RolloutBackend) -> RolloutResult:
        """Return the result of `batch`, from the journal if it is stored, else from `backend`."""
        assert math.prod(batch.shape) <= self.budget.remaining_count
        if self.journal is None:
            return self._run_batch(batch, backend)

        checksum = _compute_batch_checksum(batch)
        if record := self.journal.read_record(checksum):
            result = _decode_record(record, batch.shape)
            batch_copy = batch._replace(parameters=batch.parameters.copy())
            self._last_replayed = backend, batch_copy, result.returns
            self._has_succeeded = self._has_succeeded or not np.isnan(result.returns).all()
            return result
        self.verify_replay()
        result = self._run_batch(batch, backend)
        self.journal.append_record(checksum, _encode_record(result))
        return result

    def evaluate_candidate(
        self,
        candidate: Candidate,
        seeds: range,
        backend: RolloutBackend | None = None,
        collect_moments: bool = False,
        step_limit: int | None = None,
    ) -> RolloutResult:
        """Run confirmation episodes, which are all episodes outside a generation, and count them.

        Args:
            candidate: The policy parameters to evaluate.
            seeds: One seed per episode.
            backend: The environment to use instead of `self.backend`.
            collect_moments: Whether to measure the mean and the variance of the observations.
            step_limit: If set, episodes are truncated at this length.

        Returns:
            A result whose arrays have the shape (1, seeds).
        """
        parameters = candidate.parameters[np.newaxis]
        batch = RolloutBatch(
            candidate.fitted_policy, parameters, seeds, 0, collect_moments, step_limit=step_limit
        )
        result = self.evaluate_generation(batch, backend or self.backend)
        self.budget.used_count += len(seeds)
        self.budget.confirmation_count += len(seeds)
        self.history.record_confirmation(result)
        return result

    def verify_replay(self) -> None:
        """Evaluate part of the last replayed batch again, since code may have been edited.

        Raises:
            ValueError: If the returns differ from those in the journal.
        """
        if not (self._last_replayed and self.journal):
            return
        (backend, batch, stored_returns), self._last_replayed = self._last_replayed, None
        rows = slice(_VERIFICATION_SIZE)
        # In a mixture, an episode's variant depends on all seeds of the batch.
        columns = slice(None) if isinstance(backend, MixtureBackend) else rows
        sample = batch._replace(parameters=batch.parameters[rows], seeds=batch.seeds[columns])

        def matches_stored(returns: FloatArray) -> bool:
            return np.array_equal(returns, stored_returns[rows, columns], equal_nan=True)

        if find_changed_returns(backend, sample, matches_stored) is not None:
            raise self.journal.make_mismatch_error()

    def _run_batch(self, batch: RolloutBatch, backend: RolloutBackend) -> RolloutResult:
        """Run `batch`. An environment error is a warning, unless no episode has ever succeeded."""
        result = backend.run_batch(batch)
        self._has_succeeded = self._has_succeeded or not np.isnan(result.returns).all()
        if result.error:
            self.last_error = result.error
            candidate_count = len(self.history.returns) + len(batch.parameters)
            if self._has_succeeded or candidate_count >= _MAX_INITIAL_FAILURES:
                backend.report_error(result, all_failed=not self._has_succeeded)
        return result


def find_changed_returns(
    backend: RolloutBackend, batch: RolloutBatch, matches_stored: Callable[[FloatArray], bool]
) -> FloatArray | None:
    """Detect an edited environment by running `batch` again, without charging any budget.

    Args:
        backend: The environment as it is now.
        batch: A batch whose returns were stored earlier.
        matches_stored: Compares new returns, of shape (candidates, seeds), with the stored ones.

    Returns:
        The new returns if they differ from the stored ones and a second run reproduces them.
        Otherwise None, which includes environments whose returns are never reproducible.
    """
    if backend.batch_size > 1 and backend.is_stochastic:
        return None  # In such a vector environment, an episode depends on its index in the batch.
    returns = backend.run_batch(batch).returns
    if matches_stored(returns):
        return None
    is_reproducible = np.array_equal(returns, backend.run_batch(batch).returns, equal_nan=True)
    return returns if is_reproducible else None


def _compute_batch_checksum(batch: RolloutBatch) -> int:
    """Return the journal's key for `batch`. The `repr` of the seeds is part of the file format."""
    seed_checksum = zlib.crc32(repr((batch.seeds, batch.seed_stride)).encode())
    return zlib.crc32(batch.parameters.astype("<f8").tobytes(), seed_checksum)


def _encode_record(result: RolloutResult) -> list[FloatArray]:
    """Return the five arrays of a journal record. An empty array stands for None."""
    fields = (
        result.returns,
        result.step_counts,
        result.observation_checksums,
        result.observation_moments,
        result.smoothness_penalties,
    )
    return [np.asarray(() if field is None else field) for field in fields]


def _decode_record(record: list[FloatArray], shape: tuple[int, int]) -> RolloutResult:
    """Invert `_encode_record`, for flat arrays and a batch of shape (candidates, seeds)."""
    returns, step_counts, checksums, moments, penalties = record
    return RolloutResult(
        returns.reshape(shape),
        int(step_counts[0]) if step_counts.size == 1 else step_counts.reshape(shape),
        checksums.reshape(shape) if checksums.size else None,
        moments if moments.size else None,
        penalties.reshape(shape) if penalties.size else None,
    )

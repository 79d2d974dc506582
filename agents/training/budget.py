"""The two resources that a search consumes: episodes and seeds."""

import enum

import numpy as np

FIRST_SEARCH_SEED = 2**30  # No search uses a smaller seed, so those are free for test sets.
MAX_HALVING_EPISODES = 400  # For one run of successive halving.
FINAL_REPLAY_EPISODES = 1  # For the last incumbent, if no stochasticity has been detected.

_MAX_CONFIRMATION_FRACTION = 0.15
_SMALL_BUDGET = 1000  # A smaller budget has the same limit on confirmation episodes as this one.


class StochasticityStatus(enum.Enum):
    """What is known about an environment, which determines how many episodes are reserved."""

    DETERMINISTIC = enum.auto()  # Declared by the task.
    PRESUMED_DETERMINISTIC = enum.auto()  # The final replay has found no difference.
    UNDETERMINED = enum.auto()
    STOCHASTIC = enum.auto()


class EpisodeBudget:
    """Counts episodes, and reserves those that are needed after the last generation.

    Args:
        total_count: The `budget` argument of `search`.
        nominal_count: Episodes to reserve for evaluating the result on the nominal task.
        ranks_in_float32: Whether a generation's best candidate may need a replay in float64.

    Attributes:
        search_limit: The episodes for training and selection together.
        used_count: The episodes run so far.
        confirmation_count: How many of those were outside a generation.
    """

    def __init__(self, total_count: int, nominal_count: int, ranks_in_float32: bool) -> None:
        self.search_limit = total_count - nominal_count
        self._replay_count = int(ranks_in_float32)
        self.used_count = 0
        self.confirmation_count = 0
        self._total_count, self._nominal_count = total_count, nominal_count
        self._max_confirmation_count = int(
            _MAX_CONFIRMATION_FRACTION * max(self.search_limit, _SMALL_BUDGET)
        )
        self._max_final_selection_count = min(
            -(-self.search_limit // 5), MAX_HALVING_EPISODES, self.search_limit - 1
        )

    @property
    def remaining_count(self) -> int:
        """The unused episodes, apart from those reserved for the nominal task."""
        return self._total_count - self._nominal_count - self.used_count

    @property
    def remaining_confirmation_count(self) -> int:
        """The unused part of the limit on confirmation episodes."""
        return max(0, self._max_confirmation_count - self.confirmation_count)

    @property
    def final_selection_count(self) -> int:
        """The episodes reserved for the final successive halving."""
        return min(self._max_final_selection_count, self.remaining_confirmation_count)

    def get_available_count(self, status: StochasticityStatus) -> int:
        """Return the episodes that generations may still use, which can be negative."""
        if status is StochasticityStatus.DETERMINISTIC:
            return self.remaining_count - self._replay_count
        if status is StochasticityStatus.PRESUMED_DETERMINISTIC:
            return self.remaining_count - FINAL_REPLAY_EPISODES
        return self.remaining_count - self.final_selection_count

    def release_nominal_reserve(self) -> int:
        """Make the episodes reserved for the nominal task usable, and return their number."""
        released_count, self._nominal_count = self._nominal_count, 0
        return released_count


class SeedAllocator:
    """Allocates consecutive episode seeds, from an offset that the search's `seed` determines."""

    def __init__(self, seed: int) -> None:
        offset = int(np.random.default_rng([seed, 1]).integers(FIRST_SEARCH_SEED))
        self._next_seed = FIRST_SEARCH_SEED + offset

    def allocate_seeds(self, count: int) -> range:
        """Return `count` seeds that have not been allocated before."""
        self._next_seed += count
        return range(self._next_seed - count, self._next_seed)

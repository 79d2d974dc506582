"""The interface of a rollout backend, with its request and result types."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from agents.policies import EnvInterface, FittedPolicy
from swim_envs import Task, validation
from swim_envs.arrays import FloatArray
from swim_envs.compiler.precision import PRECISIONS

MAX_EPISODE_STEPS = 100_000_000  # On a `Task`, this limits the number of RK4 steps.
MAX_EPISODES = 20_000_000  # Per batch: candidates times episodes per candidate.


class RolloutBatch(NamedTuple):
    """A request to run one episode for each combination of candidate and seed.

    Attributes:
        fitted_policy: The policy that all candidates share.
        parameters: Policy parameters, of shape (candidates, parameter count).
        seeds: The episode seeds of the first candidate.
        seed_stride: The seed offset between consecutive candidates; 0 gives common random
            numbers. Only `GymBackend` supports a nonzero stride.
        collect_moments: Whether to compute the statistics of the observations.
        collect_info: Whether to return the final `info` of each episode.
        dtype: The precision of the rollouts. Only a compiled backend supports "float32".
        step_limit: If set, episodes are truncated at this length.
    """

    fitted_policy: FittedPolicy
    parameters: FloatArray
    seeds: range
    seed_stride: int = 0
    collect_moments: bool = False
    collect_info: bool = False
    dtype: str = "float64"
    step_limit: int | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The number of candidates and the number of seeds."""
        return len(self.parameters), len(self.seeds)

    def get_seed(self, candidate_index: int, seed_index: int) -> int:
        return self.seeds[seed_index] + candidate_index * self.seed_stride


class RolloutResult(NamedTuple):
    """The results of a `RolloutBatch`. Per-episode arrays have the shape (candidates, seeds).

    The journal stores the first five fields by position, so their order is part of its format.

    Attributes:
        returns: The return of each episode, or NaN if the episode failed.
        step_counts: The length of each episode, or one integer if all have the same length.
        observation_checksums: A checksum of each episode's observations, which reveals
            stochasticity that leaves the return unchanged. None on a compiled backend.
        observation_moments: The observation statistics of the whole batch, in the layout of
            `normalization.merge_moments`, if requested.
        smoothness_penalties: The penalty for changes of action that each return includes, if
            the task has such a penalty.
        info: The final `info` of each episode, as one array per key, if requested.
        error: The first exception that the environment raised.
    """

    returns: FloatArray
    step_counts: int | FloatArray
    observation_checksums: FloatArray | None = None
    observation_moments: FloatArray | None = None
    smoothness_penalties: FloatArray | None = None
    info: dict[str, NDArray[Any]] | None = None
    error: Exception | None = None


class RolloutBackend(ABC):
    """Runs batches of episodes in one environment. Use it as a context manager.

    Attributes:
        interface: The environment's spaces and time step.
        task: The task, if the episodes run in compiled code.
        is_stochastic: True if returns are known to depend on the seed. Otherwise they may still
            depend on it, unless `is_known_deterministic` holds.
        max_episode_steps: The step at which an episode is truncated.
        batch_size: The number of episodes that together take about as long as one.
        factory: A description of an environment that was created by a function.
        env_id: The Gymnasium id without a "module:" prefix, or None for a function.
        env_kwargs: The keyword arguments with which the environment was created.
        reward_threshold: The return that counts as a success, if the environment defines one.
    """

    interface: EnvInterface
    max_episode_steps: int
    task: Task | None = None
    is_stochastic: bool = False
    batch_size = 1
    factory: dict[str, Any] | None = None

    def __init__(
        self, env_id: str | None, env_kwargs: dict[str, Any], reward_threshold: float | None
    ) -> None:
        self.env_id = env_id
        self.env_kwargs = env_kwargs
        self.reward_threshold = None if reward_threshold is None else float(reward_threshold)
        self._warned_topics: set[str] = set()

    @property
    def is_known_deterministic(self) -> bool:
        """Whether the seed is known to have no effect, which only a `Task` can declare."""
        return self.task is not None and not self.is_stochastic

    @abstractmethod
    def run_batch(self, batch: RolloutBatch) -> RolloutResult:
        """Run all episodes of `batch`. A failed episode has a NaN return and raises nothing."""

    def run_batches(self, batches: Iterable[RolloutBatch]) -> list[RolloutResult]:
        """Return `run_batch` of each batch. A backend may run them together, with equal results."""
        return [self.run_batch(batch) for batch in batches]

    def validate_dtype(self, dtype: object) -> str:
        """Return `dtype` as a name, and raise `ValueError` unless this backend supports it."""
        is_type = isinstance(dtype, np.dtype) or dtype in (np.float32, np.float64, float)
        name = np.dtype(dtype).name if is_type else dtype  # type: ignore[call-overload]
        name = validation.validate_choice("dtype", name, tuple(PRECISIONS))
        if name != "float64" and self.task is None:
            raise ValueError(
                f"dtype={name!r} applies only to the built-in ids and those from "
                "swim_envs.register, whose episodes are compiled; omit dtype"
            )
        return name

    def warn_once(self, topic: str, message: str) -> None:
        """Issue `message` as a warning, unless this backend has already warned about `topic`."""
        if topic not in self._warned_topics:
            self._warned_topics.add(topic)
            warnings.warn(message, stacklevel=2)

    def report_error(self, result: RolloutResult, all_failed: bool) -> None:
        """Raise `result.error` if no episode has succeeded, and otherwise warn about it once."""
        if result.error is not None:
            if all_failed:
                raise result.error
            message = f"the environment raised {result.error!r}; such episodes count as failed"
            self.warn_once("error", message)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:  # noqa: B027 (not all backends hold resources)
        pass


def average_returns(returns: FloatArray) -> FloatArray:
    """Return the mean of each row, without rounding error if all its entries are equal."""
    if returns.shape[1] == 1:
        return returns[:, 0]
    means = returns.sum(axis=1) / returns.shape[1]
    if not (returns[:, 0] == returns[:, 1]).any():
        return means
    return np.where((returns == returns[:, :1]).all(axis=1), returns[:, 0], means)


def check_batch_size(candidate_count: int, episodes_per_candidate: int) -> None:
    """Raise ValueError if the batch would have more than `MAX_EPISODES` episodes."""
    if candidate_count * episodes_per_candidate > MAX_EPISODES:
        raise ValueError(
            f"{candidate_count:,} candidates with {episodes_per_candidate:,} episodes each exceed "
            f"the limit of {MAX_EPISODES:,} episodes per batch; use fewer candidates or episodes"
        )

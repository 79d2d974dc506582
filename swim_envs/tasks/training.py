"""The settings with which `agents.search` trains a task when its arguments are omitted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from swim_envs import validation
from swim_envs.arrays import FloatArray

# Maps returns, and the smoothness penalties that they include, to the fitness of each episode.
type Utility = Callable[[FloatArray, Any], FloatArray]

_MAX_COUNT = 10**9


class Variant(NamedTuple):
    """One kind of training episode.

    Attributes:
        env_kwargs: Task parameters. Those that the user passes take precedence.
        share: Its relative number of episodes.
        weight: Multiplies its returns.
        duration: The length of an episode (s), if it does not follow from the task's time limit.
        overrides: Task parameters that define the variant, and take precedence over the user's.
    """

    env_kwargs: Mapping[str, Any]
    share: int = 1
    weight: float = 1.0
    duration: float | None = None
    overrides: Mapping[str, Any] = {}


@dataclass(frozen=True, kw_only=True)
class Phase:
    """One run of CMA-ES.

    Attributes:
        episodes: Its length.
        episodes_per_candidate: Each generation samples that many new episodes.
        sigma: The initial step size. None chooses it from the phase and the policy's bounds.
        max_sigma: Caps each standard deviation of the samples. None gives twice `sigma`.
        parents: As in `agents.CMAES`.
        covariance_rate: Multiplies the learning rates of the covariance matrix. Neither this nor
            `max_sigma` applies to a policy that is too large for a full matrix.
        horizon_factor: Multiplies the time limit, so that a behavior persists beyond it.
        variants: The training episodes. By default, they have `TrainingDefaults.randomization`.
        utility: The fitness transform. None ranks by return.
    """

    episodes: int
    episodes_per_candidate: int
    sigma: float | None = None
    max_sigma: float | None = None
    parents: float = 0.3
    covariance_rate: float = 1.0
    horizon_factor: float = 1.0
    variants: Sequence[Variant] = ()
    utility: Utility | None = None

    def __post_init__(self) -> None:
        for name in ("episodes", "episodes_per_candidate"):
            validation.validate_integer(name, getattr(self, name), 1, _MAX_COUNT)
        for name in ("horizon_factor", "covariance_rate"):
            validation.validate_positive(name, getattr(self, name))
        if not all(isinstance(variant, Variant) for variant in self.variants):
            raise ValueError(f"variants must be a sequence of Variant, not {self.variants!r}")


@dataclass(frozen=True, kw_only=True)
class TrainingDefaults:
    """What `Task.get_training_defaults` returns. docs/extending.md has an example.

    Attributes:
        policy: An `agents.Policy`, or the name of one. None tries a linear policy and an MLP.
        policy_options: The arguments of the policy that `policy` names.
        budget: In episodes. None gives one round under domain randomization, and otherwise 10,000.
        randomization: Task parameters that training adds, such as `randomize` and `reset_noise`.
            With these or the task's own `randomize`, training has the two phases below.
        start_count: The number of independent runs of `exploration` in a round.
        exploration: The first phase.
        finetuning: The second phase, which continues from the best result of the first.
        population_size: Candidates per generation. None gives 16 to 64, depending on the budget.
        plan_duration: If set, exploration starts from a policy that imitates an optimized
            trajectory of this duration (s), from `Task.start` to the equilibrium.
        is_solved: Tests whether returns on held-out randomized episodes end the search.
        max_recovered_cost: If set, nearly all training episodes must also cost less than this
            between the time limits of the two phases.
        nominal_policy: Replaces `policy` without domain randomization, and selects a single method
            there instead of the automatic schedule.
        nominal_budget: Replaces `budget` without domain randomization.
        nominal_target: The target of `swim train` there. None selects the `reward_threshold`.
    """

    policy: Any = None
    policy_options: Mapping[str, Any] = field(default_factory=dict)
    budget: int | None = None
    randomization: Mapping[str, Any] = field(default_factory=dict)
    start_count: int = 6
    exploration: Phase = Phase(episodes=25_000, episodes_per_candidate=2)
    finetuning: Phase = Phase(episodes=150_000, episodes_per_candidate=8)
    population_size: int | None = None
    plan_duration: float | None = None
    is_solved: Callable[[FloatArray], bool] | None = None
    max_recovered_cost: float | None = None
    nominal_policy: Any = None
    nominal_budget: int | None = None
    nominal_target: float | None = None

    def __post_init__(self) -> None:
        validation.validate_mapping("randomization", self.randomization)
        validation.validate_integer("start_count", self.start_count, 1, _MAX_COUNT)
        if self.plan_duration is not None:
            validation.validate_positive("plan_duration", self.plan_duration)
        for name in ("exploration", "finetuning"):
            if not isinstance(phase := getattr(self, name), Phase):
                raise ValueError(f"{name} must be a swim_envs.tasks.Phase, not {phase!r}")

    @property
    def round_episodes(self) -> int:
        """The episodes of both phases together."""
        return self.start_count * self.exploration.episodes + self.finetuning.episodes


def make_relative_range(fraction: Any, nominal: Any) -> tuple[Any, Any]:
    """Return the bounds `nominal * (1 - fraction)` and `nominal * (1 + fraction)`."""
    low, high = ((1 + sign * np.array(fraction)) * np.array(nominal) for sign in (-1, 1))
    return low.tolist(), high.tolist()

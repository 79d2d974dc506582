"""Schedules, which determine the sequence of stages that a search runs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agents.methods import CMAES, Method, SepCMAES
from agents.methods.cma_es import TunedCMAES
from agents.policies import MLP, Policy, RecurrentNet
from agents.rollouts import RolloutBackend, RolloutResult, average_returns
from agents.training.candidate import Candidate
from agents.training.config import SearchConfig
from swim_envs.arrays import FloatArray
from swim_envs.tasks.training import Utility

# Receives each generation's result and fitness, and returns whether the stage should end.
type StopCriterion = Callable[[RolloutResult, FloatArray], bool]


def apply_utility(utility: Utility | None, result: RolloutResult) -> FloatArray:
    """Return the fitness of each episode, of shape (candidates, seeds)."""
    if utility is None:
        return result.returns
    penalties = result.smoothness_penalties
    return utility(result.returns, 0.0 if penalties is None else penalties)


def create_cma_method(
    is_diagonal: bool, covariance_rate: float, max_noisy_std: float | None = None, **arguments: Any
) -> CMAES:
    """Return the method of a stage that a schedule restarts. `arguments` are those of `CMAES`."""
    if is_diagonal:
        return SepCMAES(restarts=0, **arguments)
    return TunedCMAES(
        covariance_rate=covariance_rate, max_noisy_std=max_noisy_std, restarts=0, **arguments
    )


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A part of a search that uses one policy, one method and one fitness function.

    Attributes:
        policy: The policy whose parameters are optimized.
        method: The method, from which the stage creates a new optimizer.
        episodes_per_candidate: None adapts the number to the evaluation noise.
        min_episodes_per_candidate: The lower limit of that adaptation.
        step_cost: Subtracted from each step's reward, for ranking only.
        utility: Transforms each episode's return, for ranking only.
        training_backend: The training environment, if it is not the one used for selection.
        updates_incumbent: Whether samples may become the incumbent. If not, the schedule sets it.
        max_episodes: The stage ends with the generation that reaches this number.
        should_stop: If set, it can end the stage sooner.
        step_limit: If set, it truncates the episodes. Only a stochastic search may set it.
        mean_smoothing: The decay per generation of the moving average that is the stage's mean.
        return_scale: Converts the recorded returns to the length of the task's own episodes.
    """

    policy: Policy
    method: Method
    episodes_per_candidate: int | None = None
    min_episodes_per_candidate: int = 1
    step_cost: float = 0.0
    utility: Utility | None = None
    training_backend: RolloutBackend | None = None
    updates_incumbent: bool = True
    max_episodes: float = math.inf
    should_stop: StopCriterion | None = None
    step_limit: int | None = None
    mean_smoothing: float = 0.0
    return_scale: float = 1.0

    def compute_episode_fitness(self, result: RolloutResult) -> FloatArray:
        """Apply the step cost and the utility to returns of shape (candidates, seeds)."""
        if self.step_cost:
            result = result._replace(returns=result.returns - self.step_cost * result.step_counts)
        return apply_utility(self.utility, result)

    def compute_fitness(self, result: RolloutResult) -> FloatArray:
        """Return the mean fitness of each candidate, of shape (candidates,)."""
        return average_returns(self.compute_episode_fitness(result))

    def format_description(self) -> str:
        """Return the stage's entry in `Run.choices`."""
        cost = f", at a step cost of {self.step_cost:.3g}" if self.step_cost else ""
        size = f"hidden={self.policy.hidden}" if isinstance(self.policy, MLP | RecurrentNet) else ""
        method_class = CMAES if type(self.method) is TunedCMAES else type(self.method)
        return f"{method_class.__name__} on {type(self.policy).__name__}({size}){cost}"


class Schedule(ABC):
    """A sequence of stages, each of which may depend on the results of the earlier ones.

    Attributes:
        has_converged: False if the schedule has ended only because the budget is too small.
    """

    has_converged = True

    @abstractmethod
    def advance_stage(self, mean: Candidate | None) -> Stage | None:
        """Return the next stage, or None if there is none. This may run confirmation episodes.

        Args:
            mean: The final mean of the previous stage's search distribution. None before the
                first stage, and for a method that has no mean.
        """


class SingleStageSchedule(Schedule):
    """Runs the policy and the method of `config`. The method performs its own restarts."""

    def __init__(self, config: SearchConfig) -> None:
        assert config.policy and config.method
        robust = config.robust
        default_episode_count = robust.exploration.episodes_per_candidate if robust else None
        self._stage: Stage | None = Stage(
            policy=config.policy,
            method=config.method,
            episodes_per_candidate=config.episodes or default_episode_count,
            step_cost=config.step_cost or 0.0,
            utility=robust.exploration.utility if robust else None,
        )

    def advance_stage(self, mean: Candidate | None) -> Stage | None:
        stage, self._stage = self._stage, None
        return stage

"""The schedule that trains a task under domain randomization."""

import math

import numpy as np

from agents.methods.attempt import MAX_COVARIANCE_SIZE
from agents.policies import MLP, BlendedLQR, FittedPolicy
from agents.rollouts import RolloutBackend
from agents.rollouts.compiled import CompiledBackend
from agents.rollouts.mixture import MixtureBackend
from agents.training.budget import SeedAllocator
from agents.training.candidate import Candidate
from agents.training.config import SearchConfig
from agents.training.defaults import MAX_ROUND_FRACTION
from agents.training.evaluator import Evaluator
from agents.training.halving import HalvingSchedule, Round, Rung, Start
from agents.training.imitation import (
    MAX_IMITATION_SIZE,
    Demonstrations,
    fit_demonstrations,
    plan_demonstrations,
)
from agents.training.randomization import make_training_backend
from agents.training.schedules import Stage, apply_utility, create_cma_method
from agents.training.selection import IncumbentSelector
from agents.training.stochasticity import StochasticityDetector
from swim_envs.arrays import FloatArray
from swim_envs.tasks.training import Phase

_VALIDATION_EPISODES = 256  # For comparing the results of stages.
_ESTIMATION_EPISODES = 1000  # For estimating the return of a new incumbent.
_IMITATION_SIGMA = 0.01  # Larger steps would lose the planned behavior.
_POPULATION_RANGE = 16, 64  # For a task that gives no population size.
_ACCEPTABLE_RECOVERY_RATE = 0.985  # Above this, only the fitness ranks the results of rounds.
_TARGET_RECOVERY_RATE = 0.995
_MIN_RECOVERY_EPISODES = 500  # The noise of a smaller sample must not outrank the fitness.


class RobustSchedule(HalvingSchedule):
    """Rounds of two rungs: several exploration stages, then fine-tuning of the best.

    If the budget is too small for one round, all counts are scaled down.
    """

    def __init__(
        self,
        config: SearchConfig,
        nominal_backend: RolloutBackend,
        evaluator: Evaluator,
        seed_allocator: SeedAllocator,
        detector: StochasticityDetector,
        selector: IncumbentSelector,
    ) -> None:
        super().__init__()
        assert config.robust and isinstance(nominal_backend, CompiledBackend)
        self._config, self._robust = config, config.robust
        self._evaluator, self._detector, self._selector = evaluator, detector, selector
        self._seed_allocator = seed_allocator
        policies = [config.policy] if config.policy else [MLP(()), MLP((16,))]
        self._fitted_policies = [policy.fit(evaluator.backend.interface) for policy in policies]
        self._nominal_task = nominal_backend.task
        self._rng = np.random.default_rng([config.seed, 2])
        self._nominal_step_limit = nominal_backend.max_episode_steps
        self._demonstrations: Demonstrations | None = None
        robust, search_limit = config.robust, evaluator.budget.search_limit

        self._exploration_backend = make_training_backend(
            nominal_backend, robust, robust.exploration
        )
        self._finetune_backend = make_training_backend(nominal_backend, robust, robust.finetuning)

        self._scale = min(1.0, MAX_ROUND_FRACTION * search_limit / robust.round_episodes)
        self._round_episodes = self._scale * robust.round_episodes
        min_validation_count = min(4, 1 + search_limit // 25)
        self._validation_seeds = seed_allocator.allocate_seeds(
            max(min_validation_count, int(self._scale * _VALIDATION_EPISODES))
        )

        self._incumbent_rank, self._incumbent_recovery_rate = (0.0, -math.inf), 0.0
        self._provisional_fitness = -math.inf  # See `_validate_exploration`.
        self._needs_checkpoint = False

    def _plan_round(self, round_index: int, previous_result: Start | None) -> Round | None:
        finetuning = Rung(1, self._make_finetuning_stage, self._confirm_if_best)
        if round_index == 0 and self._config.start:
            # A warm start skips exploration, and is the first incumbent.
            fitted_policy, parameters = self._fitted_policies[0], np.array(self._config.start)
            self._confirm_if_best(Candidate(fitted_policy, parameters))
            return Round([Start(fitted_policy, parameters)], [finetuning])
        if round_index and self._should_stop():
            self._selector.discard_mean()
            return None

        # Until an incumbent has been confirmed, there would be no checkpoint with a return.
        self._needs_checkpoint = not self._evaluator.history.confirmed_incumbents
        # A small budget makes the exploration stages both fewer and shorter.
        start_count = max(1, round(math.sqrt(self._scale) * self._robust.start_count))
        policies = self._fitted_policies
        starts = [Start(policies[n % len(policies)]) for n in reversed(range(start_count))]
        exploration = Rung(start_count, self._make_exploration_stage, self._validate_exploration)
        return Round(starts, [exploration, finetuning])

    def _should_stop(self) -> bool:
        """Return whether the task is solved, or the budget does not cover another round."""
        estimate, is_solved = self._selector.incumbent_estimate, self._robust.is_solved
        can_recover = self._incumbent_recovery_rate >= _TARGET_RECOVERY_RATE
        self.has_converged = bool(
            can_recover and estimate and is_solved and is_solved(estimate.returns)
        )
        return self.has_converged or self._get_available_count() < self._round_episodes

    def _make_exploration_stage(self, start: Start) -> Stage:
        phase, fitted_policy = self._robust.exploration, start.fitted_policy
        parameters = self._imitate_plan(fitted_policy)
        if parameters is not None and self._needs_checkpoint:  # A short search may do worse.
            self._confirm_if_best(Candidate(fitted_policy, parameters))
            self._needs_checkpoint = False
        sigma = 0.15 if fitted_policy.bounds else 0.5 if parameters is None else _IMITATION_SIGMA
        max_episodes = math.sqrt(self._scale) * phase.episodes
        start = Start(fitted_policy, parameters)
        return self._make_stage(phase, self._exploration_backend, start, sigma, max_episodes)

    def _imitate_plan(self, fitted_policy: FittedPolicy) -> FloatArray | None:
        """Return initial parameters that follow the task's planned trajectory, if there is one."""
        policy, duration = fitted_policy.policy, self._robust.plan_duration
        if (
            not (duration and isinstance(policy, BlendedLQR))
            or fitted_policy.size > MAX_IMITATION_SIZE
        ):
            return None
        self._demonstrations = self._demonstrations or plan_demonstrations(
            self._nominal_task, policy, duration, self._rng
        )
        return fit_demonstrations(fitted_policy, self._demonstrations, self._rng)

    def _validate_exploration(self, mean: Candidate) -> float:
        """Return the fitness of `mean`. The best one so far may serve as a checkpoint."""
        fitness = self._measure_fitness(mean, self._finetune_backend, self._robust.exploration)
        if self._needs_checkpoint and fitness > self._provisional_fitness:
            self._provisional_fitness = fitness
            self._selector.confirm_as_incumbent(mean, len(self._validation_seeds))
        return fitness

    def _make_finetuning_stage(self, start: Start) -> Stage:
        phase = self._robust.finetuning
        if self._config.start:  # Fine-tuning also gets the episodes of the skipped exploration.
            max_episodes = min(self._round_episodes, phase.episodes)
        else:
            max_episodes = self._scale * phase.episodes
        sigma = 0.02 if start.fitted_policy.bounds else 0.1
        return self._make_stage(phase, self._finetune_backend, start, sigma, max_episodes)

    def _make_stage(
        self,
        phase: Phase,
        backend: MixtureBackend,
        start: Start,
        default_sigma: float,
        max_episodes: float,
    ) -> Stage:
        low, high = _POPULATION_RANGE
        method = create_cma_method(
            is_diagonal=start.fitted_policy.size > MAX_COVARIANCE_SIZE,
            covariance_rate=phase.covariance_rate,
            max_noisy_std=phase.max_sigma,
            sigma=phase.sigma or default_sigma,
            start=start.parameters,
            population=self._robust.population_size or max(low, round(high * self._scale**0.5)),
            parents=phase.parents,
            paired=False,
        )
        scaled_episode_count = max(1, round(phase.episodes_per_candidate * math.sqrt(self._scale)))
        return Stage(
            policy=start.fitted_policy.policy,
            method=method,
            episodes_per_candidate=self._config.episodes or scaled_episode_count,
            step_cost=self._config.step_cost or 0.0,
            utility=phase.utility,
            training_backend=backend,
            updates_incumbent=False,
            return_scale=self._nominal_step_limit
            / math.ceil(phase.horizon_factor * self._nominal_step_limit),
            max_episodes=max_episodes,
        )

    def _confirm_if_best(self, candidate: Candidate) -> float:
        """Make `candidate` the incumbent unless an earlier one was better. Return its fitness."""
        fitness = self._measure_fitness(candidate, self._evaluator.backend, self._robust.finetuning)
        estimation_count = max(len(self._validation_seeds), int(self._scale * _ESTIMATION_EPISODES))
        recovery_rate = self._measure_recovery_rate(candidate, estimation_count)
        rank = min(recovery_rate, _ACCEPTABLE_RECOVERY_RATE), fitness
        if rank >= self._incumbent_rank:
            self._incumbent_rank, self._incumbent_recovery_rate = rank, recovery_rate
            self._selector.confirm_as_incumbent(candidate, estimation_count)
        return fitness

    def _measure_recovery_rate(self, candidate: Candidate, episode_count: int) -> float:
        """Return the fraction of training episodes that are nearly free of cost at their end.

        Running the same seeds with both time limits isolates the rewards between those limits.
        """
        if self._robust.max_recovered_cost is None:
            return 1.0
        if (
            episode_count < _MIN_RECOVERY_EPISODES
            or self._get_available_count() < 3 * episode_count
        ):
            return 0.0
        seeds = self._seed_allocator.allocate_seeds(episode_count)
        short_returns, long_returns = (
            self._evaluator.evaluate_candidate(candidate, seeds, backend).returns
            for backend in (self._exploration_backend, self._finetune_backend)
        )
        is_recovered = long_returns - short_returns > -self._robust.max_recovered_cost
        return float(is_recovered.mean())

    def _measure_fitness(
        self, candidate: Candidate, backend: RolloutBackend, phase: Phase
    ) -> float:
        """Return the mean fitness on the validation seeds, which all candidates share.

        The result is -inf if an episode fails or if the budget does not cover the seeds.
        """
        if self._get_available_count() < len(self._validation_seeds):
            return -math.inf
        result = self._evaluator.evaluate_candidate(candidate, self._validation_seeds, backend)
        return max(-math.inf, float(np.mean(apply_utility(phase.utility, result))))

    def _get_available_count(self) -> int:
        return self._evaluator.budget.get_available_count(self._detector.status)

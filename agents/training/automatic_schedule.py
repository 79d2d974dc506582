"""The schedule for an environment about which nothing is known in advance."""

import functools
import math

import numpy as np
from gymnasium.spaces import Box

from agents.methods import CMAES
from agents.policies import MLP, FittedPolicy, count_hidden_nodes
from agents.rollouts import RolloutResult
from agents.training.adaptation import PlateauDetector, TerminationProfile
from agents.training.budget import SeedAllocator
from agents.training.candidate import Candidate
from agents.training.config import SearchConfig
from agents.training.evaluator import Evaluator
from agents.training.halving import HalvingSchedule, Round, Rung, Start
from agents.training.schedules import Stage, StopCriterion, create_cma_method
from agents.training.selection import MIN_FINAL_ESTIMATE_EPISODES, IncumbentSelector
from agents.training.stochasticity import StochasticityDetector
from swim_envs.arrays import FloatArray

# By level. A linear policy solves most tasks soonest, and later levels repeat the last entry.
_POLICIES = (MLP(()),), (MLP((16,)),), (MLP(()), MLP((16,)))
_PILOT_GENERATION_COUNT = 3

# The rungs before the last: (starts, episodes per start and parameter, fraction of the time limit).
_SCREENING_RUNGS = (4, 15, 0.3), (2, 12, 0.55)
_MAX_COUNTED_PARAMETERS = 120  # A larger policy gets no longer screening stages.
_MAX_SCREENING_FRACTION = 0.62  # Of the remaining episodes.
_VALIDATION_EPISODES = 32
_RESERVED_CONFIRMATION_COUNT = 200  # For a test of the target, and for the final estimate.
_MIN_STEP_LIMIT = 100

_MAX_FULL_COVARIANCE_SIZE = 600  # With more parameters, a full covariance is not worth its cost.
_MAX_FILLED_BATCH_SIZE = 256  # A population grows to fill a vector environment up to this size.


class AutomaticSchedule(HalvingSchedule):
    """Rounds of CMA-ES without an end, whose levels change the policy and widen the search.

    A round screens several starts, and trains the best one until it reaches a plateau. Early
    termination makes the return discontinuous, with many local optima. Without it, the first two
    rounds have a single start. The pilot, which is the first few generations, detects it.
    """

    def __init__(
        self,
        config: SearchConfig,
        evaluator: Evaluator,
        seed_allocator: SeedAllocator,
        detector: StochasticityDetector,
        selector: IncumbentSelector,
    ) -> None:
        super().__init__()
        self._config, self._evaluator, self._seed_allocator = config, evaluator, seed_allocator
        self._detector, self._selector = detector, selector
        self._pilot_results: list[RolloutResult] = []
        self._profile = TerminationProfile()
        self._level = 0
        self._batch_size = min(evaluator.backend.batch_size, _MAX_FILLED_BATCH_SIZE)

    def _plan_round(self, round_index: int, previous_result: Start | None) -> Round:
        config, profile = self._config, self._profile
        # A pilot that has found early termination ends its round, and level 0 begins again.
        self._level = round_index - profile.has_early_termination
        if self._level and self._is_noisy:
            self._selector.run_periodic_halving()  # The next stage replaces the shortlisted mean.
        policies = [config.policy] if config.policy else _POLICIES[min(self._level, 2)]
        fitted_policies = [policy.fit(self._evaluator.backend.interface) for policy in policies]

        rungs = []
        if profile.has_early_termination or self._level >= 2:
            rungs = self._plan_screening(max(policy.size for policy in fitted_policies))
        rungs.append(Rung(1, self._make_stage, validate=None))
        if previous_result and self._level == 0 and len(rungs) == 1:
            return Round([previous_result], rungs)  # The budget covers only the pilot's start.
        parameters = np.array(config.start) if config.start and round_index == 0 else None
        starts = [
            Start(fitted_policies[(self._level + index) % len(fitted_policies)], parameters)
            for index in range(rungs[0].start_count)
        ]
        return Round(starts, rungs)

    def _plan_screening(self, parameter_count: int) -> list[Rung]:
        """Return the rungs before the last. A small budget gives fewer and shorter stages."""
        budget, backend = self._evaluator.budget, self._evaluator.backend
        # Even a population that fills a vector environment gets a few generations.
        counted_size = max(min(parameter_count, _MAX_COUNTED_PARAMETERS), self._batch_size // 4)
        length_factor = counted_size * self._population_factor * (self._config.episodes or 1)
        episode_count = length_factor * sum(count * length for count, length, _ in _SCREENING_RUNGS)
        available_count = max(0, budget.get_available_count(self._detector.status))
        scale = math.sqrt(min(1.0, _MAX_SCREENING_FRACTION * available_count / episode_count))

        is_stochastic = self._detector.is_stochastic
        spare_count = budget.remaining_confirmation_count - _RESERVED_CONFIRMATION_COUNT
        stage_count = sum(count for count, _, _ in _SCREENING_RUNGS)
        seed_count = min(_VALIDATION_EPISODES if is_stochastic else 1, spare_count // stage_count)
        rungs = []
        for full_count, length, horizon in _SCREENING_RUNGS:
            if (start_count := round(scale * full_count)) < 2 or seed_count < 1:
                break
            # Short episodes reward speed over survival, and waste fewer steps on standing still.
            # A deterministic search reports a generation's best return, so it needs full ones.
            step_limit = max(_MIN_STEP_LIMIT, round(horizon * backend.max_episode_steps))
            is_truncated = self._is_noisy and self._profile.has_mixed_rewards
            limit = step_limit if is_truncated and step_limit < backend.max_episode_steps else None
            make_stage = functools.partial(
                self._make_stage, max_episodes=scale * length * length_factor, step_limit=limit
            )
            seeds = self._seed_allocator.allocate_seeds(seed_count)
            rungs.append(
                Rung(start_count, make_stage, functools.partial(self._validate_mean, seeds, limit))
            )
        return rungs

    @property
    def _is_noisy(self) -> bool:
        """Whether episodes end at random, so that noise outweighs small differences in fitness."""
        return self._profile.has_early_termination and self._detector.is_stochastic

    @property
    def _population_factor(self) -> int:
        return 2 ** min(max(0, self._level - 2), 2)

    @property
    def _step_cost(self) -> float:
        """The user's step cost, or that of an alive bonus. Some levels omit that estimate."""
        if self._config.step_cost is not None:
            return self._config.step_cost
        return 0.0 if self._level % 4 >= 2 else self._profile.step_cost

    def _make_stage(
        self, start: Start, max_episodes: float = math.inf, step_limit: int | None = None
    ) -> Stage:
        policy = start.fitted_policy.policy
        return Stage(
            policy=policy,
            method=self._create_method(start),
            episodes_per_candidate=self._config.episodes,
            # A hidden layer can overfit a single initial state.
            min_episodes_per_candidate=2 if count_hidden_nodes(policy) else 1,
            step_cost=self._step_cost,
            max_episodes=max_episodes,
            should_stop=self._make_stop_criterion(start.fitted_policy),
            step_limit=step_limit,
            mean_smoothing=0.8 if self._profile.has_early_termination else 0.0,
        )

    def _create_method(self, start: Start) -> CMAES:
        fitted_policy = start.fitted_policy
        is_linear = count_hidden_nodes(fitted_policy.policy) == 0
        # Mirrored sampling cancels some noise, but the step size then needs a lower bound.
        is_noisy = self._is_noisy
        sigma = (0.12 if is_noisy else 0.2) if is_linear else 0.5
        sigma *= min(max(1, self._level), 4)
        base_size = (2.0 if is_linear else 1.4) * (4 + 3 * math.log(fitted_policy.size))
        has_continuous_actions = isinstance(fitted_policy.interface.action_space, Box)
        return create_cma_method(
            is_diagonal=fitted_policy.size > _MAX_FULL_COVARIANCE_SIZE,
            covariance_rate=3.0 if is_noisy else 1.0,
            sigma=None if fitted_policy.bounds else sigma,
            min_sigma=sigma if is_noisy and is_linear and not fitted_policy.bounds else 0.0,
            population=max(round(base_size) * self._population_factor, self._batch_size),
            parents=0.35 if is_noisy and has_continuous_actions else 0.5,
            # Without that bound, mirrored sampling converges too early for discrete actions.
            paired=is_linear and (has_continuous_actions or is_noisy),
            start=start.parameters,
        )

    def _make_stop_criterion(self, fitted_policy: FittedPolicy) -> StopCriterion:
        plateau_detector = PlateauDetector(fitted_policy.size)
        is_pilot = self._evaluator.budget.used_count == 0 and not self._config.start

        def should_stop(result: RolloutResult, fitness: FloatArray) -> bool:
            if is_pilot and self._record_pilot_generation(result):
                return True
            return plateau_detector.has_plateaued(fitness)

        return should_stop

    def _record_pilot_generation(self, result: RolloutResult) -> bool:
        """Return whether `result` completes a pilot that has found early termination."""
        if len(self._pilot_results) == _PILOT_GENERATION_COUNT:
            return False
        self._pilot_results.append(result)
        if len(self._pilot_results) == _PILOT_GENERATION_COUNT:
            time_limit = self._evaluator.backend.max_episode_steps
            self._profile = TerminationProfile.from_results(self._pilot_results, time_limit)
        return self._profile.has_early_termination

    def _validate_mean(self, seeds: range, step_limit: int | None, mean: Candidate) -> float:
        """Return the mean fitness, or -inf if an episode fails or the budget lacks the seeds."""
        budget = self._evaluator.budget
        spare_count = budget.remaining_confirmation_count - MIN_FINAL_ESTIMATE_EPISODES
        if min(spare_count, budget.get_available_count(self._detector.status)) < len(seeds):
            return -math.inf
        result = self._evaluator.evaluate_candidate(mean, seeds, step_limit=step_limit)
        mean_return, is_truncated = float(result.returns.mean()), step_limit is not None
        self._selector.shortlist_validated(
            mean._replace(mean_return=mean_return, is_truncated=is_truncated)
        )
        fitness = result.returns - self._step_cost * result.step_counts
        return max(-math.inf, float(fitness.mean()))

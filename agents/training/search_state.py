"""The state of one search, behind an ask/tell interface."""

import dataclasses
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agents.controller import Controller
from agents.methods import Optimizer
from agents.policies import FittedPolicy
from agents.policies.normalization import ObservationNormalizer
from agents.rollouts import RolloutBackend, RolloutBatch, RolloutResult
from agents.rollouts.backend import check_batch_size
from agents.training.adaptation import EpisodeCountController
from agents.training.automatic_schedule import AutomaticSchedule
from agents.training.budget import EpisodeBudget, SeedAllocator
from agents.training.candidate import Candidate, Generation
from agents.training.config import SearchConfig
from agents.training.estimates import MIN_TARGET_EPISODES, ReturnEstimate
from agents.training.evaluator import Evaluator
from agents.training.history import SearchHistory, compute_running_best
from agents.training.randomization import add_default_env_kwargs
from agents.training.robust_schedule import RobustSchedule
from agents.training.run import Run, StopReason
from agents.training.schedules import Schedule, SingleStageSchedule, Stage
from agents.training.selection import IncumbentSelector
from agents.training.stochasticity import StochasticityDetector
from swim_envs import DivergedError
from swim_envs.arrays import FloatArray
from swim_envs.registry import BUILTIN_TASKS

_MIN_PROBE_BUDGET = 10  # With fewer spare episodes, stochasticity is assumed and not tested.


@dataclasses.dataclass
class _ActiveStage:
    """The stage in progress, with its optimizer."""

    stage: Stage
    optimizer: Optimizer
    normalizer: ObservationNormalizer | None
    end_episode: float  # The value of `EpisodeBudget.used_count` at which the stage ends.
    mean: Candidate | None = None  # The latest mean of the search distribution.
    has_stopped: bool = False  # By `Stage.should_stop`.

    def is_finished(self, used_count: int) -> bool:
        return self.has_stopped or self.optimizer.is_done or used_count >= self.end_episode

    def update_mean(self) -> None:
        """Store the optimizer's mean, if it has one. Under noise, it beats the best sample."""
        fitted_policy, point = self.optimizer.fitted_policy, self.optimizer.mean
        if fitted_policy and point is not None:
            (parameters,) = self.to_policy_parameters(fitted_policy, point[np.newaxis])
            if self.mean and (decay := self.stage.mean_smoothing):
                parameters = parameters + decay * (self.mean.parameters - parameters)
            self.mean = Candidate(fitted_policy, parameters)

    def to_policy_parameters(self, fitted_policy: FittedPolicy, points: FloatArray) -> FloatArray:
        """Fold observation normalization into the optimizer's points, of shape (n, size)."""
        if self.normalizer is None:
            return points
        # Explicit start parameters are in raw units, so only the offset from them is transformed.
        origin = np.zeros(fitted_policy.size)
        if isinstance(start := getattr(self.stage.method, "start", None), tuple):
            origin[: len(start)] = start
        return origin + self.normalizer.fold_into_weights(fitted_policy, points - origin)


class _PendingGeneration(NamedTuple):
    """What `ask` passes on to `tell`."""

    active: _ActiveStage
    batch: RolloutBatch
    is_complete: bool  # False if the budget covers only part of the population.
    adapts_episode_count: bool


class SearchState:
    """One search, advanced a generation at a time by a caller that owns the loop.

    The schedule supplies stages, each stage's optimizer supplies candidates, and the selector keeps
    the incumbent. Only generations pass through `ask` and `tell`. Confirmation episodes are run
    directly by `evaluator`, during either call.

    Example:
        state = SearchState(backend, config)
        while (batch := state.ask()) is not None:
            state.tell(state.evaluator.evaluate_generation(batch, state.stage_backend))
        run = state.build_run()

    Args:
        nominal_backend: The environment as the user configured it.
        config: The validated arguments of the search.

    Attributes:
        stage_backend: The backend on which to evaluate the batch from the latest `ask`.
        latest_returns: The mean returns of the latest generation, of shape (candidates,).
        stop_reason: Why the search has stopped, or None while it continues.
    """

    def __init__(self, nominal_backend: RolloutBackend, config: SearchConfig) -> None:
        self.config, self._nominal_backend = config, nominal_backend
        backend, nominal_count = nominal_backend, 0
        if config.robust:
            backend = add_default_env_kwargs(nominal_backend, config.robust.randomization)
            sample_size = MIN_TARGET_EPISODES if nominal_backend.is_stochastic else 1
            nominal_count = min(sample_size, -(-config.budget // 20))

        self.budget = EpisodeBudget(config.budget, nominal_count, config.dtype != "float64")
        self.history = SearchHistory()
        self.evaluator = Evaluator(backend, self.budget, self.history)
        self._seed_allocator = SeedAllocator(config.seed)
        self._detector = StochasticityDetector(self.evaluator, self._seed_allocator)
        self.selector = IncumbentSelector(
            self.evaluator, self._seed_allocator, self._detector, config.target
        )
        self._schedule = self._make_schedule()

        # All stages share the random generator and the online estimators.
        self._rng = np.random.default_rng(config.seed)
        self._episode_counts = EpisodeCountController()
        self._normalizer: ObservationNormalizer | None = None
        if type(backend.task) not in BUILTIN_TASKS.values():  # Their observations are of order 1.
            self._normalizer = ObservationNormalizer(backend.interface.observation_space)

        self.stage_backend = backend
        self.latest_returns: FloatArray = np.empty(0)
        self.stop_reason: StopReason | None = None
        self._active: _ActiveStage | None = None
        self._pending: _PendingGeneration | None = None

    def ask(self) -> RolloutBatch | None:
        """Return the next generation to evaluate, or None if the search has stopped.

        Raises:
            RuntimeError: If the previous batch has not been passed to `tell`.
        """
        if self._pending:
            raise RuntimeError("ask() was called twice. Call tell() with each batch's result.")
        while self.stop_reason is None:
            if self._active is None or self._active.is_finished(self.budget.used_count):
                self._advance_stage()
            elif pending := self._sample_generation(self._active):
                self._pending = pending
                return pending.batch
            else:
                self.stop_reason = "budget"
        return None

    def tell(self, result: RolloutResult) -> None:
        """Update the estimators, the optimizer and the incumbent from an evaluated generation.

        Args:
            result: The result of the batch that `ask` returned.

        Raises:
            RuntimeError: If `ask` has not returned a batch since the previous call.
        """
        if self._pending is None:
            raise RuntimeError("tell() was called without a pending batch. Call ask() first.")
        (active, batch, is_complete, adapts_episode_count), self._pending = self._pending, None
        stage, optimizer = active.stage, active.optimizer
        self.budget.used_count += result.returns.size
        self.latest_returns = self.history.record_generation(result, stage.return_scale)

        if active.normalizer and result.observation_moments is not None:
            active.normalizer.update_statistics(result.observation_moments)
        if adapts_episode_count:
            self._episode_counts.update_variances(stage.compute_episode_fitness(result))
        fitness = stage.compute_fitness(result)

        optimizer.is_noisy = stage.method.adapt and self._detector.is_stochastic
        if is_complete:
            optimizer.tell(fitness)
        if optimizer.is_noisy:
            active.update_mean()

        generation = Generation(batch, result, self.latest_returns)
        if stage.updates_incumbent:
            self.selector.observe_generation(generation, active.mean)
        else:
            mean = active.mean or generation.get_candidate(0)
            self.selector.observe_training_generation(generation, mean)

        if self.selector.has_reached_target:
            self.stop_reason = "target"
        elif not is_complete:
            self.stop_reason = "budget"
        elif stage.should_stop:
            active.has_stopped = stage.should_stop(result, fitness)

    def request_stop(self) -> None:
        """Stop for the user's callback. As a reason, only a reached target has priority."""
        if self.stop_reason != "target":
            self.stop_reason = "callback"

    def build_controller(self, candidate: Candidate) -> Controller:
        """Convert `candidate`, omitting its return if that is a noisy and unconfirmed one."""
        is_reliable = candidate.estimate or not self._detector.is_stochastic
        mean_return = candidate.mean_return if is_reliable else None
        return Controller(
            candidate.fitted_policy.policy,
            candidate.parameters,
            self._nominal_backend.interface,
            self._nominal_backend.env_id,
            self._nominal_backend.env_kwargs,
            score=None if self.config.robust else mean_return,
            varied_score=mean_return if self.config.robust else None,
        )

    def build_run(self) -> Run:
        """Select the final incumbent and return the result. Call it once, after the search stops.

        Raises:
            DivergedError: If every candidate failed. An error from the environment has priority.
        """
        incumbent = self._select_final_incumbent()
        controller, estimate = self.build_controller(incumbent), incumbent.estimate
        controller.score, randomized_returns = incumbent.mean_return, np.empty(0)
        if self.config.robust:  # The reported return is always that of the nominal task.
            randomized_returns = estimate.returns if estimate else randomized_returns
            nominal_estimate = self._estimate_nominal_return(incumbent)
            controller.score = nominal_estimate.mean
            estimate = nominal_estimate if self._nominal_backend.is_stochastic else None
        if estimate and estimate.failure_count:
            warnings.warn(
                f"The best controller fails in {estimate.failure_count} of {len(estimate.seeds)} "
                "held-out episodes. best_return is the mean of the other episodes.",
                skip_file_prefixes=(str(Path(__file__).parent),),
            )

        assert self.stop_reason is not None
        run = Run(
            best=controller,
            episodes=self.budget.used_count,
            budget=self.config.budget,
            stopped=self.stop_reason,
            confirmation_seeds=estimate.seeds if estimate else range(0),
            standard_error=estimate.standard_error if estimate else None,
            failed_confirmations=estimate.failure_count if estimate else 0,
            varied_returns=randomized_returns,
            **self.history.to_run_fields(),
        )
        return run if len(run.bests) else dataclasses.replace(run, bests=compute_running_best(run))

    def _make_schedule(self) -> Schedule:
        if self.config.method:
            return SingleStageSchedule(self.config)
        components = self.evaluator, self._seed_allocator, self._detector, self.selector
        if self.config.robust:
            return RobustSchedule(self.config, self._nominal_backend, *components)
        return AutomaticSchedule(self.config, *components)

    def _advance_stage(self) -> None:
        """Start the schedule's next stage, or stop the search if there is none."""
        if (active := self._active) and not active.optimizer.is_noisy:
            active.update_mean()
        mean = active.mean if active else None
        self._close_stage()
        if (stage := self._schedule.advance_stage(mean)) is None:
            self.stop_reason = "converged" if self._schedule.has_converged else "budget"
            return
        self.stage_backend = stage.training_backend or self.evaluator.backend
        space = stage.policy.fit(self.evaluator.backend.interface).make_parameter_space()
        self._active = _ActiveStage(
            stage,
            optimizer=stage.method.optimizer(space, self._rng),
            normalizer=self._normalizer if stage.method.adapt else None,
            end_episode=self.budget.used_count + stage.max_episodes,
        )

    def _close_stage(self) -> None:
        if active := self._active:
            self.history.record_stage(active.stage.format_description(), active.optimizer.restarts)
            self._active = None

    def _sample_generation(self, active: _ActiveStage) -> _PendingGeneration | None:
        """Sample a population, and batch as much of it as the budget covers, if any."""
        stage, detector = active.stage, self._detector
        points, fitted_policy = active.optimizer.ask(), active.optimizer.fitted_policy
        assert fitted_policy is not None
        self.history.record_policy(fitted_policy, self.budget.used_count)
        collect_moments = active.normalizer is not None and fitted_policy.input_indices is not None
        if self.budget.used_count == 0:
            self._run_initial_probe(stage, Candidate(fitted_policy, points[0]), collect_moments)

        adapts_episode_count = (
            stage.episodes_per_candidate is None and stage.method.adapt and detector.is_stochastic
        )
        candidate_count, episode_count = self._choose_batch_shape(
            stage, len(points), adapts_episode_count
        )
        if candidate_count == 0:
            return None

        # A stride of 0 gives common random numbers: all candidates run on the same seeds. While
        # stochasticity is undetermined, each candidate gets distinct seeds, so that it can show.
        seed_stride = episode_count if detector.is_undetermined else 0
        seed_count = episode_count + seed_stride * (candidate_count - 1)
        seeds = self._seed_allocator.allocate_seeds(seed_count)[:episode_count]
        parameters = active.to_policy_parameters(fitted_policy, points[:candidate_count])
        check_batch_size(candidate_count, episode_count)
        batch = RolloutBatch(
            fitted_policy,
            parameters,
            seeds,
            seed_stride,
            collect_moments,
            dtype=self.config.dtype,
            step_limit=stage.step_limit,
        )
        return _PendingGeneration(
            active, batch, candidate_count == len(points), adapts_episode_count
        )

    def _choose_batch_shape(
        self, stage: Stage, population_size: int, adapts_episode_count: bool
    ) -> tuple[int, int]:
        """Return the number of candidates to evaluate, and the number of episodes for each."""
        episode_count = stage.episodes_per_candidate or 1
        if adapts_episode_count:
            episode_count = self._episode_counts.choose_episode_count()
            episode_count = max(episode_count, stage.min_episodes_per_candidate)
        if population_size * episode_count <= self.budget.get_available_count(
            self._detector.status
        ):
            return population_size, episode_count

        # Near the end of the budget: release the reserve, then drop episodes, then candidates.
        self._detector.run_final_replay(self.selector.incumbent)
        available_count = self.budget.get_available_count(self._detector.status)
        if stage.episodes_per_candidate is None:
            episode_count = min(episode_count, max(1, available_count // population_size))
        min_candidate_count = 0 if self.history.returns else 1  # A result requires one candidate.
        candidate_count = max(available_count // episode_count, min_candidate_count)
        return min(candidate_count, population_size), episode_count

    def _run_initial_probe(self, stage: Stage, candidate: Candidate, collect_moments: bool) -> None:
        """Run two episodes, which reveal most stochasticity and the scale of the observations."""
        detector = self._detector
        if self.budget.search_limit < (stage.episodes_per_candidate or 1) + _MIN_PROBE_BUDGET:
            detector.assume_stochastic()
        elif detector.is_undetermined or collect_moments:
            seeds = self._seed_allocator.allocate_seeds(2)
            result = self.evaluator.evaluate_candidate(
                candidate, seeds, collect_moments=collect_moments
            )
            if detector.is_undetermined:
                parameters = candidate.parameters[np.newaxis]
                batch = RolloutBatch(candidate.fitted_policy, parameters, seeds)
                detector.record_outliers(Generation(batch, result, result.returns[:, 0]))
            if self._normalizer and result.observation_moments is not None:
                self._normalizer.update_statistics(result.observation_moments)

    def _select_final_incumbent(self) -> Candidate:
        """End the last stage, and spend the episodes that are reserved for selection."""
        self._close_stage()
        self.evaluator.verify_replay()
        if self.stop_reason == "callback":
            # A resumed search continues with the next generation, so what follows is not stored.
            self.evaluator.journal = None
        self.selector.finalize_selection()
        if self.selector.incumbent is None:
            raise self.evaluator.last_error or DivergedError(
                f"The search has no result: all {len(self.history.returns):,} candidates diverged "
                "or returned NaN, in their generation or on held-out seeds. For a swim_envs task, "
                "increase substeps."
            )
        return self.selector.incumbent

    def _estimate_nominal_return(self, candidate: Candidate) -> ReturnEstimate:
        seeds = self._seed_allocator.allocate_seeds(self.budget.release_nominal_reserve())
        result = self.evaluator.evaluate_candidate(candidate, seeds, self._nominal_backend)
        return ReturnEstimate(result.returns[0], seeds)

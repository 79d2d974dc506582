"""The compiled backend: SIMD lanes across episodes, and threads across blocks of lanes."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.envs.registration import EnvSpec

from agents.policies import EnvInterface, FittedPolicy
from agents.policies.normalization import merge_moments
from agents.rollouts.backend import MAX_EPISODE_STEPS, RolloutBackend, RolloutBatch, RolloutResult
from agents.rollouts.chunks import (
    MAX_RK4_STEPS_PER_CALL,
    ChunkPlan,
    EpisodeSet,
    Launcher,
    run_chunks,
)
from agents.rollouts.kernel import (
    AccumulatorLayout,
    get_argument_dtypes,
    get_workspace_size,
    trace_episode_block,
)
from swim_envs import Task
from swim_envs.arrays import FloatArray
from swim_envs.compiler import work_queue
from swim_envs.compiler.cpu import get_simd_width
from swim_envs.registry import get_reward_threshold, make_task_from_spec
from swim_envs.simulation.layout import RecordLayout
from swim_envs.simulation.reset import sample_initial_records
from swim_envs.simulation.signature import TaskSignature

MAX_FLOAT32_TICKS = 4_000_000  # The tick counter and the time must keep their resolution.
_MIN_RK4_STEPS_PER_THREAD = 6000  # Less work does not amortize waking a thread.
_LARGE_BATCH_SIZE = 128  # episodes
_PREFETCHED_RECORD_COUNT = 128
_SMALL_POLICY_SIZE = 100  # The widest blocks of this many parameters fit in the L1 cache.
_MAX_PARAMETERS_PER_CALL = 1_000_000  # Bounds the memory of the packed copy.


class KernelVariant(NamedTuple):
    """What determines a rollout kernel, apart from the task and the lane count."""

    fitted_policy: FittedPolicy
    collect_moments: bool
    dtype: str


class CompiledBackend(RolloutBackend):
    """Runs whole episodes of a `Task` in compiled code on the CPU.

    Attributes:
        episode_cost: RK4 steps per episode.
    """

    task: Task

    def __init__(
        self,
        spec: EnvSpec,
        env_kwargs: dict[str, Any],
        task: Task,
        max_episode_steps: int,
        thread_count: int,
    ) -> None:
        super().__init__(spec.id, env_kwargs, get_reward_threshold(spec, task))
        self.task, self.interface = task, EnvInterface.from_task(task)
        self.is_stochastic, self.max_episode_steps = task.is_stochastic, max_episode_steps
        self.signature = TaskSignature(task)
        self.layout, self._offsets = RecordLayout(self.signature), AccumulatorLayout(self.signature)
        self._spec, self._thread_count = spec, thread_count
        self.episode_cost = max_episode_steps * self.signature.rk4_step_count
        if self.episode_cost > MAX_EPISODE_STEPS:
            raise ValueError(
                f"max_episode_steps x frame_skip x substeps is {self.episode_cost:,}, "
                f"and the limit is {MAX_EPISODE_STEPS:,}"
            )
        task.check_episode(max_episode_steps)
        self._record_cache = range(0), self.layout.initial_record
        # Consecutive generations almost always have the same plan.
        self._get_chunk_plans = functools.lru_cache(16)(self._plan_chunks)

    def with_env_kwargs(self, env_kwargs: dict[str, Any]) -> Self:
        """Return a backend for the same id and device, with `env_kwargs` instead of this one's."""
        task, step_limit = make_task_from_spec(self._spec, env_kwargs)
        return type(self)(self._spec, env_kwargs, task, step_limit, self._thread_count)

    def validate_dtype(self, dtype: object) -> str:
        name = super().validate_dtype(dtype)
        tick_count = self.max_episode_steps * self.task.frame_skip
        if name == "float32" and tick_count > MAX_FLOAT32_TICKS:
            raise ValueError(
                f"max_episode_steps x frame_skip is {tick_count:,}, and the limit with "
                f"dtype='float32' is {MAX_FLOAT32_TICKS:,}; use dtype='float64'"
            )
        return name

    def run_batch(self, batch: RolloutBatch) -> RolloutResult:
        return self._build_result(batch, self._run_episodes(batch))

    def run_batches(self, batches: Iterable[RolloutBatch]) -> list[RolloutResult]:
        """On a deterministic task, the candidates of equal policies share blocks of lanes."""
        if self.is_stochastic:
            return super().run_batches(batches)
        groups: dict[Hashable, dict[int, RolloutBatch]] = {}
        for index, batch in enumerate(batches):
            key = (
                id(batch.fitted_policy.policy),
                batch.collect_moments,
                batch.collect_info,
                batch.dtype,
                batch.step_limit,
            )
            groups.setdefault(key, {})[index] = batch
        results = {}
        for group in groups.values():
            parameters = np.concatenate([batch.parameters for batch in group.values()])
            rows = self._run_episodes(next(iter(group.values()))._replace(parameters=parameters))
            for index, batch in group.items():
                results[index] = self._build_result(batch, rows[: len(batch.parameters)])
                rows = rows[len(batch.parameters) :]
        return [results[index] for index in range(len(results))]

    def _run_episodes(self, batch: RolloutBatch) -> FloatArray:
        """Return the accumulators of each episode. A deterministic task runs only one seed."""
        offsets = self._offsets
        records = (
            self._get_records(batch.seeds) if self.is_stochastic else self.layout.initial_record
        )
        column_count = offsets.moments_offset if batch.collect_info else offsets.TERMINATED
        column_count = offsets.size if batch.collect_moments else column_count
        fitted_policy, parameters = batch.fitted_policy, batch.parameters
        episode_count = len(parameters) * len(records)
        variant = KernelVariant(fitted_policy, batch.collect_moments, batch.dtype)
        plans = self._get_chunk_plans(variant, episode_count)
        workspace_size = get_workspace_size(self.layout, fitted_policy)
        episodes = EpisodeSet(
            self.layout,
            workspace_size,
            fitted_policy,
            parameters,
            records,
            batch.step_limit or self.max_episode_steps,
            batch.dtype,
        )
        return run_chunks(plans, episodes, column_count)

    def _get_records(self, seeds: range) -> FloatArray:
        """Return the initial records. Consecutive requests are served from one larger sample."""
        cached_seeds, records = self._record_cache
        if not cached_seeds.start <= seeds.start <= seeds.stop <= cached_seeds.stop:
            is_continuation = cached_seeds.start < seeds.start <= cached_seeds.stop
            count = max(len(seeds), _PREFETCHED_RECORD_COUNT * is_continuation)
            cached_seeds = range(seeds.start, seeds.start + count)
            rngs = map(np.random.default_rng, cached_seeds)
            records = sample_initial_records(self.layout, rngs, count)
            if count <= _PREFETCHED_RECORD_COUNT:
                self._record_cache = cached_seeds, records
        return records[seeds.start - cached_seeds.start :][: len(seeds)]

    def _build_result(self, batch: RolloutBatch, accumulators: FloatArray) -> RolloutResult:
        signature, offsets, seed_count = self.signature, self._offsets, len(batch.seeds)
        shape = (
            accumulators.shape[1],
            len(batch.parameters),
            seed_count if self.is_stochastic else 1,
        )
        table = accumulators.T.reshape(shape)
        if shape[2] < seed_count:
            table = table.repeat(seed_count, axis=2)
        can_terminate = signature.zero_result.terminated is not None
        step_limit = batch.step_limit or self.max_episode_steps
        step_counts = table[offsets.STEP_COUNT] if can_terminate else step_limit
        result = RolloutResult(table[offsets.RETURN], step_counts)
        if signature.initial_sim_state.previous_action:
            result = result._replace(smoothness_penalties=table[offsets.SMOOTHNESS_PENALTY])
        if batch.collect_moments:
            counts = accumulators[:, [offsets.STEP_COUNT]]
            moments = np.hstack([counts, accumulators[:, offsets.moments_offset :]])
            result = result._replace(observation_moments=merge_moments(moments))
        if batch.collect_info:
            result = result._replace(info=signature.make_info_builder(offsets.INFO)(table))
        return result

    def _plan_chunks(self, variant: KernelVariant, episode_count: int) -> list[ChunkPlan]:
        worker_count = self._count_useful_threads(variant, episode_count) - 1
        return [
            ChunkPlan(
                start,
                stop,
                lane_count,
                self._make_launcher(variant, lane_count, worker_count),
            )
            for start, stop, lane_count in self._split_episodes(variant, episode_count)
        ]

    def _split_episodes(
        self, variant: KernelVariant, episode_count: int
    ) -> Iterator[tuple[int, int, int]]:
        """Yield `(start, stop, lane_count)`: chunks of wide blocks, then one of narrow blocks."""
        narrow, parameter_count = get_simd_width(variant.dtype), variant.fitted_policy.size
        thread_count = max(
            1, min(self._thread_count, self._count_useful_threads(variant, episode_count))
        )
        # Only a large batch amortizes compiling the widest kernel.
        is_large = episode_count >= max(_LARGE_BATCH_SIZE, 4 * narrow * thread_count)
        max_interleave = 4 if is_large and parameter_count <= _SMALL_POLICY_SIZE else 2
        wide = narrow * min(self.signature.interleave_factor, max_interleave)
        remainder = episode_count % wide
        wide_count = episode_count - remainder if remainder <= narrow else episode_count
        if episode_count <= narrow * thread_count:  # Each thread gets one narrow block.
            wide_count = 0
        max_chunk_size = min(
            MAX_RK4_STEPS_PER_CALL // self.episode_cost,
            _MAX_PARAMETERS_PER_CALL // parameter_count,
        )
        chunk_size = wide * max(thread_count, max_chunk_size // wide)
        for start in range(0, wide_count, chunk_size):
            yield start, min(start + chunk_size, wide_count), wide
        if wide_count < episode_count:
            yield wide_count, episode_count, narrow if episode_count > 1 else 1

    def _count_useful_threads(self, variant: KernelVariant, episode_count: int) -> int:
        block_count = -(-episode_count // get_simd_width(variant.dtype))
        return min(episode_count * self.episode_cost // _MIN_RK4_STEPS_PER_THREAD, block_count)

    def _make_launcher(
        self, variant: KernelVariant, lane_count: int, worker_count: int
    ) -> Launcher:
        compile_kernel = functools.partial(work_queue.compile_kernel, lane_count=lane_count)
        kernel = self._get_kernel(variant, lane_count, compile_kernel)
        return functools.partial(work_queue.submit_job, self._thread_count, worker_count, kernel)

    def _get_kernel[Kernel](
        self, variant: KernelVariant, target: Hashable, compile_kernel: Callable[..., Kernel]
    ) -> Kernel:
        """Return the cached rollout kernel. `target` identifies `compile_kernel`."""
        fitted_policy, collect_moments, dtype = variant

        def build_kernel() -> Kernel:
            trace = functools.partial(
                trace_episode_block, self.layout, fitted_policy, collect_moments
            )
            return compile_kernel(trace, get_argument_dtypes(fitted_policy, dtype))

        key = self.signature.kernel_key, collect_moments, dtype, target
        return fitted_policy.get_kernel(key, build_kernel, type(self.task))

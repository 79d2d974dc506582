"""The backend for any Gymnasium environment, in this process or in worker processes."""

import functools
import math
import pickle
import time
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from agents import environments
from agents.parallel import processes
from agents.policies import FittedPolicy
from agents.policies.normalization import merge_moments
from agents.rollouts.backend import RolloutBackend, RolloutBatch, RolloutResult
from agents.rollouts.runners import (
    EnvRunner,
    EpisodeJob,
    EpisodeOptions,
    EpisodeResult,
    VectorEnvRunner,
)
from swim_envs import Task
from swim_envs.arrays import FloatArray

_MIN_POOL_START_SECONDS = (
    2.0  # The total work, elapsed and predicted, that justifies starting workers.
)
_MIN_PARALLEL_BATCH_SECONDS = (
    0.02  # The work in one batch that justifies sending it to the workers.
)
_CHUNK_SIZE = 1024  # The number of `EpisodeResult`s that are held in memory at once.
_CHUNKS_PER_WORKER = 3  # More than one, to balance episodes of unequal length.


class GymBackend(RolloutBackend):
    """Steps episodes in this process, and switches to worker processes if they are slow."""

    def __init__(
        self, source: environments.EnvSource, env_kwargs: dict[str, Any], worker_count: int
    ) -> None:
        self._env_factory = functools.partial(environments.make_env, source, env_kwargs)
        env = self._env_factory()
        with environments.close_on_error(env):
            self._configure(env, source, env_kwargs, worker_count)

    def _configure(
        self,
        env: Any,
        source: environments.EnvSource,
        env_kwargs: dict[str, Any],
        worker_count: int,
    ) -> None:
        """Validate the newly created `env`, and select the runner and the worker count for it."""
        step_limit = env_kwargs.get("max_episode_steps")
        spec = source if isinstance(source, EnvSpec) else environments.get_spec(env)
        env_id = source.id if isinstance(source, EnvSpec) else None
        super().__init__(env_id, env_kwargs, spec.reward_threshold if spec else None)

        self._runner: EnvRunner | VectorEnvRunner
        if environments.is_vector_env(env):
            self._runner = VectorEnvRunner(self._env_factory, env, step_limit)
            self._worker_count = 1
            if not self._runner.has_per_episode_seeds:
                self.is_stochastic = True
        else:
            self._runner = EnvRunner(self._env_factory, env)
            self._worker_count = worker_count
        self.interface = self._runner.interface
        self.batch_size = self._runner.batch_size
        self.max_episode_steps = self._runner.time_limit or environments.DEFAULT_STEP_LIMIT
        self._pool: processes.ProcessPool | None = None
        self._elapsed_seconds = 0.0
        self._episode_count = 0

        if env_id is None:
            self.factory = environments.describe_factory(source, env)
        task = getattr(getattr(env, "unwrapped", env), "task", None)
        if isinstance(task, Task):
            task.check_episode(self.max_episode_steps)
        if spec and spec.nondeterministic:
            self.is_stochastic = True
        if wrapper_names := environments.find_stateful_wrappers(env):
            # Each episode depends on all earlier ones, which a worker process has not run.
            self._worker_count = 1
            self.is_stochastic = True
            self.warn_once(
                "stateful_wrapper",
                f"{wrapper_names[0]} updates its statistics in every episode, so a controller "
                "will get different returns in a new instance of the environment; remove the "
                "wrapper, since search normalizes observations itself",
            )

    def run_batch(self, batch: RolloutBatch) -> RolloutResult:
        candidate_count, seed_count = batch.shape
        episode_count = candidate_count * seed_count
        chunk_size = max(_CHUNK_SIZE // self.batch_size, 1) * self.batch_size
        table = np.empty((episode_count, 3))  # Columns: return, step count, checksum.
        options = EpisodeOptions(batch.collect_info, batch.step_limit)
        infos: list[dict[str, Any]] = []
        chunk_moments: list[FloatArray] = []
        first_error: Exception | None = None
        for start in range(0, episode_count, chunk_size):
            stop = min(start + chunk_size, episode_count)
            indices = (divmod(index, seed_count) for index in range(start, stop))
            jobs = [(batch.parameters[row], batch.get_seed(row, column)) for row, column in indices]
            episodes = self._run_episodes(batch.fitted_policy, jobs, options)
            table[start:stop] = [
                (episode.total_reward, episode.step_count, episode.observation_checksum)
                for episode in episodes
            ]
            if first_error is None:
                errors = (episode.error for episode in episodes if episode.error is not None)
                first_error = next(errors, None)
            if batch.collect_info:
                infos += [episode.info or {} for episode in episodes]
            if batch.collect_moments:
                moments = np.array([episode.observation_moments for episode in episodes])
                chunk_moments.append(merge_moments(moments))
            if any(episode.hit_step_limit for episode in episodes):
                self.warn_once(
                    "step_limit",
                    "the environment has no time limit, so episodes are truncated after "
                    f"{environments.DEFAULT_STEP_LIMIT:,} steps; set a limit with "
                    "env_kwargs={'max_episode_steps': ...}",
                )
        returns, step_counts, checksums = table.T.reshape(3, candidate_count, seed_count)
        return RolloutResult(
            returns=returns,
            step_counts=step_counts,
            observation_checksums=checksums,
            observation_moments=merge_moments(np.array(chunk_moments)) if chunk_moments else None,
            info=_stack_infos(infos, batch.shape) if batch.collect_info else None,
            error=first_error,
        )

    def _run_episodes(
        self, fitted_policy: FittedPolicy, jobs: list[EpisodeJob], options: EpisodeOptions
    ) -> list[EpisodeResult]:
        """Run and time `jobs` in this process, until the rest would finish sooner in workers."""
        if self._worker_count == 1:
            return self._runner.run_episodes(fitted_policy, jobs, options)
        results: list[EpisodeResult] = []
        for index, job in enumerate(jobs):
            if self._should_use_workers(len(jobs) - index):
                return results + self._run_in_workers(fitted_policy, jobs[index:], options)
            start_time = time.perf_counter()
            results += self._runner.run_episodes(fitted_policy, [job], options)
            self._record_duration(time.perf_counter() - start_time, 1)
        return results

    def _run_in_workers(
        self, fitted_policy: FittedPolicy, jobs: list[EpisodeJob], options: EpisodeOptions
    ) -> list[EpisodeResult]:
        import cloudpickle

        if self._pool is None:
            self._pool = processes.create_process_pool(self._worker_count)
        run_chunk = functools.partial(
            _run_worker_chunk,
            self._serialized_env_factory,
            cloudpickle.dumps(fitted_policy),
            options,
        )
        chunk_size = math.ceil(len(jobs) / (_CHUNKS_PER_WORKER * self._worker_count))
        chunks = [jobs[start : start + chunk_size] for start in range(0, len(jobs), chunk_size)]
        results: list[EpisodeResult] = []
        for chunk_results, seconds in self._pool.map(run_chunk, chunks):
            results += chunk_results
            self._record_duration(seconds, len(chunk_results))
        return results

    def _record_duration(self, seconds: float, episode_count: int) -> None:
        if self._episode_count > 0:  # The duration of the first episode includes JIT compilation.
            self._elapsed_seconds += seconds
        self._episode_count += episode_count

    def _should_use_workers(self, remaining_count: int) -> bool:
        timed_count = max(1, self._episode_count - 1)
        predicted_seconds = remaining_count * self._elapsed_seconds / timed_count
        return (
            remaining_count > 1
            and predicted_seconds > _MIN_PARALLEL_BATCH_SECONDS
            and self._elapsed_seconds + predicted_seconds > _MIN_POOL_START_SECONDS
            and processes.can_start_processes()
            and self._serialized_env_factory is not None
        )

    @functools.cached_property
    def _serialized_env_factory(self) -> bytes | None:
        return processes.serialize_payload(self._env_factory)

    def __exit__(self, *exc_info: object) -> None:
        try:
            if self._pool is not None:
                self._pool.shutdown(kill_workers=exc_info[0] is not None)
        finally:
            self._runner.env.close()


@functools.lru_cache(maxsize=1)
def _get_worker_runner(serialized_env_factory: bytes) -> EnvRunner:
    """Return the runner of this worker process, which reuses its environment across batches."""
    env_factory = processes.deserialize_payload(serialized_env_factory)
    env = env_factory()
    with environments.close_on_error(env):
        return EnvRunner(env_factory, env)


_load_worker_policy = functools.lru_cache(maxsize=4)(pickle.loads)


def _run_worker_chunk(
    serialized_env_factory: bytes | None,
    serialized_policy: bytes,
    options: EpisodeOptions,
    jobs: list[EpisodeJob],
) -> tuple[list[EpisodeResult], float]:
    """Run `jobs` in a worker process, and return their results and the duration in seconds."""
    runner = _get_worker_runner(serialized_env_factory)
    start_time = time.perf_counter()
    results = runner.run_episodes(_load_worker_policy(serialized_policy), jobs, options)
    results = [result._replace(error=_make_picklable(result.error)) for result in results]
    return results, time.perf_counter() - start_time


def _make_picklable(error: Exception | None) -> Exception | None:
    """Replace an exception that cannot be unpickled, since that would break the process pool."""
    if error is None:
        return None
    import cloudpickle

    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))


def _stack_infos(infos: list[dict[str, Any]], shape: tuple[int, int]) -> dict[str, NDArray[Any]]:
    """Build one array per key. A missing value is NaN, or None if the values are not numbers."""
    arrays = {}
    for key in dict.fromkeys(key for info in infos for key in info):
        values = [info.get(key) for info in infos]
        if all(isinstance(value, int | float | np.number | np.bool_ | None) for value in values):
            array = np.array([np.nan if value is None else value for value in values])
        else:
            array = np.fromiter(values, object)
        arrays[key] = array.reshape(shape)
    return arrays

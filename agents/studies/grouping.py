"""Groups the runs of one method for lockstep execution, since one run leaves SIMD lanes idle."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

from agents.parallel.jobs import JobFailure, run_jobs
from agents.rollouts import RolloutBackend
from agents.rollouts.compiled import CompiledBackend
from agents.training import Run
from agents.training.config import SearchConfig
from swim_envs.compiler.cache import is_builtin

_MAX_GROUP_SIZE = 8
_MAX_PARAMETER_COUNT = 500  # With more, the covariance matrices of a group take too much memory.
_MAX_GROUP_RK4_STEPS = 10**9  # About half a minute. A group is saved only when it has finished.
_MIN_JOBS_PER_WORKER = 3  # Groups shrink toward the end, so that all workers finish together.


def get_max_group_size(backend: RolloutBackend, config: SearchConfig) -> int:
    """Return how many runs of `config` may execute in lockstep, which is at least 1."""
    if not isinstance(backend, CompiledBackend) or backend.is_stochastic:
        return 1
    # A user-defined method may keep state, which runs in lockstep would share.
    if not (config.policy and is_builtin(type(config.method))):
        return 1
    if config.policy.fit(backend.interface).size > _MAX_PARAMETER_COUNT:
        return 1
    rk4_steps_per_run = config.budget * backend.episode_cost
    return max(1, min(_MAX_GROUP_SIZE, _MAX_GROUP_RK4_STEPS // rk4_steps_per_run))


def run_groups(
    make_job: Callable[[str, Sequence[int]], Callable[[], list[Run]]],
    seeds: Mapping[str, list[int]],
    max_group_sizes: Mapping[str, int],
    worker_count: int,
    scheduler: str | None,
) -> Generator[tuple[str, int, Run | JobFailure], None, None]:
    """Execute the runs of a study in groups.

    Args:
        make_job: Takes a label and a group of seeds, and gives the job that computes their runs.
        seeds: The seeds to run, by label.
        max_group_sizes: The maximum number of seeds in one job, by label.
        worker_count: The number of local processes.
        scheduler: The address of a Dask scheduler to use instead of local processes.

    Yields:
        The label, the seed and the run or its failure, in order of completion.
    """
    groups = list(_split_into_groups(seeds, max_group_sizes, worker_count))
    while groups:
        jobs, groups = {group: make_job(*group) for group in groups}, []
        with contextlib.closing(run_jobs(jobs, worker_count, scheduler)) as results:
            for (label, group_seeds), result in results:
                if not isinstance(result, JobFailure):
                    for seed, run in zip(group_seeds, result, strict=True):
                        yield label, seed, run
                elif len(group_seeds) == 1:
                    yield label, group_seeds[0], result
                else:  # Retry each seed separately, so that one failure does not affect the others.
                    groups += [(label, (seed,)) for seed in group_seeds]


def _split_into_groups(
    seeds: Mapping[str, list[int]], max_group_sizes: Mapping[str, int], worker_count: int
) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield (label, seeds) round-robin, so that an interrupted study has runs of every label."""
    queues = {label: label_seeds.copy() for label, label_seeds in seeds.items()}
    remaining_count = sum(map(len, queues.values()))
    while remaining_count:
        for label, queue in queues.items():
            balanced_size = remaining_count // (_MIN_JOBS_PER_WORKER * worker_count)
            group_size = max(1, min(max_group_sizes[label], balanced_size))
            if group_seeds := tuple(queue[:group_size]):
                del queue[:group_size]
                remaining_count -= len(group_seeds)
                yield label, group_seeds

"""`compare`, which runs several methods over several seeds with one budget."""

import contextlib
import functools
import itertools
import reprlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from agents.methods import Method
from agents.parallel.jobs import JobFailure
from agents.parallel.processes import resolve_worker_count
from agents.policies import Policy
from agents.rollouts import Environment, RolloutBackend, open_backend
from agents.storage import directories, files
from agents.studies.grouping import get_max_group_size, run_groups
from agents.studies.study import Study
from agents.studies.study_directory import SUMMARY, StudyDirectory
from agents.training import Run
from agents.training.config import SearchConfig
from agents.training.driver import run_search_group
from agents.training.progress import open_progress_bar
from swim_envs import validation
from swim_envs.registry import find_spec

MAX_SEEDS = 10_000


def compare(
    env: Environment,
    methods: Mapping[str, tuple[Policy | None, Method | None]],
    budget: int,
    seeds: Iterable[int] | int = 10,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    target: float | None = None,
    out: files.PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Study:
    """Run `search` on the nominal task for each labeled `(policy, method)` pair and each seed.

    Args:
        env: A Gymnasium id, or a function that returns an environment.
        methods: The pairs by label, such as `{"PSO": (CPG(), PSO())}`. None selects the default.
        budget: The maximum number of episodes of each run.
        seeds: Distinct search seeds, or a count `n` for `range(n)`. At most 10,000.
        env_kwargs: Keyword arguments for `gym.make`, or for `env` if it is a function.
        episodes: The episodes per candidate. By default, it adapts to the evaluation noise.
        target: The mean return at which each run stops. It also replaces the environment's
            `reward_threshold` as the criterion of success.
        out: An output directory, to which each run is saved when it finishes. A later call
            executes only the runs that are missing.
        workers: The number of processes, by default one per core.
        scheduler: The address of a Dask scheduler to use instead of local processes.
        progress: Whether to show a progress bar in a terminal or a notebook.

    Returns:
        The finished runs by label. Failed runs cause a warning and are listed in `failures`.

    Raises:
        ValueError: If an argument is invalid, if `out` is in use or holds a different experiment,
            or if every run fails.
    """
    seeds, worker_count = _validate_seeds(seeds), resolve_worker_count(workers)
    _validate_methods(methods)
    with contextlib.ExitStack() as stack:
        with open_backend(env, env_kwargs) as backend:
            configs = {
                label: SearchConfig.from_arguments(
                    backend, policy, method, budget, 0, episodes, target, exact=True
                )
                for label, (policy, method) in methods.items()
            }
            first_config = next(iter(configs.values()))  # All have the same budget and target.
            threshold = first_config.target
            if threshold is None:
                threshold = backend.reward_threshold
            max_group_sizes = {
                label: 1 if scheduler else get_max_group_size(backend, config)
                for label, config in configs.items()
            }
            directory = None
            if out is not None:
                path = Path(out).expanduser()
                shared_fields, label_fields = _build_manifest_fields(backend, configs, threshold)
                stack.enter_context(directories.lock_directory(path))
                directory = StudyDirectory.create_or_extend(
                    path, shared_fields, label_fields, seeds, backend, configs
                )

        # A spec contains its entry point, so workers need not import the module that registers it.
        env_source = find_spec(env) if isinstance(env, str) else env

        def make_job(label: str, group: Sequence[int]) -> Callable[[], list[Run]]:
            return functools.partial(
                run_search_group, env_source, env_kwargs, configs[label], group
            )

        missing_seeds = {
            label: [seed for seed in seeds if not (directory and directory.has_run(label, seed))]
            for label in methods
        }
        run_count = len(seeds) * len(methods)
        stored_count = run_count - sum(map(len, missing_seeds.values()))
        bar = stack.enter_context(open_progress_bar(run_count, " runs", progress, stored_count))
        unsaved_runs: dict[tuple[str, int], Run] = {}
        failures: dict[tuple[str, int], str] = {}
        results = run_groups(make_job, missing_seeds, max_group_sizes, worker_count, scheduler)
        for label, seed, result in stack.enter_context(contextlib.closing(results)):
            if isinstance(result, JobFailure):
                failures[label, seed] = str(result)
            elif directory:
                result.save(directory.get_run_path(label, seed))
            else:
                unsaved_runs[label, seed] = result
            if bar is not None:
                bar.update()

        if directory and len(failures) == run_count:
            directory.discard_if_no_result()
        _report_failures(failures, run_count)
        if directory:  # The summary covers all stored runs, including those of earlier calls.
            Study.load(directory.path).summary().save(directory.path / SUMMARY)

    finished_seeds = {
        label: [seed for seed in seeds if (label, seed) not in failures] for label in methods
    }
    runs: dict[str, Sequence[Run]] = {}
    for label, label_seeds in finished_seeds.items():
        if directory:
            runs[label] = directory.get_runs(label, label_seeds)
        else:
            runs[label] = [unsaved_runs[label, seed] for seed in label_seeds]
    return Study(runs, finished_seeds, first_config.budget, threshold, failures)


def _build_manifest_fields(
    backend: RolloutBackend, configs: dict[str, SearchConfig], threshold: float | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the manifest fields that all runs share, and those of each label."""
    label_fields = {}
    for label, config in configs.items():
        fields = config.to_manifest_fields()
        label_fields[label] = {"policy": fields["policy"], "method": fields["method"]}
    first_config = next(iter(configs.values()))
    shared_fields = directories.describe_environment(backend) | {
        "episodes": first_config.episodes,
        "target": first_config.target,
        "budget": first_config.budget,
        "threshold": threshold,
        "dtype": None,  # float64. `migrations.is_legacy` tests for this key.
    }
    return shared_fields, label_fields


def _validate_seeds(seeds: Iterable[int] | int) -> list[int]:
    """Convert a count or an iterable, which may be infinite, to a list of distinct seeds."""
    if not isinstance(seeds, Iterable):
        return list(range(validation.validate_integer("the number of seeds", seeds, 1, MAX_SEEDS)))
    seed_list = [validation.validate_seed(seed) for seed in itertools.islice(seeds, MAX_SEEDS + 1)]
    validation.validate_integer("the number of seeds", len(seed_list), 1, MAX_SEEDS)
    if len(set(seed_list)) < len(seed_list):
        raise ValueError(
            f"seeds must all differ, got {reprlib.repr(seed_list)}. Remove the duplicates, which "
            "would count one run twice."
        )
    return seed_list


def _validate_methods(methods: object) -> None:
    is_valid = isinstance(methods, Mapping) and all(
        isinstance(label, str) and validation.is_sequence(pair) and len(pair) == 2
        for label, pair in methods.items()
    )
    if not (is_valid and methods):
        raise ValueError(
            "methods must map one or more string labels to (policy, method) pairs, got "
            f'{reprlib.repr(methods)}. An example is {{"PSO": (CPG(), PSO())}}.'
        )


def _report_failures(failures: dict[tuple[str, int], str], run_count: int) -> None:
    """Warn if some runs have failed, and raise ValueError if all have."""
    if not failures:
        return
    (label, seed), cause = min(failures.items())
    message = (
        f"{len(failures)} of {run_count} runs failed, for example {label!r} with seed {seed}: "
        f"{cause}"
    )
    if len(failures) == run_count:
        raise ValueError(message)
    warnings.warn(f"{message.removesuffix('.')}. The statistics exclude these runs.", stacklevel=3)

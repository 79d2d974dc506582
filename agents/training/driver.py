"""`search`, and the loops that drive a `SearchState`."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from agents.controller import Controller
from agents.methods import Method
from agents.parallel.blas import limit_blas_threads
from agents.policies import Policy
from agents.rollouts import Environment, RolloutBackend, open_backend
from agents.storage import directories, files
from agents.storage.journal import Journal
from agents.training.config import SearchConfig
from agents.training.progress import Progress, ProgressBar, open_progress_bar
from agents.training.run import Run
from agents.training.run_directory import JOURNAL, RunDirectory, read_stored_defaults
from agents.training.search_state import SearchState


def search(
    env: Environment,
    policy: Policy | None = None,
    method: Method | None = None,
    budget: int | None = None,
    seed: int = 0,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    target: float | None = None,
    start: Controller | None = None,
    step_cost: float | None = None,
    exact: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    out: files.PathLike | None = None,
    workers: int | None = None,
    device: str = "cpu",
    dtype: str | None = None,
    progress: bool = False,
) -> Run:
    """Search for the policy parameters that maximize the mean episode return.

    Args:
        env: A Gymnasium id, or a function that returns an environment or a vector environment.
        policy: The policy to optimize, such as `MLP()`. By default, it is chosen for the task.
        method: The search method, such as `CMAES()`. By default, a schedule of CMA-ES restarts.
        budget: The maximum number of episodes, including confirmation episodes. The default is
            10,000, unless the task has its own or has `randomize`.
        seed: Determines all random draws and episode seeds.
        env_kwargs: Keyword arguments for `gym.make`, or for `env` if it is a function.
        episodes: The episodes per candidate. By default, it adapts to the evaluation noise.
        target: The mean return at which to stop. In a stochastic environment, it must pass a
            sequential test on held-out seeds.
        start: A controller from whose policy and parameters to continue (a warm start).
        step_cost: Subtracted from each step's reward for ranking. Reported returns exclude it.
        exact: Whether to train a task as it is, instead of in rounds under domain
            randomization. The default is True if `method` is given.
        callback: Receives a `Progress` after each generation. Returning True, or raising
            `StopIteration`, stops the search.
        out: An output directory for checkpoints and the result. Repeating the call resumes the
            search, also with a larger `budget` or a higher `target`.
        workers: The number of threads or processes, by default one per core. The result does not
            depend on it.
        device: "cpu", or "cuda" to run the episodes of a `swim_envs` task on a GPU.
        dtype: "float32" or "float64": the precision in which the candidates of a `swim_envs` task
            are ranked. The default is float32 under default domain randomization. Selection and
            the reported returns always use float64.
        progress: Whether to show a progress bar in a terminal or a notebook.

    Returns:
        The best controller, its return, and the history of the search.

    Raises:
        ValueError: If an argument is invalid, or `out` is in use or holds a different experiment.
        DivergedError: If every candidate diverges or returns NaN.
    """
    if not (callback is None or callable(callback)):
        raise ValueError(
            f"callback must be a function that takes one Progress argument, got {callback!r}."
        )
    stored = {} if out is None else read_stored_defaults(Path(out).expanduser())
    dtype = stored.get("dtype") if dtype is None else dtype
    policy = stored.get("policy") if policy is None else policy
    exact = stored.get("exact") if exact is None else exact
    budget = stored.get("budget") if budget is None else budget
    with open_backend(env, env_kwargs, workers, device) as backend:
        config = SearchConfig.from_arguments(
            backend, policy, method, budget, seed, episodes, target, start, step_cost, exact, dtype
        )
        state = SearchState(backend, config)
        if out is None:
            return _run_with_reporting(state, None, callback, progress)

        path = Path(out).expanduser()
        # Reject what cannot be stored before a directory is created.
        config.to_manifest_fields(), directories.describe_environment(backend)
        with directories.lock_directory(path):
            directory = RunDirectory(path, backend, config)
            try:
                if stored_run := directory.get_finished_run():
                    return stored_run
                return directory.save_result(
                    _run_with_reporting(state, directory, callback, progress)
                )
            except Exception:
                directory.discard_if_no_result()
                raise


def run_search(state: SearchState, on_generation: Callable[[SearchState], bool]) -> Run:
    """Run one search to its end. It stops early if `on_generation` returns True."""
    while (batch := state.ask()) is not None:
        state.tell(state.evaluator.evaluate_generation(batch, state.stage_backend))
        if on_generation(state):
            state.request_stop()
    return state.build_run()


def run_in_lockstep(states: Sequence[SearchState], backend: RolloutBackend) -> list[Run]:
    """Run several searches a generation at a time, so that their batches share SIMD lanes.

    Generations bypass each search's `Evaluator`. `backend` must therefore be the training backend
    of every search, and a compiled one, whose episodes raise no errors.
    """
    while batches := {state: batch for state in states if (batch := state.ask()) is not None}:
        for state, result in zip(batches, backend.run_batches(batches.values()), strict=True):
            state.tell(result)
    return [state.build_run() for state in states]


def run_search_group(
    env: Environment | EnvSpec,
    env_kwargs: Mapping[str, Any] | None,
    config: SearchConfig,
    seeds: Iterable[int],
) -> list[Run]:
    """Run the search of `config` for each seed, on one core. Several seeds run in lockstep."""
    with open_backend(env, env_kwargs, workers=1) as backend, limit_blas_threads():
        states = [SearchState(backend, dataclasses.replace(config, seed=seed)) for seed in seeds]
        if len(states) == 1:
            return [run_search(states[0], on_generation=lambda state: False)]
        return run_in_lockstep(states, backend)


def _run_with_reporting(
    state: SearchState,
    directory: RunDirectory | None,
    callback: Callable[[Progress], object] | None,
    show_progress: bool,
) -> Run:
    """Run a search with its progress bar, journal, checkpoints and user callback."""
    config = state.config
    with contextlib.ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        bar = stack.enter_context(open_progress_bar(config.budget, " episodes", show_progress))
        if directory:
            journal = Journal(directory.path / JOURNAL, (config.budget, config.target))
            state.evaluator.journal = journal
            stack.callback(journal.close)
            stack.callback(_save_checkpoint, state, directory)  # Also after Ctrl-C or an error.

        def report_generation(state: SearchState) -> bool:
            if bar is not None:
                _update_progress_bar(state, bar)
            if directory and directory.is_checkpoint_due():
                _save_checkpoint(state, directory)
            return callback is not None and _invoke_callback(state, callback)

        run = run_search(state, report_generation)
        if bar is not None:
            bar.total = bar.n  # Show completion even if part of the budget is unused.
        return run


def _update_progress_bar(state: SearchState, bar: ProgressBar) -> None:
    incumbent = state.selector.incumbent
    if incumbent and incumbent.mean_return > -math.inf:
        bar.set_postfix_str(f"best {incumbent.mean_return:.5g}", refresh=False)
    bar.update(state.budget.used_count - bar.n)


def _save_checkpoint(state: SearchState, directory: RunDirectory) -> None:
    incumbent, journal = state.selector.incumbent, state.evaluator.journal
    # While the journal is being replayed, the directory already holds a later incumbent.
    if incumbent and journal and not journal.is_replaying:
        standard_error = incumbent.estimate.standard_error if incumbent.estimate else None
        directory.save_checkpoint(state.build_controller(incumbent), standard_error)


def _invoke_callback(state: SearchState, callback: Callable[[Progress], object]) -> bool:
    """Call the user's callback, and return whether it requests a stop."""
    progress = Progress(
        state.budget.used_count,
        state.history.step_count,
        state.latest_returns.copy(),
        state.selector.incumbent,
        state.build_controller,
    )
    try:
        response = callback(progress)
    except StopIteration:
        return True
    # Only a boolean counts, since a callback may return any value, such as that of `writerow`.
    return isinstance(response, bool | np.bool_) and bool(response)

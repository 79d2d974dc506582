"""Detects edits of user code between two calls that share an output directory."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from agents.parallel.blas import limit_blas_threads
from agents.rollouts import RolloutBackend
from agents.storage.journal import Journal, SampledJournal
from agents.training.config import SearchConfig
from agents.training.run import Run
from agents.training.search_state import SearchState
from swim_envs.arrays import FloatArray
from swim_envs.compiler.cache import is_builtin


def check_search_unchanged(
    directory: Path,
    stored_run: Run,
    backend: RolloutBackend,
    config: SearchConfig,
    journal_path: Path | None = None,
) -> None:
    """Repeat a stored search that ran user code, and raise `ValueError` if its returns differ.

    Args:
        directory: The output directory, for the message. Nothing is written to it.
        stored_run: The result that `directory` holds.
        backend: Runs the current version of the environment.
        config: The current policy and method, with the seed and the target of `stored_run`.
        journal_path: Supplies the results of most generations. Without it, all are evaluated.
    """
    components = [config.policy, config.method, backend.task]
    user_names = [type(x).__name__ for x in components if x and not is_builtin(type(x))]
    if not user_names:
        return

    def find_first_difference() -> FloatArray | None:
        state = SearchState(backend, dataclasses.replace(config, budget=stored_run.budget))
        with contextlib.ExitStack() as stack:
            stack.enter_context(limit_blas_threads())
            if journal_path and journal_path.exists():
                journal: Journal = SampledJournal(journal_path)
                state.evaluator.journal = stack.enter_context(contextlib.closing(journal))
            return _find_first_difference(state, stored_run.returns)

    difference = find_first_difference()
    # An environment that ignores its seed differs from the stored run, but also from itself.
    if difference is not None and repr(difference) == repr(find_first_difference()):
        raise ValueError(
            f"the output directory {directory} contains a different experiment: repeating its "
            f"search gives other returns, so the code of {' or '.join(user_names)}, a library or "
            "the machine has changed. Its files can still be loaded; choose another directory"
        )


def _find_first_difference(state: SearchState, stored_returns: FloatArray) -> FloatArray | None:
    """Return the first generation's returns that differ from the stored ones, if any."""
    remaining = stored_returns
    while len(remaining) and (batch := state.ask()) is not None:
        state.tell(state.evaluator.evaluate_generation(batch, state.stage_backend))
        returns = state.latest_returns[: len(remaining)]
        if not np.array_equal(returns, remaining[: len(returns)], equal_nan=True):
            return returns
        remaining = remaining[len(returns) :]
    return np.empty(0) if len(remaining) and state.stop_reason != "target" else None

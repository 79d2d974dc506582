"""The output of `swim train`: a printed summary, figures and an animation."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np

from agents.playback import adapters, display
from agents.policies import MLP, RecurrentNet
from agents.storage import files
from agents.training import Run
from agents.training.run_directory import ANIMATION, CONTROLLER, CURVE, NETWORK, RETURNS
from swim_envs.arrays import FloatArray
from swim_envs.registry import BUILTIN_TASKS

_MAX_ANIMATION_SECONDS = 20
_INITIAL_STATE_PERTURBATION = 1e-6  # In rad and rad/s.
_STOP_DESCRIPTIONS = {
    "budget": "budget exhausted",
    "target": "target reached",
    "converged": "converged",
}


def format_summary(
    run: Run, seconds: float, threshold: float | None, is_method_automatic: bool
) -> Iterator[str]:
    """Yield the lines that summarize a finished search.

    Args:
        run: The result of the search.
        seconds: Its wall-clock duration.
        threshold: The return that counts as a success.
        is_method_automatic: Whether the search selected the method, which is then reported.
    """
    randomized_count = len(run.varied_returns)
    if is_method_automatic:
        yield f"Selected {', then '.join(dict.fromkeys(run.choices))}."
    best_return = f"{run.best_return:.6g}"
    if run.standard_error is not None:
        seed_count = len(run.confirmation_seeds)
        best_return += f" +- {run.standard_error:.2g} (standard error, {seed_count} held-out seeds)"
    if randomized_count:
        best_return += " on the nominal task"
    yield (
        f"Best return {best_return} after {run.episodes:,} episodes in {seconds:.1f} s: "
        f"{_STOP_DESCRIPTIONS[run.stopped]}."
    )
    if randomized_count:
        statistics = _format_returns(run.varied_returns, threshold)
        yield f"In {randomized_count:,} held-out randomized episodes: {statistics}."
    elif run.best.env_id in BUILTIN_TASKS and not run.confirmation_seeds:
        # A controller that has seen only one initial state may be overfitted to it.
        perturbation = _INITIAL_STATE_PERTURBATION
        returns = run.best.returns(env_kwargs={"reset_noise": perturbation}, episodes=100)
        statistics = _format_returns(returns, threshold)
        yield f"With the initial state perturbed by {perturbation:g}: {statistics}."
    returns = run.varied_returns if randomized_count else np.array([run.best_return])
    typical_return = np.median(np.fmax(returns, -np.inf))  # A failed episode ranks last.
    if threshold is not None and not typical_return >= threshold:
        yield (
            f"The task is unsolved: the return is below the threshold of {threshold:g}. "
            "Continue with a larger --budget."
        )
    if run.failures:
        yield f"{run.failures:,} candidates failed: they diverged, raised an error or returned NaN."


def _format_returns(returns: FloatArray, threshold: float | None) -> str:
    statistics = f"mean {np.nanmean(returns):.4g}, min {np.nanmin(returns):.4g}"
    if threshold is None:
        return statistics
    success_rate = np.mean(returns >= threshold)
    return f"{statistics}, and {success_rate:.1%} reach the threshold of {threshold:g}"


def write_artifacts(run: Run, output_directory: Path) -> list[str]:
    """Write the returns, the figures and the animation. Return the file names to report."""
    with ThreadPoolExecutor(1) as executor:  # pygame must stay on the main thread.
        future = executor.submit(_write_returns_and_figures, run, output_directory)
        animation_names = _write_animation(run, output_directory)
        return [CONTROLLER, *future.result(), *animation_names]


def _write_returns_and_figures(run: Run, output_directory: Path) -> list[str]:
    from agents import plots

    with (
        files.write_atomically(output_directory / RETURNS) as temporary_path,
        temporary_path.open("w", encoding="ascii") as file,
    ):
        file.write("candidate,return\n")
        numbered_returns = enumerate(map(float, run.returns), 1)
        file.writelines(f"{number},{value!r}\n" for number, value in numbered_returns)
    plots.save_figure([output_directory / CURVE], plots.learning_curve, run)
    if not isinstance(run.best.policy, RecurrentNet | MLP):
        return [RETURNS, CURVE]
    plots.save_figure([output_directory / NETWORK], plots.network, run.best)
    return [RETURNS, CURVE, NETWORK]


def _write_animation(run: Run, output_directory: Path) -> list[str]:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Render without a window.
    try:
        with adapters.make_env_factory(run.best, None, None)("rgb_array") as env:
            steps = adapters.iterate_steps(run.best, env, 0)
            display.record_video(env, steps, output_directory / ANIMATION, _MAX_ANIMATION_SECONDS)
    except OSError:
        raise
    except Exception as error:  # Not every environment can render, and the search has succeeded.
        click.echo(f"No animation: {' '.join(str(error).split())}")
        return []
    return [ANIMATION]

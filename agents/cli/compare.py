"""`swim compare`: reproduction of the two published comparisons."""

import functools
from pathlib import Path
from typing import Any

import click
import numpy as np

from agents import presets, studies
from agents.cli import arguments
from agents.controller import Controller
from agents.parallel.jobs import run_jobs
from agents.parallel.processes import resolve_worker_count
from agents.playback import Episode, play
from swim_envs.arrays import FloatArray

_FIGURE_KINDS = {
    "swimmer": ("comparison", "methods", "oscillators", "gait"),
    "pendulum": ("finals", "success", "sizes", "network"),
}


@click.command("compare")
@click.argument("name", type=click.Choice(list(_FIGURE_KINDS)), metavar="swimmer|pendulum")
@click.option("--seeds", type=int, default=10, show_default=True, help="Number of runs per method.")
@arguments.budget_option
@arguments.set_option
@arguments.out_option
@arguments.workers_option
@click.option("--scheduler", metavar="ADDRESS", help="Distribute the runs over this Dask cluster.")
def compare_methods(
    name: str, budget: float | None, env_kwargs: dict[str, Any], out: Path | None, **options: Any
) -> None:
    """Reproduce a published comparison of methods, and write its figures and statistics.

    swimmer is Wiesner (2011), and pendulum is Moriguchi and Honiden (2012). Repeating the command
    resumes the study, also with more --seeds. The swimmer accepts --set links=N.
    """
    output_directory = out or arguments.get_default_output_directory(
        f"compare-{name}", {"budget": budget, "set": env_kwargs}
    )
    preset = presets.SWIMMER if name == "swimmer" else presets.PENDULUM
    compare_kwargs = preset | options | {"env_kwargs": preset.get("env_kwargs", {}) | env_kwargs}
    if name == "swimmer" and "links" in env_kwargs:
        compare_kwargs["env"] = "SwimmerNLink-v0"
    if budget is not None:
        compare_kwargs["budget"] = budget
    kinds = _FIGURE_KINDS[name]
    with arguments.print_resume_hint_on_interrupt(output_directory):
        study = studies.compare(**compare_kwargs, out=output_directory, progress=True)
        click.echo(study.summary())
        _write_figures(study, kinds, output_directory.resolve(), options["workers"])
    click.echo(
        f"\nWrote summary.csv, the runs and the figures {', '.join(kinds)} to {output_directory}"
    )
    if study.failures:
        raise ValueError(f"{len(study.failures)} runs failed; repeat the command to retry them")


def _write_figures(
    study: studies.Study, kinds: tuple[str, ...], output_directory: Path, workers: int | None
) -> None:
    """Write the figures in parallel."""
    controllers = (run.best for runs in study.runs.values() for run in runs)
    best = max(controllers, key=lambda controller: controller.score or 0.0)
    jobs = {
        kind: functools.partial(_write_figure, study, best, kind, output_directory)
        for kind in kinds
    }
    # Every job finishes before the first failure is reported.
    for kind, failure in list(run_jobs(jobs, resolve_worker_count(workers), None)):
        if failure:
            raise ValueError(f"cannot write the figure {kind!r}: {failure}")


def _write_figure(
    study: studies.Study, best: Controller, kind: str, output_directory: Path
) -> None:
    """Write one figure of the study, or of its best controller, as PNG and PDF."""
    from agents import plots

    paths = [output_directory / f"{kind}.png", output_directory / f"{kind}.pdf"]
    if kind in plots.STUDY_FIGURES:
        plots.save_figure(paths, plots.STUDY_FIGURES[kind], study)
    elif kind == "network":
        plots.save_figure(paths, plots.network, best)
    else:
        episode, policy_states = _record_policy_states(best)
        if kind == "gait":
            plots.save_figure(paths, plots.gait, episode)
        else:
            plots.save_figure(paths, plots.oscillators, episode, policy_states)


def _record_policy_states(controller: Controller) -> tuple[Episode, FloatArray]:
    """Play one episode, and return it with the policy states, of shape (steps, memory_size)."""
    policy_states = []

    def act(observation: Any) -> Any:
        action = controller(observation)
        policy_states.append(controller.memory)
        return action

    episode = play(act, controller.env_id, controller.env_kwargs)
    return episode, np.array(policy_states)

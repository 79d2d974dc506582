"""`swim eval`: evaluation and sensitivity analysis of a controller."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from agents import sweeps
from agents.cli import arguments
from agents.realaigym import score_realaigym
from swim_envs import validation
from swim_envs.arrays import FloatArray

_DEFAULT_EPISODE_COUNT = 100
_DEFAULT_RANGE_SIZE, _MAX_RANGE_SIZE = 21, 10_000


def _parse_ranges(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[float]]:
    """Convert each NAME=LOW:HIGH[:COUNT] to evenly spaced values."""
    ranges = {}
    for text in texts:
        name, _, numbers = text.partition("=")
        try:
            low, high, *rest = map(float, numbers.split(":"))
            is_integer = name.strip() in ("action_delay", "frame_skip", "substeps", "links")
            (count,) = rest or [abs(high - low) + 1 if is_integer else _DEFAULT_RANGE_SIZE]
            count = validation.validate_integer("COUNT", count, 1, _MAX_RANGE_SIZE)
        except ValueError as error:
            raise click.BadParameter(f"{text!r} is not NAME=LOW:HIGH[:COUNT] ({error})") from None
        ranges[name.strip()] = np.linspace(low, high, int(count)).tolist()
    return ranges


@click.command("eval")
@click.argument("name", metavar="NAME|FILE")
@arguments.env_option
@arguments.import_option
@arguments.set_option
@click.option(
    "--sweep", is_flag=True, help="Vary each physical parameter, noise and delay in turn."
)
@click.option(
    "--range",
    "ranges",
    multiple=True,
    metavar="NAME=LOW:HIGH[:COUNT]",
    callback=_parse_ranges,
    help="Sweep these values instead of the default ones. May be repeated.",
)
@click.option(
    "--realaigym", is_flag=True, help="Score an acrobot or pendubot on the RealAIGym benchmark."
)
@arguments.out_option
@click.option(
    "--episodes",
    type=int,
    default=_DEFAULT_EPISODE_COUNT,
    show_default=True,
    help="Number of episodes.",
)
@arguments.seed_option
@arguments.workers_option
@arguments.device_option
def evaluate_controller(
    name: str,
    env_id: str | None,
    sweep: bool,
    realaigym: bool,
    ranges: dict[str, list[float]],
    out: Path | None,
    **options: Any,
) -> None:
    """Evaluate a pretrained or saved controller, optionally with other physical parameters."""
    controller = arguments.load_controller(name)
    if sweep or ranges or realaigym:
        parameters = None if name in arguments.ENV_ALIASES else controller.parameters.tolist()
        is_pretrained = parameters is None
        hashed_options = {  # None omits a default value from the hash.
            "set": options["env_kwargs"],
            "of": parameters,
            "stored": None if is_pretrained else controller.env_kwargs,
            "env": env_id,
            "range": ranges,
            "seed": options["seed"] or None,
            "episodes": options["episodes"] - _DEFAULT_EPISODE_COUNT or None,
        }
        kind = "realaigym" if realaigym else "sweep"
        result: Any
        if not realaigym:
            result = sweeps.sweep(controller, ranges, env=env_id, **options)
        elif sweep or ranges or hashed_options["episodes"] or options["device"] != "cpu":
            raise ValueError(
                "--realaigym has a fixed protocol: omit --sweep, --range, --episodes and --device"
            )
        else:
            result = score_realaigym(
                controller, env_id, env_kwargs=options["env_kwargs"], seed=options["seed"]
            )
        output_directory = out or arguments.get_default_output_directory(
            f"{kind}-{Path(name).stem}", hashed_options
        )
        _report_analysis(kind, result, output_directory)
        return
    if out:
        raise ValueError(
            f"--out {out} requires --sweep or --realaigym; otherwise no file is written"
        )
    with arguments.attribute_errors_to_env_kwargs(options["env_kwargs"]):
        returns = controller.returns(env_id, **options)
    _report_returns(returns)


def _report_returns(returns: FloatArray) -> None:
    """Print the statistics of the finite returns, and the number of failed episodes."""
    finite = returns[np.isfinite(returns)]
    if len(finite) == 0:
        raise ValueError(
            f"all {len(returns):,} episodes diverged or returned NaN; try a larger --set substeps=N"
        )
    if finite.min() == finite.max():
        click.echo(f"Return {finite[0]:.6g} in each of {len(finite):,} episodes")
    else:
        click.echo(
            f"Mean return {finite.mean():.6g} over {len(finite):,} episodes "
            f"(std {finite.std(ddof=1):.3g}, min {finite.min():.6g}, max {finite.max():.6g})"
        )
    if failure_count := len(returns) - len(finite):
        click.echo(f"Excluded {failure_count:,} episodes that diverged or returned NaN")


def _report_analysis(kind: str, result: Any, output_directory: Path) -> None:
    """Print the table of a result, and write its CSV file and the figure named `kind`."""
    from agents import plots

    click.echo(result)
    result.save(output_directory / f"{kind}.csv")
    plots.save_figure([output_directory / f"{kind}.png"], getattr(plots, kind), result)
    click.echo(f"\nWrote {kind}.csv and {kind}.png to {output_directory}")

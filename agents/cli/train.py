"""The `swim train` command."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from agents.cli import arguments, report
from agents.methods import Method
from agents.policies import MLP, BlendedLQR, Policy, RecurrentNet
from agents.registry import NamedConfig
from agents.rollouts import open_backend
from agents.training import search
from agents.training.defaults import (
    create_policy,
    get_default_method_class,
    get_default_policy,
    get_training_defaults,
    has_randomization,
)
from agents.training.run_directory import ANIMATION
from swim_envs import Task, validation
from swim_envs.compiler.cache import is_builtin
from swim_envs.compiler.precision import PRECISIONS


@click.command("train")
@click.argument("env", metavar="NAME|ENV_ID")
@click.option(
    "--exact", is_flag=True, help="Train on the nominal task, without domain randomization."
)
@click.option(
    "--policy",
    metavar="NAME|MODULE:CLASS",
    help=f"One of {', '.join(Policy.registered_classes)}.  [default: depends on the task]",
)
@click.option(
    "--hidden", metavar="N[,N]", help="Hidden nodes of a net, or of each layer of an mlp."
)
@arguments.make_pairs_option("--policy-option", "policy_options", "An argument for the policy.")
@click.option(
    "--method",
    metavar="NAME|MODULE:CLASS",
    help=f"The search method: one of {', '.join(Method.registered_classes)}.",
)
@arguments.make_pairs_option("--option", "options", "An argument for the method.")
@click.option("--from", "start", metavar="FILE", help="Warm-start from this controller.")
@arguments.import_option
@arguments.set_option
@arguments.budget_option
@click.option("--episodes", type=int, help="Episodes per candidate.  [default: adaptive]")
@click.option(
    "--step-cost", type=float, help="Subtracted from each step's reward, for ranking only."
)
@click.option("--target", type=float, help="Stop at this return; inf uses the whole budget.")
@click.option(
    "--dtype",
    type=click.Choice(list(PRECISIONS)),
    help="The precision for ranking.  [default: float32 with domain randomization]",
)
@arguments.seed_option
@arguments.out_option
@arguments.workers_option
@arguments.device_option
def train(
    env: str,
    budget: int | None,
    target: float | None,
    out: Path | None,
    workers: int | None,
    device: str,
    **experiment: Any,  # These names and values are hashed into the default output directory.
) -> None:
    """Search for a controller, and save it with its learning curve and an animation.

    Repeating the command resumes the search, also with a larger --budget or a higher --target.
    """
    env_id = arguments.resolve_env_id(env)
    start = experiment["start"] and arguments.load_controller(experiment["start"])
    with (
        arguments.attribute_errors_to_env_kwargs(experiment["env_kwargs"]),
        open_backend(env_id, experiment["env_kwargs"]) as backend,
    ):
        # Unlike the method argument of `search`, --method does not disable domain randomization.
        is_nominal = experiment["exact"] or not has_randomization(backend)
        if target is None and is_nominal:
            target = get_training_defaults(backend).nominal_target
            target = backend.reward_threshold if target is None else target
        policy = _build_policy(
            experiment["policy"], experiment["hidden"], experiment["policy_options"], backend.task
        )
        method = None
        # Unlike `search`, --policy net selects CMA-TWEANN also where a schedule could choose.
        is_method_implied = is_nominal and isinstance(policy, RecurrentNet)
        if experiment["method"] or experiment["options"] or is_method_implied:
            method_policy = policy or (start.policy if start else get_default_policy(backend, True))
            default_class = get_default_method_class(
                method_policy or RecurrentNet(), backend.interface
            )
            method = _build_method(
                experiment["method"] or default_class.name, experiment["options"]
            )

    hashed_options = experiment | {
        "start": start and start.parameters.tolist(),
        "seed": experiment["seed"] or None,  # None omits a default value from the hash.
        "exact": experiment["exact"] or None,
    }
    output_directory = out or arguments.get_default_output_directory(env, hashed_options)
    start_time = time.perf_counter()
    with (
        arguments.print_resume_hint_on_interrupt(output_directory),
        arguments.attribute_errors_to_env_kwargs(experiment["env_kwargs"]),
    ):
        run = search(
            env_id,
            policy,
            method,
            budget,
            experiment["seed"],
            env_kwargs=experiment["env_kwargs"],
            episodes=experiment["episodes"],
            target=target,
            start=start,
            step_cost=experiment["step_cost"],
            exact=is_nominal if is_nominal or method else None,
            out=output_directory,
            workers=workers,
            device=device,
            dtype=experiment["dtype"],
            progress=True,
        )
        elapsed_seconds = time.perf_counter() - start_time
        for line in report.format_summary(
            run, elapsed_seconds, backend.reward_threshold, method is None
        ):
            click.echo(line)
        file_names = report.write_artifacts(run, output_directory)
    click.echo(f"Wrote {', '.join(file_names)} to {output_directory}")
    click.echo(
        _format_next_command(output_directory, env_id, run.best.policy, ANIMATION in file_names)
    )


def _format_next_command(
    output_directory: Path, env_id: str, policy: Policy, can_render: bool
) -> str:
    """Return a hint with the command that shows or evaluates the trained controller."""
    path = str(output_directory)
    if path in arguments.ENV_ALIASES:  # The bare name would load the pretrained controller.
        path = f"./{path}"
    verb, subcommand = ("Watch", "watch") if can_render else ("Evaluate", "eval")
    command = ["swim", subcommand, path]
    if ":" in env_id:
        command += ["--env", env_id]
    modules = list(click.get_current_context().meta["imports"])
    if not is_builtin(type(policy)) and type(policy).__module__ != "__main__":
        modules.append(type(policy).__module__)
    for module in dict.fromkeys(modules):
        command += ["--import", module]
    return f"{verb} it with: {subprocess.list2cmdline(command)}"


def _build_policy(
    name: str | None, hidden: str | None, options: dict[str, Any], task: Task | None
) -> Policy | None:
    """Build the policy from --policy, --hidden and --policy-option, if any of them is given."""
    if hidden is not None:
        name, sizes = name or RecurrentNet.name, hidden.split(",")
        if name not in (RecurrentNet.name, MLP.name, BlendedLQR.name):
            raise ValueError(f"--hidden requires --policy net, mlp or blended-lqr, got {name!r}.")
        if not all(size.strip().isdecimal() for size in sizes):
            raise ValueError(
                f"--hidden must be comma-separated integers, such as 8 or 16,16, got {hidden!r}."
            )
        options = options | {"hidden": int(sizes[0]) if len(sizes) == 1 else list(map(int, sizes))}
    if name:
        with _report_invalid_options(name, options, "--policy-option"):
            return create_policy(_find_class(Policy, name), task, options)  # type: ignore[type-abstract]
    if options:
        raise ValueError(f"--policy-option requires --policy, got only the options {options}.")
    return None


def _build_method(name: str, options: dict[str, Any]) -> Method:
    method_class = _find_class(Method, name)  # type: ignore[type-abstract]
    validation.reject_unknown_names("--option", options, [x.name for x in fields(method_class)])
    with _report_invalid_options(name, options, "--option"):
        return method_class(**options)


def _find_class[Config: NamedConfig](base_class: type[Config], qualified_name: str) -> type[Config]:
    """Return the policy or the method with a registered name, or with the name MODULE:CLASS."""
    module, _, name = qualified_name.rpartition(":")
    config_class = getattr(arguments.import_module(module), name, None) if module else None
    is_subclass = isinstance(config_class, type) and issubclass(config_class, base_class)
    return config_class if is_subclass else base_class.get_class(name)  # type: ignore[return-value]


@contextlib.contextmanager
def _report_invalid_options(name: str, options: dict[str, Any], option_flag: str) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise ValueError(
            f"Cannot instantiate {name} with the arguments {options}: {error}. "
            f"Pass its arguments with {option_flag}."
        ) from None

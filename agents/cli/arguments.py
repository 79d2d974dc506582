"""Options, argument parsing and error handling that several subcommands share."""

import ast
import contextlib
import hashlib
import importlib
import itertools
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, overload

import click

from agents.controller import Controller
from agents.storage import directories
from agents.training import Run
from agents.training.run_directory import CONTROLLER

ENV_ALIASES = {
    "swimmer": "Swimmer3Link-v0",
    "pendulum": "DoublePendulumSwingUp-v0",
    "acrobot": "AcrobotSwingUp-v0",
    "pendubot": "PendubotSwingUp-v0",
    "target": "SwimmerTarget-v0",
}

_NAMED_CONSTANTS: dict[str, bool | None] = {
    **dict.fromkeys(["none", "null"], None),
    **dict.fromkeys(["true", "yes", "on"], True),
    **dict.fromkeys(["false", "no", "off"], False),
}
_NUMBER_WITH_THOUSANDS_SEPARATORS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"


def _parse_pairs(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    """Convert the values of a repeated KEY=VALUE option to a dictionary."""
    parsed = {}
    for pair in pairs:
        key, separator, literal = map(str.strip, pair.partition("="))
        if not (key and separator):
            raise click.BadParameter(f"expected KEY=VALUE, not {pair!r}")
        parsed[key] = _parse_value(key, literal)
    return parsed


def _parse_value(key: str, literal: str) -> object:
    """Parse JSON or a Python literal, such as `true` or `1.5,1`; otherwise keep the string."""
    if literal.lower() in _NAMED_CONSTANTS:
        return _NAMED_CONSTANTS[literal.lower()]
    if re.fullmatch(_NUMBER_WITH_THOUSANDS_SEPARATORS, literal):
        raise click.BadParameter(
            f"{key}={literal} is ambiguous, because it may be one number or several; "
            f"write {literal.replace(',', '')} or [{literal}]"
        )
    for parse in (json.loads, ast.literal_eval, float):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(literal)
    return literal


def make_pairs_option(flag: str, name: str, description: str) -> Callable[[Any], Any]:
    """Return a repeatable KEY=VALUE option, which is passed as the dictionary argument `name`."""
    return click.option(
        flag,
        name,
        multiple=True,
        metavar="KEY=VALUE",
        callback=_parse_pairs,
        help=f"{description} May be repeated.",
    )


def import_module(name: str) -> ModuleType:
    """Import a user's module, searching the working directory too, as `python -m` does."""
    if not all(map(str.isidentifier, name.split("."))) or name.endswith(".py"):
        raise ValueError(f"expected a module name, not {name!r}; write my_module for my_module.py")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def expand_user_path(
    context: click.Context, option: click.Parameter, path: Path | None
) -> Path | None:
    """Expand a leading `~`, which a shell does not do in `--out=~/x`."""
    return path and path.expanduser()


@overload
def resolve_env_id(name: str) -> str: ...


@overload
def resolve_env_id(name: None) -> None: ...


def resolve_env_id(name: str | None) -> str | None:
    """Resolve an alias to its Gymnasium id, and import the module of a MODULE:ID name."""
    if not name:
        return name
    if ":" in name:
        import_module(name.rpartition(":")[0])
    if name.isalpha() and name.islower() and name not in ENV_ALIASES:
        # Gymnasium's own error would suggest MuJoCo's Swimmer, which is a different task.
        raise ValueError(
            f"the environment must be {', '.join(ENV_ALIASES)} or a Gymnasium id such as "
            f"CartPole-v1, not {name!r}"
        )
    return ENV_ALIASES.get(name, name)


def _import_modules(
    context: click.Context, option: click.Parameter, names: tuple[str, ...]
) -> None:
    context.meta["imports"] = names  # `swim train` repeats them in the command that it suggests.
    for name in names:
        import_module(name)


import_option = click.option(
    "--import",
    multiple=True,
    metavar="MODULE",
    expose_value=False,
    is_eager=True,
    callback=_import_modules,
    help="Import a module that defines policies, methods or environment ids.",
)
set_option = make_pairs_option("--set", "env_kwargs", "A keyword argument for the environment.")
env_option = click.option(
    "--env",
    "env_id",
    metavar="ID",
    callback=lambda context, option, name: resolve_env_id(name),
    help="Run in this environment instead of the training environment.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Random seed."
)
workers_option = click.option("--workers", type=int, help="Number of CPU cores.  [default: all]")
device_option = click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"]),
    default="cpu",
    show_default=True,
    help="Device that runs the episodes.",
)
out_option = click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    callback=expand_user_path,
    help="Output directory.  [default: a directory under runs/]",
)
# Parsed as a float, so that 1e5 is accepted.
budget_option = click.option(
    "--budget", type=float, metavar="N", help="Maximum number of episodes per search."
)


def get_default_output_directory(name: str, settings: dict[str, Any]) -> Path:
    """Return `runs/NAME-HASH`, so that experiments with different settings do not collide.

    Args:
        name: The name of the experiment.
        settings: The options that identify it. None and empty dictionaries are ignored, and with
            no other value the hash is omitted. The keys are hashed too, so renaming one stops
            existing directories from resuming.

    Returns:
        The path, with a numeric suffix if an earlier release's search in that directory cannot
        be resumed.
    """
    explicit = {key: value for key, value in settings.items() if value is not None and value != {}}
    digest = hashlib.sha256(repr(sorted(explicit.items())).encode()).hexdigest()[:6]
    safe_name = "".join(char if char.isalnum() or char in "-_" else "-" for char in name)
    stem = f"{safe_name}-{digest}" if explicit else safe_name
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    paths = (Path("runs", directory_name) for directory_name in names)
    return next(path for path in paths if not directories.has_legacy_manifest(path))


@contextlib.contextmanager
def print_resume_hint_on_interrupt(output_directory: Path) -> Iterator[None]:
    """On Ctrl-C, tell the user how to resume."""
    try:
        yield
    except KeyboardInterrupt:
        if output_directory.exists():
            click.echo(
                f"\nProgress is saved in {output_directory}. Run the same command to resume.",
                err=True,
            )
        raise


@contextlib.contextmanager
def attribute_errors_to_env_kwargs(env_kwargs: dict[str, Any]) -> Iterator[None]:
    """Report an exception as a user error if `--set` was given.

    Third-party environments often accept an invalid argument, and fail only in a later step.
    """
    try:
        yield
    except (TypeError, LookupError, AssertionError, ZeroDivisionError) as error:
        if not env_kwargs:
            raise
        raise ValueError(
            f"the environment raised {error!r} with env_kwargs={env_kwargs}; check the --set values"
        ) from error


def load_controller(name: str) -> Controller:
    """Load a pretrained controller by alias, or one from a file or a search's output directory."""
    if name in ENV_ALIASES:
        if Path(name, CONTROLLER).exists():
            warnings.warn(
                f"{name!r} names the pretrained controller; for the directory, write ./{name}",
                stacklevel=1,
            )
        return Controller.pretrained(name)
    path = Path(name).expanduser()
    if not path.exists():
        raise ValueError(
            f"{path} does not exist; pass a controller file, an output directory, or one of "
            + ", ".join(ENV_ALIASES)
        )
    if path.suffix == ".zip":  # It contains pickles, which can execute code, so it is never opened.
        raise ValueError(
            f"{path} looks like a Stable-Baselines3 model, which the command line does not load; "
            f'play it from Python: agents.play(PPO.load({str(path)!r}), ENV_ID).save("episode.gif")'
        )
    return Run.load(path).best if path.suffix == ".npz" else Controller.load(path)

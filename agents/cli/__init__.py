"""The `swim` command: its entry point and its error reporting."""

import os
import sys
import warnings

import click
import gymnasium

from agents.cli.compare import compare_methods
from agents.cli.eval import evaluate_controller
from agents.cli.export import export_controller
from agents.cli.list import list_names
from agents.cli.train import train
from agents.cli.watch import watch_controller
from swim_envs import DivergedError
from swim_envs.compiler.tracer import TraceError

# User errors are reported in one line. Any other exception is a bug, and keeps its traceback.
_USER_ERRORS = (
    ValueError,
    OSError,
    ImportError,
    MemoryError,
    DivergedError,
    TraceError,
    gymnasium.error.Error,
)


@click.group(
    commands=[
        train,
        watch_controller,
        evaluate_controller,
        export_controller,
        compare_methods,
        list_names,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="swim-envs")
def swim() -> None:
    """Train, watch, evaluate, export and compare controllers for Gymnasium environments."""


def main(arguments: list[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # Gymnasium's renderers initialize audio.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # The console may be unable to encode a user's path.
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            return swim(arguments, prog_name="swim", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.ClickException as error:
        _print_diagnostic("error", error.format_message())
        return error.exit_code
    except click.Abort:
        click.echo("Interrupted.", err=True)
        return 130
    except _USER_ERRORS as error:
        _print_diagnostic("error", str(error) or type(error).__name__)
        return 1


def _print_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    """Replace `warnings.showwarning`, omitting the category and the source location."""
    _print_diagnostic("warning", str(message))


def _print_diagnostic(severity: str, message: str) -> None:
    """Print `message` to standard error, on one line."""
    click.echo(f"{severity}: {' '.join(message.split())}", err=True)

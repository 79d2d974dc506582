"""The `swim export` command."""

from pathlib import Path

import click

from agents.cli import arguments


@click.command("export")
@click.argument("name", metavar="NAME|FILE")
@arguments.import_option
@click.option(
    "--out",
    type=click.Path(path_type=Path, dir_okay=False),
    callback=arguments.expand_user_path,
    required=True,
    help="The C file to write, such as policy.c.",
)
def export_controller(name: str, out: Path) -> None:
    """Write a controller as one C99 file."""
    arguments.load_controller(name).export(out)
    click.echo(f"Wrote {out}")

"""The `swim list` command."""

import inspect

import click
import gymnasium as gym

from agents.cli import arguments
from agents.controller import Controller
from agents.methods import Method
from agents.policies import Policy
from swim_envs.registry import BUILTIN_TASKS, is_task_spec


@click.command("list")
@arguments.import_option
def list_names() -> None:
    """List the environment ids, policies, methods and pretrained controllers."""
    specs = filter(is_task_spec, gym.registry.values())
    classes = {x.id: BUILTIN_TASKS.get(x.id, x.kwargs["task"]) for x in specs}
    controllers = {name: Controller.pretrained(name) for name in arguments.ENV_ALIASES}
    sections = {
        "Environments": _summarize_classes(classes),
        "Policies (--policy)": _summarize_classes(Policy.registered_classes),
        "Methods (--method)": _summarize_classes(Method.registered_classes),
        "Pretrained controllers": {
            name: f"{controller.policy.name} for {controller.env_id}"
            for name, controller in controllers.items()
        },
    }
    formatter = click.HelpFormatter()
    for title, rows in sections.items():
        with formatter.section(title):
            formatter.write_dl(list(rows.items()))
    click.echo(formatter.getvalue(), nl=False)


def _summarize_classes(classes: dict[str, type]) -> dict[str, str]:
    """Return the first sentence of each docstring, unless `dataclass` has generated it."""
    docstrings = {name: inspect.cleandoc(cls.__doc__ or "") for name, cls in classes.items()}
    return {
        name: ""
        if text.startswith(f"{classes[name].__name__}(")
        else text.split("\n")[0].split(". ")[0].rstrip(".")
        for name, text in docstrings.items()
    }

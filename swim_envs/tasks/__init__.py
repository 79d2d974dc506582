"""Tasks: equations of motion with an initial state, an observation and a reward."""

from swim_envs.tasks.double_pendulum import DoublePendulum
from swim_envs.tasks.swimmer import NLinkSwimmer, Swimmer
from swim_envs.tasks.swimmer_target import TargetSwimmer
from swim_envs.tasks.task import Task
from swim_envs.tasks.training import Phase, Variant
from swim_envs.tasks.underactuated import Acrobot, Pendubot

__all__ = [
    "Acrobot",
    "DoublePendulum",
    "NLinkSwimmer",
    "Pendubot",
    "Phase",
    "Swimmer",
    "TargetSwimmer",
    "Task",
    "Variant",
]

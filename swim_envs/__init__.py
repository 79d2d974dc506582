"""Swimmer and double pendulum environments for Gymnasium. Importing the package registers them.

>>> import gymnasium as gym
>>> env = gym.make("swim_envs:Swimmer3Link-v0")
"""

from swim_envs.model import Model
from swim_envs.registry import register
from swim_envs.tasks.task import DivergedError, Task
from swim_envs.tasks.training import TrainingDefaults

__all__ = ["DivergedError", "Model", "Task", "TrainingDefaults", "register"]

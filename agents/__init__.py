"""Episodic policy search on any Gymnasium environment.

Importing this package also registers the `swim_envs` environments.

>>> import agents
>>> run = agents.search("Swimmer3Link-v0")
>>> run.best.save("gait.json")
"""

from agents import presets
from agents.controller import Controller
from agents.evaluation import evaluate, parameter_space
from agents.methods import CMAES, CMATWEANN, PSO, Method, NelderMead, PyCMA, RandomSearch, SepCMAES
from agents.playback import Episode, play
from agents.policies import CPG, MLP, BlendedLQR, FittedPolicy, Policy, RecurrentNet, SteeredCPG
from agents.realaigym import RealAIGymScore, score_realaigym
from agents.studies import Study, compare
from agents.sweeps import sweep
from agents.training import Run, search

__all__ = [
    "CMAES",
    "CMATWEANN",
    "CPG",
    "MLP",
    "PSO",
    "BlendedLQR",
    "Controller",
    "Episode",
    "FittedPolicy",
    "Method",
    "NelderMead",
    "Policy",
    "PyCMA",
    "RandomSearch",
    "RealAIGymScore",
    "RecurrentNet",
    "Run",
    "SepCMAES",
    "SteeredCPG",
    "Study",
    "compare",
    "evaluate",
    "parameter_space",
    "play",
    "presets",
    "score_realaigym",
    "search",
    "sweep",
]

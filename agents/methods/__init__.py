"""Black-box search methods. They propose points, receive fitness, and never see an environment."""

from agents.methods.cma_es import CMAES, CMATWEANN, SepCMAES
from agents.methods.method import Attempt, Method, Optimizer
from agents.methods.nelder_mead import NelderMead
from agents.methods.pso import PSO
from agents.methods.pycma import PyCMA
from agents.methods.random_search import RandomSearch

__all__ = [
    "CMAES",
    "CMATWEANN",
    "PSO",
    "Attempt",
    "Method",
    "NelderMead",
    "Optimizer",
    "PyCMA",
    "RandomSearch",
    "SepCMAES",
]

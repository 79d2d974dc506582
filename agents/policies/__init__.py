"""Policies: parameterized functions from observations to actions."""

from agents.policies.blended import BlendedLQR
from agents.policies.cpg import CPG
from agents.policies.interface import EnvInterface
from agents.policies.mlp import MLP
from agents.policies.policy import FittedPolicy, Policy
from agents.policies.recurrent import RecurrentNet
from agents.policies.steered_cpg import SteeredCPG

__all__ = [
    "CPG",
    "MLP",
    "BlendedLQR",
    "EnvInterface",
    "FittedPolicy",
    "Policy",
    "RecurrentNet",
    "SteeredCPG",
    "count_hidden_nodes",
]


def count_hidden_nodes(policy: Policy) -> int:
    """Return the number of hidden nodes of a built-in network, or 0 for any other policy."""
    if isinstance(policy, MLP):
        return sum(policy.hidden)
    return policy.hidden if isinstance(policy, RecurrentNet | BlendedLQR) else 0

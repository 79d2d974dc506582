"""Resolves a task's `TrainingDefaults` to policies, methods and budgets."""

import math
from typing import Any

from agents.methods import CMAES, CMATWEANN, Method, SepCMAES
from agents.methods.attempt import MAX_COVARIANCE_SIZE
from agents.policies import EnvInterface, Policy, RecurrentNet
from agents.rollouts import RolloutBackend
from swim_envs import Task, TrainingDefaults
from swim_envs.compiler.cache import is_builtin

MAX_ROUND_FRACTION = 0.85  # Of the budget. The remainder is for validation and estimation.
_NOMINAL_BUDGET = 10_000


def get_training_defaults(backend: RolloutBackend) -> TrainingDefaults:
    """Return the defaults of the environment that `backend` runs."""
    defaults = backend.task.get_training_defaults() if backend.task else TrainingDefaults()
    if not isinstance(defaults, TrainingDefaults):
        raise ValueError(
            f"{type(backend.task).__name__}.get_training_defaults must return a "
            f"swim_envs.TrainingDefaults, not {defaults!r}"
        )
    return defaults


def has_randomization(backend: RolloutBackend) -> bool:
    """Return whether the task or its defaults give ranges for domain randomization."""
    task = backend.task
    return bool(task and (task.randomize or get_training_defaults(backend).randomization))


def get_default_policy(backend: RolloutBackend, is_nominal: bool) -> Policy | None:
    """Return the task's policy, or None if it leaves the choice to the schedule."""
    defaults = get_training_defaults(backend)
    policy = defaults.nominal_policy if is_nominal and defaults.nominal_policy else defaults.policy
    if not isinstance(policy, str):
        return None if policy is None else Policy.validate_instance(policy)
    policy_class, task = Policy.get_class(policy), backend.task
    assert task is not None
    try:
        policy = create_policy(policy_class, task, {})
        policy.fit(backend.interface)
    except ValueError:
        if is_builtin(type(task)) or not is_builtin(task.get_training_defaults):
            raise
        return None  # A subclass has inherited a policy that does not suit it.
    return policy


def create_policy(policy_class: type[Policy], task: Task | None, options: dict[str, Any]) -> Policy:
    """Create a policy for `task`. If it is the task's default, `options` override the task's."""
    if task and (defaults := task.get_training_defaults()).policy == policy_class.name:
        options = {**defaults.policy_options, **options}
    return policy_class.create_for_task(task, **options)


def get_default_budget(defaults: TrainingDefaults, is_nominal: bool) -> int:
    if is_nominal:
        return defaults.nominal_budget or defaults.budget or _NOMINAL_BUDGET
    one_round = defaults.round_episodes / MAX_ROUND_FRACTION + 100
    return defaults.budget or 10_000 * math.ceil(one_round / 10_000)


def get_default_method_class(policy: Policy, interface: EnvInterface) -> type[Method]:
    """Return CMA-TWEANN if the topology can grow and CMA-ES if not, unless the policy is large."""
    if policy.fit(interface).size > MAX_COVARIANCE_SIZE:
        return SepCMAES
    return CMATWEANN if isinstance(policy, RecurrentNet) else CMAES

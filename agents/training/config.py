"""The validated arguments of a search."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

from agents.controller import Controller
from agents.methods import CMATWEANN, Method
from agents.policies import Policy, RecurrentNet
from agents.rollouts import RolloutBackend
from agents.rollouts.backend import MAX_EPISODES, check_batch_size
from agents.rollouts.compiled import MAX_FLOAT32_TICKS, CompiledBackend
from agents.storage import configs
from agents.training.defaults import (
    get_default_budget,
    get_default_method_class,
    get_default_policy,
    get_training_defaults,
    has_randomization,
)
from swim_envs import TrainingDefaults, validation
from swim_envs.compiler.cache import is_builtin

MAX_BUDGET = 10**9


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """The arguments of `search`, validated and completed from the task's defaults.

    The schedule chooses `policy`, `method`, `episodes` and `step_cost` where they are None.
    """

    policy: Policy | None
    method: Method | None
    start: tuple[float, ...] | None  # Initial parameters, if the schedule chooses the method.
    budget: int
    seed: int
    episodes: int | None  # Per candidate.
    target: float | None
    step_cost: float | None
    robust: TrainingDefaults | None  # None trains on the nominal task.
    dtype: str  # Of the generations. Confirmation episodes always use float64.

    @classmethod
    def from_arguments(
        cls,
        backend: RolloutBackend,
        policy: Policy | None,
        method: Method | None,
        budget: int | None,
        seed: int,
        episodes: int | None = None,
        target: float | None = None,
        start: Controller | None = None,
        step_cost: float | None = None,
        exact: bool | None = None,
        dtype: str | None = None,
    ) -> Self:
        """Validate the arguments of `search`, which documents them, without running an episode.

        Raises:
            ValueError: If an argument is invalid or does not suit the environment of `backend`.
        """
        defaults = get_training_defaults(backend)
        robust = None if is_nominal_search(backend, exact, method is not None) else defaults
        policy = None if policy is None else Policy.validate_instance(policy)
        method = None if method is None else Method.validate_instance(method)

        start_parameters = None
        if start is not None:
            policy = _resolve_warm_start_policy(start, policy, backend)
            start_parameters = tuple(start.parameters.tolist())
        policy, method = _resolve_policy_and_method(policy, method, backend, robust is None)
        if method and start_parameters:
            method, start_parameters = _with_start(method, start_parameters), None

        dtype = _get_default_dtype(backend, robust, policy) if dtype is None else dtype
        dtype = backend.validate_dtype(dtype)
        if episodes is not None:
            episodes = validation.validate_integer("episodes", episodes, 1, MAX_EPISODES)
        if budget is None:
            budget = get_default_budget(defaults, robust is None)
        # After domain randomization or float32 ranking, the result is evaluated again.
        min_budget = (episodes or 1) * (2 if robust or dtype == "float32" else 1)
        min_budget += 2 if robust and start_parameters else 0  # A warm start is evaluated first.
        budget = validation.validate_integer("budget", budget, min_budget, MAX_BUDGET)
        if policy:  # Fitting and asking reject a policy or a method that does not suit the task.
            space = policy.fit(backend.interface).make_parameter_space()
            population_size = len(method.optimizer(space).ask()) if method else 1
            check_batch_size(population_size, episodes or 1)

        seed = validation.validate_seed(seed)
        if target is not None:
            target = None if target == math.inf else validation.validate_real("target", target)
        if step_cost is not None:
            step_cost = validation.validate_real("step_cost", step_cost)
        return cls(
            policy=policy,
            method=method,
            start=start_parameters,
            budget=budget,
            seed=seed,
            episodes=episodes,
            target=target,
            step_cost=step_cost,
            robust=robust,
            dtype=dtype,
        )

    def to_manifest_fields(self) -> dict[str, Any]:
        """Return all that determines a search, apart from the environment, budget and target."""
        return {
            "policy": self.policy and configs.config_to_json(self.policy),
            "method": self.method and configs.config_to_json(self.method),
            "start": self.start and list(self.start),
            "seed": self.seed,
            "episodes": self.episodes,
            "step_cost": self.step_cost,
            "exact": self.robust is None,
            "dtype": None if self.dtype == "float64" else self.dtype,
        }


def _get_default_dtype(
    backend: RolloutBackend, robust: TrainingDefaults | None, policy: Policy | None
) -> str:
    """Use float32 where randomization outweighs its errors, and all equations are built in."""
    is_builtin_search = is_builtin(type(backend.task)) and is_builtin(type(policy))
    if not (robust and isinstance(backend, CompiledBackend) and is_builtin_search):
        return "float64"
    tick_count = (
        robust.finetuning.horizon_factor * backend.max_episode_steps * backend.task.frame_skip
    )
    return "float32" if tick_count <= MAX_FLOAT32_TICKS else "float64"


def is_nominal_search(backend: RolloutBackend, exact: bool | None, has_method: bool) -> bool:
    """Return whether a search trains on the task as it is, without the phases of its defaults."""
    if exact is None:
        return has_method or not has_randomization(backend)
    if not (validation.validate_bool("exact", exact) or has_randomization(backend)):
        raise ValueError(
            "exact=False requires a swim_envs task with ranges for domain randomization. Omit "
            "exact, or set randomize in env_kwargs for a user-defined task."
        )
    return exact


def _resolve_policy_and_method(
    policy: Policy | None, method: Method | None, backend: RolloutBackend, is_nominal: bool
) -> tuple[Policy | None, Method | None]:
    """Fill in the policy and the method from the defaults, unless the schedule chooses them."""
    if isinstance(method, CMATWEANN) and method.add_node + method.add_edge > 0:
        return policy or RecurrentNet(), method
    policy = policy or get_default_policy(backend, is_nominal or method is not None)
    if method is not None:
        return policy or RecurrentNet(), method
    if policy and is_nominal and get_training_defaults(backend).nominal_policy:
        return policy, get_default_method_class(policy, backend.interface)()
    return policy, None


def _resolve_warm_start_policy(
    start: Controller, policy: Policy | None, backend: RolloutBackend
) -> Policy:
    """Return the policy with which to continue training `start`."""
    if not isinstance(start, Controller):
        raise ValueError(
            f"start must be a Controller, got {start!r}. Pass run.best or Controller.load(path)."
        )
    start.interface.adapt_to_env(backend.interface)  # Raises for an incompatible environment.
    # A grown network has another topology than the policy that its search was given.
    has_grown = isinstance(start.policy, RecurrentNet) and start.policy.edges is not None
    if policy is None or (has_grown and isinstance(policy, RecurrentNet)):
        policy = start.policy
    is_same_class = type(policy) is type(start.policy)
    if not (is_same_class and policy.fit(backend.interface).size == len(start.parameters)):
        raise ValueError(
            f"policy must have the class and the parameter count of start={start}, got {policy}. "
            "Omit policy to use that of start."
        )
    return policy


def _with_start(method: Method, parameters: tuple[float, ...]) -> Method:
    """Return a copy of `method` that starts from `parameters`."""
    if not hasattr(method, "start"):
        raise ValueError(
            f"start requires a method with a start field, got {type(method).__name__}. "
            "Omit start, or use a method such as CMAES."
        )
    return dataclasses.replace(method, start=parameters)  # type: ignore[call-arg]

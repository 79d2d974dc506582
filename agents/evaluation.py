"""Evaluation of policy parameters that the caller supplies, for use with external optimizers."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from agents.policies import FittedPolicy, Policy
from agents.rollouts import (
    Environment,
    RolloutBackend,
    RolloutBatch,
    RolloutResult,
    average_returns,
    open_backend,
)
from agents.rollouts.backend import MAX_EPISODES, check_batch_size
from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.compiler.cache import is_builtin
from swim_envs.registry import BUILTIN_TASKS


def parameter_space(
    env: Environment, policy: Policy, *, env_kwargs: Mapping[str, Any] | None = None
) -> Box:
    """Return the space of parameter vectors that `policy` accepts on `env`.

    Args:
        env: A Gymnasium id, or a function that returns an environment.
        policy: The policy architecture.
        env_kwargs: Keyword arguments for the environment.

    Returns:
        A `Box` of shape (size,). Network weights are unbounded.

    Raises:
        ValueError: If an argument is invalid, or `policy` does not support `env`.
    """
    with open_backend(env, env_kwargs) as backend:
        return Policy.validate_instance(policy).fit(backend.interface).make_parameter_space()


def evaluate(
    env: Environment,
    policy: Policy,
    parameters: ArrayLike,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    episodes: int = 1,
    seed: int = 0,
    workers: int | None = None,
    device: str = "cpu",
    dtype: str = "float64",
    info: bool = False,
) -> Any:
    """Compute the mean return of each candidate, on the same seeds (common random numbers).

    Args:
        env: A Gymnasium id, or a function that returns an environment.
        policy: The policy architecture.
        parameters: Finite policy parameters, of shape (candidates, size), or (size,) for one
            candidate. `parameter_space` gives the size.
        env_kwargs: Keyword arguments for the environment.
        episodes: The number of episodes per candidate.
        seed: Episode `k` of every candidate starts from `reset(seed=seed + k)`.
        workers: The maximum number of CPU cores to use. Defaults to all.
        device: "cpu", or "cuda" for a compiled task.
        dtype: "float64", or "float32" for faster and less accurate rollouts of a compiled task.
        info: Whether to also return the final `info` of each episode.

    Returns:
        The mean returns, of shape (candidates,), or a float if `parameters` is one-dimensional. A
        candidate with a failed episode gets NaN. With `info=True`, a tuple of the mean returns and
        a dictionary of arrays of shape (candidates, episodes).

    Raises:
        ValueError: If an argument is invalid, or `policy` does not support `env`.
        Exception: The environment's first exception, if it raised one and all episodes failed.
    """
    parameters = validation.validate_real_array("parameters", parameters)
    env_kwargs = validation.validate_mapping("env_kwargs", env_kwargs)
    has_scalar_kwargs = all(isinstance(value, str | int | float) for value in env_kwargs.values())
    is_cacheable = isinstance(env, str) and env in BUILTIN_TASKS and is_builtin(type(policy))
    prepare = (
        _prepare_evaluation_cached if is_cacheable and has_scalar_kwargs else _prepare_evaluation
    )
    backend, fitted_policy = prepare(
        env, Policy.validate_instance(policy), workers, device, **env_kwargs
    )
    with backend:
        result = validate_and_run(
            backend, fitted_policy, np.atleast_2d(parameters), episodes, seed, info, dtype
        )
    means = average_returns(result.returns)
    mean_returns = float(means[0]) if parameters.ndim == 1 else means
    return (mean_returns, result.info) if info else mean_returns


def _prepare_evaluation(
    env: Environment, policy: Policy, workers: int | None, device: str, /, **env_kwargs: Any
) -> tuple[RolloutBackend, FittedPolicy]:
    backend = open_backend(env, env_kwargs, workers, device)
    return backend, policy.fit(backend.interface)


# Preparation takes longer than an episode, which matters if an optimizer evaluates one candidate
# per call.
_prepare_evaluation_cached = functools.lru_cache(maxsize=16, typed=True)(_prepare_evaluation)


def validate_and_run(
    backend: RolloutBackend,
    fitted_policy: FittedPolicy,
    parameters: FloatArray,
    episodes: int,
    seed: int,
    collect_info: bool = False,
    dtype: str = "float64",
) -> RolloutResult:
    """Validate a user's arguments, and run `episodes` episodes for each row of `parameters`."""
    episodes = validation.validate_integer("episodes", episodes, 1, MAX_EPISODES)
    seed, dtype = validation.validate_seed(seed), backend.validate_dtype(dtype)
    check_batch_size(len(parameters), episodes)
    parameters = validation.validate_finite_array(
        "parameters", parameters, (len(parameters), fitted_policy.size)
    )
    seeds = range(seed, seed + episodes)
    result = backend.run_batch(
        RolloutBatch(fitted_policy, parameters, seeds, collect_info=collect_info, dtype=dtype)
    )
    if result.error:
        backend.report_error(result, all_failed=bool(np.isnan(result.returns).all()))
    return result

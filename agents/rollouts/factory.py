"""Selects the rollout backend for an environment."""

from collections.abc import Callable, Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec

from agents.parallel.processes import resolve_worker_count
from agents.rollouts.backend import MAX_EPISODE_STEPS, RolloutBackend
from agents.rollouts.compiled import CompiledBackend
from agents.rollouts.cuda import CudaBackend
from agents.rollouts.gym_backend import GymBackend
from swim_envs import validation
from swim_envs.registry import find_spec, is_task_spec, make_task_from_spec

type Environment = str | Callable[..., Any]  # A Gymnasium id, or an environment factory.


def open_backend(
    env: Environment | EnvSpec,
    env_kwargs: Mapping[str, Any] | None = None,
    workers: int | None = None,
    device: str = "cpu",
) -> RolloutBackend:
    """Create the backend for `env`. The caller closes it with a `with` statement.

    Args:
        env: A Gymnasium id or spec, or a function that returns an environment.
        env_kwargs: Keyword arguments for `gym.make` or for the function.
        workers: The maximum number of threads or processes. None uses all available cores.
        device: "cpu" or "cuda".

    Returns:
        A compiled backend if `env` is the id of a `Task`. Otherwise a `GymBackend`, which steps
        the environment with all its wrappers.

    Raises:
        ValueError: If an argument is invalid, or `device` is "cuda" and `env` is not a task id.
    """
    validation.validate_choice("device", device, ("cpu", "cuda"))
    worker_count = resolve_worker_count(workers)
    kwargs = validation.validate_mapping("env_kwargs", env_kwargs)
    kwargs.pop("render_mode", None)  # Rollouts are never rendered.
    if (step_limit := kwargs.get("max_episode_steps")) is not None:
        kwargs["max_episode_steps"] = validation.validate_integer(
            "max_episode_steps", step_limit, 1, MAX_EPISODE_STEPS
        )

    source = find_spec(env) if isinstance(env, str) else env
    if isinstance(source, EnvSpec) and is_task_spec(source):
        backend_class = CompiledBackend if device == "cpu" else CudaBackend
        return backend_class(source, kwargs, *make_task_from_spec(source, kwargs), worker_count)
    if device == "cuda":
        raise ValueError(
            "device='cuda' runs only the built-in ids and those from swim_envs.register, "
            f"not env={getattr(source, 'id', source)!r}; use device='cpu'"
        )
    if not isinstance(source, EnvSpec) and not callable(source):
        raise ValueError(
            "env must be a Gymnasium id or a function that returns an environment, "
            f"such as `lambda: gym.make(...)`, not {source}"
        )
    return GymBackend(source, kwargs, worker_count)

"""Creates and inspects arbitrary Gymnasium environments.

A parameter `env` of type `Any` accepts a `gym.Env`, a `VectorEnv` or an EnvPool, which have no
common base class.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

type SingleEnv = gym.Env[Any, Any]
type EnvSource = EnvSpec | Callable[..., Any]  # A spec, or a function that returns an environment.

DEFAULT_STEP_LIMIT = 10_000  # Applies to environments that have no time limit.

_ASYNC_CLOSE_TIMEOUT_SECONDS = 1.0


def make_env(source: EnvSource, env_kwargs: dict[str, Any]) -> Any:
    """Create an environment, which the caller must close.

    Args:
        source: A Gymnasium spec, or a function that returns an environment.
        env_kwargs: Keyword arguments for `gym.make` or for the function. As in `gym.make`,
            `max_episode_steps` sets the time limit, and is not passed to the function.

    Returns:
        A `gym.Env`, a `VectorEnv` or an EnvPool.

    Raises:
        ValueError: If the spec's environment rejects `env_kwargs`, the function returns no
            environment, or `max_episode_steps` exceeds a vector environment's time limit.
    """
    if isinstance(source, EnvSpec):
        try:
            return gym.make(source, **env_kwargs)
        except (TypeError, KeyError, AssertionError) as error:  # Typical of invalid arguments.
            raise ValueError(
                f"cannot make {source.id} with env_kwargs={env_kwargs}: {error!r}"
            ) from error
    factory_kwargs = dict(env_kwargs)
    step_limit = factory_kwargs.pop("max_episode_steps", None)
    env = source(**factory_kwargs)
    if not isinstance(env, gym.Env) and not is_vector_env(env):
        raise ValueError(f"the env function must return a gymnasium.Env or VectorEnv, not {env!r}")
    with close_on_error(env):
        return env if step_limit is None else _apply_time_limit(env, step_limit)


def _apply_time_limit(env: Any, step_limit: int) -> Any:
    """Override a single environment's time limit, or validate it for a vector environment."""
    if is_vector_env(env):  # `VectorEnvRunner` truncates the episodes, but cannot extend them.
        env_limit = get_time_limit(env)
        if env_limit and step_limit > env_limit:
            raise ValueError(
                f"max_episode_steps={step_limit} exceeds the vector environment's time limit of "
                f"{env_limit} steps; set max_episode_steps inside the function that creates it"
            )
        return env
    for wrapper in iterate_wrappers(env):
        if isinstance(wrapper, gym.wrappers.TimeLimit):  # A shorter inner limit would still apply.
            wrapper._max_episode_steps = step_limit
    return gym.wrappers.TimeLimit(env, step_limit)


def discard_env(env: Any) -> None:
    """Close an environment after an error, without letting a second error mask the first."""
    unwrapped = getattr(env, "unwrapped", env)
    if not isinstance(unwrapped, gym.vector.AsyncVectorEnv):
        with contextlib.suppress(Exception):
            env.close()
        return
    # If a worker process has died, `close` either raises or waits forever for the pending step.
    try:
        env.close(timeout=_ASYNC_CLOSE_TIMEOUT_SECONDS)
    except Exception:
        for process in unwrapped.processes:
            process.terminate()
            process.join()
        unwrapped.closed = True  # Its finalizer would otherwise call `close` again.


@contextlib.contextmanager
def close_on_error(env: Any) -> Iterator[None]:
    """Close `env` if the body raises, and otherwise leave it open."""
    try:
        yield
    except BaseException:
        discard_env(env)
        raise


def iterate_wrappers(env: Any) -> Iterator[Any]:
    """Yield each wrapper, outermost first, and then the unwrapped environment.

    For a `SyncVectorEnv` or an `AsyncVectorEnv`, continue with its first sub-environment.
    """
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env
    yield env
    if isinstance(env, gym.vector.SyncVectorEnv):
        yield from iterate_wrappers(env.envs[0])
    elif isinstance(env, gym.vector.AsyncVectorEnv):
        with env.env_fns[0]() as local_copy:  # The sub-environments are in other processes.
            yield from iterate_wrappers(local_copy)


def is_vector_env(env: Any) -> bool:
    """Return whether `env` is a `VectorEnv` or an EnvPool, which has that API but not the class."""
    is_envpool = type(env).__module__.startswith(("envpool", "abc")) and hasattr(env, "async_reset")
    return isinstance(env, gym.vector.VectorEnv) or is_envpool


def get_single_space(env: Any, name: str) -> Any:
    """Return the space attribute `name` of `env`, or of one sub-environment if it is vectorized."""
    return getattr(env, f"single_{name}" if hasattr(env, f"single_{name}") else name)


def get_time_limit(env: Any) -> int | None:
    """Return the shortest time limit that applies to `env`, in steps, or None if there is none."""
    limits: list[int | None] = [
        wrapper._max_episode_steps
        for wrapper in iterate_wrappers(env)
        if isinstance(wrapper, gym.wrappers.TimeLimit)
    ]
    if is_vector_env(env):  # A native vector environment enforces its limit without a wrapper.
        limits.append(getattr(getattr(env, "unwrapped", env), "max_episode_steps", None))
    return min(filter(None, limits), default=None)


def get_spec(env: Any) -> EnvSpec | None:
    """Return the Gymnasium spec of the unwrapped environment, if it has one."""
    spec = getattr(getattr(env, "unwrapped", env), "spec", None)
    return spec if isinstance(spec, EnvSpec) else None


def find_stateful_wrappers(env: Any) -> list[str]:
    """Return the class names of the normalization wrappers that update running statistics."""
    return [
        type(wrapper).__name__
        for wrapper in iterate_wrappers(env)
        if getattr(wrapper, "update_running_mean", False)
    ]


def convert_reward(reward: Any) -> float:
    """Convert a reward to a float. One computed from an observation is often an array of size 1."""
    try:
        return float(reward)
    except TypeError:
        if isinstance(reward, np.ndarray) and reward.size == 1:
            return float(reward.item())
        raise ValueError(f"the environment's reward must be one number, not {reward!r}") from None


def describe_factory(factory: EnvSource, env: Any) -> dict[str, Any]:
    """Identify a factory, which has no id, by the wrappers and scalar arguments of its `env`.

    The result is stored in a manifest. Differences that it omits are detected by replaying
    episodes.
    """
    spec = get_spec(env)
    arguments = {**(spec.kwargs if spec else {}), "max_episode_steps": get_time_limit(env)}
    if isinstance(factory, functools.partial):
        arguments |= {str(index): value for index, value in enumerate(factory.args)}
        arguments |= factory.keywords
    return {
        "layers": [type(layer).__name__ for layer in iterate_wrappers(env)],
        "keywords": {
            name: repr(value)
            for name, value in arguments.items()
            if isinstance(value, str | int | float)
        },
    }

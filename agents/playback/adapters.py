"""Adapts any supported policy and environment for step-by-step playback."""

import contextlib
import copy
import functools
import inspect
import operator
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from agents import environments
from agents.controller import Controller
from agents.environments import EnvSource, SingleEnv
from agents.policies import EnvInterface
from agents.rollouts import Environment
from agents.rollouts.actor import Actor
from agents.rollouts.backend import MAX_EPISODE_STEPS
from swim_envs import validation
from swim_envs.registry import find_spec


class Predictor(Protocol):
    """A model whose `predict` returns an action and a recurrent state, as in Stable-Baselines3."""

    def predict(self, observation: Any, /) -> tuple[Any, Any]: ...


type ActionFunction = Callable[[Any], Any]  # Maps an observation to an action.
type PlaybackPolicy = Controller | Predictor | ActionFunction
type EnvFactory = Callable[[str | None], SingleEnv]  # Takes a render mode.

_MAX_COPIED_BYTES = 2**20
_RENDER_ADVICE = 'pass an environment instance that was created with render_mode="rgb_array"'


class Step(NamedTuple):
    """An action and its result. The first `Step` of an episode is the reset, with no action."""

    action: Any
    observation: Any
    reward: float
    info: dict[str, Any]
    is_last: bool = False


def iterate_steps(policy: PlaybackPolicy, env: SingleEnv, seed: int) -> Iterator[Step]:
    """Run one episode lazily, yielding the reset and then each step. Exceptions propagate."""
    step_limit = environments.get_time_limit(env) or environments.DEFAULT_STEP_LIMIT
    validation.validate_integer("max_episode_steps", step_limit, 1, MAX_EPISODE_STEPS)
    observation, info = env.reset(seed=seed)
    select_action = make_action_function(policy, env)
    yield Step(None, observation, 0.0, info)
    for step_count in range(1, step_limit + 1):
        action = select_action(observation)
        observation, reward, terminated, truncated, info = env.step(action)
        is_last = bool(terminated or truncated or step_count == step_limit)
        yield Step(action, observation, environments.convert_reward(reward), info, is_last)
        if is_last:
            return


def make_action_function(policy: PlaybackPolicy, env: SingleEnv) -> ActionFunction:
    """Return a function that selects the actions of one episode, from a reset policy state."""
    if isinstance(policy, Controller):
        controller = copy.copy(policy)  # The caller's controller stays bound to its environment.
        controller.reset(env)
        return controller
    if hasattr(policy, "predict"):
        return _wrap_predict(policy, env)
    if not callable(policy):
        raise ValueError(
            "policy must be a Controller, a function of the observation, or a model with a "
            f"`predict` method, not {policy!r}"
        )
    return policy


def supports_batches(policy: PlaybackPolicy) -> bool:
    """Return whether `policy` keeps a separate state for each row of a batch of observations."""
    if hasattr(policy, "predict"):  # As in Stable-Baselines3.
        return "episode_start" in inspect.signature(policy.predict).parameters
    return isinstance(policy, Controller)


def make_batch_action_function(
    policy: PlaybackPolicy, env: SingleEnv, count: int
) -> ActionFunction:
    """Return a function that selects the actions of `count` concurrent episodes, one per row."""
    if isinstance(policy, Controller):
        interface = policy.interface.adapt_to_env(EnvInterface.from_env(env))
        actor = Actor(policy.policy.fit(interface), count)
        actor.reset(policy.parameters)
        return actor.act_on_batch
    if supports_batches(policy):
        return _wrap_predict(policy, env, count)
    functions = [make_action_function(entry, env) for entry in _copy_policy(policy, count)]
    return lambda observations: list(map(operator.call, functions, observations))


def _copy_policy(policy: PlaybackPolicy, count: int) -> list[PlaybackPolicy]:
    """Return copies that share no attribute or closure, or else `policy` itself `count` times."""
    import cloudpickle

    with contextlib.suppress(TypeError, pickle.PicklingError):
        if len(data := cloudpickle.dumps(policy)) <= _MAX_COPIED_BYTES:
            return [pickle.loads(data) for _ in range(count)]
    return [policy] * count


def _wrap_predict(model: Any, env: SingleEnv, count: int = 1) -> ActionFunction:
    """Call `predict` deterministically, with the model's normalization, state and action masks."""
    parameter_names = inspect.signature(model.predict).parameters
    kwargs: dict[str, Any] = {"deterministic": True} if "deterministic" in parameter_names else {}
    uses_masks = "action_masks" in parameter_names and env.has_wrapper_attr("action_masks")
    normalizer = getattr(model, "get_vec_normalize_env", lambda: None)()
    is_discrete = isinstance(env.action_space, gym.spaces.Discrete)

    def select_action(observation: Any) -> Any:
        if uses_masks:
            kwargs["action_masks"] = env.get_wrapper_attr("action_masks")()
        if normalizer is not None:
            observation = normalizer.normalize_obs(observation)
        action, recurrent_state = model.predict(observation, **kwargs)
        if recurrent_state is not None:
            kwargs.update(state=recurrent_state, episode_start=np.zeros(count, bool))
        return action.item() if is_discrete and isinstance(action, np.ndarray) else action

    return select_action


def make_env_factory(
    policy: PlaybackPolicy,
    env: Environment | SingleEnv | None,
    env_kwargs: Mapping[str, Any] | None,
) -> EnvFactory:
    """Return a function that creates the environment with a given render mode.

    Args:
        policy: If it is a `Controller`, it supplies the defaults of `env` and `env_kwargs`.
        env: An id, a function that returns an environment, or an instance to recreate.
        env_kwargs: Keyword arguments for `gym.make` or for the function.

    Raises:
        ValueError: If `env` is None and `policy` does not identify an environment.
    """
    source: Environment | EnvSpec | None
    if isinstance(env, gym.Env):
        source = env.spec  # The spec also lists the wrappers.
    elif isinstance(policy, Controller):
        source, env_kwargs = policy.resolve_environment(env, env_kwargs)
    elif env is None:
        raise ValueError("env is None, but only a Controller has a default environment; pass env")
    else:
        source = env
    kwargs = validation.validate_mapping("env_kwargs", env_kwargs)
    resolved_source = find_spec(source) if isinstance(source, str) else source
    return functools.partial(_make_env_with_render_mode, resolved_source, kwargs)


def _make_env_with_render_mode(
    source: EnvSource | None, env_kwargs: dict[str, Any], render_mode: str | None
) -> SingleEnv:
    if source is None:
        raise ValueError(
            f"env has no spec, so it cannot be recreated for rendering; {_RENDER_ADVICE}"
        )
    env_kwargs = {name: value for name, value in env_kwargs.items() if name != "render_mode"}
    # An environment that cannot render may not accept `render_mode`, so check its metadata first.
    env = environments.make_env(source, env_kwargs)
    if not isinstance(env, gym.Env):
        environments.discard_env(env)
        raise ValueError(f"playback requires a single environment, not the VectorEnv {env!r}")
    if render_mode in (None, env.render_mode):
        return env
    env.close()
    if render_mode not in (supported_modes := env.metadata.get("render_modes", [])):
        raise ValueError(
            f"{getattr(source, 'id', 'the environment')} does not support "
            f"render_mode={render_mode!r}; its render modes are {supported_modes}"
        )
    try:
        return environments.make_env(source, env_kwargs | {"render_mode": render_mode})
    except TypeError:
        raise ValueError(
            f"the env function does not accept render_mode={render_mode!r}; {_RENDER_ADVICE}"
        ) from None

"""The tasks as pure JAX functions, with gymnax's API. Needs the `jax` extra.

>>> env, params = swim_envs.jax.make("Swimmer3Link-v0")
>>> observation, state = env.reset(key, params)
>>> observation, state, reward, done, info = env.step(key, state, action, params)

The precision is JAX's: float32, or float64 under `jax_enable_x64`.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from swim_envs import validation
from swim_envs.arrays import map_tree
from swim_envs.compiler.elementary import approximate_cos_sin
from swim_envs.compiler.precision import FLOAT64
from swim_envs.compiler.tracer import is_user_code
from swim_envs.maths.core import COS_SIN_OVERRIDES
from swim_envs.registry import find_spec, make_task_from_spec
from swim_envs.simulation import transition
from swim_envs.simulation.layout import RecordLayout
from swim_envs.simulation.reset import sample_initial_records
from swim_envs.simulation.signature import TaskSignature
from swim_envs.simulation.transition import NoiseSampler, SimulationState
from swim_envs.tasks import Task
from swim_envs.tasks.contract import find_derived_attribute
from swim_envs.tasks.task import Reals

__all__ = ["make"]

_START_POOL_SIZE = 16_384

type Params = Any  # A frozen dataclass whose fields depend on the task.


def make(id: str, split_done: bool = False, **parameters: Any) -> tuple["Environment", Params]:
    """Create a functional environment.

    Args:
        id: A built-in id, or one from `swim_envs.register`.
        split_done: Whether `step` returns `terminated, truncated` for `done`, as in gymnax 1.
        **parameters: The task's parameters and `max_episode_steps`, as for `gym.make`.

    Returns:
        The environment, and its `params`: a pytree of the physical parameters and
        `max_steps_in_episode`, with a `replace` method.

    Raises:
        ValueError: If `id` is not a task, or a parameter is invalid.
    """
    spec = find_spec(id)
    task, step_limit = make_task_from_spec(spec, parameters)
    env = Environment(spec.id, task, step_limit, validation.validate_bool("split_done", split_done))
    return env, env.default_params


class Box:
    """A continuous space, with the interface of gymnax's."""

    def __init__(self, low: jax.Array, high: jax.Array, shape: tuple[int, ...]) -> None:
        self.low, self.high, self.shape, self.dtype = low, high, shape, jnp.float32

    def sample(self, key: jax.Array) -> jax.Array:
        """Sample uniformly, with -1 and 1 in place of infinite bounds."""
        low, high = (jnp.nan_to_num(x, neginf=-1.0, posinf=1.0) for x in (self.low, self.high))
        return jax.random.uniform(key, self.shape, self.dtype, low, high)

    def contains(self, x: jax.Array) -> jax.Array:
        return jnp.all((x >= self.low) & (x <= self.high))


def _make_box(space: gymnasium.spaces.Box) -> Box:
    """If gymnax is in use, also inherit from its `Box`, which its wrappers require."""
    gymnax_spaces = sys.modules.get("gymnax.environments.spaces")
    cls = type("Box", (Box, gymnax_spaces.Box), {}) if gymnax_spaces else Box
    return cls(jnp.asarray(space.low), jnp.asarray(space.high), space.shape)


class State(NamedTuple):
    """The environment state, which `reset` and `step` return."""

    sim_state: SimulationState
    sampled_parameters: dict[str, Any]  # This episode's values of the parameters in `randomize`.
    time: jax.Array  # Steps since the reset.

    @property
    def state(self) -> jax.Array:
        """The task's state vector, as in `TaskEnv.state`."""
        return jnp.stack(self.sim_state.state, axis=-1)


@functools.cache
def _make_params_class(names: tuple[str, ...]) -> type:
    methods = {
        "replace": dataclasses.replace,
        "__reduce__": lambda self: (_make_params, (vars(self),)),
    }
    cls = dataclasses.make_dataclass("Params", names, frozen=True, namespace=methods)
    return jax.tree_util.register_dataclass(cls, list(names), [])


def _make_params(values: dict[str, Any]) -> Params:
    return _make_params_class(tuple(values))(**values)


class Environment:
    """A stateless environment. Where `params` is None, its methods use `default_params`."""

    def __init__(self, name: str, task: Task, step_limit: int, split_done: bool) -> None:
        self.name, self.task, self._split_done = name, task, split_done
        self._signature = TaskSignature(task)
        self.num_actions = self._signature.action_size
        self.obs_shape = (self._signature.observation_size,)
        # Parameters from which the constructor has derived an attribute cannot change either.
        excluded_names = {"action_delay", *(task.randomize or {})}
        excluded_names |= set() if task.has_actuator_lag else {"actuator_response"}
        excluded_names |= {name for name in task.physics if find_derived_attribute(task, name)}
        if task.has_custom_start:  # The pool of initial states would not follow them.
            excluded_names |= {name for name in task.physics if _affects_start(task, name)}
        self._param_names = [name for name in task.physics if name not in excluded_names]
        # A derived parameter stays None, so that it follows changes to the other parameters.
        values = {name: getattr(task, name) for name in self._param_names}
        self.default_params = _make_params(values | {"max_steps_in_episode": step_limit})

    def observation_space(self, params: Params = None) -> Box:
        return _make_box(self.task.observation_space())

    def action_space(self, params: Params = None) -> Box:
        return _make_box(self.task.action_space())

    @functools.partial(jax.jit, static_argnums=0)
    def reset(
        self,
        key: jax.Array,
        params: Params = None,
        state: ArrayLike | None = None,
        time: ArrayLike = 0.0,
    ) -> tuple[jax.Array, State]:
        """Return the first observation and state. `state` and `time` (s) override the task's."""
        reset_key, noise_key = jax.random.split(key)
        initial = self._sample_initial_state(reset_key)
        sim_state = initial.sim_state._replace(ticks=jnp.round(_to_float(time) / self.task.tick))
        if state is not None:
            vector = _to_float(state).reshape(self._signature.state_size)
            sim_state = sim_state._replace(state=tuple(vector))
        initial = initial._replace(sim_state=sim_state)
        return self._compute_observation(noise_key, initial, params), initial

    @functools.partial(jax.jit, static_argnums=0)
    def step(
        self, key: jax.Array, state: State, action: ArrayLike, params: Params = None
    ) -> tuple[Any, ...]:
        """Take one step with `action`, of shape (num_actions,), and autoreset in the same step.

        Returns:
            The observation, the next state, the reward, `done` and `info`. At the end of an episode
            the first two belong to the next episode, and `info["final_observation"]` to this one.
            A divergence or a NaN action terminates the episode, with a reward of NaN.
        """
        params = self.default_params if params is None else params
        task = self._bind_task(state, params)
        keys: Any = jax.random.split(key, 4) if self.task.is_stochastic else [key] * 4
        step_noise = _make_noise_sampler(keys[0])
        sim_state, result = transition.simulate_step(
            task,
            state.sim_state,
            tuple(_to_float(action).reshape(self.num_actions)),
            step_noise,
            self._signature.zero_result,
            _run_loop,
        )
        sim_state = map_tree(_to_float, sim_state)
        next_state = State(sim_state, state.sampled_parameters, state.time + 1)
        is_valid = transition.is_valid(sim_state.state, _to_float(result.reward))
        # 0 / 0 marks a divergence. A NaN literal would trigger `jax_debug_nans` in every step.
        reward = _to_float(result.reward) * _to_float(is_valid) / _to_float(is_valid)
        terminated = ~is_valid | (False if result.terminated is None else result.terminated)
        truncated = next_state.time >= params.max_steps_in_episode
        done = terminated | truncated
        final_observation = self._compute_observation(keys[1], next_state, params)

        initial = self._sample_initial_state(keys[2])
        initial_observation = self._compute_observation(keys[3], initial, params)
        observation = jnp.where(done, initial_observation, final_observation)
        next_state = jax.tree.map(functools.partial(jnp.where, done), initial, next_state)
        info = map_tree(
            jnp.asarray, transition.compute_info(task, sim_state, result.reward_terms, step_noise)
        )
        info |= {
            "terminated": terminated,
            "truncated": truncated,
            "final_observation": final_observation,
            "discount": jnp.where(terminated, 0.0, 1.0),
        }
        done_flags = (terminated, truncated) if self._split_done else (done,)
        return observation, next_state, reward, *done_flags, info

    def _bind_task(self, state: State, params: Params) -> Task:
        params = self.default_params if params is None else params
        values = {name: getattr(params, name) for name in self._param_names}
        for name, nominal in self.task.physics.items():
            if isinstance(nominal, tuple) and values.get(name) is not None:
                values[name] = tuple(jnp.broadcast_to(_to_float(values[name]), len(nominal)))
        return self.task.bind_parameters(values | state.sampled_parameters)

    @functools.cached_property
    def _start_pool(self) -> np.ndarray:
        """Initial states with their sampled parameters, since JAX cannot trace `sample_start`."""
        layout, rngs = RecordLayout(self._signature), [np.random.default_rng(0)] * _START_POOL_SIZE
        records = sample_initial_records(layout, rngs, _START_POOL_SIZE)
        return np.hstack([records[:, layout.state], records[:, layout.sampled_parameters]])

    def _sample_initial_state(self, key: jax.Array) -> State:
        task, ranges = self.task, self._signature.ranges
        sim_state = self._signature.initial_sim_state
        if task.has_custom_start:
            record = _to_float(self._start_pool)[jax.random.randint(key, (), 0, _START_POOL_SIZE)]
            state, values = jnp.split(record, [self._signature.state_size])
            sim_state = map_tree(_to_float, sim_state._replace(state=tuple(state)))
            return State(sim_state, ranges.unflatten_values(values), jnp.zeros((), int))
        entries = list(sim_state.state)
        noise_indices = task.noise_indices if task.reset_noise else []
        uniforms = jax.random.uniform(key, (len(noise_indices) + ranges.size,))
        for index, uniform in zip(noise_indices, uniforms, strict=False):
            entries[index] += task.reset_noise * (2 * uniform - 1)
        sampled = ranges.unflatten_values(ranges.sample_values(uniforms[len(noise_indices) :]))
        sim_state = map_tree(_to_float, sim_state._replace(state=tuple(entries)))
        return State(sim_state, sampled, jnp.zeros((), int))

    def _compute_observation(self, key: jax.Array, state: State, params: Params) -> jax.Array:
        task, sample_noise = self._bind_task(state, params), _make_noise_sampler(key)
        entries = transition.compute_observation(task, state.sim_state, sample_noise)
        return jnp.stack(map_tree(_to_float, entries)).astype(np.float32)


def _affects_start(task: Task, name: str) -> bool:
    """Return whether `task.sample_start` depends on the parameter `name`."""
    nominal = task.physics[name]
    first, second = (
        [
            task.bind_parameters({name: x}).sample_start(np.random.default_rng(seed))
            for seed in range(4)
        ]
        for x in (nominal, map_tree(lambda x: 1.01 * x + 0.01, nominal))
    )
    return not all(map(np.array_equal, first, second))


def _make_noise_sampler(key: jax.Array) -> NoiseSampler:
    def sample_noise(ticks: jax.Array, stream: int, count: int, is_uniform: bool = False) -> Reals:
        tick_key = jax.random.fold_in(key, ticks.astype(int))
        if stream > transition.ACTION_STREAM:  # The two lower streams never share a key.
            tick_key = jax.random.fold_in(tick_key, stream)
        return tuple((jax.random.uniform if is_uniform else jax.random.normal)(tick_key, (count,)))

    return sample_noise


def _to_float(value: Any) -> jax.Array:
    return jnp.asarray(value, jnp.result_type(float))


def _run_loop[Carry](times: int, body: Callable[[Any, Carry], Carry], carry: Carry) -> Carry:
    """`maths.loop` in JAX, which requires the carry to keep its dtypes."""

    def normalize_dtypes(tree: Carry) -> Carry:
        return map_tree(
            lambda x: jnp.asarray(x) if jnp.result_type(x).kind == "b" else _to_float(x), tree
        )

    if times == 1:
        return body(0, carry)
    return jax.lax.fori_loop(
        0, times, lambda index, carry: normalize_dtypes(body(index, carry)), normalize_dtypes(carry)
    )


def _compute_cos_sin(angle: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Use the compiler's polynomials, which XLA vectorizes, unlike its own sine and cosine."""
    quarter_turns = jnp.round(angle * (2 / np.pi))
    half_pi_high = 1.5703125  # The leading bits of pi / 2, so that its multiples are exact.
    remainder = angle - quarter_turns * half_pi_high - quarter_turns * (np.pi / 2 - half_pi_high)
    cos, sin = approximate_cos_sin(remainder, FLOAT64.quarter_pi_polynomials)
    quadrant = (quarter_turns % 4 if is_user_code.get() else quarter_turns).astype(int)
    is_odd, sign = quadrant & 1 == 1, (1 - (quadrant & 2)).astype(cos.dtype)
    if is_user_code.get():  # The range reduction loses all accuracy at large angles.
        is_in_range = _to_float(
            abs(angle) <= min(FLOAT64.max_angle, 0.1 / jnp.finfo(cos.dtype).eps)
        )
        sign = sign * is_in_range / is_in_range
    pair = sign * jnp.where(is_odd, -sin, cos), sign * jnp.where(is_odd, cos, sin)
    return jax.lax.optimization_barrier(pair)  # Otherwise XLA recomputes the pair for each use.


COS_SIN_OVERRIDES[jnp] = _compute_cos_sin

"""Throughput of the Gymnasium and Stable-Baselines3 interfaces."""

import itertools

import gymnasium as gym
import numpy as np
from timing import TASK_NAMES, measure_seconds, print_header, print_row

import swim_envs  # noqa: F401


def make_step_loop(env, step_count=100):
    """Return a function that takes `step_count` random steps, and resets after each episode."""
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(step_count)]

    def run_steps():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return run_steps


def make_vector_step_loop(envs, actions):
    """Return a function that takes 100 steps, cycling through the batches in `actions`."""
    envs.reset()
    action_cycle = itertools.cycle(actions)

    def run_steps():
        for _ in range(100):
            envs.step(next(action_cycle))

    return run_steps


def make_gymnax_step_loop(env_count):
    """Return a function that takes 100 steps in gymnax's Acrobot, each called from Python."""
    import gymnax
    import jax

    env, env_params = gymnax.make("Acrobot-v1")
    keys = jax.random.split(jax.random.key(0), env_count)
    state = jax.vmap(env.reset, (0, None))(keys, env_params)[1]
    actions = np.random.default_rng(0).integers(3, size=env_count, dtype=np.int32)

    @jax.jit
    def step_envs(state, actions):  # Reusing the keys saves the baseline the cost of splitting.
        return jax.vmap(env.step, (0, 0, 0, None))(keys, state, actions, env_params)

    def run_steps():
        nonlocal state
        for _ in range(100):
            observations, state, *_ = step_envs(state, actions)
            np.asarray(observations)

    return run_steps


def benchmark_step():
    note = "Acrobot-v1 and both built-in tasks take one RK4 step per environment step."
    print_header("`gym.make(...).step`", "M steps/s", note)
    for env_id, name in TASK_NAMES.items():
        calls = [make_step_loop(gym.make(case_id), 1000) for case_id in (env_id, "Acrobot-v1")]
        seconds, baseline_seconds = measure_seconds(*calls)
        print_row(name, 1e-3 / seconds, "Acrobot-v1", 1e-3 / baseline_seconds, min_ratio=10)


def benchmark_vector_step():
    import envpool

    note = (
        "The Acrobot baseline is the faster of EnvPool and gymnax (float32, jitted, stepped from "
        "Python). CartPole is Gymnasium's native vector environment, whose single Euler step "
        "needs far less arithmetic."
    )
    print_header("`gym.make_vec(...).step`", "M steps/s", note)
    rng = np.random.default_rng(0)
    for env_count in (1, 16, 256, 4096):
        pool = envpool.make_gymnasium("Acrobot-v1", num_envs=env_count, num_threads=1)
        actions = rng.uniform(-1, 1, (8, env_count, 2)).astype(np.float32)
        cartpole_actions = rng.integers(2, size=(8, env_count))
        acrobot_actions = rng.integers(3, size=(8, env_count), dtype=np.int32)
        task_envs = [gym.make_vec(env_id, env_count) for env_id in TASK_NAMES]
        calls = [
            *(make_vector_step_loop(envs, actions) for envs in task_envs),
            make_vector_step_loop(gym.make_vec("CartPole-v1", env_count), cartpole_actions),
            make_vector_step_loop(pool, acrobot_actions),
            make_gymnax_step_loop(env_count),
        ]
        *rates, cartpole_rate, envpool_rate, gymnax_rate = (
            env_count * 1e-4 / seconds for seconds in measure_seconds(*calls, round_count=5)
        )
        acrobot_name = "EnvPool Acrobot" if envpool_rate > gymnax_rate else "gymnax Acrobot"
        for name, rate in zip(TASK_NAMES.values(), rates, strict=True):
            case = f"{name}, {env_count:,}"
            print_row(case, rate, acrobot_name, max(envpool_rate, gymnax_rate), min_ratio=2)
            if env_count > 1:
                min_ratio = 1.5 if env_count == 4096 else 2
                print_row(case, rate, "CartPole", cartpole_rate, min_ratio=min_ratio)


def benchmark_sb3_step():
    from stable_baselines3.common.vec_env import DummyVecEnv

    from swim_envs.sb3 import make_vec_env

    note = "The baseline steps single swim-envs environments, and records no episode statistics."
    print_header("`swim_envs.sb3.make_vec_env(...).step`", "M steps/s", note)
    for (env_id, name), env_count in itertools.product(TASK_NAMES.items(), (8, 64)):
        actions = np.random.default_rng(0).uniform(-1, 1, (8, env_count, 2)).astype(np.float32)
        baseline_envs = DummyVecEnv([lambda env_id=env_id: gym.make(env_id)] * env_count)
        durations = measure_seconds(
            make_vector_step_loop(make_vec_env(env_id, env_count), actions),
            make_vector_step_loop(baseline_envs, actions),
        )
        rate, baseline_rate = (env_count * 1e-4 / seconds for seconds in durations)
        min_ratio = 3 if env_count == 64 else 2
        print_row(f"{name}, {env_count}", rate, "DummyVecEnv", baseline_rate, min_ratio=min_ratio)


def benchmark_render():
    note = "Each frame is rendered 700 steps into an episode, and includes the trajectory trail."
    print_header("`rgb_array` frames", "M pixels/s", note)
    for env_id, name in TASK_NAMES.items():
        envs = [gym.make(case_id, render_mode="rgb_array") for case_id in (env_id, "Acrobot-v1")]
        for env in envs:
            make_step_loop(env, 700)()
        durations = measure_seconds(*(env.render for env in envs))
        rate, baseline_rate = (
            env.render().size / 3e6 / seconds for env, seconds in zip(envs, durations, strict=True)
        )
        print_row(name, rate, "Acrobot-v1", baseline_rate, min_ratio=2)

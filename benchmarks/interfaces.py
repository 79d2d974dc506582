"""The robots, the target swimmer and disturbances through each interface, at two sizes."""

import functools

import gymnasium as gym
import numpy as np
from environments import make_step_loop, make_vector_step_loop
from rollouts import make_evaluate_call
from timing import measure_seconds

import agents

DISTURBANCES = {"push_rate": 1.0, "actuator_response": 0.5, "rotor_inertia": 1e-4}
# Label: (pretrained controller, task parameters).
CASES = {
    "pendulum": ("pendulum", {}),
    "pendulum, pushes and lag": ("pendulum", DISTURBANCES),
    "acrobot": ("acrobot", {}),
    "target swimmer": ("target", {}),
}


def iterate_calls(controller, env_kwargs):
    """Yield (interface, steps per call, call)."""
    env_id = controller.env_id
    step_count = gym.spec(env_id).max_episode_steps
    yield "`gym.make(...).step`", 1000, make_step_loop(gym.make(env_id, **env_kwargs), 1000)
    for count in (12, 3000):
        envs = gym.make_vec(env_id, count, **env_kwargs)
        actions = np.array([envs.action_space.sample() for _ in range(8)])
        yield f"`gym.make_vec`, {count:,}", 100 * count, make_vector_step_loop(envs, actions)
    yield "Resets, 3,000", 3000, envs.reset
    for count, dtype in ((1, "float64"), (700, "float64"), (700, "float32")):
        call = make_evaluate_call(
            env_id, controller.policy, count, env_kwargs=env_kwargs, dtype=dtype
        )
        yield f"`evaluate`, {count}, {dtype}", count * step_count, call
    for count in (1, 700):
        noisy_kwargs = env_kwargs | {"reset_noise": 0.1}  # Equal episodes would run only once.
        call = functools.partial(
            controller.returns, env_kwargs=noisy_kwargs, episodes=count, workers=1
        )
        yield f"`Controller.returns`, {count}", count * step_count, call
    yield "`play`", step_count, functools.partial(agents.play, controller, env_kwargs=env_kwargs)


def benchmark_interfaces():
    print("\n### Each interface, in M steps/s\n")
    print(f"| interface | {' | '.join(CASES)} |\n|---|{'--:|' * len(CASES)}")
    columns = [
        iterate_calls(agents.Controller.pretrained(name), env_kwargs)
        for name, env_kwargs in CASES.values()
    ]
    for row in zip(*columns, strict=True):
        labels, step_counts, calls = zip(*row, strict=True)
        rates = np.divide(step_counts, measure_seconds(*calls, round_count=5)) / 1e6
        print(f"| {labels[0]} | {' | '.join(f'{rate:.3g}' for rate in rates)} |", flush=True)

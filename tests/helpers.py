"""Constants, subprocess utilities and a minimal environment that the tests share."""

import dataclasses
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium as gym
import numpy as np

import agents
import swim_envs.registry

SWIMMER, N_LINK_SWIMMER, PENDULUM = "Swimmer3Link-v0", "SwimmerNLink-v0", "DoublePendulumSwingUp-v0"
TARGET_SWIMMER, ACROBOT, PENDUBOT = "SwimmerTarget-v0", "AcrobotSwingUp-v0", "PendubotSwingUp-v0"
METHODS = dict(agents.Method.registered_classes)  # Built-in, since no test has defined one yet.
IDS = list(swim_envs.registry.BUILTIN_TASKS)
ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"

_NOISE_KWARGS = {"reset_noise": 0.1, "observation_noise": (0.01, 0.1), "action_noise": 0.05}
_NOISE_KWARGS |= {"smoothness_cost_weight": 0.01, "actuator_response": 0.7}
_NOISE_KWARGS |= {"push_rate": 20, "push_torque": 0.5, "push_duration": 0.025}
_SWIMMER_KWARGS = {"randomize": {"link_mass": (0.8, 1.2), "action_delay": (0, 3)}, **_NOISE_KWARGS}
_PENDULUM_RANGES = {"masses": (0.9, 1.1), "friction": (0, (0.1, 0.2)), "action_delay": (1, 2)}
# Task parameters that enable domain randomization, noise, delay and penalties.
RANDOMIZED_KWARGS = {
    SWIMMER: _SWIMMER_KWARGS,
    N_LINK_SWIMMER: _SWIMMER_KWARGS,
    TARGET_SWIMMER: _SWIMMER_KWARGS,
    ACROBOT: {"randomize": _PENDULUM_RANGES, "power_cost_weight": 0.01, **_NOISE_KWARGS},
    PENDUBOT: {"randomize": _PENDULUM_RANGES, "time_cost_weight": 0.01, **_NOISE_KWARGS},
    PENDULUM: {"randomize": _PENDULUM_RANGES, "rate_cost_weight": 0.01, **_NOISE_KWARGS},
}


def import_example(name):
    """Import an example once, which registers its ids."""
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, ROOT / "examples" / f"{name}.py")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


_TASK_NUMBERS = itertools.count()


def register_task(base=None, max_episode_steps=10, reward_threshold=None, fields=(), **members):
    """Register a subclass of `base`, by default a one-dimensional integrator, and return its id."""
    name = f"TestTask{next(_TASK_NUMBERS)}"
    task_class = dataclasses.make_dataclass(
        name,
        [(field_name, type(default), default) for field_name, default in dict(fields).items()],
        bases=(base or Integrator,),
        namespace=members,
        frozen=True,
        kw_only=True,
        module="helpers",
    )
    swim_envs.register(f"{name}-v0", task_class, max_episode_steps, reward_threshold)
    return f"{name}-v0"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Integrator(swim_envs.Task):
    max_torque: float = 1.0

    start = (0.0,)

    def rates(self, state, torque):
        return (torque[0],)

    def reward(self, state, torque, time):
        return state[0]


def start_python(code, **variables):
    """Start an interpreter that can import this module. A variable of None is unset."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), **variables}
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={key: str(value) for key, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_output(process):
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def run_python(code, **variables):
    return wait_for_output(start_python(code, **variables))


def compute_reference_return(controller, seed=0):
    """Return the sum of rewards from a plain Gymnasium loop."""
    env = gym.make(controller.env_id, **controller.env_kwargs)
    observation, _ = env.reset(seed=seed)
    controller.reset()
    total, is_done = 0.0, False
    while not is_done:
        observation, reward, terminated, truncated, _ = env.step(controller(observation))
        total += reward
        is_done = terminated or truncated
    return total


def downgrade_manifest(manifest_path):
    """Turn a manifest into one of release 0.2.0, which wrote no "dtype"."""
    manifest = json.loads(Path(manifest_path).read_text())
    del manifest["dtype"]
    Path(manifest_path).write_text(json.dumps(manifest))


def snapshot_directory(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


class OneStepEnv(gym.Env):
    """A one-step episode whose reward is `reward(action, env)`. It counts its resets."""

    reset_count = 0

    def __init__(self, reward=None):
        self.observation_space = gym.spaces.Box(-1, 1, (1,))
        self.action_space = gym.spaces.Box(-1, 1, (2,))
        self.reward = reward or (lambda action, env: -float(np.sum((action - 0.25) ** 2)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        OneStepEnv.reset_count += 1
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.reward(action, self), True, False, {}

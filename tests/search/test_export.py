"""Exported C files, compiled with strict warnings and called through ctypes."""

import ctypes
import shutil
import subprocess
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import ACROBOT, PENDULUM, TARGET_SWIMMER, compute_reference_return

import agents
from agents.cli import main
from agents.policies import EnvInterface
from swim_envs import Model, maths

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


@dataclass(frozen=True)
class EveryFunctionPolicy(agents.Policy):
    def fit(self, interface):
        def act(parameters, x, memory):
            total = maths.loop(3, lambda i, total: total + parameters[i] * x[i] * i, 0.0)
            memory[0] = maths.where((total > 0) & ~(x[0] > 1), maths.exp(-total), memory[0])
            maths.cos(x[3])  # Unused, which must not cause a warning.
            smooth = maths.tanh(memory[0]) * maths.sin(9 * x[1]) + maths.log(1 + abs(x[2])) / 9
            smooth += (maths.atan2(x[0], x[1]) + maths.asin(maths.tanh(x[2])) + x[3] % 0.7) / 9
            smooth += (maths.interp(x[4], [0, 1], [1, 0]) + abs(x[5]) ** 0.7 * maths.sign(x[5])) / 9
            smooth += maths.solve([[x[0], 9], [9, x[1]]], [maths.tan(x[2] / 9), maths.floor(x[3])])[
                0
            ]
            return [smooth, maths.minimum(maths.sqrt(x[0] ** 2), np.inf) - maths.rint(x[1])]

        return agents.FittedPolicy(self, interface, act, size=3, memory_size=1)


def compile_controller(path, action_size):
    """Return the `reset` and `step` functions of an exported file."""
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, path, "-o", path.with_suffix(".so"), "-lm"], check=True)
    library, state = ctypes.CDLL(str(path.with_suffix(".so"))), np.full(1000, np.nan)

    def step(observation):
        observation, action = np.float32(observation), np.zeros(action_size, np.float32)
        library.controller_step(state.ctypes, observation.ctypes, action.ctypes)
        return action

    return lambda: library.controller_reset(state.ctypes), step


def assert_export_matches(controller, directory):
    interface, rng = controller.interface, np.random.default_rng(0)
    controller.export(path := directory / "new" / "policy.c")
    reset, step = compile_controller(path, int(np.prod(interface.action_space.shape)))
    for _ in range(2):
        controller.reset(), reset()
        for observation in rng.standard_normal((50, interface.inputs), np.float32):
            expected = np.ravel(controller(observation))
            np.testing.assert_allclose(step(observation), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("env_id", "policy"),
    [
        ("SwimmerNLink-v0", agents.CPG()),
        (PENDULUM, agents.MLP(())),
        (PENDULUM, agents.MLP((16, 7))),
        (PENDULUM, agents.RecurrentNet(3)),
        (PENDULUM, agents.RecurrentNet(1, edges=[(0, 10), (10, 8), (7, 9), (9, 9)])),
        (PENDULUM, EveryFunctionPolicy()),
        (TARGET_SWIMMER, agents.SteeredCPG()),
        (ACROBOT, agents.BlendedLQR.from_model(Model(ACROBOT))),
        ("Pendulum-v1", agents.MLP(4)),
    ],
)
def test_each_policy_gives_the_controllers_actions(env_id, policy, tmp_path):
    shape = agents.parameter_space(env_id, policy).shape
    parameters = np.random.default_rng(1).uniform(-0.5, 0.5, shape)
    assert_export_matches(agents.Controller.from_parameters(env_id, policy, parameters), tmp_path)


@pytest.mark.parametrize(
    "action_space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[5, 0]),
        spaces.MultiBinary(2),
        spaces.Box(0, 9, (2, 2), np.int64),
    ],
)
def test_each_action_space_is_decoded_and_an_id_stays_a_comment(action_space, tmp_path):
    interface, policy = EnvInterface(spaces.Box(-9, 9, (3,)), action_space), agents.MLP(())
    parameters = np.random.default_rng(2).standard_normal(policy.fit(interface).size)
    controller = agents.Controller(policy, parameters, interface, "*/\n#error ??/ é")
    assert_export_matches(controller, tmp_path)


@pytest.mark.parametrize("name", ["swimmer", "pendulum"])
def test_the_exported_command_output_closes_the_loop(name, tmp_path):
    assert not main(["export", name, "--out", str(tmp_path / "policy.c")])
    controller = agents.Controller.pretrained(name)
    assert "Control period:  0.01 s" in (tmp_path / "policy.c").read_text()
    reset, step = compile_controller(tmp_path / "policy.c", 2)
    env, episode_return, truncated = gym.make(controller.env_id), 0.0, False
    observation, _ = env.reset(seed=0)
    reset()
    while not truncated:
        observation, reward, _, truncated, _ = env.step(step(observation))
        episode_return += reward
    assert episode_return == pytest.approx(compute_reference_return(controller), abs=1e-3)


def test_a_controller_file_is_not_overwritten_with_c(tmp_path):
    with pytest.raises(ValueError, match="suffix"):
        agents.Controller.pretrained("swimmer").export(tmp_path / "controller.json")

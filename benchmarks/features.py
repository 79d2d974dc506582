"""Throughput of N-link swimmers, domain randomization, `Model`, JAX and vector environments."""

import ctypes
import dataclasses
import functools
import subprocess
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from environments import make_vector_step_loop
from rollouts import make_evaluate_call
from timing import PENDULUM, SWIMMER, TASK_NAMES, measure_seconds, print_header, print_row

import agents
import swim_envs
from swim_envs import maths

N_LINK_SWIMMER = "SwimmerNLink-v0"


def build_mujoco_swimmer(link_count):
    """Return the model and data of an equivalent swimmer: RK4, MuJoCo's drag and no contacts."""
    import mujoco

    rod = '<geom type="capsule" fromto="0 0 0 1 0 0" size="0.02" mass="1"/>'
    body = ""
    for _ in range(link_count - 1):
        body = f'<body pos="1 0 0"><joint axis="0 0 1"/>{rod}{body}</body>'
    planar_joints = (
        '<joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/><joint axis="0 0 1"/>'
    )
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco><option integrator="RK4" timestep="0.01" viscosity="0.5" gravity="0 0 0">
        <flag constraint="disable" sensor="disable"/></option>
        <worldbody><body>{planar_joints}{rod}{body}</body></worldbody></mujoco>""")
    data = mujoco.MjData(model)
    data.qfrc_applied[3:] = 0.1
    return model, data


def benchmark_link_counts():
    import mujoco

    note = "MuJoCo steps in C, without a policy."
    print_header("`evaluate` on N-link swimmers, 256 candidates", "M steps/s", note)
    for link_count in (2, 6, 15, 32):
        seconds, mujoco_seconds = measure_seconds(
            make_evaluate_call(N_LINK_SWIMMER, agents.CPG(), 256, env_kwargs={"links": link_count}),
            functools.partial(mujoco.mj_step, *build_mujoco_swimmer(link_count), 1000),
            round_count=3,
        )
        case, min_ratio = f"{link_count} links", 100 if link_count in (6, 15) else None
        print_row(case, 0.256 / seconds, "MuJoCo", 1e-3 / mujoco_seconds, min_ratio=min_ratio)


def benchmark_randomization():
    common_kwargs = {
        "reset_noise": 0.1,
        "observation_noise": (0.005, 0.05),
        "action_noise": 0.02,
        "smoothness_cost_weight": 0.1,
    }
    swimmer_ranges = {"link_mass": (0.8, 1.2), "normal_drag": (6, 9), "action_delay": (0, 2)}
    pendulum_ranges = {
        "masses": (0.9, 1.1),
        "lengths": (0.95, 1.05),
        "damping": (0, 0.1),
        "action_delay": (0, 2),
    }
    pendulum_kwargs = {"randomize": pendulum_ranges, "friction": 0.05, "rate_cost_weight": 0.01}
    cases = [
        (SWIMMER, agents.CPG(), common_kwargs | {"randomize": swimmer_ranges}),
        (PENDULUM, agents.MLP(8), common_kwargs | pendulum_kwargs),
    ]
    print_header("With domain randomization, noise, delay and penalties", "M steps/s")
    for env_id, policy, env_kwargs in cases:
        name, variants = TASK_NAMES[env_id], (env_kwargs, {})

        calls = [make_evaluate_call(env_id, policy, 1024, env_kwargs=kwargs) for kwargs in variants]
        million_steps = 1024 * gym.spec(env_id).max_episode_steps / 1e6
        rate, nominal_rate = (million_steps / seconds for seconds in measure_seconds(*calls))
        print_row(f"`evaluate`, {name}", rate, "nominal task", nominal_rate, min_ratio=0.6)

        actions = np.random.default_rng(0).uniform(-1, 1, (8, 4096, 2)).astype(np.float32)
        vector_envs = [gym.make_vec(env_id, 4096, **kwargs) for kwargs in variants]
        calls = [make_vector_step_loop(envs, actions) for envs in vector_envs]
        rate, nominal_rate = (0.4096 / seconds for seconds in measure_seconds(*calls))
        print_row(f"`make_vec`, {name}, 4,096", rate, "nominal task", nominal_rate, min_ratio=0.6)


def benchmark_model():
    import mujoco

    note = "MuJoCo computes finite differences of its Euler step, with one call per state."
    print_header("`Model` and `play`", "k calls or steps/s", note)
    mujoco_model, data = build_mujoco_swimmer(6)
    mujoco_model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER  # It cannot differentiate RK4.
    model, jacobian = swim_envs.Model(N_LINK_SWIMMER), np.empty((16, 16))

    def compute_finite_differences():
        mujoco.mjd_transitionFD(mujoco_model, data, 1e-6, False, jacobian, None, None, None)

    for state_count in (1, 1000):
        states = np.random.default_rng(0).uniform(-1, 1, (state_count, 16))
        seconds, mujoco_seconds = measure_seconds(
            lambda states=states: model.linearize(states, np.zeros(5)),
            compute_finite_differences,
            round_count=5,
        )
        case = f"`linearize`, six links, {state_count:,} states"
        print_row(case, state_count / 1e3 / seconds, "MuJoCo", 1e-3 / mujoco_seconds, min_ratio=2)

    torques = np.zeros((1000, 5))
    mujoco_model.opt.integrator = mujoco.mjtIntegrator.mjINT_RK4
    seconds, mujoco_seconds = measure_seconds(
        lambda: model.rollout(model.start, torques),
        lambda: mujoco.mj_step(mujoco_model, data, 1000),
        round_count=5,
    )
    print_row("`rollout`, six links", 1 / seconds, "MuJoCo", 1 / mujoco_seconds, min_ratio=2)

    controller = agents.Controller.pretrained("swimmer")
    (seconds,) = measure_seconds(lambda: agents.play(controller), round_count=5)
    print_row("`play`, pretrained swimmer", 1 / seconds)


def compare_with_gymnax():
    import gymnax
    import jax

    import swim_envs.jax

    def make_scan_call(env, env_params, policy):
        def take_step(carry, key):
            observations, states = carry
            step_envs = jax.vmap(env.step, (0, 0, 0, None))
            observations, states, rewards, *_ = step_envs(
                jax.random.split(key, 1024), states, policy(observations), env_params
            )
            return (observations, states), rewards.sum()

        @jax.jit
        def run_rollout(key):
            initial_carry = jax.vmap(env.reset, (0, None))(jax.random.split(key, 1024), env_params)
            return jax.lax.scan(take_step, initial_carry, jax.random.split(key, 500))[1]

        return lambda: run_rollout(jax.random.key(0)).block_until_ready()

    print_header("`swim_envs.jax`: 1,024 environments under `scan`, in float32", "M steps/s")
    calls = [
        make_scan_call(*swim_envs.jax.make(env_id), lambda x: jax.numpy.sign(x[:, 4:6] + 0.01))
        for env_id in TASK_NAMES
    ]
    calls.append(make_scan_call(*gymnax.make("Acrobot-v1"), lambda x: 2 * (x[:, 5] > 0)))
    *rates, gymnax_rate = (0.512 / seconds for seconds in measure_seconds(*calls, round_count=3))
    for name, rate in zip(TASK_NAMES.values(), rates, strict=True):
        print_row(name, rate, "gymnax Acrobot", gymnax_rate, min_ratio=2)


def benchmark_vector_evaluation():
    print_header("`evaluate` on CartPole-v1, 256 policies that balance the pole", "M steps/s")
    weights = np.random.default_rng(0).normal([0, 0, 0, 0, 0, 0.3, 1, 10, 2, 0], 0.01, (256, 10))
    envs = (lambda: gym.make_vec("CartPole-v1", 256)), "CartPole-v1"
    calls = [
        lambda env=env: agents.evaluate(env, agents.MLP(()), weights, workers=1) for env in envs
    ]
    durations = measure_seconds(*calls, round_count=2)
    # CartPole's return equals its step count.
    vector_rate, single_rate = (
        call().sum() / 1e6 / seconds for call, seconds in zip(calls, durations, strict=True)
    )
    case = "native vector environment, 256"
    print_row(case, vector_rate, "single environments", single_rate, min_ratio=5)


_EXPORT_DRIVER = """
#include "policy.c"
void run_steps(long count, float *observation) {
    controller_state state;
    controller_reset(&state);
    while (count--) controller_step(&state, observation, observation + 4);
}
"""


def benchmark_export():
    note = "Compiled with gcc -O2. Each step depends on the action of the previous one."
    print_header("An exported `MLP((16,))`", "us/step", note)
    step_count, controller = 100_000, agents.Controller.pretrained("pendulum")
    observation = np.full(controller.interface.inputs, 0.5, np.float32)
    with tempfile.TemporaryDirectory() as directory:
        controller.export(Path(directory, "policy.c"))
        Path(directory, "driver.c").write_text(_EXPORT_DRIVER)
        command = ["gcc", "-std=c99", "-O2", "-shared", "-fPIC", "driver.c", "-o", "driver.so"]
        subprocess.run(command, cwd=directory, check=True)
        run_steps = ctypes.CDLL(str(Path(directory, "driver.so"))).run_steps
        (seconds,) = measure_seconds(
            lambda: run_steps(ctypes.c_long(step_count), observation.ctypes)
        )
    print_row("`controller_step`", seconds / step_count * 1e6)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ManipulatorPendulum(swim_envs.Task):
    """The default double pendulum as a user would write it, with `M(q) qdd = tau`."""

    max_torque: tuple = (10.0, 10.0)
    substeps: int = 1

    start = (np.pi, 0.0, 0.0, 0.0)

    def rates(self, state, torque):
        theta1, theta2, omega1, omega2 = state
        cos2, sin2 = maths.cos_sin(theta2)
        gravity2 = 4.905 * maths.sin(theta1 + theta2)
        mass_matrix = [[5 / 3 + cos2, 1 / 3 + cos2 / 2], [1 / 3 + cos2 / 2, 1 / 3]]
        coriolis = sin2 * omega2 * (omega1 + omega2 / 2)
        forces = [
            torque[0] + 14.715 * maths.sin(theta1) + gravity2 + coriolis,
            torque[1] + gravity2 - sin2 * omega1**2 / 2,
        ]
        return omega1, omega2, *maths.solve(mass_matrix, forces)

    def limited(self, state):
        return *state[:2], *(maths.clip(omega, -40, 40) for omega in state[2:])

    def reward(self, state, torque, time):
        return maths.where(time >= 5, -((maths.cos(state[0]) + maths.cos(state[1]) - 2) ** 2), 0)

    def observe(self, state, time):
        angles = *maths.cos_sin(state[0]), *maths.cos_sin(state[1])
        return *angles, 0.1 * state[2], 0.1 * state[3], maths.minimum(time / 5, 1)


def benchmark_user_task():
    print_header("A user's pendulum with `maths.solve`", "M steps/s")
    swim_envs.register("ManipulatorPendulum-v0", ManipulatorPendulum, 800)
    env_ids = "ManipulatorPendulum-v0", PENDULUM
    for dtype in ("float64", "float32"):
        calls = [make_evaluate_call(x, agents.MLP(16), 16_384, dtype=dtype) for x in env_ids]
        rate, builtin_rate = (16_384 * 800e-6 / x for x in measure_seconds(*calls, round_count=5))
        print_row(f"`evaluate`, {dtype}", rate, "built-in", builtin_rate, min_ratio=0.5)
    for count in (1, 4096):
        actions = np.random.default_rng(0).uniform(-1, 1, (10, count, 2))
        calls = [make_vector_step_loop(gym.make_vec(x, count), actions) for x in env_ids]
        rate, builtin_rate = (count * 100e-6 / x for x in measure_seconds(*calls))
        print_row(f"`gym.make_vec`, {count}", rate, "built-in", builtin_rate, min_ratio=0.5)

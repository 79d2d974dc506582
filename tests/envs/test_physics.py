"""The dynamics, compared with independent references and with conservation laws."""

import json

import gymnasium as gym
import numpy as np
import pytest
import references
from helpers import DATA, IDS, N_LINK_SWIMMER, PENDULUM, SWIMMER

from swim_envs import Model

UNIT_PENDULUM = {
    "masses": [1.0, 1.0],
    "lengths": [1.0, 1.0],
    "centers": [0.5, 0.5],
    "inertias": [1 / 12, 1 / 12],
    "gravity": 9.81,
    "damping": [0.0, 0.0],
}


def simulate_steps(env, state, action, step_count=1):
    """Return the state after `step_count` steps from `state` with a constant `action`."""
    env.reset(options={"state": state})
    for _ in range(step_count):
        env.step(action)
    return env.unwrapped.state


@pytest.mark.parametrize(("seed", "links"), list(enumerate([3] * 12 + [2, 4, 5, 6, 9, 15, 32])))
def test_swimmer_matches_the_newton_euler_reference(seed, links):
    rng = np.random.default_rng(seed)
    physics = {
        "link_mass": rng.uniform(0.2, 3),
        "link_length": rng.uniform(0.3, 2),
        "normal_drag": rng.uniform(0, 20),
        "tangential_drag": rng.uniform(0, 5),
    }
    max_torque = rng.uniform(1, 8)
    env = gym.make(N_LINK_SWIMMER, links=links, max_torque=max_torque, **physics)
    substeps = env.unwrapped.substeps
    for _ in range(5):
        state = rng.uniform(-6, 6, 2 * links + 4)
        action = rng.uniform(-1, 1, links - 1).astype(np.float32)
        # High angular velocities exceed the small-angle range of the angle-addition update.
        state[-links:] *= rng.choice([1, 10 if links < 7 else 3])
        torque, expected = action.astype(float) * max_torque, state

        def compute_derivative(state, torque=torque):
            return references.compute_swimmer_derivative(state, torque, **physics)

        for _ in range(substeps):
            expected = references.integrate_rk4(compute_derivative, expected, 0.01 / substeps)
        np.testing.assert_allclose(simulate_steps(env, state, action), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("seed", range(20))
def test_pendulum_matches_mujoco(seed):
    rng = np.random.default_rng(seed)
    ranges = {"masses": (0.3, 3), "lengths": (0.4, 2), "centers": (0.1, 0.6)}
    ranges |= {"inertias": (0.02, 0.5), "damping": (0, 1)}
    physics = {name: rng.uniform(*bounds, 2).tolist() for name, bounds in ranges.items()}
    physics["gravity"] = float(rng.uniform(0, 15))
    max_torque = rng.uniform(0, 15, 2)
    env = gym.make(PENDULUM, max_torque=max_torque, **physics)
    substeps = env.unwrapped.substeps
    model, data = references.make_mujoco_pendulum(**physics, timestep=0.01 / substeps)
    for _ in range(10):
        state, action = rng.uniform(-10, 10, 4), rng.uniform(-1, 1, 2).astype(np.float32)
        expected = references.simulate_mujoco(model, data, state, action * max_torque, substeps)
        np.testing.assert_allclose(simulate_steps(env, state, action), expected, rtol=0, atol=1e-10)


def test_default_pendulum_is_two_unit_rods():
    model, data = references.make_mujoco_pendulum(**UNIT_PENDULUM, timestep=0.01)
    state = np.array([0.3, -1.1, 2.0, -4.0])
    expected = references.simulate_mujoco(model, data, state, [5, -10], 1)
    np.testing.assert_allclose(
        simulate_steps(gym.make(PENDULUM), state, [0.5, -1]), expected, atol=1e-10
    )


def test_swimmer_matches_the_log_of_couloms_simulator():
    model = Model(SWIMMER, normal_drag=10, tangential_drag=0)
    state = (0, 0, -1.35003, 1.5708, -1.79156, -0.0453422, 0, -1.4868, 0, 1.4868)
    accelerations = model.rates(state, (2.5, 2.5))[5:]
    np.testing.assert_allclose(accelerations, (0.284343, 0, -0.36866, 0, 0.36866), atol=1e-4)


@pytest.mark.parametrize("env_id", IDS)
def test_convergence_is_of_fourth_order(env_id):
    env = gym.make(env_id)
    state = np.random.default_rng(1).uniform(-3, 3, len(env.unwrapped.state))
    action = np.resize([0.5, -0.25], env.action_space.shape)
    final_states = [
        simulate_steps(gym.make(env_id, substeps=n), state, action, 20) for n in (2, 4, 64)
    ]
    coarse_error, fine_error = (
        np.linalg.norm(final_state - final_states[-1]) for final_state in final_states[:2]
    )
    assert np.log2(coarse_error / fine_error) == pytest.approx(4, abs=0.3)


def record_energies(env, state, compute_energy):
    """Return the energy at each of 500 unactuated steps from `state`."""
    env.reset(options={"state": state})
    values = [compute_energy(state)]
    for _ in range(500):
        env.step([0, 0])
        values.append(compute_energy(env.unwrapped.state))
    return np.array(values)


def test_swimmer_conserves_energy_without_drag_and_dissipates_it_with_drag():
    state = np.random.default_rng(2).uniform(-3, 3, 10)
    frictionless = gym.make(SWIMMER, normal_drag=0, tangential_drag=0)
    energies = record_energies(frictionless, state, references.compute_swimmer_energy)
    np.testing.assert_allclose(energies, energies[0], rtol=1e-9)
    assert (
        np.diff(record_energies(gym.make(SWIMMER), state, references.compute_swimmer_energy)) < 0
    ).all()


def test_pendulum_conserves_energy_without_damping_and_dissipates_it_with_damping():
    model, data = references.make_mujoco_pendulum(**UNIT_PENDULUM, timestep=0.01)
    state = np.array([1.0, 0.5, 0.0, 1.0])

    def compute_energy(state):
        return references.compute_mujoco_energy(model, data, state)

    energies = record_energies(gym.make(PENDULUM, substeps=20), state, compute_energy)
    np.testing.assert_allclose(energies, energies[0], atol=1e-6)
    assert (
        np.diff(record_energies(gym.make(PENDULUM, damping=0.5), state, compute_energy)) < 0
    ).all()


@pytest.mark.parametrize(
    "env_kwargs",
    [{}, {"lengths": 0.1}, {"masses": (0.05, 5)}, {"lengths": (2, 0.1)}, {"gravity": 90}],
)
def test_automatic_substeps_keep_unactuated_motion_below_the_speed_limit(env_kwargs):
    envs = gym.make_vec(PENDULUM, 64, **env_kwargs)
    initial_states = np.random.default_rng(0).uniform(-0.5, 0.5, (64, 4)) * [1, 1, 0, 0]
    envs.reset(options={"state": initial_states})
    for _ in range(400):
        envs.step(np.zeros((64, 2)))
        assert np.abs(envs.state[:, 2:]).max() < 40 * envs.task.substeps


@pytest.mark.parametrize("env_id", IDS)
def test_v0_matches_its_golden_trajectory(env_id):
    """Each step starts from the stored state, so that rounding errors are not amplified."""
    golden = json.loads((DATA / "golden" / f"{env_id}.json").read_text())
    env = gym.make(env_id)
    for step in golden:
        env.reset(options={"state": step["state"], "time": step["time"]})
        observation, reward, *_ = env.step(step["action"])
        np.testing.assert_allclose(env.unwrapped.state, step["next_state"], rtol=0, atol=1e-10)
        np.testing.assert_allclose(observation, step["observation"], rtol=1e-6, atol=1e-9)
        assert reward == pytest.approx(step["reward"], abs=1e-10)


def test_n_link_swimmer_with_three_links_matches_the_three_link_swimmer():
    envs = [gym.make(SWIMMER, reset_noise=1), gym.make(N_LINK_SWIMMER, links=3, reset_noise=1)]
    np.testing.assert_equal(*(env.reset(seed=0) for env in envs))
    np.testing.assert_equal(*(env.step([0.3, -1]) for env in envs))


def test_coulomb_friction_saturates_and_has_a_continuous_derivative():
    with_friction, frictionless = Model(PENDULUM, friction=(0.3, 0.2)), Model(PENDULUM)
    state = [1.0, 2.0, 0.5, -3.0]
    np.testing.assert_allclose(
        with_friction.rates(state, [0, 0]), frictionless.rates(state, [-0.3, 0.2])
    )
    angular_velocities = np.linspace(-0.3, 0.3, 601)
    states = np.column_stack([np.zeros((601, 3)), angular_velocities])
    friction_effect = (with_friction.rates(states, [0, 0]) - frictionless.rates(states, [0, 0]))[
        :, 3
    ]
    assert friction_effect[300] == 0 and (np.diff(friction_effect) < 1e-12).all()
    assert np.abs(np.diff(friction_effect, 2)).max() < 1e-3 * np.ptp(friction_effect)


def test_substeps_do_not_change_the_speed_limit():
    for env_kwargs, limit in [({}, 40), ({"substeps": 5}, 40), ({"max_speed": 90}, 90)]:
        env = gym.make(PENDULUM, gravity=0, **env_kwargs)
        env.reset()
        angular_velocities = [(env.step([-1, 1]), env.unwrapped.state[2:])[1] for _ in range(1500)]
        assert np.abs(angular_velocities).max() == limit == env.unwrapped.max_speed
    assert gym.make(PENDULUM, lengths=0.1, substeps=1).unwrapped.max_speed > 40

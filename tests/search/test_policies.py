"""Each policy, compared with a direct NumPy implementation of its definition."""

from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from helpers import PENDULUM, SWIMMER
from hypothesis import given
from hypothesis import strategies as st

import agents
from agents.policies import EnvInterface

INTERFACE = EnvInterface.from_env(gym.make(PENDULUM, observation="angles"))


@pytest.mark.parametrize("env_kwargs", [{}, {"frame_skip": 3, "max_torque": 2.0}])
def test_cpg_matches_wiesners_equations(env_kwargs):
    parameters = np.array([1, -2, 3, -4, 0.5, 0.9, -1, 2, 0.7, -1.2])
    controller = agents.Controller.from_parameters(SWIMMER, agents.CPG(kp=3), parameters)
    env = gym.make(SWIMMER, **env_kwargs)
    observation, _ = env.reset()
    controller.reset(env)
    w, omega = parameters[:4].reshape(2, 2), parameters[[5, 4]]
    phi, target_amplitude = parameters[6:].reshape(2, 2)
    psi = np.array([[3.7089, 5.8108], [4.4158, 3.3912]])
    a, r = np.array([2.2955, 2.2906]), np.zeros(2)
    for _ in range(300):
        dphi = 2 * np.pi * omega + (w * r * np.sin(phi - phi[:, np.newaxis] - psi)).sum(axis=1)
        dr = a * (target_amplitude - r)
        target_velocity = dr * np.sin(phi) + r * np.cos(phi) * dphi
        torque = 3 * (r * np.sin(phi) - observation[2:4]) + 0.3 * (
            target_velocity - observation[7:9]
        )
        action = controller(observation)
        expected = np.clip(torque / env_kwargs.get("max_torque", 5), -1, 1)
        np.testing.assert_allclose(action, expected, atol=1e-6)
        phi, r = phi + env.unwrapped.dt * dphi, r + env.unwrapped.dt * dr
        observation = env.step(action)[0]


def test_cpg_has_wiesners_bounds_and_rejects_other_tasks():
    space = agents.parameter_space(SWIMMER, agents.CPG())
    np.testing.assert_array_equal(space.high, [10] * 4 + [np.pi] * 4 + [10] * 2)
    np.testing.assert_array_equal(space.low, -space.high)
    with pytest.raises(ValueError, match="RecurrentNet"):
        agents.parameter_space(PENDULUM, agents.CPG())


def compute_actions(net, weights, observations):
    controller = agents.Controller(net, weights, INTERFACE)
    return np.array([controller(observation) for observation in observations])


@pytest.mark.parametrize(("hidden", "bias", "size"), [(0, True, 14), (3, True, 50), (1, False, 21)])
def test_dense_recurrent_net_matches_a_matrix_with_one_row_per_destination(hidden, bias, size):
    rng = np.random.default_rng(0)
    weights, observations = rng.normal(size=size), rng.normal(size=(20, 4))
    nodes, expected = np.zeros(2 + hidden), []
    for observation in observations:
        sums = weights.reshape(2 + hidden, -1) @ np.concatenate([observation, [1] * bias, nodes])
        nodes = sums / (1 + np.abs(sums))
        expected.append(nodes[:2])
    actual = compute_actions(agents.RecurrentNet(hidden, bias), weights, observations)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@given(st.lists(st.booleans(), max_size=25), st.integers(0, 2**32))
def test_mutations_append_valid_edges_and_zero_weights_preserve_the_actions(node_mutations, seed):
    rng, net = np.random.default_rng(seed), agents.RecurrentNet()
    weights, observations = rng.normal(size=14), rng.normal(size=(5, 4))
    for is_node_mutation in node_mutations:
        mutated = (
            net.add_random_node(INTERFACE, rng)
            if is_node_mutation
            else net.add_random_edge(INTERFACE, rng)
        )
        old, new = (n.get_edges(INTERFACE).tolist() for n in (net, mutated))
        node_count = 7 + net.hidden
        assert new[: len(old)] == old and len(set(map(tuple, new))) == len(new)
        if is_node_mutation:
            (source, into), (out_of, destination) = new[len(old) :]
            assert source < node_count == into == out_of and 5 <= destination < node_count
        else:
            assert len(new) == min(len(old) + 1, node_count * (node_count - 5))
        padded = np.append(weights, np.zeros(len(new) - len(old)))
        np.testing.assert_array_equal(
            compute_actions(mutated, padded, observations),
            compute_actions(net, weights, observations),
        )
        net, weights = mutated, rng.normal(size=len(new))


def test_add_random_edge_samples_uniformly():
    rng = np.random.default_rng(0)
    net = agents.RecurrentNet().add_random_node(INTERFACE, rng)
    new_edges = [net.add_random_edge(INTERFACE, rng).edges[-1] for _ in range(1600)]
    counts = np.unique(new_edges, axis=0, return_counts=True)[1]
    assert len(counts) == 24 - 16 and counts.min() > 150


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (gym.spaces.Box(np.float32([0, -8]), np.float32([4, 0])), [3, -6]),
        (gym.spaces.Box(-np.inf, np.inf, (2, 1)), [[0.5], [-0.5]]),
        (gym.spaces.Box(0, 11, (2,), np.int64), [8, 3]),
        (gym.spaces.Discrete(2, start=5), 5),
    ],
)
def test_outputs_are_decoded_into_the_action_space(space, expected):
    interface = EnvInterface(gym.spaces.Box(-1, 1, (1,)), space)
    controller = agents.Controller(agents.RecurrentNet(), [0, 1, 0, 0, 0, -1, 0, 0], interface)
    action = controller([0.0])
    assert action in space
    np.testing.assert_array_equal(action, expected)


@pytest.mark.parametrize("hidden", [(), (7,), (4, 9)])
def test_mlp_matches_affine_layers_with_relu(hidden):
    interface = EnvInterface(gym.spaces.Box(-1, 1, (3,)), gym.spaces.Box(-2, 2, (5,), float))
    rng, sizes = np.random.default_rng(0), [3, *hidden, 5]
    layers = [rng.normal(0, 0.5, (fan_out, fan_in + 1)) for fan_in, fan_out in pairwise(sizes)]
    controller = agents.Controller(agents.MLP(hidden), np.concatenate(layers, axis=None), interface)
    for observation in rng.normal(size=(5, 3)):
        values = observation
        for layer in layers:
            outputs = layer @ np.append(values, 1)
            values = np.maximum(outputs, 0)
        np.testing.assert_allclose(controller(observation), 2 * np.clip(outputs, -1, 1))


def test_cpg_with_four_joints_matches_a_chain_of_coupled_oscillators():
    joint_count, rng = 4, np.random.default_rng(0)
    is_coupled = np.abs(np.subtract.outer(*[np.arange(joint_count)] * 2)) <= 1
    weights = is_coupled * rng.normal(size=is_coupled.shape)
    omega, phase, target_amplitude = rng.normal(size=(3, joint_count))
    bias = (
        np.diag([3.7089, 3.3912] * 2)
        + 5.8108 * np.eye(joint_count, k=1)
        + 4.4158 * np.eye(joint_count, k=-1)
    )
    parameters = np.concatenate([weights[is_coupled], omega[::-1], phase, target_amplitude])
    amplitude = np.zeros(joint_count)
    cpg = agents.Controller.from_parameters(
        "SwimmerNLink-v0", agents.CPG(), parameters, env_kwargs={"links": 5}
    )
    for observation in rng.normal(size=(30, 13)):
        coupling_terms = weights * amplitude * np.sin(phase - phase[:, np.newaxis] - bias)
        phase_rate = 2 * np.pi * omega + coupling_terms.sum(axis=1)
        amplitude_rate = [2.2955, 2.2906] * 2 * (target_amplitude - amplitude)
        target_velocity = amplitude_rate * np.sin(phase) + amplitude * phase_rate * np.cos(phase)
        angle_error = amplitude * np.sin(phase) - observation[2:6]
        torque = 2 * angle_error + 0.3 * (target_velocity - observation[9:])
        np.testing.assert_allclose(cpg(observation), np.clip(torque / 5, -1, 1), atol=1e-6)
        phase, amplitude = phase + 0.01 * phase_rate, amplitude + 0.01 * amplitude_rate

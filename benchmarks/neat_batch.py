"""Evaluates a NEAT generation in one vector environment, with compiled recurrent networks.

With neat-python's interpreted networks, a fair episode budget would take hours.
"""

import math

import gymnasium as gym
import numba
import numpy as np

ACTIVATIONS = ["tanh_activation", "sigmoid_activation", "relu_activation"]
NODE_DTYPE = [(name, int) for name in ("network", "column", "activation", "edge_count")]
NODE_DTYPE += [("bias", float), ("response", float)]
EDGE_DTYPE = [("source", int), ("weight", float)]


def evaluate_networks(env_id, networks):
    """Return the return of one episode for each `neat.nn.RecurrentNetwork` in `networks`."""
    nodes, edges = [], []
    for network_index, network in enumerate(networks):
        keys = [*network.input_nodes, *network.output_nodes, *network.values[0]]
        columns = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        for key, activation, _, bias, response, inputs in network.node_evals:
            activation_index = ACTIVATIONS.index(activation.__name__)
            node = network_index, columns[key], activation_index, len(inputs), bias, response
            nodes.append(node)
            edges += [(columns[source], weight) for source, weight in inputs]
    nodes, edges = np.array(nodes, NODE_DTYPE), np.array(edges, EDGE_DTYPE)

    envs = gym.make_vec(env_id, len(networks))
    observations, _ = envs.reset()
    input_count, output_count = len(networks[0].input_nodes), len(networks[0].output_nodes)
    max_node_count = max(len(network.values[0]) for network in networks)
    values = np.zeros((len(networks), input_count + output_count + max_node_count))
    returns = np.zeros(len(networks))
    for _ in range(gym.spec(env_id).max_episode_steps):
        values[:, :input_count] = observations
        _activate_nodes(nodes, edges, values.copy(), values)
        observations, rewards, *_ = envs.step(values[:, input_count : input_count + output_count])
        returns += rewards
    return returns


@numba.njit
def _activate_nodes(nodes, edges, previous_values, values):
    """Compute every node's entry of `values` (networks, columns) from `previous_values`."""
    edge_offset = 0
    for node in nodes:
        row, weighted_sum = values[node.network], 0.0
        for edge in edges[edge_offset : edge_offset + node.edge_count]:
            weighted_sum += previous_values[node.network, edge.source] * edge.weight
        edge_offset += node.edge_count
        z = node.bias + node.response * weighted_sum
        if node.activation == 0:
            row[node.column] = math.tanh(max(-60.0, min(60.0, 2.5 * z)))
        elif node.activation == 1:
            row[node.column] = 1.0 / (1.0 + math.exp(-max(-60.0, min(60.0, 5.0 * z))))
        else:
            row[node.column] = min(max(z, 0.0), 1e30)  # A cycle of ReLUs can grow without bound.

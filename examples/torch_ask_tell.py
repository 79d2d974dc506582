"""Train a PyTorch policy by CMA-ES, with the ask/tell interface and a custom rollout loop.

python examples/torch_ask_tell.py
"""

import gymnasium as gym
import numpy as np
import torch
from torch.func import functional_call, vmap

import agents

POPULATION_SIZE, HORIZON = 64, 100

network = torch.nn.Sequential(torch.nn.Linear(9, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
shapes = {name: weight.shape for name, weight in network.named_parameters()}
sizes = [shape.numel() for shape in shapes.values()]

space = gym.spaces.Box(-np.inf, np.inf, (sum(sizes),), np.float32)
method = agents.CMAES(sigma=0.5, population=POPULATION_SIZE, restarts=False)
optimizer = method.optimizer(space, seed=0)

# Each candidate controls one sub-environment, and `vmap` evaluates all networks in one call.
envs = gym.make_vec("Swimmer3Link-v0", POPULATION_SIZE, frame_skip=10, max_episode_steps=HORIZON)
compute_actions = vmap(lambda weights, observation: functional_call(network, weights, observation))

for generation in range(40):
    flat_weights = torch.from_numpy(optimizer.ask()).split(sizes, dim=1)
    weights = {
        name: tensor.view(-1, *shapes[name])
        for name, tensor in zip(shapes, flat_weights, strict=True)
    }
    observations, _ = envs.reset(seed=generation)
    returns = np.zeros(envs.num_envs)
    for _ in range(HORIZON):
        actions = compute_actions(weights, torch.from_numpy(observations))
        observations, rewards, *_ = envs.step(actions.numpy())
        returns += rewards
    optimizer.tell(returns)

parameters, best_return = optimizer.best
torch.nn.utils.vector_to_parameters(torch.from_numpy(parameters), network.parameters())
torch.save(network.state_dict(), "swimmer.pt")
print(f"Best return: {best_return:.2f}")

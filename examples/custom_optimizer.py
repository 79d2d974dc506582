"""Implement a custom optimizer, the cross-entropy method, with `agents.evaluate`.

python examples/custom_optimizer.py
"""

import numpy as np

import agents

POPULATION_SIZE, ELITE_COUNT, GENERATION_COUNT = 1024, 32, 40

env_id, policy = "Swimmer3Link-v0", agents.CPG()
space = agents.parameter_space(env_id, policy)
rng = np.random.default_rng(0)

mean, std = (space.low + space.high) / 2, (space.high - space.low) / 4
for _ in range(GENERATION_COUNT):
    samples = rng.normal(mean, std, (POPULATION_SIZE, len(mean)))
    candidates = np.clip(samples, space.low, space.high)
    returns = agents.evaluate(env_id, policy, candidates)
    elites = candidates[np.argsort(-returns)[:ELITE_COUNT]]
    mean, std = elites.mean(axis=0), elites.std(axis=0)

agents.Controller.from_parameters(env_id, policy, elites[0]).save("gait.json")
print(f"Best return: {returns.max():.2f}. To view the gait, run: swim watch gait.json")

"""The episodes and time that `CMATWEANN()` and neat-python need to reach the reward threshold."""

import contextlib
import itertools
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import neat
import neat_batch
import numpy as np
from timing import PENDULUM, print_header, print_row

import agents
from agents.policies.normalization import ObservationNormalizer
from agents.training.estimates import run_sequential_test

SEEDS = range(5)
# A NEAT run stops at its budget and is charged only the episodes used so far, which favors NEAT.
NEAT_BUDGETS = {
    "CartPole-v1": 6000,
    "Acrobot-v1": 6000,
    "MountainCarContinuous-v0": 6000,
    PENDULUM: 150_000,
}


class StopEvolution(Exception):
    """Ends `neat.Population.run` from inside the fitness function."""


def run_cma_tweann(env_id, seed):
    """Return the episode count, the seconds, and whether held-out episodes reach the threshold."""
    target, policy = gym.spec(env_id).reward_threshold, agents.RecurrentNet()
    start_time = time.perf_counter()
    run = agents.search(env_id, policy, agents.CMATWEANN(), 300_000, seed, target=target, workers=1)
    seconds = time.perf_counter() - start_time
    # The baseline makes no separate estimate after its sequential test, so that is not counted.
    episode_count = run.episodes - len(run.confirmation_seeds) * (run.stopped == "target")
    return episode_count, seconds, run.best.returns(episodes=100, workers=1).mean() >= target


def run_neat(env_id, seed):
    """Return the same values as `run_cma_tweann`, for NEAT.

    As in `agents.search`, each generation uses common random numbers, and its best genome must pass
    a sequential test against the target.
    """
    env, target = gym.make(env_id), gym.spec(env_id).reward_threshold
    is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
    is_deterministic = env_id == PENDULUM
    config = load_neat_config(env.observation_space.shape[0], gym.spaces.flatdim(env.action_space))
    first_seeds = itertools.count(10**6 * (seed + 1), 1000)
    episode_count, best_genome = 0, None

    # As in `agents.search`, the running statistics of earlier generations normalize observations.
    normalizer, observations = ObservationNormalizer(env.observation_space), []

    def allocate_seeds(count):
        first_seed = next(first_seeds)
        return range(first_seed, first_seed + count)

    def evaluate_genome(genome, seeds):
        nonlocal episode_count
        episode_count += len(seeds)
        network = neat.nn.RecurrentNetwork.create(genome, config)
        returns = []
        for episode_seed in seeds:
            observation, episode_return, is_done = env.reset(seed=episode_seed)[0], 0.0, False
            network.reset()
            while not is_done:
                observations.append(observation)
                outputs = network.activate(normalizer.normalize_inputs(observation).tolist())
                action = outputs.index(max(outputs)) if is_discrete else np.nan_to_num(outputs)
                observation, reward, terminated, truncated, _ = env.step(action)
                episode_return, is_done = episode_return + reward, terminated or truncated
            returns.append(episode_return)
        return np.array(returns)

    def update_normalizer():
        if count := len(observations):
            mean, variance = np.mean(observations, axis=0), np.var(observations, axis=0)
            normalizer.update_statistics(np.hstack([count, mean, count * variance]))
            observations.clear()

    def has_reached_target(genome):
        return genome.fitness >= target and (
            is_deterministic
            or run_sequential_test(genome, target, np.inf, evaluate_genome, allocate_seeds, 300, 1)[
                1
            ]
        )

    def evaluate_generation(genomes, config):
        nonlocal best_genome, episode_count
        genomes, common_seeds = [genome for _, genome in genomes], allocate_seeds(1)
        if is_deterministic:
            networks = [neat.nn.RecurrentNetwork.create(genome, config) for genome in genomes]
            returns = neat_batch.evaluate_networks(env_id, networks)
            episode_count += len(networks)
        else:
            returns = [evaluate_genome(genome, common_seeds)[0] for genome in genomes]
        for genome, episode_return in zip(genomes, returns, strict=True):
            genome.fitness = float(episode_return)
        best_genome = max(genomes, key=lambda genome: genome.fitness)
        if has_reached_target(best_genome):
            raise StopEvolution
        update_normalizer()
        if episode_count >= NEAT_BUDGETS[env_id]:
            raise StopEvolution

    start_time = time.perf_counter()
    if not is_deterministic:  # `agents.search` also begins with a probe of two episodes.
        first_genome = next(iter(neat.Population(config, seed=seed).population.values()))
        evaluate_genome(first_genome, allocate_seeds(2))
        update_normalizer()
    with contextlib.suppress(StopEvolution):
        neat.Population(config, seed=seed).run(evaluate_generation, 10**6)
    training_episode_count, seconds = episode_count, time.perf_counter() - start_time
    held_out_returns = evaluate_genome(best_genome, range(100))
    # The compiled network must reproduce neat-python's own.
    assert not is_deterministic or held_out_returns[0] == best_genome.fitness
    return training_episode_count, seconds, held_out_returns.mean() >= target


def load_neat_config(input_count, output_count):
    template = Path(__file__).with_name("neat.ini").read_text()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "neat.ini"
        path.write_text(template.format(input_count=input_count, output_count=output_count))
        return neat.Config(
            neat.DefaultGenome,
            neat.DefaultReproduction,
            neat.DefaultSpeciesSet,
            neat.DefaultStagnation,
            str(path),
        )


def compare_with_neat(env_ids=NEAT_BUDGETS):
    note = (
        "Means over 5 seeds, including confirmation episodes, with the same stopping rule for both "
        "methods. A run is solved if it reaches the threshold on 100 held-out seeds. NEAT uses the "
        "settings of its Gymnasium example, with recurrent networks and the observation "
        "normalization of `agents`. An unfinished NEAT run is charged only the episodes that it "
        "used. On the pendulum, NEAT's networks are compiled and batched."
    )
    print_header("`CMATWEANN()` against neat-python", "cost", note)
    for env_id in env_ids:
        run_cma_tweann(env_id, 10)  # Warm-up, which includes compilation.
        (*costs, solved_fraction), (*neat_costs, neat_solved_fraction) = (
            np.mean([run_method(env_id, seed) for seed in SEEDS], axis=0)
            for run_method in (run_cma_tweann, run_neat)
        )
        for unit, cost, neat_cost in zip(("episodes", "seconds"), costs, neat_costs, strict=True):
            case = f"{env_id}, {unit} ({solved_fraction:.0%} solved)"
            baseline_name = f"NEAT ({neat_solved_fraction:.0%} solved)"
            print_row(case, cost, baseline_name, neat_cost, max_ratio=0.5)

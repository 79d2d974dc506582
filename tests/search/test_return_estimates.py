"""The returns that a search reports, compared with means that are known in closed form."""

import functools
import random
import warnings

import gymnasium as gym
import numpy as np
import pytest
from helpers import OneStepEnv

import agents

NET, TWEANN = agents.RecurrentNet(), agents.CMATWEANN()
MODULE_RNG = np.random.default_rng(0)


def compute_base_reward(action):
    return -float(np.sum((action - 0.25) ** 2))


class NoisyEnv(OneStepEnv):
    """Adds `sample_noise(rng)` to the reward. `rng_source(env, seed)` gives a getter of `rng`."""

    def __init__(self, rng_source, sample_noise):
        super().__init__(
            lambda action, env: compute_base_reward(action) + sample_noise(env.get_rng())
        )
        self.rng_source = rng_source

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.get_rng = self.rng_source(self, seed)
        return result


def use_env_rng(env, seed):
    return lambda: env.np_random


def use_closure_rng(env, seed):
    container = {"generators": [np.random.default_rng(seed)]}
    return lambda: container["generators"][0]


def use_module_rng(env, seed):
    return lambda: MODULE_RNG


def use_stdlib_rng(env, seed):
    return lambda: np.random.default_rng(random.Random(seed).getrandbits(32))


RNG_SOURCES = [use_env_rng, use_closure_rng, use_module_rng, use_stdlib_rng]
# Each noise distribution, and its mean over the episodes that do not fail.
NOISE_DISTRIBUTIONS = [
    (lambda rng: rng.normal(0, 3), 0.0),
    (lambda rng: 10.0 * (rng.random() < 0.05), 0.5),
    (lambda rng: -30.0 * (rng.random() < 0.07), -2.1),
    (lambda rng: np.nan if rng.random() < 0.03 else rng.normal(), 0.0),
    (lambda rng: rng.exponential(), 1.0),
]


@pytest.mark.filterwarnings("ignore")
def test_estimates_and_target_decisions_are_calibrated_over_200_runs():
    outlier_count = false_acceptance_count = acceptance_count = 0
    for seed in range(200):
        rng_source, (sample_noise, noise_mean) = (
            RNG_SOURCES[seed % 4],
            NOISE_DISTRIBUTIONS[seed % 5],
        )
        target = noise_mean + [0.3, -1.5, 0.05][seed % 3]  # Only the second is reachable.
        run = agents.search(
            functools.partial(NoisyEnv, rng_source, sample_noise),
            NET,
            TWEANN,
            1000,
            seed,
            target=target,
            workers=1,
        )
        true_mean = noise_mean + compute_base_reward(run.best(np.ones(1)))
        outlier_count += abs(run.best_return - true_mean) > 3 * (run.standard_error or 0) + 1e-9
        acceptance_count += run.stopped == "target"
        false_acceptance_count += run.stopped == "target" and true_mean < target
        assert run.confirmations[:, 1].sum() <= 150
    print(outlier_count, false_acceptance_count, acceptance_count)
    assert outlier_count <= 10 and false_acceptance_count <= 4 and acceptance_count > 20


@pytest.mark.parametrize(("budget", "max_replay_count"), [(100, 6), (1000, 9), (10_000, 11)])
def test_a_deterministic_environment_uses_few_episodes_for_replays(budget, max_replay_count):
    def compute_reward(action, env):  # Draws a random number that has no effect.
        return compute_base_reward(action) + 0 * env.np_random.random()

    run = agents.search(lambda: OneStepEnv(compute_reward), NET, TWEANN, budget, workers=1)
    assert run.episodes == budget <= len(run.returns) + max_replay_count
    assert not run.confirmation_seeds and run.best_return == run.returns.max()


def test_failed_episodes_are_counted_and_cause_a_warning():
    with pytest.warns(UserWarning, match=r"fails in \d+ of \d+ held-out"):
        run = agents.search(
            lambda: NoisyEnv(
                use_closure_rng, lambda rng: np.nan if rng.random() < 0.1 else rng.normal(0, 5)
            ),
            NET,
            TWEANN,
            3000,
        )
    assert run.failed_confirmations > 0 and abs(run.best_return) < 3 < np.nanmax(run.returns)


@pytest.mark.parametrize(
    ("rng_source", "warning_count"), [(use_module_rng, 1), (use_closure_rng, 0)]
)
def test_an_environment_that_ignores_its_seed_gets_one_warning(rng_source, warning_count):
    with warnings.catch_warnings(record=True, action="always") as caught:
        agents.search(lambda: NoisyEnv(rng_source, NOISE_DISTRIBUTIONS[0][0]), NET, TWEANN, 500)
    assert ["ignores the seed" in str(warning.message) for warning in caught] == [
        True
    ] * warning_count


def test_a_target_requires_100_held_out_episodes_and_may_be_the_maximum_return():
    for target in (475, 500):
        run = agents.search("CartPole-v1", budget=5000, target=target, workers=1)
        assert run.stopped == "target" and len(run.confirmation_seeds) >= 100


def test_stochasticity_that_affects_only_observations_is_detected():
    def make_env():  # Every episode of an untrained policy has the same return.
        return gym.make("MountainCar-v0", max_episode_steps=5)

    assert agents.search(make_env, NET, TWEANN, 60).confirmation_seeds

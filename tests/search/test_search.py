"""Searches on built-in tasks, on Gymnasium's environments and on unusual ones."""

import os
import threading
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import PENDULUM, SWIMMER, OneStepEnv, compute_reference_return
from scipy import stats

import agents
from agents.rollouts import gym_backend, open_backend
from agents.training.config import SearchConfig
from agents.training.search_state import SearchState

NET, TWEANN = agents.RecurrentNet(), agents.CMATWEANN()


def test_cma_es_learns_to_swim_in_500_episodes():
    runs = [agents.search(SWIMMER, agents.CPG(), agents.CMAES(), 500, seed) for seed in range(30)]
    assert np.mean([run.best_return for run in runs]) >= 7.6
    assert compute_reference_return(runs[0].best) == runs[0].best_return == runs[0].returns.max()


@pytest.mark.parametrize("observation", ["cos_sin", "angles"])
def test_cma_tweann_swings_the_pendulum_up(observation):
    env_kwargs = {"observation": observation}
    run = agents.search(PENDULUM, NET, TWEANN, 1_000_000, target=-1, env_kwargs=env_kwargs)
    assert compute_reference_return(run.best) == run.best_return > -1
    assert run.episodes == len(run.returns)  # No confirmation episodes were needed.


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Acrobot-v1", "MountainCarContinuous-v0"])
def test_the_defaults_solve_classic_control(env_id):
    target = gym.spec(env_id).reward_threshold
    run = agents.search(env_id, NET, TWEANN, 5000, target=target, workers=1)
    assert run.stopped == "target"
    assert run.best.returns(episodes=100, workers=1).mean() >= target


def test_the_result_is_independent_of_the_thread_count():
    method = agents.CMATWEANN(population=200, add_node=0.5)
    serial, parallel = (agents.search(PENDULUM, NET, method, 2000, workers=n) for n in (1, 3))
    np.testing.assert_array_equal(serial.returns, parallel.returns)
    assert serial.best.to_json() == parallel.best.to_json()


class SeedRecorder(gym.Wrapper):
    """Appends the seed of each reset to `seeds`."""

    def __init__(self, env, seeds):
        super().__init__(env)
        self.seeds = seeds

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)


def test_generations_use_common_random_numbers_and_the_estimate_uses_held_out_seeds():
    seeds, method = [], agents.CMAES(population=5)

    def make_env():
        return SeedRecorder(gym.make("Pendulum-v1", max_episode_steps=5), seeds)

    run = agents.search(make_env, NET, method, 400, episodes=2)
    del seeds[:3]  # These episodes detected the stochasticity.
    assert seeds[:10] == seeds[:2] * 5 and seeds[10:20] == seeds[10:12] * 5
    assert len(set(seeds[:20])) == 4
    held_out_seeds = run.confirmation_seeds
    assert len(held_out_seeds) >= 10 and all(seeds.count(seed) == 1 for seed in held_out_seeds)
    assert (
        run.best.returns(make_env, episodes=len(held_out_seeds), seed=held_out_seeds.start).mean()
        == run.best_return
    )


def test_a_stateful_wrapper_causes_a_warning_and_runs_in_one_process(monkeypatch):
    monkeypatch.setattr(gym_backend, "_MIN_POOL_START_SECONDS", -1)
    monkeypatch.setattr(gym_backend, "_MIN_PARALLEL_BATCH_SECONDS", -1)

    def make_env():
        return gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1", max_episode_steps=5))

    with pytest.warns(UserWarning, match="NormalizeObservation"):
        serial, parallel = (agents.search(make_env, NET, TWEANN, 40, workers=n) for n in (1, 2))
    np.testing.assert_array_equal(serial.returns, parallel.returns)


def test_an_unversioned_id_keeps_the_env_kwargs_of_the_controller():
    run = agents.search(SWIMMER, agents.CPG(), agents.PSO(), 5, env_kwargs={"link_mass": 2})
    assert run.best.returns("Swimmer3Link")[0] == run.best_return


def test_evaluate_applies_wrappers():
    controller = agents.Controller.pretrained("swimmer")

    def make_doubled_reward_env():
        return gym.wrappers.TransformReward(gym.make(SWIMMER), lambda reward: 2 * reward)

    assert (
        agents.evaluate(make_doubled_reward_env, controller.policy, controller.parameters)
        == 2 * controller.score
    )


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=1),
        spaces.Box(0, 255, (2, 2), np.uint8),
        spaces.Box(-np.inf, np.inf, (), np.float64),
        spaces.MultiDiscrete([2, 3], start=[1, 0]),
        spaces.Dict([("z", spaces.MultiBinary(2)), ("a", spaces.Tuple([spaces.Discrete(2)]))]),
        spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
        spaces.Text(3, charset="cab"),
    ],
    ids=lambda space: type(space).__name__,
)
def test_any_flattenable_observation_space_is_searched_and_saved(space):
    space.seed(0)
    sample = space.sample()

    def make_env():
        return gym.wrappers.TransformObservation(OneStepEnv(), lambda _: sample, space)

    run = agents.search(make_env, NET, TWEANN, 30)
    run.best.save("net.json")
    loaded = agents.Controller.load("net.json")
    assert loaded.interface.observation_space == space and loaded.env_id is None
    assert OneStepEnv().reward(loaded(sample), None) == run.best_return


def test_unsupported_spaces_are_rejected():
    def make_env(observation_space, action_space):
        env = OneStepEnv()
        env.observation_space, env.action_space = observation_space, action_space
        return env

    box = spaces.Box(0, 1)
    with pytest.raises(ValueError, match="cannot flatten"):
        agents.parameter_space(lambda: make_env(spaces.Sequence(box), box), NET)
    with pytest.raises(ValueError, match="cannot flatten"):
        agents.parameter_space(lambda: make_env(spaces.Dict(order=gym.Space()), box), NET)
    with pytest.raises(ValueError, match="must be a Box, Discrete"):
        agents.parameter_space(lambda: make_env(box, spaces.Tuple([box])), NET)


class NonTerminatingEnv(OneStepEnv):
    """Never terminates, and gives a reward of 1 per step."""

    def step(self, action):
        return np.ones(1, np.float32), 1.0, False, False, {}


def test_an_environment_without_a_time_limit_does_not_hang():
    with pytest.warns(UserWarning, match="max_episode_steps"):
        assert agents.search(NonTerminatingEnv, NET, TWEANN, 2).best_return == 10_000
    env_kwargs = {"max_episode_steps": 20_000}
    assert (
        agents.search(NonTerminatingEnv, NET, TWEANN, 1, env_kwargs=env_kwargs).best_return
        == 20_000
    )


def collect_process_ids(delay_seconds, env=None):
    """Return the ids of the processes that run 40 episodes, each of which returns its own."""

    def compute_reward(action, env):
        time.sleep(delay_seconds)
        return os.getpid()

    return set(
        agents.evaluate(
            env or (lambda: OneStepEnv(compute_reward)), NET, np.zeros((40, 8)), workers=2
        )
    )


def test_only_slow_environments_run_in_worker_processes():
    assert collect_process_ids(0) == {os.getpid()}
    assert len(collect_process_ids(0.1)) > 1


def test_worker_processes_give_the_same_run(monkeypatch):
    expected = agents.search("CartPole-v1", NET, TWEANN, 60, workers=1)
    monkeypatch.setattr(gym_backend, "_MIN_POOL_START_SECONDS", -1)
    monkeypatch.setattr(gym_backend, "_MIN_PARALLEL_BATCH_SECONDS", -1)
    run = agents.search("CartPole-v1", NET, TWEANN, 60, workers=2)
    np.testing.assert_array_equal(run.returns, expected.returns)
    assert run.best.to_json() == expected.best.to_json()

    lock = threading.Lock()  # A lock cannot be pickled, so the episodes run in this process.
    assert collect_process_ids(0, lambda: OneStepEnv(lambda *_: lock and os.getpid())) == {
        os.getpid()
    }


def test_the_pretrained_swimmer_reproduces_its_stored_return():
    controller = agents.Controller.pretrained("swimmer")
    assert compute_reference_return(controller) == controller.score >= 8.3


def test_the_pretrained_pendulum_balances_for_a_minute_on_held_out_seeds():
    controller = agents.Controller.pretrained("pendulum")
    assert compute_reference_return(controller) > -1
    returns = controller.returns(
        env_kwargs={"reset_noise": 0.1, "max_episode_steps": 6000}, episodes=1000
    )
    assert (returns > -1).mean() >= 0.99


def test_a_warm_start_never_ends_worse():
    controller = agents.Controller.pretrained("swimmer")
    run = agents.search(SWIMMER, controller.policy, agents.CMAES(start=controller.parameters), 50)
    assert run.best_return == run.returns[0] == compute_reference_return(controller)


def test_a_reward_may_be_an_array_of_one_entry_but_not_of_two():
    def make_env_factory(reward):
        return lambda: gym.wrappers.TimeLimit(OneStepEnv(lambda action, env: reward), 1)

    assert agents.search(make_env_factory(np.array([2.5])), NET, TWEANN, 5).best_return == 2.5
    with pytest.raises(ValueError, match="one number"):
        agents.search(make_env_factory(np.ones(2)), NET, TWEANN, 5)


def test_a_stochastic_run_records_candidate_episodes_and_the_standard_error():
    rewards = []

    def compute_reward(action, env):
        rewards.append(float(action.sum() + env.np_random.normal()))
        return rewards[-1]

    def make_env():
        return gym.wrappers.TimeLimit(OneStepEnv(compute_reward), 1)

    agents.search(make_env, NET, TWEANN, 600, episodes=2, workers=1).save("run.npz")
    run = agents.Run.load("run.npz")
    assert len(run.confirmations) > 1
    expected_returns = [np.mean(rewards[end - 2 : end]) for end in run.candidate_episodes()]
    assert run.returns == pytest.approx(expected_returns)
    assert run.standard_error == pytest.approx(stats.sem(rewards[-len(run.confirmation_seeds) :]))


def test_ask_and_tell_must_alternate():
    with open_backend(SWIMMER) as backend:
        config = SearchConfig.from_arguments(backend, agents.CPG(), agents.PSO(), 100, seed=0)
        state = SearchState(backend, config)
        result = backend.run_batch(state.ask())
        with pytest.raises(RuntimeError, match=r"Call tell\(\)"):
            state.ask()
        state.tell(result)
        with pytest.raises(RuntimeError, match=r"Call ask\(\)"):
            state.tell(result)

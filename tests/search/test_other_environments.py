"""Search and evaluation on third-party Gymnasium environments, including edge cases."""

import collections
import os
import signal
import threading
import time
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import SWIMMER, OneStepEnv, compute_reference_return, start_python
from threadpoolctl import threadpool_info

import agents
from agents.rollouts import gym_backend

NET, TWEANN = agents.RecurrentNet(), agents.CMATWEANN()


@pytest.mark.parametrize(
    ("env_id", "budget", "min_return"),
    [("FrozenLake-v1", 10_000, 0.6), ("Pendulum-v1", 5000, -213)],
)
def test_default_search_solves_environments_that_random_search_does_not(env_id, budget, min_return):
    def reaches_min_return(*arguments):
        runs = (
            agents.search(env_id, *arguments, budget=budget, seed=seed, workers=1)
            for seed in range(3)
        )
        return any(run.best.returns(episodes=100, workers=1).mean() >= min_return for run in runs)

    assert reaches_min_return()
    if env_id == "Pendulum-v1":
        baseline = agents.search(
            env_id, agents.MLP(), agents.RandomSearch(), budget // 5, workers=1
        )
        assert baseline.best_return < 2 * min_return


@pytest.mark.parametrize("arguments", [(), (NET, TWEANN)])
def test_search_with_badly_scaled_observations_saves_a_self_contained_controller(arguments):
    def make_scaled_env():
        scales, space = np.array([1e3, 1e-4, 100, 1]), spaces.Box(-np.inf, np.inf, (4,), float)
        return gym.wrappers.TransformObservation(
            gym.make("CartPole-v1"), lambda x: scales * (x + 50.0), space
        )

    run = agents.search(make_scaled_env, *arguments, budget=3000, target=475, workers=1, out="run")
    assert run.stopped == "target" and run.episodes < 1000
    loaded, env = agents.Controller.load("run"), make_scaled_env()
    assert (
        agents.play(loaded, env).total
        == agents.evaluate(make_scaled_env, run.best.policy, run.best.parameters)
        > 400
    )


class EarlyTerminationEnv(gym.Env):
    """The reward is 1 per step. A positive action gives 2 instead, and terminates the episode."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 1 + float(action[0] > 0), bool(action[0] > 0), False, {}


def test_step_cost_changes_the_ranking_but_not_the_reported_returns():
    kwargs = {"env_kwargs": {"max_episode_steps": 10}, "budget": 200}
    method = agents.CMAES(restarts=0)
    baseline, penalized = (
        agents.search(EarlyTerminationEnv, NET, method, step_cost=cost, **kwargs) for cost in (0, 1)
    )
    assert np.median(baseline.returns[-40:]) >= 10 > 2 == np.median(penalized.returns[-40:])
    assert penalized.best_return == penalized.best.returns(EarlyTerminationEnv)[0]


@pytest.mark.parametrize(
    "space", [spaces.MultiDiscrete([[4, 3]], start=[[-1, 0]]), spaces.MultiBinary(2)]
)
def test_search_solves_multi_discrete_and_multi_binary_action_spaces(space):
    def make_env():
        env = OneStepEnv(lambda action, env: float(np.sum(action == [1, 0])) * (action in space))
        env.action_space = space
        return env

    agents.search(make_env, budget=200, out="run")
    assert agents.Controller.load("run").returns(make_env)[0] == 2


def test_actions_reach_the_inner_bounds_and_huge_bounds_count_as_unbounded():
    def get_saturated_action(make_env):
        size = agents.parameter_space(make_env, agents.MLP(())).shape
        controller = agents.Controller.from_parameters(make_env, agents.MLP(()), np.full(size, 9.0))
        return controller(np.ones(make_env().observation_space.shape)).max()

    def make_huge_bounds_env():
        env = OneStepEnv()
        env.action_space = spaces.Box(-1e10, np.finfo(np.float32).max, (2,))
        return env

    assert get_saturated_action(lambda: gym.wrappers.ClipAction(gym.make("Pendulum-v1"))) == 2
    assert get_saturated_action(make_huge_bounds_env) == 1


def test_spaces_that_change_at_the_first_reset_are_rejected():
    class ChangingSpaceEnv(OneStepEnv):
        def reset(self, *, seed=None, options=None):
            self.observation_space = spaces.Box(0, 1, (3,))
            return np.zeros(3), {}

    with pytest.raises(ValueError, match="first reset"):
        agents.search(ChangingSpaceEnv, budget=50)


@pytest.fixture(params=[1, 2])
def workers(request, monkeypatch):
    """The worker count. With more than one, even fast episodes run in worker processes."""
    monkeypatch.setattr(gym_backend, "_MIN_POOL_START_SECONDS", -1)
    monkeypatch.setattr(gym_backend, "_MIN_PARALLEL_BATCH_SECONDS", -1)
    return request.param


def test_error_in_step_fails_one_episode_with_one_warning(workers):
    class UnpicklableError(Exception):
        def __init__(self, first, second):  # Required arguments make unpickling fail.
            super().__init__("the integrator diverged")

    def compute_reward(action, env):
        if action[0] > 0.3:
            raise UnpicklableError(1, 2)
        return float(action[0])

    gym.register(f"Unstable-v{workers}", lambda: OneStepEnv(compute_reward), max_episode_steps=1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        # The workers must receive an id that is registered only in this process.
        run = agents.search(
            lambda: gym.make(f"Unstable-v{workers}"), NET, TWEANN, 300, workers=workers
        )
    assert sum("integrator diverged" in str(warning.message) for warning in caught) == 1
    assert run.episodes == 300 and run.failures > 0 and 0.25 < run.best_return <= 0.3


def test_error_is_raised_if_the_whole_first_generation_fails():
    with pytest.raises(ZeroDivisionError):
        agents.search(lambda: OneStepEnv(lambda *_: 1 / 0), NET, TWEANN, 300)


def test_env_kwargs_accepts_any_mapping_and_rejects_other_types():
    kwargs = collections.ChainMap({"masses": collections.UserList([1, 2])})
    agents.search("DoublePendulumSwingUp-v0", NET, TWEANN, 5, env_kwargs=kwargs, out="run")
    assert agents.Controller.load("run").env_kwargs == {"masses": [1, 2]}
    with pytest.raises(ValueError, match="env_kwargs must be a dictionary"):
        agents.search(SWIMMER, env_kwargs="masses=2")


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_sync_vector_env_returns_match_single_env_returns(mode):
    weights = np.random.default_rng(0).normal(size=(9, 10))
    kwargs = {"episodes": 2, "seed": 4}
    batched = agents.evaluate(
        lambda: gym.make_vec("CartPole-v1", 4, "sync", {"autoreset_mode": mode}),
        agents.MLP(()),
        weights,
        **kwargs,
    )
    np.testing.assert_array_equal(
        batched, agents.evaluate("CartPole-v1", agents.MLP(()), weights, **kwargs)
    )


def test_search_on_a_native_vector_env_is_reproducible():
    first, second = (
        agents.search(lambda: gym.make_vec("CartPole-v1", 64), target=475) for _ in range(2)
    )
    np.testing.assert_array_equal(first.returns, second.returns)
    assert first.stopped == "target" and first.best.returns("CartPole-v1", episodes=30).mean() > 450


def test_final_info_is_equal_on_all_backends():
    parameters = np.random.default_rng(0).uniform(-2, 2, (3, 10))
    kwargs = {"reset_noise": 0.1, "max_episode_steps": 30}
    sources = [
        SWIMMER,
        lambda **k: gym.make(SWIMMER, **k),
        lambda **k: gym.make_vec(SWIMMER, 4, **k),
    ]
    compiled_result, *gym_results = (
        agents.evaluate(env, agents.CPG(), parameters, env_kwargs=kwargs, episodes=2, info=True)
        for env in sources
    )
    assert compiled_result[1]["x_position"].shape == (3, 2)
    for gym_result in gym_results:
        np.testing.assert_equal(gym_result, compiled_result)


def test_callback_receives_each_generation_and_can_stop_the_search():
    reports = []
    run = agents.search(
        SWIMMER,
        agents.CPG(),
        agents.PSO(),
        999,
        callback=lambda progress: reports.append(progress) or len(reports) == 3,
    )
    assert (run.stopped, run.episodes, run.steps) == ("callback", 72, 72_000)
    assert [(p.episodes, p.steps) for p in reports] == [(24 * n, 24_000 * n) for n in (1, 2, 3)]
    np.testing.assert_array_equal(np.concatenate([p.returns for p in reports]), run.returns)
    assert (
        compute_reference_return(reports[1].best)
        == reports[1].best_return
        == run.returns[:48].max()
    )


def test_concurrent_searches_leave_global_state_unchanged():
    before = list(warnings.filters), threadpool_info()
    threads = [
        threading.Thread(
            target=agents.search, args=(SWIMMER, agents.CPG(), agents.CMAES(), 300 * n)
        )
        for n in (1, 3, 2)
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert (list(warnings.filters), threadpool_info()) == before


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX signals")
def test_sigint_interrupts_a_very_long_episode():
    process = start_python("""
        import agents, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        kwargs = {"links": 12, "max_episode_steps": 10**8}  # Takes minutes.
        print(flush=True)
        agents.evaluate("SwimmerNLink-v0", agents.CPG(), [0.1] * 64, env_kwargs=kwargs)
    """)
    process.stdout.readline()
    time.sleep(1.5)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]


def test_action_bounds_and_time_limit_of_a_vector_env_are_detected():
    clip, vector_clip = gym.wrappers.ClipAction, gym.wrappers.vector.ClipAction
    sources = [
        "Pendulum-v1",
        lambda: gym.make_vec("Pendulum-v1", 2, wrappers=[clip]),
        lambda: vector_clip(gym.make_vec("Pendulum-v1", 2)),
    ]
    assert len({agents.evaluate(env, agents.MLP(()), np.full(4, 5)) for env in sources}) == 1
    with pytest.raises(ValueError, match="before cost_start"):
        agents.search(lambda: gym.make_vec("DoublePendulumSwingUp-v0", 4, max_episode_steps=100))


def test_max_episode_steps_extends_the_time_limit_of_a_factory_env():
    controller = agents.Controller.pretrained("swimmer")
    long_episode_kwargs = {"max_episode_steps": 12_000}
    expected = controller.returns(env_kwargs=long_episode_kwargs)
    assert controller.returns(lambda: gym.make(SWIMMER), env_kwargs=long_episode_kwargs) == expected
    assert controller.returns(lambda: gym.make_vec(SWIMMER, 2, **long_episode_kwargs)) == expected

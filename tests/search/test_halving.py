"""Successive halving over starts, and the automatic schedule that is built on it."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import SWIMMER, OneStepEnv, compute_reference_return, downgrade_manifest, register_task

import agents
from agents.rollouts import RolloutBatch, RolloutResult, open_backend
from agents.training.adaptation import TerminationProfile
from agents.training.candidate import Candidate
from agents.training.halving import HalvingSchedule, Round, Rung, Start


def test_each_rung_continues_the_best_results_of_the_previous_one():
    unbounded_policy = SimpleNamespace(make_parameter_space=lambda: Box(-np.inf, np.inf, ()))

    class OneRoundSchedule(HalvingSchedule):
        def _plan_round(self, round_index, previous_result):
            self.previous_result = previous_result
            # The stage is the start's parameter, and its fitness is highest near 10.
            rungs = [
                Rung(count, lambda start: start.parameters, lambda mean: -abs(mean.parameters - 10))
                for count in (4, 2, 1)
            ]
            return None if round_index else Round([Start(None, x) for x in (1, 5, 9, 4)], rungs)

    schedule, mean, trained = OneRoundSchedule(), None, []
    while (parameters := schedule.advance_stage(mean)) is not None:
        trained.append(parameters)
        mean = Candidate(unbounded_policy, 2 * parameters)
    assert trained == [1, 5, 9, 4, 10, 8, 16]
    assert schedule.previous_result.parameters == 32


@pytest.mark.parametrize(
    "env",
    [SWIMMER, lambda: gym.make(SWIMMER), lambda: gym.make_vec(SWIMMER, 2)],
    ids=["compiled", "single", "vector"],
)
@pytest.mark.filterwarnings("error")
def test_a_step_limit_equals_a_shorter_time_limit(env):
    parameters = np.random.default_rng(0).uniform(-1, 1, (3, 10))
    expected = agents.evaluate(
        SWIMMER, agents.CPG(), parameters, env_kwargs={"max_episode_steps": 40}
    )
    with open_backend(env, None) as backend:
        fitted_policy = agents.CPG().fit(backend.interface)
        result = backend.run_batch(RolloutBatch(fitted_policy, parameters, range(1), step_limit=40))
    np.testing.assert_array_equal(result.returns[:, 0], expected)
    assert np.all(result.step_counts == 40)


LENGTHS = np.array([[10.0], [20], [30], [60]])


@pytest.mark.parametrize(
    ("returns", "lengths", "expected"),
    [
        (LENGTHS, LENGTHS, (True, 0.9, False)),
        (2 * LENGTHS + [[9], [-9], [-9], [9]], LENGTHS, (True, 1.8, True)),
        (-LENGTHS, LENGTHS, (True, 0, False)),
        (LENGTHS, 30 * LENGTHS, (False, 0, False)),
        (LENGTHS, 1, (False, 0, False)),
        (LENGTHS * np.nan, LENGTHS, (False, 0, False)),
    ],
    ids=["balancing", "locomotion", "cost", "long", "constant length", "failed"],
)
def test_termination_profile(returns, lengths, expected):
    profile = TerminationProfile.from_results([RolloutResult(returns, lengths)] * 3, 1000)
    assert profile == pytest.approx(expected)


def register_rider():
    """Register a task whose unstable tilt must be balanced, and which also rewards the tilt."""
    return register_task(
        max_episode_steps=400,
        fields={"reset_noise": 0.01},
        start=(0.0,),
        rates=lambda self, state, torque: [20 * state[0] + 15 * torque[0]],
        reward=lambda self, state, torque, time: 1 + 0.5 * state[0],
        terminated=lambda self, state: abs(state[0]) > 1,
    )


@pytest.mark.parametrize("budget", [150, 600, 1500, 3000])
@pytest.mark.parametrize("target", [None, 150, 560])
def test_the_reported_return_comes_from_full_episodes(budget, target):
    run = agents.search(register_rider(), budget=budget, target=target)
    returns = [compute_reference_return(run.best, seed) for seed in run.confirmation_seeds]
    assert run.best_return == pytest.approx(np.mean(returns), rel=1e-12)
    assert run.episodes <= budget
    assert run.confirmations[:, 1].sum() <= 0.15 * max(budget, 1000)


def test_truncated_returns_do_not_widen_the_standard_error():
    env_id = register_rider()
    for last_episode in (80, 110, 140):  # During the first rung.
        run = agents.search(env_id, budget=3000, callback=lambda x, n=last_episode: x.episodes > n)
        returns = [compute_reference_return(run.best, seed) for seed in run.confirmation_seeds]
        expected = np.std(returns, ddof=1) / np.sqrt(len(returns))
        assert run.standard_error < 2 * expected


def test_early_termination_gets_several_starts_and_resumes_identically():
    env_id = register_rider()
    expected = agents.search(env_id, budget=3000)
    assert all("hidden=()" in choice for choice in expected.choices[:8])  # The pilot, 4, 2 and 1.
    assert "step cost" in expected.choices[1] and "step cost" not in expected.choices[0]
    assert expected.best_return > 480  # Upright gives 400, and the largest steady tilt 550.

    agents.search(env_id, budget=3000, out="run", callback=lambda x: x.episodes > 200)
    resumed = agents.search(env_id, budget=3000, out="run")
    np.testing.assert_array_equal(resumed.returns, expected.returns)
    assert resumed.best_return == expected.best_return


def test_without_early_termination_the_policies_compete_from_the_third_round():
    choices = agents.search(OneStepEnv, budget=20_000, workers=1).choices
    is_linear = ["hidden=()" in choice for choice in choices]
    assert is_linear[:6] == [True, False, True, False, True, False]


def test_an_automatic_search_of_an_earlier_release_opens_but_is_not_extended():
    run = agents.search("CartPole-v1", budget=40, out="run")
    downgrade_manifest("run/search.json")
    assert agents.search("CartPole-v1", budget=40, out="run").best_return == run.best_return
    with pytest.raises(ValueError, match=r"earlier release.*--from run"):
        agents.search("CartPole-v1", budget=80, out="run")


def test_adding_runs_to_an_automatic_study_of_an_earlier_release_warns():
    arguments = "CartPole-v1", {"automatic": (None, None)}, 40
    agents.compare(*arguments, 1, out="study", workers=1)
    downgrade_manifest("study/study.json")
    with pytest.warns(UserWarning, match="earlier release"):
        study = agents.compare(*arguments, 2, out="study", workers=1)
    assert len(study.runs["automatic"]) == 2
    with pytest.warns(UserWarning, match="earlier release"):
        agents.compare(*arguments, 3, out="study", workers=1)

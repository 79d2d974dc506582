"""Overrides, stored results and statistics describe what actually ran."""

import csv
import dataclasses
from pathlib import Path

import numpy as np
import pytest
from helpers import PENDULUM, SWIMMER, OneStepEnv, register_task, snapshot_directory

import agents
from agents.cli import main
from swim_envs.maths import sqrt

SHORT = {"max_episode_steps": 50}


def test_an_explicit_value_replaces_the_stored_range():
    gait = agents.Controller.pretrained("swimmer")
    expected = gait.returns(env_kwargs={"link_mass": 10})[0]
    gait.env_kwargs = {"randomize": {"link_mass": (0.9, 1.1)}}
    assert gait.returns(env_kwargs={"link_mass": 10})[0] == expected
    assert agents.play(gait, env_kwargs={"link_mass": 10}).total == expected


def define_policy(limit):
    class ClippedLinear(agents.Policy):
        def fit(self, interface):
            def act(weights, observation, memory):
                return [weights[0] * observation[2] + weights[1], limit * weights[2]]

            return agents.FittedPolicy(self, interface, act, size=3)

    return ClippedLinear()


def define_method(late_sigma):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class LateChange(agents.Method):
        def generations(self, attempt):
            for sigma in [0.1] * 5 + [late_sigma] * 99:
                yield attempt.clipped(sigma * attempt.rng.random((8, attempt.size)))

    return LateChange()


@pytest.mark.parametrize("budget", [80, 160])
@pytest.mark.parametrize(
    "define_pair",
    [lambda x: (define_policy(x), agents.CMAES()), lambda x: (agents.CPG(), define_method(x))],
)
def test_a_directory_is_reused_for_equal_code_and_rejected_intact_after_an_edit(
    define_pair, budget
):
    def run_search(value, budget):
        return agents.search(SWIMMER, *define_pair(value), budget, env_kwargs=SHORT, out="run")

    def run_study(value, seeds):
        methods = {"label": define_pair(value)}
        return agents.compare(SWIMMER, methods, 80, seeds, env_kwargs=SHORT, out="study", workers=1)

    assert run_search(0.2, 80).best_return == run_search(0.2, 80).best_return
    assert run_study(0.2, 1).seeds != run_study(0.2, 2).seeds
    files = snapshot_directory(".")
    for repeat in (lambda: run_search(0.3, budget), lambda: run_study(0.3, 3)):
        with pytest.raises(ValueError, match="has changed"):
            repeat()
    assert snapshot_directory(".") == files


def test_the_standard_error_ignores_the_variance_of_other_candidates():
    def compute_reward(action, env):  # The noise vanishes at the optimum.
        distance = float(np.sum((action - 0.25) ** 2))
        return -distance + (1e-3 + distance) * env.np_random.normal()

    run = agents.search(lambda: OneStepEnv(compute_reward), budget=4000, workers=1)
    returns = run.best.returns(lambda: OneStepEnv(compute_reward), episodes=2000)
    expected = returns.std() / len(run.confirmation_seeds) ** 0.5
    assert run.standard_error == pytest.approx(expected, rel=0.3)


def test_a_target_does_not_bias_the_best_return():
    env_id = register_task(
        max_episode_steps=1, rates=lambda self, state, torque: (0.0,), fields={"reset_noise": 1.0}
    )
    runs = [agents.search(env_id, budget=2000, seed=seed, target=-0.15) for seed in range(60)]
    returns = [run.best_return for run in runs if run.stopped == "target"]
    assert len(returns) > 30 and abs(np.mean(returns)) < 3 * np.std(returns) / len(returns) ** 0.5


@pytest.mark.filterwarnings("ignore:The best controller fails")
def test_failed_episodes_count_against_success_and_are_shown():
    env_id = register_task(
        reward_threshold=0.5,
        fields={"reset_noise": 1.0},
        reward=lambda self, state, torque, time: 1 + sqrt(state[0]),
    )
    summary = agents.compare(env_id, {"a": (None, agents.CMAES())}, 1000, 2, workers=1).summary()
    assert summary["a"]["success_rate"] == 0 < summary["a"]["failed_episodes"]
    assert "failed" in str(summary)


def test_an_unsolved_search_reports_its_budget_and_finite_progress(capsys):
    best_returns = []
    run = agents.search(
        PENDULUM, budget=2000, callback=lambda x: best_returns.append(x.best_return)
    )
    assert run.stopped == "budget" and np.isfinite(best_returns).all()
    assert main(["train", "pendulum", "--budget", "200"]) == 0
    assert "unsolved" in capsys.readouterr().out


def test_fine_tuning_returns_are_on_the_scale_of_the_best_return():
    run = agents.search(SWIMMER, start=agents.Controller.pretrained("swimmer"), budget=8000)
    assert np.median(run.returns[-500:]) == pytest.approx(run.best.varied_score, rel=0.08)


@pytest.mark.parametrize("failing_generation_count", [1, 30])
def test_episodes_to_target_reflects_when_success_was_first_evaluated(failing_generation_count):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Scripted(agents.Method):
        def generations(self, attempt):
            for center in [-0.9] * failing_generation_count + [0.9] * 999:
                yield center + 0.02 * attempt.rng.standard_normal((16, attempt.size))

    env_id = register_task(
        fields={"reset_noise": 0.01}, reward=lambda self, state, torque, time: torque[0]
    )
    run = agents.search(env_id, agents.MLP(()), Scripted(restarts=False, adapt=False), 4000)
    assert run.episodes_to(5) == run.candidate_episodes()[16 * failing_generation_count]


def test_a_sweep_names_omitted_parameters_and_writes_numbers():
    env_id = register_task(
        reward_threshold=-0.2,
        fields={"wind": 0.0, "payload_weight": 1.0},
        rates=lambda self, state, torque: (self.wind,),
        reward=lambda self, state, torque, time: -abs(self.wind),
    )
    controller = agents.Controller.from_parameters(env_id, agents.MLP(()), [0, 0])
    result = agents.sweep(controller, episodes=2)
    assert "payload_weight" in result.returns and "Omitted wind" in str(result)
    result = agents.sweep(controller, {"wind": [-1.25, -0.01, 0.0, 1.25]}, episodes=2)
    assert str(result).endswith("-0.01 to 0")
    result.save("sweep.csv")
    with Path("sweep.csv").open(newline="") as file:
        assert [float(row["value"]) for row in csv.DictReader(file)] == [-1.25, -0.01, 0, 1.25]


def test_different_sweeps_get_different_directories(capsys):
    for options in ("", " --seed 1", " --episodes 3", " --range action_delay=0:2"):
        assert main(f"eval swimmer --episodes 2 --range link_mass=1:9:3{options}".split()) == 0
    assert len(list(Path("runs").iterdir())) == 4 and "1 to 1" in capsys.readouterr().out
    assert main(["eval", "swimmer", "--range", "link_mass=1"]) != 0


def test_link_count_errors_name_a_remedy_that_works(capsys):
    assert main(["eval", "swimmer", "--env", "SwimmerNLink-v0"]) == 1
    assert "links=3" in capsys.readouterr().err
    assert main(["eval", "swimmer", "--env", "SwimmerNLink-v0", "--set", "links=3"]) == 0
    assert main(["train", "swimmer", "--set", "links=6"]) == 1
    assert "SwimmerNLink-v0" in capsys.readouterr().err
    assert main(["eval", "swimmer", "--set", "link_mass=1e-4"]) == 1
    assert "link_mass=0.0001 (default 1.0)" in capsys.readouterr().err

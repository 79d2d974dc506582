"""Resuming a search from its output directory, after interruption, extension or corruption."""

import os
import random
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import METHODS, PENDULUM, SWIMMER, OneStepEnv, snapshot_directory, start_python
from hypothesis import given
from hypothesis import strategies as st

import agents

NETWORK, TWEANN = agents.RecurrentNet(), agents.CMATWEANN(add_node=0.3, add_edge=0.5)


def assert_runs_equal(run, expected):
    np.testing.assert_array_equal(run.returns, expected.returns)
    assert run.best.to_json() == expected.best.to_json()
    assert (run.episodes, run.restarts) == (expected.episodes, expected.restarts)


def make_interrupting_factory(episode, noise=0.0):
    """Return an environment factory that simulates Ctrl-C in `episode`, or never for None."""
    OneStepEnv.reset_count = 0

    def compute_reward(action, env):
        if OneStepEnv.reset_count == episode:
            raise KeyboardInterrupt
        return OneStepEnv().reward(action, env) + (noise and env.np_random.normal(0, noise))

    return lambda: OneStepEnv(compute_reward)


@pytest.mark.parametrize("method", [TWEANN, *(cls() for cls in METHODS.values())])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_keyboard_interrupt_saves_the_incumbent_and_resuming_repeats_no_work(method, noise):
    expected = agents.search(make_interrupting_factory(None, noise), NETWORK, method, 500)
    with pytest.raises(KeyboardInterrupt):
        agents.search(make_interrupting_factory(300, noise), NETWORK, method, 500, out="run")
    checkpoint = agents.Controller.load("run/controller.json")
    assert noise or expected.returns[:255].max() <= checkpoint.score <= expected.returns[:300].max()

    assert_runs_equal(
        agents.search(make_interrupting_factory(None, noise), NETWORK, method, 500, out="run"),
        expected,
    )
    assert OneStepEnv.reset_count < 240
    assert_runs_equal(
        agents.search(make_interrupting_factory(None, noise), NETWORK, method, 500, out="run"),
        expected,
    )
    assert OneStepEnv.reset_count < 120
    assert_runs_equal(agents.Run.load("run"), expected)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("budgets", [(5, 37, 700), (11, 13, 14, 15, 130, 131, 160)])
def test_extended_budget_matches_a_single_call_unless_the_stored_incumbent_is_better(
    noise, budgets
):
    kwargs, incumbent = {"env_kwargs": {"reset_noise": noise}}, None
    for budget in budgets:
        run = agents.search(PENDULUM, NETWORK, TWEANN, budget, out="run", **kwargs)
        single_call = agents.search(PENDULUM, NETWORK, TWEANN, budget, **kwargs)
        np.testing.assert_array_equal(run.returns, single_call.returns)
        incumbent = (
            max(incumbent, single_call.best, key=lambda best: best.score)
            if incumbent
            else single_call.best
        )
        assert run.best.to_json() == incumbent.to_json() == agents.Controller.load("run").to_json()


def test_search_resumes_identically_after_sigkill():
    call_template = (
        "agents.search('DoublePendulumSwingUp-v0', agents.RecurrentNet(), {}, 40_000, out='{}')"
    )
    method = "agents.CMATWEANN(add_node=0.1, add_edge=0.2)"
    process = start_python(f"import agents; {call_template.format(method, 'killed')}")
    journal = Path("killed/journal.bin")
    while process.poll() is None and not (journal.exists() and journal.stat().st_size > 30_000):
        time.sleep(0.002)
    process.kill()
    process.communicate()
    assert not Path("killed/run.npz").exists()
    agents.Controller.load("killed/controller.json")
    for out in ("killed", "uninterrupted"):
        run = eval(call_template.format(method, out))
    assert (
        run.sizes[run.sizes[:, 0] < 3000, 1].max() > 0 < run.sizes[run.sizes[:, 0] > 9000, 1].max()
    )
    assert (
        Path("killed/controller.json").read_bytes()
        == Path("uninterrupted/controller.json").read_bytes()
    )


def test_full_disk_corrupts_no_file(monkeypatch):
    agents.search(OneStepEnv, NETWORK, TWEANN, 200, out="run")
    before = snapshot_directory("run")

    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", raise_disk_full)
        agents.search(OneStepEnv, NETWORK, TWEANN, 400, out="run")
    journal = {Path("run/journal.bin"): b""}
    assert snapshot_directory("run") | journal == before | journal
    resumed = agents.search(OneStepEnv, NETWORK, TWEANN, 400, out="run")
    assert_runs_equal(resumed, agents.search(OneStepEnv, NETWORK, TWEANN, 400))


@given(st.floats(0, 1), st.binary(max_size=8), st.booleans())
def test_corrupt_journal_does_not_change_the_result(
    tmp_path_factory, relative_offset, garbage, is_truncated
):
    out = tmp_path_factory.mktemp("run")
    agents.search(OneStepEnv, NETWORK, TWEANN, 60, out=out)
    content = (out / "journal.bin").read_bytes()
    offset = int(relative_offset * len(content))
    (out / "journal.bin").write_bytes(
        content[:offset] + garbage + content[offset + 4 :] * (not is_truncated)
    )
    resumed = agents.search(OneStepEnv, NETWORK, TWEANN, 90, out=out)
    assert_runs_equal(resumed, agents.search(OneStepEnv, NETWORK, TWEANN, 90))


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"method": agents.CMAES(sigma=0.31)},
        {"policy": agents.CPG(kp=1)},
        {"env_kwargs": {"link_mass": 2}},
        {"method": agents.CMAES(restarts=1)},
        {"step_cost": 1},
        {"episodes": 2},
        {"budget": 20},
    ],
)
def test_different_experiment_is_rejected_and_overwrites_nothing(change):
    arguments = {"env": SWIMMER, "policy": agents.CPG(), "method": agents.CMAES(), "budget": 30}
    agents.search(**arguments, out="run")
    before = snapshot_directory("run")
    with pytest.raises(ValueError, match=next(iter(change))):
        agents.search(**arguments | change, out="run")
    assert snapshot_directory("run") == before


def test_unrelated_files_are_not_overwritten():
    Path("controller.json").write_text("unrelated")
    with pytest.raises(ValueError, match="already contains"):
        agents.search(OneStepEnv, NETWORK, TWEANN, 10, out=".")
    assert snapshot_directory(".") == {Path("controller.json"): b"unrelated"}


def test_mismatched_replay_is_rejected_but_a_finished_result_still_loads(monkeypatch):
    finished = agents.search(lambda: OneStepEnv(), NETWORK, TWEANN, 100, out="run")
    before = snapshot_directory("run")
    monkeypatch.setattr(agents.CMATWEANN, "_mutate_topology", lambda *_: 0)
    assert_runs_equal(
        agents.search(lambda: OneStepEnv(), NETWORK, TWEANN, 100, out="run"), finished
    )
    Path("run/run.npz").unlink()
    del before[Path("run/run.npz")]
    with pytest.raises(ValueError, match=r"no longer matches.*--from run"):
        agents.search(lambda: OneStepEnv(), NETWORK, TWEANN, 100, out="run")
    assert snapshot_directory("run") == before


def make_scaled_reward_factory(factor, noise):
    def compute_reward(action, env):
        return factor * OneStepEnv().reward(action, env) + (
            noise and env.np_random.normal(0, noise)
        )

    return lambda: OneStepEnv(compute_reward)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("is_finished", [True, False])
def test_modified_environment_does_not_reuse_the_stored_result(noise, is_finished):
    agents.search(make_scaled_reward_factory(1, noise), NETWORK, TWEANN, 100, out="run")
    if not is_finished:
        Path("run/run.npz").unlink()
    before = snapshot_directory("run")
    for budget in (100, 200):
        with pytest.raises(ValueError, match="has changed"):
            agents.search(make_scaled_reward_factory(2, noise), NETWORK, TWEANN, budget, out="run")
    assert snapshot_directory("run") == before


def test_modified_environment_adds_no_runs_to_a_study():
    kwargs = {"methods": {"a": (NETWORK, TWEANN)}, "budget": 20, "out": "study", "workers": 1}
    agents.compare(make_scaled_reward_factory(1, 0), seeds=1, **kwargs)
    with pytest.raises(ValueError, match="has changed"):
        agents.compare(make_scaled_reward_factory(2, 0), seeds=2, **kwargs)
    assert len(agents.compare(make_scaled_reward_factory(1, 0), seeds=2, **kwargs).runs["a"]) == 2


@pytest.mark.parametrize(
    "random_reward", [lambda *_: random.random(), lambda _, env: env.np_random.random()]
)
@pytest.mark.filterwarnings("ignore:.*ignores the seed")
def test_stochastic_environment_is_not_reported_as_modified(random_reward):
    for budget in (1, 1, 50, 50, 100):
        assert (
            agents.search(
                lambda: OneStepEnv(random_reward), NETWORK, TWEANN, budget, out="run"
            ).episodes
            > 0
        )


@pytest.mark.parametrize(
    "other_factory",
    [
        lambda: gym.make("CartPole-v1", max_episode_steps=499),
        lambda: gym.make("CartPole-v1", sutton_barto_reward=True),
        lambda: gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 1),
    ],
)
def test_factories_are_distinguished_by_the_environments_they_create(other_factory):
    agents.search(lambda: gym.make("CartPole-v1"), NETWORK, TWEANN, 5, out="run")
    with pytest.raises(ValueError, match="whose factory"):
        agents.search(other_factory, NETWORK, TWEANN, 5, out="run")


def test_failure_before_any_result_leaves_the_directory_empty():
    kwargs = {"env": "Pendulum-v1", "budget": 2, "out": "out", "env_kwargs": {"g": "9,81"}}
    with pytest.raises(TypeError):
        agents.search(policy=NETWORK, method=TWEANN, **kwargs)
    with pytest.raises(ValueError, match="runs failed"):
        agents.compare(methods={"a": (NETWORK, TWEANN)}, seeds=1, workers=1, **kwargs)
    assert snapshot_directory("out") == {}


def test_unserializable_env_kwargs_are_rejected_before_any_episode():
    OneStepEnv.reset_count = 0
    with pytest.raises(ValueError, match="JSON"):
        agents.search(OneStepEnv, NETWORK, TWEANN, 10, env_kwargs={"reward": max}, out="run")
    assert OneStepEnv.reset_count == 0 and not Path("run").exists()


def test_directory_lock_excludes_a_second_process_and_is_released_on_kill():
    process = start_python("""
        import time, agents
        block_search = lambda progress: print(flush=True) or time.sleep(60)
        arguments = "Swimmer3Link-v0", agents.CPG(), agents.PSO(), 99
        agents.search(*arguments, out="run", callback=block_search)
    """)
    process.stdout.readline()
    arguments = SWIMMER, agents.CPG(), agents.PSO(), 99
    with pytest.raises(ValueError, match="in use"):
        agents.search(*arguments, out="run")
    process.kill()
    process.communicate()
    Path("run/.controller.123.part.json").write_text("a temporary file")
    assert_runs_equal(agents.search(*arguments, out="run"), agents.search(*arguments))
    assert not list(Path("run").glob(".*"))


@pytest.mark.parametrize("episode", [10, 150, 290, 500, 900, 1500])
def test_interrupted_extension_never_stores_a_worse_controller(episode):
    finished = agents.search(make_interrupting_factory(None, 1.0), NETWORK, TWEANN, 600, out="run")
    with pytest.raises(KeyboardInterrupt):
        agents.search(make_interrupting_factory(episode, 1.0), NETWORK, TWEANN, 5000, out="run")
    assert agents.Controller.load("run").score >= finished.best_return


@pytest.mark.parametrize("noise", [0, 0.001])
def test_finished_search_resumes_with_a_higher_target(noise):
    arguments = make_interrupting_factory(None, noise), NETWORK, TWEANN, 5000
    low_target_run = agents.search(*arguments, target=-0.1, out="run")
    assert_runs_equal(agents.search(*arguments, target=-0.2, out="run"), low_target_run)
    high_target_run = agents.search(*arguments, target=-0.001, out="run")
    assert_runs_equal(high_target_run, agents.search(*arguments, target=-0.001))
    assert (
        low_target_run.stopped == high_target_run.stopped == "target"
        and high_target_run.episodes > low_target_run.episodes
    )


@pytest.mark.parametrize("noise", [0, 0.1])
def test_search_stopped_by_its_callback_resumes(noise):
    arguments = make_interrupting_factory(None, noise), NETWORK, TWEANN, 600
    for episodes in (300, 100):
        run = agents.search(
            *arguments,
            out="run",
            callback=lambda progress, limit=episodes: progress.episodes > limit,
        )
        assert run.stopped == "callback" and agents.Run.load("run").episodes > 300
    np.testing.assert_array_equal(
        agents.search(*arguments, out="run").returns, agents.search(*arguments).returns
    )


def test_search_with_domain_randomization_resumes_identically():
    def interrupt_search(progress):
        if progress.episodes > 3000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        agents.search(SWIMMER, budget=5000, out="run", callback=interrupt_search)
    assert agents.Controller.load("run").returns()[0] > 1
    assert_runs_equal(
        agents.search(SWIMMER, budget=5000, out="run"), agents.search(SWIMMER, budget=5000)
    )


@pytest.mark.parametrize("name", ["controller.json", "run.npz"])
def test_corrupt_result_file_is_rebuilt(name):
    finished = agents.search(OneStepEnv, NETWORK, TWEANN, 100, out="run")
    Path("run", name).write_bytes(b"{ garbage")
    assert_runs_equal(agents.search(OneStepEnv, NETWORK, TWEANN, 100, out="run"), finished)
    assert agents.Controller.load("run").score == agents.Run.load("run").best_return


def test_permission_error_in_a_checkpoint_does_not_end_the_search(monkeypatch):
    original_replace, pending_errors = Path.replace, [PermissionError("a reader has it open")]

    def replace_or_fail_once(temporary_path, path):
        if path.name == "controller.json" and pending_errors:
            raise pending_errors.pop()
        return original_replace(temporary_path, path)

    monkeypatch.setattr(Path, "replace", replace_or_fail_once)
    run = agents.search(OneStepEnv, NETWORK, TWEANN, 100, out="run")
    assert not pending_errors and agents.Controller.load("run").score == run.best_return

"""Searches with unusual budgets, spaces, callbacks, threads and parent processes."""

import contextlib
import threading

import gymnasium as gym
import numpy as np
import pytest
from helpers import METHODS, PENDULUM, SWIMMER, run_python, start_python
from threadpoolctl import threadpool_info, threadpool_limits

import agents


def test_a_daemonic_process_searches_and_compares_in_process():
    code = """
        import multiprocessing, agents, helpers
        from agents.rollouts import gym_backend
        gym_backend._MIN_POOL_START_SECONDS = gym_backend._MIN_PARALLEL_BATCH_SECONDS = 0
        def run():
            print(agents.search(helpers.OneStepEnv, budget=100, workers=2).episodes)
            print(agents.compare(helpers.SWIMMER, {"a": (None, None)}, 9, 2, workers=2).seeds)
        process = multiprocessing.get_context("fork").Process(target=run, daemon=True)
        process.start(), process.join()
    """
    assert run_python(code) == "100\n{'a': [0, 1]}\n"


def test_a_worker_whose_parent_has_already_exited_exits():
    worker = start_python("""
        import time
        from agents.parallel.processes import _exit_with_parent
        _exit_with_parent(parent_pid=-1)
        time.sleep(60)
    """)
    worker.communicate(timeout=50)
    assert worker.returncode == 1


@pytest.mark.parametrize("episodes", [None, 2, 3])
def test_every_small_budget_with_a_warm_start_gives_a_run_or_a_value_error(episodes):
    start, budgets = agents.Controller.pretrained("swimmer"), []
    for budget in range(1, 45):
        with contextlib.suppress(ValueError):
            assert (
                agents.search(SWIMMER, None, None, budget, start=start, episodes=episodes).episodes
                <= budget
            )
            budgets.append(budget)
    assert budgets == list(range(budgets[0], 45)) and budgets[0] < 10


def test_stop_iteration_in_a_callback_stops_the_search():
    assert agents.search(SWIMMER, callback=lambda _: next(iter(()))).stopped == "callback"


@pytest.mark.parametrize("exact", [False, True])
def test_a_large_policy_gets_the_separable_method(exact):
    run = agents.search(PENDULUM, agents.MLP((64, 64)), budget=60, exact=exact)
    assert run.choices[0].startswith("SepCMAES")


def test_overlapping_searches_restore_the_blas_limit_only_after_the_last():
    def get_limits():
        return {entry["num_threads"] for entry in threadpool_info() if "numpy" in entry["filepath"]}

    has_started, may_finish, limits_during_search = threading.Event(), threading.Event(), []

    def wait_for_first_search(progress):
        has_started.set()
        may_finish.wait()
        limits_during_search.append(get_limits())
        return True

    second = threading.Thread(target=lambda: agents.search(SWIMMER, callback=wait_for_first_search))
    with threadpool_limits(2, "blas"):
        agents.search(SWIMMER, callback=lambda _: second.start() or has_started.wait())
        may_finish.set()
        second.join()
        assert limits_during_search == [{1}] and get_limits() == {2}


@pytest.mark.parametrize("method_class", METHODS.values())
def test_points_have_the_shape_of_a_matrix_space(method_class):
    space = gym.spaces.Box(-np.arange(6.0).reshape(2, 3) - 1, 1, dtype=float)
    optimizer = method_class().optimizer(space)
    optimizer.tell((points := optimizer.ask()).sum(axis=(1, 2)))
    assert all(point in space for point in [*points, optimizer.best[0]])
    assert optimizer.mean is None or optimizer.mean in space

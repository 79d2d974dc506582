"""Compiled code, threads and processes, each tested in a new interpreter."""

import multiprocessing
import sys
from pathlib import Path

import pytest
from helpers import run_python


def test_compiling_writes_no_file_and_does_not_import_numba():
    code = """
        import sys, gymnasium as gym, agents
        print(agents.Controller.pretrained("swimmer").returns()[0] > 8, "numba" in sys.modules)
    """
    assert run_python(code, NUMBA_DISABLE_JIT=1, HOME=Path.cwd()) == "True False\n"
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_child_processes_work_after_a_threaded_rollout(method):
    code = f"""
        import functools, multiprocessing, gymnasium as gym, numpy as np, agents
        gaits = np.random.default_rng(0).uniform(-1, 1, (256, 10))
        run_gaits = functools.partial(agents.evaluate, "Swimmer3Link-v0", agents.CPG(), workers=2)
        expected = run_gaits(gaits)
        with multiprocessing.get_context("{method}").Pool(1) as pool:
            assert (pool.apply(run_gaits, (gaits,)) == expected).all()
        envs = gym.make_vec("Swimmer3Link-v0", 1, "async", {{"context": "{method}"}})
        envs.reset(seed=0)
        print(envs.step(np.ones((1, 2)))[1][0] < 0)
        envs.close()
    """
    assert run_python(code) == "True\n"


def test_threads_that_share_a_pool_get_their_own_returns():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import agents, numpy as np
        gaits = np.random.default_rng(0).uniform(-1, 1, (64, 10))
        def run_gaits(offset, workers=8):
            kwargs = {"env_kwargs": {"max_episode_steps": 300}, "workers": workers}
            return agents.evaluate("Swimmer3Link-v0", agents.CPG(), gaits[offset % 50 :], **kwargs)
        expected = run_gaits(0, workers=1)
        results = enumerate(ThreadPoolExecutor(4).map(run_gaits, range(400)))
        print(all((returns == expected[offset % 50 :]).all() for offset, returns in results))
    """
    assert run_python(code) == "True\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_an_interrupted_batch_does_not_corrupt_the_next_one():
    code = """
        import signal, agents, numpy as np
        gaits = np.random.default_rng(0).uniform(-1, 1, (100_000, 10))
        run_gaits = lambda rows: agents.evaluate("Swimmer3Link-v0", agents.CPG(), rows, workers=3)
        expected = run_gaits(gaits[:512])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in (0.02, 0.05, 0.08):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                run_gaits(gaits)
            except KeyboardInterrupt:
                print((run_gaits(gaits[:512]) == expected).all())
    """
    assert run_python(code) == "True\n" * 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_gets_its_own_thread_pool():
    code = """
        import os, threading, agents, numpy as np
        gaits = np.zeros((256, 10))
        run_gaits = lambda: agents.evaluate("Swimmer3Link-v0", agents.CPG(), gaits, workers=2)
        run_gaits()
        if not os.fork():
            run_gaits()
            os._exit(threading.active_count())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(code) == "2\n"

"""Size limits reject a request before it allocates memory."""

import sys

import pytest
from helpers import run_python


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced only on Linux")
def test_oversized_requests_are_rejected_within_a_2_gb_memory_limit():
    code = """
        import json, pathlib, resource
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
        import agents, gymnasium as gym, numpy as np, pytest
        from agents import CMAES, CPG, PSO, Controller, RecurrentNet, evaluate, search
        from helpers import DATA, PENDULUM, SWIMMER

        with open("huge.json", "wb") as file:
            file.truncate(2**33)
        data = json.loads((DATA / "v1" / "gait.json").read_text())
        data["observation_space"] = {"type": "MultiBinary", "n": 10**11}
        pathlib.Path("wide.json").write_text(json.dumps(data))
        gait = np.zeros(10)
        requests = {
            "num_envs": lambda: gym.make_vec(SWIMMER, 10**9),
            "frame_skip": lambda: gym.make(SWIMMER, frame_skip=10**9),
            "hidden": lambda: RecurrentNet(10**6),
            "population": lambda: PSO(population=10**9),
            "one generation": lambda: search(PENDULUM, RecurrentNet(400), PSO(population=10**5), 9),
            "4,000 parameters": lambda: search(PENDULUM, RecurrentNet(400), CMAES(), 9),
            "budget": lambda: search(SWIMMER, CPG(), PSO(), 10**15),
            "max_episode_steps": lambda: evaluate(
                SWIMMER, CPG(), gait, env_kwargs={"max_episode_steps": 10**12}
            ),
            "x substeps": lambda: evaluate(
                SWIMMER, CPG(), gait, env_kwargs={"frame_skip": 10**4, "substeps": 99}
            ),
            "per batch": lambda: evaluate(SWIMMER, CPG(), np.zeros((1000, 10)), episodes=10**6),
            "32 MB": lambda: Controller.load("huge.json"),
            "size of an observation": lambda: Controller.load("wide.json"),
        }
        for expected_message, request in requests.items():
            with pytest.raises(ValueError, match=expected_message):
                request()
        print("all rejected")
    """
    assert run_python(code, OPENBLAS_NUM_THREADS=1) == "all rejected\n"

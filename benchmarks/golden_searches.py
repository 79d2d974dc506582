"""Checks that a refactoring changes no search result, journal or generated kernel.

    python benchmarks/golden_searches.py before.json     # on the earlier commit: records
    python benchmarks/golden_searches.py before.json     # on the later commit: compares

CMA-ES results depend on the BLAS library and the processor, so both runs need the same machine.
The script uses only the public API, and so runs against any release from 0.2.0 on.
"""

import hashlib
import json
import re
import sys
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import llvmlite.binding
import numpy as np

import agents
import swim_envs

SWIMMER, PENDULUM = "Swimmer3Link-v0", "DoublePendulumSwingUp-v0"
RUN_ARRAYS = ("returns", "confirmations", "costs", "bests", "sizes", "varied_returns")
RUN_FIELDS = ("episodes", "steps", "stopped", "restarts", "confirmation_seeds", "standard_error")


class QuadraticBandit(gym.Env):
    """One step, whose reward is quadratic in the action, plus Gaussian noise."""

    def __init__(self, noise_std=0.0):
        self.noise_std = noise_std
        self.observation_space = gym.spaces.Box(-1, 1, (1,))
        self.action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        noise = self.noise_std and self.np_random.normal(0, self.noise_std)
        return np.ones(1, np.float32), noise - float(np.sum((action - 0.25) ** 2)), True, False, {}


def compute_checksum(data):
    return hashlib.sha256(data).hexdigest()[:12]


def describe_run(run):
    arrays = {name: getattr(run, name) for name in RUN_ARRAYS} | {"best": run.best.parameters}
    return {
        "best_return": repr(run.best_return),
        **{name: repr(getattr(run, name)) for name in RUN_FIELDS},
        **{name: compute_checksum(array.tobytes()) for name, array in arrays.items()},
    }


def list_searches():
    """Return the arguments of `agents.search` by case name."""
    cpg, net = agents.CPG(), agents.RecurrentNet()
    methods = "CMAES", "SepCMAES", "PSO", "NelderMead", "RandomSearch"
    noisy = {"env": QuadraticBandit, "env_kwargs": {"noise_std": 0.1}}
    cases = {
        name: {"env": SWIMMER, "policy": cpg, "method": getattr(agents, name)(), "budget": 400}
        for name in methods
    }
    return cases | {
        "CMATWEANN": {"env": PENDULUM, "method": agents.CMATWEANN(add_node=0.2), "budget": 1500},
        "robust swimmer": {"env": SWIMMER, "budget": 6000},
        "robust pendulum": {"env": PENDULUM, "budget": 6000},
        "robust with a method": {
            "env": SWIMMER,
            "method": agents.PSO(),
            "exact": False,
            "budget": 1500,
        },
        "robust with a target": {"env": SWIMMER, "budget": 8000, "target": 4.0},
        "start": {"env": SWIMMER, "start": agents.Controller.pretrained("swimmer"), "budget": 3000},
        "automatic, deterministic": {"env": QuadraticBandit, "budget": 2500},
        "automatic, stochastic": {**noisy, "budget": 2500},
        "automatic, CartPole": {"env": "CartPole-v1", "budget": 150},
        "vector environment": {"env": lambda: gym.make_vec("CartPole-v1", 16), "budget": 300},
        "target, deterministic": {"env": QuadraticBandit, "policy": net, "target": -1e-3},
        "target, stochastic": {**noisy, "method": agents.CMAES(), "target": -0.1, "budget": 3000},
        "callback": {**noisy, "callback": lambda progress: progress.episodes > 300},
    }


def run_searches():
    results = {}
    for name, arguments in list_searches().items():
        with tempfile.TemporaryDirectory() as directory:
            results[name] = describe_run(agents.search(**arguments, out=directory, workers=1))
            for file_name in ("journal.bin", "search.json", "controller.json"):
                results[name][file_name] = compute_checksum(Path(directory, file_name).read_bytes())
    pairs = {"cma": (agents.CPG(), agents.CMAES()), "simplex": (agents.CPG(), agents.NelderMead())}
    for label, runs in agents.compare(SWIMMER, pairs, 100, 9, workers=1).runs.items():
        results |= {f"compare {label} {seed}": describe_run(run) for seed, run in enumerate(runs)}
    return results


def compile_other_kernels():
    """Compile the kernels of the environments and of `Model`, which no search uses."""
    noisy = {"observation_noise": 0.01, "action_noise": 0.1, "randomize": {"action_delay": (0, 2)}}
    for env_id in (SWIMMER, "SwimmerNLink-v0", PENDULUM):
        gym.make(env_id), gym.make_vec(env_id, 9, frame_skip=2, **noisy)
        model = swim_envs.Model(env_id)
        for function in (model.rates, model.step, model.linearize):
            function(model.start, model.max_torque)


def capture_kernels():
    """Return a set that receives the checksum of each `@kernel` function that LLVM parses."""
    checksums, parse_assembly = set(), llvmlite.binding.parse_assembly

    def parse_and_record(text, *arguments):
        if match := re.search(r"define internal void @kernel.*?\n}\n", text, re.DOTALL):
            checksums.add(compute_checksum(match[0].encode()))
        return parse_assembly(text, *arguments)

    llvmlite.binding.parse_assembly = parse_and_record
    return checksums


def main(path):
    warnings.simplefilter("ignore", UserWarning)
    kernel_checksums = capture_kernels()
    results = run_searches()
    compile_other_kernels()
    results["LLVM IR"] = dict.fromkeys(sorted(kernel_checksums), "generated")
    if not path.exists():
        path.write_text(json.dumps(results, indent=1))
        print(f"Recorded {len(results)} cases and {len(kernel_checksums)} kernels in {path}")
        return 0
    differences = {
        case: keys
        for case, expected in json.loads(path.read_text()).items()
        if (keys := [key for key in expected if results[case].get(key) != expected[key]])
    }
    for case, keys in differences.items():
        print(f"{case}: {', '.join(keys)} differ")
    print(f"{len(results) - len(differences)} of {len(results)} cases are unchanged")
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

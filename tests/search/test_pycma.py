"""`PyCMA` beyond the contract in `test_methods.py`."""

import shutil
import sys
from pathlib import Path

import cma
import gymnasium as gym
import numpy as np
import pytest
from helpers import DATA, SWIMMER

import agents
from agents.cli import main


def create_unbounded_space(size):
    return gym.spaces.Box(-np.inf, np.inf, (size,), float)


def test_samples_equal_those_of_the_cma_package_with_the_same_options():
    options, rng = {"CMA_active": False, "CMA_mu": 3}, np.random.default_rng(5)
    method = agents.PyCMA(sigma=0.3, population=9, options=options)
    optimizer = method.optimizer(create_unbounded_space(4), seed=5)
    options = options | {"popsize": 9, "verbose": -9, "seed": np.nan}
    options["randn"] = lambda *shape: rng.standard_normal(shape)
    reference = cma.CMAEvolutionStrategy(np.zeros(4), 0.3, options)
    for _ in range(20):
        points = reference.ask()
        np.testing.assert_array_equal(optimizer.ask(), points)
        costs = np.array([cma.ff.rosen(point) for point in points])
        reference.tell(points, costs.tolist())
        optimizer.tell(-costs)
    np.testing.assert_array_equal(optimizer.mean, reference.mean)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1, 2, 320])
def test_any_dimension_leaves_output_files_and_the_global_generator_untouched(size, capfd):
    position = np.random.get_state()[2]  # noqa: NPY002
    optimizer = agents.PyCMA().optimizer(gym.spaces.Box(-1, 1, (size,), float))
    for _ in range(30):
        optimizer.tell(-(optimizer.ask() ** 2).sum(axis=1))
    assert np.random.get_state()[2] == position  # noqa: NPY002
    assert capfd.readouterr() == ("", "")
    assert not any(Path().iterdir())


@pytest.mark.parametrize("name", ["seed", "popsize", "bounds", "verb_log", "CMA_activ"])
def test_reserved_or_unknown_option_raises_value_error(name):
    with pytest.raises(ValueError, match=name):
        agents.search(SWIMMER, agents.CPG(), agents.PyCMA(options={name: 1}), 10)


def test_the_command_line_passes_options():
    options = ["--option", 'options={"CMA_mu": 2}', "--budget", "50", "--out", "run"]
    assert main(["train", "swimmer", "--exact", "--method", "pycma", *options]) == 0
    expected = agents.search(SWIMMER, agents.CPG(), agents.PyCMA(options={"CMA_mu": 2}), 50)
    np.testing.assert_array_equal(agents.Run.load("run").returns, expected.returns)


def test_a_version_2_study_is_extended_with_pycma():
    shutil.copytree(DATA / "v2" / "study", "study")
    stored = agents.Study.load("study")
    agents.compare(
        SWIMMER, {"pycma": (agents.CPG(), agents.PyCMA())}, stored.budget, 2, out="study"
    )
    assert list(agents.Study.load("study").summary()) == [*stored.runs, "pycma"]


def test_cuda_after_python_3_14_names_the_required_version(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    with pytest.raises(ValueError, match=r"requires Python 3\.14"):
        agents.evaluate(SWIMMER, agents.CPG(), [0] * 10, device="cuda")

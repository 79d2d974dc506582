"""Output directories of release 0.2.0 keep their default names, and resume."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, SWIMMER

import agents
from agents.cli import arguments, main


def test_unfinished_version_2_search_resumes_from_its_journal():
    shutil.copytree(DATA / "v2" / "unfinished", "run")
    stored_journal = (DATA / "v2" / "unfinished" / "journal.bin").read_bytes()
    search_arguments = SWIMMER, agents.CPG(), agents.PSO(), 400, 3
    resumed = agents.search(*search_arguments, env_kwargs={"reset_noise": 0.1}, out="run")
    expected = agents.search(*search_arguments, env_kwargs={"reset_noise": 0.1})
    np.testing.assert_array_equal(resumed.returns, expected.returns)
    assert resumed.best_return == expected.best_return
    assert Path("run/journal.bin").read_bytes().startswith(stored_journal)


@pytest.mark.parametrize(
    ("command", "expected_name"),
    [
        ("train swimmer", "swimmer"),
        ("train pendulum --exact --seed 3", "pendulum-d12fee"),
        (
            "train swimmer --set link_mass=2 --policy mlp --hidden 4 --method pso "
            "--option population=8",
            "swimmer-a4f8bd",
        ),
        (
            "train CartPole-v1 --episodes 2 --step-cost 0.5 --policy net "
            "--policy-option bias=false",
            "CartPole-v1-e8393b",
        ),
        ("train swimmer --from swimmer", "swimmer-5ecd49"),
        ("compare swimmer --budget 50 --set links=4", "compare-swimmer-cff144"),
        ("compare pendulum", "compare-pendulum"),
    ],
)
def test_default_output_directory_keeps_its_name(command, expected_name, monkeypatch, capsys):
    def abort_with_name(output_directory):
        raise ValueError(output_directory.name)

    monkeypatch.setattr(arguments, "print_resume_hint_on_interrupt", abort_with_name)
    assert main(command.split()) == 1
    assert capsys.readouterr().err == f"error: {expected_name}\n"

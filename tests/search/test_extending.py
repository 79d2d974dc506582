"""User-defined policies and methods."""

import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import SWIMMER, compute_reference_return, run_python

import agents
from agents.cli import main

MODULE_SOURCE = """
from dataclasses import dataclass
import agents
from swim_envs.maths import tanh

@dataclass(frozen=True)
class TanhPolicy(agents.Policy):
    gain: float = 1
    joints: tuple = (2, 3)

    def fit(self, interface):
        def act(parameters, observation, memory):
            a, b = (observation[joint] for joint in self.joints)
            sums = parameters[0] * a + parameters[1] * b, parameters[2] * a + parameters[3] * b
            return [tanh(self.gain * total + 0.1) for total in sums]
        return agents.FittedPolicy(self, interface, act, size=4)

@dataclass(frozen=True, kw_only=True)
class HillClimbing(agents.Method):
    name = "hill-climbing"

    def generations(self, attempt):
        best = attempt.start("center")
        while True:
            points = attempt.clipped(best + 0.3 * attempt.rng.standard_normal((8, attempt.size)))
            best = points[(yield points).argmax()]
"""


@pytest.fixture
def user_module(monkeypatch):
    Path("user_classes.py").write_text(MODULE_SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    sys.modules.pop("user_classes", None)
    return __import__("user_classes")


def test_user_classes_support_search_save_load_and_resume(user_module):
    arguments = SWIMMER, user_module.TanhPolicy(), user_module.HillClimbing()
    agents.search(*arguments, 100, out="run")
    run = agents.search(*arguments, 200, out="run")
    assert run.returns.tolist() == agents.search(*arguments, 200).returns.tolist()
    loaded = agents.Controller.load("run")
    assert (
        loaded.policy == user_module.TanhPolicy()
        and compute_reference_return(loaded) == run.best_return > 1
    )

    code = """
        import sys, agents, pytest
        with pytest.raises(ValueError, match="import its module"):
            agents.Controller.load("run")
        assert "user_classes" not in sys.modules
        import user_classes
        print(agents.Controller.load("run").returns()[0])
    """
    assert float(run_python(code)) == run.best_return


def test_kernel_is_not_reused_for_different_policy_fields(user_module):
    weights = np.array([-1, 2, -2, -1.0])
    baseline_return, scaled_return = (
        agents.evaluate(SWIMMER, user_module.TanhPolicy(gain), weights) for gain in (1, 1.9)
    )
    expected = agents.evaluate(SWIMMER, user_module.TanhPolicy(), 1.9 * weights)
    assert scaled_return == pytest.approx(expected, rel=1e-4)
    assert abs(scaled_return - baseline_return) > 0.1


def test_command_line_imports_user_classes(user_module, capsys):
    command = "train swimmer --exact --budget 40 --out run"
    command += " --policy user_classes:TanhPolicy --policy-option gain=2"
    assert main([*command.split(), "--import", "user_classes", "--method", "hill-climbing"]) == 0
    assert "swim watch run --import user_classes" in capsys.readouterr().out
    assert run_python(
        "from agents.cli import main; main('eval run --import user_classes'.split())"
    ).startswith("Return")


def test_builtin_name_cannot_be_registered_again():
    with pytest.raises(ValueError, match=r"belongs to agents\.CPG"):
        type("UserPolicy", (agents.RecurrentNet,), {"name": "cpg"})


def compute_first_action(act, **sizes):
    """Return the first action of a policy whose first output is `act(...)`."""

    class _StubPolicy(agents.Policy):
        def fit(self, interface):
            return agents.FittedPolicy(self, interface, lambda *args: [act(*args), 0], 4, **sizes)

    controller = agents.Controller.from_parameters(
        SWIMMER, _StubPolicy(), [0.1, 0.2, 0.3, 0.4], env_kwargs={"max_episode_steps": 3}
    )
    assert controller.returns()[0] == compute_reference_return(controller)
    return controller(np.zeros(9))[0]


@pytest.mark.parametrize(
    "read",
    [
        lambda p: p[-1],
        lambda p: p[::2][1],
        lambda p: sum(p[:-1]),
        lambda p: sum(p[1:9]),
        lambda p: p[::-1][:2][-1] / len(p),
    ],
)
def test_parameter_indexing_matches_list_indexing(read):
    assert compute_first_action(lambda p, *_: read(p)) == pytest.approx(read([0.1, 0.2, 0.3, 0.4]))


def test_out_of_range_index_and_parameter_assignment_raise():
    for act in (lambda p, *_: p[7], lambda p, x, memory: memory[0]):
        with pytest.raises(IndexError, match="memory_size"):
            compute_first_action(act)
    with pytest.raises(TypeError, match="read-only"):
        compute_first_action(lambda p, *_: p.__setitem__(0, 1.0))

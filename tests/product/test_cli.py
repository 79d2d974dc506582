"""The `swim` command: its subcommands, output files and error messages."""

import shlex
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import DATA, compute_reference_return, run_python, snapshot_directory
from PIL import Image

import agents
from agents.cli import main


@pytest.fixture
def run_swim(capsys):
    """Run a `swim` command, and return its stdout, or its stderr if `status` is nonzero."""

    def run_command(command, status=0):
        assert main(shlex.split(command)) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run_command


def test_train_with_defaults_writes_a_successful_swimmer_controller(run_swim):
    run_swim("train swimmer")
    out = Path("runs/swimmer")
    controller = agents.Controller.load(out / "controller.json")
    assert compute_reference_return(controller) == controller.score >= 8.3
    logged_returns = np.loadtxt(out / "returns.csv", delimiter=",", skiprows=1)[:, 1]
    np.testing.assert_array_equal(logged_returns, agents.Run.load(out).returns)
    with Image.open(out / "animation.gif") as gif, Image.open(out / "learning.png") as curve:
        assert gif.n_frames == 251 and curve.width > 500
    assert f"{controller.score:.6g}" in run_swim("eval runs/swimmer")
    assert run_swim("eval runs/swimmer/run.npz") == run_swim("eval runs/swimmer")


def test_train_accepts_every_option_and_resumes(run_swim):
    command = "train pendulum --exact --hidden 2 --method pso --option population=7"
    command += " --option restarts=false"
    command += " --set masses=1.5,1 --set observation=angles --set cost_start=0 --episodes 2"
    command += " --set max_episode_steps=20 --seed 3 --out output --budget "
    run_swim(command + "40")
    run_swim(command + "1e2")
    env_kwargs = {
        "masses": (1.5, 1),
        "observation": "angles",
        "cost_start": 0,
        "max_episode_steps": 20,
    }
    pair = agents.RecurrentNet(2), agents.PSO(population=7, restarts=False)
    run = agents.search(
        "DoublePendulumSwingUp-v0", *pair, 100, 3, env_kwargs=env_kwargs, episodes=2
    )
    assert agents.Controller.load("output/controller.json").to_json() == run.best.to_json()
    assert Path("output/network.png").exists()

    before = snapshot_directory("output")
    assert "different experiment" in run_swim("train swimmer --out output", status=1)
    assert snapshot_directory("output") == before


def test_third_party_environment_trains_and_records(run_swim):
    assert "target reached" in run_swim(
        "train CartPole-v1 --set max_episode_steps=30 --target 30 --out pole"
    )
    run_swim("watch pole/controller.json --record pole.gif")
    assert Path("pole.gif").read_bytes() == Path("pole/animation.gif").read_bytes()


def test_stochastic_result_reports_its_standard_error_and_the_selected_method(run_swim):
    output = run_swim("train Blackjack-v1 --budget 100")
    assert "standard error" in output and "Selected CMAES on MLP" in output


def test_environment_without_rendering_still_trains(run_swim):
    gym.register("NoRender-v0", "helpers:OneStepEnv")
    assert "NoRender-v0 does not support render_mode" in run_swim(
        "train NoRender-v0 --budget 20 --out no_render"
    )
    assert Path("no_render/controller.json").exists()


def test_suggested_command_loads_the_trained_controller(run_swim, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my_envs.py").write_text(
        "import gymnasium; gymnasium.register('Custom-v0', 'helpers:OneStepEnv')"
    )
    output = run_swim("train my_envs:Custom-v0 --budget 5 --target inf --out 'my run'")
    assert output.endswith('swim eval "my run" --env my_envs:Custom-v0\n')
    del gym.registry["Custom-v0"]
    assert "--env MODULE:Custom-v0" in run_swim("eval 'my run'", status=1)

    output = run_swim("train swimmer --budget 5 --set max_episode_steps=4 --out swimmer")
    assert output.endswith("swim watch ./swimmer\n")
    assert "Return 8" not in run_swim("eval ./swimmer --env swimmer")
    assert main(["eval", "swimmer"]) == 0 and "./swimmer" in capsys.readouterr().err


def test_env_kwarg_that_fails_during_a_step_prints_a_one_line_error(run_swim):
    (message,) = run_swim("train Pendulum-v1 --set g=9,81 --out out", status=1).splitlines()
    assert "'g': (9, 81)" in message and snapshot_directory("out") == {}


def test_eval_runs_the_cpg_at_the_time_step_of_the_environment(run_swim):
    parameters = agents.Controller.pretrained("swimmer").parameters
    coarse = agents.Controller.from_parameters(
        "Swimmer3Link-v0", agents.CPG(), parameters, env_kwargs={"frame_skip": 2}
    )
    assert f"Return {compute_reference_return(coarse):.6g} " in run_swim(
        "eval swimmer --set frame_skip=2"
    )


def test_watch_prints_the_return(run_swim):
    assert run_swim("watch swimmer --set max_episode_steps=5").startswith("Return")


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("swimmer", "comparison methods oscillators gait"),
        ("pendulum", "finals success sizes network"),
    ],
)
def test_compare_writes_its_figures(run_swim, name, figures):
    assert "IQM" in run_swim(f"compare {name} --seeds 2 --budget 60 --workers 1 --out study")
    expected = {f"{figure}.{kind}" for figure in figures.split() for kind in ("png", "pdf")}
    assert {path.name for path in Path("study").iterdir()} == {
        "runs",
        "study.json",
        "summary.csv",
        *expected,
    }


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("swim", "No such command"),
        ("train", "Missing argument"),
        ("train swimer", "must be swimmer, pendulum"),
        ("train Swimer-v0", "doesn't exist"),
        ("train no_such_module:A-v0", "no_such_module"),
        ("train ./my_envs.py:A-v0", "write my_module for"),
        ("train swimmer --option name=a", "sigma"),
        ("train swimmer --set start=1", "link_mass"),
        ("train swimmer --budget 0", "budget"),
        ("train swimmer --budget many", "--budget"),
        ("train swimmer --policy cpg --method cma-tweann", "no topology"),
        ("train swimmer --policy tree", "cpg, mlp, net"),
        ("train swimmer --policy cpg --hidden 2", "--policy net"),
        ("train swimmer --option sigm=1", "sigma"),
        ("train swimmer --option sigma=big", "sigma"),
        ("train swimmer --set link_mass", "KEY=VALUE"),
        ("train swimmer --set mass=2", "link_mass"),
        ("train swimmer --set task=2", "task"),
        ("train swimmer --out a-file", "is a file"),
        ("train swimmer --out a-file/below", "a-file"),
        ("train pendulum --policy cpg", "requires Swimmer3Link"),
        ("train pendulum --set cost_start=9", "cost_start"),
        ("train CartPole-v1 --set color=red", "color"),
        ("watch nothing.json", "does not exist"),
        ("watch a-file", "not JSON"),
        ("watch swimmer --record gait.avi", ".gif or .mp4"),
        ("watch swimmer --env CartPole-v1", "another environment"),
        ("eval pendulum --set observation=angles", "another environment"),
        ("eval swimmer --episodes 0", "episodes"),
        ("eval swimmer --set normal_drag=2000 --set substeps=1", "diverged"),
        ("compare swimmer --seeds 0", "seeds"),
        ("compare acrobot", "swimmer"),
    ],
)
def test_user_error_prints_one_line_and_writes_no_file(command, expected_message, capsys):
    Path("a-file").write_text("text")
    assert main(shlex.split(command)) not in (0, None)
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("error: ") and expected_message in message
    assert [path.name for path in Path().iterdir()] == ["a-file"]


def test_help_imports_no_slow_module_and_unencodable_paths_are_escaped():
    code = """
        import sys
        from agents.cli import main
        main(["train", "--help"])
        assert not {"numba", "scipy", "matplotlib", "pygame", "cma"} & set(sys.modules)
        main(["watch", "swimmer", "--set", "max_episode_steps=1", "--record", "\\u6cf3.gif"])
    """
    assert run_python(code, PYTHONIOENCODING="cp1252").endswith("Wrote \\u6cf3.gif\n")


@pytest.mark.parametrize("literal", ["FALSE", "no", "Off"])
def test_boolean_literal_is_parsed_case_insensitively(literal, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    assert (
        main(["train", "FrozenLake-v1", "--budget=9", f"--set=is_slippery={literal}", "--out=~/x"])
        == 0
    )
    assert agents.Controller.load("home/x").env_kwargs["is_slippery"] is False


def test_thousands_separators_and_zip_models_are_rejected_with_a_remedy(capsys):
    Path("model.zip").touch()
    assert main(["eval", "pendulum", "--set", "max_torque=1,000"]) and main(["watch", "model.zip"])
    errors = capsys.readouterr().err
    assert "write 1000 or [1,000]" in errors and "agents.play(PPO.load('model.zip')" in errors


def test_train_skips_a_legacy_default_directory_and_supports_a_warm_start(capsys):
    shutil.copytree(DATA / "v1" / "search", "runs/pendulum")
    before = snapshot_directory("runs/pendulum")
    assert main(["train", "pendulum", "--budget", "2000"]) == 0
    assert (
        snapshot_directory("runs/pendulum") == before
        and Path("runs/pendulum-2/network.png").exists()
    )
    assert "randomized episodes" in capsys.readouterr().out

    assert (
        main(
            ["train", "swimmer", "--exact", "--from", "swimmer", "--budget", "30", "--out", "more"]
        )
        == 0
    )
    assert agents.Run.load("more").returns[0] == pytest.approx(
        agents.Controller.pretrained("swimmer").score
    )
    assert "perturbed by 1e-06" in capsys.readouterr().out


def test_eval_sweep_writes_a_figure_and_compare_accepts_a_link_count(capsys):
    assert main(["eval", "swimmer", "--sweep", "--episodes", "2"]) == 0
    assert "normal_drag" in capsys.readouterr().out and any(
        Path("runs").glob("sweep-swimmer-*/sweep.png")
    )
    assert (
        main(
            [
                "compare",
                "swimmer",
                "--set=links=4",
                "--seeds=1",
                "--budget=30",
                "--out=s",
                "--workers=1",
            ]
        )
        == 0
    )
    assert len(agents.Study.load("s").runs["PSO"][0].best.parameters) == 16

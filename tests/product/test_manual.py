"""Runs the code samples of the README and docs/, checks their links, and runs the examples."""

import csv
import importlib.util
import os
import re
from pathlib import Path

import imageio_ffmpeg
import pytest
from helpers import ROOT, run_python

import agents

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
OPTIONAL_PACKAGES = ("torch", "stable_baselines3", "torchrl", "tianshou")


def run_program(code):
    """Run `code` in a subprocess and return its output, or skip if it needs a missing package."""
    for package in OPTIONAL_PACKAGES:
        is_imported = re.search(rf"^(from|import) {package}\b", code, re.M)
        if is_imported and not importlib.util.find_spec(package):
            pytest.skip(f"requires {package}")
    return run_python(code, OMP_NUM_THREADS=1)


def run_example(name, *arguments):
    code = (ROOT / "examples" / f"{name}.py").read_text("utf-8")
    return run_program(f"import sys; sys.argv[1:] = {list(arguments)}\n{code}")


def collect_samples():
    """Yield each page's Python blocks as one program, but each block of rl.md separately."""
    for page in PAGES:
        blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        programs = blocks if page.name == "rl.md" else ["\n".join(blocks)]
        yield from (pytest.param(code, id=page.name) for code in programs if code)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]


def parse_last_float(output):
    return float(re.findall(r"-?\d+\.\d+", output)[-1])


@pytest.mark.parametrize("code", list(collect_samples()))
def test_code_sample_runs_to_completion(code):
    assert run_program(f"{code}\nprint('completed')").endswith("completed\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            assert anchor in list_anchors(path)


def test_readme_images_total_less_than_3_mb():
    image_paths = re.findall(r"docs/media/[\w.]+", README.read_text("utf-8"))
    assert 0 < sum((ROOT / path).stat().st_size for path in image_paths) < 3e6


def test_gymnasium_loop_example_swims_forward():
    assert parse_last_float(run_example("gymnasium_loop")) > 0.5


def test_record_video_example_writes_full_episode():
    run_example("record_video")
    assert imageio_ffmpeg.count_frames_and_secs("pendulum.mp4")[1] == pytest.approx(8, abs=0.1)


def test_custom_optimizer_example_reaches_reward_threshold():
    run_example("custom_optimizer")
    assert agents.Controller.load("gait.json").returns()[0] > 8


def test_custom_environment_example_solves_every_episode():
    assert "right in 100%" in run_example("custom_environment")


def test_cart_pole_example_balances():
    assert parse_last_float(run_example("cart_pole")) > 490


def test_ilqr_example_swings_up():
    assert parse_last_float(run_example("ilqr_swing_up")) > -1e-3


def test_quadrotor_example_hovers():
    assert float(run_example("quadrotor").split()[-2]) < 1.0  # The largest final distance, in m.


def test_torch_ask_tell_example_learns():
    assert parse_last_float(run_example("torch_ask_tell")) > 4


def test_log_to_csv_example_stops_at_step_limit():
    assert "callback" in run_example("log_to_csv")
    with Path("generations.csv").open(newline="") as file:
        *_, previous_row, last_row = csv.DictReader(file)
    assert int(previous_row["steps"]) < 50_000 <= int(last_row["steps"])


def test_jax_ppo_example_learns():
    assert parse_last_float(run_example("jax_ppo", "--updates", "25")) > 2


def test_tutorial_stores_no_outputs_and_displays_videos_figures_and_tables():
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples" / "tutorial.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    variables = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    nbclient.NotebookClient(notebook).execute(env=variables)
    outputs = str([cell.get("outputs") for cell in notebook.cells])
    assert outputs.count("data:image/gif") == 2 and outputs.count("'image/png'") == 2
    assert outputs.count("<table") == 3 and "episodes/s" in outputs and "stderr" not in outputs


@pytest.mark.parametrize("task", ["swimmer", "pendulum"])
def test_sb3_example_trains_and_plots_learning_curve(task):
    assert "return o" in run_example(f"sb3_{task}", "--steps", "9000", "--log", "logs/0")
    run_example("plot_sb3_logs", "logs")
    assert Path("ppo.png").exists()


def test_single_file_ppo_example_learns():
    assert parse_last_float(run_example("single_file_ppo", "--steps", "64000")) > 0.5

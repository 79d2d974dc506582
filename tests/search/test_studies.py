"""`compare` and `Study`: parallel execution, failure isolation, storage and statistics."""

import csv
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import PENDULUM, SWIMMER, OneStepEnv, run_python, snapshot_directory, start_python
from matplotlib import pyplot

import agents
from agents.plots import STUDY_FIGURES
from agents.studies import statistics

METHODS = {"CMA-ES": (agents.CPG(), agents.CMAES()), "PSO": (agents.CPG(), agents.PSO())}


def collect_returns(study):
    return {label: [run.returns.tolist() for run in runs] for label, runs in study.runs.items()}


def test_serial_parallel_and_dask_studies_match_search():
    from distributed import LocalCluster

    serial = agents.compare(SWIMMER, METHODS, 60, [4, 2], workers=1)
    assert (
        collect_returns(serial)["PSO"][1]
        == agents.search(SWIMMER, *METHODS["PSO"], 60, 2).returns.tolist()
    )
    parallel = agents.compare(SWIMMER, METHODS, 60, [4, 2], workers=2)
    assert collect_returns(parallel) == collect_returns(serial)
    cluster_kwargs = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**cluster_kwargs) as cluster:
        address = cluster.scheduler_address
        distributed_study = agents.compare(
            SWIMMER, METHODS, 60, [4, 2], scheduler=address, out="study"
        )
    assert collect_returns(distributed_study) == collect_returns(serial)


def test_lockstep_runs_match_separate_searches():
    """The runs differ in generation size, topology and stopping time."""
    methods = {
        "simplex": (agents.RecurrentNet(), agents.NelderMead()),
        "growing": (agents.RecurrentNet(), agents.CMATWEANN(add_node=0.1)),
        "automatic": (None, None),
    }
    study = agents.compare(PENDULUM, methods, 300, 7, target=-900, workers=1)
    for label, runs in study.runs.items():
        for seed, run in enumerate(runs):
            expected = agents.search(PENDULUM, *methods[label], 300, seed, target=-900, exact=True)
            assert run.returns.tolist() == expected.returns.tolist()
            assert (run.best.to_json(), run.stopped) == (expected.best.to_json(), expected.stopped)
    assert {run.stopped for runs in study.runs.values() for run in runs} == {"target", "budget"}


def test_failed_run_does_not_fail_its_lockstep_group(monkeypatch):
    original_generations = agents.RandomSearch.generations

    def fail_for_seed_1(self, attempt):
        if attempt.rng.random() == np.random.default_rng(1).random():
            raise RuntimeError("injected failure")
        return original_generations(self, attempt)

    monkeypatch.setattr(agents.RandomSearch, "generations", fail_for_seed_1)
    methods = {"failing": (agents.CPG(), agents.RandomSearch())}
    with pytest.warns(UserWarning, match="1 of 12 runs failed.*injected failure"):
        study = agents.compare(SWIMMER, methods, 9, 12, workers=1)
    assert study.seeds == {"failing": [0, *range(2, 12)]}


def test_stateful_method_is_not_run_in_lockstep():
    class StatefulMethod(agents.Method):
        def generations(self, attempt):
            vars(self)["rng"] = attempt.rng
            while True:
                yield self.rng.random((3, attempt.size))

    pair = agents.CPG(), StatefulMethod()
    runs = agents.compare(SWIMMER, {"custom": pair}, 9, 12, workers=1).runs["custom"]
    assert runs[0].returns.tolist() == agents.search(SWIMMER, *pair, 9, 0).returns.tolist()


def test_policy_defined_in_a_script_round_trips_through_workers():
    code = """
        import agents, dataclasses
        act = lambda parameters, observation, memory: list(parameters)
        @dataclasses.dataclass(frozen=True)
        class ConstantPolicy(agents.Policy):
            def fit(self, interface):
                return agents.FittedPolicy(self, interface, act, size=2)
        methods = {"custom": (ConstantPolicy(), agents.PSO())}
        study = agents.compare("Swimmer3Link-v0", methods, 20, 2, workers=2, out="study")
        print(study.runs["custom"][1].best.policy == ConstantPolicy())
    """
    assert run_python(code) == "True\n"


def test_workers_run_an_id_registered_only_in_the_parent_process():
    gym.register("Local-v0", lambda: gym.make("CartPole-v1").unwrapped, max_episode_steps=9)
    study = agents.compare(
        "Local-v0", {"net": (agents.RecurrentNet(), agents.PSO())}, 20, 2, workers=2
    )
    assert [run.best.env_id for run in study.runs["net"]] == ["Local-v0"] * 2
    assert np.isnan(study.summary()["net"]["success_rate"])


def test_study_extends_without_repeating_runs_and_reloads():
    methods = {label: (agents.RecurrentNet(), pair[1]) for label, pair in METHODS.items()}
    agents.compare(OneStepEnv, {"PSO": methods["PSO"]}, 30, 2, out="study", workers=1)
    OneStepEnv.reset_count = 0
    extended = agents.compare(OneStepEnv, methods, 30, 3, out="study", workers=1)
    assert OneStepEnv.reset_count == 4 * 30 + 2  # Four new runs, plus the modification check.
    expected = agents.compare(OneStepEnv, methods, 30, 3, workers=1)
    assert (
        collect_returns(extended)
        == collect_returns(agents.Study.load("study"))
        == collect_returns(expected)
    )

    before = snapshot_directory("study")
    for arguments in [(methods, 31), ({"PSO": methods["CMA-ES"]}, 30)]:
        with pytest.raises(ValueError, match="different experiment"):
            agents.compare(OneStepEnv, *arguments, out="study")
    assert snapshot_directory("study") == before


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: os._exit(1)], ids=["error", "crash"])
def test_failed_run_does_not_affect_other_runs(fail):
    def make_base_env():
        env = gym.make("CartPole-v1", max_episode_steps=3)
        return gym.wrappers.TransformAction(env, lambda action: 0, gym.spaces.Box(-1, 1, (1,)))

    def make_failing_env():
        env = make_base_env()
        return gym.wrappers.TransformAction(
            env, lambda action: fail() if action > 0.999 else action, env.action_space
        )

    network = agents.RecurrentNet()
    failing_method = agents.NelderMead(start=[0, 0, 0, 0, 1e6, 0])
    methods = {
        "before": (network, agents.RandomSearch()),
        "failing": (network, failing_method),
        "after": (network, agents.PSO()),
    }
    with pytest.warns(UserWarning, match="1 of 3 runs failed"):
        study = agents.compare(make_failing_env, methods, 10, 1, workers=2)
    assert list(study.failures) == [("failing", 0)]
    assert list(study.summary()) == ["before", "after"]


def test_statistics_match_known_values():
    values = np.array([1.0, 2, 3, 4, 5, 6, 7, 100])
    assert statistics.compute_interquartile_mean(values) == 4.5
    assert statistics.compute_sample_std(np.array([1.0, 3])) == pytest.approx(2**0.5)
    assert (
        statistics.compute_probability_of_improvement(np.array([1.0, 3]), np.array([0.0, 1]))
        == 3.5 / 4
    )
    samples = np.random.default_rng(0).normal(size=400)
    low, high = statistics.bootstrap_iqm_interval(samples)
    assert low < statistics.compute_interquartile_mean(samples) < high
    asymptotic_width = 2 * 1.96 * 1.093 / 20  # For 400 normal samples.
    assert high - low == pytest.approx(asymptotic_width, rel=0.2)


def test_summary_counts_successes_at_the_reward_threshold():
    study = agents.compare(SWIMMER, METHODS, 500, 7, workers=1)
    row, runs = study.summary()["CMA-ES"], study.runs["CMA-ES"]
    best_returns = np.array([run.returns.max() for run in runs])
    episodes_to_target = [
        np.argmax(run.returns >= 8) + 1 if run.returns.max() >= 8 else np.inf for run in runs
    ]
    assert 0 < row["success_rate"] == (best_returns >= 8).mean()
    assert (row["mean"], row["min"], row["episodes_to_target"]) == (
        best_returns.mean(),
        best_returns.min(),
        np.median(episodes_to_target),
    )
    assert row["beats"]["PSO"] + study.summary()["PSO"]["beats"]["CMA-ES"] == pytest.approx(1)


def test_labels_are_escaped_in_paths_tables_and_figures():
    labels = ["=1+1", r"$\broken$", "_hidden", '../../out, "side"\n']
    methods = dict.fromkeys(labels, METHODS["PSO"])
    study = agents.compare(SWIMMER, methods, 30, 2, out="study", workers=1)
    assert [path.name for path in Path().iterdir()] == ["study"]
    with Path("study/summary.csv").open(newline="", encoding="utf-8") as file:
        assert [row["method"] for row in csv.DictReader(file)] == ["'=1+1", *labels[1:]]
    assert len(str(study.summary()).splitlines()) == 11
    for kind in STUDY_FIGURES:
        figure = study.plot(kind)
        figure.canvas.draw()
        assert "_hidden" in [text.get_text() for text in figure.findobj(pyplot.Text)]
        pyplot.close(figure)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": {}}, "labels"),
        ({"methods": {"a": agents.PSO()}}, "labels"),
        ({"methods": {"a": (agents.CPG(), agents.CMATWEANN())}}, "no topology"),
        ({"seeds": [1, 1]}, "differ"),
        ({"seeds": range(10**12)}, "number of seeds"),
    ],
)
def test_invalid_study_is_rejected_before_writing_files(arguments, message):
    with pytest.raises(ValueError, match=message):
        agents.compare(**{"env": SWIMMER, "methods": METHODS, "budget": 9} | arguments, out="study")
    assert not Path("study").exists()


def test_corrupt_run_is_repeated_and_fewer_seeds_keep_the_summary():
    all_returns = collect_returns(agents.compare(SWIMMER, METHODS, 30, 4, out="study", workers=1))
    summary = Path("study/summary.csv").read_text()
    Path("study/runs/method0-seed0.npz").write_bytes(b"garbage")
    subset_study = agents.compare(SWIMMER, METHODS, 30, 2, out="study", workers=1)
    assert collect_returns(subset_study)["CMA-ES"] == all_returns["CMA-ES"][:2]
    assert Path("study/summary.csv").read_text() == summary


def test_crashing_or_unloadable_run_fails_in_isolation_on_a_one_thread_cluster():
    from distributed import LocalCluster

    class UnloadableMethod(agents.PSO):
        def __reduce__(self):
            return __import__, ("a_module_that_workers_lack",)

    class CrashingMethod(agents.PSO):
        def generations(self, attempt, parent_pid=os.getpid()):  # noqa: B008
            assert os.getpid() == parent_pid or os._exit(1)
            return super().generations(attempt)

    methods = {
        cls.__name__: (agents.CPG(), cls())
        for cls in (UnloadableMethod, CrashingMethod, agents.PSO)
    }
    cluster_kwargs = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**cluster_kwargs, scheduler_kwargs={"allowed_failures": 0}) as cluster,
        pytest.warns(UserWarning, match="runs failed"),
    ):
        study = agents.compare(SWIMMER, methods, 30, 1, scheduler=cluster.scheduler_address)
    assert (
        "a_module_that" in study.failures["UnloadableMethod", 0]
        and "Killed" in study.failures["CrashingMethod", 0]
    )
    assert len(study.runs["PSO"]) == 1


def test_workers_do_not_outlive_a_killed_study():
    import psutil

    process = start_python(
        "import agents; agents.compare(**agents.presets.PENDULUM, workers=2, out='s')"
    )
    while not Path("s/runs").exists():
        assert process.poll() is None
        time.sleep(0.05)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate(timeout=30)  # Returns once the workers have closed the inherited pipes.
    assert len(children) >= 2
    assert all(child.status() == "zombie" for child in psutil.wait_procs(children, 2)[1])


def test_html_summary_escapes_labels():
    study = agents.compare(SWIMMER, {"<b>$x$": METHODS["PSO"]}, 30, 1, workers=1)
    assert "&lt;b&gt;$x$" in study._repr_html_()

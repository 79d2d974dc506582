"""Controller, run and study files: round trips, migration from version 1 and corruption."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    DATA,
    PENDULUM,
    SWIMMER,
    OneStepEnv,
    compute_reference_return,
    snapshot_directory,
)
from hypothesis import given
from hypothesis import strategies as st

import agents

V1_DATA = DATA / "v1"
V1_NETWORK_FILE = V1_DATA / "search" / "controller.json"


def write_controller_file(data):
    Path("controller.json").write_text(json.dumps(data))
    return "controller.json"


def test_version_1_controllers_load_and_reproduce_their_stored_returns():
    for path in (
        V1_DATA / "gait.json",
        V1_NETWORK_FILE,
        V1_DATA / "shipped_gait.json",
        V1_DATA / "substeps.json",
    ):
        controller, stored = agents.Controller.load(path), json.loads(path.read_text())
        changed_keys = {key for key in stored if controller.to_json()[key] != stored[key]}
        assert changed_keys - {"env_kwargs"} == {"version", "observation_space"}
        assert controller.env_kwargs.items() >= stored["env_kwargs"].items()
        assert compute_reference_return(controller) == pytest.approx(controller.score, rel=1e-6)


def test_finished_version_1_search_loads_and_is_returned_by_search():
    run = agents.Run.load(V1_DATA / "search")
    assert (run.episodes, len(run.returns), run.stopped) == (100, 100, "budget")
    assert run.best_return == run.returns.max() == run.bests[-1, 1]
    assert run.best.policy.hidden > 0

    shutil.copytree(V1_DATA / "search", "search")
    manifest = json.loads(Path("search/search.json").read_text())
    del manifest["method"]["name"]
    method, env_kwargs = agents.CMATWEANN(**manifest["method"]), manifest["env_kwargs"]
    reloaded = agents.search(
        PENDULUM, agents.RecurrentNet(), method, 100, env_kwargs=env_kwargs, out="search"
    )
    np.testing.assert_array_equal(reloaded.returns, run.returns)


def test_version_1_study_loads():
    study = agents.Study.load(V1_DATA / "study")
    assert study.seeds == {"CMA-ES": [0, 1], "PSO": [0, 1]}
    stored = (V1_DATA / "study" / "summary.csv").read_text().splitlines()[1].split(",")
    assert study.summary()["CMA-ES"]["mean"] == float(stored[2])


def test_stochastic_version_1_run_loads_with_all_fields():
    run = agents.Run.load(V1_DATA / "noisy.npz")
    assert run.costs.tolist() == [[0, 2]] and run.steps is None and run.standard_error > 0
    seeds = run.confirmation_seeds
    assert run.best.returns(episodes=len(seeds), seed=seeds.start).mean() == pytest.approx(
        run.best_return
    )
    assert run.candidate_episodes()[-1] <= run.episodes
    run.save("resaved.npz")
    np.testing.assert_array_equal(agents.Run.load("resaved.npz").returns, run.returns)


def test_unfinished_version_1_directory_is_unchanged_and_supports_a_warm_start():
    shutil.copytree(V1_DATA / "unfinished", "legacy")
    before, best = snapshot_directory("legacy"), agents.Controller.load("legacy")
    kwargs = {
        "method": agents.CMAES(),
        "budget": 150,
        "env_kwargs": best.env_kwargs,
        "episodes": 2,
    }
    with pytest.raises(ValueError, match="--from legacy"):
        agents.search(PENDULUM, agents.RecurrentNet(), out="legacy", **kwargs)
    assert snapshot_directory("legacy") == before
    run = agents.search(PENDULUM, start=best, out="new", **kwargs)
    assert run.returns[0] == pytest.approx(best.score, rel=0.1)


def test_version_1_study_is_reused_silently_and_extended_with_a_warning():
    shutil.copytree(V1_DATA / "study", "study")
    stored = json.loads(Path("study/study.json").read_text())
    methods = {"CMA-ES": (agents.CPG(), agents.CMAES()), "PSO": (agents.CPG(), agents.PSO())}
    kwargs = {
        "budget": stored["budget"],
        "env_kwargs": stored["env_kwargs"],
        "out": "study",
        "workers": 1,
    }
    before = agents.compare(SWIMMER, methods, seeds=2, **kwargs)
    with pytest.warns(UserWarning, match="an earlier release"):
        after = agents.compare(SWIMMER, methods, seeds=3, **kwargs)
    assert len(after.runs["PSO"]) == 3
    assert after.runs["PSO"][1].best_return == before.runs["PSO"][1].best_return


def test_a_default_pendulum_search_of_release_0_2_returns_its_result_and_stays_unchanged():
    shutil.copytree(DATA / "v2" / "search", "search")
    before, stored_run = snapshot_directory("search"), agents.Run.load("search")
    kwargs = {"env_kwargs": stored_run.best.env_kwargs, "out": "search"}
    assert agents.search(PENDULUM, **kwargs).best_return == stored_run.best_return
    with pytest.raises(ValueError, match="--from search"):
        agents.search(PENDULUM, budget=2 * stored_run.budget, **kwargs)
    assert snapshot_directory("search") == before


def test_version_2_run_and_study_load():
    run = agents.Run.load(DATA / "v2" / "search")
    assert run.best.to_json() == json.loads(
        (DATA / "v2" / "search" / "controller.json").read_text()
    )
    assert run.best.env_kwargs["damping"] == (0.1, 0.2) and run.steps == 50 * run.episodes
    assert compute_reference_return(run.best) == pytest.approx(run.best_return)
    assert run.varied_returns.mean() == pytest.approx(run.best.varied_score)
    assert agents.Study.load(DATA / "v2" / "study").summary()["PSO"]["runs"] == 2


DICT_KEYS = st.text(max_size=2) | st.sampled_from(["$tuple", "$dict", 1, (1, 2), None])
KWARG_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(DICT_KEYS, inner, max_size=2)
    ),
    max_leaves=6,
)


@given(KWARG_VALUES)
def test_env_kwargs_round_trip_through_json(value):
    controller = agents.Controller.pretrained("swimmer")
    controller.env_kwargs = {"value": value, "array": np.float32([[1, np.inf]])}
    controller.save("gait.json")
    loaded = agents.Controller.load("gait.json").env_kwargs
    assert repr(loaded) == repr(controller.env_kwargs)


def make_factory_with_observation(space, observation):
    return lambda: gym.wrappers.TransformObservation(OneStepEnv(), lambda _: observation, space)


def test_dict_observations_are_read_by_key_and_incompatible_spaces_are_rejected():
    box, keys = gym.spaces.Box(-9, 9, (1,)), [(0, 1), np.int64(3)]
    observation = dict(zip(keys, np.float32([[1], [-5]]), strict=True))
    make_env, make_reordered_env = (
        make_factory_with_observation(gym.spaces.Dict([(key, box) for key in order]), observation)
        for order in (keys, keys[::-1])
    )
    weights = np.random.default_rng(0).normal(size=10)
    agents.Controller.from_parameters(make_env, agents.RecurrentNet(), weights).save("net.json")
    loaded = agents.Controller.load("net.json")
    assert (
        loaded.returns(make_env)
        == loaded.returns(make_reordered_env)
        == agents.play(loaded, make_reordered_env).total
    )
    for space in (
        gym.spaces.Discrete(2),
        gym.spaces.Box(0, 1, (2,)),
        gym.spaces.Dict(a=box, b=box),
    ):
        with pytest.raises(ValueError, match="another environment"):
            loaded.returns(make_factory_with_observation(space, space.sample()))


def test_integers_stored_as_floats_load_and_as_strings_are_rejected():
    data = agents.Controller.pretrained("swimmer").to_json()
    data["observation_space"]["shape"] = [9.0]
    assert agents.Controller.from_json(data).interface.inputs == 9
    with pytest.raises(ValueError, match='"version" must be an integer'):
        agents.Controller.from_json(data | {"version": "1"})


def test_controller_round_trips_through_its_file():
    env_kwargs = {"link_mass": np.float32(2), "max_episode_steps": 50}
    parameters = np.random.default_rng(0).normal(size=10)
    original = agents.Controller.from_parameters(
        f"swim_envs:{SWIMMER}", agents.CPG(kd=1), parameters, env_kwargs=env_kwargs
    )
    original.save("new directory/gait.json")
    loaded = agents.Controller.load("new directory/gait.json")
    assert (loaded.env_id, loaded.env_kwargs, loaded.policy) == (
        SWIMMER,
        env_kwargs,
        original.policy,
    )
    assert compute_reference_return(loaded) == compute_reference_return(original)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_controller_file_with_windows_encoding_loads_identically(encoding):
    Path("windows.json").write_text(V1_NETWORK_FILE.read_text(), encoding=encoding, newline="\r\n")
    assert (
        agents.Controller.load("windows.json").to_json()
        == agents.Controller.load(V1_NETWORK_FILE).to_json()
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer"),
        ({"format": "other"}, "format"),
        ({"parameters": [1, 2]}, "shape"),
        ({"policy": {"name": "net", "edges": [[99, 6]]}, "parameters": [1]}, "missing node"),
        ({"policy": {"name": "net", "edges": [[0, 1]]}, "parameters": [1]}, "missing node"),
        ({"policy": {"name": "net", "edges": [[-1, 6]]}, "parameters": [1]}, "node numbers"),
        ({"policy": {"name": "os.system"}}, "cpg, mlp, net"),
        ({"env_id": "this:CartPole-v1"}, "module:"),
        ({"env_id": "GymV26Environment-v0", "env_kwargs": {"env_id": "this:A-v0"}}, "module:"),
    ],
)
def test_invalid_controller_file_raises_a_one_line_error(change, message):
    with pytest.raises(ValueError, match=message) as error:
        agents.Controller.load(
            write_controller_file(json.loads(V1_NETWORK_FILE.read_text()) | change)
        )
    assert "controller.json" in str(error.value) and "\n" not in str(error.value)
    assert "this" not in sys.modules


def test_truncated_controller_file_is_rejected():
    Path("truncated.json").write_bytes(V1_NETWORK_FILE.read_bytes()[:300])
    with pytest.raises(ValueError, match="truncated"):
        agents.Controller.load("truncated.json")


def test_controller_rejects_an_incompatible_environment():
    controller = agents.Controller.load(V1_NETWORK_FILE)
    with pytest.raises(ValueError, match="another environment"):
        controller.returns("CartPole-v1")
    with pytest.raises(ValueError, match="another environment"):
        controller.reset(gym.make(SWIMMER))
    with pytest.raises(ValueError, match="shape"):
        controller(np.zeros(1))


def iterate_key_paths(data, path=()):
    """Yield the key path of each JSON node, visiting at most two elements of a list."""
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(min(2, len(data))):
            yield from iterate_key_paths(data[key], (*path, key))


INVALID_VALUES = st.sampled_from(
    [None, True, "", "x", [], {}, [[]], -1, 0, 3, 1.5, 10**12, 10**400, np.nan]
)


@pytest.mark.parametrize("path", [V1_DATA / "gait.json", V1_NETWORK_FILE], ids=["cpg", "net"])
@given(data=st.data())
def test_controller_with_a_corrupt_entry_is_rejected_or_evaluates(path, data):
    content = container = json.loads(path.read_text())
    *parents, key = data.draw(st.sampled_from(list(iterate_key_paths(content))[1:]))
    for parent in parents:
        container = container[parent]
    container[key] = data.draw(INVALID_VALUES)
    try:
        controller = agents.Controller.load(write_controller_file(content))
        returns = controller.returns()
    except (ValueError, gym.error.Error):
        return
    assert controller.parameters.tolist() == content["parameters"]
    assert returns.shape == (1,)


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_corrupt_run_file_is_rejected_or_loads_unchanged(relative_offset, xor_mask):
    content = bytearray((V1_DATA / "search" / "run.npz").read_bytes())
    offset = int(relative_offset * len(content))
    content[offset] ^= xor_mask
    Path("run.npz").write_bytes(content if xor_mask else content[:offset])
    try:
        run = agents.Run.load("run.npz")
    except ValueError as error:
        assert "run.npz" in str(error)
        return
    expected = agents.Run.load(V1_DATA / "search")
    np.testing.assert_equal(
        vars(run) | {"best": run.best.to_json()}, vars(expected) | {"best": expected.best.to_json()}
    )

"""float32 rollouts against float64 ones, and searches that rank in float32."""

import json

import numpy as np
import pytest
from helpers import (
    PENDULUM,
    RANDOMIZED_KWARGS,
    SWIMMER,
    compute_reference_return,
    register_task,
    run_python,
)
from scipy.stats import spearmanr

import agents
from swim_envs import maths


def evaluate_in_both(env_id, policy, parameters, **kwargs):
    return [
        agents.evaluate(env_id, policy, parameters, dtype=dtype, **kwargs)
        for dtype in ("float32", "float64")
    ]


@pytest.mark.parametrize("env_kwargs", [{}, {"randomize": {"link_mass": (0.8, 1.2)}}])
def test_gaits_rank_as_in_float64(env_kwargs):
    space = agents.parameter_space(SWIMMER, agents.CPG())
    gaits = np.random.default_rng(3).uniform(space.low, space.high, (500, 10))
    single, double = evaluate_in_both(SWIMMER, agents.CPG(), gaits, env_kwargs=env_kwargs)
    assert single.dtype == np.float64 and (single != double).any()
    assert spearmanr(single, double).statistic > 0.99


def test_results_do_not_depend_on_batch_size_workers_or_instruction_set():
    code = """
        import agents, numpy as np
        from helpers import PENDULUM, RANDOMIZED_KWARGS
        parameters = np.random.default_rng(0).uniform(-1, 1, (150, 42))
        for count, workers in (1, 1), (9, 2), (150, 1), (150, 2):
            returns = agents.evaluate(
                PENDULUM, agents.MLP(4), parameters[:count], dtype="float32", workers=workers,
                env_kwargs=RANDOMIZED_KWARGS[PENDULUM],
            )
            print(returns[0].hex())
    """
    outputs = [run_python(code, SWIM_ENVS_WITHOUT=x) for x in ("", "avx512f", "avx512f,avx2,avx")]
    assert len(set("".join(outputs).split())) == 1


def test_a_long_gait_does_not_drift():
    gait, env_kwargs = agents.Controller.pretrained("swimmer"), {"max_episode_steps": 1_000_000}
    (single, single_info), (double, double_info) = evaluate_in_both(
        SWIMMER, gait.policy, gait.parameters, env_kwargs=env_kwargs, info=True
    )
    # The heading drifts slowly, so the speed is the quantity to compare.
    distances = [np.hypot(i["x_position"], i["y_position"]) for i in (single_info, double_info)]
    np.testing.assert_allclose(*distances, rtol=0.02)
    assert single == pytest.approx(double, abs=0.02 * distances[1].item())


def test_a_long_sum_of_rewards_does_not_drift():
    env_id = register_task(max_episode_steps=2_000_000, reward=lambda *args: 0.1)
    single, double = evaluate_in_both(env_id, agents.MLP(()), [0, 0])
    assert single == pytest.approx(double, rel=1e-6)


def test_a_spinning_pendulum_keeps_its_angular_resolution():
    """At the speed limit it turns by 400,000 rad, where float32 resolves only 0.03 rad."""
    full_torque = [0] * 7 + [1] + [0] * 8
    env_kwargs = {"max_episode_steps": 1_000_000, "gravity": 0, "damping": (0, 0.5)}
    single, double = evaluate_in_both(PENDULUM, agents.MLP(()), full_torque, env_kwargs=env_kwargs)
    assert single == pytest.approx(double, rel=1e-4)


@pytest.mark.parametrize("tick_index", range(1, 800, 37))
def test_the_cost_starts_in_the_same_tick(tick_index):
    env_kwargs = {"cost_start": tick_index / 100}
    single, double = evaluate_in_both(PENDULUM, agents.MLP(()), [0] * 16, env_kwargs=env_kwargs)
    assert single == pytest.approx(double, abs=0.01)


def test_noise_has_the_same_effect_on_average():
    env_id = register_task(reward=lambda self, state, torque, time: maths.normal() ** 2)
    single, double = evaluate_in_both(env_id, agents.MLP(()), [0, 0], episodes=5000)
    assert (single, double) == pytest.approx((10, 10), rel=0.03)


def test_an_angle_beyond_the_range_of_float32_fails_the_episode():
    env_id = register_task(reward=lambda self, state, torque, time: maths.sin(state[0] + 1e6))
    single, double = evaluate_in_both(env_id, agents.MLP(()), [0, 0])
    assert np.isnan(single) and np.isfinite(double)


@pytest.mark.parametrize("budget", [2, 17, 1000])
@pytest.mark.parametrize("env_id", [SWIMMER, PENDULUM])
def test_a_float32_search_reports_the_float64_replay(env_id, budget):
    run = agents.search(env_id, method=agents.CMAES(), budget=budget, dtype=np.float32)
    assert run.best_return == compute_reference_return(run.best) == run.bests[-1, 1]
    assert run.episodes <= budget


def test_a_stochastic_float32_search_reports_float64_episodes():
    env_kwargs = RANDOMIZED_KWARGS[SWIMMER]
    run = agents.search(
        SWIMMER, method=agents.CMAES(), budget=600, env_kwargs=env_kwargs, dtype="float32"
    )
    seeds = run.confirmation_seeds
    assert run.best_return == run.best.returns(episodes=len(seeds), seed=seeds[0]).mean()


@pytest.mark.parametrize("dtype", [None, "float64"])
def test_a_search_resumes_in_the_precision_in_which_it_started(dtype, tmp_path):
    expected = agents.search(SWIMMER, budget=2000, dtype=dtype)
    agents.search(SWIMMER, budget=2000, dtype=dtype, out=tmp_path, callback=lambda _: True)
    assert agents.search(SWIMMER, budget=2000, out=tmp_path).best_return == expected.best_return
    stored_dtype = json.loads((tmp_path / "search.json").read_text())["dtype"]
    assert stored_dtype == (None if dtype else "float32")


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        (SWIMMER, {"dtype": "float16"}, "dtype.*float32"),
        ("CartPole-v1", {"dtype": "float32"}, "applies only to"),
        (SWIMMER, {"dtype": "float32", "env_kwargs": {"max_episode_steps": 10**7}}, "4,000,000"),
    ],
)
def test_an_unsupported_dtype_is_rejected(env_id, kwargs, message):
    with pytest.raises(ValueError, match=message):
        agents.search(env_id, **kwargs)


def test_an_explicit_float32_search_is_extended_without_repeating_dtype(tmp_path):
    arguments = SWIMMER, agents.CPG(), agents.CMAES()
    agents.search(*arguments, 200, dtype="float32", out=tmp_path)
    expected = agents.search(*arguments, 400, dtype="float32")
    assert agents.search(*arguments, 400, out=tmp_path).best_return == expected.best_return


def test_recovery_training_resumes_exactly(tmp_path):
    kwargs = {
        "budget": 4000,
        "episodes": 10,
        "env_kwargs": {"cost_start": 1, "max_episode_steps": 150},
    }
    agents.search(
        PENDULUM, out=tmp_path, callback=lambda progress: progress.episodes > 1000, **kwargs
    )
    journal = tmp_path / "journal.bin"
    journal.write_bytes(journal.read_bytes()[:12_000])  # It now ends with the first generation.
    resumed = agents.search(PENDULUM, out=tmp_path, **kwargs)
    np.testing.assert_array_equal(resumed.returns, agents.search(PENDULUM, **kwargs).returns)

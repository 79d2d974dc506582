"""The contract of search methods. Every built-in method is tested here."""

import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import METHODS, PENDULUM, SWIMMER, OneStepEnv
from scipy import optimize

import agents
from swim_envs import DivergedError

parametrize_methods = pytest.mark.parametrize(
    "method", [cls() for cls in METHODS.values()], ids=METHODS
)
NET = agents.RecurrentNet()


def get_global_rng_states():
    _, key, position, *_ = np.random.get_state()  # noqa: NPY002
    return random.getstate(), key.tolist(), position


def run_search(method, reward=None, budget=600, **kwargs):
    return agents.search(lambda: OneStepEnv(reward), NET, method, budget, **kwargs)


def run_optimizer(method, space, objective, evaluation_count, seed=0):
    """Run the ask/tell loop, and return the optimizer and all evaluated points."""
    optimizer, all_points = method.optimizer(space, seed), []
    while len(all_points) < evaluation_count:
        all_points.extend(points := optimizer.ask())
        optimizer.tell(objective(points))
    return optimizer, np.array(all_points)


@parametrize_methods
def test_method_converges_unless_it_is_random_search(method):
    should_converge = not isinstance(method, agents.RandomSearch)
    assert (run_search(method, budget=1500).best_return > -1e-6) == should_converge
    space, optimum = gym.spaces.Box(-5, 5, (6,), float), np.linspace(-2, 3, 6)
    optimizer, _ = run_optimizer(method, space, lambda x: -((x - optimum) ** 2).sum(axis=1), 3000)
    parameters, best_return = optimizer.best
    assert (best_return > -1e-3) == should_converge and best_return == -(
        (parameters - optimum) ** 2
    ).sum()


@parametrize_methods
def test_points_stay_within_mixed_bounds_and_nan_ranks_last(method):
    low, high = np.float32([[0.1, -np.inf, 3, -np.inf, 2], [0.7, np.inf, np.inf, -1, 2]])
    space = gym.spaces.Box(low, high)
    optimizer, all_points = run_optimizer(
        method,
        space,
        lambda x: np.where(x[:, 0] > 0.6, np.nan, x[:, 0] - abs(x[:, 1:]).sum(1)),
        500,
    )
    assert all(point in space for point in all_points) and optimizer.best[0][0] <= 0.6


@parametrize_methods
def test_interleaved_optimizers_are_independent_and_match_search(method):
    env, policy = PENDULUM, agents.RecurrentNet(1)
    optimizers = [method.optimizer(agents.parameter_space(env, policy), seed) for seed in (3, 4)]
    histories = [], []
    while len(histories[0]) < 700:
        generations = [optimizer.ask() for optimizer in optimizers]
        for optimizer, points, history in zip(optimizers, generations, histories, strict=True):
            history.extend(returns := agents.evaluate(env, optimizer.policy, points))
            optimizer.tell(returns)
    for seed, history in zip((3, 4), histories, strict=True):
        assert agents.search(env, policy, method, len(history), seed).returns.tolist() == history
    assert agents.evaluate(env, optimizer.best_policy, optimizer.best[0]) == optimizer.best[1]


def test_invalid_ask_tell_calls_raise_value_error():
    optimizer = agents.PSO().optimizer(gym.spaces.Box(0, 1, (2,)))
    for call, message in [
        (lambda: optimizer.tell([1]), "ask"),
        (lambda: optimizer.best, "no point"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    np.testing.assert_array_equal(optimizer.ask(), optimizer.ask())
    with pytest.raises(ValueError, match=r"shape \(24,\)"):
        optimizer.tell([1, 2])
    with pytest.raises(ValueError, match="Box"):
        agents.PSO().optimizer(gym.spaces.Discrete(2))


def test_nelder_mead_evaluates_the_same_points_as_scipy():
    def compute_cost(point):  # Rugged enough to require every kind of step.
        return optimize.rosen(point) + 30 * np.abs(np.sin(9 * point)).sum()

    method, space = agents.NelderMead(restarts=0), gym.spaces.Box(-np.inf, np.inf, (4,), float)
    _, actual = run_optimizer(
        method, space, lambda points: [-compute_cost(point) for point in points], 200
    )
    expected = []
    options = {"initial_simplex": actual[:5], "maxfev": 200, "xatol": 0, "fatol": 0}
    optimize.minimize(
        lambda x: expected.append(x.copy()) or compute_cost(x),
        actual[0],
        method="Nelder-Mead",
        options=options,
    )
    np.testing.assert_allclose(actual[:200], expected[:200], atol=1e-9)


def test_sep_cma_es_improves_with_250000_parameters():
    space = gym.spaces.Box(-np.inf, np.inf, (250_000,), float)
    optimizer, gradient = agents.SepCMAES(population=8).optimizer(space), np.ones(250_000)
    for _ in range(10):
        optimizer.tell(optimizer.ask() @ gradient)
    assert optimizer.mean @ gradient > 5 * 0.7 * 500  # A random walk moves about half as far.


@parametrize_methods
def test_seeded_search_is_reproducible_and_has_no_side_effects(method):
    states = get_global_rng_states()
    first, second = run_search(method, seed=0), run_search(method, seed=1)
    assert states == get_global_rng_states()
    assert not any(Path().iterdir())

    def reward_with_nested_search(action, env):
        if OneStepEnv.reset_count % 100 == 0:
            run_search(method, budget=20, seed=0)
        return OneStepEnv().reward(action, env)

    np.testing.assert_array_equal(
        run_search(method, reward_with_nested_search, seed=0).returns, first.returns
    )
    assert first.episodes == 600 and (first.returns[:500] != second.returns[:500]).any()


@parametrize_methods
@pytest.mark.parametrize(("budget", "episodes"), [(1, 1), (3, 1), (101, 1), (100, 3)])
@pytest.mark.parametrize("noise", [0, 1])
def test_search_never_exceeds_the_budget(method, budget, episodes, noise):
    OneStepEnv.reset_count = 0
    reward = (lambda action, env: action[0] + env.np_random.normal()) if noise else None
    run = run_search(method, reward, budget, episodes=episodes)
    assert budget - 10 < OneStepEnv.reset_count == run.episodes <= budget
    assert np.isfinite(run.best_return)


@parametrize_methods
def test_failed_candidates_rank_last_and_are_counted(method):
    run = run_search(method, lambda action, env: np.nan if action[1] > 0.3 else float(action[0]))
    assert 0 < run.failures == np.isnan(run.returns).sum()
    assert run.best_return == np.nanmax(run.returns) > 0.45
    with pytest.raises(DivergedError, match=r"all 59\d candidates"):
        run_search(method, lambda action, env: np.nan)


@parametrize_methods
def test_flat_fitness_does_not_end_the_search(method):
    run = run_search(method, lambda action, env: 7.0)
    assert (run.episodes, run.stopped, run.best_return) == (600, "budget", 7)
    assert (run.restarts > 0) == bool(method.restarts)


@parametrize_methods
def test_search_is_invariant_to_shift_and_scale_of_returns(method):
    def search_transformed(scale, shift):
        def reward(action, env):
            return scale * round(-1024 * float(np.abs(action - 0.25).sum())) + shift

        return run_search(method, reward, 4000)

    baseline = search_transformed(1, 0)
    assert (baseline.restarts > 0) == bool(method.restarts)
    for scale, shift in [(2.0**-40, 0), (2.0**30, 2.0**50)]:
        np.testing.assert_array_equal(
            search_transformed(scale, shift).returns, scale * baseline.returns + shift
        )


@parametrize_methods
def test_search_stops_at_the_target(method):
    run = run_search(method, target=-0.05)
    assert run.stopped == "target" and run.best_return >= -0.05
    assert run.episodes_to(-0.05) == np.argmax(run.returns >= -0.05) + 3 <= run.episodes < 600


@pytest.mark.parametrize(
    "method",
    [
        agents.PSO(),
        agents.CMAES(start=[0] * 4),
        agents.CMAES(start=[1, 0, 1, 0], population=4),
        agents.CMATWEANN(add_node=0, add_edge=0, start=[0] * 4),
        agents.NelderMead(start=[0] * 4),
        agents.NelderMead(start=[1, 0, 1, 0]),
    ],
)
def test_method_started_on_a_bound_reaches_an_optimum_on_the_opposite_bound(method):
    _, points = run_optimizer(
        method, gym.spaces.Box(0, 1, (4,), float), lambda x: x.sum(axis=1), 1500
    )
    assert points.min() >= 0 and points.max() <= 1
    assert points.sum(axis=1).max() > 3.99


def test_matlab_simplex_perturbs_each_parameter_by_five_percent():
    start = np.array([2, -4, 6, 10, 1, -1, 0, 3, 5, -5.0])
    run = agents.search(SWIMMER, agents.CPG(), agents.NelderMead(simplex="matlab", start=start), 11)
    steps = np.diag([0.1, -0.2, 0.3, -0.5, 0.05, -0.05, 0.00025, 3 * 0.05, 0.25, -0.25])
    steps[7, 7] = -0.15  # As at 10, the upper bound reverses the step.
    expected = agents.evaluate(SWIMMER, agents.CPG(), np.vstack([start, start + steps]))
    np.testing.assert_allclose(run.returns, expected, atol=1e-5)


def test_ipop_restarts_double_the_population_and_reset_the_topology():
    method = agents.CMATWEANN(population=8, add_node=1, add_edge=0, restarts=2)
    run = run_search(method, lambda action, env: 0.0, 200)
    assert run.restarts == 2
    assert run.sizes[run.sizes[:, 1] == 0, 0].tolist() == [0, 2 + 4 * 8, 2 + 4 * 8 + 4 * 16]


@pytest.mark.parametrize(
    ("make_method", "message"),
    [
        (lambda: agents.CMAES(sigma=0), "sigma"),
        (lambda: agents.CMAES(population=1), "population"),
        (lambda: agents.CMAES(start="middle"), "'center', 'random'"),
        (lambda: agents.CMAES(start=[0, 0]), "shape"),
        (lambda: agents.CMAES(start=[11] * 10), "bounds"),
        (lambda: agents.NelderMead(simplex="wide"), "'axes', 'matlab', 'random'"),
        (lambda: agents.CMATWEANN(add_node=0.6, add_edge=0.6), "sum"),
        (lambda: agents.CMATWEANN(), "no topology"),
        (lambda: agents.PSO(restarts=-1), "restarts"),
        (lambda: agents.PSO, r"PSO\(\)"),
    ],
)
def test_invalid_method_arguments_raise_value_error(make_method, message):
    with pytest.raises(ValueError, match=message):
        agents.search(SWIMMER, agents.CPG(), make_method(), 10)

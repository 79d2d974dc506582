"""`evaluate`: agreement with the Gymnasium interface, seeding and argument validation."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    ACROBOT,
    IDS,
    PENDULUM,
    RANDOMIZED_KWARGS,
    SWIMMER,
    TARGET_SWIMMER,
    compute_reference_return,
    run_python,
)

import agents
from agents.policies import EnvInterface
from swim_envs import Model


def is_supported(env_id, policy):
    try:
        agents.parameter_space(env_id, policy)
    except ValueError:
        return False
    return True


def make_grown_network():
    rng, network = np.random.default_rng(0), agents.RecurrentNet()
    interface = EnvInterface.from_env(gym.make(PENDULUM))
    for _ in range(4):
        network = network.add_random_node(interface, rng).add_random_edge(interface, rng)
    return network


POLICIES = agents.CPG(), agents.RecurrentNet(), agents.MLP((5, 4))
CASES = [
    (env_id, policy, {}) for env_id in IDS for policy in POLICIES if is_supported(env_id, policy)
] + [
    (TARGET_SWIMMER, agents.SteeredCPG(), RANDOMIZED_KWARGS[TARGET_SWIMMER]),
    (ACROBOT, agents.BlendedLQR.from_model(Model(ACROBOT)), RANDOMIZED_KWARGS[ACROBOT]),
    (SWIMMER, agents.CPG(), RANDOMIZED_KWARGS[SWIMMER]),
    (PENDULUM, agents.MLP(()), RANDOMIZED_KWARGS[PENDULUM] | {"frame_skip": 2}),
    (SWIMMER, agents.CPG(), {"frame_skip": 3, "link_length": 0.5, "max_episode_steps": 77}),
    (PENDULUM, agents.RecurrentNet(3), {"observation": "angles", "damping": 0.1, "substeps": 2}),
    (PENDULUM, make_grown_network(), {"reset_noise": 0.2}),
]


def sample_candidates(env_id, policy, env_kwargs, candidate_count):
    size = agents.parameter_space(env_id, policy, env_kwargs=env_kwargs).shape[0]
    return np.random.default_rng(0).uniform(-2, 2, (candidate_count, size))


@pytest.mark.parametrize(("env_id", "policy", "env_kwargs"), CASES)
def test_compiled_returns_equal_gymnasium_returns_bit_for_bit(env_id, policy, env_kwargs):
    parameters = sample_candidates(env_id, policy, env_kwargs, 301)

    def evaluate_rows(rows, workers):
        return agents.evaluate(env_id, policy, rows, env_kwargs=env_kwargs, seed=3, workers=workers)

    returns = evaluate_rows(parameters, 1)
    for index in (0, 17, 300):
        controller = agents.Controller.from_parameters(
            env_id, policy, parameters[index], env_kwargs=env_kwargs
        )
        assert (
            compute_reference_return(controller, seed=3)
            == returns[index]
            == evaluate_rows(parameters[index], 1)
        )
    for candidate_count, workers in [
        (0, 2),
        (1, 2),
        (7, 1),
        (11, 2),
        (17, 3),
        (25, 1),
        (301, 2),
        (301, 5),
    ]:
        np.testing.assert_array_equal(
            evaluate_rows(parameters[::-1][:candidate_count], workers),
            returns[::-1][:candidate_count],
        )


@pytest.mark.parametrize("variables", [{"SWIM_ENVS_WITHOUT": name} for name in ("avx512f", "avx")])
def test_returns_do_not_depend_on_the_instruction_set(variables):
    code = """
        import agents, helpers, numpy as np
        cases = [(helpers.SWIMMER, agents.CPG(), 10), (helpers.PENDULUM, agents.RecurrentNet(), 20)]
        for env_id, policy, size in cases:
            parameters = np.random.default_rng(0).uniform(-2, 2, (4, size))
            returns = agents.evaluate(env_id, policy, parameters)
            env_kwargs = helpers.RANDOMIZED_KWARGS[env_id]
            print(agents.evaluate(env_id, policy, parameters, env_kwargs=env_kwargs))
            controller = agents.Controller.from_parameters(env_id, policy, parameters[3])
            assert returns[3] == helpers.compute_reference_return(controller)
            print(returns.tolist())
    """
    assert run_python(code, **variables) == run_python(code)


@pytest.mark.parametrize("env", [PENDULUM, lambda **env_kwargs: gym.make(PENDULUM, **env_kwargs)])
def test_episode_k_starts_from_seed_plus_k(env):
    policy, env_kwargs = agents.RecurrentNet(), {"reset_noise": 0.5}
    parameters = sample_candidates(PENDULUM, policy, env_kwargs, 2)
    controller = agents.Controller.from_parameters(
        PENDULUM, policy, parameters[1], env_kwargs=env_kwargs
    )
    mean_returns = agents.evaluate(
        env, policy, parameters, env_kwargs=env_kwargs, episodes=3, seed=8
    )
    assert mean_returns[1] == np.mean(
        [compute_reference_return(controller, seed) for seed in (8, 9, 10)]
    )


def test_diverged_episode_returns_nan_on_both_backends():
    parameters = np.vstack([np.zeros(10), np.ones(10)])
    env_kwargs = {"normal_drag": 2000, "substeps": 1}
    for env in (SWIMMER, lambda **env_kwargs: gym.make(SWIMMER, **env_kwargs)):
        returns = agents.evaluate(env, agents.CPG(), parameters, env_kwargs=env_kwargs)
        np.testing.assert_array_equal(returns, [0, np.nan])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parameters": np.zeros((2, 19))}, "shape"),
        ({"parameters": np.zeros((2, 2, 20))}, "shape"),
        ({"parameters": np.full((2, 20), np.nan)}, "NaN"),
        ({"episodes": 0}, "episodes"),
        ({"seed": -1}, "seed"),
        ({"workers": 0}, "workers"),
        ({"device": "gpu"}, "'cpu', 'cuda'"),
        ({"policy": agents.RecurrentNet}, r"RecurrentNet\(\)"),
        ({"env": gym.make(PENDULUM)}, "function"),
        ({"env_kwargs": {"max_episode_steps": 499}}, "cost_start"),
        ({"env": lambda: gym.make(PENDULUM, max_episode_steps=499)}, "cost_start"),
        ({"env": "CartPole-v1", "device": "cuda"}, "runs only"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(arguments, message):
    valid_arguments = {
        "env": PENDULUM,
        "policy": agents.RecurrentNet(),
        "parameters": np.zeros((2, 20)),
    }
    with pytest.raises(ValueError, match=message):
        agents.evaluate(**valid_arguments | arguments)

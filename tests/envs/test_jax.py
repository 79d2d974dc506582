"""The JAX environments, compared with the CPU environments."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import IDS, PENDULUM, RANDOMIZED_KWARGS, SWIMMER, import_example

import swim_envs.jax

KEY = jax.random.key(0)
CASES = [(env_id, {}) for env_id in IDS] + [
    ("MyCartPole-v0", {"frame_skip": 2}),
    (PENDULUM, {"friction": 0.1, "substeps": 2, "frame_skip": 3, "observation": "angles"}),
]


@pytest.mark.parametrize(("env_id", "env_kwargs"), CASES)
@pytest.mark.parametrize(("is_float64", "tolerance"), [(True, 1e-10), (False, 1e-4)])
def test_step_from_random_states_matches_the_cpu_environment(
    env_id, env_kwargs, is_float64, tolerance
):
    import_example("cart_pole")
    cpu_env, rng = gym.make(env_id, **env_kwargs), np.random.default_rng(0)
    with jax.enable_x64(is_float64):
        env, params = swim_envs.jax.make(env_id, **env_kwargs)
        for _ in range(10):
            initial_state = rng.uniform(-1, 1, len(cpu_env.unwrapped.state)) * rng.choice([0.1, 3])
            action = rng.uniform(-1.2, 1.2, env.num_actions)
            cpu_env.reset(options={"state": initial_state, "time": 5})
            expected = cpu_env.step(action)
            _, state, reward, done, info = env.step(
                KEY, env.reset(KEY, params, initial_state, 5)[1], action, params
            )
            assert done == expected[2] and reward == pytest.approx(expected[1], abs=tolerance)
            np.testing.assert_allclose(info["final_observation"], expected[0], atol=1e-4)
            assert {name: float(info[name]) for name in expected[4]} == pytest.approx(
                {name: float(value) for name, value in expected[4].items()}, abs=tolerance
            )
            if not done:
                np.testing.assert_allclose(
                    state.state, cpu_env.unwrapped.state, rtol=0, atol=tolerance
                )


def test_params_under_scan_support_vmap_and_grad():
    with jax.enable_x64(True):
        env_kwargs = {"cost_start": 0, "action_delay": 1, "smoothness_cost_weight": 0.1}
        env, params = swim_envs.jax.make(PENDULUM, **env_kwargs)

        def compute_jax_return(length):
            episode_params = params.replace(lengths=length)

            def take_step(state, _):
                return env.step(KEY, state, jnp.array([0.5, -0.25]), episode_params)[1:3]

            return jax.lax.scan(take_step, env.reset(KEY, episode_params)[1], length=40)[1].sum()

        def compute_cpu_return(length):
            cpu_env = gym.make(PENDULUM, lengths=length, substeps=1, **env_kwargs)
            cpu_env.reset()
            return sum(cpu_env.step([0.5, -0.25])[1] for _ in range(40))

        lengths = jnp.array([0.9, 1.2])
        returns, gradients = jax.jit(jax.vmap(jax.value_and_grad(compute_jax_return)))(lengths)
        assert returns.tolist() == pytest.approx(
            [compute_cpu_return(0.9), compute_cpu_return(1.2)], abs=1e-9
        )
        assert float(gradients[1]) == pytest.approx(
            (compute_cpu_return(1.20001) - compute_cpu_return(1.19999)) / 2e-5, rel=1e-6
        )


def test_autoreset_with_domain_randomization_resamples_the_parameters():
    env, params = swim_envs.jax.make(
        SWIMMER, split_done=True, max_episode_steps=2, **RANDOMIZED_KWARGS[SWIMMER]
    )
    keys = jax.random.split(KEY, (3, 500))
    step_envs = jax.vmap(env.step, (0, 0, None, None))
    _, initial_states = jax.vmap(env.reset, (0, None))(keys[0], params)
    _, intermediate_states, _, _, first_truncated, _ = step_envs(
        keys[1], initial_states, jnp.ones(2), params
    )
    observations, reset_states, _, terminated, truncated, _ = step_envs(
        keys[2], intermediate_states, jnp.ones(2), params
    )
    assert truncated.all()
    assert not (first_truncated.any() or terminated.any() or reset_states.time.any())
    history = initial_states, intermediate_states, reset_states
    masses = np.array([state.sampled_parameters["link_mass"] for state in history])
    assert (masses[0] == masses[1]).all() and (masses[1] != masses[2]).all()
    assert 0.8 <= masses.min() < 0.81 < 1.19 < masses.max() <= 1.2
    assert set(reset_states.sampled_parameters["action_delay"].tolist()) == {0, 1, 2, 3}
    assert np.std(observations[:, 6] - reset_states.state[:, 8]) == pytest.approx(0.1, rel=0.15)
    assert env.action_space(params).contains(env.action_space(params).sample(KEY))

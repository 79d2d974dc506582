"""Initial-state distributions, asymmetric actions, labels and reset options."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import N_LINK_SWIMMER, TARGET_SWIMMER, compute_reference_return, register_task

import agents
import swim_envs
from swim_envs.tasks import NLinkSwimmer

RANDOM_START = register_task(
    fields={"center": 5.0},
    sample_start=lambda self, rng: [self.center + rng.exponential()],
)
THRUSTER = register_task(
    fields={"min_torque": 1.0, "max_torque": 5.0}, action_labels=lambda self: ["thrust (N)"]
)


def test_sample_start_gives_equal_episodes_on_every_path():
    kwargs = {"randomize": {"center": (10, 20)}}
    env = gym.make(RANDOM_START, **kwargs).unwrapped
    starts = [(env.reset(seed=seed)[0][0], env.physics["center"]) for seed in range(30)]
    assert all(center < start < center + 9 for start, center in starts)
    observations, _ = gym.make_vec(RANDOM_START, 30, **kwargs).reset(seed=0)
    assert observations[:, 0].tolist() == [start for start, _ in starts]
    controller = agents.Controller.from_parameters(
        RANDOM_START, agents.MLP(()), [0.01, 0], env_kwargs=kwargs
    )
    expected = [compute_reference_return(controller, seed) for seed in range(3)]
    assert controller.returns(episodes=3).tolist() == expected


def test_an_override_that_calls_the_default_keeps_reset_noise():
    env_ids = (
        register_task(),
        register_task(sample_start=lambda *args: swim_envs.Task.sample_start(*args)),
    )
    first, second = (gym.make(x, reset_noise=0.5).reset(seed=1)[0] for x in env_ids)
    assert first == second != 0


def test_jax_samples_the_same_distribution():
    jax = pytest.importorskip("jax")
    import swim_envs.jax

    env, params = swim_envs.jax.make(RANDOM_START)
    observations, _ = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 4000))
    assert (observations.min(), observations.mean()) == pytest.approx((5, 6), abs=0.06)
    assert not hasattr(params, "center")  # A change would have no effect.


@pytest.mark.parametrize("result", [[1.0, 2.0], [np.nan], None])
def test_an_invalid_start_names_the_hook(result):
    with pytest.raises(ValueError, match="sample_start"):
        gym.make(register_task(sample_start=lambda self, rng: result)).reset()


@pytest.mark.parametrize(("action", "torque"), [(-2, 1), (-1, 1), (0, 3), (0.5, 4), (1, 5)])
def test_actions_span_min_torque_to_max_torque(action, torque):
    episode = agents.play(lambda _: [action], THRUSTER)
    assert episode.states[-1, 0] == pytest.approx(0.1 * torque)
    axes = episode.plot().axes[-2]
    assert (axes.get_ylabel(), axes.lines[0].get_ydata()[0]) == ("command (N)", torque)


def test_min_torque_reaches_the_model_the_controller_file_and_the_export(tmp_path):
    assert swim_envs.Model(THRUSTER).min_torque.tolist() == [1]
    agents.Controller.from_parameters(THRUSTER, agents.MLP(()), [0, 0]).save(tmp_path / "c.json")
    agents.Controller.load(tmp_path / "c.json").export(tmp_path / "c.c")
    assert "5, and 1 at an action of -1" in (tmp_path / "c.c").read_text()


@pytest.mark.parametrize("min_torque", [6.0, (0.0, 0.0)])
def test_an_invalid_min_torque_is_rejected(min_torque):
    with pytest.raises(ValueError, match="min_torque"):
        gym.make(THRUSTER, min_torque=min_torque)


def test_min_torque_can_be_randomized_but_not_above_max_torque():
    env = gym.make(THRUSTER, randomize={"min_torque": (2, 3)}).unwrapped
    env.reset(seed=0)
    assert env.step([-1])[0][0] == pytest.approx(0.01 * env.physics["min_torque"])
    with pytest.raises(ValueError, match="must not exceed"):
        gym.make(THRUSTER, randomize={"max_torque": (0.5, 3)})


def test_a_min_torque_with_its_own_meaning_is_rejected():
    with pytest.raises(ValueError, match="declares and uses min_torque"):
        register_task(fields={"min_torque": 0.2}, rates=lambda self, x, u: [u[0] - self.min_torque])


@pytest.mark.parametrize("entries", [{"goal": (7,)}, {"goal": 0}, {"state": (0,)}])
def test_invalid_option_entries_are_rejected(entries):
    with pytest.raises(ValueError, match="option_entries"):
        gym.make(register_task(option_entries=entries))


def test_the_target_has_a_uniform_bearing_at_target_distance():
    envs = gym.make_vec(TARGET_SWIMMER, 2000, target_distance=3, links=3)
    observations, info = envs.reset(seed=0)
    np.testing.assert_allclose(info["distance"], 3)
    counts, _ = np.histogram(np.arctan2(*observations[:, :-3:-1].T), 8, (-np.pi, np.pi))
    assert 200 < counts.min() <= counts.max() < 300


def test_the_target_is_observed_in_the_frame_of_the_middle_link():
    env = gym.make(TARGET_SWIMMER, links=3)
    state = [1, 2, 0, np.pi / 2, 0, 0, 0, 0, 0, 0, 9, 9]
    observation, info = env.reset(options={"state": state, "target": (1.0, 2.4)})
    np.testing.assert_allclose(observation[-2:], (0.4, 0), atol=1e-7)
    assert info == {
        "x_position": 1,
        "y_position": 2,
        "distance": pytest.approx(0.4),
        "is_success": True,
        "reward_distance": 0,
        "reward_ctrl": 0,
    }
    env.unwrapped.set_option("target", (-2, 2))
    observation, reward, *_, info = env.step([0, 0])
    np.testing.assert_allclose(observation[-2:], (0, 3), atol=1e-7)
    assert (reward, info["is_success"]) == (pytest.approx(-0.03), False)


def test_the_target_swimmer_has_the_dynamics_of_the_plain_one():
    rng = np.random.default_rng(0)
    states, torques = rng.normal(size=(9, 18)), rng.normal(size=(9, 5))
    expected = swim_envs.Model(N_LINK_SWIMMER).step(states[:, :-2], torques)
    actual = swim_envs.Model(TARGET_SWIMMER).step(states, torques)
    np.testing.assert_array_equal(actual, np.hstack([expected, states[:, -2:]]))


def test_a_vector_environment_takes_one_target_per_row():
    envs, targets = gym.make_vec(TARGET_SWIMMER, 3), np.arange(6.0).reshape(3, 2)
    envs.reset(options={"target": (7, 7)})
    envs.reset(options={"target": targets, "reset_mask": np.array([True, False, True])})
    assert envs.state[:, -2:].tolist() == [[0, 1], [7, 7], [4, 5]]


@pytest.mark.parametrize("target", [(1,), (np.nan, 0), "ab", (1e300, 0)])
def test_an_invalid_target_is_rejected(target):
    with pytest.raises(ValueError, match="target"):
        gym.make(TARGET_SWIMMER).reset(options={"target": target})


def test_the_reward_threshold_follows_the_link_count():
    thresholds = [gym.make(N_LINK_SWIMMER, links=n).spec.reward_threshold for n in (2, 3, 6, 32)]
    assert thresholds == [None, 8, 10, 7]
    assert gym.make_vec(N_LINK_SWIMMER, 2, links=3).spec.reward_threshold == 8
    env = gym.make(N_LINK_SWIMMER, links=3)
    assert gym.make(env.spec).spec.reward_threshold == 8
    assert gym.make(register_task(NLinkSwimmer, reward_threshold=1.5)).spec.reward_threshold == 1.5

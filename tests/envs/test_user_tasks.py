"""User-defined tasks, on every interface and backend."""

import sys
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from helpers import compute_reference_return, import_example

import agents
import swim_envs

CartPole, ENV_ID = import_example("cart_pole").CartPole, "MyCartPole-v0"
SLIDER_VELOCITY = 1.0


def test_cart_pole_example_in_random_states_matches_gymnasium_dynamics_and_termination():
    reference_env, env = gym.make("CartPole-v1").unwrapped, gym.make(ENV_ID)
    for state in np.random.default_rng(0).uniform(-1, 1, (60, 4)) * [3, 2, 0.25, 2]:
        reference_env.reset()
        reference_env.state = state.copy()
        reference_env.step(1)  # One Euler step, from which the derivative follows.
        np.testing.assert_allclose(
            swim_envs.Model(ENV_ID).rates(state, [10]),
            (reference_env.state - state) / 0.02,
            atol=1e-11,
        )
        env.reset(options={"state": state})
        (x, _, angle, _), _, terminated, *_ = env.step([1])
        assert terminated == (
            abs(x) > reference_env.x_threshold or abs(angle) > reference_env.theta_threshold_radians
        )
    assert env.unwrapped.time == env.unwrapped.dt == 0.02 and env.unwrapped.pole_mass == 0.1


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_vector_env_with_terminating_episodes_matches_sync_vector_env(autoreset_mode):
    env_kwargs = {"max_episode_steps": 9, "frame_skip": 3, "randomize": {"pole_mass": (0.1, 1)}}
    envs = gym.make_vec(ENV_ID, 21, autoreset_mode=autoreset_mode, **env_kwargs)
    sync_envs = gym.make_vec(ENV_ID, 21, "sync", {"autoreset_mode": autoreset_mode}, **env_kwargs)
    assert data_equivalence(envs.reset(seed=1), sync_envs.reset(seed=1), exact=True)
    envs.action_space.seed(0)
    done_counts = np.zeros(2)
    for _ in range(60):
        result = envs.step(actions := envs.action_space.sample())
        assert data_equivalence(result, sync_envs.step(actions), exact=True)
        done_counts += np.sum(result[2:4], axis=1)
    assert done_counts.min() > 10


@pytest.mark.parametrize("env_kwargs", [{}, {"frame_skip": 4, "observation_noise": 0.01}])
def test_compiled_backend_with_early_termination_matches_returns_and_step_counts(env_kwargs):
    policy, weights = agents.MLP(()), np.random.default_rng(0).normal(0.5, 1, (40, 5))
    returns = agents.evaluate(ENV_ID, policy, weights, env_kwargs=env_kwargs, seed=7)
    for parameters, compiled_return in zip(weights, returns, strict=True):
        controller = agents.Controller.from_parameters(
            ENV_ID, policy, parameters, env_kwargs=env_kwargs
        )
        assert compute_reference_return(controller, 7) == compiled_return
    assert returns.min() < 20 and returns.max() > 100
    if not env_kwargs:
        run = agents.search(ENV_ID, policy, agents.PSO(adapt=False), 1)
        assert run.steps == run.best_return < 500


def test_workers_with_a_locally_registered_task_match_the_serial_result():
    @dataclass(frozen=True, kw_only=True)
    class LocalCartPole(CartPole):
        gravity: float = 3.0

    swim_envs.register("LocalPole-v0", LocalCartPole, max_episode_steps=50)
    args = "LocalPole-v0", {"PSO": (agents.MLP(()), agents.PSO())}, 60, 2
    # Without its module, the class is pickled by value, as a class defined in a script is.
    sys.modules.pop("cart_pole")
    serial_run, parallel_run = (agents.compare(*args, workers=n).runs["PSO"][1] for n in (1, 2))
    np.testing.assert_array_equal(serial_run.returns, parallel_run.returns)


@dataclass(frozen=True, kw_only=True)
class Slider(swim_envs.Task):
    """A point that moves at the constant velocity `SLIDER_VELOCITY`."""

    start = (0.0,)
    max_torque = 1.0

    def rates(self, state, torque):
        return (SLIDER_VELOCITY,)

    def reward(self, state, torque, time):
        return state[0]

    def draw(self, canvas, state):
        canvas.disc((255, 0, 255), (100 + state[0], 200), 9)


def test_task_edited_at_runtime_is_retraced_and_uses_its_draw_method(monkeypatch):
    swim_envs.register("Slider-v0", Slider, max_episode_steps=1)
    for velocity in (1.0, 3.0):
        monkeypatch.setitem(globals(), "SLIDER_VELOCITY", velocity)
        env = gym.make("Slider-v0", render_mode="rgb_array")
        env.reset()
        assert (
            env.step([0])[1]
            == agents.evaluate("Slider-v0", agents.MLP(()), [0, 0])
            == pytest.approx(velocity / 100)
        )
    assert env.render()[200, 100].tolist() == [255, 0, 255]


def test_invalid_task_class_raises_an_error_with_a_remedy():
    class Branching(Slider):
        def reward(self, state, torque, time):
            return 1.0 if state[0] > 0 else 0.0

    class Undecorated(Slider):
        mass: float = 1.0

    class Incomplete(swim_envs.Task):
        pass

    swim_envs.register("Branching-v0", Branching)
    with pytest.raises(TypeError, match=r"where\(x > 0, a, b\)"):
        gym.make("Branching-v0")
    for task, message in [
        (Undecorated, "@dataclass"),
        (Incomplete, "rates, reward, start, max_torque"),
        (Slider(), "subclass"),
    ]:
        with pytest.raises(ValueError, match=message):
            swim_envs.register("InvalidClass-v0", task)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"terminated": lambda self, state: state[0]}, "terminated must return a comparison"),
        ({"reward": lambda *_: None}, "reward must return a number"),
        ({"observe": lambda self, state, time: state[0]}, "sequence of numbers"),
        ({"rates": lambda self, state, torque: (torque / 2,)}, "torque are sequences"),
        ({"rates": lambda *_: (1, 2)}, "1 numbers"),
        ({"__post_init__": lambda self: None}, "super"),
        ({"reset_noise": 0.1}, "needs an annotation"),
        ({"angle_entries": (1,)}, "angle_entries"),
    ],
)
def test_task_with_an_invalid_member_raises_an_error_that_names_it(members, message):
    with pytest.raises(ValueError, match=message):
        gym.registry.pop("InvalidMember-v0", None)
        swim_envs.register("InvalidMember-v0", type("InvalidMember", (Slider,), members))
        gym.make("InvalidMember-v0", reset_noise=0.1).reset()


def test_task_with_integer_defaults_accepts_overrides_and_randomization():
    @dataclass(frozen=True, kw_only=True)
    class IntegerDefaults(Slider):
        mass: float = 1
        max_torque: tuple = (2, 1)

    swim_envs.register("IntegerDefaults-v0", IntegerDefaults)
    env = gym.make("IntegerDefaults-v0", max_torque=[1, 2], randomize={"mass": (2, 3)})
    env.reset()
    assert env.unwrapped.physics["max_torque"] == (1, 2) and 2 < env.unwrapped.physics["mass"] < 3

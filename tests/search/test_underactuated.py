"""The acrobot and the pendubot, `BlendedLQR`, and the RealAIGym scores."""

import gymnasium as gym
import numpy as np
import pytest
import realaigym_reference as reference
import scipy.linalg
from helpers import ACROBOT, PENDUBOT, PENDULUM, SWIMMER, import_example, register_task

import agents
from agents.cli import main
from agents.policies.lqr import solve_riccati
from agents.rollouts.actor import Actor
from agents.training.imitation import fit_demonstrations, plan_demonstrations
from swim_envs import Model

ENV_IDS = {"acrobot": ACROBOT, "pendubot": PENDUBOT}
TARGET_SCORES = {"acrobot": (0.67, 0.85), "pendubot": (0.69, 0.93)}


def make_reference_policy(controller):
    def create_policy(count):
        actor = Actor(controller.policy.fit(controller.interface), count)
        actor.reset(controller.parameters)

        def compute_torques(states):
            trigonometric = [f(angle) for angle in states.T[:2] for f in (np.cos, np.sin)]
            observations = np.column_stack([*trigonometric, 0.1 * states[:, 2:]])
            return 6 * actor.act_on_batch(observations.astype(np.float32))[:, 0].astype(float)

        return compute_torques

    return create_policy


def make_lqr_controller(env_id, **options):
    policy = agents.BlendedLQR.from_model(Model(env_id), **options)
    parameters = np.zeros(agents.parameter_space(env_id, policy).shape)
    return agents.Controller.from_parameters(env_id, policy, parameters)


@pytest.mark.parametrize("robot", ENV_IDS)
def test_the_dynamics_match_the_reference_and_a_push_reaches_both_joints(robot):
    state, push = np.array([0.3, -1.2, 2.0, -5.0]), np.array([0.4, -0.7])
    env = gym.make(ENV_IDS[robot])
    env.reset(options={"state": state})
    env.unwrapped.apply_push(push, 1.0)
    env.step([0.5])
    torque = push + 3 * np.eye(2)[reference.DRIVEN_JOINT[robot]]
    slopes = [np.zeros(4)]
    for fraction in (0, 0.5, 0.5, 1):
        point = state + 0.002 * fraction * slopes[-1]
        slopes.append(reference.compute_rates(reference.NOMINAL, point, torque))
    expected = state + 0.002 / 6 * np.dot([0, 1, 2, 2, 1], slopes)
    np.testing.assert_allclose(env.unwrapped.state, expected, rtol=0, atol=1e-12)


def test_the_reward_is_one_at_rest_upright_and_each_cost_has_its_formula():
    assert Model(ACROBOT).rollout([0, 0, 0, 0], [[0]])[1] == pytest.approx(1)
    state, plain = [2.0, 1.0, 3.0, -4.0], Model(ACROBOT)
    (next_state,), (reward,) = plain.rollout(state, [[2]])
    costs = {
        "rate": next_state[2:] @ next_state[2:],
        "torque": 4,
        "power": -2 * next_state[3],
        "time": 1,
    }
    for name, cost in costs.items():
        model = Model(ACROBOT, **{f"{name}_cost_weight": 0.5})
        assert model.rollout(state, [[2]])[1][0] == pytest.approx(reward - 0.5 * cost)


def test_the_first_action_has_no_smoothness_cost():
    episodes = [
        agents.play(
            lambda _, actions=iter([[1.0], [0.5]]): next(actions),  # noqa: B008
            ACROBOT,
            {"smoothness_cost_weight": weight, "max_episode_steps": 2},
        )
        for weight in (0, 1)
    ]
    np.testing.assert_allclose(episodes[0].rewards - episodes[1].rewards, [0, 0.25])


def test_the_riccati_solution_matches_scipy():
    A, B = Model(ACROBOT).linearize(np.zeros(4), [0])
    expected = scipy.linalg.solve_discrete_are(A, B, np.eye(4), np.eye(1))
    np.testing.assert_allclose(solve_riccati(A, B, np.eye(4), np.eye(1)), expected, rtol=1e-7)


@pytest.mark.parametrize("observation", ["cos_sin", "angles"])
@pytest.mark.parametrize(
    ("env_id", "equilibrium"), [(ACROBOT, [0, 0, 0, 0]), (PENDUBOT, [0.3, -0.3, 0, 0])]
)
def test_zero_parameters_hold_the_equilibrium(env_id, equilibrium, observation):
    kwargs = {"observation": observation}
    policy = agents.BlendedLQR.from_model(Model(env_id, **kwargs), 3, equilibrium)
    parameters = np.zeros(agents.parameter_space(env_id, policy, env_kwargs=kwargs).shape)
    controller = agents.Controller.from_parameters(env_id, policy, parameters, env_kwargs=kwargs)
    env = gym.make(env_id, **kwargs)
    observation, _ = env.reset(options={"state": np.add(equilibrium, [0.01, 0.01, 0, 0])})
    for _ in range(3000):
        observation, *_ = env.step(controller(observation))
    np.testing.assert_allclose(env.unwrapped.state, equilibrium, atol=1e-3)


def test_the_regulator_alone_balances_a_users_task_and_survives_a_file(tmp_path):
    import_example("cart_pole")
    controller = make_lqr_controller("MyCartPole-v0")
    controller.save(tmp_path / "controller.json")
    loaded = agents.Controller.load(tmp_path)
    assert loaded.policy == controller.policy
    assert loaded.returns(episodes=20).tolist() == [500] * 20


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (ACROBOT, {"equilibrium": [1, 0, 0, 0]}, "no torque holds"),
        (PENDULUM, {"equilibrium": [np.pi / 2, 0, 0, 0]}, "beyond its limit"),
        (ACROBOT, {"equilibrium": [0, 0]}, "shape"),
        (SWIMMER, {}, "whole state"),
        (register_task(rates=lambda self, state, torque: [state[0]]), {}, "cannot stabilize"),
    ],
)
def test_an_unsuitable_equilibrium_is_rejected(env_id, options, message):
    with pytest.raises(ValueError, match=message):
        make_lqr_controller(env_id, **options)


def test_the_imitation_of_a_planned_trajectory_swings_the_pendubot_up():
    controller, rng = make_lqr_controller(PENDUBOT), np.random.default_rng(0)
    demonstrations = plan_demonstrations(Model(PENDUBOT).task, controller.policy, 2.0, rng)
    fitted_policy = controller.policy.fit(controller.interface)
    controller.parameters = fit_demonstrations(fitted_policy, demonstrations, rng)
    assert reference.score_performance("pendubot", make_reference_policy(controller))[0] > 0.66


@pytest.mark.parametrize("robot", ENV_IDS)
def test_the_pretrained_controller_reaches_its_targets_under_both_scorers(robot):
    controller = agents.Controller.pretrained(robot)
    score, create_policy = (
        agents.score_realaigym(controller, seed=7),
        make_reference_policy(controller),
    )
    performance, metrics = reference.score_performance(robot, create_policy)
    robustness, rates = reference.score_robustness(robot, create_policy, seed=7)
    assert score.metrics == pytest.approx(metrics, rel=1e-5)
    assert score.performance == pytest.approx(performance, abs=1e-6)
    assert score.success_rates == pytest.approx(rates, abs=0.07)  # A fall is chaotic.
    assert np.greater_equal((performance, robustness), TARGET_SCORES[robot]).all()
    assert score.robustness == pytest.approx(robustness, abs=0.015)


def test_a_function_with_a_closure_gets_one_copy_per_episode():
    kwargs, calls = {"frame_skip": 250}, []

    def select_action(observation):
        calls.append(observation)
        return [0.01 * len(calls)]

    score = agents.score_realaigym(select_action, PENDUBOT, env_kwargs=kwargs)
    np.testing.assert_allclose(score.torques[::250], 0.06 * np.arange(1, 21), rtol=1e-6)
    assert score.performance == score.robustness == 0


def test_a_stable_baselines3_model_is_scored_on_the_episode_that_play_gives():
    sb3 = pytest.importorskip("stable_baselines3")
    env = gym.make(ACROBOT, frame_skip=50, max_episode_steps=100)
    model = sb3.PPO("MlpPolicy", env, seed=0)
    expected = agents.play(model, env).states
    np.testing.assert_allclose(agents.score_realaigym(model, env).states[::50], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("env", "env_kwargs", "message"),
    [
        (PENDULUM, None, "requires AcrobotSwingUp"),
        (PENDUBOT, None, "another environment"),
        (ACROBOT, {"masses": 2}, "masses"),
        (ACROBOT, {"tick": 0.003}, "multiple of 0.002"),
        (lambda: gym.wrappers.NormalizeObservation(gym.make(ACROBOT)), None, "wrapper"),
    ],
)
def test_an_environment_outside_the_protocol_is_rejected(env, env_kwargs, message):
    with pytest.raises(ValueError, match=message):
        agents.score_realaigym(agents.Controller.pretrained("acrobot"), env, env_kwargs=env_kwargs)


def test_the_command_prints_the_parts_and_writes_a_figure(tmp_path, capsys):
    assert not main(["eval", "pendubot", "--realaigym", "--out", str(tmp_path)])
    assert {"performance", "smoothness", "robustness", "pulses"} <= {
        *capsys.readouterr().out.split()
    }
    assert {path.name for path in tmp_path.iterdir()} >= {"realaigym.csv", "realaigym.png"}


def test_a_short_search_is_reproducible_and_resumes(tmp_path):
    arguments = {"env": PENDUBOT, "budget": 8000}
    agents.search(**arguments, out=tmp_path, callback=lambda progress: progress.episodes > 2000)
    resumed, uninterrupted = agents.search(**arguments, out=tmp_path), agents.search(**arguments)
    assert resumed.best.parameters.tolist() == uninterrupted.best.parameters.tolist()
    assert resumed.best_return > 4000

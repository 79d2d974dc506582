"""`Task.get_training_defaults`, for users' tasks and for subclasses of the built-in ones."""

import numpy as np
import pytest
from helpers import TARGET_SWIMMER, downgrade_manifest, register_task

import agents
from agents.cli import main
from agents.rollouts import open_backend
from agents.training.randomization import make_training_backend
from swim_envs import TrainingDefaults, maths
from swim_envs.tasks import Acrobot, DoublePendulum, Swimmer, TargetSwimmer


def register_regulator(**members):
    return register_task(
        max_episode_steps=50,
        fields={"gain": 10.0},
        start=(1.0,),
        rates=lambda self, state, torque: [self.gain * torque[0]],
        reward=lambda self, state, torque, time: -abs(state[0]),
        **members,
    )


def test_a_task_with_randomize_gets_several_starts_and_fine_tuning():
    env_kwargs = {"randomize": {"gain": (5, 15)}}
    run = agents.search(register_regulator(), env_kwargs=env_kwargs, budget=60_000)
    assert set(run.choices) == {"CMAES on MLP(hidden=())", "CMAES on MLP(hidden=(16,))"}
    assert len(run.choices) == 3
    assert run.varied_returns.mean() > -5.5  # Full torque all the way gives about -5.


def test_the_hook_sets_the_policy_the_ranges_and_the_budget():
    defaults = TrainingDefaults(
        policy=agents.MLP(2), budget=3000, randomization={"randomize": {"gain": (4, 5)}}
    )
    env_id = register_regulator(get_training_defaults=lambda self: defaults)
    run = agents.search(env_id)
    assert (run.best.policy, run.budget, run.best.env_kwargs) == (agents.MLP(2), 3000, {})
    assert run.varied_returns.max() < -9 < run.best_return  # The nominal gain is higher.
    nominal_run = agents.search(env_id, exact=True)
    assert (nominal_run.best.policy, len(nominal_run.varied_returns)) == (agents.MLP(2), 0)
    assert not main(["train", env_id, "--budget", "300"])


def test_an_invalid_result_of_the_hook_is_rejected():
    with pytest.raises(ValueError, match="get_training_defaults must return"):
        agents.search(register_regulator(get_training_defaults=lambda self: {"budget": 5}))


def test_a_subclass_of_the_swimmer_keeps_its_defaults():
    run = agents.search(register_task(Swimmer, max_episode_steps=300), budget=3000)
    assert run.best.policy == agents.CPG()
    assert run.varied_returns.mean() > 1


def test_a_subclass_of_the_pendulum_may_have_a_positive_reward():
    env_id = register_task(
        DoublePendulum,
        max_episode_steps=200,
        fields={"cost_start": 0.0},
        reward=lambda self, state, torque, time: 1 + maths.cos(state[0]),
    )
    assert agents.search(env_id, budget=5000).varied_returns.mean() > 100


@pytest.mark.parametrize("base", [Acrobot, TargetSwimmer])
def test_a_subclass_whose_observation_does_not_suit_the_default_policy_gets_a_network(base):
    env_id = register_task(
        base,
        observe=lambda self, state, time: state[:2],
        observation_bounds=lambda self: (-np.inf, np.inf),
    )
    assert isinstance(agents.search(env_id, budget=300).best.policy, agents.MLP)


def test_the_users_tick_and_reset_noise_do_not_redefine_the_variants():
    def list_variants(**env_kwargs):
        backend = open_backend("AcrobotSwingUp-v0", env_kwargs)
        defaults = backend.task.get_training_defaults()
        mixture = make_training_backend(backend, defaults, defaults.finetuning)
        return [component.backend.task for component in mixture._components]

    assert list_variants(tick=0.002) == list_variants()
    assert list_variants(reset_noise=0.05)[-1].reset_noise == 10


def test_a_pendulum_with_one_actuator_trains_a_blended_policy_and_reports_its_own_reward():
    env_kwargs = {"max_torque": (10, 0)}
    run = agents.search("DoublePendulumSwingUp-v0", env_kwargs=env_kwargs, budget=3000)
    assert isinstance(run.best.policy, agents.BlendedLQR)
    assert run.best_return == run.best.returns()[0] <= 0


def test_only_an_earlier_release_implies_exact_for_a_stored_nominal_search(tmp_path):
    arguments = {"env_kwargs": {"randomize": {"gain": (5, 15)}}, "budget": 300, "out": tmp_path}
    env_id = register_regulator()
    stored = agents.search(env_id, exact=True, **arguments)
    with pytest.raises(ValueError, match="different experiment, whose exact is True"):
        agents.search(env_id, **arguments)
    downgrade_manifest(tmp_path / "search.json")
    assert agents.search(env_id, **arguments).best_return == stored.best_return


def test_the_pretrained_swimmer_reaches_near_and_far_targets_with_other_drag():
    controller = agents.Controller.pretrained("target")
    ranges = {"target_distance": (2, 6), "normal_drag": (6.75, 8.25)}
    for env_kwargs in ({}, {"randomize": ranges}):
        _, info = agents.evaluate(
            TARGET_SWIMMER,
            controller.policy,
            controller.parameters,
            env_kwargs=env_kwargs,
            episodes=500,
            info=True,
        )
        assert np.mean(info["is_success"]) >= 0.99


def test_list_names_every_id_policy_method_and_controller(capsys):
    assert not main(["list"])
    words = set(capsys.readouterr().out.split())
    assert {TARGET_SWIMMER, "steered-cpg", "blended-lqr", "pycma", "acrobot"} <= words

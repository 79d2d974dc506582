"""Controllers from the default training, evaluated under explicit domain randomization."""

import csv

import numpy as np
import pytest
from helpers import N_LINK_SWIMMER, PENDULUM, SWIMMER, compute_reference_return

import agents

SWIMMER_RANGES = {"link_mass": (0.8, 1.2), "normal_drag": (6, 9), "tangential_drag": (0.24, 0.36)}
PENDULUM_RANGES = {
    "masses": (0.9, 1.1),
    "lengths": (0.95, 1.05),
    "damping": (0, 0.1),
    "action_delay": (0, 2),
}
PENDULUM_RANDOMIZATION = {
    "randomize": PENDULUM_RANGES,
    "reset_noise": 0.1,
    "observation_noise": (0.005, 0.05),
}


@pytest.mark.parametrize("is_pretrained", [True, False])
def test_the_swimmer_controller_is_robust(is_pretrained):
    controller = (
        agents.Controller.pretrained("swimmer")
        if is_pretrained
        else agents.search(SWIMMER, seed=1).best
    )
    assert (
        controller.env_kwargs == {}
        and compute_reference_return(controller) == controller.score >= 8.3
    )
    randomized_returns = controller.returns(
        env_kwargs={"randomize": SWIMMER_RANGES, "reset_noise": 0.1}, episodes=2000
    )
    assert randomized_returns.mean() >= 8.2 and randomized_returns.mean() == pytest.approx(
        controller.varied_score, abs=0.1
    )
    assert controller.returns(env_kwargs={"frame_skip": 2, "max_episode_steps": 500})[0] >= 8.2
    assert controller.returns(env_kwargs={"max_episode_steps": 6000})[0] >= 50


@pytest.mark.parametrize(("is_pretrained", "min_success_rate"), [(True, 0.99), (False, 0.95)])
def test_the_pendulum_controller_is_robust_and_does_not_chatter(is_pretrained, min_success_rate):
    controller = (
        agents.Controller.pretrained("pendulum")
        if is_pretrained
        else agents.search(PENDULUM, seed=1).best
    )
    episode = agents.play(controller)
    assert episode.total == controller.score > -0.01
    assert np.abs(np.diff(episode.actions[499:], axis=0)).max() < 0.05
    assert (
        controller.returns(env_kwargs=PENDULUM_RANDOMIZATION, episodes=2000) > -1
    ).mean() >= min_success_rate


def test_six_links_swim_ten_meters():
    assert agents.search(N_LINK_SWIMMER, budget=15_000).best_return >= 10


def test_domain_randomization_is_centered_on_the_env_kwargs_of_the_user():
    env_kwargs = {"link_mass": 3.0, "randomize": {"normal_drag": (2, 3)}}
    run = agents.search(SWIMMER, budget=8000, env_kwargs=env_kwargs)
    ranges = {"link_mass": (2.4, 3.6), "normal_drag": (2, 3), "tangential_drag": (0.24, 0.36)}
    expected = run.best.returns(env_kwargs={"randomize": ranges, "reset_noise": 0.1}, episodes=500)
    assert run.best.env_kwargs == env_kwargs and run.episodes <= 8000 and run.standard_error
    assert run.varied_returns.mean() == pytest.approx(expected.mean(), rel=0.1)


def test_a_sweep_matches_controller_returns_for_each_parameter():
    controller = agents.Controller.pretrained("pendulum")
    sweep = agents.sweep(controller, episodes=8)
    assert {"masses", "friction", "observation_noise", "action_noise", "action_delay"} < set(
        sweep.values
    )
    assert sweep.values["masses"][-1] == [1.25, 1.25] and sweep.get_success_rates("masses")[10] == 1
    expected = controller.returns(env_kwargs={"action_delay": 9, "reset_noise": 0.1}, episodes=8)
    np.testing.assert_array_equal(sweep.returns["action_delay"][9], expected)
    sweep.save("sweep.csv")
    with open("sweep.csv", newline="") as file:  # noqa: PTH123
        assert float(list(csv.DictReader(file))[-2]["mean"]) == expected.mean()
    assert len(sweep.plot().axes) == len(sweep.values) == len(repr(sweep).splitlines()) - 1
    with pytest.raises(ValueError, match="masses"):
        agents.sweep(controller, {"masses": [1, 0]})


@pytest.mark.parametrize("budget", [50, 300, 3000])
@pytest.mark.parametrize("name", ["swimmer", "pendulum"])
def test_a_warm_start_preserves_the_return_of_a_good_controller(name, budget):
    start = agents.Controller.pretrained(name)
    run = agents.search(start.env_id, start=start, budget=budget)
    assert run.best_return > start.score - 0.3 and run.episodes > 0.7 * budget
    with pytest.raises(ValueError, match="Omit policy"):
        agents.search(start.env_id, agents.MLP(3), start=start)

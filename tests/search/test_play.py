"""`agents.play`, and the plots, tables and videos of an `Episode`."""

import base64
import csv
import io
import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import PENDULUM, SWIMMER, OneStepEnv, compute_reference_return
from PIL import Image

import agents

SHORT_EPISODE = {"max_episode_steps": 12, "reset_noise": 0.1}


def test_episode_matches_a_plain_gymnasium_loop():
    controller = agents.Controller.pretrained("swimmer")
    assert agents.play(controller).total == compute_reference_return(controller)
    episode, env = (
        agents.play(controller, env_kwargs=SHORT_EPISODE, seed=3),
        gym.make(SWIMMER, **SHORT_EPISODE),
    )
    np.testing.assert_array_equal(env.reset(seed=3)[0], episode.observations[0])
    for step, action in enumerate(episode.actions):
        expected = (
            episode.observations[step + 1],
            episode.rewards[step],
            False,
            step == 11,
            episode.infos[step],
        )
        np.testing.assert_equal(env.step(action), expected)
    np.testing.assert_array_equal(episode.states[-1], env.unwrapped.state)

    episode.save("episode.csv")
    with Path("episode.csv").open(newline="") as file:
        last_row = list(csv.DictReader(file))[-1]
    assert [float(last_row[name]) for name in ("time", "x (m)", "reward")] == [
        0.12,
        episode.states[-1, 0],
        episode.rewards[-1],
    ]


def test_episode_plot_shows_units_and_clipped_torques():
    figure = agents.play(lambda _: [2, -0.5], PENDULUM, SHORT_EPISODE).plot()
    labels = [axes.get_ylabel() for axes in figure.axes]
    assert labels == [
        "angle (rad)",
        "angular\nvelocity (rad/s)",
        "command (N m)",
        "reward",
    ]
    assert [line.get_ydata()[0] for line in figure.axes[2].lines] == [10, -5]


class RecurrentModel:
    """Alternates between two actions, using the recurrent state of the `predict` API."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic
        step_count = 0 if state is None else state
        return np.array(step_count % 2), step_count + 1


@pytest.mark.parametrize(
    "get_env",
    [
        lambda: "CartPole-v1",
        lambda: lambda **kwargs: gym.make("CartPole-v1", **kwargs),
        lambda: gym.make("CartPole-v1"),
        lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1", render_mode="rgb_array"), abs),
    ],
)
def test_play_accepts_a_recurrent_model_and_renders_any_env_source(get_env):
    episode = agents.play(RecurrentModel(), get_env())
    assert episode.actions[:4].tolist() == [0, 1, 0, 1] and episode.states is None
    data = base64.b64decode(episode._repr_html_().split("base64,")[1].split('"')[0])
    assert Image.open(io.BytesIO(data)).n_frames == math.ceil(len(episode.rewards) / 2) + 1
    assert len(episode.plot().axes) == 3


def test_float_frames_keep_their_gray_level():
    class FloatFrameEnv(OneStepEnv):
        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
        render_mode = "rgb_array"

        def render(self):
            return np.full((9, 9, 3), 0.8)

    agents.play(lambda _: np.zeros(2), FloatFrameEnv()).save("gray.gif")
    assert Image.open("gray.gif").convert("RGB").getpixel((0, 0)) == (204, 204, 204)


def test_invalid_playback_requests_report_the_cause():
    episode = agents.play(lambda _: np.zeros(2), OneStepEnv)
    assert "does not support render_mode" in episode._repr_html_()
    for call, message in [
        (lambda: episode.save("episode.avi"), ".gif"),
        (lambda: agents.play(abs), "pass env"),
        (lambda: agents.play("swimmer", SWIMMER), "Controller"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

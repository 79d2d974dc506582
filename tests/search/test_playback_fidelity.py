"""Playback, videos, figures and saved files reproduce what happened."""

import stat
import threading
import types
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from helpers import SWIMMER, OneStepEnv, register_task
from matplotlib.text import Text
from PIL import Image

import agents
from agents import plots
from swim_envs.rendering.canvas import BLUE


def test_play_passes_action_masks_and_normalized_observations():
    class MaskedEnv(OneStepEnv):
        def action_masks(self):
            return np.array([False, True])

    class Model:
        def get_vec_normalize_env(self):
            return types.SimpleNamespace(normalize_obs=lambda observation: observation / 4)

        def predict(self, observation, action_masks=None):
            return action_masks * observation, None

    assert agents.play(Model(), MaskedEnv).actions.tolist() == [[0, 0.25]]


def test_recorded_values_are_snapshots_and_any_info_value_is_accepted():
    class ReusedBuffers(gym.Wrapper):
        buffer, lock = np.zeros(9, np.float32), threading.Lock()

        def step(self, action):
            self.buffer[:], *rest, _ = self.env.step(action)
            return self.buffer, *rest, {"nested": {"buffer": self.buffer}, "lock": self.lock}

    gait = agents.Controller.pretrained("swimmer")
    episode, expected = agents.play(gait, ReusedBuffers(gym.make(SWIMMER))), agents.play(gait)
    np.testing.assert_array_equal(episode.observations, expected.observations)
    np.testing.assert_array_equal(episode.infos[3]["nested"]["buffer"], expected.observations[4])


class GrowingFramesEnv(OneStepEnv):
    """Seven steps, whose frames get brighter and larger."""

    def __init__(self, fps, render_mode="rgb_array"):
        super().__init__()
        self.render_mode, self.step_count = render_mode, 0
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}

    def step(self, action):
        self.step_count += 1
        return np.ones(1, np.float32), 0.0, self.step_count == 7, False, {}

    def render(self):
        return np.full((32 + self.step_count, 32 + 3 * self.step_count, 3), 30 * self.step_count)


@pytest.mark.parametrize("fps", [0.001, 10, 50, 1e4])
@pytest.mark.parametrize("is_replayed", [False, True])
def test_a_gif_ends_with_the_final_state(fps, is_replayed):
    source = (lambda render_mode=None: GrowingFramesEnv(fps, render_mode)) if is_replayed else None
    agents.play(lambda _: np.zeros(2), source or GrowingFramesEnv(fps)).save("episode.gif")
    with Image.open("episode.gif") as image:
        image.seek(image.n_frames - 1)
        assert image.convert("L").getpixel((16, 16)) == pytest.approx(210, abs=8)


def test_an_mp4_survives_a_change_of_frame_size():
    agents.play(lambda _: np.zeros(2), GrowingFramesEnv(10)).save("episode.mp4")
    _, *frames = imageio_ffmpeg.read_frames("episode.mp4")
    levels = [np.frombuffer(frame, np.uint8).reshape(32, 32, 3)[16, 16, 0] for frame in frames]
    np.testing.assert_allclose(levels, range(0, 240, 30), atol=8)


def test_a_window_reopens_after_pygame_restarts():
    env = gym.make(SWIMMER, render_mode="human")
    env.reset()
    for module in (pygame, pygame.display):
        module.quit()
        module.init()
        assert env.step([0, 0])[1] == 0
    pygame.quit()
    pygame.init()
    env.close()


def test_play_has_the_step_limit_of_search():
    with pytest.raises(ValueError, match="max_episode_steps"):
        agents.play(lambda _: [0, 0], SWIMMER, {"max_episode_steps": 10**12})


@pytest.mark.parametrize(
    "space", [gym.spaces.Discrete(3, dtype=np.int32), gym.spaces.MultiDiscrete([3, 2], np.uint8)]
)
def test_a_controller_file_keeps_the_dtype_of_discrete_spaces(space):
    def make_env():
        env = OneStepEnv(lambda action, env: 0.0)
        env.action_space = space
        return env

    agents.search(make_env, budget=20).best.save("controller.json")
    controller = agents.Controller.load("controller.json")
    assert controller.interface.action_space == space
    assert controller(np.ones(1)) in space and controller.returns(make_env)[0] == 0


def test_saving_keeps_a_symbolic_link_and_the_mode_and_errors_name_the_requested_path(monkeypatch):
    target, link = Path("deployed.json"), Path("latest.json")
    target.touch(0o600)
    link.symlink_to(target)
    (gait := agents.Controller.pretrained("swimmer")).save(link)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert agents.Controller.load(target).env_id == SWIMMER

    def deny_permission(path, content):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "write_bytes", deny_permission)
    with pytest.raises(PermissionError, match=r"'new\.json'"):
        gait.save("new.json")


def test_figures_embed_truetype_fonts_and_show_every_state_label():
    env_id = register_task(state_labels=lambda self: ["_depth (m)"])
    controller = agents.Controller.from_parameters(env_id, agents.MLP(()), [1, 1])
    for figure in (agents.play(controller).plot(), plots.create_figure(plots.network, controller)):
        assert any("_depth" in text.get_text() for text in figure.findobj(Text))
        figure.savefig("figure.pdf")
        assert b"/Type3" not in Path("figure.pdf").read_bytes()


@pytest.mark.parametrize("position", [0, -3, 1e6])
def test_the_default_camera_keeps_the_body_in_view(position):
    env_id = register_task(points=lambda self, state: [(state[0], -1), (state[0] + 0.3, -1)])
    env = gym.make(env_id, render_mode="rgb_array")
    env.reset(options={"state": [position]})
    assert (env.render() == BLUE).all(axis=2).sum() > 800

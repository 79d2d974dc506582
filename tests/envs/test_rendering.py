"""Scenes, windows and video recording."""

import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from helpers import PENDULUM, SWIMMER, run_python
from PIL import Image, ImageSequence

import agents
from agents.playback import adapters, display
from swim_envs.rendering import canvas

ENV_IDS = [SWIMMER, PENDULUM]
NO_DISPLAY = {"DISPLAY": None, "WAYLAND_DISPLAY": None, "SDL_VIDEODRIVER": None}
linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="other systems always have a display"
)


def render_reset_frame(env_id, options=None, **kwargs):
    env = gym.make(env_id, render_mode="rgb_array", **kwargs)
    env.reset(options=options)
    return env.render()


def find_pixels(image, color):
    """Return the row and column of each pixel below the HUD that has `color`."""
    return np.argwhere((image[canvas.HEADER :] == color).all(axis=2))


def test_swimmer_has_a_red_head_in_front_and_antialiased_links():
    image = render_reset_frame(SWIMMER, {"state": [0, 0, 0.3, 0.3, 0.3, 0, 0, 0, 0, 0]})
    head, body = (
        find_pixels(image, canvas.RED).mean(axis=0),
        find_pixels(image, canvas.BLUE).mean(axis=0),
    )
    assert head[1] > body[1] and head[0] < body[0]  # Above and to the right of the body.
    edges = image[canvas.HEADER :, int(body[1]) - 20 : int(body[1]) + 20].reshape(-1, 3)
    assert len(np.unique(edges, axis=0)) > 20


def test_translation_is_visible_with_the_tracking_camera():
    at_origin, translated = (
        render_reset_frame(SWIMMER, {"state": [x, *[0] * 9]}) for x in (0, 1000.3)
    )
    np.testing.assert_array_equal(
        find_pixels(at_origin, canvas.RED), find_pixels(translated, canvas.RED)
    )
    assert (at_origin != translated).any()


def test_pendulum_scene_has_counterclockwise_angles_and_a_cost_indicator():
    image = render_reset_frame(PENDULUM, {"state": [np.pi / 2, 0, 0, 0], "time": 4.99})
    assert find_pixels(image, canvas.BLUE)[:, 1].max() < canvas.WIDTH / 2
    assert len(find_pixels(image, canvas.RED)) == 0
    assert len(find_pixels(render_reset_frame(PENDULUM, {"time": 5}), canvas.RED)) > 0


@pytest.mark.parametrize("size", [0.01, 300])
def test_links_of_any_length_fit_the_frame(size):
    swimmer = render_reset_frame(
        SWIMMER, {"state": [0, 0, *[np.pi / 2] * 3, *[0] * 5]}, link_length=size, substeps=1
    )
    for image in (swimmer, render_reset_frame(PENDULUM, lengths=(size, 2 * size), substeps=1)):
        rows = find_pixels(image, canvas.BLUE)[:, 0]
        assert 0 < rows.min() < rows.max() - 80 < canvas.HEIGHT - canvas.HEADER - 81


@pytest.mark.parametrize("mode", ["rgb_array", "human"])
def test_environments_close_independently(mode):
    first, second = (gym.make(env_id, render_mode=mode) for env_id in ENV_IDS)
    first.reset()
    second.reset()
    before = first.render(), second.render()
    first.close()
    first.close()
    np.testing.assert_equal(second.render(), before[1])
    pygame.quit()  # Gymnasium's built-in environments call this when they close.
    np.testing.assert_equal(second.render(), before[1])
    first.reset()
    np.testing.assert_equal(first.render(), before[0])
    first.close()
    second.close()


@linux_only
def test_without_a_display_rgb_array_is_silent_and_human_mode_warns_once():
    code = """
        import sys, warnings, gymnasium as gym, swim_envs
        assert not {"numba", "pygame"} & set(sys.modules)
        with warnings.catch_warnings(record=True, action="always") as caught:
            for mode in ("rgb_array", "human"):
                env = gym.make("Swimmer3Link-v0", render_mode=mode)
                env.reset(), env.step([0, 0]), env.render(), env.close(), env.reset()
        print([str(warning.message) for warning in caught], sys.modules["pygame"].mixer.get_init())
    """
    output = run_python(code, PYGAME_HIDE_SUPPORT_PROMPT=None, **NO_DISPLAY)
    warning = (
        "render_mode='human' shows nothing, because no display is available; "
        "use render_mode='rgb_array'"
    )
    assert output == f"{[warning]} None\n"


@linux_only
def test_watch_without_a_display_suggests_the_record_option():
    code = """
        import sys
        from agents.cli import main
        sys.stderr = sys.stdout
        print(main(["watch", "swimmer"]))
    """
    assert run_python(code, **NO_DISPLAY).endswith("--record FILE.gif\n1\n")


def press_key(key):
    pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))


@pytest.mark.parametrize(
    "post_quit_event",
    [lambda: press_key(pygame.K_ESCAPE), lambda: pygame.event.post(pygame.Event(pygame.QUIT))],
)
def test_quit_event_closes_the_window_and_the_episode_continues(post_quit_event, monkeypatch):
    env = gym.make(SWIMMER, render_mode="human")
    env.reset()
    post_quit_event()
    env.step([0, 0])
    monkeypatch.setattr(canvas, "Canvas", None)  # Any further rendering now raises.
    assert env.step([1, 0])[1] < 0


def test_show_episodes_handles_pause_restart_and_quit_keys():
    controller = agents.Controller.pretrained("swimmer")
    env = adapters.make_env_factory(controller, None, None)("rgb_array")
    keys = {2: pygame.K_SPACE, 5: pygame.K_SPACE, 7: pygame.K_r, 9: pygame.K_q}
    ticks = []

    class KeyPressWrapper(gym.Wrapper):
        def render(self):
            ticks.append(round(100 * self.unwrapped.time))
            if len(ticks) in keys:
                press_key(keys[len(ticks)])
            return np.zeros((4, 4, 3), np.uint8)

    assert list(display.show_episodes(controller, KeyPressWrapper(env), range(5))) == []
    assert ticks[2] == ticks[3] == ticks[4] < ticks[5]
    assert ticks[7] < ticks[6] and len(ticks) == 9


@pytest.mark.parametrize("frame_skip", [1, 3, 7])
def test_gif_duration_matches_the_simulated_time(frame_skip):
    controller = agents.Controller.pretrained("swimmer")
    kwargs = {"frame_skip": frame_skip, "max_episode_steps": 84 // frame_skip}
    env = adapters.make_env_factory(controller, None, kwargs)("rgb_array")
    display.record_video(env, adapters.iterate_steps(controller, env, 0), Path("gait.gif"))
    with Image.open("gait.gif") as gif:
        durations = [image.info["duration"] for image in ImageSequence.Iterator(gif)]
        last_frame = np.asarray(gif.convert("RGB"), float)
    assert min(durations) >= 20 and sum(durations[:-1]) == 840
    assert np.abs(last_frame - env.render()).mean() < 1


def test_mp4_has_real_time_duration_and_is_preserved_if_ffmpeg_fails(monkeypatch):
    episode = agents.play(agents.Controller.pretrained("swimmer"), None, {"max_episode_steps": 100})
    episode.save("gait.mp4")
    assert imageio_ffmpeg.count_frames_and_secs("gait.mp4")[1] == pytest.approx(1, abs=0.03)
    valid_video = Path("gait.mp4").read_bytes()
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", sys.executable)  # Python rejects ffmpeg's arguments.
    with pytest.raises(OSError, match="ffmpeg could not"):
        episode.save("gait.mp4")
    assert [path.read_bytes() for path in Path().iterdir()] == [valid_video]


def test_rendering_works_without_pygame_ce_extensions():
    code = """
        import pygame
        del pygame.draw.aacircle, pygame.Window
        import gymnasium as gym, swim_envs
        for mode in ("human", "rgb_array"):
            env = gym.make("Swimmer3Link-v0", render_mode=mode)
            env.reset()
        print(env.render().shape)
    """
    assert run_python(code).endswith("(432, 768, 3)\n")


def test_recording_twenty_episodes_takes_no_more_memory_than_two():
    controller = agents.Controller.pretrained("swimmer")
    env = adapters.make_env_factory(controller, None, {"max_episode_steps": 16})("rgb_array")
    peaks = []
    for count in (2, 2, 20):
        tracemalloc.start()
        steps = (
            step for seed in range(count) for step in adapters.iterate_steps(controller, env, seed)
        )
        display.record_video(env, steps, Path("gait.gif"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]

"""`swim watch` with posted mouse and keyboard events."""

import gymnasium as gym
import numpy as np
import pygame
import pytest
from helpers import ACROBOT, PENDULUM, SWIMMER, TARGET_SWIMMER, register_task

from agents.cli import main
from agents.playback import display
from swim_envs import maths
from swim_envs.env import TaskEnv
from swim_envs.rendering import canvas, window

# Its angle is clockwise, unlike those of the built-in tasks.
CLOCKWISE_ROTOR = register_task(
    max_episode_steps=100,
    start=(0.0, 0.0),
    rates=lambda self, state, torque: (state[1], 10 * torque[0]),
    points=lambda self, state: [(0.0, 0.0), (maths.sin(state[0]), maths.cos(state[0]))],
)


def post_event(event_type, **attributes):
    pygame.event.post(pygame.event.Event(event_type, **attributes))


@pytest.fixture(autouse=True)
def render_without_waiting(monkeypatch):
    monkeypatch.setattr(window.Window, "show_frame", lambda self, render_frame, _: render_frame())


def watch_passive_body(env_id, post_input, step_count=15):
    """Return the link ends (m) before and after the input, which is posted in the first step."""
    env = gym.make(env_id, render_mode="rgb_array", max_episode_steps=step_count)
    task, actions = env.unwrapped.task, []

    def select_action(observation):
        if not actions:
            post_input(env.unwrapped)
        actions.append(np.zeros(env.action_space.shape))
        return actions[-1]

    list(display.show_episodes(select_action, env, range(1)))
    return np.array(task.points(task.start)), np.array(task.points(env.unwrapped.state))


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(
    ("env_id", "end_index", "axis"),
    [
        (ACROBOT, 1, 0),
        (PENDULUM, 1, 0),
        (PENDULUM, 2, 0),
        (SWIMMER, 0, 1),
        (SWIMMER, 3, 1),
        (CLOCKWISE_ROTOR, 1, 0),
    ],
)
def test_a_dragged_link_end_moves_toward_the_pointer(env_id, end_index, axis, sign):
    def drag(env):
        start = np.array(env.link_pixels[end_index])
        post_event(pygame.MOUSEBUTTONDOWN, pos=tuple(start), button=1)
        post_event(pygame.MOUSEMOTION, pos=tuple(start + sign * np.diag([80, -80])[axis]))

    before, after = watch_passive_body(env_id, drag)
    assert sign * (after - before)[end_index, axis] > 0.02


def test_a_click_moves_the_target_and_does_not_push():
    envs, pixel = [], (500, 120)

    def click(env):
        envs.append(env)
        env.render()
        post_event(pygame.MOUSEBUTTONDOWN, pos=pixel, button=1)
        post_event(pygame.MOUSEBUTTONUP, pos=pixel, button=1)

    np.testing.assert_array_equal(*watch_passive_body(TARGET_SWIMMER, click))
    assert tuple(envs[0].render()[pixel[::-1]]) == canvas.GREEN


def test_a_released_button_does_not_push():
    def click(env):
        post_event(pygame.MOUSEBUTTONDOWN, pos=(10, 100), button=1)
        post_event(pygame.MOUSEBUTTONUP, pos=(300, 100), button=1)

    np.testing.assert_array_equal(*watch_passive_body(SWIMMER, click))


@pytest.mark.parametrize(("key", "sign"), [(pygame.K_LEFT, 1), (pygame.K_RIGHT, -1)])
def test_a_brief_key_press_pushes_for_a_limited_time(key, sign, monkeypatch):
    torques = []
    monkeypatch.setattr(TaskEnv, "apply_push", lambda self, torque, _: torques.append(torque))

    def tap_key(env):
        post_event(pygame.KEYDOWN, key=key), post_event(pygame.KEYUP, key=key)

    watch_passive_body(PENDULUM, tap_key, step_count=40)
    assert 14 <= len(torques) <= 16
    assert (np.array(torques) == (15 * sign, 0)).all()


def test_the_window_has_no_time_limit_and_the_controller_recovers(monkeypatch):
    heights = []

    def record_frame(self, render_frame, frame_seconds):
        if len(heights) in (900, 930):
            post_event(pygame.KEYDOWN if len(heights) == 900 else pygame.KEYUP, key=pygame.K_LEFT)
        if len(heights) == 2000:
            post_event(pygame.QUIT)

    def record_step(self, action, step=TaskEnv.step):
        heights.append(self.task.points(self.state)[-1][1])
        return step(self, action)

    monkeypatch.setattr(window.Window, "show_frame", record_frame)
    monkeypatch.setattr(TaskEnv, "step", record_step)
    assert not main(["watch", "pendulum"])
    assert min(heights[900:]) < 0 and min(heights[600:900] + heights[1900:]) > 1.95

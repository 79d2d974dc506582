"""The `VecEnv` adapter, compared with Stable-Baselines3's own `make_vec_env`."""

import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import IDS, SWIMMER, import_example

pytest.importorskip("stable_baselines3")

from stable_baselines3 import PPO
from stable_baselines3.common import env_util
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecNormalize, VecVideoRecorder

from swim_envs.sb3 import make_vec_env


@pytest.mark.parametrize("env_id", IDS)
def test_sb3_env_checker_emits_no_warning(env_id):
    with warnings.catch_warnings(action="error"):
        check_env(gym.make(env_id))


@pytest.mark.parametrize("env_id", IDS)
def test_adapter_matches_dummy_vec_env(env_id):
    env_kwargs = {"max_episode_steps": 4, "reset_noise": 0.2}
    envs = make_vec_env(env_id, 3, seed=7, **env_kwargs)
    reference_envs = env_util.make_vec_env(lambda: gym.make(env_id, **env_kwargs), 3, seed=7)
    np.testing.assert_array_equal(envs.reset(), reference_envs.reset())
    for step in range(1, 10):
        actions = np.random.default_rng(step).uniform(-1, 1, (3, *envs.action_space.shape))
        actual, expected = envs.step(actions), reference_envs.step(actions)
        for info, expected_info in zip(actual[3], expected[3], strict=True):
            assert ("episode" in info) == (step % 4 == 0)
            episode, expected_episode = (
                i.pop("episode", {"r": 0, "l": 0}) for i in (info, expected_info)
            )
            assert (episode["r"], episode["l"]) == pytest.approx(
                (expected_episode["r"], expected_episode["l"]), abs=1e-5
            )
        np.testing.assert_equal(actual, expected)


def test_adapter_supports_options_attributes_and_rendering():
    envs = make_vec_env(SWIMMER, 2, env_kwargs={"render_mode": "rgb_array"})
    envs.set_options([{}, {"time": 3}])
    envs.reset()
    assert envs.get_attr("time") == [0, 3]
    assert envs.render().ndim == 3


parametrize_factories = pytest.mark.parametrize(
    "make_envs", [make_vec_env, env_util.make_vec_env], ids=["native", "sb3"]
)
SHORT_EPISODE_KWARGS = {"max_episode_steps": 8, "reset_noise": 0.1}


@parametrize_factories
def test_vec_env_supports_evaluation_normalization_video_and_monitor_files(make_envs):
    envs = VecNormalize(make_envs(SWIMMER, 2, 0, 3, "logs", env_kwargs=SHORT_EPISODE_KWARGS))
    eval_envs = VecNormalize(
        env_util.make_vec_env(SWIMMER, env_kwargs=SHORT_EPISODE_KWARGS), training=False
    )
    model = PPO("MlpPolicy", envs, n_steps=16, batch_size=32, n_epochs=1)
    with warnings.catch_warnings(action="error"):
        model.learn(32, EvalCallback(eval_envs, eval_freq=16, n_eval_episodes=1, verbose=0))
    log_names = sorted(path.name for path in Path("logs").iterdir())
    assert log_names == ["3.monitor.csv", "4.monitor.csv"]
    assert load_results("logs")["l"].tolist() == [8] * 4
    assert envs.get_attr("spec")[0].max_episode_steps == 8
    assert envs.env_method("get_episode_lengths", indices=1) == [[8, 8]]

    for mode in ("human", "rgb_array"):
        rendered_envs = make_envs(
            SWIMMER, 2, env_kwargs=SHORT_EPISODE_KWARGS | {"render_mode": mode}
        )
        _, lengths = evaluate_policy(
            model, rendered_envs, 2, render=True, return_episode_rewards=True
        )
        assert lengths == [8, 8]
    pytest.importorskip("moviepy")
    recorder = VecVideoRecorder(
        make_envs(SWIMMER, 2), "videos", lambda step: step == 0, video_length=3
    )
    recorder.reset()
    for _ in range(5):
        recorder.step(np.ones((2, 2)))
    recorder.close()
    assert len(list(Path("videos").glob("*.mp4"))) == 1


@parametrize_factories
def test_wrapper_class_is_applied(make_envs):
    envs = make_envs(
        SWIMMER,
        2,
        wrapper_class=gym.wrappers.FrameStackObservation,
        wrapper_kwargs={"stack_size": 3},
    )
    assert envs.reset().shape == (2, 3, 9)


def test_adapter_matches_dummy_vec_env_with_options_and_termination():
    import_example("cart_pole")
    env_kwargs = {"max_episode_steps": 12, "randomize": {"pole_mass": (0.1, 1)}}
    vec_envs = [
        make_envs("MyCartPole-v0", 3, 4, env_kwargs=env_kwargs)
        for make_envs in (make_vec_env, env_util.make_vec_env)
    ]
    for envs in vec_envs:
        envs.set_options([{}, {"time": 1}, {"state": [0, 0, 0.1, 0]}])
    np.testing.assert_array_equal(*(envs.reset() for envs in vec_envs))
    for _ in range(40):
        actual, expected = (envs.step(np.float32([[1], [0], [-0.2]])) for envs in vec_envs)
        for info in (*actual[3], *expected[3]):
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal(actual, expected)
    assert vec_envs[0].render().shape == vec_envs[1].render().shape

"""Train the swimmer with PPO from Stable-Baselines3.

python examples/sb3_swimmer.py
"""

import argparse

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize

from swim_envs.sb3 import make_vec_env

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=980_000, help="total environment steps")
parser.add_argument("--log", help="output directory for the training log, progress.csv")
args = parser.parse_args()

# Control at 5 Hz, so that the discount horizon exceeds one gait cycle. Episodes still last 10 s.
env_kwargs = {"frame_skip": 20, "max_episode_steps": 50}
envs = VecNormalize(make_vec_env("Swimmer3Link-v0", n_envs=32, **env_kwargs))
model = PPO("MlpPolicy", envs, n_steps=200, batch_size=400, verbose=1, seed=args.seed)
if args.log:
    model.set_logger(configure(args.log, ["stdout", "csv"]))
model.learn(args.steps)

env = gym.make("Swimmer3Link-v0", **env_kwargs)
observation, _ = env.reset()
episode_return, truncated = 0.0, False
while not truncated:
    action, _ = model.predict(envs.normalize_obs(observation), deterministic=True)
    observation, reward, _, truncated, _ = env.step(action)
    episode_return += reward
print(f"Episode return over 10 s: {episode_return:.2f}")

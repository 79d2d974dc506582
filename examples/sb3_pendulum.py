"""Train the double pendulum to swing up, with PPO from Stable-Baselines3.

python examples/sb3_pendulum.py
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

# The default reward is 0 for the first 5 s, which is too sparse for PPO. Train with cost_start=0.
env_kwargs = {"frame_skip": 4, "max_episode_steps": 200}
envs = make_vec_env("DoublePendulumSwingUp-v0", n_envs=32, cost_start=0, **env_kwargs)
envs = VecNormalize(envs)
ppo_kwargs = {"n_steps": 256, "batch_size": 512, "policy_kwargs": {"log_std_init": -1}}
model = PPO("MlpPolicy", envs, verbose=1, seed=args.seed, **ppo_kwargs)
if args.log:
    model.set_logger(configure(args.log, ["stdout", "csv"]))
model.learn(args.steps)

env = gym.make("DoublePendulumSwingUp-v0", **env_kwargs)
observation, _ = env.reset()
episode_return, truncated = 0.0, False
while not truncated:
    observation[-1] = 1.0  # The time feature, which is always 1 in training with cost_start=0.
    action, _ = model.predict(envs.normalize_obs(observation), deterministic=True)
    observation, reward, _, truncated, _ = env.step(action)
    episode_return += reward
print(f"Episode return on the default cost: {episode_return:.3f}")

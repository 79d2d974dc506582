"""Train the acrobot or the pendubot on its default reward, with PPO from Stable-Baselines3.

python examples/sb3_underactuated.py PendubotSwingUp-v0
"""

import argparse

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import agents
from swim_envs.sb3 import make_vec_env

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("env_id", choices=["AcrobotSwingUp-v0", "PendubotSwingUp-v0"])
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=1_000_000, help="total environment steps")
args = parser.parse_args()

env_kwargs = {"frame_skip": 10, "max_episode_steps": 500}  # 50 Hz, for 10 s.
envs = VecNormalize(make_vec_env(args.env_id, n_envs=32, **env_kwargs), norm_obs=False)
ppo_kwargs = {"n_steps": 256, "batch_size": 512, "policy_kwargs": {"log_std_init": -2}}
model = PPO("MlpPolicy", envs, seed=args.seed, **ppo_kwargs).learn(args.steps)

env = gym.make(args.env_id, **env_kwargs)
env.action_space.seed(args.seed)
random_returns = [agents.play(lambda _: env.action_space.sample(), env).total for _ in range(20)]
print(f"Return of a random policy: {np.mean(random_returns):.0f}")
print(f"Return without torque: {agents.play(lambda _: [0.0], env).total:.0f}")
print(f"Return of the final policy: {agents.play(model, env).total:.0f}")

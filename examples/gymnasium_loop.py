"""Run a standard Gymnasium loop, and render it in a window.

python examples/gymnasium_loop.py
"""

import math

import gymnasium as gym

env = gym.make("swim_envs:Swimmer3Link-v0", render_mode="human", max_episode_steps=300)
observation, info = env.reset(seed=0)
episode_return, truncated = 0.0, False
while not truncated:
    # Proportional control of both joint angles toward a wave that travels from head to tail.
    phase = 2 * math.pi * env.unwrapped.time
    action = [math.sin(phase - 1.2) - observation[2], math.sin(phase) - observation[3]]
    observation, reward, terminated, truncated, info = env.step(action)
    episode_return += reward
env.close()
print(f"Distance: {info['x_position']:.2f} m, return: {episode_return:.2f}")

"""Train a recurrent network by CMA-TWEANN on a custom Gymnasium environment.

python examples/custom_environment.py
"""

import gymnasium as gym
import numpy as np

import agents


class DelayedRecall(gym.Env):
    """Shows a binary cue once, and rewards the action that matches it four steps later."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.step_count = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == 5
        reward = float(terminated and action == self.cue)
        return np.float32([0]), reward, terminated, False, {}


policy, method = agents.RecurrentNet(), agents.CMATWEANN()
run = agents.search(DelayedRecall, policy, method, budget=20_000, episodes=8, target=1)
print(run)
accuracy = run.best.returns(DelayedRecall, episodes=1000).mean()
print(f"The final action is right in {accuracy:.0%} of 1,000 held-out episodes")

"""Train the swimmer by PPO in plain PyTorch, on the vector environment.

python examples/single_file_ppo.py
"""

import argparse

import gymnasium as gym
import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=1_000_000, help="total environment steps")
args = parser.parse_args()
torch.manual_seed(args.seed)

ENV_COUNT, HORIZON, EPOCH_COUNT, MINIBATCH_SIZE = 128, 50, 10, 400
BATCH_SIZE = ENV_COUNT * HORIZON
DISCOUNT, GAE_LAMBDA = 0.99, 0.95

# A rollout is exactly one episode long, so it never contains an episode boundary.
envs = gym.make_vec(
    "swim_envs:Swimmer3Link-v0", ENV_COUNT, frame_skip=20, max_episode_steps=HORIZON
)
envs = gym.wrappers.vector.NormalizeObservation(envs)


def make_mlp(output_size):
    return nn.Sequential(
        nn.Linear(9, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, output_size)
    )


actor, critic, log_std = make_mlp(2), make_mlp(1), nn.Parameter(torch.zeros(2))
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_std], lr=3e-4)


def get_action_distribution(observations):
    return torch.distributions.Normal(actor(observations), log_std.exp())


@torch.no_grad()
def collect_rollout():
    """Run one episode per environment, and return the training batch and the mean return."""
    observations, actions, rewards = [torch.tensor(envs.reset()[0])], [], []
    for _ in range(HORIZON):
        actions.append(get_action_distribution(observations[-1]).sample())
        observation, reward, *_ = envs.step(actions[-1].numpy())
        observations.append(torch.tensor(observation))
        rewards.append(torch.tensor(reward).float())
    observations, actions, rewards = map(torch.stack, (observations, actions, rewards))

    # Generalized advantage estimation. Episodes never terminate, so the last step bootstraps too.
    values = critic(observations).squeeze(-1)
    advantages = rewards + DISCOUNT * values[1:] - values[:-1]
    for step in reversed(range(HORIZON - 1)):
        advantages[step] += DISCOUNT * GAE_LAMBDA * advantages[step + 1]
    log_probs = get_action_distribution(observations[:-1]).log_prob(actions).sum(-1)
    batch = observations[:-1], actions, log_probs, advantages, advantages + values[:-1]
    return [tensor.flatten(0, 1) for tensor in batch], rewards.sum(0).mean()


def compute_loss(observations, actions, old_log_probs, advantages, value_targets):
    """Return the value loss minus PPO's clipped surrogate objective."""
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    log_probs = get_action_distribution(observations).log_prob(actions).sum(-1)
    ratio = (log_probs - old_log_probs).exp()
    surrogate = torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
    value_loss = 0.5 * (critic(observations).squeeze(-1) - value_targets).square().mean()
    return value_loss - surrogate


for step_count in range(BATCH_SIZE, args.steps + 1, BATCH_SIZE):
    batch, mean_return = collect_rollout()
    print(f"{step_count:>9,} steps: mean return {mean_return:.2f}")
    for _ in range(EPOCH_COUNT):
        for indices in torch.randperm(BATCH_SIZE).split(MINIBATCH_SIZE):
            loss = compute_loss(*(tensor[indices] for tensor in batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

"""Train the swimmer by PPO, with the environments, rollouts and updates all under `jax.jit`.

python examples/jax_ppo.py
"""

import argparse

import jax
import jax.numpy as jnp

import swim_envs.jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--updates", type=int, default=150, help="number of PPO updates")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

ENV_COUNT, HORIZON, EPOCH_COUNT, MINIBATCH_COUNT = 128, 50, 10, 16
DISCOUNT, GAE_LAMBDA = 0.99, 0.95

env, env_params = swim_envs.jax.make("Swimmer3Link-v0", frame_skip=20, max_episode_steps=HORIZON)
reset_envs, step_envs = jax.vmap(env.reset, (0, None)), jax.vmap(env.step, (0, 0, 0, None))


def init_mlp(key, output_size, output_scale):
    """Return (weights, bias) for each layer, with the last weights scaled by `output_scale`."""
    shapes = zip(jax.random.split(key, 3), (9, 64, 64), (64, 64, output_size), strict=True)
    *hidden_layers, (weights, bias) = [
        (jax.random.normal(layer_key, (fan_in, fan_out)) / fan_in**0.5, jnp.zeros(fan_out))
        for layer_key, fan_in, fan_out in shapes
    ]
    return [*hidden_layers, (output_scale * weights, bias)]


def apply_mlp(layers, observations):
    # Scale each observation entry to a magnitude of about 1.
    x = observations * jnp.array([1, 2, 1.5, 1.5, 2, 2, 0.5, 0.4, 0.4])
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def compute_log_probs(model, observations, actions):
    mean, std = apply_mlp(model["actor"], observations), jnp.exp(model["log_std"])
    return jax.scipy.stats.norm.logpdf(actions, mean, std).sum(-1)


def collect_rollout(model, key, noise_scale):
    """Run one episode per environment. A `noise_scale` of 0 makes the policy deterministic.

    Returns:
        Observations, actions, rewards and next observations, each (HORIZON, ENV_COUNT, ...).
    """

    def take_step(carry, key):
        observations, states = carry
        action_key, step_key = jax.random.split(key)
        std = noise_scale * jnp.exp(model["log_std"])
        noise = std * jax.random.normal(action_key, (ENV_COUNT, 2))
        actions = apply_mlp(model["actor"], observations) + noise
        step_keys = jax.random.split(step_key, ENV_COUNT)
        *carry, rewards, _, info = step_envs(step_keys, states, actions, env_params)
        return tuple(carry), (observations, actions, rewards, info["final_observation"])

    initial_carry = reset_envs(jax.random.split(key, ENV_COUNT), env_params)
    return jax.lax.scan(take_step, initial_carry, jax.random.split(key, HORIZON))[1]


def compute_advantages(td_errors):
    """Return generalized advantage estimates (GAE) from `td_errors` (HORIZON, ENV_COUNT)."""

    def accumulate_advantage(next_advantage, td_error):
        advantage = td_error + DISCOUNT * GAE_LAMBDA * next_advantage
        return advantage, advantage

    return jax.lax.scan(accumulate_advantage, jnp.zeros(ENV_COUNT), td_errors, reverse=True)[1]


def compute_loss(model, minibatch):
    """Return the value loss minus PPO's clipped surrogate objective."""
    observations, actions, old_log_probs, advantages, value_targets = minibatch
    ratio = jnp.exp(compute_log_probs(model, observations, actions) - old_log_probs)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    surrogate = jnp.minimum(ratio * advantages, jnp.clip(ratio, 0.8, 1.2) * advantages).mean()
    value_loss = ((apply_mlp(model["critic"], observations)[:, 0] - value_targets) ** 2).mean()
    return value_loss - surrogate


def take_adam_step(train_state, minibatch):
    """Apply one Adam update, with a learning rate that decays linearly to 0."""
    model, first_moments, second_moments, step_count = train_state
    gradients = jax.grad(compute_loss)(model, minibatch)
    learning_rate = 3e-4 * jnp.sqrt(1 - 0.999**step_count) / (1 - 0.9**step_count)
    learning_rate *= 1 - step_count / (args.updates * EPOCH_COUNT * MINIBATCH_COUNT + 1)
    first_moments = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first_moments, gradients)
    second_moments = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g**2, second_moments, gradients)

    def update_weights(weights, first_moment, second_moment):
        return weights - learning_rate * first_moment / (jnp.sqrt(second_moment) + 1e-6)

    model = jax.tree.map(update_weights, model, first_moments, second_moments)
    return (model, first_moments, second_moments, step_count + 1), None


def run_ppo_update(train_state, key):
    """Collect one rollout, and train on it for EPOCH_COUNT epochs."""
    model = train_state[0]
    rollout_key, shuffle_key = jax.random.split(key)
    observations, actions, rewards, next_observations = collect_rollout(model, rollout_key, 1)
    values = apply_mlp(model["critic"], observations)[..., 0]
    next_values = apply_mlp(model["critic"], next_observations)[..., 0]
    # Episodes never terminate, so every step bootstraps. The reward scale keeps values near 1.
    advantages = compute_advantages(0.3 * rewards + DISCOUNT * next_values - values)
    log_probs = compute_log_probs(model, observations, actions)
    batch = observations, actions, log_probs, advantages, advantages + values

    batch_size = ENV_COUNT * HORIZON
    epoch_keys = jax.random.split(shuffle_key, EPOCH_COUNT)
    permutations = jax.vmap(lambda key: jax.random.permutation(key, batch_size))(epoch_keys)
    indices = permutations.reshape(EPOCH_COUNT * MINIBATCH_COUNT, -1)
    minibatches = jax.tree.map(lambda x: x.reshape(batch_size, *x.shape[2:])[indices], batch)
    return jax.lax.scan(take_adam_step, train_state, minibatches)[0], None


@jax.jit
def train_policy(key):
    """Train from a random initialization, and return the deterministic policy's mean return."""
    actor_key, critic_key, key = jax.random.split(key, 3)
    model = {
        "actor": init_mlp(actor_key, output_size=2, output_scale=0.01),
        "critic": init_mlp(critic_key, output_size=1, output_scale=1.0),
        "log_std": jnp.full(2, -0.5),
    }
    zeros = jax.tree.map(jnp.zeros_like, model)
    update_keys = jax.random.split(key, args.updates)
    (model, *_), _ = jax.lax.scan(run_ppo_update, (model, zeros, zeros, 1), update_keys)
    _, _, rewards, _ = collect_rollout(model, key, noise_scale=0)
    return rewards.sum(0).mean()


print(f"Return of the final policy: {train_policy(jax.random.key(args.seed)):.2f}")

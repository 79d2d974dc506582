"""The default search on Gymnasium's standard tasks, against ARS and random search at equal steps.

Each finished run is cached in runs/standard-tasks/, so that an interrupted section can resume.
"""

import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import agents

OUTPUT_DIRECTORY = Path("runs/standard-tasks")
# (step limit, episode budget, stop step). A search stops at the stop step, so that its final
# confirmation episodes fit within the step limit. With None, the episode budget ensures this.
BUDGETS = {
    "Pendulum-v1": (1_000_000, 5000, None),
    "LunarLander-v3": (1_000_000, 10_000, 860_000),
    "FrozenLake-v1": (1_000_000, 10_000, None),
    "Swimmer-v5": (1_000_000, 1000, None),
    "Hopper-v5": (3_500_000, 20_000, 3_040_000),
    "Walker2d-v5": (6_000_000, 30_000, 5_550_000),
    "HalfCheetah-v5": (6_000_000, 6000, None),
}
# From hyperparams/ars.yml of RL Baselines3 Zoo, which lists earlier versions of these environments.
ARS_HYPERPARAMETERS = {
    "Pendulum-v1": {"learning_rate": 0.018, "delta_std": 0.1, "n_delta": 4, "n_top": 1}
    | {"policy": "MlpPolicy", "policy_kwargs": {"net_arch": [16]}, "zero_policy": False},
    "Swimmer-v5": {"learning_rate": 0.02, "delta_std": 0.01, "n_delta": 1, "n_top": 1},
    "Hopper-v5": {"learning_rate": 0.01, "delta_std": 0.025, "n_delta": 8, "n_top": 4}
    | {"alive_bonus_offset": -1},
    "HalfCheetah-v5": {"learning_rate": 0.02, "delta_std": 0.03, "n_delta": 32, "n_top": 4},
}
SEEDS_BY_METHOD = {"swim-envs": (1, 2, 3, 4, 5), "ARS": (1,), "random": (1,)}
LINE_STYLES = {"swim-envs": ("#0b5394", "-"), "ARS": ("#d55e00", "--"), "random": ("0.5", ":")}


def compute_held_out_return(env_id, policy):
    seeds = range(20 if env_id.endswith("v5") else 1000 if env_id == "FrozenLake-v1" else 100)
    return float(np.mean([agents.play(policy, env_id, seed=seed).total for seed in seeds]))


def run_search(env_id, seed, *args):
    """Return the trained policy, the step count, and the learning curve as (steps, return)."""
    _, budget, stop_step = BUDGETS[env_id]
    curve = []

    def log_generation(progress):
        curve.append((progress.steps, float(np.nanmean(progress.returns))))
        return stop_step is not None and progress.steps >= stop_step

    run = agents.search(env_id, *args, budget=budget, seed=seed, callback=log_generation, workers=1)
    return run.best, run.steps, curve


def run_random_search(env_id, seed):
    policy = agents.MLP(16 if env_id == "Pendulum-v1" else ())
    return run_search(env_id, seed, policy, agents.RandomSearch())


def run_ars(env_id, seed):
    """Return the same values as `run_search`, for Augmented Random Search from sb3-contrib."""
    from sb3_contrib import ARS
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    envs = raw_envs = make_vec_env(env_id, seed=seed)
    if env_id != "Swimmer-v5":
        envs = VecNormalize(raw_envs, norm_reward=False)
    hyperparameters = {"policy": "LinearPolicy"} | ARS_HYPERPARAMETERS[env_id]
    model = ARS(env=envs, seed=seed, device="cpu", **hyperparameters)
    step_limit, _, _ = BUDGETS[env_id]
    model.learn(step_limit)
    monitor = raw_envs.envs[0]
    curve = zip(np.cumsum(monitor.episode_lengths).tolist(), monitor.episode_returns, strict=True)
    normalize_observation = getattr(envs, "normalize_obs", np.asarray)

    def predict_action(observation):
        return model.predict(normalize_observation(observation), deterministic=True)[0]

    return predict_action, model.num_timesteps, list(curve)


def load_or_compute_result(env_id, method_name, seed):
    path = OUTPUT_DIRECTORY / f"{env_id}-{method_name}-{seed}.json"
    if not path.exists():
        runners = {"swim-envs": run_search, "ARS": run_ars, "random": run_random_search}
        policy, step_count, curve = runners[method_name](env_id, seed)
        mean_return = compute_held_out_return(env_id, policy)
        OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"return": mean_return, "steps": step_count, "curve": curve}))
    return json.loads(path.read_text())


def benchmark_standard_tasks():
    from matplotlib.figure import Figure

    print("\n### Default settings on standard tasks\n")
    print("| environment | swim-envs, seeds 1 to 5 | max steps | ARS | random search |")
    print("|---|--:|--:|--:|--:|")
    figure, legend_lines = Figure((14, 6), layout="constrained"), {}
    for number, env_id in enumerate(BUDGETS, 1):
        axes = figure.add_subplot(2, 4, number)
        results_by_method = {
            name: [load_or_compute_result(env_id, name, seed) for seed in seeds]
            for name, seeds in SEEDS_BY_METHOD.items()
            if name != "ARS" or env_id in ARS_HYPERPARAMETERS
        }
        cells = [
            ", ".join(f"{result['return']:.4g}" for result in results_by_method.get(name, []))
            for name in SEEDS_BY_METHOD
        ]
        max_steps = max(result["steps"] for result in results_by_method["swim-envs"])
        print(f"| {env_id} | {cells[0]} | {max_steps:,} | {cells[1]} | {cells[2]} |", flush=True)
        for name, results in results_by_method.items():
            color, line_style = LINE_STYLES[name]
            for result in results:
                bins = np.array_split(result["curve"], min(25, len(result["curve"])))
                steps, returns = np.transpose([points.mean(axis=0) for points in bins])
                (legend_lines[name],) = axes.plot(steps, returns, line_style, color=color)
        axes.set(title=env_id, xlabel="steps", ylabel="mean return of candidates")
    figure.legend(
        legend_lines.values(), legend_lines, loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(OUTPUT_DIRECTORY / "curves.png", dpi=80)


def benchmark_humanoid():
    """Check that the return improves, and that the environment accounts for most of the time."""
    env_seconds, mean_returns = [0.0], []

    class TimingWrapper(gym.Wrapper):
        """Adds the duration of each `step` and `reset` to `env_seconds[0]`."""

        def step(self, action):
            start_time = time.perf_counter()
            result = self.env.step(action)
            env_seconds[0] += time.perf_counter() - start_time
            return result

        def reset(self, **kwargs):
            start_time = time.perf_counter()
            result = self.env.reset(**kwargs)
            env_seconds[0] += time.perf_counter() - start_time
            return result

    start_time = time.perf_counter()
    run = agents.search(
        lambda: TimingWrapper(gym.make("Humanoid-v5")),
        budget=5000,
        workers=1,
        callback=lambda progress: mean_returns.append(progress.returns.mean()),
    )
    overhead = 1 - env_seconds[0] / (time.perf_counter() - start_time)
    print("\n### Humanoid-v5\n")
    print(f"{run.choices[0]}: return from {mean_returns[0]:.0f} to {run.best_return:.0f} in")
    print(f"{run.steps:,} steps, with {overhead:.1%} of the time outside the environment.")

"""Returns and training cost with the default settings, over many seeds."""

import tempfile

import gymnasium as gym
import numpy as np
from commands import time_command
from timing import PENDULUM, SWIMMER, time_call

import agents
from agents.rollouts.actor import Actor


def print_summary(case, runs, seconds):
    """Print one row for `runs`, which have the seeds 0, 1, ... and the durations `seconds`."""
    returns, episode_counts = [run.best_return for run in runs], [run.episodes for run in runs]
    cells = (
        f"{np.mean(returns):.3g} / {min(returns):.3g}",
        f"{np.median(episode_counts):,.0f} / {max(episode_counts):,}",
        f"{np.median(seconds):.2g} / {max(seconds):.2g}",
    )
    print(f"| {case} | 0 to {len(runs) - 1} | {' | '.join(cells)} |", flush=True)


def benchmark_search(case, seed_count, *args, **kwargs):
    agents.search(*args, **kwargs)  # Warm-up, which includes compilation.
    results = [time_call(agents.search, *args, seed, **kwargs) for seed in range(seed_count)]
    runs, seconds = zip(*results, strict=True)
    print_summary(case, runs, seconds)


def benchmark_train_command(env_name, seed_count, compute_metrics=lambda controller: {}):
    runs, seconds = [], []
    for seed in range(seed_count):
        with tempfile.TemporaryDirectory() as output_directory:
            options = ["--seed", str(seed), "--out", output_directory]
            seconds.append(time_command(["-m", "agents", "train", *env_name.split(), *options]))
            runs.append(agents.Run.load(output_directory))
    print_summary(f"`swim train {env_name}`, from launch to exit", runs, seconds)
    metrics_by_run = [compute_metrics(run.best) for run in runs]
    for name in metrics_by_run[0]:
        values = [metrics[name] for metrics in metrics_by_run]
        cell = f"from {min(values):.3g} to {max(values):.3g}, median {np.median(values):.3g}"
        print(f"| ... {name} | | {cell} | | |", flush=True)


def print_table_header(title):
    print(f"\n### {title}\n")
    print("| case | seeds | return, mean / min | episodes, median / max | s, median / max |")
    print("|---|---|--:|--:|--:|")


def benchmark_defaults():
    print_table_header("Default settings")
    case = "`CMAES()` on the swimmer, 500 episodes"
    benchmark_search(case, 30, SWIMMER, agents.CPG(), agents.CMAES(), 500)
    for observation in ("cos_sin", "angles"):
        case = f'`CMATWEANN()` on the pendulum, `observation="{observation}"`, `target=-1`'
        args = PENDULUM, agents.RecurrentNet(), agents.CMATWEANN(), 300_000
        benchmark_search(case, 20, *args, target=-1, env_kwargs={"observation": observation})
    benchmark_train_command("swimmer", 10, compute_swimmer_metrics)
    benchmark_train_command("pendulum", 10, compute_pendulum_metrics)
    benchmark_train_command("SwimmerNLink-v0", 3)


def benchmark_realaigym():
    print_table_header("The acrobot and the pendubot")

    def compute_metrics(controller):
        score = agents.score_realaigym(controller)
        scores = {"performance": score.performance, "robustness": score.robustness}
        return scores | score.success_rates

    for robot in ("acrobot", "pendubot"):
        benchmark_train_command(robot, 5, compute_metrics)


def benchmark_target_swimmer():
    print_table_header("SwimmerTarget-v0")
    for link_count, seed_count in ((6, 10), (3, 3), (15, 3)):
        command = f"SwimmerTarget-v0 --set links={link_count}"
        benchmark_train_command(command, seed_count, compute_target_metrics)


def compute_target_metrics(controller):
    def compute_success_rate(**env_kwargs):
        arguments = controller.env_id, controller.policy, controller.parameters
        env_kwargs |= controller.env_kwargs
        _, info = agents.evaluate(*arguments, env_kwargs=env_kwargs, episodes=1000, info=True)
        return info["is_success"].mean()

    return {
        "success rate": compute_success_rate(),
        **{
            f"at 2 to 6 m, with {factor} times the drag": compute_success_rate(
                randomize={"target_distance": (2, 6)},
                normal_drag=7.5 * factor,
                tangential_drag=0.3 * factor,
            )
            for factor in (0.9, 1.1)
        },
    }


def compute_swimmer_metrics(controller):
    ranges = {"link_mass": (0.8, 1.2), "normal_drag": (6, 9), "tangential_drag": (0.24, 0.36)}
    randomization_kwargs = {"randomize": ranges, "reset_noise": 0.1}
    randomized_returns = controller.returns(env_kwargs=randomization_kwargs, episodes=2000)
    frame_skip_kwargs = {"frame_skip": 2, "max_episode_steps": 500}
    return {
        "mean return with domain randomization": randomized_returns.mean(),
        "return with frame_skip=2": controller.returns(env_kwargs=frame_skip_kwargs)[0],
        "return over 60 s": controller.returns(env_kwargs={"max_episode_steps": 6000})[0],
    }


def compute_recovery_rate(controller, start_time, episode_count=2000):
    """Return the fraction that is upright 10 s after uniform angles and rates up to 5 rad/s."""
    envs = gym.make_vec(PENDULUM, episode_count, max_episode_steps=1000)
    states = np.random.default_rng(0).uniform(-1, 1, (episode_count, 4)) * (np.pi, np.pi, 5, 5)
    observations, _ = envs.reset(options={"state": states, "time": start_time})
    actor = Actor(controller.policy.fit(controller.interface), episode_count)
    actor.reset(controller.parameters)
    for _ in range(1000):
        observations, *_, info = envs.step(actor.act_on_batch(observations))
    return info["is_success"].mean()


def compute_pendulum_metrics(controller):
    ranges = {
        "masses": (0.9, 1.1),
        "lengths": (0.95, 1.05),
        "damping": (0, 0.1),
        "action_delay": (0, 2),
    }
    env_kwargs = {"randomize": ranges, "reset_noise": 0.1, "observation_noise": (0.005, 0.05)}
    episodes = [agents.play(controller, env_kwargs=env_kwargs, seed=seed) for seed in range(20)]
    randomized_returns = controller.returns(env_kwargs=env_kwargs, episodes=2000)
    # The cost is active from step 499 on.
    action_changes = np.abs(np.diff([episode.actions[499:] for episode in episodes], axis=1))
    nominal_action_changes = np.abs(np.diff(agents.play(controller).actions[499:], axis=0))
    return {
        "recovery rate from random states": compute_recovery_rate(controller, start_time=0),
        "recovery rate after `cost_start`": compute_recovery_rate(controller, start_time=5),
        "success rate with domain randomization": (randomized_returns > -1).mean(),
        "mean action change with domain randomization": action_changes.mean(),
        "maximum action change on the nominal task": nominal_action_changes.max(),
    }


def run_growth_ablation():
    """Compare the contributions of topology growth and of restarts on the pendulum."""
    methods = {
        "no growth": (agents.RecurrentNet(), agents.CMATWEANN(add_node=0, add_edge=0)),
        "both": (agents.RecurrentNet(), agents.CMATWEANN()),
        "no restarts": (agents.RecurrentNet(), agents.CMATWEANN(restarts=False)),
    }
    env_kwargs = {"observation": "angles"}
    study = agents.compare(PENDULUM, methods, 50_000, 30, env_kwargs=env_kwargs, target=-1)
    print(f"\n### `CMATWEANN()` at 50,000 episodes\n\n```\n{study.summary()}\n```")

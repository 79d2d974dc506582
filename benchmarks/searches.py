"""Throughput and scaling of `agents.search`."""

import functools
import tracemalloc

import numpy as np
from rollouts import make_evaluate_call
from timing import (
    PENDULUM,
    SWIMMER,
    TASK_NAMES,
    measure_seconds,
    print_header,
    print_row,
    time_call,
)

import agents

GENERATION_COUNT = 100


def make_search_call(env_id, policy, method, budget, workers=1, **kwargs):
    return functools.partial(
        agents.search, env_id, policy, method, budget, workers=workers, **kwargs
    )


def iterate_evosax_calls(env_id, parameter_count, population):
    """Yield a search for each JAX variant, as one jitted `scan`, which is evosax's fastest mode."""
    import jax
    import jax.numpy as jnp
    import jax_baseline
    from evosax.algorithms import CMA_ES

    jax.config.update("jax_enable_x64", False)
    strategy = CMA_ES(population_size=population, solution=jnp.zeros(parameter_count))
    strategy_params = strategy.default_params
    for _, evaluate in jax_baseline.iterate_variants(env_id, ["float32"]):

        def run_generation(state, key, evaluate=evaluate):
            candidates, state = strategy.ask(key, state, strategy_params)
            costs = -evaluate(candidates)
            return strategy.tell(key, candidates, costs, state, strategy_params)[0], None

        @jax.jit
        def run_search(key, run_generation=run_generation):
            state = strategy.init(key, jnp.zeros(parameter_count), strategy_params)
            keys = jax.random.split(key, GENERATION_COUNT)
            return jax.lax.scan(run_generation, state, keys)[0].mean

        yield lambda run_search=run_search: run_search(jax.random.key(0)).block_until_ready()


def compare_with_evosax():
    note = (
        f"{GENERATION_COUNT} generations at a fixed population size, excluding compilation. "
        "Both use float32. evosax's CMA-ES runs on the JAX rollouts, as one jitted `scan`."
    )
    print_header("`search`", "k episodes/s", note)
    cases = (SWIMMER, agents.CPG(), 10), (PENDULUM, agents.RecurrentNet(), 20)
    for env_id, policy, parameter_count in cases:
        for population in (16, 128):
            method = agents.CMAES(population=population, restarts=False)
            budget = GENERATION_COUNT * population
            durations = measure_seconds(
                make_search_call(env_id, policy, method, budget, dtype="float32"),
                *iterate_evosax_calls(env_id, parameter_count, population),
                round_count=3,
            )
            rate, *evosax_rates = (budget / 1e3 / seconds for seconds in durations)
            case = f"{TASK_NAMES[env_id]}, CMAES, {population}"
            print_row(case, rate, "evosax", max(evosax_rates), min_ratio=2.5)


def benchmark_parallel_search():
    """Measure the throughput of a search relative to `evaluate`, and its speedup on two cores."""
    print_header("A search of 40,000 episodes", "k episodes/s")
    population_of_16 = agents.CMAES(population=16, restarts=False, min_sigma=0.01)
    cases = {
        "swimmer, `CMAES()`": (SWIMMER, agents.CPG(), agents.CMAES()),
        "pendulum, population 16": (PENDULUM, agents.RecurrentNet(), population_of_16),
        "pendulum, `CMATWEANN()`": (PENDULUM, agents.RecurrentNet(), agents.CMATWEANN()),
        "swimmer, as `swim train`": (SWIMMER, None, None),
        "pendulum, as `swim train`": (PENDULUM, None, None),
    }
    for case, (env_id, policy, method) in cases.items():
        serial_call = make_search_call(env_id, policy, method, 40_000, workers=1)
        parallel_call = make_search_call(env_id, policy, method, 40_000, workers=2)
        evaluate_call = make_evaluate_call(env_id, policy or agents.MLP(), 4096)
        serial_seconds, parallel_seconds, evaluate_seconds = measure_seconds(
            serial_call, parallel_call, evaluate_call, round_count=3
        )
        thousand_episodes = serial_call().episodes / 1e3
        serial_rate = thousand_episodes / serial_seconds
        parallel_rate = thousand_episodes / parallel_seconds
        if method:
            evaluate_rate = 4.096 / evaluate_seconds
            print_row(f"{case}, one core", serial_rate, "`evaluate`", evaluate_rate, min_ratio=0.75)
        print_row(
            f"{case}, two cores",
            parallel_rate,
            "one core",
            serial_rate,
            min_ratio=1.6 if method else 1.8,
        )


def benchmark_scaling():
    print_header("Time for a 10 times larger workload", "ms")
    cpg, network = agents.CPG(), agents.RecurrentNet()

    def make_episode_call(step_count):
        return make_evaluate_call(SWIMMER, cpg, 64, env_kwargs={"max_episode_steps": step_count})

    cases = {
        "population, 10,240": lambda scale: make_evaluate_call(SWIMMER, cpg, 1024 * scale),
        "episode length, 100,000": lambda scale: make_episode_call(10_000 * scale),
        "budget of `CMAES()`, 200,000": lambda scale: make_search_call(
            SWIMMER, cpg, agents.CMAES(), 20_000 * scale
        ),
        "budget of `CMATWEANN()`, 500,000": lambda scale: make_search_call(
            PENDULUM, network, agents.CMATWEANN(), 50_000 * scale
        ),
    }
    for case, make_call in cases.items():
        seconds, baseline_seconds = measure_seconds(make_call(10), make_call(1), round_count=2)
        print_row(case, 1e3 * seconds, "1/10 of the workload", 1e3 * baseline_seconds, max_ratio=11)

    print_header("Peak memory by episode length", "KB")
    peak, baseline_peak = (measure_peak_kilobytes(make_episode_call(n)) for n in (100_000, 10_000))
    print_row("100,000 steps", peak, "10,000 steps", baseline_peak, max_ratio=1.05)


def measure_peak_kilobytes(call):
    call()  # Warm-up, which includes compilation.
    tracemalloc.start()
    call()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1024


def compare_with_pycma():
    """Run `CMAES` and `PyCMA` with equal step size, population, selection and active update."""
    print("\n### `CMAES` and `PyCMA` at equal settings, seeds 100 to 129\n")
    print("| case | method | median return | min return | median s |\n|---|---|--:|--:|--:|")
    cases = [
        (SWIMMER, agents.CPG(), 0.15, 24, 500),
        (SWIMMER, agents.CPG(), 0.15, 24, 5000),
        (PENDULUM, agents.RecurrentNet(3), 0.7, 16, 10_000),
    ]
    for env_id, policy, sigma, population, budget in cases:
        method_kwargs = {"sigma": sigma, "population": population, "restarts": 0}
        methods = (
            agents.CMAES(parents=0.5, paired=False, **method_kwargs),
            agents.PyCMA(**method_kwargs),
        )
        for method in methods:
            agents.search(env_id, policy, method, 100)  # Compiles, and imports `cma`.
        results = [
            [time_call(agents.search, env_id, policy, method, budget, seed) for method in methods]
            for seed in range(100, 130)
        ]
        for method, column in zip(methods, zip(*results, strict=True), strict=True):
            returns = [run.best_return for run, _ in column]
            median_seconds = np.median([elapsed for _, elapsed in column])
            print(
                f"| {TASK_NAMES[env_id]}, {budget:,} episodes | `{type(method).__name__}` | "
                f"{np.median(returns):.3g} | {min(returns):.3g} | {median_seconds:.3g} |"
            )

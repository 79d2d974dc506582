"""Throughput of `agents.evaluate`."""

import ctypes
import functools
import itertools
import subprocess
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from environments import make_step_loop
from timing import PENDULUM, SWIMMER, TASK_NAMES, measure_seconds, print_header, print_row

import agents
from swim_envs.compiler.cpu import get_simd_width


def sample_population(env_id, policy, candidate_count, env_kwargs=None):
    size = agents.parameter_space(env_id, policy, env_kwargs=env_kwargs).shape[0]
    return np.random.default_rng(0).uniform(-1, 1, (candidate_count, size))


def make_evaluate_call(env_id, policy, candidate_count, workers=1, **kwargs):
    """Return a function that evaluates a fixed random population."""
    parameters = sample_population(env_id, policy, candidate_count, kwargs.get("env_kwargs"))
    return functools.partial(agents.evaluate, env_id, policy, parameters, workers=workers, **kwargs)


def compute_step_rates(env_id, episode_count, durations):
    """Convert each duration of `episode_count` full episodes to millions of steps per second."""
    million_steps = episode_count * gym.spec(env_id).max_episode_steps / 1e6
    return [million_steps / seconds for seconds in durations]


def compile_c_baseline(directory, simd_width, block_count, architecture, dtype):
    """Compile swimmer_simd.c, and return a function from a candidate count to a call to time."""
    library_path = Path(directory) / f"{dtype}-{simd_width}x{block_count}.so"
    source_path = Path(__file__).with_name("swimmer_simd.c")
    flags = ["-O3", f"-march={architecture}", "-ffp-contract=fast", "-shared", "-fPIC"]
    flags += [f"-DWIDTH={simd_width}", f"-DBLOCKS={block_count}"]
    flags += ["-DFLOAT32", "-fsingle-precision-constant"] if dtype == "float32" else []
    subprocess.run(["gcc", *flags, source_path, "-o", library_path, "-lm"], check=True)
    run_episodes = ctypes.CDLL(str(library_path)).run_episodes
    run_episodes.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
    lane_count = simd_width * block_count

    def make_call(candidate_count):
        padded_count = -(-candidate_count // lane_count) * lane_count
        parameters = sample_population(SWIMMER, agents.CPG(), padded_count)
        returns = np.empty(padded_count)

        def evaluate_population():
            run_episodes(parameters.ctypes.data, padded_count, returns.ctypes.data)
            return returns[:candidate_count]

        return evaluate_population

    return make_call


def compare_with_c():
    for dtype in ("float64", "float32"):
        compare_precision_with_c(dtype)


def compare_precision_with_c(dtype):
    has_avx512 = get_simd_width() == 8
    note = (
        "The baseline is swimmer_simd.c, at its fastest SIMD width and block count. It has "
        "compile-time constants, no divergence check and no float32 rounding."
    )
    title = f"`evaluate`, CPG swimmer, {dtype}, on {'AVX-512' if has_avx512 else 'AVX2'}"
    print_header(title, "M steps/s", note)
    architecture = "native" if has_avx512 else "haswell"
    width = get_simd_width(dtype)
    configs = list(itertools.product((width // 2, width) if has_avx512 else (width,), (1, 2)))
    with tempfile.TemporaryDirectory() as directory:
        call_factories = [compile_c_baseline(directory, *c, architecture, dtype) for c in configs]
        for candidate_count in (1, 11, 17, 1024):
            call = make_evaluate_call(SWIMMER, agents.CPG(), candidate_count, dtype=dtype)
            c_calls = [make_call(candidate_count) for make_call in call_factories]
            np.testing.assert_allclose(
                call(), c_calls[-1](), atol=1e-5 if dtype == "float64" else 0.01
            )
            durations = measure_seconds(call, *c_calls)
            rate, *c_rates = compute_step_rates(SWIMMER, candidate_count, durations)
            case = f"batch of {candidate_count:,}"
            baseline_name = "C, {} lanes x {}".format(*configs[np.argmax(c_rates)])
            min_ratio = 1.25 if candidate_count > 99 else None
            print_row(case, rate, baseline_name, max(c_rates), min_ratio=min_ratio)


def make_jax_calls(env_id, policy, candidate_count, dtypes=("float32",)):
    """Return a call for each variant of the JAX baseline, keyed by (index, dtype)."""
    import jax_baseline

    parameters = sample_population(env_id, policy, candidate_count)
    calls = {}
    for index, (dtype, evaluate) in enumerate(jax_baseline.iterate_variants(env_id, dtypes)):
        inputs = parameters.astype(dtype)
        calls[index, dtype] = lambda evaluate=evaluate, inputs=inputs: np.asarray(evaluate(inputs))
    # Small parameters keep the pendulum out of its chaotic regime, so the returns are comparable.
    small_parameters = 0.03 * parameters
    np.testing.assert_allclose(
        evaluate(small_parameters.astype(dtype)),
        agents.evaluate(env_id, policy, small_parameters),
        rtol=1e-2,
        atol=1e-3,
    )
    return calls


def compare_with_jax():
    note = (
        "JAX uses fast math and float32, in its fastest variant: built-in or polynomial sines, and "
        "the batch on the last axis, whole or in blocks. swim-envs uses float32 too."
    )
    print_header("`evaluate`, against the same equations in JAX", "M steps/s", note)
    cases = [(PENDULUM, hidden, 1024) for hidden in (0, 3, 8)]
    cases += [(PENDULUM, 3, count) for count in (1, 17)] + [(SWIMMER, None, 1024)]
    for env_id, hidden, candidate_count in cases:
        policy = agents.CPG() if hidden is None else agents.RecurrentNet(hidden)
        jax_calls = make_jax_calls(env_id, policy, candidate_count)
        call = make_evaluate_call(env_id, policy, candidate_count, dtype="float32")
        durations = measure_seconds(call, *jax_calls.values(), round_count=3)
        rate, *jax_rates = compute_step_rates(env_id, candidate_count, durations)
        policy_name = "CPG" if hidden is None else f"{hidden} hidden"
        case = f"{TASK_NAMES[env_id]}, {policy_name}, {candidate_count:,}"
        _, dtype = list(jax_calls)[np.argmax(jax_rates)]
        min_ratio = 4 if candidate_count == 1024 else None
        print_row(case, rate, f"JAX, {dtype}", max(jax_rates), min_ratio=min_ratio)


def compare_precisions():
    print_header("`evaluate` in float32, 600 candidates", "M steps/s")
    randomization = {"reset_noise": 0.1, "observation_noise": 0.01, "action_noise": 0.05}
    cases = [
        (SWIMMER, agents.CPG(), "link_mass"),
        (PENDULUM, agents.RecurrentNet(5), "masses"),
        (PENDULUM, agents.MLP((16, 16)), "masses"),
    ]
    for env_id, policy, mass_name in cases:
        randomized = randomization | {"randomize": {mass_name: (0.9, 1.1), "action_delay": (0, 2)}}
        for label, env_kwargs in (("nominal", {}), ("randomized", randomized)):
            calls = [
                make_evaluate_call(env_id, policy, 600, env_kwargs=env_kwargs, dtype=dtype)
                for dtype in ("float32", "float64")
            ]
            rate, float64_rate = compute_step_rates(env_id, 600, measure_seconds(*calls))
            case = f"{TASK_NAMES[env_id]}, {type(policy).__name__}, {label}"
            print_row(case, rate, "float64", float64_rate, min_ratio=1.8)


def benchmark_parallel_evaluation():
    print_header("`evaluate` on two cores", "M steps/s")
    for env_id, policy in ((SWIMMER, agents.CPG()), (PENDULUM, agents.RecurrentNet(3))):
        for candidate_count in (64, 256, 16_384):
            calls = [make_evaluate_call(env_id, policy, candidate_count, n) for n in (2, 1)]
            rate, serial_rate = compute_step_rates(env_id, candidate_count, measure_seconds(*calls))
            # A small batch must not be slower on two cores, up to timing noise.
            min_ratio = 1.8 if candidate_count > 1000 else 0.97
            case = f"{TASK_NAMES[env_id]}, {candidate_count:,}"
            print_row(case, rate, "one core", serial_rate, min_ratio=min_ratio)


def benchmark_gym_backend():
    note = "The baseline steps and resets the environment with precomputed actions and no policy."
    print_header("`evaluate` on the Gymnasium backend", "us/step", note)
    for hidden in (0, 8):
        seconds, baseline_seconds = measure_seconds(
            make_evaluate_call("Pendulum-v1", agents.RecurrentNet(hidden), 50),
            make_step_loop(gym.make("Pendulum-v1"), 50 * 200),
        )
        case = f"Pendulum-v1, {hidden} hidden"
        print_row(case, seconds * 100, "no policy", baseline_seconds * 100, max_ratio=1.25)


def benchmark_gpu():
    from numba import cuda

    if not cuda.is_available():
        print('\n### `evaluate(device="cuda")`\n\nNot measured: no CUDA device is available.')
        return
    note = "JAX runs its fastest variant at the same precision."
    print_header('`evaluate(device="cuda")`, including transfers', "M steps/s", note)
    cases = (SWIMMER, agents.CPG()), (PENDULUM, agents.RecurrentNet(3))
    sizes, dtypes = (1024, 16_384, 262_144), ("float64", "float32")
    for (env_id, policy), count, dtype in itertools.product(cases, sizes, dtypes):
        gpu_call = make_evaluate_call(env_id, policy, count, device="cuda", dtype=dtype)
        cpu_call = make_evaluate_call(env_id, policy, count, workers=None, dtype=dtype)
        np.testing.assert_array_equal(gpu_call(), cpu_call())
        jax_calls = make_jax_calls(env_id, policy, count, [dtype])
        durations = measure_seconds(gpu_call, cpu_call, *jax_calls.values(), round_count=3)
        rate, cpu_rate, *jax_rates = compute_step_rates(env_id, count, durations)
        case = f"{TASK_NAMES[env_id]}, {dtype}, {count:,}"
        print_row(case, rate, "all CPU cores", cpu_rate)
        print_row(case, rate, "JAX", max(jax_rates), min_ratio=2)

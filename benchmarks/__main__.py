"""Run the benchmarks, and print each result beside its baseline: python benchmarks [SECTION ...]

Each section runs in a new process, pinned to one core unless it measures parallel execution.
"""

import os
import subprocess
import sys
from pathlib import Path

ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # The last flag makes XLA compile each `scan` as one function, which is several times faster.
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false --xla_cpu_enable_fast_math=true "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000",
    "JAX_PLATFORMS": "cpu",
}
ONE_THREAD_AVX2 = {"SWIM_ENVS_WITHOUT": "avx512f", **ONE_THREAD}
HEADLESS = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}

# Section name: (module, function, environment variables). With None, a section uses every core.
SECTIONS = {
    "step": ("environments", "benchmark_step", ONE_THREAD),
    "vector": ("environments", "benchmark_vector_step", ONE_THREAD),
    "sb3": ("environments", "benchmark_sb3_step", ONE_THREAD),
    "render": ("environments", "benchmark_render", ONE_THREAD),
    "c": ("rollouts", "compare_with_c", ONE_THREAD),
    "avx2": ("rollouts", "compare_with_c", ONE_THREAD_AVX2),
    "jax": ("rollouts", "compare_with_jax", ONE_THREAD),
    "float32": ("rollouts", "compare_precisions", ONE_THREAD),
    "links": ("features", "benchmark_link_counts", ONE_THREAD),
    "randomization": ("features", "benchmark_randomization", ONE_THREAD),
    "model": ("features", "benchmark_model", ONE_THREAD),
    "solve": ("features", "benchmark_user_task", ONE_THREAD),
    "gymnax": ("features", "compare_with_gymnax", ONE_THREAD),
    "batches": ("features", "benchmark_vector_evaluation", ONE_THREAD),
    "export": ("features", "benchmark_export", ONE_THREAD),
    "interfaces": ("interfaces", "benchmark_interfaces", ONE_THREAD),
    "cores": ("rollouts", "benchmark_parallel_evaluation", None),
    "general": ("rollouts", "benchmark_gym_backend", ONE_THREAD),
    "search": ("searches", "compare_with_evosax", ONE_THREAD),
    "parallel": ("searches", "benchmark_parallel_search", None),
    "scaling": ("searches", "benchmark_scaling", ONE_THREAD),
    "neat": ("against_neat", "compare_with_neat", ONE_THREAD),
    "standard": ("standard_tasks", "benchmark_standard_tasks", ONE_THREAD),
    "legged": ("legged", "benchmark_legged_tasks", None),
    "humanoid": ("standard_tasks", "benchmark_humanoid", ONE_THREAD),
    "defaults": ("defaults", "benchmark_defaults", None),
    "realaigym": ("defaults", "benchmark_realaigym", None),
    "target": ("defaults", "benchmark_target_swimmer", None),
    "pycma": ("searches", "compare_with_pycma", ONE_THREAD),
    "growth": ("defaults", "run_growth_ablation", None),
    "commands": ("commands", "benchmark_commands", None),
    "gpu": ("rollouts", "benchmark_gpu", None),
}


def run_section(name):
    """Run section `name` in a subprocess, and return its exit code."""
    module, function, variables = SECTIONS[name]
    code = f"import {module}; {module}.{function}()"
    if variables and hasattr(os, "sched_setaffinity"):
        code = f"import os; os.sched_setaffinity(0, [max(os.sched_getaffinity(0))]); {code}"
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    python_path = {"PYTHONPATH": os.pathsep.join(paths)}
    environment = os.environ | HEADLESS | (variables or {}) | python_path
    command = [sys.executable, "-W", "ignore::UserWarning", "-c", code]
    return subprocess.run(command, env=environment).returncode


names = sys.argv[1:] or list(SECTIONS)
if unknown_names := [name for name in names if name not in SECTIONS]:
    sys.exit(f"Unknown sections: {', '.join(unknown_names)}. Choose from: {', '.join(SECTIONS)}.")
if failed_names := [name for name in names if run_section(name)]:
    sys.exit(f"\nFailed sections: {', '.join(failed_names)}. docs/speed.md lists required extras.")

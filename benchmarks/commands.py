"""Wall-clock time of complete programs, from launch to exit."""

import subprocess
import sys
import tempfile
import time

FIRST_STEP_PROGRAM = """
import gymnasium, os
env = gymnasium.make("swim_envs:Swimmer3Link-v0")
env.reset()
env.step([0, 0])
os._exit(0)  # Exclude interpreter shutdown from the time to the first step.
"""


def time_command(arguments):
    """Run Python with `arguments` in a temporary directory, and return the duration in seconds."""
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=directory, check=True, capture_output=True)
        return time.perf_counter() - start_time


def benchmark_commands():
    print("\n### Complete programs, on two cores\n\n| case | s | target |\n|---|--:|---|")
    cases = [
        ("launch to first step", ["-c", FIRST_STEP_PROGRAM], 3, 1),
        ("`swim --help`", ["-m", "agents", "--help"], 5, 0.3),
        ("`swim compare swimmer`", ["-m", "agents", "compare", "swimmer"], 2, 15),
        ("`swim compare pendulum`", ["-m", "agents", "compare", "pendulum"], 1, 50),
    ]
    for case, arguments, round_count, max_seconds in cases:
        seconds = min(time_command(arguments) for _ in range(round_count))
        target = f"under {max_seconds}{'' if seconds < max_seconds else ', **missed**'}"
        print(f"| {case} | {seconds:.3g} | {target} |", flush=True)

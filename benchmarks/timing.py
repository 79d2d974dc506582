"""Interleaved timing, and output of the results as Markdown tables."""

import time

SWIMMER, PENDULUM = "Swimmer3Link-v0", "DoublePendulumSwingUp-v0"
TASK_NAMES = {SWIMMER: "swimmer", PENDULUM: "pendulum"}


def measure_seconds(*calls, round_count=21, min_seconds=0.03):
    """Return the minimum duration of each call, in seconds.

    The calls are interleaved, so that changes in machine load affect all of them equally.

    Args:
        calls: Functions without arguments.
        round_count: The number of measurements of each call.
        min_seconds: A faster call is repeated, so that one measurement takes about this long.
    """
    repeat_counts = []
    for call in calls:
        call()  # Warm-up, which includes compilation.
        repeat_counts.append(max(1, int(min_seconds / _measure_mean_seconds(call, 1))))
    best_seconds = [float("inf")] * len(calls)
    for _ in range(round_count):
        best_seconds = [
            min(best, _measure_mean_seconds(call, repeat_count))
            for best, call, repeat_count in zip(best_seconds, calls, repeat_counts, strict=True)
        ]
    return best_seconds


def _measure_mean_seconds(call, repeat_count):
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        call()
    return (time.perf_counter() - start_time) / repeat_count


def time_call(function, *args, **kwargs):
    """Call `function` once, and return its result and its duration in seconds."""
    start_time = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start_time


def print_header(title, unit, note=""):
    print(f"\n### {title}\n")
    if note:
        print(f"{note}\n")
    print(f"| case | swim-envs, {unit} | baseline | baseline, {unit} | ratio | target |")
    print("|---|--:|---|--:|--:|---|")


def print_row(case, value, baseline_name="", baseline_value=None, min_ratio=None, max_ratio=None):
    """Print one result, and mark it if `value / baseline_value` is outside its target range."""
    if baseline_value is None:
        print(f"| {case} | {value:.3g} | {baseline_name} | | | |", flush=True)
        return
    ratio, target = value / baseline_value, ""
    if min_ratio is not None:
        target = f"at least {min_ratio:g}{'' if ratio >= min_ratio else ', **missed**'}"
    if max_ratio is not None:
        target = f"at most {max_ratio:g}{'' if ratio <= max_ratio else ', **missed**'}"
    cells = case, f"{value:.3g}", baseline_name, f"{baseline_value:.3g}", f"{ratio:.2f}", target
    print(f"| {' | '.join(cells)} |", flush=True)

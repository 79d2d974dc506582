"""Statistics over the best returns of independent runs, given as arrays of shape (runs,)."""

import numpy as np

from swim_envs.arrays import FloatArray

# Bootstrap resamples are drawn in batches to limit memory use.
_BOOTSTRAP_BATCH_COUNT = 10
_BOOTSTRAP_BATCH_SIZE = 500


def compute_sample_std(returns: FloatArray) -> float:
    """Return the sample standard deviation, or NaN for a single run."""
    return float(returns.std(ddof=1)) if len(returns) > 1 else np.nan


def compute_interquartile_mean(returns: FloatArray) -> FloatArray:
    """Return the interquartile mean (IQM), the mean of the middle 50%, along the last axis."""
    run_count = returns.shape[-1]
    trim_count = run_count // 4
    return np.sort(returns)[..., trim_count : run_count - trim_count].mean(axis=-1)


def bootstrap_iqm_interval(returns: FloatArray) -> tuple[float, float]:
    """Return a 95% percentile bootstrap confidence interval for the IQM, or NaNs for one run.

    The resampling seed is fixed, so equal inputs give equal intervals.
    """
    if len(returns) < 2:
        return np.nan, np.nan
    rng = np.random.default_rng(0)
    resampled_means = [
        compute_interquartile_mean(rng.choice(returns, (_BOOTSTRAP_BATCH_SIZE, len(returns))))
        for _ in range(_BOOTSTRAP_BATCH_COUNT)
    ]
    low, high = np.quantile(resampled_means, [0.025, 0.975])
    return float(low), float(high)


def compute_probability_of_improvement(returns: FloatArray, baseline_returns: FloatArray) -> float:
    """Return the probability that a random run beats a random baseline run. Ties count half."""
    sorted_baseline = np.sort(baseline_returns)
    win_counts = np.searchsorted(sorted_baseline, returns, "left")
    win_or_tie_counts = np.searchsorted(sorted_baseline, returns, "right")
    return float((win_counts + win_or_tie_counts).mean()) / (2 * len(baseline_returns))

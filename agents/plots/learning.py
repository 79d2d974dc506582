"""The learning curve of one run."""

import numpy as np
from matplotlib.figure import Figure

from agents.plots import style
from agents.plots.protocols import RunLike

_MAX_POINTS = 4000


def learning_curve(figure: Figure, run: RunLike) -> None:
    """Plot the candidates' returns and the best return against the number of episodes.

    The episode axis is logarithmic, because most of the improvement happens early.
    """
    figure.set_size_inches(7, 4)
    axes = figure.subplots()
    is_randomized = run.best.varied_score is not None

    indices = np.unique(np.geomspace(1, len(run.returns), _MAX_POINTS).round().astype(int)) - 1
    returns = run.returns[indices]
    label = "candidates, scaled to the task's episode length" if is_randomized else "candidates"
    if len(indices) < len(run.returns):
        label += " (subsampled)"
    axes.plot(
        run.candidate_episodes()[indices], returns, ".", color="0.7", markersize=2, label=label
    )

    episodes, best_returns = np.vstack([run.bests, (run.episodes, run.bests[-1, 1])]).T
    is_confirmed = bool(run.confirmation_seeds) or is_randomized
    label = "best, evaluated on new seeds" if is_confirmed else "best so far"
    axes.step(episodes, best_returns, where="post", color=style.BLUE, label=label)
    axes.plot(episodes[-1], best_returns[-1], "o", color=style.BLUE)

    axes.set_xscale("log")
    # Exclude the lowest 2% of returns, since outliers would compress the rest of the curve.
    low, high = np.nanquantile(np.append(returns, best_returns), [0.02, 1.0])
    low = min(low, best_returns.min())
    if high > low:
        margin = 0.05 * (high - low)
        axes.set_ylim(low - margin, high + margin)
    y_label = "return under domain randomization" if is_randomized else "return"
    style.label_axes(axes, "episodes", y_label)
    title = f"{run.best.env_id or 'Search'}: best return {run.best_return:.4g}"
    if is_randomized:
        title += " on the nominal task"
    axes.set_title(style.escape_mathtext(title))
    figure.legend(
        loc="outside lower center", ncols=1 if is_randomized else 2, frameon=False, markerscale=3
    )

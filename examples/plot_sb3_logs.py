"""Plot the learning curves in Stable-Baselines3 logs.

python examples/plot_sb3_logs.py logs/swimmer logs/pendulum

Each DIRECTORY argument gets one panel, with one curve for each DIRECTORY/SEED/progress.csv.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

LINE_STYLES = "-", "--", ":"

log_directories = [Path(name) for name in sys.argv[1:]]
if not log_directories:
    sys.exit(__doc__)

figure = Figure(figsize=(4.5 * len(log_directories), 3.2), layout="constrained")
panels = figure.subplots(1, len(log_directories), squeeze=False)[0]
for axes, log_directory in zip(panels, log_directories, strict=True):
    for index, path in enumerate(sorted(log_directory.glob("*/progress.csv"))):
        log = np.genfromtxt(path, delimiter=",", names=True, deletechars="")
        steps, returns = log["time/total_timesteps"] / 1000, log["rollout/ep_rew_mean"]
        line_style = LINE_STYLES[index % len(LINE_STYLES)]
        axes.plot(steps, returns, line_style, label=f"seed {path.parent.name}")
    axes.set(title=log_directory.name, xlabel="steps (thousands)", ylabel="mean training return")
    axes.legend(frameon=False)
figure.savefig("ppo.png", dpi=110)
print("Wrote ppo.png")

"""Log each generation of a search to a CSV file, and stop after 50,000 environment steps.

python examples/log_to_csv.py
"""

import csv
from pathlib import Path

import numpy as np

import agents

with Path("generations.csv").open("w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["episodes", "steps", "median", "best"])

    def log_generation(progress):
        """Write one row. Returning True stops the search."""
        median_return = np.nanmedian(progress.returns)
        writer.writerow([progress.episodes, progress.steps, median_return, progress.best_return])
        return progress.steps >= 50_000

    run = agents.search("CartPole-v1", callback=log_generation)

print(f"Stop reason: {run.stopped}, best return: {run.best_return:.1f}")

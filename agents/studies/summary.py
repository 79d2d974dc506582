"""The summary statistics of a study, as text, HTML and CSV tables."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from agents import tables
from agents.storage import files
from agents.studies import statistics
from swim_envs.arrays import FloatArray

_STATISTICS_HEADER = (
    "runs",
    "mean",
    "std",
    "min",
    "max",
    "IQM [95%]",
    "success",
    "episodes",
    "failed",
)


class Summary(dict[str, dict[str, Any]]):
    """Statistics indexed as `summary[label][column]`. docs/comparisons.md defines the columns."""

    @classmethod
    def from_returns(
        cls,
        best_returns: Mapping[str, FloatArray],
        episodes_to_target: Mapping[str, FloatArray] | None,
        failure_counts: Mapping[str, FloatArray],
    ) -> Self:
        """Compute the statistics of each method.

        Args:
            best_returns: For each label, the best return of each run, of shape (runs,).
            episodes_to_target: For each label, the episodes that each run needed to reach the
                threshold, or inf if it did not. None if the study has no threshold.
            failure_counts: For each label, the failed held-out episodes of each run.
        """
        summary = cls()
        for label, returns in best_returns.items():
            iqm_low, iqm_high = statistics.bootstrap_iqm_interval(returns)
            success_rate = median_episodes = np.nan
            if episodes_to_target:
                success_rate = float(np.isfinite(episodes_to_target[label]).mean())
                median_episodes = float(np.median(episodes_to_target[label]))
            summary[label] = {
                "runs": len(returns),
                "mean": float(returns.mean()),
                "std": statistics.compute_sample_std(returns),
                "min": float(returns.min()),
                "max": float(returns.max()),
                "iqm": float(statistics.compute_interquartile_mean(returns)),
                "iqm_low": iqm_low,
                "iqm_high": iqm_high,
                "success_rate": success_rate,
                "episodes_to_target": median_episodes,
                "failed_episodes": int(failure_counts[label].sum()),
                "beats": {
                    baseline: statistics.compute_probability_of_improvement(
                        returns, baseline_returns
                    )
                    for baseline, baseline_returns in best_returns.items()
                },
            }
        return summary

    def save(self, path: files.PathLike) -> None:
        """Write a CSV file, with one row and one `beats LABEL` column per method.

        Args:
            path: The file to write. Missing parent directories are created.
        """
        columns = [name for name in next(iter(self.values())) if name != "beats"]
        rows = (
            [label, *(row[name] for name in columns), *row["beats"].values()]
            for label, row in self.items()
        )
        files.write_csv(path, ["method", *columns, *(f"beats {label}" for label in self)], rows)

    def __repr__(self) -> str:
        return "\n\n".join(map(tables.format_text_table, self._build_tables()))

    def _repr_html_(self) -> str:
        return "".join(map(tables.format_html_table, self._build_tables()))

    def _build_tables(self) -> tuple[tables.Rows, tables.Rows]:
        """Return the table of statistics, and the matrix of probabilities of improvement."""
        statistics_rows = [["   method", *_STATISTICS_HEADER]]
        probability_rows = [["   P(row beats column)", *map(str, range(1, len(self) + 1))]]
        for number, (label, row) in enumerate(self.items(), 1):
            row_name = f"{number:>2} {label if label.isprintable() else repr(label)}"
            probabilities = (f"{probability:.2f}" for probability in row["beats"].values())
            statistics_rows.append([row_name, *_format_statistics(row)])
            probability_rows.append([row_name, *probabilities])
        return statistics_rows, probability_rows


def _format_statistics(row: dict[str, Any]) -> list[str]:
    """Return one method's cells under `_STATISTICS_HEADER`."""

    def format_cell(column: str, format_spec: str = ".4g") -> str:
        return format(row[column], format_spec) if np.isfinite(row[column]) else "-"

    return [
        str(row["runs"]),
        *map(format_cell, ("mean", "std", "min", "max")),
        f"{format_cell('iqm')} [{format_cell('iqm_low')}, {format_cell('iqm_high')}]",
        format_cell("success_rate", ".0%"),
        format_cell("episodes_to_target", ",.0f"),
        format_cell("failed_episodes", ","),
    ]

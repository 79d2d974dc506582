"""`Study`: the runs of a comparison, with their statistics and figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from agents.storage import files
from agents.studies.study_directory import StudyDirectory
from agents.studies.summary import Summary
from agents.training import Run
from swim_envs import validation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Study:
    """The result of `compare`. With an output directory, runs are loaded lazily to save memory.

    Attributes:
        runs: The finished runs of each method label, in the order of `seeds`.
        seeds: The seeds of those runs, for each label.
        budget: The maximum number of episodes per run.
        threshold: The minimum best return of a successful run, or None if there is none.
        failures: The error message of each failed run, keyed by (label, seed).
    """

    runs: dict[str, Sequence[Run]] = field(repr=False)
    seeds: dict[str, list[int]]
    budget: int
    threshold: float | None
    failures: dict[tuple[str, int], str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: files.PathLike) -> Self:
        """Open a stored study, which may be unfinished.

        Args:
            path: The output directory of `compare`.

        Returns:
            A study of every finished run in the directory. Corrupt run files are skipped.

        Raises:
            FileNotFoundError: If `path` has no `study.json`.
            ValueError: If `study.json` is corrupt, or a file has a newer format version.
        """
        directory = StudyDirectory.from_path(path)
        seeds = {label: directory.find_finished_seeds(label) for label in directory.labels}
        runs = {label: directory.get_runs(label, seeds[label]) for label in seeds}
        return cls(runs, seeds, directory.budget, directory.threshold)

    def summary(self) -> Summary:
        """Compute statistics of each method's best returns.

        Returns:
            A dictionary indexed as `summary[label][column]`, which prints as a table.

        Raises:
            ValueError: If the study has no finished run.
        """
        threshold = np.inf if self.threshold is None else self.threshold
        best_returns, episodes_to_target, failure_counts = {}, {}, {}
        for label, runs in self.get_finished_runs().items():
            # A single pass, because each access to a stored run reads its file.
            rows = [
                (run.best_return, run.episodes_to(threshold), run.failed_confirmations)
                for run in runs
            ]
            best_returns[label], episodes_to_target[label], failure_counts[label] = np.transpose(
                rows
            )
        return Summary.from_returns(
            best_returns, None if self.threshold is None else episodes_to_target, failure_counts
        )

    def plot(self, kind: str = "comparison") -> "Figure":
        """Plot the study. docs/comparisons.md describes each figure.

        Args:
            kind: "comparison", "methods", "finals", "success" or "sizes".

        Returns:
            A new pyplot figure.

        Raises:
            ValueError: If `kind` is unknown, or the study has no finished run.
        """
        from agents.plots import STUDY_FIGURES, create_figure

        draw_figure = STUDY_FIGURES[validation.validate_choice("kind", kind, STUDY_FIGURES)]
        return create_figure(draw_figure, self)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def get_finished_runs(self) -> dict[str, Sequence[Run]]:
        """Return `runs` without the methods that have none, or raise `ValueError` if none has."""
        if not any(self.runs.values()):
            raise ValueError("the study has no finished run yet")
        return {label: runs for label, runs in self.runs.items() if runs}

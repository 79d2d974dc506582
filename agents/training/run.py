"""`Run`: the result of one search, and its file format."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from agents.controller import Controller
from agents.storage import files, migrations
from swim_envs import validation
from swim_envs.arrays import FloatArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILE_NAME = "run.npz"

# The field names of `Run` are also the keys in its file.
_METADATA_FIELDS = (
    "episodes",
    "budget",
    "stopped",
    "restarts",
    "standard_error",
    "steps",
    "failed_confirmations",
    "choices",
)
_ARRAY_FIELDS = ("returns", "confirmations", "bests", "sizes", "costs", "varied_returns")
_WINDOW_SIZE = 16

type StopReason = Literal["budget", "target", "converged", "callback"]


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result and the history of one search.

    Attributes:
        best: The final incumbent.
        returns: The mean return of each candidate in evaluation order, of shape (candidates,).
            A failed candidate has NaN. Returns of longer training episodes are scaled to the
            task's own episode length.
        episodes: The total number of episodes used, including confirmation episodes.
        steps: The total number of environment steps, or None if loaded from format version 1.
        budget: The maximum number of episodes.
        stopped: The stop reason: "budget", "target", "callback", or "converged" if the
            method had no restart left or the task's success criterion was met.
        restarts: The number of restarts.
        choices: A description of the method and the policy of each stage.
        confirmation_seeds: In a stochastic environment, the held-out seeds over which
            `best_return` is the mean. Otherwise empty.
        standard_error: The standard error of that mean, or None in a deterministic environment.
        failed_confirmations: The number of held-out episodes that failed, which the mean excludes.
        varied_returns: The returns of `best` on held-out seeds under domain randomization. Empty
            if the search did not randomize.
        confirmations: Rows of (candidates evaluated so far, confirmation episodes used then).
        costs: Rows of (candidates evaluated so far, episodes per candidate from then on).
        bests: Rows of (episodes used when it was found, return), one for each incumbent.
        sizes: Rows of (episodes used, hidden nodes, parameters), one for each change of size.
    """

    best: Controller
    returns: FloatArray
    episodes: int
    steps: int | None
    budget: int
    stopped: str
    restarts: int
    choices: list[str]
    confirmation_seeds: range
    standard_error: float | None
    failed_confirmations: int
    varied_returns: FloatArray
    confirmations: NDArray[np.int64]
    costs: NDArray[np.int64]
    bests: FloatArray
    sizes: NDArray[np.int64]

    @property
    def best_return(self) -> float:
        """The return of `best`; in a stochastic environment, its mean over held-out seeds."""
        assert self.best.score is not None
        return self.best.score

    @property
    def failures(self) -> int:
        """The number of candidates that diverged, raised an exception or returned NaN."""
        return int(np.isnan(self.returns).sum())

    def candidate_episodes(self) -> NDArray[np.int64]:
        """Compute the x-axis of the learning curve.

        Returns:
            The cumulative number of episodes used when each element of `returns` became known, of
            shape (candidates,).
        """
        first_indices, episode_counts = self.costs.T
        candidate_counts = np.diff(first_indices, append=len(self.returns))
        # The extra element receives the confirmation episodes that follow the last candidate.
        increments = np.append(episode_counts.repeat(candidate_counts), 0)
        increments[self.confirmations[:, 0]] += self.confirmations[:, 1]
        return increments[:-1].cumsum()

    def episodes_to(self, target: float) -> float:
        """Return the episodes used when the search first evaluated a candidate of return `target`.

        In a stochastic environment, one return proves nothing. The count is then that of the first
        candidate whose held-out mean reached `target`, or of the first 16 consecutive candidates
        whose mean return exceeds it by three standard errors, whichever is earlier.

        Returns:
            inf if `best_return` is below `target`, or if `best` failed in a held-out episode.
        """
        if self.best_return < target or self.failed_confirmations:
            return np.inf
        episode_counts, best_returns = self.bests.T
        count = episode_counts[best_returns >= target].min(initial=self.episodes)
        has_comparable_returns = self.confirmation_seeds and not len(self.varied_returns)
        if has_comparable_returns and len(self.returns) >= _WINDOW_SIZE:
            windows = self.returns[: len(self.returns) // _WINDOW_SIZE * _WINDOW_SIZE]
            windows = windows.reshape(-1, _WINDOW_SIZE)
            margins = 3 * windows.std(axis=1, ddof=1) / math.sqrt(_WINDOW_SIZE)
            first_indices = _WINDOW_SIZE * np.flatnonzero(windows.mean(axis=1) - margins >= target)
            count = self.candidate_episodes()[first_indices].min(initial=count)
        return float(count)

    def plot(self) -> "Figure":
        """Plot the learning curve.

        Returns:
            A new pyplot figure.
        """
        from agents import plots

        return plots.create_figure(plots.learning_curve, self)

    def _repr_png_(self) -> bytes:
        from agents import plots

        return plots.render_png(plots.learning_curve, self)

    def save(self, path: files.PathLike) -> None:
        """Write the run atomically as a NumPy `.npz` archive, without pickle.

        Args:
            path: The file to write. Missing parent directories are created.

        Raises:
            ValueError: If `best` cannot be encoded as JSON.
        """
        seeds = self.confirmation_seeds
        metadata = {name: getattr(self, name) for name in _METADATA_FIELDS}
        metadata |= {"confirmation_seeds": [seeds.start, seeds.stop], "best": self.best.to_json()}
        metadata_bytes = json.dumps(files.add_format_header("run", metadata)).encode()
        arrays = {name: getattr(self, name) for name in _ARRAY_FIELDS}
        with files.write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, facts=np.frombuffer(metadata_bytes, np.uint8), **arrays)

    @classmethod
    def load(cls, path: files.PathLike) -> Self:
        """Read a run of any supported format version.

        Args:
            path: A run file, or the output directory of a finished search.

        Returns:
            The stored run.

        Raises:
            FileNotFoundError: If there is no run file at `path`.
            ValueError: If the file is corrupt, has a newer format version, or names a policy class
                that has not been imported.
        """
        path = Path(path).expanduser()
        path = path / FILE_NAME if path.is_dir() else path
        with files.wrap_read_errors(path, "run"), path.open("rb") as file:
            archive = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            metadata, arrays = migrations.migrate_run(
                json.loads(archive["facts"].tobytes()), archive
            )
            validation.validate_choice(
                "stopped", metadata["stopped"], get_args(StopReason.__value__)
            )
            return cls(
                best=Controller.from_json(metadata["best"]),
                confirmation_seeds=range(*metadata["confirmation_seeds"]),
                **{name: metadata[name] for name in _METADATA_FIELDS},
                **{name: arrays[name] for name in _ARRAY_FIELDS},
            )

    def __repr__(self) -> str:
        return (
            f"<Run: best return {self.best_return:.6g} after {self.episodes:,} episodes "
            f"({self.stopped}), {self.restarts} restarts, {self.failures} failures>"
        )

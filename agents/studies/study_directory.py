"""The output directory of a study: its manifest, and one file for each finished run."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, overload

from agents.rollouts import RolloutBackend
from agents.storage import directories, files
from agents.storage.files import JsonObject
from agents.training import Run
from agents.training.config import SearchConfig
from agents.training.run_directory import check_environment_unchanged
from agents.training.verification import check_search_unchanged
from swim_envs import validation

MANIFEST, RUNS, SUMMARY = "study.json", "runs", "summary.csv"
_RESERVED_NAMES = (RUNS, SUMMARY, "search.json")


class StudyDirectory:
    """Locates and loads the stored runs of a study, by method label and seed."""

    def __init__(self, path: Path, manifest: JsonObject) -> None:
        self.path = path
        with files.wrap_read_errors(path / MANIFEST, "study"):
            self.labels: list[str] = list(manifest["methods"].keys())
            self.seeds = [validation.validate_seed(seed) for seed in manifest["seeds"]]
            self.budget = validation.validate_integer("budget", manifest["budget"], 1, 2**62)
            threshold = manifest["threshold"]
            self.threshold = (
                None if threshold is None else validation.validate_real("threshold", threshold)
            )

    @classmethod
    def from_path(cls, path: files.PathLike) -> Self:
        """Open an existing study for reading."""
        path = Path(path).expanduser()
        manifest = directories.read_manifest(path / MANIFEST, "study")
        if manifest is None:
            raise FileNotFoundError(f"{path} is not a study directory: it has no {MANIFEST}")
        return cls(path, manifest.content)

    @classmethod
    def create_or_extend(
        cls,
        path: Path,
        experiment: JsonObject,
        methods: dict[str, JsonObject],
        seeds: list[int],
        backend: RolloutBackend,
        configs: Mapping[str, SearchConfig],
    ) -> Self:
        """Create a study, or add methods and seeds to the stored one.

        Args:
            path: The output directory, whose lock the caller holds.
            experiment: The manifest entries that all runs share.
            methods: The encoded policy and method of each label.
            seeds: The seeds to run.
            backend: Runs the environment, to detect whether it has been modified.
            configs: The search of each label, to detect edits of a user's policy or method.

        Raises:
            ValueError: If `path` contains a different experiment.
        """
        manifest = directories.read_manifest(path / MANIFEST, "study", _RESERVED_NAMES)
        if manifest is not None:
            existing = cls(path, manifest.content)
            stored_methods = manifest.content["methods"]
            shared_methods = {
                label: methods[label] for label in existing.labels if label in methods
            }
            directories.check_manifest_matches(path, manifest.content, experiment)
            directories.check_manifest_matches(path, stored_methods, shared_methods)
            if sample_run := existing._load_first_valid_run():
                check_environment_unchanged(path, sample_run, backend)
            for label in () if manifest.is_legacy else shared_methods:
                existing._check_label_unchanged(label, backend, configs[label])
            files.remove_temporary_files(path / RUNS)
            if manifest.is_legacy:
                if existing._has_all_runs(methods, seeds):
                    return existing
                warnings.warn(
                    f"{path} contains runs of an earlier release, whose search algorithm differs "
                    "from that of the runs now added",
                    stacklevel=3,
                )
                # The study must still be recognized as a legacy one, whose runs cannot be repeated.
                experiment = {key: value for key, value in experiment.items() if key != "dtype"}
            methods, seeds = stored_methods | methods, list(dict.fromkeys(existing.seeds + seeds))
        content = {**experiment, "methods": methods, "seeds": seeds}
        files.write_json(path / MANIFEST, files.add_format_header("study", content))
        return cls(path, content)

    def discard_if_no_result(self) -> None:
        """Delete the manifest if no run has ever finished, so that a corrected call can proceed."""
        if not (self.path / RUNS).exists():
            (self.path / MANIFEST).unlink()

    def get_run_path(self, label: str, seed: int) -> Path:
        """Return a run's file path. It uses the label's index, since a label may be any string."""
        return self.path / RUNS / f"method{self.labels.index(label)}-seed{seed}.npz"

    def has_run(self, label: str, seed: int) -> bool:
        """Return whether a run is stored. A corrupt file counts as missing, so it is run again."""
        return files.load_if_valid(Run.load, self.get_run_path(label, seed)) is not None

    def find_finished_seeds(self, label: str) -> list[int]:
        """Return the seeds for which `label` has a valid stored run."""
        return [seed for seed in self.seeds if self.has_run(label, seed)]

    def get_runs(self, label: str, seeds: Iterable[int]) -> Sequence[Run]:
        """Return the runs of `label` as a lazily loaded sequence."""
        return _StoredRuns([self.get_run_path(label, seed).resolve() for seed in seeds])

    def _has_all_runs(self, labels: Iterable[str], seeds: list[int]) -> bool:
        return all(
            label in self.labels and self.has_run(label, seed) for label in labels for seed in seeds
        )

    def _check_label_unchanged(
        self, label: str, backend: RolloutBackend, config: SearchConfig
    ) -> None:
        """Repeat the first stored run of `label`, if it involves user code."""
        for seed in self.seeds:
            if run := files.load_if_valid(Run.load, self.get_run_path(label, seed)):
                check_search_unchanged(self.path, run, backend, replace(config, seed=seed))
                return

    def _load_first_valid_run(self) -> Run | None:
        paths = sorted(self.path.glob(f"{RUNS}/method*.npz"))
        return next(filter(None, (files.load_if_valid(Run.load, path) for path in paths)), None)


class _StoredRuns(Sequence[Run]):
    """A sequence that reads a run from its file on every access."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    @overload
    def __getitem__(self, index: int) -> Run: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Run]: ...

    def __getitem__(self, index: int | slice) -> Run | Sequence[Run]:
        if isinstance(index, slice):
            return _StoredRuns(self._paths[index])
        return Run.load(self._paths[index])

    def __repr__(self) -> str:
        return f"<{len(self)} stored runs>"

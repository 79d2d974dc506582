"""The output directory of one search: its manifest, checkpoints and result.

The stored controller is replaced only by a better one, or by the result of its own search.
"""

import contextlib
import dataclasses
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from agents import controller
from agents.controller import Controller
from agents.policies import Policy
from agents.rollouts import RolloutBackend, RolloutBatch
from agents.storage import configs, directories, files
from agents.storage.journal import make_resume_error
from agents.training import run
from agents.training.config import SearchConfig
from agents.training.estimates import ReturnEstimate
from agents.training.evaluator import find_changed_returns
from agents.training.run import Run
from agents.training.verification import check_search_unchanged
from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.compiler.cache import is_builtin

# File names. `swim train` writes those of the second group.
MANIFEST, JOURNAL, CONTROLLER, RESULT = (
    "search.json",
    "journal.bin",
    controller.FILE_NAME,
    run.FILE_NAME,
)
RETURNS, CURVE, ANIMATION, NETWORK = "returns.csv", "learning.png", "animation.gif", "network.png"
_RESERVED_NAMES = (JOURNAL, CONTROLLER, RESULT, RETURNS, CURVE, ANIMATION, NETWORK, "study.json")

_CHECKPOINT_INTERVAL_SECONDS = 1.0
# The fields of `Run` that describe its incumbent, and are carried over with it.
_INCUMBENT_FIELDS = (
    "best",
    "confirmation_seeds",
    "standard_error",
    "failed_confirmations",
    "varied_returns",
)


class RunDirectory:
    """Stores the checkpoints and the result of a search. The caller must hold the directory lock.

    Args:
        path: The output directory.
        backend: Runs the environment of the search.
        config: The search. Its budget may exceed the stored one, and its target may differ.

    Raises:
        ValueError: If `path` contains a different experiment, or this one with a larger budget.
    """

    def __init__(
        self,
        path: Path,
        backend: RolloutBackend,
        config: SearchConfig,
    ) -> None:
        self.path, self._backend, self._config = path, backend, config
        budget, target = config.budget, config.target
        experiment = directories.describe_environment(backend) | config.to_manifest_fields()
        self._unsaved_manifest: files.JsonObject | None = files.add_format_header(
            "search", {**experiment, "budget": budget, "target": target}
        )
        self._stored_manifest = directories.read_manifest(
            path / MANIFEST, "search", _RESERVED_NAMES
        )
        self._stored_run = files.load_if_valid(Run.load, path / RESULT)
        stored_controller = files.load_if_valid(Controller.load, path / CONTROLLER)
        self._has_valid_controller = stored_controller is not None
        self._best_stored_score = max(
            _get_stored_score(stored_controller),
            _get_stored_score(self._stored_run.best if self._stored_run else None),
        )
        self._last_checkpoint_time = -math.inf
        if self._stored_manifest is None:
            self._save_manifest()
            return
        stored = self._stored_manifest.content
        directories.check_manifest_matches(path, stored, experiment)
        stored_budget = validation.validate_integer(
            "the stored budget", stored.get("budget"), 1, 2**62
        )
        if budget < stored_budget:
            raise ValueError(
                f"budget must be at least {stored_budget:,} to resume the search in {path}, not "
                f"{budget:,}; increase it, or choose another output directory (--out)"
            )

    def get_finished_run(self) -> Run | None:
        """Return the stored result, or None if the current budget and target require more search.

        Raises:
            ValueError: If user code has changed, or a legacy search would have to resume.
        """
        stored_run = self._stored_run
        if stored_run:
            check_environment_unchanged(self.path, stored_run, self._backend)
            if self._stored_manifest and not self._stored_manifest.is_legacy:
                config = dataclasses.replace(self._config, target=self._get_stored_target())
                journal_path = self.path / JOURNAL
                check_search_unchanged(self.path, stored_run, self._backend, config, journal_path)
            if self._is_final(stored_run):
                self._restore_controller()
                return stored_run
        if self._stored_manifest and self._stored_manifest.is_legacy:
            raise make_resume_error(
                self.path, "it was started by an earlier release, whose search algorithm differs"
            )
        return None

    def discard_if_no_result(self) -> None:
        """Free the directory if this call started the search and has saved no controller."""
        if self._stored_manifest is None and not (self.path / CONTROLLER).exists():
            (self.path / JOURNAL).unlink(missing_ok=True)
            (self.path / MANIFEST).unlink()

    def is_checkpoint_due(self) -> bool:
        """Return whether the checkpoint interval has elapsed."""
        return time.monotonic() - self._last_checkpoint_time >= _CHECKPOINT_INTERVAL_SECONDS

    def save_checkpoint(self, incumbent: Controller, standard_error: float | None) -> None:
        """Save `incumbent` as a checkpoint, unless the stored controller may be better.

        Args:
            incumbent: The best controller so far.
            standard_error: That of its score, or None if the score is not an estimate. The score
                must exceed the stored one by two standard errors.
        """
        self._last_checkpoint_time = time.monotonic()
        score = _get_stored_score(incumbent)
        lower_bound = score - 2 * (standard_error or 0.0)
        if self._best_stored_score == -math.inf or lower_bound > self._best_stored_score:
            # On Windows, a reader may have the file open. The next checkpoint retries.
            with contextlib.suppress(PermissionError):
                self._save_manifest()
                incumbent.save(self.path / CONTROLLER)
                if standard_error is not None:
                    self._best_stored_score = score

    def save_result(self, result: Run) -> Run:
        """Save and return `result`, with the stored run's incumbent if that has a higher score."""
        stored_run = self._stored_run
        if stored_run and _get_stored_score(stored_run.best) > _get_stored_score(result.best):
            bests = np.vstack([result.bests, (result.episodes, _get_stored_score(stored_run.best))])
            incumbent_fields = {name: getattr(stored_run, name) for name in _INCUMBENT_FIELDS}
            result = dataclasses.replace(result, bests=bests, **incumbent_fields)
        is_behind_stored = _get_stored_score(result.best) < self._best_stored_score or (
            stored_run is not None and stored_run.episodes > result.episodes
        )
        if result.stopped == "callback" and is_behind_stored:
            self._restore_controller()
            return result  # Saving it would discard the progress of an earlier call.
        self._save_manifest()
        result.best.save(self.path / CONTROLLER)
        result.save(self.path / RESULT)  # Written last, because it marks the search as finished.
        return result

    def _is_final(self, stored_run: Run) -> bool:
        """Return whether the stop reason of `stored_run` holds for this budget and target."""
        if stored_run.stopped == "target":
            # The last two estimates are those of the sequential test and of the held-out seeds.
            target = self._config.target
            reached = stored_run.bests[-2:, 1].max(initial=_get_stored_score(stored_run.best))
            return target is not None and reached >= target
        has_equal_budget = stored_run.budget == self._config.budget
        return stored_run.stopped in ("budget", "converged") and has_equal_budget

    def _get_stored_target(self) -> float | None:
        assert self._stored_manifest is not None
        return self._stored_manifest.content.get("target")

    def _restore_controller(self) -> None:
        """Rewrite a missing or corrupt controller file from the stored run, if there is one."""
        if self._stored_run and not self._has_valid_controller:
            self._stored_run.best.save(self.path / CONTROLLER)

    def _save_manifest(self) -> None:
        if self._unsaved_manifest:
            files.write_json(self.path / MANIFEST, self._unsaved_manifest)
            self._unsaved_manifest = None


def read_stored_defaults(path: Path) -> dict[str, Any]:
    """Return the arguments of the search in `path` that replace the defaults of a repeated call."""
    if (manifest := directories.read_manifest(path / MANIFEST, "search")) is None:
        return {}
    stored = manifest.content
    defaults: dict[str, Any] = {"dtype": stored.get("dtype") or "float64"}
    if not manifest.is_legacy or stored["method"] is not None:
        return defaults
    if stored["exact"]:  # Release 0.2.0 trained users' tasks so.
        return defaults | {"exact": True}
    policy = configs.config_from_json(Policy, stored["policy"])
    return defaults | {"policy": policy, "budget": stored["budget"]}


def _get_stored_score(incumbent: Controller | None) -> float:
    """Return the score under domain randomization, else the nominal score, else -inf."""
    scores = (incumbent.varied_score, incumbent.score) if incumbent else ()
    return next((score for score in scores if score is not None), -math.inf)


def check_environment_unchanged(directory: Path, stored_run: Run, backend: RolloutBackend) -> None:
    """Re-evaluate a stored result, and raise `ValueError` if the environment has been modified."""
    if is_builtin(type(backend.task)):  # A built-in id never changes.
        return
    # Two seeds suffice to reveal stochasticity that the search did not detect.
    best, seeds = stored_run.best, stored_run.confirmation_seeds or range(2)

    def matches_stored(returns: FloatArray) -> bool:
        if not stored_run.confirmation_seeds and returns[0, 0] != returns[0, 1]:
            return True  # The return depends on the seed, so no comparison is possible.
        return math.isclose(ReturnEstimate(returns[0], seeds).mean, stored_run.best_return)

    batch = RolloutBatch(best.policy.fit(backend.interface), best.parameters[np.newaxis], seeds)
    if (new_returns := find_changed_returns(backend, batch, matches_stored)) is not None:
        raise ValueError(
            f"the output directory {directory} contains a different experiment, because the "
            f"environment has changed: a controller whose return was {stored_run.best_return} now "
            f"has a return of {new_returns.mean()}. Its files can still be loaded; choose another "
            "directory"
        )

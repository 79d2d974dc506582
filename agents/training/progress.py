"""What a user sees of a running search: the callback's argument and the progress bar."""

import contextlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from agents.controller import Controller
from agents.training.candidate import Candidate
from swim_envs.arrays import FloatArray


@dataclass(frozen=True)
class Progress:
    """The argument that the `callback` of `search` receives after each generation.

    Attributes:
        episodes: The episodes used so far, including confirmation episodes.
        steps: The environment steps of those episodes.
        returns: The mean return of each candidate of this generation, of shape (candidates,),
            with NaN for a failed candidate.
    """

    episodes: int
    steps: int
    returns: FloatArray
    _incumbent: Candidate | None = field(repr=False)
    _build_controller: Callable[[Candidate], Controller] = field(repr=False)

    @property
    def best(self) -> Controller | None:
        """The incumbent, or None while every candidate has failed."""
        return self._build_controller(self._incumbent) if self._incumbent else None

    @property
    def best_return(self) -> float:
        """The incumbent's held-out mean if it has one, else the highest return so far, or -inf."""
        return self._incumbent.mean_return if self._incumbent else -math.inf


class ProgressBar(Protocol):
    """The part of tqdm's interface that is used here, since tqdm is imported on first use."""

    n: int
    total: int

    def update(self, n: int = 1) -> object: ...

    def set_postfix_str(self, s: str, refresh: bool) -> None: ...


def open_progress_bar(
    total: int, unit: str, is_enabled: bool, initial: int = 0
) -> contextlib.AbstractContextManager[ProgressBar | None]:
    """Return a context that gives a bar if `is_enabled` in a terminal or notebook, else None."""
    if not (is_enabled and sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        return contextlib.nullcontext()
    from tqdm import tqdm

    stream = sys.stderr if sys.stderr.isatty() else sys.stdout  # Notebooks show stderr in red.
    return tqdm(total=total, initial=initial, unit=unit, unit_scale=total > 9999, file=stream)

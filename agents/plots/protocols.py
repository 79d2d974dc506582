"""The attributes that figures read.

The classes that satisfy these protocols import `agents.plots`, so importing them here would
create a cycle. Each protocol's attributes are documented on the class that it names.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from agents.policies import EnvInterface, Policy
from swim_envs import Task
from swim_envs.arrays import FloatArray


class ControllerLike(Protocol):
    """A read-only view of `agents.Controller`."""

    @property
    def policy(self) -> Policy: ...
    @property
    def parameters(self) -> FloatArray: ...
    @property
    def interface(self) -> EnvInterface: ...
    @property
    def env_id(self) -> str | None: ...
    @property
    def env_kwargs(self) -> dict[str, Any]: ...
    @property
    def varied_score(self) -> float | None: ...


class EpisodeLike(Protocol):
    """A read-only view of `agents.Episode`."""

    @property
    def task(self) -> Task | None: ...
    @property
    def states(self) -> FloatArray | None: ...
    @property
    def dt(self) -> float | None: ...
    @property
    def total(self) -> float: ...
    def to_columns(self) -> dict[str, NDArray[Any]]: ...


class RunLike(Protocol):
    """A read-only view of `agents.Run`."""

    @property
    def best(self) -> ControllerLike: ...
    @property
    def best_return(self) -> float: ...
    @property
    def returns(self) -> FloatArray: ...
    @property
    def episodes(self) -> int: ...
    @property
    def confirmation_seeds(self) -> range: ...
    @property
    def bests(self) -> FloatArray: ...
    @property
    def sizes(self) -> NDArray[np.int64]: ...
    def candidate_episodes(self) -> NDArray[np.int64]: ...
    def episodes_to(self, target: float) -> float: ...


class StudyLike(Protocol):
    """A read-only view of `agents.Study`."""

    @property
    def budget(self) -> int: ...
    @property
    def threshold(self) -> float | None: ...
    def get_finished_runs(self) -> Mapping[str, Sequence[RunLike]]: ...


class SweepLike(Protocol):
    """A read-only view of the result of `agents.sweep`."""

    @property
    def values(self) -> Mapping[str, Sequence[Any]]: ...
    @property
    def returns(self) -> Mapping[str, FloatArray]: ...
    @property
    def nominal_values(self) -> Mapping[str, Any]: ...
    @property
    def threshold(self) -> float | None: ...

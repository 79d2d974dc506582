"""Successive halving over independent starts, which every default search uses."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from agents.policies import FittedPolicy
from agents.training.candidate import Candidate
from agents.training.schedules import Schedule, Stage
from swim_envs.arrays import FloatArray


class Start(NamedTuple):
    """A policy, and the parameters from which it is trained. None is its own initialization."""

    fitted_policy: FittedPolicy
    parameters: FloatArray | None = None


class Rung(NamedTuple):
    """One level of successive halving.

    Attributes:
        start_count: How many starts it trains: the best ones of the previous rung.
        make_stage: Returns the stage that trains one start.
        validate: Returns the fitness of a stage's result, on seeds that the rung's starts share.
            A last rung needs none.
    """

    start_count: int
    make_stage: Callable[[Start], Stage]
    validate: Callable[[Candidate], float] | None


class Round(NamedTuple):
    """The first rung trains `starts`, and each later rung continues the best results."""

    starts: Sequence[Start]
    rungs: Sequence[Rung]


class HalvingSchedule(Schedule):
    """Runs the rounds that a subclass plans.

    The result of a stage is the mean of its search distribution, since its best sample mostly
    reflects evaluation noise.
    """

    def __init__(self) -> None:
        self._round_count = 0
        self._rungs: deque[Rung] = deque()  # The current one is first.
        self._pending_starts: deque[Start] = deque()  # Of the current rung, likewise.
        self._results: list[tuple[float, Start]] = []  # Of the current rung, with their fitness.

    @abstractmethod
    def _plan_round(self, round_index: int, previous_result: Start | None) -> Round | None:
        """Return the next round, or None to end the search."""

    def advance_stage(self, mean: Candidate | None) -> Stage | None:
        result = self._finish_stage(mean) if self._rungs else None
        if not self._rungs:
            if (next_round := self._plan_round(self._round_count, result)) is None:
                return None
            self._round_count += 1
            self._pending_starts, self._rungs = deque(next_round.starts), deque(next_round.rungs)
        return self._rungs[0].make_stage(self._pending_starts[0])

    def _finish_stage(self, mean: Candidate | None) -> Start:
        """Validate and return the stage's result. After a rung's last stage, promote the best."""
        result, fitness = self._pending_starts.popleft(), -math.inf
        if mean:
            space = mean.fitted_policy.make_parameter_space()  # Normalization may leave its bounds.
            result = Start(mean.fitted_policy, np.clip(mean.parameters, space.low, space.high))
            if validate := self._rungs[0].validate:
                fitness = validate(mean)
        self._results.append((fitness, result))
        if not self._pending_starts:
            ranked = [start for _, start in sorted(self._results, key=lambda entry: -entry[0])]
            self._rungs.popleft()
            self._pending_starts.extend(ranked[: self._rungs[0].start_count] if self._rungs else [])
            self._results = []
        return result

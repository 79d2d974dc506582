"""The stagnation criterion that triggers IPOP restarts.

It compares only differences of fitness, so adding a constant to the returns, or multiplying them
by a positive constant, changes no decision.
"""

import math

from swim_envs.arrays import FloatArray

_MIN_GENERATION_SIZE = 8  # Smaller batches, such as those of Nelder-Mead, are pooled to this size.
_MAX_FLAT_GENERATIONS = 4  # Consecutive generations in which all fitness values are equal.
_WINDOW_SIZE = 30  # Generations over which the rate of improvement is measured.
_CHECK_INTERVAL = 5  # Generations between two measurements.
_CATCH_UP_WINDOWS = 10  # Windows in which an attempt must be projected to reach the best level.
_RELATIVE_TOLERANCE = 1e-6  # The least improvement per window, relative to the total improvement.


def _compute_level(generation_maxima: list[float]) -> float:
    """Return the upper quartile, which resists outliers and the dip after a topology mutation."""
    return sorted(generation_maxima)[len(generation_maxima) * 3 // 4]


class StagnationDetector:
    """Decides when to restart an attempt, from its level: a windowed quantile of its best fitness.

    An attempt has stagnated if its fitness is flat, if it improves too slowly to reach the level
    of an earlier attempt, or if it has reached that level and stopped improving.

    Args:
        best_earlier_level: The highest `best_level` of any earlier attempt, or -inf.
    """

    def __init__(self, best_earlier_level: float) -> None:
        self._best_earlier_level = best_earlier_level
        self._pooled_fitness: list[float] = []
        self._generation_maxima: list[float] = []
        self._flat_count = 0
        self.best_level = -math.inf

    def detect_stagnation(self, fitness: FloatArray) -> bool:
        """Record one generation's `fitness`, and return whether the attempt has stagnated."""
        self._pooled_fitness += fitness.tolist()
        if len(self._pooled_fitness) < _MIN_GENERATION_SIZE:
            return False
        maximum, minimum = max(self._pooled_fitness), min(self._pooled_fitness)
        self._pooled_fitness.clear()
        self._flat_count = self._flat_count + 1 if maximum == minimum else 0
        if self._flat_count >= _MAX_FLAT_GENERATIONS:
            return True
        if maximum == -math.inf:
            return False
        maxima = self._generation_maxima
        maxima.append(maximum)
        if len(maxima) < 2 * _WINDOW_SIZE or len(maxima) % _CHECK_INTERVAL:
            return False

        level = _compute_level(maxima[-_WINDOW_SIZE:])
        improvement = level - _compute_level(maxima[-2 * _WINDOW_SIZE : -_WINDOW_SIZE])
        self.best_level = max(self.best_level, level)
        if level < self._best_earlier_level:
            return improvement * _CATCH_UP_WINDOWS < self._best_earlier_level - level
        return improvement <= _RELATIVE_TOLERANCE * (level - maxima[0])

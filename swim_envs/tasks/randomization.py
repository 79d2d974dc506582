"""Domain randomization: the ranges from which task parameters are sampled in each episode."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from swim_envs.arrays import FloatArray
from swim_envs.maths import Real


def unflatten_values(template: Mapping[str, Any], values: Iterable[Real]) -> dict[str, Any]:
    """Assign `values` in order: one to each name, or a tuple where `template` has a tuple."""
    remaining = iter(values)
    return {
        name: tuple(next(remaining) for _ in value) if isinstance(value, tuple) else next(remaining)
        for name, value in template.items()
    }


class ParameterRanges:
    """The uniform distributions that a task's `randomize` specifies.

    Attributes:
        lower_bounds: The lower bound of each randomized parameter, by name.
        bounds: Shape (2, size): the flattened lower bounds, and the upper bounds.
        size: The number of sampled values.
    """

    def __init__(self, randomize: Mapping[str, tuple[Any, Any]] | None) -> None:
        ranges = randomize or {}
        self.lower_bounds = {name: low for name, (low, _) in ranges.items()}
        columns = [np.reshape(pair, (2, -1)) for pair in ranges.values()]
        self.bounds: FloatArray = np.hstack([np.empty((2, 0)), *columns])
        self.size = self.bounds.shape[1]
        self._is_integer = np.zeros(self.size, bool)
        self._is_integer[-1:] = "action_delay" in ranges  # It is always the last parameter.

    def sample_values(self, uniforms: Real) -> Real:
        """Map uniform samples in [0, 1), of shape (..., size), to flattened parameter values."""
        low, high = self.bounds
        values = low + (high - low + self._is_integer) * uniforms
        return values - self._is_integer * (values % 1)

    def unflatten_values(self, values: Iterable[Real]) -> dict[str, Any]:
        return unflatten_values(self.lower_bounds, values)

    def maximize_over_corners(self, objective: Callable[[dict[str, Any]], float]) -> float:
        """Return the largest `objective(parameters)` at a corner, found by coordinate ascent."""
        lower_and_upper = self.bounds.tolist()
        corner = list(lower_and_upper[0])
        maximum = objective(self.unflatten_values(corner))
        for index in [*range(self.size)] * 2:
            for bound in lower_and_upper:
                neighbor = [*corner[:index], bound[index], *corner[index + 1 :]]
                if (value := objective(self.unflatten_values(neighbor))) > maximum:
                    corner, maximum = neighbor, value
        return maximum

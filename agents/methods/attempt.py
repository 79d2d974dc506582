"""The search space as a method sees it, from one restart to the next."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from gymnasium.spaces import Box

from agents.policies import FittedPolicy
from agents.policies.interface import UNBOUNDED_THRESHOLD
from swim_envs import validation
from swim_envs.arrays import FloatArray

MAX_POPULATION = 100_000
MAX_GENERATION_ELEMENTS = 20_000_000  # Population size times parameter count.
MAX_COVARIANCE_SIZE = 4000  # The parameter count, for methods that store an n x n matrix.
# After this many doublings, further restarts were measured to gain more per episode than larger
# populations do.
_MAX_IPOP_DOUBLINGS = 3


class _HasParameters(Protocol):
    """A `Controller`, which is defined in a higher layer."""

    @property
    def parameters(self) -> FloatArray: ...


type Start = str | Sequence[float] | FloatArray | _HasParameters | None


class Attempt:
    """The search space and the state of one run of a method, between two restarts.

    A method works on points, which are policy parameters in normalized coordinates. A parameter
    with two bounds maps to [0, 1], one with a single bound maps to [0, inf), and an unbounded one
    is unchanged.

    Attributes:
        rng: The source of all of the method's randomness.
        restart_count: The number of earlier attempts.
        fitted_policy: The policy being optimized, or None in a plain `Box`. A method that grows
            the topology replaces it.
        mean: The method's estimate of the optimum, as a point. Set by methods that have one.
        is_noisy: Whether the returns are known to be stochastic.
        is_bounded: Whether every parameter has two bounds.
    """

    def __init__(self, space: Box, rng: np.random.Generator, restart_count: int) -> None:
        self.rng = rng
        self.restart_count = restart_count
        self.fitted_policy: FittedPolicy | None = getattr(space, "fitted_policy", None)
        self.mean: FloatArray | None = None
        self.is_noisy = False

        low, high = (np.asarray(bound, float).ravel() for bound in (space.low, space.high))
        low = np.where(low > -UNBOUNDED_THRESHOLD, low, -np.inf)
        high = np.where(high < UNBOUNDED_THRESHOLD, high, np.inf)
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        has_both, has_either = has_low & has_high, has_low | has_high
        self.is_bounded = bool(has_both.all())
        self._is_unbounded = not has_either.any()
        self._parameter_bounds = low, high
        # parameters = origin + scale * points
        self._origin = np.where(has_low, low, np.where(has_high, high, 0.0))
        self._scale = np.where(has_both, high - low, np.where(has_high, -1.0, 1.0))
        # The bounds of the points.
        self._lower_bounds = np.where(has_either, 0.0, -np.inf)
        self._upper_bounds = np.where(has_both, 1.0, np.inf)

    @property
    def size(self) -> int:
        """The current number of policy parameters."""
        return self.fitted_policy.size if self.fitted_policy else len(self._origin)

    def to_parameters(self, points: FloatArray) -> FloatArray:
        """Convert points, of shape (..., size), to policy parameters within the bounds."""
        if self._is_unbounded:
            return points
        low, high = self._parameter_bounds
        return np.minimum(np.maximum(self._origin + self._scale * points, low), high)

    def to_points(self, parameters: FloatArray) -> FloatArray:
        """Convert policy parameters, of shape (..., size), to points."""
        return (parameters - self._origin) / np.where(self._scale, self._scale, 1.0)

    def clipped(self, points: FloatArray) -> FloatArray:
        """Return `points`, of shape (..., size), clipped to the bounds."""
        if self._is_unbounded:
            return points
        return np.clip(points, self._lower_bounds, self._upper_bounds)

    def reflect_into_bounds(self, points: FloatArray) -> FloatArray:
        """Reflect `points` at the bounds. Unlike clipping, this creates no fitness plateau."""
        if self._is_unbounded:
            return points
        in_unit_interval = np.abs(points - 2 * np.rint(points / 2))
        if self.is_bounded:
            return in_unit_interval
        above_lower_bound = np.where(self._lower_bounds == 0, abs(points), points)
        return np.where(self._upper_bounds == 1, in_unit_interval, above_lower_bound)

    def sample_uniform(self, count: int) -> FloatArray:
        """Sample `count` points from [0, 1], or from [-1, 1] in unbounded coordinates."""
        low = np.maximum(self._lower_bounds, -1.0)
        return low + (1 - low) * self.rng.random((count, self.size))

    def start(self, start: Start) -> FloatArray:
        """Return the initial point, of shape (size,).

        Args:
            start: "center", "random", or a tuple of policy parameters. None samples from the
                policy's `first_spread` if it has one, and otherwise means "center".

        Raises:
            ValueError: If the parameters have the wrong shape, are not finite, or are out of
                bounds.
        """
        if start == "random":
            return self.sample_uniform(1)[0]
        if start is None and self.fitted_policy and self.fitted_policy.first_spread is not None:
            return self.fitted_policy.first_spread * self.rng.standard_normal(self.size)
        if start in ("center", None):
            return np.where(self._lower_bounds == 0, 0.5, 0.0)
        parameters = validation.validate_finite_array("start", start, (self.size,))
        point = self.to_points(parameters)
        violations = np.abs(point - self.clipped(point))
        if violations.max() > 1e-6:
            index = violations.argmax()
            low, high = (bounds[index] for bounds in self._parameter_bounds)
            raise ValueError(
                f"start[{index}] must lie within the bounds [{low:g}, {high:g}], not "
                f"{parameters[index]:g}; agents.parameter_space gives all bounds"
            )
        return self.clipped(point)

    def get_population_size(self, initial_size: int | None) -> int:
        """Return the population size of this attempt: each early restart doubles it (IPOP).

        Args:
            initial_size: The size before any restart. None selects the default of CMA-ES,
                4 + 3 ln(size), which is eq. 2.1 of Wiesner (2011).

        Raises:
            ValueError: If a generation of that size exceeds `MAX_GENERATION_ELEMENTS`.
        """
        initial_size = initial_size or 4 + int(3 * math.log(self.size))
        if initial_size * self.size > MAX_GENERATION_ELEMENTS:
            raise ValueError(
                f"population={initial_size:,} with {self.size:,} parameters exceeds the limit of "
                f"{MAX_GENERATION_ELEMENTS:,} numbers in one generation; use a smaller population"
            )
        doubling_count = min(self.restart_count, _MAX_IPOP_DOUBLINGS)
        return min(initial_size << doubling_count, MAX_GENERATION_ELEMENTS // self.size)

    def check_covariance_size(self) -> None:
        """Raise a `ValueError` if there are too many parameters for a size x size matrix."""
        if self.size > MAX_COVARIANCE_SIZE:
            raise ValueError(
                f"this method supports up to {MAX_COVARIANCE_SIZE:,} parameters, but the policy "
                f"has {self.size:,}; use SepCMAES (--method sep-cma-es) or a smaller policy"
            )

"""The base class of search methods, and the ask/tell optimizer that runs one with restarts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from agents.methods.attempt import MAX_POPULATION, Attempt, Start
from agents.methods.stagnation import StagnationDetector
from agents.policies import FittedPolicy, Policy
from agents.registry import NamedConfig
from swim_envs import validation
from swim_envs.arrays import FloatArray

type Generations = Generator[FloatArray, FloatArray]  # Yields points, and receives their fitness.


@dataclass(frozen=True, kw_only=True)
class Method(NamedConfig, ABC):
    """The configuration of a search method. It is stateless, so searches can share one instance.

    Args:
        restarts: The maximum number of restarts after stagnation or convergence, or True for no
            limit. The last attempt is never stopped for stagnation.
        adapt: Whether `search` normalizes the observations and adapts to evaluation noise.

    Raises:
        ValueError: If an argument has the wrong type or is out of range.
    """

    restarts: bool | int = True
    adapt: bool = True

    def __post_init__(self) -> None:
        validation.set_frozen_fields(self, adapt=validation.validate_bool("adapt", self.adapt))
        if not isinstance(self.restarts, bool):
            restarts = validation.validate_integer("restarts", self.restarts, 0, 10**9)
            validation.set_frozen_fields(self, restarts=restarts)

    @abstractmethod
    def generations(self, attempt: Attempt) -> Generations:
        """Run one attempt as a generator that repeats `fitness = yield points`.

        Return only if the method cannot continue, as after convergence.

        Args:
            attempt: The search space and the random number generator.

        Yields:
            Points of shape (count, attempt.size). The fitness sent back has shape (count,).
            Higher is better, and a failed candidate has -inf.
        """

    def optimizer(self, space: Box, seed: int | np.random.Generator = 0) -> "Optimizer":
        """Create an ask/tell optimizer for this method.

        Args:
            space: A floating-point `Box`, such as the result of `agents.parameter_space`.
            seed: A non-negative integer, or the generator to draw from.

        Raises:
            ValueError: If `space` or `seed` is invalid, or the method does not support `space`.
        """
        return Optimizer(self, space, seed)


class Optimizer:
    """The ask/tell state of one method in one space, with IPOP restarts. Instances are independent.

    >>> optimizer = agents.CMAES().optimizer(Box(-5, 5, (3,)), seed=0)
    >>> for _ in range(100):
    ...     points = optimizer.ask()
    ...     optimizer.tell(-(points**2).sum(axis=1))
    >>> parameters, best_return = optimizer.best

    Attributes:
        restarts: The number of restarts so far.
        is_noisy: Set this to True if the returns are stochastic.
        is_done: Whether the last permitted attempt has ended, so that `ask` no longer changes.
        best_policy: The policy that the parameters of `best` belong to, or None in a plain `Box`.
    """

    def __init__(self, method: Method, space: Box, seed: int | np.random.Generator) -> None:
        if not isinstance(space, Box) or space.dtype is None or space.dtype.kind != "f":
            raise ValueError(f"space must be a gymnasium.spaces.Box of floats, not {space!r}")
        self._method, self._space = method, space
        is_generator = isinstance(seed, np.random.Generator)
        self._rng = np.random.default_rng(seed if is_generator else validation.validate_seed(seed))
        self._max_restarts = math.inf if method.restarts is True else method.restarts
        self._best_earlier_level = -math.inf  # See `StagnationDetector`.
        self._best: tuple[FloatArray, float] | None = None
        self._is_awaiting_tell = False
        self.restarts = 0
        self.is_noisy = False
        self.is_done = False
        self.best_policy: Policy | None = None
        self._start_attempt()

    def ask(self) -> FloatArray:
        """Return the next generation's parameters, of shape (count, *space.shape).

        Repeated calls return the same values until `tell` is called.
        """
        self._is_awaiting_tell = True
        parameters: FloatArray = self._parameters.astype(self._space.dtype)
        return parameters.reshape(-1, *self._get_point_shape())

    def tell(self, returns: ArrayLike) -> None:
        """Report the returns of the last generation, and restart the method if it has stagnated.

        Args:
            returns: One return per candidate, of shape (count,). Higher is better, and NaN ranks
                last.

        Raises:
            ValueError: If `ask` was not called first, or `returns` has the wrong shape.
        """
        if not self._is_awaiting_tell:
            raise ValueError("tell() requires a preceding call to ask()")
        returns = validation.validate_real_array("returns", returns)
        if returns.shape != self._parameters.shape[:1]:
            raise ValueError(
                f"returns must have shape ({len(self._parameters)},), not {returns.shape}"
            )
        self._is_awaiting_tell = False
        fitness = np.fmax(returns, -math.inf)  # Replaces NaN by -inf.
        best_index = fitness.argmax()
        if fitness[best_index] > (self._best[1] if self._best else -math.inf):
            parameters = self._parameters[best_index].astype(self._space.dtype)
            parameters = parameters.reshape(self._get_point_shape())
            self._best = parameters, float(fitness[best_index])
            self.best_policy = self.policy

        self._attempt.is_noisy = self.is_noisy
        can_restart = self.restarts < self._max_restarts
        has_stagnated = can_restart and self._stagnation.detect_stagnation(fitness)
        if self.is_done or (not has_stagnated and self._send_fitness(fitness)):
            return
        if can_restart:  # IPOP: `Attempt.get_population_size` grows with the restart count.
            self._best_earlier_level = max(self._best_earlier_level, self._stagnation.best_level)
            self.restarts += 1
            self._start_attempt()
        else:
            self.is_done = True

    @property
    def best(self) -> tuple[FloatArray, float]:
        """The parameters with the highest return so far, and that return.

        Raises:
            ValueError: If `tell` has not yet received a return above -inf.
        """
        if self._best is None:
            raise ValueError("best is undefined: no point has a return yet, other than NaN or -inf")
        return self._best[0].copy(), self._best[1]

    @property
    def mean(self) -> FloatArray | None:
        """The mean of the search distribution, or None if there is none.

        With stochastic returns, it is a better estimate of the optimum than `best`.
        """
        mean = self._attempt.mean
        if mean is None:
            return None
        return self._attempt.to_parameters(mean).reshape(self._get_point_shape()).copy()

    @property
    def fitted_policy(self) -> FittedPolicy | None:
        """`policy`, fitted to the environment."""
        return self._attempt.fitted_policy

    @property
    def policy(self) -> Policy | None:
        """The policy that the parameters of `ask` belong to, or None in a plain `Box`."""
        return self.fitted_policy.policy if self.fitted_policy else None

    def _get_point_shape(self) -> tuple[int, ...]:
        """Return the shape of the space, or the current size of a policy that may have grown."""
        return self._parameters.shape[1:] if self.fitted_policy else self._space.shape

    def _start_attempt(self) -> None:
        self._attempt = Attempt(self._space, self._rng, self.restarts)
        self._stagnation = StagnationDetector(self._best_earlier_level)
        self._generations = self._method.generations(self._attempt)
        if not self._send_fitness(None):
            raise ValueError(
                f"{type(self._method).__name__}.generations must yield at least one generation"
            )

    def _send_fitness(self, fitness: FloatArray | None) -> bool:
        """Advance the generator, which None starts. Return whether it yielded a generation."""
        try:
            points = np.asarray(self._generations.send(fitness), np.float64)  # type: ignore[arg-type]
        except StopIteration:
            return False
        if points.shape[1:] != (self._attempt.size,) or not len(points):
            raise ValueError(
                f"a generation must have shape (n, {self._attempt.size}), not {points.shape}"
            )
        self._parameters = self._attempt.to_parameters(points)
        return True


def validate_population(population: object, minimum: int) -> int | None:
    if population is None:
        return None
    return validation.validate_integer("population", population, minimum, MAX_POPULATION)


def validate_sigma(sigma: object) -> float | None:
    return None if sigma is None else validation.validate_positive("sigma", sigma)


def validate_start(start: Start) -> str | tuple[float, ...] | None:
    """Return `start` in a hashable form. An array or a `Controller` becomes a parameter tuple."""
    if start is None or isinstance(start, str):
        return validation.validate_choice("start", start, (None, "center", "random"))
    array = validation.validate_real_array("start", getattr(start, "parameters", start))
    return tuple(validation.validate_finite_array("start", array, (array.size,)).tolist())

"""CMA-ES, sep-CMA-ES, and CMA-TWEANN, which is CMA-ES on a network whose topology grows.

This module holds the configurations and the generation loop. The update equations are in
`distribution.py`, and the IPOP restarts in `Optimizer.tell` and `Attempt.get_population_size`.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from agents.methods.attempt import MAX_COVARIANCE_SIZE, Attempt, Start
from agents.methods.distribution import DiagonalGaussian, FullCovarianceGaussian
from agents.methods.method import (
    Generations,
    Method,
    validate_population,
    validate_sigma,
    validate_start,
)
from agents.policies import RecurrentNet
from swim_envs import validation

# Under evaluation noise, selection is nearly random and the step size drifts. The largest standard
# deviation is then capped at this multiple of the initial step size.
_MAX_NOISY_STD_RATIO = 2.0
_CONVERGED_STD = 1e-13


class _Hyperparameters(NamedTuple):
    """The fields of `CMAES` whose defaults depend on whether the parameters are bounded."""

    sigma: float
    population: int | None
    parents: float
    paired: bool


_BOUNDED_DEFAULTS = _Hyperparameters(sigma=0.15, population=24, parents=0.2, paired=True)
_UNBOUNDED_DEFAULTS = _Hyperparameters(sigma=0.7, population=None, parents=0.3, paired=False)


@dataclass(frozen=True, kw_only=True)
class CMAES(Method):
    """The covariance matrix adaptation evolution strategy, for up to 4,000 parameters.

    Samples outside the bounds are reflected into them. Where two defaults are given, the first
    applies if all parameters are bounded, and the second otherwise, as for network weights.

    Args:
        sigma: Initial step size. The default is 0.15 of each parameter's range, or 0.7.
        min_sigma: Lower bound on the step size.
        population: Candidates per generation (lambda), which each of the first three restarts
            doubles. The default is 24, or 4 + 3 ln(n) for n parameters.
        parents: The fraction of a generation that is recombined (mu / lambda), from 0.01 to 0.5.
            The default is 0.2, or 0.3. Hansen's tutorial uses 0.5.
        start: Initial mean: "center", "random", policy parameters of shape (n,), or a
            `Controller`. The default is the policy's own initialization, or else the center.
        active: Whether the worse half of a generation updates the covariance matrix with negative
            weights (active CMA).
        paired: Whether to use mirrored (antithetic) sampling. The default is True, or False.
        restarts: See `Method`.
        adapt: See `Method`.

    Raises:
        ValueError: If an argument has the wrong type or is out of range.
    """

    sigma: float | None = None
    min_sigma: float = 0.0
    population: int | None = None
    parents: float | None = None
    start: Start = None
    active: bool = True
    paired: bool | None = None

    name = "cma-es"
    covariance_rate: ClassVar[float] = 1.0  # These two are fields of `TunedCMAES` only.
    max_noisy_std: ClassVar[float | None] = None
    _distribution_class: ClassVar[type[FullCovarianceGaussian]] = FullCovarianceGaussian

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.set_frozen_fields(
            self,
            sigma=validate_sigma(self.sigma),
            min_sigma=validation.validate_number("min_sigma", self.min_sigma),
            population=validate_population(self.population, minimum=4),
            parents=_validate_parents(self.parents),
            start=validate_start(self.start),
            active=validation.validate_bool("active", self.active),
            paired=None if self.paired is None else validation.validate_bool("paired", self.paired),
        )

    def generations(self, attempt: Attempt) -> Generations:
        if self._distribution_class is FullCovarianceGaussian:
            attempt.check_covariance_size()
        initial_sigma, population, parent_fraction, mirrored = self._resolve_defaults(attempt)
        initial_mean = attempt.start(self.start)
        population_size = attempt.get_population_size(population)
        distribution = self._distribution_class(
            initial_mean,
            initial_sigma,
            population_size,
            self.active,
            parent_fraction,
            self.covariance_rate,
        )
        std_limit = self.max_noisy_std or _MAX_NOISY_STD_RATIO * initial_sigma
        if isinstance(self.start, tuple) and attempt.restart_count == 0:
            yield initial_mean[np.newaxis]  # The user's start is not among the samples.

        while True:
            fitness = yield attempt.reflect_into_bounds(distribution.ask(attempt.rng, mirrored))
            distribution.tell(fitness)
            if added_count := self._mutate_topology(attempt):
                population_size = attempt.get_population_size(population)
                distribution.add_dimensions(added_count, initial_sigma, population_size)
            attempt.mean = attempt.reflect_into_bounds(distribution.mean)

            max_std = distribution.max_std
            if attempt.is_noisy and max_std > std_limit:
                distribution.sigma *= std_limit / max_std
            distribution.sigma = max(distribution.sigma, self.min_sigma)
            has_diverged = not max_std < validation.MAX_MAGNITUDE  # Also true for NaN.
            has_converged = max_std <= _CONVERGED_STD and not self.min_sigma
            if has_diverged or has_converged:
                return

    def _resolve_defaults(self, attempt: Attempt) -> _Hyperparameters:
        defaults = _BOUNDED_DEFAULTS if attempt.is_bounded else _UNBOUNDED_DEFAULTS
        values = {name: getattr(self, name) for name in defaults._fields}
        return defaults._replace(**{k: value for k, value in values.items() if value is not None})

    def _mutate_topology(self, attempt: Attempt) -> int:
        """Mutate the policy's topology after a generation. Return the number of new parameters."""
        return 0


@dataclass(frozen=True, kw_only=True)
class TunedCMAES(CMAES):
    """CMA-ES with the settings that only schedules use. It is neither stored nor registered."""

    covariance_rate: float = 1.0  # type: ignore[misc]
    max_noisy_std: float | None = None  # type: ignore[misc]

    name = "_tuned-cma-es"


@dataclass(frozen=True, kw_only=True)
class SepCMAES(CMAES):
    """CMA-ES with a diagonal covariance matrix: time and memory are linear in the parameter count.

    The arguments are those of `CMAES`, and its limit of 4,000 parameters does not apply.
    """

    name = "sep-cma-es"
    _distribution_class = DiagonalGaussian


@dataclass(frozen=True, kw_only=True)
class CMATWEANN(CMAES):
    """CMA-ES that also grows a `RecurrentNet`: algorithm 1 of Moriguchi and Honiden (2012).

    The topology stays fixed (CMA-NeuroES) if both probabilities are 0, or in a plain `Box`, which
    has no network. The other arguments are those of `CMAES`.

    Args:
        add_node: Probability per generation of adding a hidden node with two edges.
        add_edge: Probability per generation of adding an edge instead.

    Raises:
        ValueError: If an argument is out of range, or the probabilities sum to more than 1. A
            policy other than `RecurrentNet` raises when the search starts, unless both are 0.
    """

    add_node: float = 0.01
    add_edge: float = 0.05

    name = "cma-tweann"

    def __post_init__(self) -> None:
        super().__post_init__()
        add_node = validation.validate_number("add_node", self.add_node, high=1)
        add_edge = validation.validate_number("add_edge", self.add_edge, high=1)
        if add_node + add_edge > 1:
            raise ValueError(
                f"add_node={add_node} and add_edge={add_edge} are probabilities of mutually "
                "exclusive mutations, so their sum must be at most 1"
            )
        validation.set_frozen_fields(self, add_node=add_node, add_edge=add_edge)

    def generations(self, attempt: Attempt) -> Generations:
        if attempt.fitted_policy and (self.add_node or self.add_edge):
            policy = attempt.fitted_policy.policy
            if not isinstance(policy, RecurrentNet):
                raise ValueError(
                    f"CMATWEANN requires a RecurrentNet, and the policy {type(policy).__name__} "
                    "has no topology to mutate; use CMAES, or set add_node=0 and add_edge=0"
                )
        return super().generations(attempt)

    def _mutate_topology(self, attempt: Attempt) -> int:
        draw = attempt.rng.random()  # Drawn unconditionally: seeded results depend on it.
        fitted_policy = attempt.fitted_policy
        if not fitted_policy or draw >= self.add_node + self.add_edge:
            return 0
        if fitted_policy.size + 2 > MAX_COVARIANCE_SIZE:  # A node adds two weights.
            return 0
        network, interface = fitted_policy.policy, fitted_policy.interface
        assert isinstance(network, RecurrentNet)
        mutate = network.add_random_node if draw < self.add_node else network.add_random_edge
        if (mutated := mutate(interface, attempt.rng)) is not network:
            attempt.fitted_policy = mutated.fit(interface)
        return attempt.size - fitted_policy.size


def _validate_parents(parents: object) -> float | None:
    return None if parents is None else validation.validate_number("parents", parents, 0.01, 0.5)

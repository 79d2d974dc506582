"""Hansen's reference implementation of CMA-ES, the `cma` package, as a search method."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.methods.attempt import Attempt, Start
from agents.methods.method import (
    Generations,
    Method,
    validate_population,
    validate_sigma,
    validate_start,
)
from swim_envs import validation

# `Method.restarts` and the episode budget decide when to stop. These criteria of `cma` would stop
# earlier, and the first two depend on the scale of the returns. `options` can enable them again.
_DISABLED_STOP_CRITERIA = {
    "tolfun": 0,
    "tolfunhist": 0,
    "tolflatfitness": math.inf,
    "tolstagnation": 0,
    "tolxstagnation": False,
    "maxiter": math.inf,
}
# No console output, no log files, no signal file, and no seeding of NumPy's global generator.
_ISOLATION_OPTIONS = {"verbose": -10, "seed": math.nan}
_RESERVED_OPTIONS = {
    **dict.fromkeys(["seed", "randn"], "pass seed to search() or optimizer()"),
    **dict.fromkeys(["popsize", "popsize_factor"], "pass population to PyCMA"),
    "bounds": "the bounds are those of the parameter space",
}


@dataclass(frozen=True, kw_only=True)
class PyCMA(Method):
    """CMA-ES by `cma.CMAEvolutionStrategy`, with that package's defaults and bound handling.

    Args:
        sigma: Initial step size. The default is 0.15 of the range for bounded parameters, and 0.7
            otherwise.
        population: Candidates per generation before any restart. The default is 4 + 3 ln(n).
        start: Initial mean: "center", "random", policy parameters, or a `Controller`.
        options: Entries of `cma.CMAOptions`, such as `{"CMA_active": False}`. They apply to the
            negated fitness, in coordinates where bounded parameters range from 0 to 1.

    Raises:
        ValueError: If an argument is out of range, or an option is reserved. An unknown option
            raises when the search starts.
    """

    sigma: float | None = None
    population: int | None = None
    start: Start = None
    options: Mapping[str, Any] | None = None

    name = "pycma"

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.set_frozen_fields(
            self,
            sigma=validate_sigma(self.sigma),
            population=validate_population(self.population, minimum=4),
            start=validate_start(self.start),
            options=validation.validate_mapping("options", self.options) or None,
        )
        for name in self.options or ():
            _validate_option_name(name)

    def generations(self, attempt: Attempt) -> Generations:
        import cma

        options = dict(self.options or {})
        if unknown_names := options.keys() - cma.CMAOptions().keys():
            raise ValueError(f"options has {min(unknown_names)!r}, which cma.CMAOptions() lacks")
        if options.get("CMA_diagonal") is not True:
            attempt.check_covariance_size()
        bounds = [attempt.clipped(np.full(attempt.size, end)) for end in (-np.inf, np.inf)]
        if np.isfinite(bounds).any():
            options["bounds"] = [bound.tolist() for bound in bounds]
        options["popsize"] = attempt.get_population_size(self.population)
        options["randn"] = lambda *shape: attempt.rng.standard_normal(shape)
        # In high dimensions `cma` would select TPA, which draws from NumPy's global generator.
        options.setdefault("AdaptSigma", cma.sigma_adaptation.CMAAdaptSigmaCSA)
        start = attempt.start(self.start)
        strategy = cma.CMAEvolutionStrategy(
            start,
            self.sigma or (0.15 if attempt.is_bounded else 0.7),
            _DISABLED_STOP_CRITERIA | options | _ISOLATION_OPTIONS,
        )
        if isinstance(self.start, tuple) and not attempt.restart_count:
            yield start[np.newaxis]  # The initial mean is not among the samples.
        while not strategy.stop():
            points = strategy.ask()
            costs = -(yield np.array(points))
            # `cma` requires finite values, so a failed candidate gets the next worse one.
            is_finite = np.isfinite(costs)
            worst_cost = costs[is_finite].max() if is_finite.any() else 0.0
            costs = np.nan_to_num(costs, posinf=np.nextafter(worst_cost, np.inf))
            strategy.tell(points, costs.tolist())
            attempt.mean = strategy.to_phenotype(strategy.mean)


def _validate_option_name(name: str) -> None:
    if name in _RESERVED_OPTIONS:
        raise ValueError(f"options must not contain {name!r}: {_RESERVED_OPTIONS[name]}")
    if name.startswith(("verb", "signals_")):
        raise ValueError(
            f"options must not contain {name!r}: PyCMA prints nothing and uses no file"
        )

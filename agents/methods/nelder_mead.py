"""The Nelder-Mead simplex method, as stated by Lagarias et al. (1998).

SciPy's implementation calls the objective itself, so it cannot provide an ask/tell interface. A
test checks that both evaluate the same points.
"""

from dataclasses import dataclass

import numpy as np

from agents.methods.attempt import Attempt, Start
from agents.methods.method import Generations, Method, validate_sigma, validate_start
from swim_envs import validation
from swim_envs.arrays import FloatArray

# Reflection, expansion, outside contraction and inside contraction, as multiples of the vector
# from the worst vertex to the centroid of the others.
_STEP_COEFFICIENTS = np.array([[1.0], [2.0], [0.5], [-0.5]])
_SHRINK_COEFFICIENT = 0.5


@dataclass(frozen=True, kw_only=True)
class NelderMead(Method):
    """The Nelder-Mead simplex method, for up to 4,000 parameters. Points are clipped to the bounds.

    Args:
        simplex: The initial simplex. "axes" is `start` and a step of `sigma` along each axis.
            "matlab" uses steps of 5% of each parameter, as `fminsearch` does. "random" samples all
            vertices uniformly.
        sigma: The step for "axes". The default is 0.3 of the range for bounded parameters, and 1
            otherwise.
        start: The first attempt's initial vertex, as for `CMAES`. Restarts use a random point.
        restarts: See `Method`.
        adapt: See `Method`.

    Raises:
        ValueError: If an argument has the wrong type or is out of range.
    """

    simplex: str = "axes"
    sigma: float | None = None
    start: Start = None

    name = "nelder-mead"

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.validate_choice("simplex", self.simplex, ("axes", "matlab", "random"))
        sigma, start = validate_sigma(self.sigma), validate_start(self.start)
        validation.set_frozen_fields(self, sigma=sigma, start=start)

    def generations(self, attempt: Attempt) -> Generations:
        attempt.check_covariance_size()
        simplex = self._make_initial_simplex(attempt)
        fitness = yield simplex
        while 1e-12 < np.abs(simplex - simplex[0]).max() < validation.MAX_MAGNITUDE:
            order = np.argsort(-fitness, kind="stable")
            simplex, fitness = simplex[order], fitness[order]
            centroid = simplex[:-1].sum(axis=0) / attempt.size
            trial_points = (1 + _STEP_COEFFICIENTS) * centroid - _STEP_COEFFICIENTS * simplex[-1]
            reflected, expanded, outside, inside = attempt.clipped(trial_points)

            (reflected_fitness,) = yield reflected[np.newaxis]
            vertex, vertex_fitness = reflected, reflected_fitness
            if reflected_fitness > fitness[0]:
                (expanded_fitness,) = yield expanded[np.newaxis]
                if expanded_fitness > reflected_fitness:
                    vertex, vertex_fitness = expanded, expanded_fitness
            elif reflected_fitness <= fitness[-2]:
                is_outside = reflected_fitness > fitness[-1]
                vertex = outside if is_outside else inside
                (vertex_fitness,) = yield vertex[np.newaxis]
                if is_outside:
                    is_accepted = vertex_fitness >= reflected_fitness
                else:
                    is_accepted = vertex_fitness > fitness[-1]
                if not is_accepted:
                    simplex[1:] = simplex[0] + _SHRINK_COEFFICIENT * (simplex[1:] - simplex[0])
                    fitness[1:] = yield simplex[1:]
                    continue
            simplex[-1], fitness[-1] = vertex, vertex_fitness

    def _make_initial_simplex(self, attempt: Attempt) -> FloatArray:
        """Return the vertices, of shape (size + 1, size)."""
        if self.simplex == "random":
            return attempt.sample_uniform(attempt.size + 1)
        start = attempt.start("random" if attempt.restart_count else self.start)
        if self.simplex == "matlab":
            parameters = attempt.to_parameters(start)
            perturbed = np.where(np.abs(parameters) < 1e-12, 0.00025, 1.05 * parameters)
            steps = attempt.to_points(perturbed) - start
        else:
            sigma = self.sigma or (0.3 if attempt.is_bounded else 1.0)
            steps = sigma * attempt.rng.choice([-1.0, 1.0], attempt.size)
        # Reverse a step that a bound truncates if that makes it longer. Otherwise a start on a
        # bound would give a degenerate simplex.
        forward, backward = (attempt.clipped(start + step) - start for step in (steps, -steps))
        steps = np.where(np.abs(forward) < np.abs(backward) - 1e-12, backward, forward)
        return np.vstack([start, attempt.clipped(start + np.diag(steps))])

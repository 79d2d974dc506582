"""Global-best particle swarm optimization, as in Wiesner (2011), section 2.3."""

from dataclasses import dataclass

import numpy as np

from agents.methods.attempt import MAX_POPULATION, Attempt
from agents.methods.method import Generations, Method
from swim_envs import validation


@dataclass(frozen=True, kw_only=True)
class PSO(Method):
    """Particle swarm optimization. Particles start at uniform random points, with zero velocity.

    The default coefficients are the standard constriction values.

    Args:
        population: The number of particles, which each of the first three restarts doubles.
        inertia: The inertia weight, from 0 to 1.
        own_pull: The cognitive coefficient, from 0 to 4: attraction to a particle's best point.
        swarm_pull: The social coefficient, from 0 to 4: attraction to the swarm's best point.
        restarts: See `Method`.
        adapt: See `Method`.

    Raises:
        ValueError: If an argument has the wrong type or is out of range.
    """

    population: int = 24
    inertia: float = 0.7298
    own_pull: float = 1.496
    swarm_pull: float = 1.496

    name = "pso"

    def __post_init__(self) -> None:
        super().__post_init__()
        population = validation.validate_integer("population", self.population, 2, MAX_POPULATION)
        validation.set_frozen_fields(
            self,
            population=population,
            inertia=validation.validate_number("inertia", self.inertia, high=1),
            own_pull=validation.validate_number("own_pull", self.own_pull, high=4),
            swarm_pull=validation.validate_number("swarm_pull", self.swarm_pull, high=4),
        )

    def generations(self, attempt: Attempt) -> Generations:
        particle_count, rng = attempt.get_population_size(self.population), attempt.rng
        points = attempt.sample_uniform(particle_count)
        velocities = np.zeros_like(points)
        personal_bests, best_fitness = points.copy(), np.full(particle_count, -np.inf)
        while np.abs(points).max() < validation.MAX_MAGNITUDE:
            fitness = yield points
            has_improved = fitness > best_fitness
            personal_bests[has_improved] = points[has_improved]
            best_fitness[has_improved] = fitness[has_improved]
            global_best = personal_bests[best_fitness.argmax()]
            velocities *= self.inertia
            velocities += self.own_pull * rng.random(points.shape) * (personal_bests - points)
            velocities += self.swarm_pull * rng.random(points.shape) * (global_best - points)
            points = attempt.clipped(points + velocities)

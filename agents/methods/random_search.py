"""Random search: the baseline of every comparison."""

from dataclasses import dataclass

from agents.methods.attempt import MAX_POPULATION, Attempt
from agents.methods.method import Generations, Method
from swim_envs import validation


@dataclass(frozen=True, kw_only=True)
class RandomSearch(Method):
    """Uniform sampling within the bounds, or from [-1, 1] for unbounded parameters.

    Args:
        population: Candidates per generation.
        restarts: See `Method`. Off by default, since there is no state to reset.
        adapt: See `Method`.

    Raises:
        ValueError: If an argument has the wrong type or is out of range.
    """

    population: int = 32
    restarts: bool | int = False

    name = "random"

    def __post_init__(self) -> None:
        super().__post_init__()
        population = validation.validate_integer("population", self.population, 1, MAX_POPULATION)
        validation.set_frozen_fields(self, population=population)

    def generations(self, attempt: Attempt) -> Generations:
        population_size = attempt.get_population_size(self.population)
        while True:
            yield attempt.sample_uniform(population_size)

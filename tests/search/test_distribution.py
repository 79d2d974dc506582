"""The CMA update, compared with the `cma` package, and the addition of dimensions."""

import functools

import cma
import numpy as np
import pytest
from scipy.stats import ortho_group

from agents.methods.distribution import FullCovarianceGaussian

DIMENSION, POPULATION_SIZE = 8, 10
ROTATION = ortho_group.rvs(DIMENSION, random_state=0)
COST_FUNCTIONS = {
    "sphere": lambda x: np.sum(x**2, axis=1),
    "ellipsoid": lambda x: (x @ ROTATION) ** 2 @ np.logspace(0, 6, DIMENSION),
    "rosenbrock": lambda x: np.sum(
        100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2, axis=1
    ),
}


def count_evaluations(ask, tell, cost):
    """Return the evaluations needed to reach a cost of 1e-8, or inf."""
    for generation in range(1, 900):
        points = ask()
        costs = cost(np.array(points))
        tell(points, costs)
        if costs.min() < 1e-8:
            return generation * POPULATION_SIZE
    return np.inf


@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize("name", COST_FUNCTIONS)
def test_evaluation_count_is_close_to_that_of_the_cma_package(name, active):
    counts, reference_counts, start = [], [], np.full(DIMENSION, 0.3)
    for seed in range(1, 10):
        distribution = FullCovarianceGaussian(start, 0.5, POPULATION_SIZE, active)
        ask = functools.partial(distribution.ask, np.random.default_rng(seed))

        def tell(points, costs, distribution=distribution):
            distribution.tell(-costs)

        counts.append(count_evaluations(ask, tell, COST_FUNCTIONS[name]))
        options = {"seed": seed, "popsize": POPULATION_SIZE, "CMA_active": active, "verbose": -9}
        strategy = cma.CMAEvolutionStrategy(start, 0.5, options)
        reference_counts.append(
            count_evaluations(strategy.ask, strategy.tell, COST_FUNCTIONS[name])
        )
    assert np.median(counts) / np.median(reference_counts) == pytest.approx(1, abs=0.25)


def test_add_dimensions_keeps_the_old_marginal_and_samples_new_ones_with_std():
    distribution = FullCovarianceGaussian(np.ones(DIMENSION), 0.5, POPULATION_SIZE)
    rng = np.random.default_rng(0)
    for _ in range(150):
        distribution.tell(-COST_FUNCTIONS["ellipsoid"](distribution.ask(rng)))
    mean, sigma = distribution.mean.copy(), distribution.sigma
    covariance = distribution.compute_covariance().copy()
    distribution.add_dimensions(2, 0.5, 40_000)

    np.testing.assert_array_equal(distribution.mean, [*mean, 0, 0])
    np.testing.assert_array_equal(
        distribution.compute_covariance()[:DIMENSION, :DIMENSION], covariance
    )
    assert distribution.sigma == sigma != 0.5
    samples = distribution.ask(rng)
    expected_stds = [*(sigma * np.sqrt(covariance.diagonal())), 0.5, 0.5]
    np.testing.assert_allclose(samples.std(axis=0), expected_stds, rtol=0.02)
    assert np.abs(np.corrcoef(samples.T)[DIMENSION:, :DIMENSION]).max() < 0.02

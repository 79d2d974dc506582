"""The search distribution of CMA-ES, N(m, sigma^2 C), and its update.

Symbols and equation numbers are those of N. Hansen, "The CMA Evolution Strategy: A Tutorial"
(2016), https://arxiv.org/abs/1604.00772. This implementation differs in four ways:

- Fitness is maximized, and candidates with equal fitness share their recombination weights.
- Samples use a Cholesky factor A of C in place of B D, since it costs far less than an
  eigendecomposition.
- C changes slowly, so its updates are deferred and applied in one matrix product per factorization.
- Dimensions can be added during a run, which CMA-TWEANN requires and no library supports.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from swim_envs.arrays import FloatArray


class _CovarianceUpdate(NamedTuple):
    """One generation's terms of eq. 47."""

    decay: float  # The factor on the previous C.
    p_c: FloatArray  # The evolution path of the rank-one update, of shape (n,).
    y: FloatArray  # The steps of the rank-mu update, of shape (population_size, n).
    weights: FloatArray  # The weight of each step (eq. 46), of shape (population_size,).


class FullCovarianceGaussian:
    """The state of CMA-ES with a full covariance matrix, behind an ask/tell interface.

    Args:
        mean: Initial mean m, of shape (n,).
        sigma: Initial step size.
        population_size: Candidates per generation, lambda.
        active: Whether the worse half of a generation updates C with negative weights.
        parent_fraction: The fraction of a generation that is recombined, mu / lambda.
        covariance_rate: Multiplies the default learning rates of C.
    """

    _C: FloatArray  # The covariance matrix, without the pending updates.
    _A: NDArray[np.floating]  # A A^T = C, as of the last factorization.
    _max_scale: float  # max sqrt(C_ii), as of the last factorization.

    def __init__(
        self,
        mean: FloatArray,
        sigma: float,
        population_size: int,
        active: bool = True,
        parent_fraction: float = 0.5,
        covariance_rate: float = 1.0,
    ) -> None:
        self.mean, self.sigma = np.array(mean, float), sigma
        self._active, self._parent_fraction = active, parent_fraction
        self._covariance_rate = covariance_rate
        self._C = self._make_identity()
        self._pending_updates: list[_CovarianceUpdate] = []
        self._p_sigma, self._p_c = np.zeros((2, len(mean)))  # The evolution paths.
        self._generation = 0
        self._set_strategy_parameters(population_size)
        self._factorize_covariance()

    @property
    def max_std(self) -> float:
        """The largest standard deviation of any coordinate, with C as last factorized."""
        return self.sigma * self._max_scale

    def ask(self, rng: np.random.Generator, mirrored: bool = False) -> FloatArray:
        """Sample a generation, of shape (population_size, n).

        With `mirrored` (antithetic) sampling, the second half uses the first half's z, negated.
        """
        population_size = self._weights.shape[1]
        draw_count = (population_size + 1) // 2 if mirrored else population_size
        self._z = rng.standard_normal((draw_count, len(self.mean)))  # eq. 38
        if mirrored:
            self._z = np.concatenate([self._z, -self._z])[:population_size]
        self._y = self._transform_normals(self._z)  # eq. 39
        return self.mean + self.sigma * self._y  # eq. 40

    def tell(self, fitness: FloatArray) -> None:
        """Update the distribution from the `fitness` of the last generation. Higher is better."""
        n, weights, mu_eff = len(self.mean), self._weights, self._mu_eff
        order = (-fitness).argsort(kind="stable")
        sorted_fitness = fitness[order]
        differs_from_previous = np.not_equal(sorted_fitness[1:], sorted_fitness[:-1])
        difference_count = np.count_nonzero(differs_from_previous)
        if difference_count == 0:
            return  # Flat fitness defines no ranking.
        if difference_count < len(differs_from_previous):
            weights = _average_tied_weights(weights, differs_from_previous)
            mu_eff = 1 / weights[0].dot(weights[0])
        positive_weights, negative_weights = weights.take(order.argsort(), axis=1)

        # Selection and recombination.
        y_w = positive_weights.dot(self._y)  # eq. 41
        self.mean = self.mean + self.sigma * y_w  # eq. 42
        self._generation += 1

        # Cumulative step-size adaptation. z_w = A^-1 y_w takes the role of C^(-1/2) y_w.
        c_sigma = self._c_sigma
        z_w = positive_weights.dot(self._z)
        self._p_sigma *= 1 - c_sigma
        self._p_sigma += math.sqrt(c_sigma * (2 - c_sigma) * mu_eff) * z_w  # eq. 43
        norm_ratio = math.sqrt(self._p_sigma.dot(self._p_sigma)) / self._chi_n
        self.sigma *= math.exp(min(1.0, c_sigma / self._d_sigma * (norm_ratio - 1)))  # eq. 44

        # Covariance matrix adaptation. h_sigma stalls p_c while sigma is still far too small.
        c_c, c_1, c_mu = self._c_c, self._c_1, self._c_mu
        threshold = (1.4 + 2 / (n + 1)) * math.sqrt(1 - (1 - c_sigma) ** (2 * self._generation))
        h_sigma = 1.0 if norm_ratio < threshold else 0.0
        path_gain = h_sigma * math.sqrt(c_c * (2 - c_c) * mu_eff)
        self._p_c = (1 - c_c) * self._p_c + path_gain * y_w  # eq. 45
        weights = positive_weights
        if self._active:
            weights += negative_weights * (n / np.vecdot(self._z, self._z))  # eq. 46
        delta_h_sigma = (1 - h_sigma) * c_c * (2 - c_c)
        decay = 1 - c_1 * (1 - delta_h_sigma) - c_mu * self._weight_sum
        self._pending_updates.append(_CovarianceUpdate(decay, self._p_c, self._y, weights))
        if self._generation % self._factorization_period == 0:
            self._factorize_covariance()

    def compute_covariance(self) -> FloatArray:
        """Apply eq. 47 for all pending generations at once, and return C (not a copy)."""
        if not self._pending_updates:
            return self._C
        total_decay, vectors, weights = 1.0, [], []
        for decay, p_c, y, y_weights in reversed(self._pending_updates):
            vectors += [p_c[np.newaxis], y]
            weights += [np.array([total_decay * self._c_1]), (total_decay * self._c_mu) * y_weights]
            total_decay *= decay
        self._C *= total_decay
        self._C += self._sum_outer_products(np.concatenate(vectors), np.concatenate(weights))
        self._pending_updates.clear()
        return self._C

    def add_dimensions(self, count: int, std: float, population_size: int) -> None:
        """Append `count` independent coordinates with mean 0 and standard deviation `std`.

        This is eq. 3 of Moriguchi and Honiden (2012). The strategy parameters are recomputed for
        the new dimension and `population_size`.
        """
        zeros, scale = np.zeros(count), std / self.sigma
        self._C = _extend_diagonal(self.compute_covariance(), count, scale**2)
        self._A = _extend_diagonal(self._A, count, scale)
        self._max_scale = max(self._max_scale, scale)
        self.mean = np.append(self.mean, zeros)
        self._p_sigma = np.append(self._p_sigma, zeros)
        self._p_c = np.append(self._p_c, zeros)
        self._set_strategy_parameters(population_size)

    def _set_strategy_parameters(self, population_size: int) -> None:
        """Set the recombination weights and the learning rates (eq. 49 to 58)."""
        n, mu = len(self.mean), max(2, int(population_size * self._parent_fraction))

        # Eq. 49. The positive weights fall to zero at rank mu + 1/2, for any mu.
        log_ranks = np.log(np.arange(1, population_size + 1))
        positive = math.log(mu + 0.5) - log_ranks[:mu]
        negative = np.minimum(math.log((population_size + 1) / 2) - log_ranks[mu:], 0.0)
        self._mu_eff = mu_eff = float(positive.sum() ** 2 / (positive @ positive))
        mu_eff_minus = negative.sum() ** 2 / (negative @ negative)

        # Eq. 55, with the `cma` package's 3 in the denominator of c_sigma.
        self._c_sigma = (mu_eff + 2) / (n + mu_eff + 3)
        self._d_sigma = 1 + self._c_sigma + 2 * max(0.0, math.sqrt((mu_eff - 1) / (n + 1)) - 1)
        self._chi_n = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n))  # E||N(0, I)||

        # Eq. 56 to 58, with the `cma` package's offset of 1/4 in the numerator of c_mu.
        factor = self._covariance_rate * self._get_learning_rate_factor()
        self._c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
        self._c_1 = c_1 = factor * 2 / ((n + 1.3) ** 2 + mu_eff)
        uncapped_c_mu = factor * 2 * (mu_eff + 1 / mu_eff - 1.75) / ((n + 2) ** 2 + mu_eff)
        self._c_mu = c_mu = min(1 - c_1, uncapped_c_mu)

        alpha_mu = 1 + c_1 / c_mu  # eq. 50
        alpha_mu_eff = 1 + 2 * mu_eff_minus / (mu_eff + 2)  # eq. 51
        alpha_pos_def = (1 - c_1 - c_mu) / (n * c_mu)  # eq. 52
        alpha = min(alpha_mu, alpha_mu_eff, alpha_pos_def) if self._active else 0.0
        # Eq. 53, by rank. Row 0 holds the positive weights, and row 1 the negative weights.
        self._weights = np.zeros((2, population_size))
        self._weights[0, :mu] = positive / positive.sum()
        self._weights[1, mu:] = -alpha * negative / negative.sum()
        self._weight_sum = 1 - alpha

        # The first limit is that of Hansen's purecma. The second bounds the size of the queue.
        period = min(0.5 / (n * (c_1 + c_mu)), 4 * n / population_size)
        self._factorization_period = max(1, int(period))

    def _get_learning_rate_factor(self) -> float:
        return 1.0

    def _make_identity(self) -> FloatArray:
        return np.eye(len(self.mean))

    def _transform_normals(self, z: FloatArray) -> FloatArray:
        return z.dot(self._A.T)

    def _sum_outer_products(self, vectors: FloatArray, weights: FloatArray) -> FloatArray:
        return (vectors.T * weights).dot(vectors)

    def _factorize_covariance(self) -> None:
        try:
            self._A = np.linalg.cholesky(self.compute_covariance())
        except np.linalg.LinAlgError:
            # Rounding errors have made C indefinite, so raise its smallest eigenvalues.
            eigenvalues, B = np.linalg.eigh(self.compute_covariance())
            self._C = (B * np.maximum(eigenvalues, 1e-12 * eigenvalues.max())) @ B.T
            self._A = np.linalg.cholesky(self.compute_covariance())
        self._max_scale = math.sqrt(max(self._C.diagonal().tolist()))


class DiagonalGaussian(FullCovarianceGaussian):
    """The state of sep-CMA-ES (Ros and Hansen, 2008): C and A are stored as their diagonals."""

    def _get_learning_rate_factor(self) -> float:
        return (len(self.mean) + 2) / 3  # Fewer degrees of freedom allow faster learning.

    def _make_identity(self) -> FloatArray:
        return np.ones(len(self.mean))

    def _transform_normals(self, z: FloatArray) -> FloatArray:
        return z * self._A

    def _sum_outer_products(self, vectors: FloatArray, weights: FloatArray) -> FloatArray:
        return weights.dot(vectors**2)

    def _factorize_covariance(self) -> None:
        self._A = np.sqrt(np.maximum(self.compute_covariance(), 1e-300))
        self._max_scale = float(self._A.max())


def _average_tied_weights(
    weights: FloatArray, differs_from_previous: NDArray[np.bool_]
) -> FloatArray:
    """Replace each rank's weight by the mean over all ranks with the same fitness."""
    groups = np.append(0, differs_from_previous.cumsum())
    return np.array([np.bincount(groups, row) / np.bincount(groups) for row in weights])[:, groups]


def _extend_diagonal(matrix: NDArray[np.floating], count: int, value: float) -> FloatArray:
    """Return `matrix` with `count` further rows and columns, and `value` on their diagonal."""
    n = len(matrix)
    extended = np.zeros((n + count, n + count))
    extended[:n, :n], extended[n:, n:] = matrix, value * np.eye(count)
    return extended

"""Observation normalization, which makes a search invariant to the units of the observations.

The search optimizes weights that act on standardized inputs. The normalization is folded into the
weights and biases of each candidate, so a controller stores only its parameters.
"""

import math

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from agents.policies.policy import FittedPolicy
from swim_envs.arrays import FloatArray

_MAX_INPUT_NORM = 2.0  # The limit on the typical Euclidean norm of a normalized observation.
# Each update changes the objective function, so it waits until the count has grown by this factor.
_UPDATE_COUNT_RATIO = 1.1


def merge_moments(moments: FloatArray) -> FloatArray:
    """Combine the moments of several samples, by the parallel algorithm of Chan et al. (1979).

    Args:
        moments: Shape (samples, 1 + 2 * inputs). A row holds the count, each input's mean, and
            each input's sum of squared deviations (M2). Rows that are not finite are ignored.

    Returns:
        One such row for the union of the samples.
    """
    moments = moments[np.isfinite(moments).all(axis=1)]
    counts, (means, m2) = moments[:, :1], np.split(moments[:, 1:], 2, axis=1)
    mean = (counts * means).sum(axis=0) / max(1.0, counts.sum())
    return np.hstack([counts.sum(), mean, (m2 + counts * (means - mean) ** 2).sum(axis=0)])


class ObservationNormalizer:
    """The running mean and standard deviation of each input. Discrete inputs are left unchanged."""

    def __init__(self, observation_space: spaces.Space[object]) -> None:
        self._is_continuous = _get_continuous_mask(observation_space)
        size = len(self._is_continuous)
        self._moments = np.zeros(1 + 2 * size)
        self._count_at_last_update = 0.0
        self._offset, self._scale = np.zeros(size), np.ones(size)

    def update_statistics(self, moments: FloatArray) -> None:
        """Add a sample's `moments`, in the format of `merge_moments`."""
        self._moments = merge_moments(np.array([self._moments, moments]))
        count, (mean, m2) = self._moments[0], np.split(self._moments[1:], 2)
        if count <= _UPDATE_COUNT_RATIO * self._count_at_last_update:
            return
        self._count_at_last_update = count
        std = np.sqrt(m2 / count)
        is_constant = std <= 1e-7 * np.abs(mean) + 1e-12
        std[is_constant] = np.maximum(np.abs(mean[is_constant]), 1.0)
        norm_divisor = max(1.0, math.sqrt(self._is_continuous.sum()) / _MAX_INPUT_NORM)
        self._offset = np.where(self._is_continuous, mean, 0.0)
        self._scale = np.where(self._is_continuous, 1 / (std * norm_divisor), 1.0)

    def normalize_inputs(self, inputs: FloatArray) -> FloatArray:
        """Normalize observations directly, for a policy into which it cannot be folded."""
        return (inputs - self._offset) * self._scale

    def fold_into_weights(self, fitted_policy: FittedPolicy, weights: FloatArray) -> FloatArray:
        """Convert `weights` for normalized inputs to the equivalent parameters for raw inputs.

        Both have shape (candidates, size). A policy without `input_indices` is left unchanged.
        """
        input_indices, bias_indices = fitted_policy.input_indices, fitted_policy.bias_indices
        if input_indices is None or bias_indices is None:
            return weights
        (edges,) = np.nonzero(input_indices >= 0)
        offset, scale = self._offset[input_indices[edges]], self._scale[input_indices[edges]]
        has_bias = bias_indices[edges] >= 0
        parameter_scales = fitted_policy.parameter_scales
        parameters = weights * (1.0 if parameter_scales is None else parameter_scales)
        # If no bias can cancel an input's mean, the mean counts toward the input's magnitude.
        parameters[:, edges] *= np.where(has_bias, scale, scale / np.hypot(1, offset * scale))
        edges, offset = edges[has_bias], offset[has_bias]
        for row in parameters:
            row -= np.bincount(bias_indices[edges], row[edges] * offset, fitted_policy.size)
        return parameters


def _get_continuous_mask(space: spaces.Space[object]) -> NDArray[np.bool_]:
    """Return, for each entry of a flattened observation, whether it comes from a `Box`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = space.values() if isinstance(space, spaces.Dict) else space
        return np.concatenate([_get_continuous_mask(subspace) for subspace in subspaces])
    return np.full(spaces.flatdim(space), isinstance(space, spaces.Box))

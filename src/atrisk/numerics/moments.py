"""Means and covariances of variables, which can be pooled over partitions."""

from typing import NamedTuple

import numpy as np

_CHUNK_SIZE = 2**13  # observations; a chunk fits in the CPU cache


class Moments(NamedTuple):
    """The number of observations of some variables, their means and their covariance matrix.

    The divisor of the covariance is the number of observations.
    """

    observation_count: int
    means: np.ndarray
    covariance: np.ndarray

    @staticmethod
    def from_values(values: np.ndarray) -> Moments:
        """Return the count, means and covariance of `values`, shaped (variables, observations)."""
        observation_count = values.shape[1]
        means = values.mean(1)
        centred_chunks = (values[:, chunk] - means[:, None] for chunk in list_column_chunks(values))
        cross_products = sum((centred @ centred.T for centred in centred_chunks), np.zeros(()))
        return Moments(observation_count, means, cross_products / observation_count)

    def pool_with(self, other: Moments) -> Moments:
        """Return the moments of the union of these observations and those of `other`."""
        total_count = self.observation_count + other.observation_count
        other_observation_fraction = other.observation_count / total_count
        mean_difference = other.means - self.means
        within_covariance = self.covariance + other_observation_fraction * (
            other.covariance - self.covariance
        )
        between_covariance = (
            other_observation_fraction
            * (1 - other_observation_fraction)
            * np.outer(mean_difference, mean_difference)
        )
        pooled_means = self.means + other_observation_fraction * mean_difference
        return Moments(total_count, pooled_means, within_covariance + between_covariance)

    def select_variables(self, indices: np.ndarray) -> Moments:
        """Return the means and covariance matrix of only the variables at `indices`."""
        return Moments(
            self.observation_count, self.means[indices], self.covariance[np.ix_(indices, indices)]
        )


def list_column_chunks(matrix: np.ndarray) -> list[slice]:
    """Return slices that divide the columns of `matrix` into chunks that fit in the CPU cache."""
    return [slice(start, start + _CHUNK_SIZE) for start in range(0, matrix.shape[1], _CHUNK_SIZE)]

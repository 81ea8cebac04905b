"""Exponential families with canonical links. `eta` is the linear predictor."""

import numpy as np
from scipy.special import logsumexp, softmax

from atrisk.causal.numerics.arrays import Array, expit
from atrisk.causal.numerics.linear_algebra import compute_gram_matrix


class LinearFamily:
    """The normal distribution with the identity link."""

    def __reduce__(self) -> str:
        """Pickle the instance by its global name, since families are compared by identity."""
        return type(self).__name__.removesuffix("Family").upper()

    def compute_mean(self, eta: Array) -> Array:
        """Return the inverse link of `eta`."""
        return eta

    def compute_intercept(self, mean_response: Array) -> Array:
        """Return the coefficient of the intercept-only model whose mean is `mean_response`."""
        return mean_response

    def compute_cumulant(self, eta: Array) -> Array:
        """Return the log normalising constant at each row of `eta`."""
        return eta**2 / 2

    def compute_information(
        self, x: Array, weights: Array, mean: Array, block_stride: int = 1
    ) -> Array:
        """Return the Fisher information for the design matrix `x` at the fitted `mean`.

        A `block_stride` above 1 estimates it from a fraction 1 / `block_stride` of the rows.
        """
        return compute_gram_matrix(x, weights, block_stride)


class LogisticFamily(LinearFamily):
    """The Bernoulli distribution with the logit link. Responses may be fractions from 0 to 1."""

    def compute_mean(self, eta: Array) -> Array:
        return expit(eta)

    def compute_intercept(self, mean_response: Array) -> Array:
        probability = np.clip(mean_response, 1e-12, 1 - 1e-12)
        return np.log(probability / max(1 - probability.sum(), 1e-12))

    def compute_cumulant(self, eta: Array) -> Array:
        return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))

    def compute_information(
        self, x: Array, weights: Array, mean: Array, block_stride: int = 1
    ) -> Array:
        return compute_gram_matrix(x, weights * mean * (1 - mean), block_stride)


class MultinomialFamily(LogisticFamily):
    """The multinomial logit model. The response has a column for each level but the first."""

    def compute_mean(self, eta: Array) -> Array:
        return softmax(np.insert(eta, 0, 0, axis=1), axis=1)[:, 1:]

    def compute_cumulant(self, eta: Array) -> Array:
        return logsumexp(np.insert(eta, 0, 0, axis=1), axis=1)

    def compute_information(
        self, x: Array, weights: Array, mean: Array, block_stride: int = 1
    ) -> Array:
        column_count = x.shape[1]
        level_count = mean.shape[1]
        information_blocks = np.empty((column_count, level_count, column_count, level_count))
        for row_level in range(level_count):
            information_blocks[:, row_level, :, row_level] = super().compute_information(
                x, weights, mean[:, row_level], block_stride
            )
            for column_level in range(row_level):
                gram_matrix = compute_gram_matrix(
                    x, weights * mean[:, row_level] * mean[:, column_level], block_stride
                )
                information_blocks[:, row_level, :, column_level] = information_blocks[
                    :, column_level, :, row_level
                ] = -gram_matrix
        return information_blocks.reshape(column_count * level_count, -1)


Family = LinearFamily
LINEAR = LinearFamily()
LOGISTIC = LogisticFamily()
MULTINOMIAL = MultinomialFamily()


def prepend_reference_level(mean: Array) -> Array:
    """Return the probabilities of all levels, of shape (levels, rows), from a fitted `mean`.

    `mean` is that of a logistic or multinomial model, which omits the first level.
    """
    if mean.ndim == 1:
        return np.array([1 - mean, mean])
    return np.vstack([1 - mean.sum(axis=1), mean.T])

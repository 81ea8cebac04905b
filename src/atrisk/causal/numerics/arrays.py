"""Array utilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@np.errstate(over="ignore")
def expit(x: Array) -> Array:
    """Return the logistic function of `x`.

    This is several times faster than SciPy's `expit`, whose exponential is not vectorised.
    """
    probabilities = np.negative(x)
    np.exp(probabilities, out=probabilities)
    probabilities += 1
    return np.reciprocal(probabilities, out=probabilities)


def take_first_rows(values: Any, row_count: int) -> Any:
    """Return the first `row_count` of `values`, or `values` itself if it is a scalar."""
    return values[:row_count] if np.ndim(values) else values


def compute_effective_size(weights: Array) -> float:
    """Return Kish's effective sample size for `weights`."""
    return float(weights.sum() ** 2 / (weights @ weights))


def assign_folds(clusters: Array, fold_count: int, seed: int | Sequence[int]) -> Array:
    """Return a random fold for each row, constant within `clusters` and balanced across them."""
    distinct_clusters, cluster_indices = np.unique(clusters, return_inverse=True)
    cluster_folds = np.random.default_rng(seed).permutation(len(distinct_clusters)) % fold_count
    return cluster_folds[cluster_indices]


def compute_correlation(covariance: Array) -> Array:
    """Return the correlation matrix of `covariance`. A zero variance gives zero correlations."""
    standard_errors = np.sqrt(covariance.diagonal())
    standard_errors[standard_errors == 0] = 1
    correlation = covariance / np.outer(standard_errors, standard_errors)
    np.fill_diagonal(correlation, 1)
    return correlation

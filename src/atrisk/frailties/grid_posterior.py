"""Posterior frailties as discrete distributions, in NumPy, for prediction within clusters."""

import numpy as np
from jax import Array
from scipy.sparse import csr_array
from scipy.special import softmax

from atrisk.compilation.runtime import jit
from atrisk.frailties.base import Frailty

_STRIDES = 16, 8, 4, 2
_THINNING_TOLERANCE = 1e-9
_NEGLIGIBLE_PROBABILITY = 1e-15
_MAX_BATCH_INTERVALS = 2**9
_MAX_LOG_CUMHAZ = 600.0


@jit
def _discretize(frailty: Frailty) -> tuple[Array, Array]:
    return frailty.discretize()


@np.errstate(divide="ignore", over="ignore")
def compute_grid_posteriors(
    frailty: Frailty,
    event_counts: np.ndarray,
    cumhaz: np.ndarray,
    intervals: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of log frailties, and their posterior probabilities of shape (clusters, grid).

    Args:
        frailty: The prior distribution.
        event_counts: The number of exact events of each cluster.
        cumhaz: Each cluster's cumulative hazard while at risk, at a frailty of 1.
        intervals: The cluster of each left- or interval-censored record, and the log of the
            cumulative hazard over its interval.
    """
    log_frailties, log_prior = map(np.asarray, _discretize(frailty))
    log_terms = log_prior + np.outer(event_counts, log_frailties)
    log_terms -= np.outer(cumhaz, np.exp(log_frailties))
    cluster_indices, log_increments = intervals or (np.zeros(0, int), np.zeros(0))
    for start in range(0, len(log_increments), _MAX_BATCH_INTERVALS):
        batch_slice = slice(start, start + _MAX_BATCH_INTERVALS)
        increments = np.outer(
            np.exp(np.minimum(log_increments[batch_slice], _MAX_LOG_CUMHAZ)), np.exp(log_frailties)
        )
        batch_clusters, local_indices = np.unique(cluster_indices[batch_slice], return_inverse=True)
        summation_matrix = csr_array(
            (np.ones(len(increments)), (local_indices, np.arange(len(increments))))
        )
        log_terms[batch_clusters] += summation_matrix @ np.log(-np.expm1(-increments))
    probabilities = softmax(log_terms, axis=1)

    # The grid is a trapezoid rule, so a subgrid is as accurate if it has the same total mass.
    for stride in _STRIDES if frailty.parameter_ndim == 0 else ():
        thinned_probabilities = probabilities[:, ::stride] * stride
        if np.abs(thinned_probabilities.sum(1) - 1).max() < _THINNING_TOLERANCE:
            log_frailties, probabilities = log_frailties[::stride], thinned_probabilities
            break
    has_mass = probabilities.max(0) > _NEGLIGIBLE_PROBABILITY
    return np.maximum(log_frailties[has_mass], -_MAX_LOG_CUMHAZ), probabilities[:, has_mass]

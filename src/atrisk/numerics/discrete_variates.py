"""Geometric, logarithmic and Sibuya random variates and their sums, in NumPy.

Counts are passed and returned as logarithms, because they can exceed the range of a float. Array
arguments are broadcast against each other.
"""

import numpy as np
from scipy.special import gammaln, poch

from atrisk.numerics.continuous_variates import (
    MAX_STABLE_INDEX,
    Parameter,
    sample_by_rejection,
    sample_log_exponential,
    sample_log_gamma,
)
from atrisk.numerics.groups import enumerate_group_members

_MAX_LOG_INTEGER = 36.0  # above this, consecutive integers are the same float
_EXACT_SUMMAND_COUNT = 32


def compute_log_softplus(x: np.ndarray) -> np.ndarray:
    """Return log(log(1 + exp(`x`))), without overflow or underflow."""
    clipped_x = np.maximum(x, -40)
    softplus = np.maximum(clipped_x, 0) + np.log1p(np.exp(-np.abs(clipped_x)))
    return np.where(x < -40, x, np.log(softplus))


def compute_complement_cumhaz(x: Parameter) -> np.ndarray:
    """Return -log(1 - exp(-`x`)) for a positive `x`, without cancellation."""
    near_zero_value = np.log(-np.expm1(-np.maximum(x, np.finfo(float).tiny)))
    return -np.where(np.less(x, 0.5), near_zero_value, np.log1p(-np.exp(-np.maximum(x, 0.5))))


def sample_log_geometric(rng: np.random.Generator, log_rate: np.ndarray) -> np.ndarray:
    """Return log X for positive integers X with P(X > k) = exp(-k exp(`log_rate`))."""
    return _round_up_log(sample_log_exponential(rng, log_rate.shape) - log_rate)


def sample_log_logarithmic(rng: np.random.Generator, theta: np.ndarray) -> np.ndarray:
    """Return log X, where P(X = k) = (1 - exp(-`theta`))^k / (k `theta`), by Kemp (1981)."""
    rates = compute_complement_cumhaz(theta * rng.random(theta.shape))
    return sample_log_geometric(rng, np.log(rates))


def sample_log_geometric_sum(
    rng: np.random.Generator, log_count: np.ndarray, failure_odds: Parameter
) -> np.ndarray:
    """Return the log number of trials up to success number exp(`log_count`), at `failure_odds`."""
    counts = np.rint(np.exp(log_count))
    return np.log(counts + rng.poisson(rng.standard_gamma(counts) * failure_odds))


def sample_log_sibuya_sum(
    rng: np.random.Generator, log_count: np.ndarray, alpha: Parameter
) -> np.ndarray:
    """Return the log sum of exp(`log_count`) variates with generating function 1 - (1 - s)^`alpha`.

    Up to 32 summands are drawn individually. Of more, about the 32 largest are, and the total of
    the rest, which are bounded, is a gamma variate with their exact mean and variance. That changes
    the generating function of the sum by less than 1e-6, and bounds the time for any count.
    """
    log_count, index = np.broadcast_arrays(log_count, np.minimum(alpha, MAX_STABLE_INDEX))
    shape = log_count.shape
    log_count, index = log_count.ravel(), index.ravel()
    is_split = log_count > np.log(_EXACT_SUMMAND_COUNT + 0.5)
    large_counts = np.rint(np.exp(np.where(is_split, 0.0, log_count))).astype(int)
    log_threshold, log_sums = np.full((2, len(index)), -np.inf)
    log_threshold[is_split], large_counts[is_split], log_sums[is_split] = _split_sibuya_sum(
        rng, log_count[is_split], index[is_split]
    )

    # Above k, a variate is k plus a geometric one, whose success probability is beta distributed
    # with parameters alpha and k + 1 - alpha.
    sum_indices = np.arange(len(index)).repeat(large_counts)
    log_failure_shape = np.logaddexp(log_threshold, np.log1p(-index))
    log_odds = sample_log_gamma(rng, np.log(index)[sum_indices])
    log_odds -= sample_log_gamma(rng, log_failure_shape[sum_indices])
    log_excesses = sample_log_geometric(rng, compute_log_softplus(log_odds))
    log_sums = np.logaddexp(log_sums, log_threshold + np.log(np.maximum(large_counts, 1e-300)))
    return _add_log_summands(log_sums, sum_indices, log_excesses).reshape(shape)


def sample_log_tilted_sibuya_sum(
    rng: np.random.Generator, log_count: np.ndarray, parent_theta: Parameter, theta: Parameter
) -> np.ndarray:
    """Return the log sum of exp(`log_count`) exponentially tilted Sibuya variates.

    Their generating function is proportional to 1 - (1 - c s)^(`parent_theta` / `theta`), where
    c = 1 - exp(-`theta`). The expected time is bounded if the count is logarithmic with
    `parent_theta`. The two rejection samplers follow Hofert (2011).
    """
    arrays = np.broadcast_arrays(log_count, parent_theta, theta)
    flat_log_count, parent_thetas, thetas = (array.ravel() for array in arrays)
    counts = np.rint(np.exp(flat_log_count))
    # Untilted summands are accepted in groups, each with a probability above about 1 / e.
    log_rejection_rate = compute_complement_cumhaz(parent_thetas)
    group_counts = np.minimum(np.ceil(counts * log_rejection_rate), counts)
    is_weak = parent_thetas < 1
    group_counts = np.where(is_weak, counts, group_counts).astype(int)
    sum_indices, group_ranks = enumerate_group_members(group_counts)
    group_sizes = (counts[sum_indices] + group_ranks) // group_counts[sum_indices]

    parameters = np.log(group_sizes), (parent_thetas / thetas)[sum_indices], thetas[sum_indices]
    is_weak = is_weak[sum_indices]
    log_group_sums = np.empty(len(sum_indices))
    for mask, propose in ((is_weak, _propose_logarithmic), (~is_weak, _propose_sibuya_sum)):
        selected_parameters = (parameter[mask] for parameter in parameters)
        log_group_sums[mask] = sample_by_rejection(rng, propose, *selected_parameters)
    log_sums = _add_log_summands(np.full(len(counts), -np.inf), sum_indices, log_group_sums)
    return log_sums.reshape(arrays[0].shape)


def _propose_logarithmic(
    rng: np.random.Generator, _: np.ndarray, alpha: np.ndarray, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return logs of proposed Sibuya(`alpha`) variates tilted by `theta`, and log acceptances."""
    log_variates = sample_log_logarithmic(rng, theta)
    previous_integers = np.rint(np.expm1(log_variates))
    log_previous_integers = np.log(np.maximum(previous_integers, 1))
    log_survival = _compute_log_sibuya_survival(log_previous_integers, alpha)
    return log_variates, np.where(previous_integers > 0, log_survival, 0.0)


def _propose_sibuya_sum(
    rng: np.random.Generator, log_count: np.ndarray, alpha: np.ndarray, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return proposed log sums of Sibuya(`alpha`) tilted by `theta`, and log acceptances."""
    log_sums = sample_log_sibuya_sum(rng, log_count, alpha)
    excesses = np.exp(np.minimum(log_sums, 600)) - np.exp(log_count)
    return log_sums, -excesses * compute_complement_cumhaz(theta)


def _round_up_log(log_x: np.ndarray) -> np.ndarray:
    """Return the log of the smallest integer above exp(`log_x`)."""
    integer_parts = np.floor(np.exp(np.minimum(log_x, _MAX_LOG_INTEGER)))
    return np.where(log_x > _MAX_LOG_INTEGER, log_x, np.log1p(integer_parts))


def _compute_log_sibuya_survival(log_k: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return log P(X > k) for X ~ Sibuya(`alpha`), at the positive integer k = exp(`log_k`)."""
    alpha = np.minimum(alpha, MAX_STABLE_INDEX)
    clipped_log_k = np.minimum(log_k, _MAX_LOG_INTEGER)
    log_gamma_ratio = np.log(poch(np.rint(np.exp(clipped_log_k)) + 1, -alpha))
    return log_gamma_ratio - alpha * (log_k - clipped_log_k) - gammaln(1 - alpha)


def _split_sibuya_sum(
    rng: np.random.Generator, log_count: np.ndarray, alpha: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split exp(`log_count`) Sibuya(`alpha`) summands at a threshold that few of them exceed.

    Return the log threshold, the number of summands above it, and the log sum of the others.
    """
    log_threshold = _round_up_log(
        (log_count - np.log(_EXACT_SUMMAND_COUNT) - gammaln(1 - alpha)) / alpha
    )
    log_survival = _compute_log_sibuya_survival(log_threshold, alpha)
    expected_large_counts = np.exp(log_count + log_survival)
    counts = np.rint(np.exp(np.minimum(log_count, _MAX_LOG_INTEGER)))
    large_counts = rng.binomial(counts.astype(np.int64), expected_large_counts / counts)
    small_proportions = np.maximum(1 - large_counts / counts, 1e-300)
    log_small_counts = log_count + np.log(small_proportions)

    # The moments of the sum of the small summands, in units of the threshold.
    weights = alpha * expected_large_counts * small_proportions / -np.expm1(log_survival)
    unit = np.exp(-log_threshold)
    means = weights / (1 - alpha)
    variances = weights * (1 - unit) / (2 - alpha) + means * unit
    variances -= np.exp(2 * np.log(np.maximum(means, 1e-300)) - log_small_counts)
    # Every summand is at least 1, so the gamma variate replaces only the excess over the count.
    excess_means = means - np.exp(log_small_counts - log_threshold)
    has_excess = (log_threshold > 0) & (excess_means > 1e-100) & (variances > 0)
    log_means = np.log(np.where(has_excess, excess_means, 1.0))
    log_scales = np.log(np.where(has_excess, variances, 1.0)) - log_means
    log_excesses = log_threshold + log_scales + sample_log_gamma(rng, log_means - log_scales)
    rounded_excesses = np.rint(np.exp(np.minimum(log_excesses, _MAX_LOG_INTEGER))) * has_excess
    log_excesses = np.where(
        has_excess & (log_excesses > _MAX_LOG_INTEGER),
        log_excesses,
        np.log(np.maximum(rounded_excesses, 1e-300)),
    )
    return log_threshold, large_counts, np.logaddexp(log_small_counts, log_excesses)


def _add_log_summands(
    log_sums: np.ndarray, sum_indices: np.ndarray, log_summands: np.ndarray
) -> np.ndarray:
    """Return `log_sums` after adding each of exp(`log_summands`) to its sum in `sum_indices`."""
    log_scales = log_sums.copy()
    np.maximum.at(log_scales, sum_indices, log_summands)
    scaled_summands = np.exp(log_summands - log_scales[sum_indices])
    scaled_sums = np.bincount(sum_indices, scaled_summands, len(log_sums))
    return log_scales + np.log(scaled_sums + np.exp(log_sums - log_scales))

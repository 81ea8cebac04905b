"""Quantiles of Cox survival curves, from only the event times near each one's confidence interval.

The standard error of a row's log cumulative hazard is at most that of its linear predictor plus
that of the baseline. This gives monotone bounds on its confidence band, which bisection inverts.
"""

from typing import NamedTuple

import numpy as np

from atrisk.core.prediction import CurveEstimates, compute_step_quantiles
from atrisk.models.cox.baseline_errors import BaselineErrors
from atrisk.models.cox.stratum_batch import StratumBatch

_MAX_ROWS_PER_CHUNK = 64
_MAX_CHUNK_ELEMENTS = 2**22  # rows times event times
_BOUND_MARGIN = 1.05  # on the standard errors, which a saved model has rounded
_THRESHOLD_MARGIN = 1e-8  # on the log cumulative hazard


class _LogCumhazVariances(NamedTuple):
    """The terms of the variance of each row's log cumulative hazard at each event time."""

    by_row: np.ndarray  # of the linear predictor
    by_time: np.ndarray  # of the baseline
    covariances: np.ndarray  # of the baseline with the coefficients: (times, coefficients)


def estimate_batch_quantiles(
    batch: StratumBatch,
    errors: BaselineErrors | None,
    covariance_factor: np.ndarray,
    probabilities: np.ndarray,
    critical_value: float,
) -> np.ndarray:
    """Return the log quantiles of the rows of `batch`, and their lower and upper confidence bounds.

    The shape is (3, rows, `probabilities`). `errors` and `covariance_factor` describe the errors of
    the baseline and the coefficients. Without `errors`, the bounds are NaN.
    """
    row_count = len(batch.row_indices)
    quantiles = np.full((3, row_count, len(probabilities)), np.nan)
    event_times = batch.increments.time
    if not len(event_times):
        return quantiles
    baseline_cumhaz = batch.increments.hazard.cumsum()
    variances = _decompose_variances(batch, baseline_cumhaz, errors, covariance_factor)
    row_factors, time_factors = (
        np.exp(_BOUND_MARGIN * critical_value * np.sqrt(np.fmax(variance, 0)))
        for variance in (variances.by_row, variances.by_time)
    )
    upper_envelope = np.fmax.accumulate(baseline_cumhaz * time_factors)
    lower_envelope = np.fmax.accumulate(baseline_cumhaz / time_factors)
    chunk_size = min(_MAX_ROWS_PER_CHUNK, 1 + _MAX_CHUNK_ELEMENTS // len(event_times))
    row_order = batch.relative_risks[:, 0].argsort()
    for index, threshold in enumerate(-np.log1p(-probabilities)):
        first_indices = _count_times_below(
            batch, upper_envelope, row_factors, threshold * (1 - _THRESHOLD_MARGIN)
        )
        last_indices = _count_times_below(
            batch, lower_envelope, 1 / row_factors, threshold * (1 + _THRESHOLD_MARGIN)
        )
        for start in range(0, row_count, chunk_size):
            chunk_indices = row_order[start : start + chunk_size]
            chunk = batch.select_rows(chunk_indices)
            window = slice(
                first_indices[chunk_indices].min(), last_indices[chunk_indices].max() + 1
            )
            cumhaz = chunk.compute_cumhaz(baseline_cumhaz[window])
            variance = variances.by_row[chunk_indices, None] + variances.by_time[window]
            variance += 2 * chunk.centred_covariates @ variances.covariances[window].T
            standard_errors = np.sqrt(np.maximum(variance, 0))
            estimates = compute_step_quantiles(
                event_times[window],
                CurveEstimates(np.log(cumhaz), standard_errors[..., None]),
                probabilities[[index]],
                critical_value,
            )
            bounds = estimates.compute_confidence_bounds(critical_value)
            quantiles[:, chunk_indices, index] = np.hstack([estimates.value, *bounds]).T
    return quantiles


def _decompose_variances(
    batch: StratumBatch,
    baseline_cumhaz: np.ndarray,
    errors: BaselineErrors | None,
    covariance_factor: np.ndarray,
) -> _LogCumhazVariances:
    """Return the terms of the variances for `batch`, whose baseline is `baseline_cumhaz`.

    They are NaN without `errors`. `covariance_factor` describes the coefficients' errors.
    """
    row_variances = np.square(batch.centred_covariates @ covariance_factor).sum(1)
    gradients = -batch.increments.negative_gradient.cumsum(0) / baseline_cumhaz[:, None]
    if errors is None:
        return _LogCumhazVariances(row_variances * np.nan, baseline_cumhaz * np.nan, gradients)
    cumhaz_variances, coefficient_covariances = errors.compute_cumulative_moments(
        batch.stratum_index, batch.skipped_count
    )
    direct_covariances = coefficient_covariances / baseline_cumhaz[:, None]
    covariances = direct_covariances + gradients @ (covariance_factor @ covariance_factor.T)
    coefficient_terms = (gradients * (direct_covariances + covariances)).sum(1)
    time_variances = cumhaz_variances / baseline_cumhaz**2 + coefficient_terms
    return _LogCumhazVariances(row_variances, time_variances, covariances)


def _count_times_below(
    batch: StratumBatch, baseline_cumhaz: np.ndarray, row_factors: np.ndarray, threshold: float
) -> np.ndarray:
    """Return by row of `batch` the number of times with a cumulative hazard below `threshold`.

    A row's baseline is the non-decreasing `baseline_cumhaz` times its entry of `row_factors`.
    """
    if batch.frailty is None:
        row_risks = batch.relative_risks[:, 0] * row_factors
        return np.searchsorted(np.nan_to_num(baseline_cumhaz), threshold / row_risks)
    time_count = len(baseline_cumhaz)
    counts = np.zeros(len(row_factors), int)
    for bit in reversed(range(time_count.bit_length())):
        candidate_counts = np.minimum(counts + 2**bit, time_count)
        row_baselines = row_factors * baseline_cumhaz[candidate_counts - 1]
        is_below = batch.compute_cumhaz(row_baselines[:, None])[:, 0] < threshold
        counts = np.where(is_below, candidate_counts, counts)
    return counts

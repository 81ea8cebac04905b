"""The cumulative incidence of one cause, by quadrature of smooth cause-specific hazards."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from atrisk.core.links import LOG_LINK
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import Covariates
from atrisk.errors import ModelError
from atrisk.numerics.quadrature.tanh_sinh import generate_tanh_sinh_levels
from atrisk.prediction.predictor import Predictor
from atrisk.prediction.row_groups import group_rows_by_start_time

_MAX_GROUP_ROWS = 2**10  # limits the size of the (rows, quadrature nodes) arrays
_PROBABILITY_TOLERANCE = 1e-8


def integrate_incidence(
    predictors: Sequence[Predictor],
    cause_index: int,
    breakpoints: Sequence[float],
    loading_count: int,
    times: np.ndarray,
    covariates: Covariates,
    start_times: np.ndarray,
    weights: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative incidence of one competing risk at `times`, and its error loadings.

    `predictors` holds a fitted model for each cause, and `cause_index` selects the cause. The
    incidence has a row for each row of `covariates`, given survival to its `start_times`, or one
    row for their mean under `weights`. The loadings (its gradient times a square root of the
    coefficients' covariance) add a last axis of length `loading_count`. `breakpoints` are the times
    at which any hazard is not smooth.
    """
    breakpoints = [time for time in breakpoints if time < times.max()]
    column_count = 1 + loading_count
    incidence_and_loadings = np.empty((covariates.row_count, len(times), column_count))
    for rows in group_rows_by_start_time(start_times, np.zeros(len(start_times)), _MAX_GROUP_ROWS):
        start_time = start_times[rows[0]]
        group_covariates = covariates.select_rows(rows)
        integration_boundaries = np.unique(
            np.maximum([start_time, *times, *breakpoints], start_time)
        )
        incidence_increments = [
            _integrate_interval(predictors, cause_index, group_covariates, start_time, lower, upper)
            for lower, upper in pairwise(integration_boundaries)
        ]
        cumulative_incidence_and_loadings = np.cumsum(
            [np.zeros((len(rows), column_count)), *incidence_increments], axis=0
        )
        incidence_and_loadings[rows] = cumulative_incidence_and_loadings[
            np.searchsorted(integration_boundaries, times)
        ].swapaxes(0, 1)
    if weights is not None:
        incidence_and_loadings = np.tensordot(weights, incidence_and_loadings, 1)[None]
    return incidence_and_loadings[..., 0], incidence_and_loadings[..., 1:]


def _integrate_interval(
    predictors: Sequence[Predictor],
    cause_index: int,
    covariates: Covariates,
    start_time: float,
    lower: float,
    upper: float,
) -> np.ndarray:
    """Return the increase in one cause's cumulative incidence from time `lower` to `upper`.

    `predictors` holds a fitted model for each cause, and `cause_index` selects the cause. For each
    row of `covariates`, given survival to `start_time`, the result holds the increase and then its
    gradient times a square root of the coefficients' covariance. The quadrature is refined until it
    converges and the increases of all causes sum to the decrease in survival.
    """

    def estimate_curves_by_cause(target: str, times: np.ndarray) -> list[CurveEstimates]:
        request = PredictionRequest(target, target, LOG_LINK, times, 0.0)
        start_times = np.full(covariates.row_count, start_time)
        return [
            model.estimate_curves(request, covariates, start_times, None) for model in predictors
        ]

    endpoint_log_cumhaz = estimate_curves_by_cause("cumhaz", np.array([lower, upper]))
    endpoint_survival = np.exp(-sum(np.exp(curve.value) for curve in endpoint_log_cumhaz))
    survival_change = np.diff(endpoint_survival)[:, 0]
    # The columns are the integral for all causes, that for this cause, and the latter's loadings.
    integrals = np.zeros(())
    for nodes, weights in generate_tanh_sinh_levels(range(2, 11), 5):
        times = lower + (upper - lower) * nodes
        node_weights = (upper - lower) * weights
        log_cumhaz = estimate_curves_by_cause("cumhaz", times)
        log_hazards = estimate_curves_by_cause("hazard", times)
        cumhaz = [np.exp(np.minimum(curve.value, 7)) for curve in log_cumhaz]
        probabilities = [node_weights * np.exp(curve.value - sum(cumhaz)) for curve in log_hazards]
        log_density_loadings = [
            -cause_cumhaz[..., None] * curve.loadings
            for cause_cumhaz, curve in zip(cumhaz, log_cumhaz, strict=True)
        ]
        log_density_loadings[cause_index] += log_hazards[cause_index].loadings
        cause_probabilities = probabilities[cause_index][..., None]
        loadings = cause_probabilities * np.concatenate(log_density_loadings, axis=-1)
        loadings = np.where(cause_probabilities > 0, loadings, 0.0)
        quadrature_sums = np.column_stack(
            [np.sum(probabilities, (0, 2)), cause_probabilities.sum(1), loadings.sum(1)]
        )
        previous_integrals = integrals
        integrals = previous_integrals / 2 + quadrature_sums
        total_probability_error = integrals[:, 0] + survival_change
        refinement_error = (integrals - previous_integrals)[:, 1] / 100
        if np.abs([total_probability_error, refinement_error]).max() < _PROBABILITY_TOLERANCE:
            return integrals[:, 1:]
    raise ModelError(
        f"The cumulative incidence up to {upper:g} cannot be computed accurately. Choose times "
        "nearer to those in the data."
    )

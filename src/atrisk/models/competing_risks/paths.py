"""Cumulative incidence along paths of time-varying covariates, segment by segment."""

from collections.abc import Sequence

import numpy as np

from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import Covariates
from atrisk.models.competing_risks.incidence import IncidencePredictor
from atrisk.nonparametric.aalen_johansen import to_cloglog_estimates
from atrisk.numerics.tied_times import TIE_TOLERANCE
from atrisk.prediction.covariate_paths import CovariatePath


@np.errstate(all="ignore")
def estimate_path_incidence(
    predictors: Sequence[IncidencePredictor],
    cause_index: int,
    request: PredictionRequest,
    path: CovariatePath,
) -> tuple[CurveEstimates, float]:
    """Return the cumulative incidence of the cause `predictors[cause_index]` along `path`.

    The estimates are on the complementary log-log scale, at the times in `request`. Also return
    the time from which the incidence accumulates, before which the estimates are NaN.
    """
    first_row = path.covariates.select_rows(slice(0, 1))
    (origin,) = predictors[0].get_conditioning_times(first_row, path.start_times[:1])
    times = np.maximum(request.points, origin)
    stop_times = np.append(path.start_times[1:], np.inf)
    # Each cause's incidence up to the earlier of each time and the end of the segments so far.
    incidence = np.zeros((len(predictors), len(times)))
    loadings = np.zeros((*incidence.shape, 1))
    for index in np.flatnonzero(stop_times > origin).tolist():
        start_time = max(path.start_times[index], origin)
        if start_time > origin and start_time >= times.max():
            break
        segment_request = request._replace(points=times.clip(start_time, stop_times[index]))
        row = path.covariates.select_rows(slice(index, index + 1))
        segment_incidence, segment_loadings = _estimate_segment(
            predictors, segment_request, row, start_time
        )
        # The incidence of a segment is conditional on being event-free at its start.
        survival = 1 - incidence.sum(0)
        survival_loadings = -loadings.sum(0)
        is_started = (times > start_time) | (start_time == origin)
        added_loadings = (
            survival[:, None] * segment_loadings + segment_incidence[..., None] * survival_loadings
        )
        loadings = loadings + np.where(is_started[:, None], added_loadings, 0.0)
        incidence = incidence + np.where(is_started, survival * segment_incidence, 0.0)
    estimates = to_cloglog_estimates(incidence[cause_index, None], loadings[cause_index, None])
    return estimates.mask_with_nan(request.points * (1 + TIE_TOLERANCE) < origin), float(origin)


def _estimate_segment(
    predictors: Sequence[IncidencePredictor],
    request: PredictionRequest,
    row: Covariates,
    start_time: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cause's incidence from `start_time` for the covariates `row`, and its loadings.

    The shapes are (causes, times) and (causes, times, variables), for the times in `request`.
    """
    # A population's loadings refer to the same variables in every call, so they can be added.
    estimates = [
        predictor.estimate_curves(request, row, np.full(1, start_time), np.ones(1))
        for predictor in predictors
    ]
    log_cumhaz = np.concatenate([estimate.value for estimate in estimates])
    log_loadings = np.concatenate([estimate.loadings for estimate in estimates])
    cumhaz = np.exp(log_cumhaz)
    risk_derivatives = np.exp(log_cumhaz - cumhaz)
    return -np.expm1(-cumhaz), risk_derivatives[..., None] * log_loadings

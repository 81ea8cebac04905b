"""Prediction from a Cox frailty model for members of fitted clusters."""

import numpy as np

from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import Covariates
from atrisk.prediction.predictor import Predictor

_LOG_CUMHAZ_RANGE = 100.0
_BISECTION_COUNT = 52
_MIN_LOG_FRAILTY = -30.0  # a smaller frailty gives the same restricted mean
_MAX_BATCH_CELLS = 2**16  # rows times frailties


@np.errstate(all="ignore")
def estimate_member_curves(
    conditional_predictor: Predictor,
    request: PredictionRequest,
    covariates: Covariates,
    given: np.ndarray,
    log_frailties: np.ndarray,
    probabilities: np.ndarray,
) -> CurveEstimates:
    """Return the quantity in `request` for each row of `covariates`, averaged over its frailty.

    `conditional_predictor` predicts at a frailty of 1, from the times `given`. Row i has each of
    `log_frailties` with `probabilities[i]`. The standard errors are NaN.
    """
    request = request._replace(needs_standard_errors=False)
    row_indices = np.arange(covariates.row_count)

    def estimate_shifted(
        points: np.ndarray, selected_rows: np.ndarray, shifts: np.ndarray
    ) -> np.ndarray:
        shifted_covariates = covariates.select_rows(selected_rows)
        offset = shifts if shifted_covariates.offset is None else shifted_covariates.offset + shifts
        return conditional_predictor.estimate_row_curves(
            request._replace(points=points[selected_rows] if points.ndim > 1 else points),
            shifted_covariates._replace(offset=offset),
            given[selected_rows],
        ).value

    if request.target == "rmst":
        node_count = len(log_frailties)
        batch_size = max(_MAX_BATCH_CELLS // (node_count * request.point_count), 1)
        log_estimates = np.empty((len(row_indices), request.point_count))
        for selected_rows in np.split(row_indices, range(batch_size, len(row_indices), batch_size)):
            shifts = np.tile(np.maximum(log_frailties, _MIN_LOG_FRAILTY), len(selected_rows))
            node_values = estimate_shifted(request.points, selected_rows.repeat(node_count), shifts)
            node_means = np.exp(node_values).reshape(len(selected_rows), node_count, -1)
            log_estimates[selected_rows] = np.log(probabilities[selected_rows, None] @ node_means)[
                :, 0
            ]
    elif request.target == "quantile":
        # The mixture attains a risk where one curve does whose frailty depends on that risk.
        estimates_by_point = []
        for risk in request.points:
            log_target = np.log(-np.log1p(-risk))
            shifts = log_target - _invert_mixture(log_target, log_frailties, probabilities)
            estimates_by_point.append(estimate_shifted(np.array([risk]), row_indices, shifts))
        log_estimates = np.hstack(estimates_by_point)
    else:
        log_cumhaz = estimate_shifted(request.points, row_indices, np.zeros(len(row_indices)))
        estimates_by_point = [
            _mix_cumhaz(column, log_frailties, probabilities) for column in log_cumhaz.T
        ]
        log_estimates = np.column_stack(estimates_by_point)
    return CurveEstimates(log_estimates, np.full((*log_estimates.shape, 1), np.nan))


def _mix_cumhaz(
    log_cumhaz: np.ndarray, log_frailties: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Return each row's log cumulative hazard, averaged over frailties, from that at frailty 1."""
    node_cumhaz = np.exp(log_cumhaz[:, None] + log_frailties)
    risks = np.vecdot(probabilities, -np.expm1(-node_cumhaz))
    survival = np.vecdot(probabilities, np.exp(-node_cumhaz))
    return np.log(np.where(risks < 0.5, -np.log1p(-risks), -np.log(survival)))


def _invert_mixture(
    log_target: float, log_frailties: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Return each row's log cumulative hazard at which `_mix_cumhaz` is `log_target`."""
    log_cumhaz = np.zeros(len(probabilities))
    for step in _LOG_CUMHAZ_RANGE / 2.0 ** np.arange(1, _BISECTION_COUNT):
        is_below = _mix_cumhaz(log_cumhaz, log_frailties, probabilities) < log_target
        log_cumhaz += np.where(is_below, step, -step)
    return log_cumhaz

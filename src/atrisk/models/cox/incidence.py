"""The cumulative incidence of one cause, from a Cox model for each cause-specific hazard."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from atrisk.core.prediction import PredictionRequest
from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.models.cox.baseline import Baseline
from atrisk.models.cox.error_propagation import ErrorPropagator
from atrisk.numerics.tied_times import TIE_TOLERANCE, count_times_up_to
from atrisk.prediction.row_groups import group_rows_by_start_time

_MAX_BATCH_ELEMENTS = 2**18  # rows times event times


class CauseHazard(NamedTuple):
    """The estimates of one cause's Cox model.

    Attributes:
        baseline: The baseline hazard.
        coefficients: The estimates.
        covariance_factor: A factor F of the coefficients' covariance FF'.
        column_indices: Selects the column of the design matrix that each coefficient multiplies.
        evaluate_time_functions: Maps times to the function of time that each coefficient also
            multiplies, with shape (times, coefficients). None if all effects are constant.
    """

    baseline: Baseline
    coefficients: np.ndarray
    covariance_factor: np.ndarray
    column_indices: np.ndarray | slice = slice(None)
    evaluate_time_functions: Callable[[np.ndarray], np.ndarray] | None = None


def estimate_step_incidence(
    causes: Sequence[CauseHazard],
    cause_index: int,
    request: PredictionRequest,
    covariates: Covariates,
    start_times: np.ndarray,
    weights: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative incidence of `causes[cause_index]`, and its sampling errors.

    The incidence has a row for each row of `covariates`, or one row if averaged with `weights`, and
    a column for each time in `request`. It is conditional on survival to `start_times`, and NaN
    before them or after the end of follow-up. The errors have a third axis, of multipliers of
    independent standard normal variables.
    """
    times = request.points
    row_strata = covariates.get_stratum_indices()
    design_matrix = covariates.matrices[MAIN_MATRIX_NAME].to_numpy()
    error_propagator = ErrorPropagator(
        [cause.baseline.errors for cause in causes], [cause.covariance_factor for cause in causes]
    )
    incidence = np.zeros((len(start_times) if weights is None else 1, len(times)))
    loadings: np.ndarray = np.zeros((*incidence.shape, 1))
    coefficient_count = sum(len(cause.coefficients) for cause in causes)
    mean_coefficient_gradient = np.zeros((len(times), coefficient_count))
    mean_increment_gradients: dict[int, list[np.ndarray]] = {}
    increment_count = sum(len(cause.baseline.stratum_indices) for cause in causes)
    for row_indices in group_rows_by_start_time(
        start_times, row_strata, 1 + _MAX_BATCH_ELEMENTS // increment_count
    ):
        stratum_index = row_strata[row_indices[0]]
        batch_estimates = _iterate_incidence(
            causes,
            cause_index,
            design_matrix=design_matrix[row_indices],
            offset=0 if covariates.offset is None else covariates.offset[row_indices],
            stratum_index=stratum_index,
            start_time=start_times[row_indices[0]],
            times=times,
        )
        for time_index, (batch_incidence, coefficient_gradient, increment_gradients) in enumerate(
            batch_estimates
        ):
            if weights is None:
                incidence[row_indices, time_index] = batch_incidence
                if request.needs_standard_errors:
                    loadings[row_indices, time_index, 0] = error_propagator.compute_standard_errors(
                        stratum_index, coefficient_gradient, increment_gradients
                    )
                continue
            incidence[0, time_index] += weights[row_indices] @ batch_incidence
            mean_coefficient_gradient[time_index] += weights[row_indices] @ coefficient_gradient
            if stratum_index not in mean_increment_gradients:
                mean_increment_gradients[stratum_index] = [
                    np.zeros((len(times), row_gradients.shape[1]))
                    for row_gradients in increment_gradients
                ]
            for mean_increment_gradient, row_gradients in zip(
                mean_increment_gradients[stratum_index], increment_gradients, strict=True
            ):
                mean_increment_gradient[time_index] += weights[row_indices] @ row_gradients

    earliest_valid_times = start_times[:, None]
    latest_valid_times = causes[0].baseline.follow_up.end_times[row_strata, None]
    if weights is not None:
        stratum_bounds_by_cause = [cause.baseline.stratum_bounds for cause in causes]
        loadings = error_propagator.compute_loadings(
            mean_coefficient_gradient, mean_increment_gradients, stratum_bounds_by_cause
        )
        loadings = loadings[None]
        earliest_valid_times = earliest_valid_times.max(keepdims=True)
        latest_valid_times = latest_valid_times.min(keepdims=True)
    is_before_start = times * (1 + TIE_TOLERANCE) < earliest_valid_times
    is_after_end = times > latest_valid_times * (1 + TIE_TOLERANCE)
    return np.where(is_before_start | is_after_end, np.nan, incidence), loadings


def _iterate_incidence(
    causes: Sequence[CauseHazard],
    cause_index: int,
    *,
    design_matrix: np.ndarray,
    offset: np.ndarray | float,
    stratum_index: int,
    start_time: float,
    times: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray, list[np.ndarray]]]:
    """Yield at each of `times` the cumulative incidence of `causes[cause_index]` and gradients.

    Each tuple holds the incidence by row, its gradient in all causes' coefficients, and a list by
    cause of its gradients in the baseline hazard increments. The rows have covariates
    `design_matrix` and `offset`, are in stratum `stratum_index`, and survived to `start_time`.

    As in R, a proportion 1 - exp(-total hazard) of the survivors fail at each event time, and they
    are divided among the causes by their hazards.
    """
    all_increments = [cause.baseline.get_stratum_increments(stratum_index) for cause in causes]
    increments_after_start = [increments.select_after(start_time) for increments in all_increments]
    step_times = np.unique(
        np.concatenate([increments.time for increments in increments_after_start])
    )
    step_times = step_times[step_times > np.append(-1, step_times[:-1]) * (1 + TIE_TOLERANCE)]
    step_indices = [
        count_times_up_to(step_times, increments.time) - 1 for increments in increments_after_start
    ]
    centred_covariates = [
        design_matrix[:, cause.column_indices] - cause.baseline.covariate_means for cause in causes
    ]
    time_functions = []  # by cause; one row stands for all increments if the effects are constant
    relative_risks = []
    hazards = np.zeros((len(causes), len(design_matrix), len(step_times)))
    for index, cause in enumerate(causes):
        function_values = np.ones((1, len(cause.coefficients)))
        if cause.evaluate_time_functions is not None:
            function_values = cause.evaluate_time_functions(increments_after_start[index].time)
        time_functions.append(function_values)
        linear_predictor = centred_covariates[index] @ (function_values * cause.coefficients).T
        row_shifts = np.reshape(offset - cause.baseline.log_shift, (-1, 1))
        relative_risk = np.exp(linear_predictor + row_shifts)
        relative_risks.append(relative_risk)
        hazards[index][:, step_indices[index]] = (
            relative_risk * increments_after_start[index].hazard
        )

    total_hazard = hazards.sum(0)
    survival_before_step = np.exp(total_hazard - total_hazard.cumsum(1))
    cause_proportion = hazards[cause_index] / np.where(total_hazard == 0, 1.0, total_hazard)
    event_probability_per_hazard = np.where(
        total_hazard > 0, -np.expm1(-total_hazard) / total_hazard, 1.0
    )
    # Any cause's hazard changes the incidence at its own step and at all later steps. The hazard
    # of the predicted cause also has a direct effect.
    same_step_derivative = (
        survival_before_step
        * cause_proportion
        * (np.exp(-total_hazard) - event_probability_per_hazard)
    )
    target_cause_derivative = survival_before_step * event_probability_per_hazard
    incidence_increments = target_cause_derivative * hazards[cause_index]
    for time in times:
        is_step_included = step_times <= time * (1 + TIE_TOLERANCE)
        incidence_increments_to_time = incidence_increments * is_step_included
        incidence = incidence_increments_to_time.sum(1)
        any_cause_derivative = (
            same_step_derivative + incidence_increments_to_time.cumsum(1) - incidence[:, None]
        ) * is_step_included
        coefficient_gradients = []
        increment_gradients = []
        for index, increments in enumerate(increments_after_start):
            hazard_gradient = (
                any_cause_derivative
                + (index == cause_index) * target_cause_derivative * is_step_included
            )
            increment_gradient = relative_risks[index] * hazard_gradient[:, step_indices[index]]
            weighted_functions = increments.hazard[:, None] * time_functions[index]
            coefficient_gradients.append(
                centred_covariates[index] * (increment_gradient @ weighted_functions)
                - increment_gradient @ increments.negative_gradient
            )
            skipped_count = len(all_increments[index].time) - len(increments.time)
            increment_gradients.append(np.pad(increment_gradient, [(0, 0), (skipped_count, 0)]))
        yield incidence, np.hstack(coefficient_gradients), increment_gradients

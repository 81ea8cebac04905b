"""Predictions with delta-method errors from a Cox model with time-varying effects."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from atrisk.core.prediction import CurveEstimates, PredictionRequest, compute_step_quantiles
from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.models.cox.baseline import Baseline, HazardIncrements
from atrisk.models.cox.baseline_errors import IndependentErrors
from atrisk.models.cox.error_propagation import ErrorPropagator
from atrisk.models.cox.time_varying.relative_hazards import RelativeHazards
from atrisk.models.cox.time_varying.time_basis import TimeBasis
from atrisk.prediction.row_groups import group_rows_by_start_time

_MAX_BATCH_ELEMENTS = 2**21


class _RowGroup(NamedTuple):
    """Prediction rows with the same stratum and the same conditioning time."""

    row_indices: np.ndarray
    stratum_index: int
    start_time: float
    skipped_count: int  # the number of the stratum's increments before the curves start
    increments: HazardIncrements  # all those of the stratum


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeVaryingCurveEstimator:
    """Evaluates a fitted model for the rows of `covariates`. Estimates are on the log scale.

    Attributes:
        baseline: The baseline hazard.
        basis: The column and function of time of each coefficient.
        coefficients: The estimates.
        covariance_factor: A factor F of the coefficients' covariance FF'.
        default_start_times: By stratum, the time at which a curve starts if its `given` is 0.
        covariates: The prediction rows.
        given: The time to which each row is known to have survived.
    """

    baseline: Baseline
    basis: TimeBasis
    coefficients: np.ndarray
    covariance_factor: np.ndarray
    default_start_times: np.ndarray
    covariates: Covariates
    given: np.ndarray

    def estimate_rows(self, request: PredictionRequest) -> CurveEstimates:
        """Return each row's log cumulative hazard or log restricted mean, as `request` asks."""
        estimates, standard_errors = np.zeros((2, len(self.given), len(request.points)))
        has_model_errors = isinstance(self.baseline.errors, IndependentErrors)
        for group in self._iterate_groups():
            if request.target == "cumhaz" and (
                has_model_errors or not request.needs_standard_errors
            ):
                row_indices = group.row_indices
                for chunk in self._list_time_chunks(group, len(request.points)):
                    estimates[row_indices, chunk], standard_errors[row_indices, chunk] = (
                        self._estimate_cumhaz(
                            group, request.points[chunk], request.needs_standard_errors
                        )
                    )
                continue
            for batch, time_index, batch_estimates, increment_gradient in self._differentiate_rows(
                group, request
            ):
                estimates[batch.row_indices, time_index] = batch_estimates
                if request.needs_standard_errors:
                    standard_errors[batch.row_indices, time_index] = (
                        self._error_propagator.compute_standard_errors(
                            batch.stratum_index,
                            self._to_coefficient_gradient(batch, increment_gradient),
                            [increment_gradient],
                        )
                    )
        return CurveEstimates.from_positive_values(estimates, standard_errors[..., None])

    def estimate_population(
        self, request: PredictionRequest, weights: np.ndarray
    ) -> CurveEstimates:
        """Return the log cumulative hazard or log restricted mean of the rows' weighted mean curve.

        `request` specifies the quantity and the times, and `weights` sum to 1.
        """
        times = request.points
        # `means` is that of the restricted mean, the risk or the cumulative hazard.
        means, mean_survival = np.zeros((2, len(times)))
        coefficient_gradient = np.zeros((len(times), len(self.coefficients)))
        increment_gradients: dict[int, list[np.ndarray]] = {}
        for group in self._iterate_groups():
            gradient_shape = len(times), len(group.increments.time)
            (increment_gradient,) = increment_gradients.setdefault(
                group.stratum_index, [np.zeros(gradient_shape)]
            )
            if request.target == "rmst":
                for batch, index, rmst, row_gradients in self._differentiate_rows(group, request):
                    batch_weights = weights[batch.row_indices]
                    means[index] += batch_weights @ rmst
                    increment_gradient[index] += batch_weights @ row_gradients
                    coefficient_gradient[index] += batch_weights @ self._to_coefficient_gradient(
                        batch, row_gradients
                    )
                continue
            row_weights = weights[group.row_indices]
            for chunk in self._list_time_chunks(group, len(times)):
                relative_hazards, is_summed = self._build_relative_hazards(group, times[chunk])
                cumhaz, row_gradients = self._differentiate_cumhaz(
                    group, relative_hazards, is_summed
                )
                if request.averages_hazards:
                    means[chunk] += row_weights @ cumhaz
                    cumhaz_derivatives = np.broadcast_to(row_weights[:, None], cumhaz.shape)
                else:
                    means[chunk] += row_weights @ -np.expm1(-cumhaz)
                    cumhaz_derivatives = row_weights[:, None] * np.exp(-cumhaz)
                    mean_survival[chunk] += cumhaz_derivatives.sum(0)
                coefficient_gradient[chunk] += np.einsum(
                    "rt,rtc->tc", cumhaz_derivatives, row_gradients
                )
                risk_set_sums = relative_hazards.sum_by_risk_set(cumhaz_derivatives)
                increment_gradient[chunk] += (risk_set_sums * is_summed).T
        loadings = self._error_propagator.compute_loadings(
            coefficient_gradient, increment_gradients, [self.baseline.stratum_bounds]
        )
        if request.target == "cumhaz" and not request.averages_hazards:
            # Convert the mean risk to a cumulative hazard, by the form that loses no precision.
            means = np.where(means < 0.5, -np.log1p(-means), -np.log(mean_survival))
            loadings /= mean_survival[:, None]
        return CurveEstimates.from_positive_values(means[None], loadings[None])

    def estimate_quantiles(self, request: PredictionRequest) -> CurveEstimates:
        """Return each row's log quantiles at the probabilities in `request`.

        Their confidence intervals invert those of the curve, which must have model-based errors.
        """
        quantiles, lower_bounds, upper_bounds = np.empty((3, len(self.given), len(request.points)))
        for group in self._iterate_groups():
            increment_slice = slice(group.skipped_count, None)
            event_times, hazard, negative_gradient = group.increments.select_subset(increment_slice)
            increment_variances = self._get_increment_variances(group)[increment_slice]
            function_values = self.basis.evaluate(event_times)
            hazard_functions = hazard[:, None] * function_values[:, self.basis.function_indices]
            batch_size = 1 + _MAX_BATCH_ELEMENTS // max(negative_gradient.size, 1)
            for batch_start in range(0, len(group.row_indices), batch_size):
                row_indices = group.row_indices[batch_start : batch_start + batch_size]
                relative_hazards = np.exp(self._multipliers[row_indices] @ function_values.T)
                covariate_terms = self._centred_covariates[row_indices, None] * hazard_functions
                gradients = relative_hazards[..., None] * (covariate_terms - negative_gradient)
                variances = np.square(gradients.cumsum(1) @ self.covariance_factor).sum(-1)
                variances += np.cumsum(relative_hazards**2 * increment_variances, axis=1)
                log_cumhaz = CurveEstimates.from_positive_values(
                    np.cumsum(relative_hazards * hazard, axis=1), np.sqrt(variances[..., None])
                )
                estimates = compute_step_quantiles(
                    event_times, log_cumhaz, request.points, request.critical_value
                )
                quantiles[row_indices] = estimates.value
                lower_bounds[row_indices], upper_bounds[row_indices] = (
                    estimates.compute_confidence_bounds(request.critical_value)
                )
        nan_loadings = quantiles[..., None] * np.nan
        return CurveEstimates(quantiles, nan_loadings, (lower_bounds, upper_bounds))

    def _get_increment_variances(self, group: _RowGroup) -> np.ndarray:
        """Return the model-based variance of each increment of the stratum of `group`."""
        errors = self.baseline.errors
        assert isinstance(errors, IndependentErrors)
        start, stop = errors.stratum_bounds[group.stratum_index : group.stratum_index + 2]
        return errors.variance[start:stop]

    @cached_property
    def _error_propagator(self) -> ErrorPropagator:
        return ErrorPropagator([self.baseline.errors], [self.covariance_factor])

    @cached_property
    def _centred_covariates(self) -> np.ndarray:
        """The column of each coefficient minus its training mean, as (rows, coefficients)."""
        design_matrix = self.covariates.matrices[MAIN_MATRIX_NAME].to_numpy(float)
        return design_matrix[:, self.basis.column_indices] - self.baseline.covariate_means

    @cached_property
    def _multipliers(self) -> np.ndarray:
        """The multiplier of each function of time in each row's log relative hazard."""
        offset = 0.0 if self.covariates.offset is None else self.covariates.offset
        return self.basis.compute_multipliers(
            self._centred_covariates, self.coefficients, offset - self.baseline.log_shift
        )

    def _iterate_groups(self) -> Iterator[_RowGroup]:
        """Yield the prediction rows in groups with the same stratum and conditioning time."""
        row_strata = self.covariates.get_stratum_indices()
        for row_indices in group_rows_by_start_time(self.given, row_strata, len(self.given)):
            stratum_index = row_strata[row_indices[0]]
            start_time = self.given[row_indices[0]]
            increments = self.baseline.get_stratum_increments(stratum_index)
            summed_increments = increments.select_after(
                start_time or self.default_start_times[stratum_index]
            )
            skipped_count = len(increments.time) - len(summed_increments.time)
            yield _RowGroup(row_indices, stratum_index, start_time, skipped_count, increments)

    def _list_time_chunks(self, group: _RowGroup, time_count: int) -> list[slice]:
        """Return slices of `time_count` times that bound the memory of evaluating `group`."""
        column_count = len(self.coefficients) + len(self.basis.functions)
        elements_per_time = (len(group.row_indices) + len(group.increments.time)) * column_count
        chunk_size = 1 + _MAX_BATCH_ELEMENTS // elements_per_time
        return [slice(start, start + chunk_size) for start in range(0, time_count, chunk_size)]

    def _build_relative_hazards(
        self, group: _RowGroup, times: np.ndarray
    ) -> tuple[RelativeHazards, np.ndarray]:
        """Return the relative hazards of `group` up to the last of `times`, and a boolean mask.

        The mask has shape (increments, times), and marks the increments up to each time.
        """
        increment_counts = group.increments.count_up_to(times)
        row_count = len(group.row_indices)
        relative_hazards = RelativeHazards.from_intervals(
            self.basis,
            group.increments.time,
            np.full(row_count, group.skipped_count),
            np.full(row_count, increment_counts.max()),
            self._multipliers[group.row_indices],
        )
        increment_indices = np.arange(len(group.increments.time))
        return relative_hazards, increment_indices[:, None] < increment_counts

    def _differentiate_cumhaz(
        self, group: _RowGroup, relative_hazards: RelativeHazards, is_summed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cumulative hazards of `group`, and their gradients in the coefficients.

        The other arguments are the results of `_build_relative_hazards`. The shapes are (rows,
        times) and (rows, times, coefficients).
        """
        _, hazard, negative_gradient = group.increments
        weighted_functions = hazard[:, None] * relative_hazards.function_values
        integrands = np.hstack([weighted_functions, negative_gradient])
        masked_integrands = is_summed[:, :, None] * integrands[:, None]
        _, time_count, column_count = masked_integrands.shape
        integrals = relative_hazards.sum_by_row(
            masked_integrands.reshape(-1, time_count * column_count)
        ).reshape(-1, time_count, column_count)
        centred_covariates = self._centred_covariates[group.row_indices, None]
        gradients = centred_covariates * integrals[..., self.basis.function_indices]
        return integrals[..., 0], gradients - integrals[..., len(self.basis.functions) :]

    def _estimate_cumhaz(
        self, group: _RowGroup, times: np.ndarray, needs_standard_errors: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cumulative hazards of `group` at `times`, and model-based standard errors.

        The standard errors are 0 unless `needs_standard_errors`.
        """
        relative_hazards, is_summed = self._build_relative_hazards(group, times)
        if not needs_standard_errors:
            cumhaz = relative_hazards.sum_by_row(is_summed * group.increments.hazard[:, None])
            return cumhaz, np.zeros_like(cumhaz)
        cumhaz, gradients = self._differentiate_cumhaz(group, relative_hazards, is_summed)
        increment_variances = self._get_increment_variances(group)
        squared_hazards = relative_hazards.with_multipliers(2 * relative_hazards.multipliers)
        variance = squared_hazards.sum_by_row(is_summed * increment_variances[:, None])
        variance += np.square(gradients @ self.covariance_factor).sum(-1)
        return cumhaz, np.sqrt(variance)

    def _differentiate_rows(
        self, group: _RowGroup, request: PredictionRequest
    ) -> Iterator[tuple[_RowGroup, int, np.ndarray, np.ndarray]]:
        """Yield the cumulative hazard or restricted mean in `request`, for batches of `group`.

        Each item is a batch, the index of a time, the rows' estimates, and their gradients in the
        stratum's increments, with shape (rows, increments).
        """
        event_times, hazard, _ = group.increments
        function_values = self.basis.evaluate(event_times)
        batch_size = 1 + _MAX_BATCH_ELEMENTS // 2 // max(len(event_times), 2**10)
        for batch_start in range(0, len(group.row_indices), batch_size):
            row_indices = group.row_indices[batch_start : batch_start + batch_size]
            batch = group._replace(row_indices=row_indices)
            relative_hazards = np.exp(self._multipliers[row_indices] @ function_values.T)
            for time_index, time in enumerate(request.points):
                increment_slice = slice(group.skipped_count, group.increments.count_up_to(time))
                row_increments = relative_hazards[:, increment_slice] * hazard[increment_slice]
                gradient = np.zeros_like(relative_hazards)
                gradient[:, increment_slice] = relative_hazards[:, increment_slice]
                if request.target == "cumhaz":
                    yield batch, time_index, row_increments.sum(1), gradient
                    continue
                step_edges = np.concatenate(
                    [[group.start_time], event_times[increment_slice], [time]]
                )
                step_widths = np.diff(step_edges)
                step_areas = np.exp(-row_increments.cumsum(1)) * step_widths[1:]
                remaining_areas = step_areas[:, ::-1].cumsum(1)
                gradient[:, increment_slice] *= -remaining_areas[:, ::-1]
                yield batch, time_index, step_widths[0] + step_areas.sum(1), gradient

    def _to_coefficient_gradient(
        self, batch: _RowGroup, increment_gradient: np.ndarray
    ) -> np.ndarray:
        """Return the gradient in the coefficients of a statistic of each row of `batch`.

        `increment_gradient` is its gradient in the stratum's increments, as (rows, increments).
        """
        event_times, hazard, negative_gradient = batch.increments
        function_sums = increment_gradient @ (hazard[:, None] * self.basis.evaluate(event_times))
        centred_covariates = self._centred_covariates[batch.row_indices]
        direct_gradient = centred_covariates * function_sums[:, self.basis.function_indices]
        return direct_gradient - increment_gradient @ negative_gradient

    def invert_cumhaz(self, cumhaz: np.ndarray) -> np.ndarray:
        """Return the times at which each row attains `cumhaz`, which has shape (rows, draws).

        A time after the last increment of the baseline hazard is infinite.
        """
        times = np.empty_like(cumhaz)
        for group in self._iterate_groups():
            increments = group.increments.select_subset(slice(group.skipped_count, None))
            function_values = self.basis.evaluate(increments.time)
            padded_times = np.append(increments.time, np.inf)
            for row in group.row_indices:
                row_increments = increments.hazard * np.exp(
                    function_values @ self._multipliers[row]
                )
                times[row] = padded_times[np.searchsorted(row_increments.cumsum(), cumhaz[row])]
        return times

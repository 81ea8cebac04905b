"""Cox predictions with delta-method errors, for individual rows or averaged over a population."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.models.cox.baseline import Baseline
from atrisk.models.cox.error_propagation import ErrorPropagator
from atrisk.models.cox.quantile_search import estimate_batch_quantiles
from atrisk.models.cox.rmst_interpolation import iterate_rmst
from atrisk.models.cox.stratum_batch import StratumBatch, select_partial_sums
from atrisk.prediction.row_groups import group_rows_by_start_time

if TYPE_CHECKING:
    from atrisk.frailties import Frailty

_MAX_BATCH_ELEMENTS = 2**20  # rows times event times times coefficients


@dataclass(frozen=True, eq=False, kw_only=True)
class CurveEstimator:
    """Evaluates a fitted Cox model for the rows of `covariates`. Estimates are on the log scale.

    Attributes:
        baseline: The baseline hazard.
        coefficients: The log hazard ratios.
        covariance_factor: A factor F of the coefficients' covariance FF'.
        frailty: The frailty distribution to average over, or None.
        has_standard_errors: False for a frailty model, whose baseline has no error estimate.
        default_start_times: By stratum, the time at which a curve starts if its `given` is 0.
        covariates: The prediction rows.
        given: The time to which each row is known to have survived.
    """

    baseline: Baseline
    coefficients: np.ndarray
    covariance_factor: np.ndarray
    frailty: Frailty | None
    has_standard_errors: bool
    default_start_times: np.ndarray
    covariates: Covariates
    given: np.ndarray

    def iterate_batches(self, elements_per_row: int) -> Iterator[StratumBatch]:
        """Yield the prediction rows in batches with the same stratum and conditioning time.

        `elements_per_row` is the number of values computed for each row, which limits the batch
        size.
        """
        row_strata = self.covariates.get_stratum_indices()
        centred_covariates = (
            self.covariates.matrices[MAIN_MATRIX_NAME].to_numpy() - self.baseline.covariate_means
        )
        offset = 0 if self.covariates.offset is None else self.covariates.offset
        linear_predictor = centred_covariates @ self.coefficients + offset
        relative_risks = np.exp(linear_predictor - self.baseline.log_shift)[:, None]
        for group_row_indices in group_rows_by_start_time(self.given, row_strata, len(self.given)):
            stratum_index = row_strata[group_row_indices[0]]
            start_time = self.given[group_row_indices[0]]
            all_increments = self.baseline.get_stratum_increments(stratum_index)
            increments = all_increments.select_after(
                start_time or self.default_start_times[stratum_index]
            )
            skipped_count = len(all_increments.time) - len(increments.time)
            skipped_cumhaz = all_increments.hazard[:skipped_count].sum()
            element_count = len(group_row_indices) * elements_per_row
            batch_count = 1 + element_count * (1 + len(self.coefficients)) // _MAX_BATCH_ELEMENTS
            for row_indices in np.array_split(
                group_row_indices, min(batch_count, len(group_row_indices))
            ):
                yield StratumBatch(
                    row_indices=row_indices,
                    stratum_index=stratum_index,
                    start_time=start_time,
                    skipped_count=skipped_count,
                    increments=increments,
                    centred_covariates=centred_covariates[row_indices],
                    relative_risks=relative_risks[row_indices],
                    skipped_cumhaz=skipped_cumhaz,
                    frailty=self.frailty,
                )

    def estimate_rows(self, request: PredictionRequest) -> CurveEstimates:
        """Return each row's log cumulative hazard or log restricted mean survival time.

        `request` specifies the quantity and the times.
        """
        times = request.points
        row_estimates = np.zeros((len(self.given), len(times)))
        standard_errors = np.zeros_like(row_estimates)
        if request.target == "cumhaz":
            for batch in self.iterate_batches(len(times)):
                rows = batch.row_indices
                row_estimates[rows], standard_errors[rows] = self._estimate_cumhaz(
                    batch, batch.increments.count_up_to(times), request.needs_standard_errors
                )
            return self._to_log_scale(row_estimates, standard_errors[..., None])
        error_propagator = self._build_error_propagator()
        for batch in self.iterate_batches(elements_per_row=1):
            for time_index, time in enumerate(times):
                for estimates in iterate_rmst(batch, time):
                    cells = estimates.row_indices, time_index
                    row_estimates[cells] = estimates.rmst
                    if request.needs_standard_errors:
                        standard_errors[cells] = error_propagator.compute_standard_errors(
                            batch.stratum_index,
                            estimates.coefficient_gradient,
                            [estimates.increment_gradient],
                            estimates.node_weights,
                        )
        return self._to_log_scale(row_estimates, standard_errors[..., None])

    def estimate_population(
        self, request: PredictionRequest, weights: np.ndarray
    ) -> CurveEstimates:
        """Return the log cumulative hazard or log restricted mean survival time of a population.

        The population is the prediction rows, averaged with `weights`. `request` specifies the
        quantity and the times.
        """
        times = request.points
        is_rmst = request.target == "rmst"
        # The mean of the restricted mean, the risk or the cumulative hazard.
        population_means = np.zeros(len(times))
        mean_survival = np.zeros(len(times))
        coefficient_gradient = np.zeros((len(times), len(self.coefficients)))
        increment_gradients: dict[int, list[np.ndarray]] = {}
        for batch in self.iterate_batches(1 if is_rmst else len(times)):
            if batch.stratum_index not in increment_gradients:
                increment_count = batch.skipped_count + len(batch.increments.time)
                increment_gradients[batch.stratum_index] = [np.zeros((len(times), increment_count))]
            (increment_gradient,) = increment_gradients[batch.stratum_index]
            if is_rmst:
                for time_index, time in enumerate(times):
                    for estimates in iterate_rmst(batch, time):
                        row_weights = weights[estimates.row_indices]
                        population_means[time_index] += row_weights @ estimates.rmst
                        coefficient_gradient[time_index] += (
                            row_weights @ estimates.coefficient_gradient
                        )
                        increment_gradient[time_index] += estimates.sum_increment_gradients(
                            row_weights
                        )
                continue
            row_weights = weights[batch.row_indices]
            increment_counts = batch.increments.count_up_to(times)
            cumhaz, row_gradients = batch.differentiate_cumhaz(increment_counts)
            if request.averages_hazards:
                population_means += row_weights @ cumhaz
                cumhaz_derivatives = np.broadcast_to(row_weights[:, None], cumhaz.shape)
            else:
                population_means += row_weights @ -np.expm1(-cumhaz)
                cumhaz_derivatives = row_weights[:, None] * np.exp(-cumhaz)
                mean_survival += cumhaz_derivatives.sum(0)
            coefficient_gradient += np.einsum("rt,rtc->tc", cumhaz_derivatives, row_gradients)
            increment_derivatives = batch.relative_risks[:, 0] @ cumhaz_derivatives
            for time_index, derivative in enumerate(increment_derivatives):
                stop_index = batch.skipped_count + increment_counts[time_index]
                increment_gradient[time_index, batch.skipped_count : stop_index] += derivative
        loadings = self._build_error_propagator().compute_loadings(
            coefficient_gradient, increment_gradients, [self.baseline.stratum_bounds]
        )
        if not (is_rmst or request.averages_hazards):
            # Convert the mean risk to a cumulative hazard, by the form that loses no precision.
            population_means = np.where(
                population_means < 0.5, -np.log1p(-population_means), -np.log(mean_survival)
            )
            loadings /= mean_survival[:, None]
        return self._to_log_scale(population_means[None], loadings[None])

    def estimate_quantiles(self, request: PredictionRequest) -> CurveEstimates:
        """Return each row's survival time quantiles at the probabilities in `request`.

        Their confidence intervals come from inverting the survival curve's pointwise intervals.
        """
        estimates = np.empty((3, len(self.given), len(request.points)))
        errors = self.baseline.errors if self.has_standard_errors else None
        for batch in self.iterate_batches(elements_per_row=1):
            estimates[:, batch.row_indices] = estimate_batch_quantiles(
                batch, errors, self.covariance_factor, request.points, request.critical_value
            )
        quantiles, lower_bounds, upper_bounds = estimates
        nan_loadings = quantiles[..., None] * np.nan
        return CurveEstimates(quantiles, nan_loadings, (lower_bounds, upper_bounds))

    def _build_error_propagator(self) -> ErrorPropagator:
        return ErrorPropagator([self.baseline.errors], [self.covariance_factor])

    def _estimate_cumhaz(
        self, batch: StratumBatch, increment_counts: np.ndarray, needs_standard_errors: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cumulative hazards of the rows in `batch`, and their standard errors.

        Each column sums the number of baseline hazard increments given in `increment_counts`. The
        standard errors are 0 unless `needs_standard_errors`.
        """
        cumhaz, gradient = batch.differentiate_cumhaz(increment_counts)
        if not needs_standard_errors:
            return cumhaz, np.zeros_like(cumhaz)
        cumhaz_variances, coefficient_covariances = self.baseline.errors.compute_cumulative_moments(
            batch.stratum_index, batch.skipped_count
        )
        baseline_variance = select_partial_sums(cumhaz_variances, increment_counts)
        covariance_term = 2 * (
            gradient * select_partial_sums(coefficient_covariances, increment_counts)
        ).sum(-1)
        variance = np.square(gradient @ self.covariance_factor).sum(-1)
        variance += batch.relative_risks * (
            batch.relative_risks * baseline_variance + covariance_term
        )
        return cumhaz, np.sqrt(np.maximum(variance, 0))

    def _to_log_scale(self, values: np.ndarray, loadings: np.ndarray) -> CurveEstimates:
        """Return `CurveEstimates` of the logs of the positive `values`, by the delta method.

        `loadings` expresses the errors of `values` as multipliers of standard normal variables.
        """
        if not self.has_standard_errors:
            loadings = loadings * np.nan
        return CurveEstimates.from_positive_values(values, loadings)

"""Residuals and score tests for the rows of a Cox fit."""

from typing import cast

import numpy as np
import pandas as pd

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.diagnostics.base import RowDiagnostics
from atrisk.diagnostics.event_residuals import sort_event_rows, tabulate_event_residuals
from atrisk.diagnostics.scores import ScoreContributions, compute_centred_ranks
from atrisk.inference.fitted_model import FittedModel
from atrisk.models.cox.partial_likelihood import PartialLikelihood
from atrisk.models.cox.predictor import CoxPredictor
from atrisk.nonparametric.kaplan_meier import KaplanMeier
from atrisk.numerics.tied_times import TIE_TOLERANCE


class CoxRowDiagnostics(RowDiagnostics):
    """Row-level diagnostics from the partial likelihood at the fitted coefficients."""

    def __init__(self, fit: FittedModel) -> None:
        self.dataset = fit.get_dataset()
        training_state = fit.get_training_state()
        design_matrix = training_state.designs[MAIN_MATRIX_NAME].matrix[1:]
        ties = cast(CoxPredictor, fit.predictor).ties
        self._likelihood = PartialLikelihood(self.dataset, design_matrix, ties)
        linear_predictor = self._likelihood.compute_linear_predictor(training_state.solution.x)
        self._risk_set_sums = self._likelihood.compute_risk_set_sums(linear_predictor)

    def compute_cox_snell_residuals(self) -> np.ndarray:
        return (
            self._likelihood.compute_expected_events(self._risk_set_sums) / self.dataset.row_weights
        )

    def compute_martingale_residuals(self) -> np.ndarray:
        return self._likelihood.is_event - self.compute_cox_snell_residuals()

    def compute_cumhaz_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        cumhaz = self.compute_cox_snell_residuals()
        return cumhaz, np.where(self._likelihood.is_event, cumhaz, np.inf)

    def compute_log_selection_probabilities(self) -> np.ndarray:
        """Return each row's log probability of surviving to its entry time.

        Survival is measured from the earliest entry time in the row's stratum.
        """
        risk_sets = self._likelihood.risk_sets
        if risk_sets.start_indices is None:
            return np.zeros(len(self.dataset))
        cumhaz = np.append(0, self._risk_set_sums.hazard_increments.cumsum())
        stratum_start_indices = np.searchsorted(
            risk_sets.stratum_indices, self.dataset.stratum_indices
        )
        baseline_log_survival = cumhaz[stratum_start_indices] - cumhaz[risk_sets.start_indices]
        return baseline_log_survival * self._risk_set_sums.row_risks / self.dataset.row_weights

    def compute_schoenfeld_residuals(self) -> pd.DataFrame:
        """Return each event's covariates minus their risk-set means, sorted by stratum and time."""
        stop_indices = self._likelihood.risk_sets.stop_indices
        covariates = self.dataset.covariates.matrices[MAIN_MATRIX_NAME]
        centred_covariates = (covariates - covariates.mean()).to_numpy().T
        event_rows = sort_event_rows(self.dataset, stop_indices)
        hazard_gradients = self._likelihood.compute_hazard_gradients(
            self._risk_set_sums, centred_covariates
        )
        risk_set_means = hazard_gradients.covariate_means[:, stop_indices[event_rows] - 1]
        residuals = centred_covariates[:, event_rows] - risk_set_means
        return tabulate_event_residuals(self.dataset, event_rows, residuals.T, covariates.columns)

    def compute_test_scores(self, x: np.ndarray, trend: bool) -> tuple[ScoreContributions, int]:
        likelihood = self._likelihood
        risk_set_sums = self._risk_set_sums
        fitted_covariate_count = len(likelihood.design_matrix)
        covariates = np.vstack([likelihood.design_matrix, x])
        time_weights = self._compute_time_weights(trend)
        tied_time_weights = time_weights[likelihood.tied_set_indices]
        hazard_gradients = likelihood.compute_hazard_gradients(risk_set_sums, covariates)
        observed_events = likelihood.weights * likelihood.is_event

        def integrate_with_time_weights(
            increments: np.ndarray, tie_corrections: np.ndarray, time_weight_power: int
        ) -> np.ndarray:
            return likelihood.integrate_increments(
                risk_set_sums,
                increments * time_weights**time_weight_power,
                tie_corrections * tied_time_weights**time_weight_power,
            )

        expected_events = [
            integrate_with_time_weights(
                risk_set_sums.hazard_increments, risk_set_sums.tie_corrections, time_weight_power
            )
            for time_weight_power in range(3)
        ]

        def compute_compensator(covariate_index: int, time_weight_power: int) -> np.ndarray:
            """Return by row the integral of a covariate with respect to the cumulative hazard.

            Covariate `covariate_index` is centred at its risk-set mean, and multiplied by
            `time_weights**time_weight_power`.
            """
            return covariates[covariate_index] * expected_events[
                time_weight_power
            ] - integrate_with_time_weights(
                hazard_gradients.increment_gradients[covariate_index],
                hazard_gradients.correction_gradients[covariate_index],
                time_weight_power,
            )

        row_scores = np.empty_like(covariates)
        information = np.zeros((len(covariates), len(covariates)))
        for covariate_index, covariate in enumerate(covariates):
            time_weight_power = int(covariate_index >= fitted_covariate_count)
            event_weights = observed_events * likelihood.select_at_stop(
                time_weights**time_weight_power
            )
            risk_set_means = likelihood.select_at_stop(
                hazard_gradients.covariate_means[covariate_index]
            )
            compensator = compute_compensator(covariate_index, time_weight_power)
            row_scores[covariate_index] = event_weights * (covariate - risk_set_means) - compensator
            information[covariate_index] = np.append(
                covariates[:fitted_covariate_count] @ compensator,
                covariates[fitted_covariate_count:]
                @ compute_compensator(covariate_index, time_weight_power + 1),
            )
        return ScoreContributions(
            row_scores, (information + information.T) / 2
        ), fitted_covariate_count

    def _compute_time_weights(self, has_trend: bool) -> np.ndarray:
        """Return the time transform g(t) at each event time, for a score test of `x * g(t)`.

        With `has_trend` it is 1 minus the Kaplan-Meier curve just before that time, centred, as in
        R's cox.zph. Otherwise it is 1.
        """
        likelihood = self._likelihood
        event_times = likelihood.risk_sets.event_times
        if not has_trend:
            return np.ones(len(event_times))
        curve = KaplanMeier(self.dataset.records, self.dataset.row_weights)
        if np.isinf(curve.hazard[:-1]).any():  # the curve reaches 0 before the last event
            return compute_centred_ranks(event_times, likelihood.event_totals)
        earlier_step_counts = np.searchsorted(curve.upper, event_times * (1 - TIE_TOLERANCE))
        cumulative_risk = -np.expm1(-np.append(0, curve.hazard.cumsum()))[earlier_step_counts]
        return cumulative_risk - np.average(cumulative_risk, weights=likelihood.event_totals)

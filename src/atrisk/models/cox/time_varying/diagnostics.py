"""Residuals and score tests of a Cox model with time-varying effects."""

import numpy as np
import pandas as pd

from atrisk.diagnostics.base import ModelDiagnostics, RowDiagnostics
from atrisk.diagnostics.event_residuals import tabulate_event_residuals
from atrisk.diagnostics.scores import ScoreContributions, compute_centred_ranks
from atrisk.inference.fitted_model import FittedModel
from atrisk.models.cox.time_varying.likelihood import TimeProducts, TimeVaryingLikelihood
from atrisk.models.cox.time_varying.relative_hazards import RelativeHazards
from atrisk.optimize.problem import OptimizationProblem


class TimeVaryingDiagnostics(ModelDiagnostics):
    """The diagnostics of a fit by partial likelihood with time-varying effects."""

    rounding_hint = ', and use dist="spline"'
    time_varying_hint = 'time_varying= with the form "spline" for it'

    def __init__(self, fit: FittedModel, likelihood: TimeVaryingLikelihood) -> None:
        """Store `fit` and its partial `likelihood`."""
        super().__init__(fit)
        self._likelihood = likelihood

    def _build_rows(self) -> RowDiagnostics:
        return _TimeVaryingRows(self.fit, self._likelihood)

    def compute_unit_scores(self, problem: OptimizationProblem) -> tuple[np.ndarray, np.ndarray]:
        likelihood = self._likelihood
        risk_set_terms = likelihood.compute_terms(self.fit.parameters.values, likelihood.covariates)
        row_scores = likelihood.compute_row_scores(risk_set_terms, likelihood.covariates)
        return self.fit.get_training_state().jacobian.T @ row_scores, np.arange(self.fit.n)


class _TimeVaryingRows(RowDiagnostics):
    """Row-level diagnostics from the partial likelihood at the fitted coefficients."""

    def __init__(self, fit: FittedModel, likelihood: TimeVaryingLikelihood) -> None:
        self.dataset = fit.get_dataset()
        self._likelihood = likelihood
        self._coefficients = fit.parameters.values
        self._terms = likelihood.compute_terms(self._coefficients, likelihood.covariates)

    def compute_cox_snell_residuals(self) -> np.ndarray:
        integrand = np.ones((len(self._terms.increments), 1))
        expected_events = self._likelihood.integrate_hazard(self._terms, integrand)
        return expected_events[:, 0] / self.dataset.row_weights

    def compute_martingale_residuals(self) -> np.ndarray:
        return self.dataset.has_event - self.compute_cox_snell_residuals()

    def compute_cumhaz_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        cumhaz = self.compute_cox_snell_residuals()
        return cumhaz, np.where(self.dataset.has_event, cumhaz, np.inf)

    def compute_log_selection_probabilities(self) -> np.ndarray:
        """Return each row's log probability of surviving from its stratum's start to its entry."""
        likelihood = self._likelihood
        risk_sets = likelihood.risk_sets
        hazards_before_entry = RelativeHazards.from_intervals(
            likelihood.basis,
            risk_sets.event_times,
            np.searchsorted(risk_sets.stratum_indices, self.dataset.stratum_indices),
            likelihood.start_indices,
            self._terms.relative_hazards.multipliers,
        )
        return -hazards_before_entry.sum_by_row(self._terms.increments[:, None])[:, 0]

    def compute_schoenfeld_residuals(self) -> pd.DataFrame:
        """Return each event's covariates minus their risk-set means, sorted by stratum and time."""
        likelihood = self._likelihood
        residuals = likelihood.compute_schoenfeld_residuals(self._terms, likelihood.covariates)
        order = np.argsort(likelihood.event_set_indices, kind="stable")
        return tabulate_event_residuals(
            self.dataset,
            likelihood.event_rows[order],
            residuals[order],
            likelihood.basis.coefficient_names,
        )

    def compute_test_scores(self, x: np.ndarray, trend: bool) -> tuple[ScoreContributions, int]:
        likelihood = self._likelihood
        row_values, function_values, function_indices = likelihood.covariates
        ranks = compute_centred_ranks(likelihood.risk_sets.event_times, likelihood.event_totals)
        added_function_index = function_values.shape[1] if trend else 0
        covariates = TimeProducts(
            np.column_stack([row_values, x.T]),
            np.column_stack([function_values, ranks]),
            np.append(function_indices, np.full(len(x), added_function_index)),
        )
        risk_set_terms = likelihood.compute_terms(self._coefficients, covariates)
        scores = ScoreContributions(
            likelihood.compute_row_scores(risk_set_terms, covariates),
            likelihood.compute_information(risk_set_terms, covariates),
        )
        return scores, len(function_indices)

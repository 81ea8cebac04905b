"""Residuals and score tests for a Fine-Gray fit."""

from typing import ClassVar

import numpy as np
import pandas as pd

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.diagnostics.base import ModelDiagnostics, RowDiagnostics
from atrisk.diagnostics.event_residuals import sort_event_rows, tabulate_event_residuals
from atrisk.diagnostics.scores import ScoreContributions, compute_centred_ranks
from atrisk.errors import ModelError
from atrisk.inference.fitted_model import FittedModel
from atrisk.models.fine_gray.pseudo_likelihood import PseudoLikelihood
from atrisk.optimize.problem import OptimizationProblem

_CAUSE_SPECIFIC_HINT = 'Use the fit with model="cause_specific".'


class FineGrayDiagnostics(ModelDiagnostics):
    """The diagnostics of a fit that maximises the pseudo-likelihood `likelihood`."""

    refits_rounded_times: ClassVar[bool] = False
    rounding_hint: ClassVar[str] = ", in a parametric fit of one cause"
    time_varying_hint: ClassVar[str] = "the Aalen-Johansen curves of curve()"

    def __init__(self, likelihood: PseudoLikelihood, fit: FittedModel) -> None:
        super().__init__(fit)
        self._likelihood = likelihood

    @property
    def has_schoenfeld_residuals(self) -> bool:
        return True

    def compute_censoring_scores(self) -> ScoreContributions:
        likelihood = self._likelihood
        censoring_weights = likelihood.risk_sets.censoring_weights
        row_scores = censoring_weights.compute_covariate_scores(likelihood.design_matrix)
        # A term that is constant within the censoring groups has scores of 0, up to rounding.
        row_scores = row_scores[np.abs(row_scores / likelihood.row_weights).max(1) > 1e-8]
        unit_scores = SamplingUnits.from_dataset(self.fit.get_dataset()).sum_by_unit(row_scores)
        return ScoreContributions(row_scores, unit_scores @ unit_scores.T)

    def _build_rows(self) -> RowDiagnostics:
        return _FineGrayRows(self._likelihood, self.fit)

    def compute_unit_scores(self, problem: OptimizationProblem) -> tuple[np.ndarray, np.ndarray]:
        likelihood = self._likelihood
        risk_totals = likelihood.compute_risk_totals(self.fit.get_training_state().solution.x)
        scores = likelihood.compute_row_scores(risk_totals, likelihood.design_matrix)
        return scores, np.arange(self.fit.n)


class _FineGrayRows(RowDiagnostics):
    """Row-level diagnostics from the weighted risk sets at the fitted coefficients."""

    def __init__(self, likelihood: PseudoLikelihood, fit: FittedModel) -> None:
        self.dataset = fit.get_dataset()
        self._likelihood = likelihood
        self._totals = likelihood.compute_risk_totals(fit.get_training_state().solution.x)

    def compute_martingale_residuals(self) -> np.ndarray:
        expected_events = self._likelihood.compute_expected_events(self._totals)
        return self.dataset.has_event - expected_events / self.dataset.row_weights

    def compute_cox_snell_residuals(self) -> np.ndarray:
        raise _build_residual_error()

    def compute_cumhaz_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        raise _build_residual_error()

    def compute_log_selection_probabilities(self) -> np.ndarray:
        raise ModelError(f"Selection depends on every cause. {_CAUSE_SPECIFIC_HINT}")

    def compute_schoenfeld_residuals(self) -> pd.DataFrame:
        stop_indices = self._likelihood.risk_sets.observed.stop_indices
        covariates = self.dataset.covariates.matrices[MAIN_MATRIX_NAME]
        centred_covariates = (covariates - covariates.mean()).to_numpy().T
        event_rows = sort_event_rows(self.dataset, stop_indices)
        means = self._likelihood.compute_means(self._totals, centred_covariates)
        residuals = centred_covariates[:, event_rows] - means[:, stop_indices[event_rows] - 1]
        return tabulate_event_residuals(self.dataset, event_rows, residuals.T, covariates.columns)

    def compute_test_scores(self, x: np.ndarray, trend: bool) -> tuple[ScoreContributions, int]:
        """Return the scores for adding `x` times the rank of the event time, if `trend` is true.

        The variance is a sandwich estimate, since the pseudo-likelihood's curvature is not one.
        """
        if not trend:
            raise ModelError(
                f"The censoring weights assume that entry is independent. {_CAUSE_SPECIFIC_HINT}"
            )
        likelihood = self._likelihood
        risk_totals = self._totals
        fitted_covariates = likelihood.design_matrix
        time_weights = compute_centred_ranks(
            likelihood.risk_sets.event_times, likelihood.event_totals
        )
        fitted_scores = likelihood.compute_row_scores(risk_totals, fitted_covariates)
        added_scores = likelihood.compute_row_scores(risk_totals, x, time_weights)
        row_scores = np.vstack([fitted_scores, added_scores])

        covariates = np.vstack([fitted_covariates, x])
        means = likelihood.compute_means(risk_totals, covariates)
        is_added = 1 * (np.arange(len(covariates)) >= len(fitted_covariates))
        time_weight_powers = is_added[:, None] + is_added
        curvature = np.zeros(time_weight_powers.shape)
        for power in range(3):
            expected_events = likelihood.compute_expected_events(risk_totals, time_weights**power)
            second_moments = (covariates * expected_events) @ covariates.T
            mean_products = (means * likelihood.event_totals * time_weights**power) @ means.T
            curvature += (time_weight_powers == power) * (second_moments - mean_products)
        unit_scores = SamplingUnits.from_dataset(self.dataset).sum_by_unit(row_scores)
        scores = ScoreContributions(row_scores, unit_scores @ unit_scores.T, curvature)
        return scores, len(fitted_covariates)


def _build_residual_error() -> ModelError:
    return ModelError(
        'A Fine-Gray model has only "martingale", "score", "dfbeta", "dfbetas", "schoenfeld" and '
        '"scaled-schoenfeld" residuals.'
    )

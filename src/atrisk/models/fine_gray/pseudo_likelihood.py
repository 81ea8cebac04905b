"""The weighted partial likelihood of the Fine-Gray model, and each row's influence on it."""

from typing import NamedTuple

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.models.fine_gray.risk_sets import SubdistributionRiskSets
from atrisk.optimize.newton import Derivatives


class RiskTotals(NamedTuple):
    """The relative hazards at one value of the coefficients, and their sums over risk sets."""

    log_risks: np.ndarray  # by row: the linear predictor minus `log_shift`
    log_shift: int
    row_risks: np.ndarray  # by row: its weight times `exp(log_risks)`
    set_risks: np.ndarray  # by risk set
    hazard_increments: np.ndarray  # by risk set
    split_count: int  # the number of splits that limit rounding error in sums over risk sets


class PseudoLikelihood:
    """The log pseudo-likelihood as a function of the coefficients, with Breslow's rule for ties.

    Attributes:
        design_matrix: The covariates, of shape (coefficients, rows).
        event_totals: The weighted number of events at each risk set.
    """

    def __init__(
        self,
        dataset: SurvivalDataset,
        design_matrix: np.ndarray,
        risk_sets: SubdistributionRiskSets,
        includes_weight_error: bool,
    ) -> None:
        """Store the `design_matrix` and `risk_sets` of `dataset`.

        If `includes_weight_error`, influences allow for the estimation of the censoring weights.
        """
        self.design_matrix = design_matrix
        self.risk_sets = risk_sets
        self.row_weights = dataset.row_weights
        self.observed_events = self.row_weights * risk_sets.is_event
        self.event_totals = risk_sets.observed.sum_by_last_risk_set(
            self.row_weights, risk_sets.is_event
        )
        self._offset = 0 if dataset.covariates.offset is None else dataset.covariates.offset
        self._includes_weight_error = includes_weight_error

    def __call__(self, coefficients: np.ndarray) -> Derivatives:
        """Return the log pseudo-likelihood at `coefficients`, with its gradient and Hessian."""
        risk_totals = self.compute_risk_totals(coefficients)
        means = self.compute_means(risk_totals, self.design_matrix)
        expected_events = self.compute_expected_events(risk_totals)
        loglik = self.observed_events @ risk_totals.log_risks
        loglik -= self.event_totals @ np.log(risk_totals.set_risks)
        gradient = self.design_matrix @ (self.observed_events - expected_events)
        hessian = (means * self.event_totals) @ means.T
        hessian -= (self.design_matrix * expected_events) @ self.design_matrix.T
        return Derivatives(float(loglik), gradient, hessian)

    def compute_risk_totals(self, coefficients: np.ndarray) -> RiskTotals:
        """Return the relative hazards at `coefficients`, with their sums over the risk sets."""
        linear_predictor = coefficients @ self.design_matrix + self._offset
        log_shift = int(np.nan_to_num(linear_predictor.max()))
        log_risks = linear_predictor - log_shift
        row_risks = self.row_weights * np.exp(log_risks)
        _, split_count = self.risk_sets.observed.sum_positive_by_risk_set(row_risks)
        set_risks = self.risk_sets.sum_by_risk_set(row_risks, split_count)
        increments = self.event_totals / set_risks
        return RiskTotals(log_risks, log_shift, row_risks, set_risks, increments, split_count)

    def compute_means(self, risk_totals: RiskTotals, covariates: np.ndarray) -> np.ndarray:
        """Return the means of `covariates`, weighted by the relative hazards in `risk_totals`.

        The shape changes from (covariates, rows) to (covariates, risk sets).
        """
        means = np.empty((len(covariates), len(self.risk_sets)))
        for index, covariate in enumerate(covariates):
            weighted_values = risk_totals.row_risks * covariate
            means[index] = self.risk_sets.sum_by_risk_set(weighted_values, risk_totals.split_count)
        return means / risk_totals.set_risks

    def compute_expected_events(
        self, risk_totals: RiskTotals, time_weights: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Return each row's weighted cumulative hazard at `risk_totals`, over all of its risk sets.

        Each hazard increment is multiplied by its entry of `time_weights`.
        """
        increments = risk_totals.hazard_increments * time_weights
        return risk_totals.row_risks * self.risk_sets.sum_by_row(
            increments, risk_totals.split_count
        )

    def compute_row_scores(
        self,
        risk_totals: RiskTotals,
        covariates: np.ndarray,
        time_weights: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        """Return each row's influence on the scores at `risk_totals`, of shape (covariates, rows).

        The scores are for `covariates`, multiplied by `time_weights` at each risk set.
        """
        increments = risk_totals.hazard_increments * time_weights
        observed_events = self.row_weights * self.risk_sets.select_at_event(
            np.broadcast_to(time_weights, len(increments))
        )
        residuals = observed_events - self.compute_expected_events(risk_totals, time_weights)
        scores = np.empty(covariates.shape)
        for index, means in enumerate(self.compute_means(risk_totals, covariates)):
            scores[index] = covariates[index] * residuals
            scores[index] -= observed_events * self.risk_sets.select_at_event(means)
            scores[index] += self.compute_expected_events(risk_totals, time_weights * means)
            if self._includes_weight_error:
                weighted_covariate = risk_totals.row_risks * covariates[index]
                scores[index] += self.risk_sets.compute_weight_influence(
                    [(weighted_covariate, -increments), (risk_totals.row_risks, increments * means)]
                )
        return scores

    def compute_hazard_influence(
        self, risk_totals: RiskTotals, multipliers: np.ndarray
    ) -> np.ndarray:
        """Return each row's influence on `multipliers @ totals.hazard_increments`.

        The coefficients are held fixed.
        """
        event_derivatives = multipliers / risk_totals.set_risks
        influence = self.row_weights * self.risk_sets.select_at_event(event_derivatives)
        influence -= self.compute_expected_events(risk_totals, event_derivatives)
        if self._includes_weight_error:
            influence -= self.risk_sets.compute_weight_influence(
                [(risk_totals.row_risks, event_derivatives * risk_totals.hazard_increments)]
            )
        return influence

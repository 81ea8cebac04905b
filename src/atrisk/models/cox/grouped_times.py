"""The Cox model for event times that are grouped by rounding (Prentice and Gloeckler 1978).

A row at risk at an event time has the event with probability 1 - exp(-risk * increment). That is
exact under proportional hazards, whereas the error of Efron's or Breslow's method varies with the
proportion of ties, and so resembles a time-varying effect.
"""

from typing import NamedTuple

import numpy as np

from atrisk.diagnostics.scores import ScoreContributions
from atrisk.errors import ModelError
from atrisk.inference.fitted_model import FittedModel
from atrisk.models.cox.row_diagnostics import CoxRowDiagnostics
from atrisk.optimize.newton import Derivatives, OptimizationError, find_maximum

_MAX_NEWTON_ITERATIONS = 100


class _ProfileLikelihoodTerms(NamedTuple):
    """The grouped-time log-likelihood at fixed coefficients, and the inputs of its derivatives.

    The baseline hazard increments are those that maximise it.
    """

    loglik: float
    row_risks: np.ndarray  # weighted
    increments: np.ndarray  # of the baseline hazard, by event time
    event_scores: np.ndarray  # by event: the weighted derivative in its log hazard
    event_information: np.ndarray  # by event: minus the weighted second derivative
    split_count: int  # the number of splits that limit rounding error in risk-set sums


class GroupedTimeDiagnostics(CoxRowDiagnostics):
    """Row-level Cox diagnostics whose score tests treat rounded event times as intervals.

    Attributes:
        coefficients: The log hazard ratios that maximise the likelihood of those intervals.
    """

    def __init__(self, fit: FittedModel) -> None:
        super().__init__(fit)
        likelihood = self._likelihood
        risk_sets = likelihood.risk_sets
        all_ones_weights = np.ones(len(self.dataset))
        event_counts = risk_sets.sum_by_last_risk_set(all_ones_weights, likelihood.is_event)
        # An event time without survivors carries no information on the coefficients.
        self._has_survivors = risk_sets.sum_by_risk_set(all_ones_weights) > event_counts
        self._event_rows = np.flatnonzero(likelihood.is_event)
        self._event_risk_set_indices = risk_sets.stop_indices[self._event_rows] - 1
        training_state = fit.get_training_state()
        try:
            solution = find_maximum(
                self._compute_derivatives,
                training_state.solution.x,
                objective_scale=likelihood.weights.mean(),
                allows_flat_directions=fit.predictor.eventless_groups is not None,
            )
        except OptimizationError:
            raise ModelError(
                "With the rounded times treated as intervals, a coefficient has no finite estimate."
            ) from None
        self.coefficients = training_state.jacobian @ solution.x
        self._fitted_profile_terms = self._compute_profile_terms(solution.x)

    def compute_test_scores(self, x: np.ndarray, trend: bool) -> tuple[ScoreContributions, int]:
        design_matrix = self._likelihood.design_matrix
        scores = self._compute_efficient_scores(
            self._fitted_profile_terms,
            np.vstack([design_matrix, x]),
            self._compute_time_weights(trend),
        )
        return scores, len(design_matrix)

    def _sum_over_events(self, event_values: np.ndarray) -> np.ndarray:
        """Return by event time the sum of `event_values`, which has an entry per event."""
        return np.bincount(self._event_risk_set_indices, event_values, len(self._has_survivors))

    def _sum_over_survivors(self, row_values: np.ndarray, split_count: int) -> np.ndarray:
        """Return by event time the sum of `row_values` over the at-risk rows that survive it.

        A larger `split_count` reduces rounding error.
        """
        risk_set_totals = self._likelihood.risk_sets.sum_by_risk_set(row_values, split_count)
        return risk_set_totals - self._sum_over_events(row_values[self._event_rows])

    def _compute_profile_terms(self, coefficients: np.ndarray) -> _ProfileLikelihoodTerms:
        """Return the profile log-likelihood at `coefficients`, with the inputs of its derivatives.

        It is maximised over the baseline hazard increments. `coefficients` are on the whitened
        scale.
        """
        likelihood = self._likelihood
        linear_predictor = likelihood.compute_linear_predictor(coefficients)
        relative_risks = np.exp(linear_predictor - linear_predictor.max())
        row_risks = likelihood.weights * relative_risks
        total_risks, split_count = likelihood.risk_sets.sum_positive_by_risk_set(row_risks)
        survivor_risks = self._sum_over_survivors(row_risks, split_count)
        survivor_risks = np.where(self._has_survivors, survivor_risks, 1.0)
        weights = likelihood.weights[self._event_rows]
        # Each increment solves sum(scores) = increment * survivor_risk. The difference is convex
        # and decreasing, so Newton's method converges from Breslow's increment, which is smaller.
        increments = likelihood.event_totals / total_risks
        for _ in range(_MAX_NEWTON_ITERATIONS):
            hazard = relative_risks[self._event_rows] * increments[self._event_risk_set_indices]
            scores = hazard * np.exp(-hazard) / -np.expm1(-hazard)
            information = weights * scores * (scores + hazard - 1)
            survivor_hazards = increments * survivor_risks
            risk_set_scores = self._sum_over_events(weights * scores) - survivor_hazards
            relative_newton_steps = risk_set_scores * self._has_survivors
            relative_newton_steps /= self._sum_over_events(information) + survivor_hazards
            if not np.abs(relative_newton_steps).max() > 1e-10:
                break
            increments = increments * (1 + relative_newton_steps)
        is_informative_event = self._has_survivors[self._event_risk_set_indices]
        event_loglik = (is_informative_event * weights) @ np.log(-np.expm1(-hazard))
        return _ProfileLikelihoodTerms(
            loglik=event_loglik - self._has_survivors @ survivor_hazards,
            row_risks=row_risks,
            increments=increments * self._has_survivors,
            event_scores=is_informative_event * weights * scores,
            event_information=is_informative_event * information,
            split_count=split_count,
        )

    def _compute_derivatives(self, coefficients: np.ndarray) -> Derivatives:
        """Return the profile log-likelihood at `coefficients`, with its gradient and Hessian."""
        profile_terms = self._compute_profile_terms(coefficients)
        scores = self._compute_efficient_scores(
            profile_terms, self._likelihood.design_matrix, np.ones(len(profile_terms.increments))
        )
        return Derivatives(profile_terms.loglik, scores.row_scores.sum(1), -scores.information)

    def _compute_efficient_scores(
        self,
        profile_terms: _ProfileLikelihoodTerms,
        covariates: np.ndarray,
        time_weights: np.ndarray,
    ) -> ScoreContributions:
        """Return the row scores and information of `covariates`, with the baseline profiled out.

        `profile_terms` holds the likelihood's derivatives at the current coefficients. `covariates`
        has shape (covariates, rows), and starts with those of the fitted model. The rest are
        multiplied by `time_weights`, which has an entry per event time.
        """
        event_rows = self._event_rows
        fitted_covariate_count = len(self._likelihood.design_matrix)

        def sum_by_row(risk_set_values: np.ndarray, event_weights: np.ndarray) -> np.ndarray:
            """Return by row a weighted sum of `risk_set_values` over its risk sets.

            The weight is the row's hazard at a time that it survives, and `event_weights` at its
            own event.
            """
            weighted_values = profile_terms.increments * risk_set_values
            row_sums = self._likelihood.risk_sets.sum_by_row(
                weighted_values, profile_terms.split_count
            )
            row_sums[event_rows] -= weighted_values[self._event_risk_set_indices]
            row_sums *= profile_terms.row_risks
            row_sums[event_rows] += event_weights * risk_set_values[self._event_risk_set_indices]
            return row_sums

        def sum_by_risk_set(row_values: np.ndarray) -> np.ndarray:
            """Sum `row_values` by risk set, weighted by the information in each log hazard."""
            survivor_sums = self._sum_over_survivors(
                profile_terms.row_risks * row_values, profile_terms.split_count
            )
            event_sums = self._sum_over_events(
                profile_terms.event_information * row_values[event_rows]
            )
            return profile_terms.increments * survivor_sums + event_sums

        def sum_covariate_deviations(
            covariate: np.ndarray,
            risk_set_means: np.ndarray,
            time_weight_power: int,
            event_weights: np.ndarray,
        ) -> np.ndarray:
            """Return by row the sum of `covariate - risk_set_means` over its risk sets.

            Each term is multiplied by `time_weights**time_weight_power`, and by the row's hazard
            or, at its own event, by `event_weights`.
            """
            total_weights = sum_by_row(time_weights**time_weight_power, event_weights)
            weighted_mean_sums = sum_by_row(
                risk_set_means * time_weights**time_weight_power, event_weights
            )
            return covariate * total_weights - weighted_mean_sums

        risk_set_information = sum_by_risk_set(np.ones(covariates.shape[1]))
        risk_set_information = np.where(self._has_survivors, risk_set_information, 1.0)
        row_scores = np.empty_like(covariates)
        information = np.empty((len(covariates), len(covariates)))
        for index, covariate in enumerate(covariates):
            time_weight_power = int(index >= fitted_covariate_count)
            risk_set_means = sum_by_risk_set(covariate) / risk_set_information
            row_scores[index] = -sum_covariate_deviations(
                covariate, risk_set_means, time_weight_power, -profile_terms.event_scores
            )
            information[index, :fitted_covariate_count] = covariates[
                :fitted_covariate_count
            ] @ sum_covariate_deviations(
                covariate, risk_set_means, time_weight_power, profile_terms.event_information
            )
            information[index, fitted_covariate_count:] = covariates[
                fitted_covariate_count:
            ] @ sum_covariate_deviations(
                covariate, risk_set_means, time_weight_power + 1, profile_terms.event_information
            )
        return ScoreContributions(row_scores, (information + information.T) / 2)

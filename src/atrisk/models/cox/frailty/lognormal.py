"""The marginal likelihood of a Cox model with a lognormal frailty and a nonparametric baseline.

The baseline has one hazard increment for each event. Under Efron's method, the rows with d tied
events are exposed to the k-th of their increments by 1 - k / d. The log-likelihood is concave in
the coefficients and the log increments, and at a variance of 0 its profile is the partial
likelihood.
"""

from collections.abc import Sequence

import numpy as np

from atrisk.models.cox.frailty.lognormal_moments import compute_posterior_moments
from atrisk.models.cox.frailty.objective import FrailtyObjective, ObjectiveEvaluation
from atrisk.models.cox.partial_likelihood import PartialLikelihood, enumerate_efron_terms


class LognormalObjective(FrailtyObjective):
    """The marginal log-likelihood of a Cox model with a lognormal frailty.

    Its nuisance parameters are the logarithms of the baseline hazard increments.
    """

    def __init__(
        self,
        likelihood: PartialLikelihood,
        cluster_codes: np.ndarray,
        factor_codes: Sequence[np.ndarray] = (),
    ) -> None:
        super().__init__(likelihood, cluster_codes, factor_codes)
        self._risk_sets = likelihood.risk_sets
        self._increment_risk_set_indices, efron_fractions = enumerate_efron_terms(
            likelihood.event_totals.astype(int)
        )
        is_efron_term = np.isin(self._increment_risk_set_indices, likelihood.tied_set_indices)
        self._removed_fractions = is_efron_term * efron_fractions
        self._tied_row_risk_set_indices = (
            self._risk_sets.stop_indices[likelihood.tied_row_indices] - 1
        )
        self._mean_offset = 0.0 if likelihood.offset is None else likelihood.offset.mean()

    def _sum_increments_by_row(self, increment_values: np.ndarray, split_count: int) -> np.ndarray:
        """Return by row the sum of `increment_values` over the events at which it is at risk.

        `increment_values` has an entry per event. A larger `split_count` reduces rounding error.
        """
        risk_set_sums = np.bincount(self._increment_risk_set_indices, increment_values)
        row_sums = self._risk_sets.sum_by_row(risk_set_sums, split_count)
        tie_corrections = np.bincount(
            self._increment_risk_set_indices, self._removed_fractions * increment_values
        )
        row_sums[self.likelihood.tied_row_indices] -= tie_corrections[
            self._tied_row_risk_set_indices
        ]
        return row_sums

    def _sum_rows_by_increment(self, row_values: np.ndarray, split_count: int) -> np.ndarray:
        """Return by baseline hazard increment the sum of `row_values` over the rows at risk.

        A larger `split_count` reduces rounding error.
        """
        tied_values = row_values[self.likelihood.tied_row_indices]
        tied_sums = np.bincount(self._tied_row_risk_set_indices, tied_values, len(self._risk_sets))
        risk_set_sums = self._risk_sets.sum_by_risk_set(row_values, split_count)[
            self._increment_risk_set_indices
        ]
        return risk_set_sums - self._removed_fractions * tied_sums[self._increment_risk_set_indices]

    def build_initial_values(self, coefficients: np.ndarray) -> np.ndarray:
        relative_risks = np.exp(self.compute_fixed_predictor(coefficients) - self._mean_offset)
        split_count = self._risk_sets.sum_positive_by_risk_set(relative_risks)[1]
        return np.append(
            coefficients, -np.log(self._sum_rows_by_increment(relative_risks, split_count))
        )

    def compute_row_cumhaz(self, parameters: np.ndarray) -> np.ndarray:
        """Return each row's cumulative hazard while at risk, at `parameters` and a frailty of 1."""
        coefficients, log_increments = np.split(parameters, [self.coefficient_count])
        relative_risks = np.exp(self.compute_fixed_predictor(coefficients) - self._mean_offset)
        return relative_risks * self._sum_increments_by_row(np.exp(log_increments), split_count=1)

    def evaluate_at(self, parameters: np.ndarray, theta: float) -> ObjectiveEvaluation:
        is_event = self.likelihood.is_event
        design = self.design
        coefficients, log_increments = np.split(parameters, [self.coefficient_count])
        log_risks = self.compute_fixed_predictor(coefficients) - self._mean_offset
        relative_risks = np.exp(log_risks)
        increments = np.exp(log_increments)
        split_count = self._risk_sets.sum_positive_by_risk_set(relative_risks)[1]
        if self._risk_sets.start_indices is not None:
            # With entry or strata, sums are differences of cumulative sums, and the frailties
            # widen their range beyond that of `relative_risks`.
            split_count += 1
        cumhaz = relative_risks * self._sum_increments_by_row(increments, split_count)
        posterior_moments = compute_posterior_moments(
            self.event_counts, self.sum_by_cluster(cumhaz), theta
        )
        frailties = posterior_moments.mean[self.cluster_codes]
        expected_events_by_row = frailties * cumhaz
        expected_events_by_increment = increments * self._sum_rows_by_increment(
            frailties * relative_risks, split_count
        )

        def multiply_by_information(vector: np.ndarray) -> np.ndarray:
            coefficient_change, log_increment_change = np.split(vector, [self.coefficient_count])
            log_risk_change = design.multiply(coefficient_change)
            increment_change = increments * log_increment_change
            cumhaz_change = relative_risks * self._sum_increments_by_row(
                increment_change, split_count
            )
            cumhaz_change += cumhaz * log_risk_change
            posterior_mean_change = -(
                posterior_moments.variance * self.sum_by_cluster(cumhaz_change)
            )
            frailty_change = posterior_mean_change[self.cluster_codes]
            risk_change = relative_risks * (frailties * log_risk_change + frailty_change)
            return np.append(
                design.multiply_transposed(frailties * cumhaz_change + frailty_change * cumhaz),
                expected_events_by_increment * log_increment_change
                + increments * self._sum_rows_by_increment(risk_change, split_count),
            )

        coefficient_gradient = design.multiply_transposed(is_event - expected_events_by_row)
        return ObjectiveEvaluation(
            parameters=parameters,
            theta=theta,
            value=log_increments.sum()
            + is_event @ log_risks
            + posterior_moments.log_integral.sum(),
            gradient=np.append(coefficient_gradient, 1 - expected_events_by_increment),
            multiply_information=multiply_by_information,
            preconditioner=np.append(
                design.sum_squares(expected_events_by_row), expected_events_by_increment
            ),
            log_frailties=np.log(posterior_moments.mean),
        )

    def compute_loglik(self, maximum: ObjectiveEvaluation) -> float:
        return maximum.value + self.event_counts.sum()

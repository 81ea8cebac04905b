"""Firth's penalised partial likelihood (Firth 1993; Heinze and Schemper 2001)."""

import numpy as np

from atrisk.errors import ModelError
from atrisk.models.cox.partial_likelihood import (
    PartialLikelihood,
    RiskSetSums,
    enumerate_efron_terms,
)
from atrisk.optimize.newton import Derivatives

MAX_FIRTH_COEFFICIENTS = 200  # the summary maximises the likelihood about 10 times for each
_MAX_TERM_ELEMENTS = 20_000_000  # events times coefficients


class FirthLikelihood:
    """The log partial likelihood plus half the log determinant of its information.

    Each term of the partial likelihood is a distribution over the rows of a risk set. An event
    time has one term, or under Efron's method one for each tied event. The information is the sum
    of the covariates' covariance matrices under those distributions.

    Attributes:
        likelihood: The partial likelihood without the penalty.
    """

    def __init__(self, likelihood: PartialLikelihood) -> None:
        self.likelihood = likelihood
        term_counts = np.ones(len(likelihood.risk_sets), int)
        term_counts[likelihood.tied_set_indices] = likelihood.tie_group_sizes
        coefficient_count = len(likelihood.design_matrix)
        max_coefficient_count = min(MAX_FIRTH_COEFFICIENTS, _MAX_TERM_ELEMENTS // term_counts.sum())
        if coefficient_count > max_coefficient_count:
            raise ModelError(
                f"With {term_counts.sum():,} events, firth=True takes up to "
                f"{max_coefficient_count} coefficients, and the terms have {coefficient_count}. "
                "Put a factor with many levels in strata(), or leave out firth."
            )
        self._term_set_indices, self._removed_fractions = enumerate_efron_terms(term_counts)
        self._term_weights = (likelihood.event_totals / term_counts)[self._term_set_indices]
        self._tied_row_set_indices = likelihood.tied_set_indices[likelihood.tied_row_groups]

    def __call__(self, coefficients: np.ndarray) -> Derivatives:
        """Return the penalised log-likelihood and its gradient at `coefficients`.

        The Hessian is approximate: that of the partial likelihood with each term's weight
        increased by its leverage. The information alone makes Newton's method oscillate when there
        are very few events.
        """
        likelihood = self.likelihood
        design_matrix = likelihood.design_matrix
        term_weights = self._term_weights
        linear_predictor = likelihood.compute_linear_predictor(coefficients)
        risk_sums = likelihood.compute_risk_set_sums(linear_predictor)
        denominators = self._sum_by_term(risk_sums, risk_sums.row_risks)

        def average_by_term(row_values: np.ndarray) -> np.ndarray:
            return self._sum_by_term(risk_sums, risk_sums.row_risks * row_values) / denominators

        def distribute_to_rows(term_values: np.ndarray) -> np.ndarray:
            return self._distribute_to_rows(risk_sums, term_weights * term_values / denominators)

        means = np.reshape(list(map(average_by_term, design_matrix)), (-1, len(term_weights)))
        expected_events = likelihood.compute_expected_events(risk_sums)
        information = (design_matrix * expected_events) @ design_matrix.T
        information -= (means * term_weights) @ means.T
        try:
            cholesky_factor = np.linalg.cholesky(information)
        except np.linalg.LinAlgError:  # the line search rejects this point
            return Derivatives(-np.inf, np.zeros_like(coefficients), -information)

        # In coordinates with unit information, the penalty's gradient is half the sum over terms
        # of the covariance between the covariates and their squared distance from the mean.
        inverse_factor = np.linalg.inv(cholesky_factor)
        standardised_rows = inverse_factor @ design_matrix
        standardised_means = inverse_factor @ means
        squared_row_norms = np.square(standardised_rows).sum(0)
        squared_mean_norms = np.square(standardised_means).sum(0)
        leverages = average_by_term(squared_row_norms) - squared_mean_norms
        row_derivatives = squared_row_norms * expected_events
        row_derivatives += distribute_to_rows(squared_mean_norms - leverages)
        for row_values, term_means in zip(standardised_rows, standardised_means, strict=True):
            row_derivatives -= 2 * row_values * distribute_to_rows(term_means)

        observed_events = likelihood.weights * likelihood.is_event
        loglik = observed_events @ linear_predictor - term_weights @ (
            np.log(denominators) + risk_sums.log_shift
        )
        penalty = np.log(cholesky_factor.diagonal()).sum()
        gradient = design_matrix @ (observed_events - expected_events + row_derivatives / 2)
        penalty_information = (design_matrix * distribute_to_rows(leverages)) @ design_matrix.T
        penalty_information -= (means * (term_weights * leverages)) @ means.T
        return Derivatives(float(loglik + penalty), gradient, -information - penalty_information)

    def compute_row_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the unpenalised score residuals at `coefficients`, shaped (coefficients, rows)."""
        return self.likelihood.compute_row_scores(coefficients)

    def _sum_by_term(self, risk_sums: RiskSetSums, row_values: np.ndarray) -> np.ndarray:
        """Return by term the sum of `row_values` over its risk set, with Efron's correction."""
        likelihood = self.likelihood
        set_totals = likelihood.risk_sets.sum_by_risk_set(row_values, risk_sums.split_count)
        tied_values = row_values[likelihood.tied_row_indices]
        tied_totals = np.bincount(self._tied_row_set_indices, tied_values, len(set_totals))
        set_indices = self._term_set_indices
        return set_totals[set_indices] - self._removed_fractions * tied_totals[set_indices]

    def _distribute_to_rows(self, risk_sums: RiskSetSums, term_values: np.ndarray) -> np.ndarray:
        """Return each row's risk in `risk_sums` times the sum of `term_values` over its terms."""
        increments = np.bincount(self._term_set_indices, term_values)
        corrections = np.bincount(self._term_set_indices, term_values * self._removed_fractions)
        tie_corrections = corrections[self.likelihood.tied_set_indices]
        return self.likelihood.integrate_increments(risk_sums, increments, tie_corrections)

"""The log-rank test, with its hypergeometric variance or as a robust score test.

The robust variance is the sum of squares of the units' efficient scores, with the small-sample
corrections in `logrank_corrections`.
"""

from typing import NamedTuple

import numpy as np

from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.errors import DataError
from atrisk.nonparametric.influence import RobustVariance
from atrisk.nonparametric.logrank_corrections import (
    compute_deficit_covariance,
    compute_inflation_factors,
)
from atrisk.nonparametric.logrank_weights import FlemingHarrington
from atrisk.nonparametric.risk_sets import RiskSets
from atrisk.nonparametric.weighted_records import WeightedRecords


class LogrankScores(NamedTuple):
    """The score for each group's log hazard ratio at 0, and the covariance of those scores."""

    scores: np.ndarray
    covariance: np.ndarray

    def combine(self, multipliers: np.ndarray) -> LogrankScores:
        """Return the single score `multipliers @ scores`, with its variance."""
        contrast = (multipliers - multipliers.mean())[None]
        return LogrankScores(contrast @ self.scores, contrast @ self.covariance @ contrast.T)

    def to_test(self, name: str) -> HypothesisTest:
        """Return the chi-squared test called `name`, with df equal to the covariance's rank."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.covariance)
        is_positive_eigenvalue = eigenvalues > 1e-9 * max(eigenvalues[-1], 1e-3)
        if not is_positive_eigenvalue.any():
            raise DataError(
                "The log-rank test is undefined, because no event occurs while two groups are at "
                "risk."
            )
        rotated_scores: np.ndarray = self.scores @ eigenvectors[:, is_positive_eigenvalue]
        squared_scores = np.square(rotated_scores)
        statistic = squared_scores @ (1 / eigenvalues[is_positive_eigenvalue])
        return HypothesisTest.from_chi_squared(name, statistic, len(squared_scores))


def compute_logrank_scores(
    rows: WeightedRecords,
    group_indices: np.ndarray,
    stratum_indices: np.ndarray,
    weighting: FlemingHarrington,
) -> LogrankScores:
    """Return each group's observed minus expected events, summed over strata, with covariance.

    `group_indices` and `stratum_indices` have a value for each of the right-censored `rows`.
    `weighting` gives the weights of the event times.
    """
    records = rows.records
    weights = rows.weights
    units = rows.units
    group_count = int(group_indices.max()) + 1
    risk_sets = RiskSets(records.lower, records.is_exact, records.entry, stratum_indices)
    event_weights = risk_sets.sum_by_last_risk_set(weights, records.is_exact)
    at_risk_weights = risk_sets.sum_by_risk_set(weights, split_count=int(units is not None))
    event_rates = event_weights / at_risk_weights
    time_weights = weighting.compute_weights(rows, stratum_indices, risk_sets)

    def integrate_martingales(risk_set_values: np.ndarray) -> np.ndarray:
        """Return by row the integral of `risk_set_values` with respect to its martingale."""
        event_jumps = records.is_exact * np.append(0, risk_set_values)[risk_sets.stop_indices]
        return event_jumps - risk_sets.sum_by_row(risk_set_values * event_rates)

    martingale_residuals = integrate_martingales(time_weights)
    scores = np.bincount(group_indices, weights * martingale_residuals, group_count)

    def allocate_to_groups(risk_set_values: np.ndarray) -> np.ndarray:
        """Return by group its share of `risk_set_values`, summed over the event times.

        Each event time's value is divided among the groups in proportion to their weights at risk.
        """
        row_values = weights * risk_sets.sum_by_row(risk_set_values / at_risk_weights)
        return np.bincount(group_indices, row_values, group_count)

    if units is None:
        hypergeometric_denominators = np.where(
            at_risk_weights > 1 + 1e-9, at_risk_weights - 1, np.inf
        )
        hypergeometric_variance_factors = time_weights**2 * (
            event_weights * (at_risk_weights - event_weights) / hypergeometric_denominators
        )
        group_cross_products = []
        for group_index in range(group_count):
            group_at_risk_proportions = (
                risk_sets.sum_by_risk_set(weights * (group_indices == group_index))
                / at_risk_weights
            )
            group_cross_products.append(
                allocate_to_groups(group_at_risk_proportions * hypergeometric_variance_factors)
            )
        return LogrankScores(
            scores, np.diag(np.sum(group_cross_products, axis=0)) - group_cross_products
        )

    # A column of the covariance is the derivative of the scores when each unit's weight changes by
    # its influence on one score. That needs no matrix of units by groups.
    leverages = RobustVariance(risk_sets, units).compute_leverages(weights, event_rates)
    variance_inflation_factors = compute_inflation_factors(leverages)
    covariance = np.empty((group_count, group_count))
    for group_index in range(group_count):
        is_in_group = group_indices == group_index
        group_at_risk_proportions = (
            risk_sets.sum_by_risk_set(weights * is_in_group, split_count=1) / at_risk_weights
        )
        score_centring_terms = integrate_martingales(time_weights * group_at_risk_proportions)
        influences = units.compute_influences(
            is_in_group * martingale_residuals - score_centring_terms
        )
        row_weight_changes = (
            units.derivative_factors * (variance_inflation_factors * influences)[units.codes]
        )
        event_weight_changes = risk_sets.sum_by_last_risk_set(row_weight_changes, records.is_exact)
        excess_events = event_weight_changes - event_rates * risk_sets.sum_by_risk_set(
            row_weight_changes, split_count=1
        )
        direct_score_changes = np.bincount(
            group_indices, row_weight_changes * martingale_residuals, group_count
        )
        covariance[group_index] = direct_score_changes - allocate_to_groups(
            time_weights * excess_events
        )
    unweighted_residuals = integrate_martingales(np.ones(len(risk_sets)))
    deficit_covariance = compute_deficit_covariance(
        rows, units, group_indices, unweighted_residuals
    )
    mean_squared_weight = event_weights @ time_weights**2 / (event_weights.sum() or 1)
    return LogrankScores(scores, covariance + mean_squared_weight * deficit_covariance)

"""The influence of each row, through an estimated baseline hazard, on statistics that use it."""

import numpy as np

from atrisk.nonparametric.risk_sets import RiskSets


def compute_baseline_hazard_influence(
    risk_sets: RiskSets,
    event_mask: np.ndarray,
    weights: np.ndarray,
    risk_scores: np.ndarray,
    cumhaz_derivatives: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute each row's influence on statistics through the Breslow baseline hazard.

    A hazard increment is its weighted event count divided by the total risk score of its risk set.
    A row's influence on it is therefore the row's martingale increment divided by that total.

    Args:
        risk_sets: The risk sets of the rows.
        event_mask: Whether each row has an event.
        weights: The weight of each row.
        risk_scores: The relative hazard of each row, multiplied by its weight.
        cumhaz_derivatives: The derivatives of the statistics with respect to each row's baseline
            cumulative hazard, of shape (statistics, rows).

    Returns:
        The influences, of shape (statistics, rows), and the derivatives of the statistics with
        respect to the hazard increments, of shape (statistics, risk sets).
    """
    total_risk = risk_sets.sum_by_risk_set(risk_scores)
    event_counts = risk_sets.sum_by_last_risk_set(weights, event_mask)
    increment_derivatives = np.array(list(map(risk_sets.sum_by_risk_set, cumhaz_derivatives)))
    influences = []
    for derivatives in increment_derivatives:
        event_influence_terms = np.append(0, derivatives / total_risk)[risk_sets.stop_indices]
        at_risk_influence_terms = risk_sets.sum_by_row(derivatives * event_counts / total_risk**2)
        influences.append(
            weights * event_mask * event_influence_terms - risk_scores * at_risk_influence_terms
        )
    return np.array(influences), increment_derivatives

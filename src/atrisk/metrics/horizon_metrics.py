"""The metrics of the predicted risks of an event by one time."""

from collections.abc import Callable

import numpy as np

from atrisk.errors import DataError
from atrisk.metrics.estimates import Estimate
from atrisk.metrics.pair_sums import rank_scores, sum_signs_by_rank
from atrisk.metrics.product_limit import HorizonOutcomes

type HorizonMetric = Callable[[HorizonOutcomes, np.ndarray], Estimate]


def estimate_mean(outcomes: HorizonOutcomes, values: np.ndarray) -> Estimate:
    """Return the population mean of `values`, which are between 0 and 1 and known by row."""
    return Estimate(float(outcomes.masses @ values), outcomes.compute_influence(values))


def estimate_brier_score(outcomes: HorizonOutcomes, risks: np.ndarray) -> Estimate:
    """Return the mean squared difference between `outcomes` and `risks`."""
    return estimate_mean(outcomes, np.square(outcomes.is_case - risks))


def compute_null_brier_score(outcomes: HorizonOutcomes) -> float:
    """Return the Brier score of predicting the overall risk of `outcomes` for every row."""
    risk = float(outcomes.masses @ outcomes.is_case)
    return risk * (1 - risk)


def estimate_scaled_brier_score(outcomes: HorizonOutcomes, risks: np.ndarray) -> Estimate:
    """Return the proportion by which `risks` reduce the null Brier score of `outcomes`."""
    validate_both_outcomes(outcomes)
    errors = np.square(outcomes.is_case - risks)
    null_errors = np.square(outcomes.is_case - outcomes.masses @ outcomes.is_case)
    null_score = compute_null_brier_score(outcomes)
    ratio = float(outcomes.masses @ errors) / null_score
    gradient = (ratio * null_errors - errors) / null_score
    return Estimate(1 - ratio, outcomes.compute_influence(gradient), "identity")


def estimate_auc(outcomes: HorizonOutcomes, risks: np.ndarray) -> Estimate:
    """Return the probability that a case in `outcomes` has higher `risks` than a control."""
    validate_both_outcomes(outcomes)
    case_masses = outcomes.masses * outcomes.is_case
    control_masses = outcomes.masses - case_masses
    case_total, control_total = case_masses.sum(), control_masses.sum()
    ranks = rank_scores(risks)
    case_signs = sum_signs_by_rank(ranks, control_masses / control_total)
    control_signs = -sum_signs_by_rank(ranks, case_masses / case_total)
    mean_sign = float(case_masses @ case_signs / case_total)
    case_gradient = (case_signs - mean_sign) / case_total
    control_gradient = (control_signs - mean_sign) / control_total
    gradient = np.where(outcomes.is_case, case_gradient, control_gradient) / 2
    return Estimate((1 + mean_sign) / 2, outcomes.compute_influence(gradient))


def validate_both_outcomes(outcomes: HorizonOutcomes) -> None:
    """Raise DataError unless `outcomes` has both cases and controls."""
    if not outcomes.is_case.any():
        raise DataError(f"No row has the event by time {outcomes.time:g}. Choose a later time.")
    if not outcomes.masses[~outcomes.is_case].any():
        raise DataError(
            f"Every row has the event by time {outcomes.time:g}. Choose an earlier one."
        )

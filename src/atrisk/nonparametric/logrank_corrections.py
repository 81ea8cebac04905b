"""Small-sample corrections to the robust variance of the log-rank scores.

Both vanish in large samples: one is for units of high leverage, and one for groups with few events.
"""

import numpy as np

from atrisk.nonparametric.influence import IndependentUnits
from atrisk.nonparametric.weighted_records import WeightedRecords

_MAX_LEVERAGE = 0.75


def compute_inflation_factors(leverages: np.ndarray) -> np.ndarray:
    """Return the factors that undo the shrinkage of squared residuals with these `leverages`."""
    return 1 / (1 - leverages.clip(0, _MAX_LEVERAGE))


def compute_expected_events(rows: WeightedRecords, residuals: np.ndarray) -> np.ndarray:
    """Return the cumulative hazards of `rows`, from their martingale `residuals`."""
    return np.maximum((rows.records.upper < np.inf) - residuals, 0)


def compute_deficit_covariance(
    rows: WeightedRecords, units: IndependentUnits, group_indices: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return the score covariance to add for minority groups with fewer events than expected.

    An empirical variance comes mostly from events, so a small group that has none by chance gets
    a variance near 0 and an arbitrarily large statistic. This term limits the statistic to about
    the effective number of events expected, which is the ordinary log-rank statistic for no events.
    It is 0 for two equal groups, where one's deficit of variance is the other's excess.

    `group_indices` and the martingale `residuals` have a value for each of `rows`.
    """
    expected_events_by_row = rows.weights * compute_expected_events(rows, residuals)
    expected_events_by_group = np.bincount(group_indices, expected_events_by_row)
    group_count = len(expected_events_by_group)
    if not expected_events_by_group.any():
        return np.zeros((group_count, group_count))
    poisson_variances = np.bincount(
        group_indices, expected_events_by_row * rows.weights / rows.counts
    )
    overdispersion_ratio = (
        np.square(units.compute_influences(residuals)).sum() / poisson_variances.sum()
    )
    event_deficits = np.minimum(np.bincount(group_indices, rows.weights * residuals), 0)
    relative_event_deficits = event_deficits / np.where(
        expected_events_by_group > 0, expected_events_by_group, np.inf
    )
    expected_event_proportions = expected_events_by_group / expected_events_by_group.sum()
    minority_group_factors = np.maximum(1 - 2 * expected_event_proportions, 0)
    added_variances = (
        overdispersion_ratio
        * poisson_variances
        * relative_event_deficits**2
        * minority_group_factors
    )
    contrasts = np.eye(group_count) - expected_event_proportions
    return (contrasts.T * added_variances) @ contrasts

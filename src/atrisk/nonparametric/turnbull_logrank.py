"""The generalised log-rank test for interval-censored or right-truncated data."""

import numpy as np
from scipy import sparse

from atrisk.nonparametric.logrank import LogrankScores
from atrisk.nonparametric.logrank_corrections import (
    compute_deficit_covariance,
    compute_expected_events,
    compute_inflation_factors,
)
from atrisk.nonparametric.turnbull import Turnbull
from atrisk.nonparametric.weighted_records import WeightedRecords


def compute_turnbull_scores(
    rows: WeightedRecords, group_indices: np.ndarray, stratum_indices: np.ndarray
) -> LogrankScores:
    """Return Finkelstein's (1986) scores for a hazard ratio of 1 in each group, with covariance.

    `group_indices` and `stratum_indices` have a value for each of `rows`. Each stratum has a
    separate Turnbull curve.
    """
    group_count = int(group_indices.max()) + 1
    stratum_masks = [stratum_indices == index for index in range(stratum_indices.max() + 1)]
    curves = [Turnbull.from_rows(rows.select_rows(mask)) for mask in stratum_masks]
    scores_by_stratum = [
        curve.compute_group_scores(group_indices[mask], group_count)
        for curve, mask in zip(curves, stratum_masks, strict=True)
    ]
    scores = np.sum([stratum_scores.scores for stratum_scores in scores_by_stratum], axis=0)
    units = rows.units
    if units is None:
        return LogrankScores(
            scores,
            np.sum([stratum_scores.information for stratum_scores in scores_by_stratum], axis=0),
        )

    row_count = len(group_indices)
    row_order = np.concatenate([np.flatnonzero(mask) for mask in stratum_masks])
    stratum_gradients = [
        curve.compute_extended_gradients(group_indices[mask], group_count)
        for curve, mask in zip(curves, stratum_masks, strict=True)
    ]
    row_gradients = sparse.block_diag(stratum_gradients, format="csr")[np.argsort(row_order)]
    residuals = np.empty(row_count)
    residuals[row_order] = np.concatenate(
        [gradients[:, :group_count].sum(axis=1) for gradients in stratum_gradients]
    )

    expected_events = compute_expected_events(rows, residuals) * rows.weights
    expected_events_by_unit = np.bincount(units.codes, expected_events / units.copy_counts)
    leverages = expected_events_by_unit / max(expected_events.sum(), 1)
    inflated_derivative_factors = (
        units.derivative_factors * np.sqrt(compute_inflation_factors(leverages))[units.codes]
    )
    unit_membership_matrix = sparse.csr_array(
        (inflated_derivative_factors, (units.codes, np.arange(row_count)))
    )
    unit_gradients = unit_membership_matrix @ row_gradients

    # The units' efficient scores are `unit_gradients @ projection.T`.
    efficient_score_projection = np.hstack(
        [
            np.hstack([np.eye(group_count), -stratum_scores.nuisance_coefficients])
            for stratum_scores in scores_by_stratum
        ]
    )
    covariance = np.array(
        [
            efficient_score_projection @ (unit_gradients.T @ (unit_gradients @ projection_row))
            for projection_row in efficient_score_projection
        ]
    )
    covariance_correction = compute_deficit_covariance(rows, units, group_indices, residuals)
    return LogrankScores(scores, covariance + covariance_correction)

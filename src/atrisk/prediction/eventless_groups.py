"""Groups of rows without events, whose hazard the terms of a model can reduce to 0.

The likelihood then increases monotonically as some coefficients diverge. A predictor holds finite
coefficients at which the likelihood equals its supremum to rounding error, and this module replaces
the predictions that depend on their arbitrary size by their limits.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.numerics.sparse_columns import compute_sparse_moments, convert_to_sparse_matrix

_MAX_NULL_EIGENVALUE = 1e-10  # of the events' covariance matrix, with standardised terms
_INDICATOR_TOLERANCE = 1e-6


class EventlessGroups(NamedTuple):
    """The groups without events, such as factor levels, as linear functions of the terms.

    Attributes:
        indicator_coefficients: Of shape (groups, 1 + terms). Its product with a row's intercept and
            terms is 1 for the group that contains the row, and 0 for the other groups.
    """

    indicator_coefficients: np.ndarray

    def compute_indicators(self, covariates: Covariates) -> np.ndarray:
        """Return the group indicators of the rows of `covariates`, of shape (rows, groups)."""
        term_coefficients = self.indicator_coefficients[:, 1:]
        used_columns = np.flatnonzero(term_coefficients.any(0))
        term_values = covariates.matrices[MAIN_MATRIX_NAME].iloc[:, used_columns].to_numpy(float)
        indicators = term_values @ term_coefficients[:, used_columns].T
        indicators += self.indicator_coefficients[:, 0]
        return np.where(np.abs(indicators) < _INDICATOR_TOLERANCE, 0.0, indicators)

    def list_redundant_columns(self) -> np.ndarray:
        """Return indices of terms whose removal leaves a full-rank design outside the groups."""
        from scipy.linalg import qr  # slow to import

        pivots = qr(self.indicator_coefficients[:, 1:], mode="r", pivoting=True)[1]
        return np.sort(pivots[: len(self.indicator_coefficients)])

    def limit_linear_predictor(
        self, estimates: CurveEstimates, covariates: Covariates, scale: str, has_intercept: bool
    ) -> CurveEstimates:
        """Return the limit of `estimates`, the linear predictor of each row of `covariates`.

        `scale` is that of the coefficients. Unless `has_intercept`, the linear predictor is
        relative to a row whose terms are all 0.
        """
        indicators = self.compute_indicators(covariates)
        if not has_intercept:
            indicators = indicators - self.indicator_coefficients[:, 0]
            indicators[np.abs(indicators) < _INDICATOR_TOLERANCE] = 0.0
        limits = compute_divergent_limits(indicators * get_divergence_sign(scale))[:, None]
        masked_estimates = estimates.mask_with_nan(limits != 0)
        return masked_estimates._replace(value=estimates.value + limits)

    def limit_curves(
        self,
        estimates: CurveEstimates,
        request: PredictionRequest,
        covariates: Covariates,
        weights: np.ndarray | None,
    ) -> CurveEstimates:
        """Return the limit of `estimates`, the result of `Predictor.estimate_curves`.

        `request`, `covariates` and `weights` are the arguments of that call. A curve whose hazard
        is 0 has no standard error. One that extrapolates beyond the groups is NaN.
        """
        indicators = self.compute_indicators(covariates)
        is_undetermined = (indicators < 0).any(1, keepdims=True)
        has_zero_hazard = (indicators > 0).any(1, keepdims=True)
        if weights is not None:
            is_weighted = weights[:, None] > 0
            is_undetermined = (is_undetermined & is_weighted).any(keepdims=True)
            if request.target == "quantile":
                has_zero_hazard = request.points[None] >= weights @ ~has_zero_hazard - 1e-12
            else:
                has_zero_hazard = (has_zero_hazard | ~is_weighted).all(keepdims=True)
        limit_shift = {"quantile": np.inf, "mean": np.inf, "rmst": 0.0}.get(request.target, -np.inf)
        limit_values = estimates.value + np.where(has_zero_hazard, limit_shift, 0.0)
        limit_estimates = estimates.mask_with_nan(has_zero_hazard)._replace(value=limit_values)
        return limit_estimates.mask_with_nan(is_undetermined)


def get_divergence_sign(scale: str) -> int:
    """Return the sign of the change in a linear predictor on `scale` that reduces the hazard."""
    return 1 if scale == "aft" else -1


def compute_divergent_limits(rates: np.ndarray) -> np.ndarray:
    """Return the limit of `rates @ distances` as all distances tend to infinity independently.

    `rates` has shape (values, groups). Each limit is 0, inf, -inf, or NaN if it does not exist.
    """
    increases = (rates > 0).any(1)
    decreases = (rates < 0).any(1)
    return np.select([increases & decreases, increases, decreases], [np.nan, np.inf, -np.inf])


def find_eventless_groups(dataset: SurvivalDataset) -> EventlessGroups | None:
    """Return the groups of censored rows of `dataset` whose indicators the main terms span.

    Return None if there are none, or if some other combination of the terms is constant among the
    events, as the interaction of such a group with a continuous covariate is.
    """
    design_matrix: pd.DataFrame = dataset.covariates.matrices[MAIN_MATRIX_NAME]
    if dataset.is_partitioned or not design_matrix.shape[1]:
        return None
    matrix, centres = convert_to_sparse_matrix(design_matrix)
    row_count = len(dataset)
    variances = matrix.power(2).sum(0) / row_count - (matrix.sum(0) / row_count) ** 2
    if not (variances > 0).all():
        return None
    standard_deviations = np.sqrt(variances)
    _, event_means, event_covariance = compute_sparse_moments(matrix[dataset.has_event], centres)
    eigenvalues, eigenvectors = np.linalg.eigh(
        event_covariance / np.outer(standard_deviations, standard_deviations)
    )
    null_basis = eigenvectors[:, eigenvalues < _MAX_NULL_EIGENVALUE] / standard_deviations[:, None]
    group_count = null_basis.shape[1]
    if not group_count:
        return None

    # A generic combination of the null vectors is 0 for events, and has one value in each group.
    event_centres = event_means - centres
    generic_vector = null_basis @ np.random.default_rng(0).normal(size=group_count)
    projections = matrix @ generic_vector - event_centres @ generic_vector
    tolerance = 1e-9 * np.abs(projections).max()
    member_rows = np.flatnonzero(np.abs(projections) > 100 * tolerance)
    member_rows = member_rows[np.argsort(projections[member_rows])]
    is_new_group = np.diff(projections[member_rows], prepend=-np.inf) > tolerance
    representative_rows = member_rows[is_new_group]
    if len(representative_rows) != group_count or dataset.has_event[member_rows].any():
        return None
    group_coordinates = matrix[representative_rows] @ null_basis - event_centres @ null_basis
    if np.linalg.matrix_rank(group_coordinates) < group_count:
        return None
    term_coefficients = np.linalg.solve(group_coordinates.T, null_basis.T)
    term_changes = np.abs(term_coefficients) * standard_deviations
    term_coefficients[term_changes < _INDICATOR_TOLERANCE * term_changes.max(1, keepdims=True)] = 0
    intercepts = -term_coefficients @ event_means
    intercepts[np.abs(intercepts) < _INDICATOR_TOLERANCE] = 0
    return EventlessGroups(np.column_stack([intercepts, term_coefficients]))

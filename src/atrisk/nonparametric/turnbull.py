"""The Turnbull estimator of survival under interval censoring and left or right truncation."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from atrisk.core.records import Records
from atrisk.errors import DataError, ModelError
from atrisk.nonparametric.influence import IndependentUnits
from atrisk.nonparametric.npmle import (
    PIVOT_TOLERANCE,
    HazardLikelihood,
    InformationMatrix,
    to_cumhaz_gradient,
)
from atrisk.nonparametric.range_sums import sum_covering_ranges
from atrisk.nonparametric.step_function import StepFunction
from atrisk.nonparametric.turnbull_intervals import TurnbullIntervals
from atrisk.nonparametric.weighted_records import WeightedRecords
from atrisk.numerics.blas import limit_blas_threads

_MAX_STEPS_FOR_DENSE_INVERSE = 4_000  # of the information, for variances at every step
_MAX_LINEAR_SOLVES_FOR_SMALL_CURVE = 8  # above this many variances, the dense inverse is faster
_MAX_LINEAR_SOLVES_FOR_LARGE_CURVE = 200
_DIVERGENT_HAZARD_THRESHOLD = 15.0  # a larger increment is treated as infinite


class GroupScores(NamedTuple):
    """The score statistic of each group's log hazard ratio at 0, from one Turnbull curve."""

    scores: np.ndarray
    information: np.ndarray  # adjusted for the estimation of the curve
    nuisance_coefficients: np.ndarray  # regress the scores on those for the cumulative hazards


class Turnbull(StepFunction):
    """The nonparametric maximum likelihood survival curve for censored and truncated times.

    Variances come from the observed information, with hazard increments estimated at 0 held fixed.
    If the sampling `units` are given, they are sandwich variances.
    """

    def __init__(
        self,
        records: Records,
        right_truncation: np.ndarray | None,
        weights: np.ndarray,
        units: IndependentUnits | None = None,
    ) -> None:
        self._intervals = intervals = TurnbullIntervals.from_records(records, right_truncation)
        self._weights = _round_for_exact_sums(weights)
        self._units = units
        _validate_connected_windows(intervals)

        # If no row is known to survive an interval, its hazard is infinite, unless the interval is
        # in the observation window of a right-truncated row.
        interval_count = len(intervals.lower)
        survivor_counts = sum_covering_ranges(
            intervals.window_start, intervals.event_start, None, interval_count
        )
        is_truncated = intervals.window_stop < interval_count
        right_truncated_counts = sum_covering_ranges(
            intervals.window_start, intervals.window_stop, 1.0 * is_truncated, interval_count
        )
        has_survivors = survivor_counts > 0
        self._is_finite_interval = is_hazard_estimated = has_survivors | (
            right_truncated_counts > 0
        )

        likelihood = self._build_likelihood(self._weights).select_intervals(is_hazard_estimated)
        hazard = np.full(interval_count, np.inf)
        with limit_blas_threads(len(likelihood.range_weights), 1):
            hazard[is_hazard_estimated] = likelihood.estimate_hazard()
            self.loglik = float(likelihood.compute_loglik(hazard[is_hazard_estimated]))
        hazard[~has_survivors & (hazard > _DIVERGENT_HAZARD_THRESHOLD)] = np.inf
        self._is_finite_interval = hazard < np.inf
        self._support_mask = self._is_finite_interval & (hazard > 0)

        lower = self._merge_unidentifiable_steps(hazard)
        has_probability_mass = hazard > 0
        self.lower = lower[has_probability_mass]
        self.upper = intervals.upper[has_probability_mass]
        self.hazard = hazard[has_probability_mass]
        self._is_finite_step = self.hazard < np.inf

    @staticmethod
    def from_rows(rows: WeightedRecords) -> Turnbull:
        """Return the Turnbull estimate for `rows`."""
        return Turnbull(rows.records, rows.right_truncation, rows.weights, rows.units)

    def compute_variance(self, coefficients: np.ndarray) -> float:
        gradient = to_cumhaz_gradient(coefficients[self._is_finite_step])
        solution = self._solve_information_system(gradient)
        if self._unit_gradients is None:
            return float(gradient @ solution)
        return float(np.square(self._unit_gradients @ solution).sum())

    def compute_row_derivatives(self, coefficients: np.ndarray) -> np.ndarray:
        gradient = to_cumhaz_gradient(coefficients[self._is_finite_step])
        return self._row_gradients @ self._solve_information_system(gradient)

    def compute_cumhaz_variance(self, start_index: int, stop_indices: np.ndarray) -> np.ndarray:
        step_count = len(self.hazard)
        has_many_steps = step_count > _MAX_STEPS_FOR_DENSE_INVERSE
        max_linear_solves = (
            _MAX_LINEAR_SOLVES_FOR_LARGE_CURVE
            if has_many_steps
            else _MAX_LINEAR_SOLVES_FOR_SMALL_CURVE
        )
        if len(stop_indices) <= max_linear_solves:
            indices = np.arange(step_count)
            step_masks = ((start_index <= indices) & (indices < stop) for stop in stop_indices)
            return np.array([self.compute_variance(mask.astype(float)) for mask in step_masks])
        if has_many_steps:
            raise ModelError(
                f"This curve has {step_count:,} steps. With more than "
                f"{_MAX_STEPS_FOR_DENSE_INVERSE:,}, confidence intervals are available for at "
                f"most {max_linear_solves} times in one call. Use predict('survival', times=[...])."
            )
        finite_step_counts = np.append(0, self._is_finite_step.cumsum())
        finite_start_index = finite_step_counts[start_index]
        finite_stop_indices = finite_step_counts[stop_indices]
        covariance = self._cumhaz_covariance
        variance = (
            covariance[finite_start_index, finite_start_index]
            - 2 * covariance[finite_start_index, finite_stop_indices]
            + covariance[finite_stop_indices, finite_stop_indices]
        )
        return np.maximum(variance, 0)

    def compute_group_scores(self, group_indices: np.ndarray, group_count: int) -> GroupScores:
        """Return the scores for a hazard ratio of 1 in each group (Finkelstein 1986).

        `group_indices` holds each row's group, from 0 to `group_count - 1`.
        """
        hazard = self.hazard[self._is_finite_step]
        scores = []
        information_diagonal = []
        cross_information = []  # between each log hazard ratio and the cumulative hazards
        for group_index in range(group_count):
            group_weights = self._weights * (group_indices == group_index)
            likelihood = self._build_likelihood(group_weights).select_intervals(self._support_mask)
            gradient = likelihood.compute_gradient(hazard)
            curvatures = likelihood.compute_range_curvatures(hazard)
            range_hazards = likelihood.compute_range_hazards(hazard)
            cross_derivatives = likelihood.sum_by_interval(curvatures * range_hazards) - gradient
            scores.append(hazard @ gradient)
            information_diagonal.append(hazard @ cross_derivatives)
            cross_information.append(to_cumhaz_gradient(cross_derivatives))
        nuisance_coefficients = np.array(
            [self._solve_information_system(row) for row in cross_information]
        )
        information = (
            np.diag(information_diagonal) - np.array(cross_information) @ nuisance_coefficients.T
        )
        return GroupScores(np.array(scores), information, nuisance_coefficients)

    def compute_extended_gradients(
        self, group_indices: np.ndarray, group_count: int
    ) -> sparse.csr_array:
        """Return each row's log-likelihood gradient in a model with a hazard ratio per group.

        The columns are the `group_count` log hazard ratios, at 0, followed by the curve's finite
        cumulative hazards. `group_indices` holds each row's group.
        """
        row_count = len(group_indices)
        row_scores = self._row_gradients @ self.hazard[self._is_finite_step].cumsum()
        coordinates = (np.arange(row_count), group_indices)
        group_gradients = sparse.csr_array((row_scores, coordinates), (row_count, group_count))
        return sparse.hstack([group_gradients, self._row_gradients], format="csr")

    def _build_likelihood(self, weights: np.ndarray) -> HazardLikelihood:
        """Return the likelihood of all Turnbull intervals' hazards, with these row `weights`.

        A censoring interval or truncation window that contains an infinite hazard has probability
        1, so its term is omitted.
        """
        intervals = self._intervals
        infinite_hazard_counts = np.append(0, np.cumsum(~self._is_finite_interval))
        range_starts = np.append(intervals.event_start, intervals.window_start)
        range_stops = np.append(intervals.event_stop, intervals.window_stop)
        pattern_weights = np.bincount(intervals.pattern_indices, weights)
        range_weights = np.append(pattern_weights, -pattern_weights)
        is_range_in_likelihood = (
            infinite_hazard_counts[range_starts] == infinite_hazard_counts[range_stops]
        ) & (range_weights != 0)
        exposure = sum_covering_ranges(
            intervals.window_start, intervals.event_start, pattern_weights, len(intervals.lower)
        )
        return HazardLikelihood(
            exposure,
            range_starts[is_range_in_likelihood],
            range_stops[is_range_in_likelihood],
            range_weights[is_range_in_likelihood],
        )

    def _merge_unidentifiable_steps(self, hazard: np.ndarray) -> np.ndarray:
        """Merge adjacent steps whose hazards are identifiable only as a sum.

        That happens if as many rows enter as exit between them. `hazard` and `_support_mask` are
        updated in place. Return the new lower bound of each Turnbull interval.
        """
        likelihood = self._build_likelihood(self._weights).select_intervals(self._support_mask)
        lower = self._intervals.lower.copy()
        support_indices = np.flatnonzero(self._support_mask)
        is_unidentifiable_boundary = (
            likelihood.sum_by_boundary(np.abs(likelihood.range_weights))[1:-1] == 0
        )
        earlier_indices = support_indices[:-1][is_unidentifiable_boundary]
        later_indices = support_indices[1:][is_unidentifiable_boundary]
        for earlier_index, later_index in zip(earlier_indices, later_indices, strict=True):
            hazard[later_index] += hazard[earlier_index]
            hazard[earlier_index] = 0.0
            lower[later_index] = lower[earlier_index]
            self._support_mask[earlier_index] = False
        return lower

    def _solve_information_system(self, right_hand_side: np.ndarray) -> np.ndarray:
        """Return the inverse information times `right_hand_side`, or NaN if the solver fails."""
        if (
            self._information.banded_cholesky is None
            and len(right_hand_side) <= _MAX_STEPS_FOR_DENSE_INVERSE // 4
        ):
            return self._inverse_information @ right_hand_side
        solution, has_converged = self._information.solve_system(right_hand_side, tolerance=1e-10)
        return solution if has_converged else solution * np.nan

    @cached_property
    def _information(self) -> InformationMatrix:
        """The observed information for the cumulative hazard after each finite step."""
        likelihood = self._build_likelihood(self._weights).select_intervals(self._support_mask)
        return InformationMatrix(likelihood, self.hazard[self._is_finite_step])

    @cached_property
    def _inverse_information(self) -> np.ndarray:
        """The dense inverse of the information, or NaN if the maximum is not unique."""
        if not self._is_finite_step.any():
            return np.zeros((0, 0))
        information = self._information.to_dense()
        cholesky_factor, exit_code = linalg.lapack.dpotrf(information)
        if (
            exit_code
            or (cholesky_factor.diagonal() ** 2 < PIVOT_TOLERANCE * information.diagonal()).any()
        ):
            return np.full(information.shape, np.nan)
        return linalg.cho_solve((cholesky_factor, False), np.eye(len(cholesky_factor)))

    @cached_property
    def _cumhaz_covariance(self) -> np.ndarray:
        """The covariance of the cumulative hazards before each finite step and after the last."""
        covariance = inverse_information = self._inverse_information
        if (gradients := self._unit_gradients) is not None:
            covariance = (
                inverse_information @ (gradients.T @ gradients).toarray() @ inverse_information
            )
        return np.pad(covariance, (1, 0))

    @cached_property
    def _row_gradients(self) -> sparse.csr_array:
        """Each row's log-likelihood gradient in the cumulative hazard after each finite step."""
        intervals = self._intervals
        step_counts = np.append(0, self._support_mask.cumsum())
        infinite_hazard_counts = np.append(0, np.cumsum(~self._is_finite_interval))
        cumhaz = np.append(0, self.hazard[self._is_finite_step].cumsum())

        def compute_survival_odds(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
            """Return the odds of surviving the Turnbull intervals `start` to `stop - 1`."""
            increment = cumhaz[step_counts[stop]] - cumhaz[step_counts[start]]
            has_finite_odds = (infinite_hazard_counts[start] == infinite_hazard_counts[stop]) & (
                increment > 0
            )
            return 1 / np.expm1(np.where(has_finite_odds, increment, np.inf))

        event_interval_survival_odds = compute_survival_odds(
            intervals.event_start, intervals.event_stop
        )
        window_survival_odds = compute_survival_odds(intervals.window_start, intervals.window_stop)
        derivatives = np.concatenate(
            [
                1 + window_survival_odds,
                -1 - event_interval_survival_odds,
                event_interval_survival_odds,
                -window_survival_odds,
            ]
        )
        boundaries = [
            intervals.window_start,
            intervals.event_start,
            intervals.event_stop,
            intervals.window_stop,
        ]
        pattern_count = len(window_survival_odds)
        coordinates = (
            np.tile(np.arange(pattern_count), len(boundaries)),
            step_counts[np.concatenate(boundaries)],
        )
        gradients = sparse.csr_array((derivatives, coordinates), (pattern_count, len(cumhaz)))
        return gradients[:, 1:][intervals.pattern_indices]

    @cached_property
    def _unit_gradients(self) -> sparse.csr_array | None:
        """Each sampling unit's weighted log-likelihood gradient in the cumulative hazards.

        It is None for model-based variances.
        """
        if (units := self._units) is None:
            return None
        derivative_factors = units.derivative_factors * (np.nan if units.has_single_unit else 1)
        unit_membership_matrix = sparse.csr_array(
            (derivative_factors, (units.codes, np.arange(len(derivative_factors))))
        )
        return unit_membership_matrix @ self._row_gradients


def _round_for_exact_sums(weights: np.ndarray) -> np.ndarray:
    """Round `weights` to multiples of a power of 2 at which all of their sums are exact.

    Likelihood terms whose weights sum to 0 can then be detected and dropped.
    """
    rounding_step = np.spacing(4 * weights.sum())
    return np.maximum(np.round(weights / rounding_step), 1) * rounding_step


def _validate_connected_windows(intervals: TurnbullIntervals) -> None:
    """Raise `DataError` if right truncation splits the Turnbull `intervals` into unlinked sets.

    For each interval but the last, some row that can have failed by its end must also be observable
    after it. Otherwise the relative probability of the sets is not identifiable.
    """
    boundary_spanning_row_counts = sum_covering_ranges(
        intervals.event_start, intervals.window_stop - 1, None, len(intervals.lower)
    )
    unspanned_boundary_indices = np.flatnonzero(boundary_spanning_row_counts[:-1] == 0)
    if len(unspanned_boundary_indices):
        raise DataError(
            "No row's observation window links the events up to time "
            f"{intervals.upper[unspanned_boundary_indices[0]]:g} with the later events, so their "
            "relative probability is not identifiable. Exclude the rows on one side of that time, "
            "or use a parametric fit."
        )

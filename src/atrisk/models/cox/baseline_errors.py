"""The joint sampling error of a Cox fit's coefficients and baseline hazard increments.

An error is a linear combination of independent standard normal variables, whose multipliers are
called loadings. Shared variables also enter the errors of the coefficients, other strata and other
causes. Each increment also has one idiosyncratic variable, which enters no other error. In every
class, stratum s has the increments `stratum_bounds[s]` to `stratum_bounds[s + 1] - 1`.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from atrisk.nonparametric.influence import IndependentUnits, InfluenceTerm, RobustVariance
from atrisk.nonparametric.risk_sets import RiskSets


class Projection(NamedTuple):
    """The sampling errors of linear statistics of one stratum's baseline hazard increments.

    Each row holds a statistic's loadings: its multipliers of independent standard normal variables.
    Shared variables also enter other estimates' errors, and idiosyncratic ones do not.
    """

    shared_indices: np.ndarray | slice  # of the shared variables that the statistics depend on
    shared_loadings: np.ndarray
    idiosyncratic_loadings: np.ndarray


class BaselineErrors(Protocol):
    """The interface for computing variances of functions of a Cox model's baseline hazard."""

    @property
    def coefficient_loadings(self) -> np.ndarray | None:
        """The coefficients' robust errors as multipliers of shared standard normal variables.

        The shape is (coefficients, variables). It is None for model-based errors.
        """

    def project_gradient(self, stratum_index: int, gradient: np.ndarray) -> Projection:
        """Return the sampling error of `gradient @ increments`, by the delta method.

        `gradient` has a row per statistic and a column per hazard increment of stratum
        `stratum_index`.
        """

    def compute_cumulative_moments(
        self, stratum_index: int, skipped_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cumulative hazard's variances, and its covariances with the coefficients.

        It is the baseline of stratum `stratum_index`, without its first `skipped_count` event
        times. The shapes are (event times,) and (event times, coefficients).
        """


@dataclass(frozen=True, eq=False)
class IndependentErrors:
    """Model-based errors of baseline hazard increments, which are treated as independent.

    They are also independent of the errors of the coefficients.
    """

    variance: np.ndarray  # by increment
    stratum_bounds: np.ndarray
    coefficient_loadings: None = None

    def project_gradient(self, stratum_index: int, gradient: np.ndarray) -> Projection:
        variance = self.variance[_get_stratum_slice(self.stratum_bounds, stratum_index)]
        return Projection(slice(0), gradient[:, :0], gradient * np.sqrt(variance))

    def compute_cumulative_moments(
        self, stratum_index: int, skipped_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        variance = self.variance[_get_stratum_slice(self.stratum_bounds, stratum_index)][
            skipped_count:
        ]
        return variance.cumsum(), np.zeros((len(variance), 1))


@dataclass(frozen=True, eq=False)
class SegmentErrors:
    """Robust errors of a baseline hazard without row-level data, as a saved model stores them.

    A segment is a run of consecutive hazard increments. The segments' totals keep their robust
    covariance. Given the totals, increments are distributed as if they were independent.
    """

    coefficient_loadings: np.ndarray
    segment_loadings: np.ndarray  # (segments, shared variables)
    segment_indices: np.ndarray  # by increment
    variance_proportions: np.ndarray  # by increment, of its segment's variance
    stratum_bounds: np.ndarray

    def _select_stratum(self, stratum_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return three arrays that describe the errors of stratum `stratum_index`.

        A segment is a run of consecutive hazard increments. The arrays are the 0/1 membership
        matrix of shape (increments, segments), each increment's proportion of its segment's
        variance, and a factor F of the covariance FF' of the segments' totals.
        """
        stratum_slice = _get_stratum_slice(self.stratum_bounds, stratum_index)
        stratum_segment_indices = np.unique(self.segment_indices[stratum_slice])
        segment_indicators = 1.0 * (
            self.segment_indices[stratum_slice, None] == stratum_segment_indices
        )
        return (
            segment_indicators,
            self.variance_proportions[stratum_slice],
            self.segment_loadings[stratum_segment_indices],
        )

    def project_gradient(self, stratum_index: int, gradient: np.ndarray) -> Projection:
        segment_indicators, variance_proportions, segment_loadings = self._select_stratum(
            stratum_index
        )
        segment_mean_gradients = (gradient * variance_proportions) @ segment_indicators
        variance = variance_proportions * (segment_indicators @ np.square(segment_loadings).sum(1))
        idiosyncratic_loadings = (
            gradient - segment_mean_gradients @ segment_indicators.T
        ) * np.sqrt(variance)
        return Projection(
            slice(None), segment_mean_gradients @ segment_loadings, idiosyncratic_loadings
        )

    def compute_cumulative_moments(
        self, stratum_index: int, skipped_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        segment_indicators, variance_proportions, segment_loadings = self._select_stratum(
            stratum_index
        )
        cumulative_variance_proportions = (segment_indicators * variance_proportions[:, None])[
            skipped_count:
        ].cumsum(0)
        covariance = segment_loadings @ segment_loadings.T
        between_segment_variance = (
            (cumulative_variance_proportions @ covariance) * cumulative_variance_proportions
        ).sum(1)
        within_segment_variance = (
            cumulative_variance_proportions * (1 - cumulative_variance_proportions)
        ) @ covariance.diagonal()
        coefficient_covariance = cumulative_variance_proportions @ (
            segment_loadings @ self.coefficient_loadings.T
        )
        return between_segment_variance + within_segment_variance, coefficient_covariance


class InfluenceRows(NamedTuple):
    """The row-level inputs of the infinitesimal jackknife, sorted by stratum and sampling unit.

    Attributes:
        stratum_indices: The stratum of each row.
        start_indices: The index in its stratum of the first hazard increment with the row at risk.
        stop_indices: The index after the last such increment.
        risks: The row's weighted relative hazard, by which it enlarges each risk set's total.
        event_jumps: The influence of the row's event on its last increment, or 0 if censored.
        unit_codes: The sampling unit of each row.
    """

    stratum_indices: np.ndarray
    start_indices: np.ndarray
    stop_indices: np.ndarray
    risks: np.ndarray
    event_jumps: np.ndarray
    unit_codes: np.ndarray

    def select_rows(self, selection: slice | np.ndarray) -> InfluenceRows:
        """Return the rows in `selection`, which is a slice, a boolean mask or an index array."""
        return InfluenceRows(*(column[selection] for column in self))


@dataclass(frozen=True, eq=False)
class JackknifeErrors:
    """Robust errors of a baseline hazard, from the infinitesimal jackknife over sampling units."""

    coefficient_loadings: np.ndarray
    rows: InfluenceRows
    # The decrease of each increment for each unit of total risk in its risk set.
    increment_derivatives: np.ndarray
    stratum_bounds: np.ndarray
    _moment_cache: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = field(
        default_factory=dict
    )

    def _select_stratum(self, stratum_index: int) -> tuple[InfluenceRows, np.ndarray]:
        """Return the row-level jackknife inputs of stratum `stratum_index`, and derivatives.

        The derivatives are those of minus each baseline hazard increment with respect to the sum of
        the relative hazards in its risk set.
        """
        start, stop = np.searchsorted(self.rows.stratum_indices, [stratum_index, stratum_index + 1])
        increment_derivatives = self.increment_derivatives[
            _get_stratum_slice(self.stratum_bounds, stratum_index)
        ]
        return self.rows.select_rows(slice(start, stop)), increment_derivatives

    def project_gradient(self, stratum_index: int, gradient: np.ndarray) -> Projection:
        rows, increment_derivatives = self._select_stratum(stratum_index)
        unit_start_indices = np.flatnonzero(np.diff(rows.unit_codes, prepend=-1))
        shared_loadings = np.empty((len(gradient), len(unit_start_indices)))
        for index, gradient_row in enumerate(gradient):
            cumulative_sums = np.append(0, (gradient_row * increment_derivatives).cumsum())
            influence = rows.event_jumps * np.append(0, gradient_row)[rows.stop_indices]
            influence -= rows.risks * (
                cumulative_sums[rows.stop_indices] - cumulative_sums[rows.start_indices]
            )
            shared_loadings[index] = np.add.reduceat(influence, unit_start_indices)
        return Projection(rows.unit_codes[unit_start_indices], shared_loadings, gradient[:, :0])

    def compute_cumulative_moments(
        self, stratum_index: int, skipped_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        cache_key = stratum_index, skipped_count
        if (moments := self._moment_cache.get(cache_key)) is None:
            self._moment_cache.clear()  # one entry suffices, as equal keys arrive consecutively
            moments = self._compute_uncached_moments(stratum_index, skipped_count)
            self._moment_cache[cache_key] = moments
        return moments

    def _compute_uncached_moments(
        self, stratum_index: int, skipped_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cumulative hazard's variances, and its covariances with the coefficients.

        It is the baseline of stratum `stratum_index`, without its first `skipped_count` event
        times.
        """
        rows, increment_derivatives = self._select_stratum(stratum_index)
        is_at_risk = (rows.stop_indices > np.maximum(rows.start_indices, skipped_count)) & (
            rows.risks > 0
        )
        rows = rows.select_rows(is_at_risk)
        increment_derivatives = increment_derivatives[skipped_count:]
        if not len(increment_derivatives):
            return increment_derivatives, np.zeros((0, 1))
        is_event = rows.event_jumps > 0
        # Increment indices serve as times.
        risk_sets = RiskSets(rows.stop_indices, is_event, rows.start_indices)
        covariance = np.empty((len(risk_sets), len(self.coefficient_loadings)))
        for index, row_coefficient_influences in enumerate(
            self.coefficient_loadings[:, rows.unit_codes]
        ):
            event_jump_sums = risk_sets.sum_by_last_risk_set(
                rows.event_jumps * row_coefficient_influences, is_event
            )
            risk_influence_sums = risk_sets.sum_by_risk_set(rows.risks * row_coefficient_influences)
            covariance[:, index] = (
                event_jump_sums - increment_derivatives * risk_influence_sums
            ).cumsum()
        units = IndependentUnits(rows.unit_codes, rows.risks, np.full(len(rows.unit_codes), np.inf))
        influence_term = InfluenceTerm(rows.event_jumps / rows.risks, increment_derivatives)
        variance = RobustVariance(risk_sets, units).compute_running_variance(
            [influence_term], [1.0], np.arange(len(risk_sets)) + 1
        )
        return variance, covariance


def _get_stratum_slice(stratum_bounds: np.ndarray, stratum_index: int) -> slice:
    """Return the slice of the baseline hazard increments of stratum `stratum_index`.

    `stratum_bounds` holds each stratum's first increment index, and then the increment count.
    """
    return slice(stratum_bounds[stratum_index], stratum_bounds[stratum_index + 1])

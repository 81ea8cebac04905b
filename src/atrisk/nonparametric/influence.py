"""Robust (infinitesimal jackknife) variances of sums over event times.

The influence of a unit is the derivative of an estimate with respect to a common factor on the
weights of its rows. The variance is the sum of the squared influences.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.nonparametric.range_sums import sum_covering_ranges_accurately
from atrisk.nonparametric.risk_sets import RiskSets


class IndependentUnits(NamedTuple):
    """The independent units of a robust variance: clusters if there are any, otherwise rows."""

    codes: np.ndarray  # the unit index of each row
    # Each row's multiplier of a derivative with respect to its weight.
    derivative_factors: np.ndarray
    copy_counts: np.ndarray  # for each row, the number of independent copies of its unit

    @property
    def has_single_unit(self) -> bool:
        """Whether there is only one unit, from which no variance can be estimated."""
        return bool(self.codes.min() == self.codes.max() and self.copy_counts.max() <= 1)

    def select(self, mask: np.ndarray) -> IndependentUnits:
        """Return the sampling units of the rows where `mask` is true, renumbered from 0."""
        codes, _ = pd.factorize(self.codes[mask])
        return IndependentUnits(codes, self.derivative_factors[mask], self.copy_counts[mask])

    def compute_influences(self, derivatives: np.ndarray) -> np.ndarray:
        """Return each sampling unit's influence on an estimate.

        `derivatives` holds the estimate's derivative with respect to each row's weight.
        """
        return np.bincount(self.codes, self.derivative_factors * derivatives)


class InfluenceTerm(NamedTuple):
    """The derivatives, with respect to the row weights, of a sum over event times."""

    jumps: np.ndarray  # for each row: added at the row's last risk set
    compensator: np.ndarray  # for each risk set: subtracted from every row in it

    def compute_row_totals(self, risk_sets: RiskSets) -> np.ndarray:
        """Return by row the derivative of a sum over event times with respect to its weight.

        It is the row's entry of `jumps` minus the `compensator` of the `risk_sets` that contain it.
        """
        return self.jumps - risk_sets.sum_by_row(self.compensator)


class _UnitSegments(NamedTuple):
    """The periods during which each sampling unit has a constant set of rows at risk.

    Each period is a range of risk set indices.
    """

    order: np.ndarray  # sorts the interleaved entries and exits by unit, then by risk set
    unit_codes: np.ndarray  # the unit index of each sorted entry or exit
    is_nonempty: np.ndarray  # whether each sorted entry or exit starts a nonempty range
    start: np.ndarray  # the start index of each nonempty range
    stop: np.ndarray  # the exclusive stop index of each nonempty range


class RobustVariance:
    """Computes infinitesimal jackknife variances of sums over the event times of `risk_sets`.

    `units` groups the rows into independent sampling units.
    """

    def __init__(self, risk_sets: RiskSets, units: IndependentUnits) -> None:
        self._risk_sets = risk_sets
        self._units = units

    def compute_variance(self, influence_term: InfluenceTerm) -> float:
        """Return the robust variance of an estimate that is a sum over all event times.

        `influence_term` holds its derivatives with respect to the row weights. The result is NaN if
        there is only one sampling unit.
        """
        influences = self._units.compute_influences(
            influence_term.compute_row_totals(self._risk_sets)
        )
        return np.nan if self._units.has_single_unit else float(influences @ influences)

    def compute_running_variance(
        self,
        influence_terms: Sequence[InfluenceTerm],
        multipliers: Sequence[np.ndarray | float],
        stop_indices: np.ndarray,
    ) -> np.ndarray:
        """Return the robust variance of a sum over the event times before each of `stop_indices`.

        The sum is a linear combination of estimates. `influence_terms` holds each one's derivatives
        with respect to the row weights, and `multipliers` its coefficient at each stop index.
        """
        if self._units.has_single_unit:
            return np.full(len(stop_indices), np.nan)
        # A unit's influence is `intercept - weight_at_risk * cumulative_compensator[stop]`, where
        # the first two change only when one of its rows enters or exits. The sum of squares
        # therefore needs only running sums of their products, and no matrix of units by times.
        risk_sets = self._risk_sets
        segments = self._segments
        derivative_factors = self._units.derivative_factors
        cumulative_compensators = [
            np.append(0, influence_term.compensator.cumsum()) for influence_term in influence_terms
        ]
        influence_intercepts = [
            self._accumulate_by_segment(
                derivative_factors * cumulative_compensator[self._start_indices],
                derivative_factors
                * (influence_term.jumps - cumulative_compensator[risk_sets.stop_indices]),
            )
            for influence_term, cumulative_compensator in zip(
                influence_terms, cumulative_compensators, strict=True
            )
        ]
        influence_components = [
            *influence_intercepts,
            self._accumulate_by_segment(derivative_factors, -derivative_factors),
        ]
        combined_compensator = sum(
            multiplier * cumulative_compensator[stop_indices]
            for multiplier, cumulative_compensator in zip(
                multipliers, cumulative_compensators, strict=True
            )
        )
        coefficients = [*multipliers, -combined_compensator]
        variance = np.zeros(len(stop_indices))
        for i, j in combinations_with_replacement(range(len(influence_components)), 2):
            component_product_sums = sum_covering_ranges_accurately(
                segments.start,
                segments.stop,
                influence_components[i] * influence_components[j],
                len(risk_sets) + 1,
            )
            cross_term_multiplicity = 1 if i == j else 2
            variance += (
                cross_term_multiplicity
                * coefficients[i]
                * coefficients[j]
                * component_product_sums[stop_indices]
            )
        return np.maximum(variance, 0)

    def compute_leverages(self, weights: np.ndarray, event_rates: np.ndarray) -> np.ndarray:
        """Return each sampling unit's proportion of the risk set, averaged over expected events.

        `weights` has a value for each row, and `event_rates` has one for each risk set.
        """
        segments = self._segments
        at_risk = self._risk_sets.sum_by_risk_set(weights, split_count=1)
        unit_weights = weights / self._units.copy_counts
        unit_weights_at_risk = self._accumulate_by_segment(unit_weights, -unit_weights)

        def sum_by_unit(segment_values: np.ndarray, risk_set_values: np.ndarray) -> np.ndarray:
            cumulative_sums = np.concatenate([[0], risk_set_values, [0]]).cumsum()
            segment_totals = segment_values * (
                cumulative_sums[segments.stop] - cumulative_sums[segments.start]
            )
            return np.bincount(segments.unit_codes[segments.is_nonempty], segment_totals)

        expected_events = sum_by_unit(unit_weights_at_risk, event_rates)
        leverage_numerators = sum_by_unit(unit_weights_at_risk**2, event_rates / at_risk)
        return leverage_numerators / np.where(expected_events > 0, expected_events, np.inf)

    @cached_property
    def _start_indices(self) -> np.ndarray:
        """The index of each row's first risk set."""
        risk_sets = self._risk_sets
        return (
            np.zeros_like(risk_sets.stop_indices)
            if risk_sets.start_indices is None
            else risk_sets.start_indices
        )

    @cached_property
    def _segments(self) -> _UnitSegments:
        """The ranges of event times in which each sampling unit's at-risk rows do not change."""
        key_stride = len(self._risk_sets) + 1
        unit_key_offsets = key_stride * self._units.codes.astype(np.int64)[:, None]
        sort_keys = (
            np.column_stack([self._start_indices, self._risk_sets.stop_indices]) + unit_key_offsets
        ).ravel()
        order = np.argsort(sort_keys, kind="stable")
        unit_codes, start = np.divmod(sort_keys[order], key_stride)
        is_same_unit = unit_codes[1:] == unit_codes[:-1]
        stop = np.append(np.where(is_same_unit, start[1:], key_stride), key_stride)
        is_nonempty = start < stop
        return _UnitSegments(order, unit_codes, is_nonempty, start[is_nonempty], stop[is_nonempty])

    def _accumulate_by_segment(
        self, entry_increments: np.ndarray, exit_increments: np.ndarray
    ) -> np.ndarray:
        """Return each unit's running total as its rows enter and exit the risk set.

        A row adds `entry_increments` on entry and `exit_increments` on exit. The result has a value
        for each segment: a period in which a unit's rows at risk do not change.
        """
        segments = self._segments
        interleaved_increments = np.column_stack([entry_increments, exit_increments]).ravel()
        increments = pd.Series(interleaved_increments[segments.order])
        running_totals = increments.groupby(segments.unit_codes, sort=False).cumsum()
        return running_totals.to_numpy()[segments.is_nonempty]

"""The risk sets of a subdistribution hazard, which retain the rows with competing events."""

from collections.abc import Sequence

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.models.fine_gray.censoring_weights import CensoringWeights
from atrisk.nonparametric.range_sums import split_for_exact_sums, sum_covering_ranges
from atrisk.nonparametric.risk_sets import RiskSets
from atrisk.numerics.groups import enumerate_group_members


class SubdistributionRiskSets:
    """Weighted sums between rows and the event times of one cause, in linear time.

    The weight W(t) / W(T) of a retained row is a factor for the row times a factor for the time, so
    the sums are cumulative sums. They run over cells, each of which pairs a censoring group with
    one event time of its stratum.

    Attributes:
        censoring_weights: The estimate of W.
        observed: The ordinary risk sets, whose times are ranks.
        is_event: Whether each row has an event of the cause.
        event_times: The time of each risk set.
        retained_row_indices: The rows with a competing event.
    """

    def __init__(self, dataset: SurvivalDataset, weights: CensoringWeights) -> None:
        """Index the rows of `dataset`, whose events are those of the cause.

        Its event types mark the events of every cause.
        """
        ranks = weights.ranks
        self.censoring_weights = weights
        self.is_event = is_event = dataset.has_event
        self.observed = RiskSets(
            ranks.stop, is_event, ranks.entry, dataset.covariates.stratum_indices
        )
        event_ranks = self.observed.event_times.astype(int)
        self.event_times = ranks.times[event_ranks]

        first_set_indices = np.searchsorted(self.observed.stratum_indices, weights.group_strata)
        stop_set_indices = self.observed.stratum_indices.searchsorted(weights.group_strata, "right")
        cell_groups, cell_ranks = enumerate_group_members(stop_set_indices - first_set_indices)
        self._cell_set_indices = first_set_indices[cell_groups] + cell_ranks
        self._cell_points = weights.find_points(cell_groups, event_ranks[self._cell_set_indices])
        self._cell_factors = weights.probabilities[self._cell_points]

        has_any_event = dataset.get_event_types().codes >= 0
        self.retained_row_indices = np.flatnonzero(has_any_event & ~is_event)
        self._retained_points = weights.stop_points[self.retained_row_indices]
        self._retained_factors = 1 / weights.probabilities[self._retained_points]
        self._retained_stop_points = weights.period_stops[self._retained_points]
        earlier_cell_counts = np.bincount(
            self._cell_points + 1, minlength=len(weights.probabilities) + 1
        ).cumsum()
        self._first_cells = earlier_cell_counts[self._retained_points + 1]
        self._stop_cells = earlier_cell_counts[self._retained_stop_points]
        # A cumulative sum that continues into another period must not carry a rounding error there.
        self._has_many_periods = bool((self._stop_cells < len(cell_groups)).any())

    def __len__(self) -> int:
        return len(self.observed)

    def sum_by_risk_set(self, row_values: np.ndarray, split_count: int = 0) -> np.ndarray:
        """Return for each risk set the sum of `row_values`, times the rows' weights in that set.

        A larger `split_count` reduces cancellation error; see `split_for_exact_sums`.
        """
        scaled_values = row_values[self.retained_row_indices] * self._retained_factors
        cell_sums = np.zeros(len(self._cell_points))
        for component in split_for_exact_sums(scaled_values, split_count + self._has_many_periods):
            cell_sums += sum_covering_ranges(
                self._first_cells, self._stop_cells, component, len(cell_sums)
            )
        retained_sums = np.bincount(
            self._cell_set_indices, cell_sums * self._cell_factors, len(self)
        )
        return self.observed.sum_by_risk_set(row_values, split_count) + retained_sums

    def sum_by_row(self, set_values: np.ndarray, split_count: int = 0) -> np.ndarray:
        """Return for each row the sum of `set_values`, times the row's weight in each risk set.

        A larger `split_count` reduces cancellation error; see `split_for_exact_sums`.
        """
        cell_values = set_values[self._cell_set_indices] * self._cell_factors
        retained_sums = np.zeros(len(self._first_cells))
        for component in split_for_exact_sums(cell_values, split_count + self._has_many_periods):
            cumulative_sums = np.append(0, component.cumsum())
            retained_sums += cumulative_sums[self._stop_cells] - cumulative_sums[self._first_cells]
        row_sums = self.observed.sum_by_row(set_values, split_count)
        row_sums[self.retained_row_indices] += retained_sums * self._retained_factors
        return row_sums

    def select_at_event(self, set_values: np.ndarray) -> np.ndarray:
        """Return for each row the entry of `set_values` at its event, or 0 if it has none."""
        padded_values = np.append(0, set_values)
        return self.is_event * padded_values[self.observed.stop_indices]

    def compute_weight_influence(
        self, value_pairs: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> np.ndarray:
        """Return each row's influence, through the estimate of W, on a sum over the risk sets.

        The sum is that of `set_values @ sum_by_risk_set(row_values)` over the pairs
        `(row_values, set_values)` in `value_pairs`.
        """
        weights = self.censoring_weights
        point_count = len(weights.probabilities)
        cell_period_starts = weights.period_starts[self._cell_points]
        step_coefficients = np.zeros(point_count)
        for row_values, set_values in value_pairs:
            # A step of W rescales each pair of an earlier competing event and a later risk set.
            earlier_row_sums = sum_covering_ranges(
                self._retained_points + weights.step_offset,
                self._retained_stop_points,
                row_values[self.retained_row_indices] * self._retained_factors,
                point_count,
            )
            later_set_sums = sum_covering_ranges(
                cell_period_starts,
                self._cell_points + weights.step_offset,
                set_values[self._cell_set_indices] * self._cell_factors,
                point_count,
            )
            step_coefficients += earlier_row_sums * later_set_sums
        return weights.differentiate_log_ratios(step_coefficients)

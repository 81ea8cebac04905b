"""The risk set at each event time, and sums between rows and risk sets."""

import math
from collections.abc import Callable

import numpy as np

from atrisk.nonparametric.range_sums import split_for_exact_sums
from atrisk.numerics.tied_times import TIE_TOLERANCE


class RiskSets:
    """The risk sets at the distinct event times, ordered by stratum and then by time.

    A row is at risk in (entry, stop]. Methods that take `split_count` split their values that many
    times, by `split_for_exact_sums`, to reduce cancellation error.

    Attributes:
        event_times: The event time of each risk set.
        stratum_indices: The stratum index of each risk set.
        start_indices: The index of each row's first risk set, or None if that is 0 for all rows.
        stop_indices: The index after each row's last risk set.
    """

    def __init__(
        self,
        stop: np.ndarray,
        event: np.ndarray,
        entry: np.ndarray | None = None,
        stratum: np.ndarray | None = None,
    ) -> None:
        """Index the rows by their `stop` time, `event` indicator, `entry` time and `stratum`."""
        event_times, stop_indices = _index_event_times(stop, event)
        start_indices = (
            None if entry is None else _search_sorted(event_times, entry * (1 + TIE_TOLERANCE))
        )
        self.event_times = event_times
        self.stratum_indices = np.zeros(len(event_times), int)
        if stratum is not None:
            # One integer key encodes a stratum and the rank of a time.
            key_stride = len(event_times) + 1
            stratum_key_offsets = stratum * key_stride
            risk_set_keys = np.unique((stratum_key_offsets + stop_indices)[event])
            self.stratum_indices, time_ranks = np.divmod(risk_set_keys, key_stride)
            self.event_times = event_times[time_ranks - 1]
            start_keys = (
                stratum_key_offsets
                if start_indices is None
                else stratum_key_offsets + start_indices
            )
            start_indices = _search_sorted(risk_set_keys, start_keys)
            stop_indices = _search_sorted(risk_set_keys, stratum_key_offsets + stop_indices)
        # A row with an event belongs to the risk set of that event, even if it is tied with entry.
        self.start_indices = (
            None if start_indices is None else np.minimum(start_indices, stop_indices - event)
        )
        self.stop_indices = stop_indices

    def __len__(self) -> int:
        return len(self.event_times)

    def sum_by_last_risk_set(self, values: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
        """Return by event time the sum of `values` over the rows last at risk then.

        `values` has an entry per row, and only the rows where `row_mask` is true count.
        """
        masked_values = np.where(row_mask, values, 0)  # faster than selecting the rows
        return np.bincount(self.stop_indices, masked_values, len(self) + 1)[1:]

    def sum_by_risk_set(self, values: np.ndarray, split_count: int = 0) -> np.ndarray:
        """Return, for each risk set, the sum of the per-row `values` over its rows.

        A larger `split_count` reduces cancellation error; see `split_for_exact_sums`.
        """

        def sum_over_rows_at_risk(magnitude_component: np.ndarray) -> np.ndarray:
            sum_changes = np.bincount(self.stop_indices, magnitude_component, len(self) + 1)
            if self.start_indices is not None:
                sum_changes -= np.bincount(self.start_indices, magnitude_component, len(self) + 1)
            reversed_sum_changes = sum_changes[:0:-1]
            return np.cumsum(reversed_sum_changes, out=reversed_sum_changes)[::-1]

        return _apply_linear_map_accurately(sum_over_rows_at_risk, values, split_count)

    def sum_by_row(self, values: np.ndarray, split_count: int = 0) -> np.ndarray:
        """Return, for each row, the sum of the per-risk-set `values` over its risk sets.

        A larger `split_count` reduces cancellation error; see `split_for_exact_sums`.
        """

        def sum_over_risk_sets(magnitude_component: np.ndarray) -> np.ndarray:
            cumulative_sums = np.zeros(len(self) + 1, np.result_type(magnitude_component, int))
            magnitude_component.cumsum(out=cumulative_sums[1:])
            row_sums = cumulative_sums[self.stop_indices]
            if self.start_indices is not None:
                row_sums -= cumulative_sums[self.start_indices]
            return row_sums

        return _apply_linear_map_accurately(sum_over_risk_sets, values, split_count)

    def sum_positive_by_risk_set(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the sums of positive per-row `values` by risk set, and the `split_count` used.

        `split_count` is the number of times that `values` must be split into high- and low-order
        bits for the sums to be accurate to 8 digits.
        """
        bits_per_split = 50 - math.log2(len(values) + 1)
        split_count = 0
        while True:
            totals = self.sum_by_risk_set(values, split_count)
            if self.start_indices is None:
                return totals, split_count
            smallest_accurate_total = values.sum() * 2 ** (-26 - bits_per_split * split_count)
            if not 1e-300 < smallest_accurate_total > totals.min(initial=np.inf):
                return totals, split_count
            split_count += 1


def _index_event_times(stop: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct times in `stop` with an `event`, and how many each row's time attains."""
    is_sorted = (stop[1:] >= stop[:-1]).all()
    event_rows = np.flatnonzero(event)
    event_times = stop[event_rows] if is_sorted else np.sort(stop[event_rows])
    is_distinct = event_times > np.append(-1, event_times[:-1]) * (1 + TIE_TOLERANCE)
    event_times = event_times[is_distinct]
    tolerant_stop = stop * (1 + TIE_TOLERANCE)
    if not is_sorted:
        return event_times, _search_sorted(event_times, tolerant_stop)
    counts = np.zeros(len(stop), np.intp)
    counts[event_rows] = is_distinct
    counts.cumsum(out=counts)
    # A censored row can precede an event with which it is tied.
    tied_rows = np.flatnonzero(np.append(event_times, np.inf)[counts] <= tolerant_stop)
    counts[tied_rows] = np.searchsorted(event_times, tolerant_stop[tied_rows], "right")
    return event_times, counts


def _apply_linear_map_accurately(
    linear_map: Callable[[np.ndarray], np.ndarray], values: np.ndarray, split_count: int
) -> np.ndarray:
    """Return `linear_map(values)` with less cancellation error.

    `values` is split into `split_count + 1` arrays of decreasing magnitude that add up to it. The
    map is applied to each array, and the results are summed.
    """
    if not split_count:
        return linear_map(values)
    return sum(map(linear_map, split_for_exact_sums(values, split_count)), np.zeros(()))


def _search_sorted(sorted_values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return `np.searchsorted(sorted_values, queries, "right")`, faster for large arrays."""
    order = sort_approximately(queries)  # keeps the search in the CPU cache
    insertion_indices = np.empty(len(queries), np.intp)
    insertion_indices[order] = np.searchsorted(sorted_values, queries[order], "right")
    return insertion_indices


def sort_approximately(values: np.ndarray) -> np.ndarray:
    """Return indices that sort the non-negative `values`, except those that are nearly equal.

    With each value's index in its low bits, a sort is several times faster than `argsort`.
    """
    index_mask = (1 << len(values).bit_length()) - 1
    sort_keys = values.astype(float).view(np.int64)
    sort_keys &= ~index_mask
    sort_keys |= np.arange(len(values))
    sort_keys.sort()
    sort_keys &= index_mask
    return sort_keys

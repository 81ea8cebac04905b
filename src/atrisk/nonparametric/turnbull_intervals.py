"""The innermost intervals, to which the Turnbull estimator assigns all probability mass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.records import Records
from atrisk.nonparametric.range_sums import sum_covering_ranges

_HASH_TABLE_SIZE_HINT = 2**13  # rounded times repeat, and a small table stays in the CPU cache

# The order of endpoints that share a time. A sort key is _ENDPOINT_KIND_COUNT * time rank + kind.
_EXACT_TIME_ENDPOINT_KIND = 0
_CLOSING_ENDPOINT_KIND = 1
_OPENING_ENDPOINT_KIND = 2
_ENDPOINT_KIND_COUNT = 3


class TurnbullIntervals(NamedTuple):
    """Turnbull's (1976) intervals, with Frydman's (1994) splits at the truncation times.

    `lower` and `upper` bound each interval. A row's event is in the intervals
    `event_start:event_stop`, and was observable only in the intervals `window_start:window_stop`.
    Those four arrays hold each distinct combination (pattern) once, and `pattern_indices` maps the
    rows to them.
    """

    lower: np.ndarray  # the lower bound of each interval
    upper: np.ndarray  # the upper bound of each interval
    window_start: np.ndarray
    event_start: np.ndarray
    event_stop: np.ndarray
    window_stop: np.ndarray
    pattern_indices: np.ndarray  # the pattern of each row

    @staticmethod
    def from_records(records: Records, right_truncation: np.ndarray | None) -> TurnbullIntervals:
        """Return the Turnbull intervals, and those in which each row's event can lie.

        `records` holds each row's event-time bounds and entry time, and `right_truncation` the
        latest time at which its event could be observed.
        """
        # An array of length 1 applies to all rows.
        endpoints = [
            np.array([-1.0]) if records.entry is None else records.entry,
            records.lower,
            records.upper,
            np.array([np.inf]) if right_truncation is None else right_truncation,
        ]
        time_ranks, times = pd.factorize(
            np.concatenate(endpoints), sort=True, size_hint=_HASH_TABLE_SIZE_HINT
        )
        split_indices = np.cumsum([len(values) for values in endpoints[:-1]])
        entry_ranks, lower_ranks, upper_ranks, truncation_ranks = np.split(
            time_ranks, split_indices
        )
        lower_endpoint_kinds = np.where(
            records.is_exact, _EXACT_TIME_ENDPOINT_KIND, _OPENING_ENDPOINT_KIND
        )
        lower_endpoint_keys = _ENDPOINT_KIND_COUNT * lower_ranks + lower_endpoint_kinds
        upper_endpoint_keys = _ENDPOINT_KIND_COUNT * upper_ranks + _CLOSING_ENDPOINT_KIND
        endpoint_keys = [
            _ENDPOINT_KIND_COUNT * entry_ranks + _CLOSING_ENDPOINT_KIND,
            lower_endpoint_keys,
            upper_endpoint_keys,
            _ENDPOINT_KIND_COUNT * truncation_ranks + _OPENING_ENDPOINT_KIND,
        ]

        # An innermost interval is an opening endpoint directly followed by a closing endpoint,
        # inside the censoring interval of at least one row.
        key_count = _ENDPOINT_KIND_COUNT * len(times)
        is_key_used = np.zeros(key_count, bool)
        for keys in endpoint_keys:
            is_key_used[keys] = True
        used_keys = np.flatnonzero(is_key_used)
        left_endpoint_keys = used_keys[:-1]
        right_endpoint_keys = used_keys[1:]
        is_innermost_interval = left_endpoint_keys % _ENDPOINT_KIND_COUNT != _CLOSING_ENDPOINT_KIND
        is_innermost_interval &= (
            right_endpoint_keys % _ENDPOINT_KIND_COUNT == _CLOSING_ENDPOINT_KIND
        )
        is_innermost_interval &= (
            sum_covering_ranges(lower_endpoint_keys, upper_endpoint_keys, None, key_count)[
                left_endpoint_keys
            ]
            > 0
        )

        completed_interval_counts = np.bincount(
            right_endpoint_keys[is_innermost_interval], minlength=key_count
        ).cumsum()
        interval_index_columns = [completed_interval_counts[keys] for keys in endpoint_keys]
        deduplicated_columns, pattern_indices = _deduplicate_rows(
            interval_index_columns,
            len(lower_endpoint_keys),
            radix=int(completed_interval_counts[-1]) + 1,
        )
        lower = times[left_endpoint_keys[is_innermost_interval] // _ENDPOINT_KIND_COUNT]
        upper = times[right_endpoint_keys[is_innermost_interval] // _ENDPOINT_KIND_COUNT]
        return TurnbullIntervals._make([lower, upper, *deduplicated_columns, pattern_indices])


def _deduplicate_rows(
    columns: Sequence[np.ndarray], row_count: int, radix: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the distinct rows of `columns`, and the index of each original row among them.

    Each column holds integers below `radix`, and has length `row_count` or 1.
    """
    row_keys = np.zeros(1, np.intp)
    for column in columns:
        if len(column) != row_count:
            continue
        if row_keys.max() >= 2**31:  # renumber to prevent overflow
            row_keys = pd.factorize(row_keys)[0]
        row_keys = row_keys * radix + column
    pattern_indices, unique_keys = pd.factorize(row_keys, size_hint=_HASH_TABLE_SIZE_HINT)
    representative_rows = np.empty(len(unique_keys), np.intp)
    representative_rows[pattern_indices] = np.arange(len(pattern_indices))
    deduplicated_columns = [
        np.broadcast_to(column, row_count)[representative_rows] for column in columns
    ]
    return deduplicated_columns, pattern_indices

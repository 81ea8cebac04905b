"""Detection of delayed entry, as distinct from start-stop rows that continue a follow-up."""

import numpy as np
import pandas as pd

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.numerics.tied_times import TIE_TOLERANCE


def find_entry_times(dataset: SurvivalDataset) -> np.ndarray | None:
    """Return the entry time of each row's subject, or None if every subject enters at 0.

    Raises:
        ModelError: If some start-stop rows enter late and `dataset` does not identify subjects.
    """
    start = dataset.records.entry
    if start is None or not start.any():
        return None
    if not dataset.is_start_stop:
        return start
    stop = dataset.records.lower
    innermost_cluster_codes = next(
        reversed(dataset.cluster_codes_by_level.values()), np.zeros(len(dataset), int)
    )
    if dataset.cluster_codes_by_level and not _has_overlapping_rows(
        start, stop, innermost_cluster_codes
    ):
        # Each innermost cluster is one subject.
        entry_times = pd.Series(start).groupby(innermost_cluster_codes).transform("min").to_numpy()
        return entry_times if entry_times.any() else None

    # A row can continue one that stops at its start time, in the same cluster.
    start_keys, stop_keys = _encode_cluster_times(start, stop, innermost_cluster_codes)
    can_have_next_row = ~dataset.has_event | dataset.has_recurrent_events
    rows_stopping_at_start_time = np.bincount(
        stop_keys[can_have_next_row], minlength=start_keys.max() + 1
    )[start_keys]
    if not rows_stopping_at_start_time.any():
        return start
    rows_with_same_start_time = np.bincount(start_keys)[start_keys]
    if not ((rows_with_same_start_time > rows_stopping_at_start_time) & (start > 0)).any():
        return None
    raise ModelError(
        "Some start-stop rows enter late, and others may continue an earlier row. Identify "
        'subjects with cluster="id", or write Surv(stop, event) with entry= if each has one row.'
    )


def _has_overlapping_rows(start: np.ndarray, stop: np.ndarray, cluster_codes: np.ndarray) -> bool:
    """Return whether any two intervals from `start` to `stop` overlap within one cluster."""
    order = np.lexsort([start, cluster_codes])
    overlaps_previous = start[order][1:] < stop[order][:-1] * (1 - TIE_TOLERANCE)
    is_same_cluster = np.diff(cluster_codes[order]) == 0
    return bool((overlaps_previous & is_same_cluster).any())


def _encode_cluster_times(
    start: np.ndarray, stop: np.ndarray, cluster_codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return an integer key for each (cluster, time) pair, for `start` and then for `stop`.

    Tied times in the same cluster have the same key.
    """
    times, time_indices = np.unique(np.append(start, stop), return_inverse=True)
    differs_from_previous_time = times[1:] > times[:-1] * (1 + TIE_TOLERANCE)
    time_codes = np.append(0, differs_from_previous_time.cumsum())[time_indices]
    _, cluster_time_keys = np.unique(
        np.tile(cluster_codes, 2) * len(times) + time_codes, return_inverse=True
    )
    start_keys, stop_keys = np.split(cluster_time_keys, 2)
    return start_keys, stop_keys

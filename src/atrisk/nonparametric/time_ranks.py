"""The stop and entry times of rows as integer ranks."""

from typing import NamedTuple

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.numerics.tied_times import TIE_TOLERANCE


class TimeRanks(NamedTuple):
    """The stop and entry times of rows as ranks from 1 up, which are equal for tied times."""

    times: np.ndarray  # the time of each rank, with a placeholder for rank 0
    stop: np.ndarray
    entry: np.ndarray | None

    @staticmethod
    def from_dataset(dataset: SurvivalDataset) -> TimeRanks:
        """Return the ranks of the stop and entry times of `dataset`, with each rank's time."""
        stop, _, entry = dataset.records
        all_times = stop if entry is None else np.append(stop, entry)
        distinct_times, time_indices = np.unique(all_times, return_inverse=True)
        previous_times = np.append(-1, distinct_times[:-1])
        starts_rank = distinct_times > previous_times * (1 + TIE_TOLERANCE)
        ranks = starts_rank.cumsum()[time_indices]
        stop_ranks, entry_ranks = np.split(ranks, [len(stop)])
        rank_times = np.append(0, distinct_times[starts_rank])
        if entry is None:
            return TimeRanks(rank_times, stop_ranks, None)
        # A row is at risk at its own event, even if that is tied with its entry.
        has_event = dataset.get_event_types().codes >= 0
        entry_ranks = np.minimum(entry_ranks, stop_ranks - has_event)
        return TimeRanks(rank_times, stop_ranks, entry_ranks)

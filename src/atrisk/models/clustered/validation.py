"""Checks of the data that a random effect is fitted to."""

import numpy as np
import pandas as pd

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, ModelError


def validate_start_stop_rows(dataset: SurvivalDataset, time_at_risk: bool) -> None:
    """Raise if the start-stop rows of `dataset` could be mistaken for left-truncated data.

    They are fitted as intervals at risk, without conditioning on survival to their start. A row
    that starts after 0 and does not follow another, or overlaps another, is ambiguous, and is
    accepted only with `time_at_risk`.
    """
    if not dataset.is_start_stop:
        return
    if dataset.right_truncation_times is not None:
        raise ModelError(
            "Right truncation selects whole records. Write Surv(time, event), with entry=."
        )
    if time_at_risk:
        return
    stop, _, start = dataset.records
    sort_indices = np.lexsort([start, *dataset.cluster_codes_by_level.values()])
    sorted_intervals = pd.DataFrame({"start": start, "stop": stop}).iloc[sort_indices]
    sorted_codes = [codes[sort_indices] for codes in dataset.cluster_codes_by_level.values()]
    previous_stop = sorted_intervals.groupby(sorted_codes)["stop"].shift()
    may_be_left_truncated = (sorted_intervals["start"] > 0) & ~(
        sorted_intervals["start"] >= previous_stop * (1 - 1e-10)
    )
    hint = (
        "If they are left truncated (in the data only because they survived to their start), "
        'write Surv(stop, event) with entry="start". If they are only intervals at risk, as '
        "with recurrent events, add time_at_risk=True."
    )
    message = "begin late, or overlap another row of their cluster"
    dataset.raise_for_rows(
        may_be_left_truncated.sort_index().to_numpy(), message, hint, start=start, stop=stop
    )


def validate_cluster_count(dataset: SurvivalDataset) -> None:
    """Raise `DataError` if `dataset` has fewer than two clusters."""
    if dataset.data_summary.cluster_count < 2:
        raise DataError(f"A random effect needs more than one {dataset.cluster_labels.name!r}.")

"""The order and the labels of residuals that exist only for events, such as Schoenfeld's."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from atrisk.data.survival_dataset import SurvivalDataset


def sort_event_rows(dataset: SurvivalDataset, stop_indices: np.ndarray) -> np.ndarray:
    """Return the row indices of the events of `dataset`, sorted by stratum and then by time.

    `stop_indices` holds the index after each row's last risk set.
    """
    event_row_indices = np.flatnonzero(dataset.has_event)
    order = np.argsort(stop_indices[event_row_indices], kind="stable")
    return event_row_indices[order]


def tabulate_event_residuals(
    dataset: SurvivalDataset,
    event_row_indices: np.ndarray,
    residuals: np.ndarray,
    coefficient_names: Iterable[str],
) -> pd.DataFrame:
    """Return `residuals`, of shape (events, coefficients), indexed by row label and event time.

    The events are the rows `event_row_indices` of `dataset`.
    """
    row_labels = dataset.row_labels.to_flat_index()[event_row_indices]
    event_times = dataset.records.lower[event_row_indices]
    index = pd.MultiIndex.from_arrays([row_labels, event_times], names=["row", "time"])
    return pd.DataFrame(residuals, index, list(coefficient_names))

"""Cross-validation and bootstrap samples of fitted rows, which keep clusters together."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.data.row_selection import take_dataset_rows
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.prediction.predictor import Predictor

MAX_EXPANDED_ROWS = 2_000_000


class Resample(NamedTuple):
    """Rows of a dataset, which may repeat.

    Attributes:
        row_indices: The index of each row in the dataset.
        cluster_codes: New codes for the outermost clusters, or None to keep them.
        has_unit_weights: Whether repeated rows replace the frequency weights.
    """

    row_indices: np.ndarray
    cluster_codes: np.ndarray | None = None
    has_unit_weights: bool = False

    @staticmethod
    def from_dataset(dataset: SurvivalDataset, weights_count_clusters: bool) -> Resample:
        """Return every row of `dataset`, once for each independent unit that it stands for."""
        if len(dataset.formula.random_terms) > 1:
            raise ModelError(
                "Crossed random effects have no independent clusters to resample. Validate the "
                "model on newdata."
            )
        row_indices = np.arange(len(dataset))
        has_clusters = dataset.cluster_codes is not None
        if dataset.weight_type != "frequency" or (has_clusters and not weights_count_clusters):
            return Resample(row_indices)
        counts = dataset.row_weights
        if has_clusters or (counts % 1).any() or counts.sum() > MAX_EXPANDED_ROWS:
            raise ModelError(
                "To be resampled, frequency weights must be whole numbers that count rows, with a "
                f"total of at most {MAX_EXPANDED_ROWS:,}. Validate the model on newdata."
            )
        return Resample(row_indices.repeat(counts.astype(int)), has_unit_weights=True)

    def select_rows(self, indices: np.ndarray, cluster_codes: np.ndarray | None = None) -> Resample:
        """Return the rows of this resample at `indices`, with any new `cluster_codes`."""
        return Resample(self.row_indices[indices], cluster_codes, self.has_unit_weights)

    def apply_to(self, dataset: SurvivalDataset) -> SurvivalDataset:
        """Return these rows of `dataset`."""
        dataset = take_dataset_rows(dataset, self.row_indices)
        if self.has_unit_weights:
            dataset = replace(dataset, weights=np.ones(len(dataset)))
        if self.cluster_codes is None:
            return dataset
        name = next(iter(dataset.cluster_codes_by_level))
        labels = pd.RangeIndex(self.cluster_codes.max() + 1, name=name)
        return replace(
            dataset,
            cluster_codes_by_level=dataset.cluster_codes_by_level | {name: self.cluster_codes},
            cluster_labels_by_level=dataset.cluster_labels_by_level | {name: labels},
        )


class Refitter(NamedTuple):
    """The `dataset` of a fit, and a function that fits the same model to another dataset."""

    dataset: SurvivalDataset
    fit_predictor: Callable[[SurvivalDataset], Predictor]


def get_unit_codes(dataset: SurvivalDataset) -> np.ndarray:
    """Return the code of each row's independent unit: its outermost cluster, or else the row."""
    return np.arange(len(dataset)) if dataset.cluster_codes is None else dataset.cluster_codes


def assign_folds(
    dataset: SurvivalDataset, has_target_event: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the fold of each row of `dataset`, from 0 to `count` - 1, equal within a cluster.

    The folds are balanced in events and follow-up time. Otherwise a fold with many events would
    have low out-of-fold risks, which biases the pooled discrimination downwards.
    """
    unit_codes = get_unit_codes(dataset)
    event_counts = np.bincount(unit_codes, has_target_event)
    if count > (unit_count := len(event_counts)):
        raise ModelError(
            f"folds={count} is more than the {unit_count} independent rows or clusters."
        )
    total_times = np.bincount(unit_codes, dataset.records.lower)
    order = np.lexsort([rng.random(unit_count), total_times, event_counts])
    blocks = np.tile(np.arange(count), (-(-unit_count // count), 1))
    unit_folds = np.empty(unit_count, int)
    unit_folds[order] = rng.permuted(blocks, axis=1).ravel()[:unit_count]
    return unit_folds[unit_codes]


def draw_bootstrap_rows(
    dataset: SurvivalDataset, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the row indices of a bootstrap sample of `dataset`, and any new cluster codes."""
    unit_codes = get_unit_codes(dataset)
    unit_sizes = np.bincount(unit_codes)
    drawn_units = rng.integers(len(unit_sizes), size=len(unit_sizes))
    if dataset.cluster_codes is None:
        return drawn_units, None
    drawn_sizes = unit_sizes[drawn_units]
    new_codes = np.arange(len(drawn_units)).repeat(drawn_sizes)
    offsets = unit_sizes.cumsum()[drawn_units] - drawn_sizes.cumsum()
    sorted_indices = np.arange(len(new_codes)) + offsets[new_codes]
    return np.argsort(unit_codes, kind="stable")[sorted_indices], new_codes

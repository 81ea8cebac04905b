"""Selection of some of the rows of a validated dataset."""

from dataclasses import replace

import numpy as np
import pandas as pd

from atrisk.core.records import Records
from atrisk.data.survival_dataset import SurvivalDataset


def select_dataset_rows(dataset: SurvivalDataset, row_mask: np.ndarray) -> SurvivalDataset:
    """Return the rows of `dataset` where `row_mask` is true, with its columns, knots and strata."""
    if row_mask.all():
        return dataset
    used_row_mask = dataset.used_row_mask.copy()
    used_row_mask[dataset.used_row_mask] = row_mask
    return replace(_take_rows(dataset, np.flatnonzero(row_mask)), used_row_mask=used_row_mask)


def take_dataset_rows(dataset: SurvivalDataset, row_indices: np.ndarray) -> SurvivalDataset:
    """Return the rows of `dataset` at `row_indices`, which may repeat, as a new input table."""
    input_indices = np.flatnonzero(dataset.used_row_mask)[row_indices]
    covariate_values = {
        name: values.iloc[input_indices].reset_index(drop=True)
        for name, values in dataset.covariate_values.items()
    }
    return replace(
        _take_rows(dataset, row_indices),
        used_row_mask=np.ones(len(row_indices), bool),
        covariate_values=covariate_values,
    )


def _take_rows(dataset: SurvivalDataset, row_indices: np.ndarray) -> SurvivalDataset:
    """Return `dataset` at `row_indices`, without changing its attributes by row of the input."""

    def select_values(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[row_indices]

    cluster_codes_by_level = {}
    cluster_labels_by_level = {}
    for name, codes in dataset.cluster_codes_by_level.items():
        cluster_codes_by_level[name], kept_codes = pd.factorize(codes[row_indices])
        cluster_labels_by_level[name] = dataset.cluster_labels_by_level[name][kept_codes]
    event_types = dataset.event_types
    return replace(
        dataset,
        records=Records(*map(select_values, dataset.records)),
        right_truncation_times=select_values(dataset.right_truncation_times),
        weights=select_values(dataset.weights),
        covariates=dataset.covariates.select_rows(row_indices),
        cluster_codes_by_level=cluster_codes_by_level,
        cluster_labels_by_level=cluster_labels_by_level,
        row_labels=dataset.row_labels[row_indices],
        end_reasons=None if dataset.end_reasons is None else dataset.end_reasons.iloc[row_indices],
        event_types=event_types and event_types._replace(codes=event_types.codes[row_indices]),
        background_hazards=select_values(dataset.background_hazards),
    )

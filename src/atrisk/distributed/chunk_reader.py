"""Conversion of each chunk of a partitioned table to a `SurvivalDataset`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from atrisk.data.covariates import CovariateReader
from atrisk.data.reading import read_dataset
from atrisk.data.response import SamplingColumns
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.data.weights import WeightType
from atrisk.formula.parser import Formula
from atrisk.io.missing_codes import strip_text

_WEIGHT_COLUMN = "_weight"


class ChunkReader(NamedTuple):
    """The settings with which workers read every chunk of a partitioned table consistently.

    Attributes:
        formula: The model formula.
        sampling_columns: The names of the entry, right truncation and weight columns.
        covariate_reader: The reader of the design matrices.
        cluster_levels: The names of the cluster columns, outermost first.
        column_labels: The frame's label for each column name.
        level_example_rows: Rows that include every categorical value in the data. They are appended
            to each chunk with weight 0, so that a chunk with no events, or without some factor
            level, is coded like the full data.
        dataset_validator: A function that raises if the model does not support a chunk's dataset.
        weight_type: The weight type of the full data.
    """

    formula: Formula
    sampling_columns: SamplingColumns
    covariate_reader: CovariateReader
    cluster_levels: Sequence[str]
    column_labels: dict[str, Any]
    level_example_rows: pd.DataFrame | None = None
    dataset_validator: Callable[[SurvivalDataset], None] | None = None
    weight_type: WeightType | None = None

    def find_missing_values(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """Return a mask of the missing values in `chunk` that cause a row to be dropped."""
        column_labels = self.column_labels
        response = self.formula.response
        is_missing = chunk[list(column_labels.values())].isna()
        is_missing = is_missing.loc[:, ~is_missing.columns.duplicated()].copy()
        for label in is_missing:
            if chunk[label].dtype.kind == "O":
                is_missing[label] = strip_text(chunk[label]).isna().to_numpy()
        # `read_chunk` handles the columns that only some rows need.
        conditionally_required_columns = [
            column_labels[name]
            for component in [*response.values(), *self.covariate_reader.formula_components]
            for name in component.missing_value_rules.conditional_columns
        ]
        is_missing = is_missing.drop(columns=conditionally_required_columns)
        if "lower" not in response:
            return is_missing
        # An interval is missing only if both of its bounds are.
        lower_labels = [column_labels[name] for name in response["lower"].columns]
        upper_labels = [column_labels[name] for name in response["upper"].columns]
        is_lower_missing = is_missing.filter(lower_labels).any(axis=1)
        is_upper_missing = is_missing.filter(upper_labels).any(axis=1)
        interval_name = " and ".join(bound.name for bound in response.values())
        is_missing = is_missing.drop(columns=lower_labels + upper_labels, errors="ignore")
        is_interval_missing = (is_lower_missing & is_upper_missing).to_numpy()
        return is_missing.assign(**{interval_name: is_interval_missing})

    def find_usable_rows(self, chunk: pd.DataFrame) -> np.ndarray:
        """Return a mask of the rows of `chunk` that are complete and have a nonzero weight."""
        is_usable = ~self.find_missing_values(chunk).any(axis=1)
        if (weight_name := self.sampling_columns.weights) is not None:
            is_usable = is_usable & (chunk[self.column_labels[weight_name]] != 0).fillna(False)
        return np.asarray(is_usable, bool)

    def read_chunk(self, chunk: pd.DataFrame) -> SurvivalDataset:
        """Return the validated dataset of the usable rows of `chunk`."""
        sampling_columns = self.sampling_columns
        if self.level_example_rows is not None:
            weight_label = self.column_labels.get(sampling_columns.weights or "", _WEIGHT_COLUMN)
            if not sampling_columns.weights:
                chunk = chunk.assign(**{weight_label: 1.0})
                sampling_columns = sampling_columns._replace(weights=weight_label)
            chunk = pd.concat([chunk, self.level_example_rows.assign(**{weight_label: 0})])
        dataset = read_dataset(
            self.formula, chunk, sampling_columns, self.covariate_reader, self.cluster_levels
        )
        if self.dataset_validator is not None:
            self.dataset_validator(dataset)
        return replace(dataset, weight_type=self.weight_type)

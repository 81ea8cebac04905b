"""Reading of a `SurvivalDataset` from a formula and a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from atrisk.core.records import Records
from atrisk.core.types import DataLike
from atrisk.data.covariates import CovariateReader
from atrisk.data.landmark import apply_landmark
from atrisk.data.response import Response, SamplingColumns, read_response
from atrisk.data.response_leakage import validate_response_not_covariate
from atrisk.data.summary import RECORD_TYPES, DataSummary  # noqa: F401
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, ModelError
from atrisk.formula.expression import Expression
from atrisk.formula.parser import Formula
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table


def read_dataset(
    formula: Formula,
    data: DataLike,
    sampling_columns: SamplingColumns,
    covariate_reader: CovariateReader,
    cluster_columns: Sequence[str] = (),
    is_continuous: bool = True,
    end_reason: Expression | None = None,
    landmark: float | None = None,
) -> SurvivalDataset:
    """Read and validate `data`, and drop the rows with a missing value or a weight of 0.

    Args:
        formula: The formula whose response is read.
        data: A data frame, a file path or a `Source`.
        sampling_columns: The names of the entry, right-truncation and weight columns.
        covariate_reader: The reader of the covariates, which is fitted here unless it already is.
        cluster_columns: The names of the cluster columns, outermost first.
        is_continuous: Whether the model's event times are continuous, which excludes time 0.
        end_reason: The column or condition of the `cause` or `administrative` option.
        landmark: The time at which follow-up starts. Rows that end by then are dropped too.
    """
    for option, name in sampling_columns._asdict().items():
        if not isinstance(name, str | None):
            raise ModelError(f'{option} must be the name of a column, as in {option}="name".')
    required_columns = [
        *formula.columns,
        *covariate_reader.columns,
        *(end_reason.columns if end_reason else []),
        *cluster_columns,
        *sampling_columns.columns,
    ]
    table = Table(data, required_columns)
    response = read_response(formula, table, sampling_columns, is_continuous)
    if covariate_reader.terms:  # a nonparametric curve has only strata
        validate_response_not_covariate(
            formula, sampling_columns.entry, covariate_reader.columns, table.column_names
        )
    covariate_values, covariate_reader = covariate_reader.read_and_fit(table)
    cluster_ids = {name: table.read_column(name, ColumnType.IDENTIFIER) for name in cluster_columns}

    missing_masks = _merge_missing_masks(
        response.missing_masks,
        covariate_reader.compute_missing_masks(covariate_values)
        | {name: pd.isna(ids.array) for name, ids in cluster_ids.items()},
    )
    missing_counts = {name: int(mask.sum()) for name, mask in missing_masks.items()}
    is_complete = np.ones(len(table.row_labels), bool)
    for mask in missing_masks.values():
        is_complete &= ~mask
    is_row_used = _find_used_rows(is_complete, missing_counts, response, sampling_columns)
    records = response.records
    landmark_notes = []
    if landmark is not None:
        records, is_row_used, note = apply_landmark(records, is_row_used, landmark, table)
        landmark_notes.append(note)

    def select_used_rows(column: Any) -> Any:
        return column if column is None or is_row_used.all() else column[is_row_used]

    cluster_codes: dict[str, np.ndarray] = {}
    cluster_labels: dict[str, pd.Index] = {}
    for name, ids in cluster_ids.items():
        cluster_codes[name], unique_ids = pd.factorize(select_used_rows(ids))
        cluster_labels[name] = pd.Index(unique_ids, name=name)
    covariates, covariate_reader = covariate_reader.encode_rows(
        table, covariate_values, is_row_used
    )
    end_reasons = None
    if end_reason is not None:  # a missing reason drops no row, since most rows need none
        all_end_reasons = end_reason.read_values(table, ColumnType.CATEGORY)
        end_reasons = all_end_reasons[is_row_used].rename(end_reason.name)
    lower_bounds, upper_bounds, entry_times = records
    if entry_times is not None:
        lower_bounds = np.maximum(lower_bounds, entry_times)
    return SurvivalDataset(
        formula=formula,
        sampling_columns=sampling_columns,
        records=Records(*map(select_used_rows, (lower_bounds, upper_bounds, entry_times))),
        right_truncation_times=select_used_rows(response.right_truncation_times),
        weights=select_used_rows(response.weights),
        covariates=covariates,
        covariate_reader=covariate_reader,
        cluster_codes_by_level=cluster_codes,
        cluster_labels_by_level=cluster_labels,
        row_labels=select_used_rows(table.row_labels),
        used_row_mask=is_row_used,
        dropped_count=int((~is_complete).sum()),
        missing_counts=missing_counts,
        notes=[*landmark_notes, *table.notes.values()],
        end_reasons=end_reasons,
        covariate_values=covariate_values,
        background_hazards=select_used_rows(response.background_hazards),
    )


def _merge_missing_masks(*mask_mappings: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Combine several mappings from column name to missing-value mask, by logical OR.

    Columns with no missing value are omitted from the result.
    """
    merged_masks: dict[str, np.ndarray] = {}
    for masks in mask_mappings:
        for name, mask in masks.items():
            merged_masks[name] = merged_masks.get(name, False) | mask
    return {name: mask for name, mask in merged_masks.items() if mask.any()}


def _find_used_rows(
    is_complete: np.ndarray,
    missing_counts: Mapping[str, int],
    response: Response,
    sampling_columns: SamplingColumns,
) -> np.ndarray:
    """Return a mask of the rows that are in `is_complete` and have a positive `response` weight.

    If there are none, raise a DataError that reports the `missing_counts` by column, or the weight
    column in `sampling_columns`.
    """
    if not is_complete.any():
        missing_counts_text = ", ".join(
            f"{name!r} in {count}" for name, count in missing_counts.items()
        )
        raise DataError(
            f"Each of the {len(is_complete)} rows has a missing value: {missing_counts_text}."
        )
    if response.weights is None:
        return is_complete
    is_complete_with_positive_weight = is_complete & (response.weights > 0)
    if not is_complete_with_positive_weight.any():
        raise DataError(f"Every complete row has a weight of 0 in {sampling_columns.weights!r}.")
    return is_complete_with_positive_weight

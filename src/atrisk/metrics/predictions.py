"""Reading and validation of the scores and risks that a metric evaluates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.numeric_options import parse_nonnegative_numbers
from atrisk.core.types import DataLike
from atrisk.data.response import to_float_array
from atrisk.errors import DataError, ModelError
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table
from atrisk.metrics.sample import EvaluationSample

type ModelPredictions = str | Sequence[str] | ArrayLike
type Predictions = ModelPredictions | Mapping[str, ModelPredictions]
type ArraysByModel = dict[str | None, np.ndarray]  # the key is None for a single, unnamed model


def read_scores(sample: EvaluationSample, data: DataLike, score: Predictions) -> ArraysByModel:
    """Return by model the `score` of each row of `sample`. A list names one column per model."""
    if len(column_names := _list_column_names(score)) > 1:
        score = {name: name for name in column_names}
    matrices = _read_matrices(sample, data, "score", score, 1)
    return {model: matrix[0] for model, matrix in matrices.items()}


def read_risks(
    sample: EvaluationSample, data: DataLike, risks: Predictions, times: ArrayLike
) -> tuple[np.ndarray, ArraysByModel]:
    """Return the validated `times`, and by model the `risks` with shape (times, rows)."""
    time_points = parse_horizons(times, sample.given)
    matrices = _read_matrices(sample, data, "risks", risks, len(time_points))
    for matrix in matrices.values():
        minimum, maximum = matrix.min(axis=0), matrix.max(axis=0)
        sample.dataset.raise_for_rows(
            (minimum < 0) | (maximum > 1),
            "have a risk that is not between 0 and 1",
            "risks takes the probability of the event by each time, which is 1 minus survival.",
            risk=np.where(minimum < 0, minimum, maximum),
        )
    return time_points, matrices


def parse_horizons(times: ArrayLike, given: float) -> np.ndarray:
    """Return `times` as a vector, or raise ModelError unless they are all after `given`."""
    time_points = parse_nonnegative_numbers("times", times)
    if time_points.min() <= given:
        raise ModelError(
            f"times must be after {given:g}, from which the risks are measured, and "
            f"{time_points.min():g} is not."
        )
    return time_points


def validate_increasing_times(times: np.ndarray) -> None:
    """Raise ModelError unless `times` is strictly increasing."""
    if (np.diff(times) <= 0).any():
        raise ModelError("times must be in increasing order, without repeated values.")


def validate_baseline_risks(sample: EvaluationSample, risks: np.ndarray) -> None:
    """Raise ModelError if `risks`, of shape (times, rows), vary over a subject's rows."""
    dataset = sample.dataset
    if not dataset.is_start_stop:
        return
    subject_columns = list(dataset.cluster_codes_by_level.values())
    subject_risks = pd.DataFrame(risks.T).groupby(subject_columns).transform("first")
    if not np.allclose(subject_risks.to_numpy().T, risks, rtol=1e-9, atol=0):
        raise ModelError(
            "The predictions change between a subject's start-stop rows, so they are not risks "
            "from one origin. Use metrics.concordance or metrics.log_likelihood, or give one row "
            "for each subject, with the prediction made at a landmark time given=."
        )


def _list_column_names(predictions: Any) -> list[str]:
    """Return the column names that `predictions` consists of, or [] if it holds values."""
    if isinstance(predictions, str):
        return [predictions]
    is_sequence = isinstance(predictions, list | tuple | pd.Index)
    if is_sequence and all(isinstance(name, str) for name in predictions):
        return list(predictions)
    return []


def _read_matrices(
    sample: EvaluationSample, data: DataLike, option: str, predictions: Any, column_count: int
) -> ArraysByModel:
    """Return by model the `predictions` for `sample`, with shape (`column_count`, rows).

    `option` is the parameter's name in error messages.
    """
    predictions_by_model = predictions if isinstance(predictions, Mapping) else {None: predictions}
    if not predictions_by_model:
        raise ModelError(f"{option} has no model.")
    used_row_mask = sample.dataset.used_row_mask
    matrices = {}
    for model, model_predictions in predictions_by_model.items():
        matrix = _read_matrix(data, option, model_predictions)
        if matrix.shape != (column_count, len(used_row_mask)):
            raise DataError(
                f"{option} must have shape ({len(used_row_mask)}, {column_count}), with a row for "
                f"each row of the data and a column for each time, not {matrix.T.shape}."
            )
        matrices[model] = matrix if used_row_mask.all() else matrix[:, used_row_mask]
        sample.dataset.raise_for_rows(
            np.isnan(matrices[model]).any(axis=0),
            f"have a missing value in {option}",
            "Remove those rows, so that every model is evaluated on the same ones.",
            time=sample.dataset.records.lower,
        )
    return matrices


def _read_matrix(data: DataLike, option: str, predictions: Any) -> np.ndarray:
    """Return `predictions`, an array or columns of `data`, with shape (columns, rows)."""
    if column_names := _list_column_names(predictions):
        table = Table(data, column_names)
        columns = [table.read_column(name, ColumnType.NUMBER) for name in column_names]
        return np.array([to_float_array(column) for column in columns])
    is_labelled = isinstance(predictions, pd.Series | pd.DataFrame)
    if is_labelled and isinstance(data, pd.DataFrame) and not predictions.index.equals(data.index):
        raise DataError(
            f"The index of {option} differs from that of the data. Reindex it or, if the rows are "
            "in the same order, pass .to_numpy()."
        )
    try:
        return np.atleast_2d(np.asarray(predictions, float).T)
    except TypeError, ValueError:
        raise ModelError(f"{option} takes column names, or an array of numbers.") from None

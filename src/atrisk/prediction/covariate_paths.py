"""Prediction along paths of time-varying covariates, by summing the hazard of each segment."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.core.row_violations import RowViolation
from atrisk.data.covariates import CovariateReader, Covariates
from atrisk.formula.expression import Expression
from atrisk.io.column_types import ColumnType
from atrisk.numerics.tied_times import TIE_TOLERANCE
from atrisk.prediction.new_data import NewData, build_table, read_complete_rows
from atrisk.prediction.predictor import Predictor


class CovariatePath(NamedTuple):
    """The rows of one subject's `covariates`, each of which applies from its start to the next."""

    label: object
    covariates: Covariates
    start_times: np.ndarray  # increasing


def read_paths(
    reader: CovariateReader, data: NewData, start: str, id_column: str | None
) -> list[CovariatePath]:
    """Return the paths in `data`, with covariates encoded by `reader`, in order of appearance.

    `start` is the column or expression of the rows' start times. `id_column` identifies the paths,
    or is None if there is one.
    """
    start_expression = Expression.from_option(start)
    path_table = build_table(reader, data, *start_expression.columns, *filter(None, [id_column]))
    start_times = start_expression.read_values(path_table, ColumnType.NUMBER).to_numpy(float)
    ids = pd.Series(np.zeros(len(start_times), int))
    if id_column is not None:
        ids = path_table.read_column(id_column, ColumnType.IDENTIFIER)
    path_codes, labels = pd.factorize(ids)
    complete_rows = read_complete_rows(reader, path_table, given=0.0)
    keys = pd.DataFrame({"path": path_codes, "start": start_times})
    violations = [
        RowViolation(
            ~complete_rows.is_complete | (path_codes < 0),
            "have a missing value",
            "A path needs every covariate at all times. Carry the last value forward.",
        ),
        RowViolation(
            ~((start_times >= 0) & (start_times < np.inf)),
            f"have a missing, negative or infinite {start!r}",
            "Give the time from which each row's covariates apply.",
        ),
        RowViolation(
            keys.duplicated(keep=False).to_numpy(),
            "start at the same time as another row of their path",
            "If the rows are of several subjects, name their column with id=.",
        ),
    ]
    path_table.raise_for_violations(violations, {start: start_times})
    order = np.lexsort([start_times, path_codes])
    rows_by_path = np.split(order, np.bincount(path_codes).cumsum()[:-1])
    return [
        CovariatePath(
            label, complete_rows.covariates.select_rows(row_indices), start_times[row_indices]
        )
        for label, row_indices in zip(labels, rows_by_path, strict=True)
    ]


def tabulate_path_estimates(
    estimate_path: Callable[[CovariatePath], tuple[CurveEstimates, float]],
    request: PredictionRequest,
    paths: Sequence[CovariatePath],
    id_column: str | None,
) -> pd.DataFrame:
    """Return the predictions of `request` along `paths`, labelled in `id_column`.

    `estimate_path` returns one path's estimates, and the time from which they accumulate.
    """
    log_cumhaz, standard_errors = np.empty((2, len(paths), len(request.points)))
    origins = np.empty(len(paths))
    for index, path in enumerate(paths):
        estimates, origins[index] = estimate_path(path)
        log_cumhaz[index], standard_errors[index] = estimates.value[0], estimates.standard_error[0]
    label_columns: dict[str, object] = {}
    if id_column is not None:
        label_columns[id_column] = [path.label for path in paths]
    if origins.any():
        label_columns["given"] = origins
    estimates = CurveEstimates(log_cumhaz, standard_errors[..., None])
    return request.tabulate_estimates(estimates, label_columns)


@np.errstate(all="ignore")
def estimate_path_cumhaz(
    predictor: Predictor, request: PredictionRequest, path: CovariatePath
) -> tuple[CurveEstimates, float]:
    """Return the log cumulative hazard of `predictor` along `path`, at the times in `request`.

    Also return the time from which it accumulates. The estimates are NaN before that time.
    """
    first_row = path.covariates.select_rows(slice(0, 1))
    (origin,) = predictor.get_conditioning_times(first_row, path.start_times[:1])
    times = request.points
    stop_times = np.append(path.start_times[1:], np.inf)
    cumhaz = np.zeros(len(times))
    loadings = np.zeros((len(times), 1))
    for index in np.flatnonzero(stop_times > origin).tolist():
        start_time = max(path.start_times[index], origin)
        is_started = times >= start_time if start_time == origin else times > start_time
        if not is_started.any():
            break
        segment_times, time_indices = np.unique(
            np.minimum(times[is_started], stop_times[index]), return_inverse=True
        )
        # A population's loadings refer to the same variables in every call, so they can be added.
        segment = predictor.estimate_curves(
            request._replace(points=segment_times, averages_hazards=True),
            path.covariates.select_rows(slice(index, index + 1)),
            np.full(1, start_time),
            np.ones(1),
        )
        segment_cumhaz = np.exp(segment.value[0, time_indices])
        segment_loadings = np.zeros((len(times), segment.loadings.shape[-1]))
        segment_loadings[is_started] = segment_cumhaz[:, None] * segment.loadings[0, time_indices]
        cumhaz[is_started] += segment_cumhaz
        loadings = loadings + segment_loadings
    estimates = CurveEstimates.from_positive_values(cumhaz[None], loadings[None])
    return estimates.mask_with_nan(times * (1 + TIE_TOLERANCE) < origin), float(origin)

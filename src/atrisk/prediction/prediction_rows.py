"""The rows of a call to `predict`, from new data or the fitted data, and their table of results."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.core.row_violations import RowViolation, raise_for_violations
from atrisk.data.covariates import CovariateReader, Covariates
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, ModelError, format_items
from atrisk.io.column_types import ColumnType
from atrisk.prediction.cluster_members import ClusterMembers
from atrisk.prediction.new_data import NewData, build_table, read_complete_rows
from atrisk.prediction.predictor import Predictor

_MAX_MEMBER_BATCH_SIZE = 2**10  # each row's posterior has up to a few thousand nodes


class PredictionRows(NamedTuple):
    """The rows to predict for.

    Attributes:
        labels: The label of every row.
        is_complete: Whether each row has every value. The other fields have only those rows.
        covariates: The encoded covariates.
        option_values: The value in each row of "given", and of "times" if that is a column.
        cluster_ids: The cluster identifiers at each requested level.
    """

    labels: pd.Index
    is_complete: np.ndarray
    covariates: Covariates
    option_values: dict[str, np.ndarray]
    cluster_ids: list[pd.Series]

    @staticmethod
    def from_new_data(
        reader: CovariateReader,
        data: NewData | None,
        options: Mapping[str, float | str],
        cluster_columns: Sequence[str],
    ) -> PredictionRows:
        """Return the rows of `data`, with the covariates of `reader`, `options` and clusters."""
        input_table = build_table(reader, data, *options.values(), *cluster_columns)
        is_complete, covariates, option_values = read_complete_rows(reader, input_table, **options)
        id_columns = [
            input_table.read_column(name, ColumnType.IDENTIFIER) for name in cluster_columns
        ]
        hint = 'Give its cluster, or use effect="marginal".'
        violations = [
            RowViolation(is_complete & ids.isna().to_numpy(), f"have no {name!r}", hint)
            for name, ids in zip(cluster_columns, id_columns, strict=True)
        ]
        input_table.raise_for_violations(violations, {})
        cluster_ids = [ids[is_complete] for ids in id_columns]
        return PredictionRows(
            input_table.row_labels, is_complete, covariates, option_values, cluster_ids
        )

    @staticmethod
    def from_dataset(
        dataset: SurvivalDataset, options: Mapping[str, float | str], cluster_columns: Sequence[str]
    ) -> PredictionRows:
        """Return the rows of `dataset`, with the numbers or columns `options` and the clusters."""
        values_by_option = {
            name: _read_fitted_option(dataset, name, x) for name, x in options.items()
        }
        is_complete = np.isfinite(list(values_by_option.values())).all(0)
        if not is_complete.any():
            raise DataError(f"Every row has a missing value in {format_items(options.values())}.")
        row_indices = np.flatnonzero(is_complete)
        cluster_ids = [
            pd.Series(dataset.cluster_labels_by_level[name][codes[row_indices]])
            for name, codes in dataset.cluster_codes_by_level.items()
            if name in cluster_columns
        ]
        return PredictionRows(
            dataset.row_labels,
            is_complete,
            dataset.covariates.select_rows(row_indices),
            {name: column[row_indices] for name, column in values_by_option.items()},
            cluster_ids,
        )

    def validate_row_times(self) -> None:
        """Raise DataError if a row's own time is infinite or is before its value of "given"."""
        times, given = self.option_values["times"], self.option_values["given"]
        violation = RowViolation(
            (times < given) | np.isinf(times),
            "have a time that is infinite or before given",
            "times and given must be finite, and measured from the same origin.",
        )
        labels = self.labels[self.is_complete]
        raise_for_violations([violation], {"times": times, "given": given}, labels)


def _read_fitted_option(
    dataset: SurvivalDataset, option_name: str, value: float | str
) -> np.ndarray:
    """Return `value`, a number or a time column of the response, for each row of `dataset`."""
    if not isinstance(value, str):
        return np.full(len(dataset), parse_nonnegative_number(option_name, value))
    lower, upper, entry = dataset.records
    entry = np.zeros(len(dataset)) if entry is None else entry
    times_by_role = {"time": lower, "start": entry, "stop": lower, "lower": lower, "upper": upper}
    times_by_column = {
        expression.text.strip(): times_by_role[role]
        for role, expression in dataset.formula.response.items()
        if role in times_by_role
    }
    if dataset.sampling_columns.entry is not None:
        times_by_column[dataset.sampling_columns.entry] = entry
    if value not in times_by_column:
        raise ModelError(
            f"Without newdata, {option_name} can name only the fit's times "
            f"({format_items(times_by_column)}), not {value!r}. Give the rows as newdata."
        )
    return times_by_column[value]


def tabulate_predictions(
    predictor: Predictor,
    request: PredictionRequest,
    rows: PredictionRows,
    members: ClusterMembers | None,
) -> pd.DataFrame:
    """Return the predictions of `request` by `predictor` for `rows`, in the order of the rows.

    With `members`, they are conditional on the fitted records of each row's cluster.
    """
    start_times = rows.option_values["given"]
    row_times = rows.option_values.get("times")
    key_columns = {"row": np.flatnonzero(rows.is_complete)}
    if request.point_column:
        conditioning_times = predictor.get_conditioning_times(rows.covariates, start_times)
        if conditioning_times.any():
            key_columns["given"] = conditioning_times

    batch_size = max(predictor.max_batch_cells // request.point_count, 1)
    row_order = np.arange(rows.covariates.row_count)
    if members is not None:
        batch_size = min(batch_size, _MAX_MEMBER_BATCH_SIZE)
        row_order = np.argsort(members.codes_by_level[0], kind="stable")
    prediction_tables = []
    for indices in np.split(row_order, range(batch_size, len(row_order), batch_size)):
        covariates = rows.covariates.select_rows(indices)
        if row_times is not None:
            request = request._replace(points=row_times[indices, None])
        if members is None:
            estimates = predictor.estimate_row_curves(request, covariates, start_times[indices])
        else:
            estimates = predictor.estimate_member_curves(
                request, covariates, start_times[indices], members.select_rows(indices)
            )
        batch_keys = {name: column[indices] for name, column in key_columns.items()}
        prediction_tables.append(request.tabulate_estimates(estimates, batch_keys))

    if len(incomplete_indices := np.flatnonzero(~rows.is_complete)):
        if row_times is not None:
            request = request._replace(points=np.full(1, np.nan))
        nan_values = np.full((len(incomplete_indices), request.point_count), np.nan)
        nan_estimates = CurveEstimates(nan_values, nan_values[..., None])
        prediction_tables.append(
            request.tabulate_estimates(nan_estimates, {"row": incomplete_indices})
        )
    predictions = pd.concat(prediction_tables, ignore_index=True)
    if len(incomplete_indices) or members is not None:
        predictions = predictions.sort_values("row", kind="stable", ignore_index=True)
    return predictions.assign(row=rows.labels.to_flat_index()[predictions["row"]])

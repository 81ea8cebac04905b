"""The public measures of calibration: the observed/expected ratio, the slope and the curve."""

from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.types import DataLike
from atrisk.errors import get_choice
from atrisk.metrics.estimates import build_table, list_model_rows
from atrisk.metrics.horizon_predictions import HorizonPredictions
from atrisk.metrics.predictions import Predictions
from atrisk.metrics.recalibration import (
    estimate_calibration_slope,
    estimate_observed_expected_ratio,
    list_group_rows,
    list_spline_rows,
)
from atrisk.metrics.sample import SampleOptions


def calibration(
    response: str,
    data: DataLike,
    *,
    risks: Predictions,
    times: ArrayLike,
    cause: str | None = None,
    of: Any = None,
    entry: str | None = None,
    given: float | None = None,
    weights: str | None = None,
    weight_type: str | None = None,
    cluster: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Estimate the observed/expected ratio and the calibration slope, which should both be 1.

    The slope is that of a weighted regression of the outcome on the predicted risk, both on the
    complementary log-log scale. It is below 1 if the predictions are too extreme.

    Args:
        response: The observed outcome, such as "Surv(time, event)".
        data: A data frame, a mapping of columns, or the path of a file.
        risks: The predicted probabilities of the event by `times`: a column name for each time, or
            an array of shape (rows, times). A mapping from model names to these compares models.
        times: The prediction horizons.
        cause: Under competing risks, the column that gives the cause of each event.
        of: The cause of interest.
        entry: The column of left truncation (delayed entry) times.
        given: The time at which the predictions are made, for those who are then event-free. By
            default 0, or the earliest entry.
        weights: The column of row weights.
        weight_type: "sampling" or "frequency", as in `fit`.
        cluster: The column that identifies clusters, for cluster-robust standard errors.
        level: The confidence level.

    Returns:
        A row for each time, metric ("observed_expected" or "calibration_slope") and model, with
        estimate, std.error, conf.low, conf.high and n. Later models have their paired difference
        from the first.

    Raises:
        DataError: If a record or a prediction is invalid, or the data do not determine the metric.
        ModelError: If an option is invalid, or the metric is not valid for the records.
    """
    options = SampleOptions(cause, of, entry, given, weights, weight_type, cluster)
    predictions = HorizonPredictions.from_data("Calibration", response, data, risks, times, options)
    sample = predictions.sample
    rows = []
    for outcomes, model_risks in predictions.iterate_horizons():
        ratios, slopes = {}, {}
        for model, risk in model_risks.items():
            ratios[model] = estimate_observed_expected_ratio(sample, outcomes, risk)
            slopes[model] = estimate_calibration_slope(outcomes, risk)
        for metric, estimates in {"observed_expected": ratios, "calibration_slope": slopes}.items():
            rows += list_model_rows(sample, estimates, level, metric=metric, time=outcomes.time)
    return build_table(sample, rows)


def calibration_curve(
    response: str,
    data: DataLike,
    *,
    risks: Predictions,
    times: ArrayLike,
    method: str = "groups",
    groups: int | None = None,
    cause: str | None = None,
    of: Any = None,
    entry: str | None = None,
    given: float | None = None,
    weights: str | None = None,
    weight_type: str | None = None,
    cluster: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Estimate the observed risk as a function of the predicted risk, at each of `times`.

    Args:
        response: The observed outcome, such as "Surv(time, event)".
        data: A data frame, a mapping of columns, or the path of a file.
        risks: The predicted probabilities of the event by `times`: a column name for each time, or
            an array of shape (rows, times). A mapping from model names to these compares models.
        times: The prediction horizons.
        method: "groups" for quantile groups of predicted risk, or "spline" for a smooth curve.
        groups: The number of groups, or of points on the smooth curve. By default 50 points, or
            between 2 and 10 groups with about 20 events in each.
        cause: Under competing risks, the column that gives the cause of each event.
        of: The cause of interest.
        entry: The column of left truncation (delayed entry) times.
        given: The time at which the predictions are made, for those who are then event-free. By
            default 0, or the earliest entry.
        weights: The column of row weights.
        weight_type: "sampling" or "frequency", as in `fit`.
        cluster: The column that identifies clusters, for cluster-robust standard errors.
        level: The confidence level.

    Returns:
        A row for each time, model and point, with the predicted risk in the column predicted, and
        the observed risk in estimate, std.error, conf.low and conf.high.

    Raises:
        DataError: If a record or a prediction is invalid, or the data do not determine the metric.
        ModelError: If an option is invalid, or the metric is not valid for the records.
    """
    list_rows = get_choice(
        "method", method, {"groups": list_group_rows, "spline": list_spline_rows}
    )
    options = SampleOptions(cause, of, entry, given, weights, weight_type, cluster)
    predictions = HorizonPredictions.from_data("Calibration", response, data, risks, times, options)
    rows = []
    for outcomes, model_risks in predictions.iterate_horizons():
        for model, risk in model_risks.items():
            model_column = {} if model is None else {"model": model}
            curve_rows = list_rows(predictions.sample, outcomes, risk, groups, level)
            rows += [model_column | row for row in curve_rows]
    return build_table(predictions.sample, rows)

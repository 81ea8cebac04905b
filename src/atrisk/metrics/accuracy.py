"""The public proper scoring rules: the Brier score and the held-out log-likelihood."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.types import DataLike
from atrisk.errors import ModelError
from atrisk.metrics.estimates import Estimate, build_table, list_model_rows
from atrisk.metrics.horizon_metrics import compute_null_brier_score, estimate_brier_score
from atrisk.metrics.horizon_predictions import HorizonPredictions
from atrisk.metrics.log_score import compute_interpolated_log_scores, estimate_mean_log_score
from atrisk.metrics.predictions import Predictions, read_risks, validate_increasing_times
from atrisk.metrics.sample import SampleOptions, read_sample

_BRIER_SCORE_NAME = "The Brier score"


def brier_score(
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
    """Estimate the mean squared error of predicted risks at each of `times`.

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
        A row for each time and model, with time, estimate, std.error, conf.low, conf.high, n and
        null_brier, the score of the Kaplan-Meier or Aalen-Johansen risk. Later models have their
        paired difference from the first.

    Raises:
        DataError: If a record or a prediction is invalid, or the data do not determine the metric.
        ModelError: If an option is invalid, or the metric is not valid for the records.
    """
    options = SampleOptions(cause, of, entry, given, weights, weight_type, cluster)
    predictions = HorizonPredictions.from_data(
        _BRIER_SCORE_NAME, response, data, risks, times, options
    )
    rows = []
    for outcomes, model_risks in predictions.iterate_horizons():
        estimates = {
            model: estimate_brier_score(outcomes, risk) for model, risk in model_risks.items()
        }
        for row in list_model_rows(predictions.sample, estimates, level, time=outcomes.time):
            rows.append(row | {"null_brier": compute_null_brier_score(outcomes)})
    return build_table(predictions.sample, rows)


def integrated_brier_score(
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
    """Estimate the mean Brier score from the first of `times` to the last, by the trapezoid rule.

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
        A row for each model, with the columns of `brier_score` other than time.

    Raises:
        DataError: If a record or a prediction is invalid, or the data do not determine the metric.
        ModelError: If an option is invalid, or the metric is not valid for the records.
    """
    options = SampleOptions(cause, of, entry, given, weights, weight_type, cluster)
    predictions = HorizonPredictions.from_data(
        _BRIER_SCORE_NAME, response, data, risks, times, options
    )
    sample, time_points, _ = predictions
    validate_increasing_times(time_points)
    if len(time_points) < 2:
        raise ModelError("An integral needs at least two times. For one time, use brier_score.")
    relative_widths = np.diff(time_points) / np.ptp(time_points)
    time_weights = np.convolve(relative_widths, [0.5, 0.5]).tolist()
    totals = dict.fromkeys(predictions.risks, Estimate(0.0, np.zeros(len(sample.dataset))))
    null_score = 0.0
    for weight, (outcomes, model_risks) in zip(
        time_weights, predictions.iterate_horizons(), strict=True
    ):
        null_score += weight * compute_null_brier_score(outcomes)
        for model, risk in model_risks.items():
            total, score = totals[model], estimate_brier_score(outcomes, risk)
            totals[model] = Estimate(
                total.value + weight * score.value, total.influence + weight * score.influence
            )
    rows = [row | {"null_brier": null_score} for row in list_model_rows(sample, totals, level)]
    return build_table(sample, rows)


def log_likelihood(
    response: str,
    data: DataLike,
    *,
    risks: Predictions,
    times: ArrayLike,
    competing_risks: Predictions | None = None,
    right_truncation: str | None = None,
    cause: str | None = None,
    of: Any = None,
    entry: str | None = None,
    given: float = 0.0,
    weights: str | None = None,
    weight_type: str | None = None,
    cluster: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Compute the mean log-likelihood of predicted curves, a proper score for any record.

    The hazard is constant between `times`. Exact and right-censored records are censored at the
    last time. For other records, `times` must extend to every finite bound.

    Args:
        response: The observed outcome, such as "Surv(time, event)".
        data: A data frame, a mapping of columns, or the path of a file.
        risks: The predicted probabilities of the event by `times`: a column name for each time, or
            an array of shape (rows, times). A mapping from model names to these compares models.
        times: The prediction horizons.
        competing_risks: With `cause`, the predicted probabilities of any other cause by `times`, in
            the layout of `risks`.
        right_truncation: The column of right truncation times.
        cause: Under competing risks, the column that gives the cause of each event.
        of: The cause of interest.
        entry: The column of left truncation (delayed entry) times.
        given: The time at which the predictions are made, for those who are then event-free.
        weights: The column of row weights.
        weight_type: "sampling" or "frequency", as in `fit`.
        cluster: The column that identifies clusters, for cluster-robust standard errors.
        level: The confidence level.

    Returns:
        A row for each model, with estimate, std.error, conf.low, conf.high and n. The estimate is
        the mean per row, or per cluster of start-stop rows, and higher is better. Later models have
        their paired difference from the first.

    Raises:
        DataError: If a record or a prediction is invalid, or the data do not determine the metric.
        ModelError: If an option is invalid, or the metric is not valid for the records.
    """
    options = SampleOptions(
        cause, of, entry, given, weights, weight_type, cluster, right_truncation
    )
    sample = read_sample(response, data, options)
    time_points, target_risks = read_risks(sample, data, risks, times)
    validate_increasing_times(time_points)
    other_risks: dict[Any, np.ndarray] = {}
    if competing_risks is not None:
        _, other_risks = read_risks(sample, data, competing_risks, times)
    if set(other_risks) != (set(target_risks) if sample.has_competing_risks else set()):
        raise ModelError(
            "competing_risks goes with cause=, and gives each model's risks of any other cause. "
            "To evaluate the risks of one cause alone, use metrics.brier_score."
        )
    estimates = {}
    for model, matrix in target_risks.items():
        scores = compute_interpolated_log_scores(
            sample, time_points, matrix, other_risks.get(model)
        )
        estimates[model] = estimate_mean_log_score(sample, scores)
    return build_table(sample, list_model_rows(sample, estimates, level))

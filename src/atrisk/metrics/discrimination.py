"""The public measures of discrimination: concordance and the time-dependent AUC."""

from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.types import DataLike
from atrisk.metrics.concordance_index import estimate_concordance, resolve_weighting
from atrisk.metrics.estimates import build_table, list_model_rows
from atrisk.metrics.horizon_metrics import estimate_auc
from atrisk.metrics.horizon_predictions import HorizonPredictions
from atrisk.metrics.predictions import Predictions, read_scores
from atrisk.metrics.sample import SampleOptions, read_sample


def concordance(
    response: str,
    data: DataLike,
    *,
    score: Predictions,
    weighting: str | None = None,
    tau: float | None = None,
    cause: str | None = None,
    of: Any = None,
    entry: str | None = None,
    given: float | None = None,
    weights: str | None = None,
    weight_type: str | None = None,
    cluster: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Estimate the probability that the earlier event of a pair has the higher score (C-index).

    Args:
        response: The observed outcome, such as "Surv(time, event)".
        data: A data frame, a mapping of columns, or the path of a file.
        score: A column name or an array, in which higher values predict earlier events. A list of
            column names, or a mapping from model names to scores, compares models.
        weighting: "harrell" weights the comparable pairs equally. "uno" weights them by the inverse
            probability of being observed. The default is "harrell", or "uno" under delayed entry
            or competing risks.
        tau: The last event time to count. By default all are counted.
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
        A row for each model, with estimate, std.error, conf.low, conf.high, weighting, n and
        Harrell's counts of pairs. Later models have their paired difference from the first.

    Raises:
        DataError: If a record or a prediction is invalid, or the data do not determine the metric.
        ModelError: If an option is invalid, or the metric is not valid for the records.
    """
    options = SampleOptions(cause, of, entry, given, weights, weight_type, cluster)
    sample = read_sample(response, data, options)
    sample.validate_right_censoring("Concordance")
    weighting = resolve_weighting(sample, weighting)
    tau = None if tau is None else parse_nonnegative_number("tau", tau)
    estimates, pair_counts = {}, []
    for model, scores in read_scores(sample, data, score).items():
        estimates[model], model_counts = estimate_concordance(sample, scores, weighting, tau)
        pair_counts.append(model_counts)
    rows = list_model_rows(sample, estimates, level)
    for row, model_counts in zip(rows, pair_counts, strict=True):
        row.update(model_counts, weighting=weighting)
    return build_table(sample, rows)


def auc(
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
    """Estimate the area under the cumulative/dynamic ROC curve at each of `times`.

    It is the probability that a subject with the event by that time has a higher predicted risk
    than one without. Subjects with a competing event are controls.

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
        A row for each time and model, with time, estimate, std.error, conf.low, conf.high and n.
        Later models have their paired difference from the first.

    Raises:
        DataError: If a record or a prediction is invalid, or the data do not determine the metric.
        ModelError: If an option is invalid, or the metric is not valid for the records.
    """
    options = SampleOptions(cause, of, entry, given, weights, weight_type, cluster)
    predictions = HorizonPredictions.from_data("The AUC", response, data, risks, times, options)
    rows = []
    for outcomes, model_risks in predictions.iterate_horizons():
        estimates = {model: estimate_auc(outcomes, risk) for model, risk in model_risks.items()}
        rows += list_model_rows(predictions.sample, estimates, level, time=outcomes.time)
    return build_table(predictions.sample, rows)

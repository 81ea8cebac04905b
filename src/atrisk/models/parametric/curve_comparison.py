"""Comparison of the fitted survival curve of a whole dataset with its nonparametric estimate."""

import numpy as np
import pandas as pd

from atrisk.core.prediction import PredictionRequest
from atrisk.models.parametric.row_diagnostics import ParametricRows, subdivide_intervals
from atrisk.nonparametric.kaplan_meier import KaplanMeier
from atrisk.nonparametric.step_function import StepFunction
from atrisk.nonparametric.weighted_records import WeightedRecords

_MAX_TABULATED_TIMES = 30
_MAX_ROW_COUNT = 4_000  # the fitted curve is computed from a subsample of this size
_SUBINTERVAL_COUNT = 4  # between adjacent tabulated times


def compare_curves(rows: ParametricRows, robust: bool) -> pd.DataFrame:
    """Tabulate the fitted survival curve of `rows` beside its nonparametric estimate.

    With `robust`, the nonparametric standard errors are robust. Under left truncation, both curves
    start once a tenth of the rows have entered.
    """
    from atrisk.nonparametric.turnbull import Turnbull

    dataset = rows.dataset
    weighted_records = WeightedRecords.from_dataset(dataset, robust)
    nonparametric_curve: StepFunction
    if dataset.has_only_right_censoring:
        nonparametric_curve = KaplanMeier(
            dataset.records, weighted_records.weights, weighted_records.units
        )
    else:
        nonparametric_curve = Turnbull(
            dataset.records,
            dataset.right_truncation_times,
            weighted_records.weights,
            weighted_records.units,
        )

    step_times = nonparametric_curve.upper[nonparametric_curve.upper < np.inf]
    start_time = float(np.quantile(rows.entry, 0.1))
    if start_time:
        start_index = int(np.searchsorted(step_times, start_time))
        start_time = step_times[min(start_index, len(step_times) - 1)]
    step_times = step_times[step_times > start_time]
    time_count = min(_MAX_TABULATED_TIMES, len(step_times))
    times = step_times[np.unique(np.linspace(0, len(step_times) - 1, time_count).astype(int))]

    request = PredictionRequest.from_options("survival", 0, None, 0.95)._replace(points=times)
    estimates = nonparametric_curve.compute_estimates(request, start_time, np.inf)
    table = request.tabulate_estimates(estimates, {"given": [start_time]})
    fitted_survival = _compute_fitted_survival(rows, np.append(start_time, times))
    if len(times) and rows.is_right_truncated.all():
        # The nonparametric curve is then conditional on an event by the last time.
        fitted_survival = (fitted_survival - fitted_survival[-1]) / (1 - fitted_survival[-1])
    table.insert(2, "fitted", fitted_survival)
    return table.rename(columns={"estimate": "nonparametric"})


@np.errstate(all="ignore")
def _compute_fitted_survival(rows: ParametricRows, times: np.ndarray) -> np.ndarray:
    """Return survival from `times[0]` to each later time, from the mean hazard of the risk set.

    That is what a nonparametric curve estimates. The mean of the rows' survival curves differs from
    it when covariates affect entry or censoring.
    """
    stride = -(-rows.row_count // _MAX_ROW_COUNT)
    row_indices = np.arange(0, rows.row_count, stride)
    grid = subdivide_intervals(times, _SUBINTERVAL_COUNT)
    cumhaz = rows.compute_cumhaz(
        np.tile(row_indices, len(grid)), grid.repeat(len(row_indices)), from_entry=False
    ).reshape(len(grid), -1)
    risk_weights = _compute_risk_weights(rows, row_indices, grid, cumhaz)
    total_weights = risk_weights.sum(1)
    weighted_cumhaz_increments = (risk_weights * np.diff(cumhaz, axis=0)).sum(1)
    cumhaz_increments = np.where(
        total_weights == 0, 0.0, weighted_cumhaz_increments / total_weights
    )
    return np.exp(-cumhaz_increments.cumsum()[_SUBINTERVAL_COUNT - 1 :: _SUBINTERVAL_COUNT])


def _compute_risk_weights(
    rows: ParametricRows, row_indices: np.ndarray, grid: np.ndarray, cumhaz: np.ndarray
) -> np.ndarray:
    """Return the expected weight at risk of each row in each interval of the time `grid`.

    `row_indices` selects from the fitted `rows`. `cumhaz` holds their cumulative hazards, with
    shape (grid times, rows). The result has shape (grid intervals, rows).
    """
    midpoints = (grid[1:] + grid[:-1])[:, None] / 2
    entry = rows.entry[row_indices]
    entry_cumhaz = rows.compute_cumhaz(row_indices, entry, from_entry=False)
    cumhaz_since_entry = (cumhaz[1:] + cumhaz[:-1]) / 2 - entry_cumhaz

    # Within its censoring interval, a row is at risk with a probability below 1.
    event_cumhaz = rows.event_interval.cumhaz[row_indices]
    survival_cumhaz = rows.survival_interval.cumhaz[row_indices]
    log_survival = np.clip(survival_cumhaz - cumhaz_since_entry, -event_cumhaz, 0)
    interval_probabilities = 1 - np.expm1(log_survival) / np.expm1(-event_cumhaz)
    is_before_follow_up_end = midpoints < rows.lower[row_indices]
    observed_at_risk_probabilities = np.where(
        event_cumhaz == 0, is_before_follow_up_end, interval_probabilities
    )

    # A right-truncated row also represents similar subjects whose events were too late to sample.
    truncation_cumhaz = rows.truncation_interval.cumhaz[row_indices]
    truncated_at_risk_counts = (
        rows.is_right_truncated[row_indices]
        * np.exp(-np.maximum(cumhaz_since_entry, truncation_cumhaz))
        / rows.compute_inclusion_probabilities()[row_indices]
    )
    weights = rows.dataset.row_weights[row_indices] * (midpoints > entry)
    return (observed_at_risk_probabilities + truncated_at_risk_counts) * weights

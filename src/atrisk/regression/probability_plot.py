"""Probability plots: nonparametric estimates and fitted lines on a distribution's paper."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.prediction import PredictionRequest
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.inference.fitted_model import FittedModel
from atrisk.nonparametric.kaplan_meier import KaplanMeier
from atrisk.nonparametric.step_function import StepFunction
from atrisk.nonparametric.weighted_records import WeightedRecords
from atrisk.plotting.probability_paper import ProbabilitySeries, draw_probability_series
from atrisk.plotting.records import get_time_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CONDITION_COUNT = 12
PROBABILITY_CAPTION = (
    "Nonparametric estimates (points) and the fitted model (lines) on probability paper, where the "
    "paper's distribution is a straight line."
)

_GRID_SIZE = 200
_MAX_PLOTTED_POINTS = 2_000  # in each condition
_START_QUANTILE = 0.1  # of the entry times: earlier risk sets are too small to plot from


class Conditions(NamedTuple):
    """The distinct combinations of the covariate values in a dataset, such as stress levels."""

    combinations: pd.DataFrame  # a row for each combination, in sorted order
    codes: np.ndarray  # each data row's index into `combinations`

    @staticmethod
    def from_dataset(dataset: SurvivalDataset) -> Conditions:
        """Return the conditions of the rows of `dataset`. Without covariates there is one."""
        if not dataset.covariate_values:
            return Conditions(pd.DataFrame(index=[0]), np.zeros(len(dataset), int))
        frame = pd.DataFrame(dataset.covariate_values)[dataset.used_row_mask]
        codes = frame.groupby(list(frame), observed=True, dropna=False).ngroup().to_numpy()
        _, first_row_indices = np.unique(codes, return_index=True)
        return Conditions(frame.iloc[first_row_indices].reset_index(drop=True), codes)


def format_conditions(conditions: pd.DataFrame) -> list[str]:
    """Return a label such as "temp=170, volts=200" for each row of `conditions`."""
    return [
        ", ".join(
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in conditions.iloc[index].items()
        )
        for index in range(len(conditions))
    ]


def draw_probability_plot(
    fit: FittedModel, ax: Axes, *, paper: str | None = None, level: float = 0.95
) -> float:
    """Draw a probability plot of `fit` on `ax`, and return the figure height in inches.

    `paper` is "weibull", "lognormal", "loglogistic" or "exponential", by default that of the
    fitted family. The bands are pointwise Wald confidence intervals at `level`.
    """
    series = list_probability_series(fit, level)
    paper = paper or fit.predictor.probability_paper
    return draw_probability_series(ax, series, paper, get_time_label(fit.get_dataset()))


def list_probability_series(fit: FittedModel, level: float) -> Sequence[ProbabilitySeries]:
    """Return the points, fitted line and band at confidence `level` of each condition of `fit`."""
    dataset = fit.get_dataset()
    fit._validate_survival_is_defined(None)
    if fit.predictor.is_net_survival:
        raise ModelError('The data have no plotting positions for net survival. Plot "survival".')
    conditions = Conditions.from_dataset(dataset)
    if len(conditions.combinations) > MAX_CONDITION_COUNT:
        raise ModelError(
            "A probability plot has a line for each combination of covariate values, up to "
            f"{MAX_CONDITION_COUNT}, and there are {len(conditions.combinations):,}. Use "
            'plot("fitted").'
        )
    bounds = np.append(dataset.records.lower, dataset.records.upper)
    bounds = bounds[(bounds > 0) & (bounds < np.inf)]
    times = np.union1d(
        np.geomspace(bounds.min() / 1e3, bounds.max() * 1e3, _GRID_SIZE),
        np.geomspace(bounds.min() / 1.2, bounds.max() * 1.2, _GRID_SIZE),
    )
    weighted_records = WeightedRecords.from_dataset(dataset, robust=False)
    series = []
    for code, label in enumerate(format_conditions(conditions.combinations)):
        row_mask = conditions.codes == code
        covariates = dataset.covariates.select_rows(np.flatnonzero(row_mask)[:1])

        def predict_risks(prediction_times: np.ndarray) -> pd.DataFrame:
            request = PredictionRequest.from_options("risk", prediction_times, None, level)
            estimates = fit.predictor.estimate_curves(request, covariates, np.zeros(1), None)  # noqa: B023
            return request.tabulate_estimates(estimates, {})

        point_times, point_risks = compute_plotting_positions(
            weighted_records.select_rows(row_mask),
            lambda time: float(predict_risks(np.array([time]))["estimate"].iloc[0]),
        )
        stride = 1 + len(point_times) // _MAX_PLOTTED_POINTS
        risks, lower, upper = predict_risks(times)[["estimate", "conf.low", "conf.high"]].T.values
        # The risk increases, so a later upper bound also holds earlier, as just after a threshold.
        upper = np.fmin.accumulate(upper[::-1])[::-1]
        band = np.append(times, times[::-1]), np.append(lower, upper[::-1])
        points = point_times[::stride], point_risks[::stride]
        series.append(ProbabilitySeries(label, points, (times, risks), band))
    return series


def compute_plotting_positions(
    weighted_records: WeightedRecords, compute_fitted_risk: Callable[[float], float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (times, cumulative probabilities) of the points of `weighted_records`.

    As in Meeker and Escobar (1998), an exact time is at the midpoint of the
    nonparametric estimate's jump, and an interval at its upper end. Under truncation the estimate
    is conditional, so the model's `compute_fitted_risk(time)` supplies the unobserved probability.
    """
    from atrisk.nonparametric.turnbull import Turnbull

    records, truncation_times, weights, _, _ = weighted_records
    if not (records.upper < np.inf).any():
        return np.zeros(0), np.zeros(0)
    curve: StepFunction
    if truncation_times is None and (records.is_exact | (records.upper == np.inf)).all():
        curve = KaplanMeier(records, weights)
    else:
        curve = Turnbull(records, truncation_times, weights)

    start_time = 0.0
    if records.entry is not None:
        entry_quantile = np.quantile(
            records.entry, _START_QUANTILE, method="inverted_cdf", weights=weights
        )
        # An early risk set with no survivors would make every later estimate 1.
        exhausted_times = curve.upper[:-1][curve.hazard[:-1] == np.inf]
        start_time = max([float(entry_quantile), *exhausted_times])
    is_straddling_start = (curve.lower < start_time) & (start_time < curve.upper)
    start_time = max([start_time, *curve.upper[is_straddling_start & (curve.upper < np.inf)]])
    is_plotted = (curve.upper > start_time) & (curve.upper < np.inf) & (curve.hazard > 0)
    risks = -np.expm1(-curve.hazard[is_plotted].cumsum())
    is_exact = (curve.lower == curve.upper)[is_plotted]
    positions = risks - is_exact * np.diff(risks, prepend=0) / 2

    start_risk = compute_fitted_risk(start_time) if start_time else 0.0
    end_time = np.inf if truncation_times is None else truncation_times.max()
    end_risk = compute_fitted_risk(end_time) if end_time < np.inf else 1.0
    is_below_one = positions < 1
    point_times = curve.upper[is_plotted][is_below_one]
    return point_times, start_risk + (end_risk - start_risk) * positions[is_below_one]

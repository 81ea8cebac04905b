"""`Reliability`, the result of a reliability analysis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from atrisk.core import tables
from atrisk.core.links import LOGIT_LINK
from atrisk.core.report_content import PlotSpec, ReportChecks, ReportContent
from atrisk.core.result import ResultBase
from atrisk.data.covariates import Covariates
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.models.reliability.bounds import LifeEstimator
from atrisk.models.reliability.quantities import LifeQuantity
from atrisk.plotting.probability_paper import ProbabilitySeries, draw_probability_series
from atrisk.plotting.records import get_time_label
from atrisk.regression.probability_plot import (
    MAX_CONDITION_COUNT,
    PROBABILITY_CAPTION,
    Conditions,
    format_conditions,
    list_probability_series,
)
from atrisk.regression.result import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BAND_PROBABILITY_COUNT = 8  # each needs a search for its bounds
_BAND_PROBABILITY_RANGE = 0.01, 0.99  # extended down to the lowest point
_MAX_PLOTTED_PREDICTIONS = 3  # conditions
_MISSING_VALUE_NOTE = (
    "A dash marks a value that could not be computed accurately: the mean is infinite or nearly "
    "so, or the likelihood has no regular maximum at the bound. Fix a parameter, or choose another "
    "method="
)
_ZERO_FAILURE_DESCRIPTION = (
    "No unit failed, so life has a lower bound and no estimate. Life is assumed to follow a "
    "Weibull distribution of the given shape. At the bound, the probability that no unit fails is "
    "one minus the confidence level."
)


@dataclass(frozen=True, eq=False, repr=False)
class Reliability(ResultBase):
    """Life percentiles, mean life and reliability with confidence bounds, from `reliability`.

    Attributes:
        fit: The fitted regression, or None if no unit failed.
        table: A row for each condition and quantity. The columns are the covariates, quantity,
            time (of a reliability), estimate, std.error, conf.low and conf.high.
    """

    fit: Fit | None
    table: pd.DataFrame
    _dataset: SurvivalDataset
    _estimator: LifeEstimator
    _conditions: pd.DataFrame
    _covariates: Covariates  # a row for each of `_conditions`

    def tidy(self) -> pd.DataFrame:
        """Tabulate the estimates and bounds.

        Returns:
            A copy of `table`.
        """
        return self.table.copy()

    def summary(self) -> tables.Summary:
        """Return the fitted model, and then the life quantities with their bounds, as text."""
        model_sections = [self._format_zero_failure_heading()]
        if self.fit is not None:
            model_sections = list(map(list, self.fit.summary().sections))
        return tables.Summary.from_sections([*model_sections, *self._format_life_sections()])

    def to_dict(self) -> dict[str, Any]:
        """Return the "method", "level", "bound", the rows of the "table" and the "fit" for JSON."""
        return {
            "method": self._estimator.title,
            "level": self._estimator.level,
            "bound": self._estimator.bound,
            "table": tables.replace_nonfinite_with_none(self.table).to_dict("records"),
            "fit": None if self.fit is None else self.fit.to_dict(),
        }

    def list_plots(self) -> dict[str, PlotSpec]:
        caption = (
            f"{PROBABILITY_CAPTION} The shaded bands are pointwise "
            f"{self._describe_bounds()} for the conditions of the table."
        )
        if self.fit is None:
            caption = f"The line of the {self._describe_bounds()} on life."
            return {"probability": PlotSpec(self._draw_probability_plot, caption)}
        condition_count = len(Conditions.from_dataset(self._dataset).combinations)
        in_report = condition_count <= MAX_CONDITION_COUNT
        plots = {"probability": PlotSpec(self._draw_probability_plot, caption, in_report)}
        return plots | self.fit.list_plots() | plots

    def build_report(self) -> ReportContent:
        life_sections = self._format_life_sections()
        if self.fit is None:
            title, *heading = self._format_zero_failure_heading()
            return ReportContent(title, [heading], [_ZERO_FAILURE_DESCRIPTION], life_sections)
        content = self.fit.build_report()
        return content._replace(estimates=[*life_sections, *content.estimates])

    def run_report_checks(self) -> ReportChecks:
        return ReportChecks() if self.fit is None else self.fit.run_report_checks()

    def _describe_bounds(self) -> str:
        """Return a phrase such as "95% two-sided Wald bounds"."""
        estimator = self._estimator
        return f"{100 * estimator.level:g}% {estimator.bound} {estimator.title} bounds"

    def _format_zero_failure_heading(self) -> list[str]:
        data_summary = self._dataset.data_summary
        return [
            "Life test with no failures",
            self._dataset.formula.text,
            *data_summary.format_lines(),
            *data_summary.format_truncation_lines(),
            *self._estimator.list_assumptions(),
        ]

    def _format_life_sections(self) -> list[list[str]]:
        """Return the lines of the table of life quantities, and of any note on missing values."""
        condition_labels = np.repeat(
            format_conditions(self._conditions), len(self.table) // len(self._conditions)
        )
        *_, names, times, estimates, _, lower, upper = (column for _, column in self.table.items())
        columns = {"estimate": estimates, "lower": lower, "upper": upper}
        if self._estimator.bound != "two-sided":
            del columns["upper" if self._estimator.bound == "lower" else "lower"]
        if self.fit is None:
            del columns["estimate"]
        cells_by_row = []
        for condition, name, time, *life_values in zip(
            condition_labels, names, times, *columns.values(), strict=True
        ):
            quantity_label = name if np.isnan(time) else f"{name} at {time:,.10g}"
            label = f"{condition}: {quantity_label}" if condition else quantity_label
            cells_by_row.append(
                [label, *(_format_life_value(value, np.isnan(time)) for value in life_values)]
            )
        lines = [
            f"Life, with {self._describe_bounds()}",
            *tables.format_table(["", *columns], cells_by_row),
        ]
        has_missing_values = any(column.isna().any() for column in columns.values())
        return [lines, [_MISSING_VALUE_NOTE] if has_missing_values else []]

    def _draw_probability_plot(self, ax: Axes, *, paper: str | None = None) -> float:
        """Draw the data, and the predicted conditions with their bounds, on the given `paper`."""
        series_by_label = {}
        default_paper = "weibull"
        if self.fit is not None:
            default_paper = self.fit.predictor.probability_paper
            series_by_label = {
                series.label: series._replace(band=None)
                for series in list_probability_series(self.fit, self._estimator.level)
            }
        labels = format_conditions(self._conditions)
        point_risks = [risk for series in series_by_label.values() for risk in series.points[1]]
        probability_range = np.array(_BAND_PROBABILITY_RANGE)
        probability_range[0] = min([probability_range[0], *point_risks])
        log_odds_range = np.log(probability_range / (1 - probability_range))
        probabilities = LOGIT_LINK.inverse(np.linspace(*log_odds_range, _BAND_PROBABILITY_COUNT))
        if self.fit is None or len(labels) <= _MAX_PLOTTED_PREDICTIONS:
            for index, label in enumerate(labels[:MAX_CONDITION_COUNT]):
                predicted_series = self._predict_series(index, label, probabilities)
                tested_series = series_by_label.get(label)
                if tested_series is not None and len(tested_series.points[0]):
                    predicted_series = tested_series._replace(band=predicted_series.band)
                series_by_label[label] = predicted_series
        series = list(series_by_label.values())
        time_label = get_time_label(self._dataset)
        return draw_probability_series(ax, series, paper or default_paper, time_label)

    def _predict_series(
        self, condition_index: int, label: str, probabilities: np.ndarray
    ) -> ProbabilitySeries:
        """Return the quantiles of one condition at `probabilities` as a line, with their bounds."""
        covariates = self._covariates.select_rows(np.array([condition_index]))
        quantities = [LifeQuantity("quantile", probability) for probability in probabilities]
        quantile_table = tabulate_quantities(self._estimator, covariates, quantities)
        quantiles, lower, upper = quantile_table[["estimate", "conf.low", "conf.high"]].to_numpy().T
        no_points = np.zeros(0), np.zeros(0)
        if self.fit is None:
            label = f"{label}: lower bound" if label else "Lower bound"
            return ProbabilitySeries(label, no_points, (lower, probabilities), None, True)
        # A one-sided band extends from the bound to the estimate.
        lower = quantiles if self._estimator.bound == "upper" else lower
        upper = quantiles if self._estimator.bound == "lower" else upper
        band = np.append(lower, upper[::-1]), np.append(probabilities, probabilities[::-1])
        return ProbabilitySeries(label, no_points, (quantiles, probabilities), band, True)


def tabulate_quantities(
    estimator: LifeEstimator, covariates: Covariates, quantities: list[LifeQuantity]
) -> pd.DataFrame:
    """Return each of `quantities` with its bounds by `estimator`, for each row of `covariates`."""
    quantity_records = []
    for index in range(covariates.row_count):
        row_covariates = covariates.select_rows(np.array([index]))
        for quantity in quantities:
            estimates = estimator.estimate_quantity(row_covariates, quantity)
            estimate_and_bounds = (
                quantity.build_request().tabulate_estimates(estimates, {}).iloc[0, -4:]
            )
            quantity_records.append(
                {"quantity": quantity.label, "time": quantity.time, **estimate_and_bounds.to_dict()}
            )
    return pd.DataFrame(quantity_records)


def _format_life_value(value: float, is_time: bool) -> str:
    """Return `value` as text: a time if `is_time`, or else a reliability that may be near 1."""
    if is_time and 1_000 <= value < 1e12:
        return f"{value:,.0f}"
    if not is_time and 0.999 < value < 1:
        return f"{value:.{min(2 - int(np.log10(1 - value)), 15)}f}"
    return tables.format_numbers(value)[0]

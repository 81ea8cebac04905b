"""`Validation`, the result of `Fit.validate`, with its calibration plots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from atrisk.core import tables
from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.report_content import PlotSpec, ReportContent
from atrisk.core.result import ResultBase
from atrisk.errors import ModelError, format_items
from atrisk.plotting.style import COLOURS, GREY, draw_confidence_band, draw_legend

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_PLOT_HEIGHT = 4.8  # inches
_MAX_REPORTED_PLOTS = 6
_METRIC_TITLES = {
    "harrell_concordance": "Harrell's concordance",
    "uno_concordance": "Uno's concordance",
    "auc": "AUC",
    "brier_score": "Brier score",
    "scaled_brier_score": "Scaled Brier score",
    "observed_expected": "Observed/expected",
    "calibration_slope": "Calibration slope",
    "log_likelihood": "Mean log-likelihood",
}
_METHOD_DESCRIPTIONS = {
    "external": "The model's predictions are evaluated on the given rows, without refitting it.",
    "cv": (
        "Each row is predicted by the model fitted to the other folds, with clusters kept "
        "together. The intervals treat those predictions as fixed."
    ),
    "bootstrap": (
        "Each estimate and its interval are the apparent ones minus the optimism: the mean amount "
        "by which a refitted model scores higher on its bootstrap sample than on the original "
        "rows. The calibration plots show out-of-bag predictions."
    ),
}
_METRIC_DESCRIPTION = (
    "Concordance and the AUC measure discrimination, and are 0.5 for uninformative predictions. "
    "The Brier score is a mean squared error, and its scaled form is the proportion by which that "
    "is below the error of the overall risk. The observed/expected ratio and the calibration slope "
    "should be 1. Censoring and entry times are assumed to be independent of event times and risks."
)


@dataclass(frozen=True, eq=False, repr=False)
class Validation(ResultBase):
    """The discrimination, accuracy and calibration of a fit, as returned by `Fit.validate`.

    Attributes:
        table: The estimates, which `tidy` describes.
        calibration: The observed risk in quantile groups of predicted risk, at each time.
        smooth_calibration: The observed risk as a smooth function of predicted risk, at each time.
        method: "external", "cv" or "bootstrap".
        level: The confidence level.
        heading: The lines that describe the model and the validation rows.
        notes: Remarks, such as why a metric is omitted.
    """

    table: pd.DataFrame
    calibration: pd.DataFrame
    smooth_calibration: pd.DataFrame
    method: str
    level: float
    heading: Sequence[str]
    notes: Sequence[str]

    def tidy(self) -> pd.DataFrame:
        """Tabulate the metrics.

        Returns:
            A row for each metric and time, with the columns metric, time, estimate, std.error,
            conf.low and conf.high. After resampling, apparent is the value on the fitted rows.
        """
        return self.table.copy()

    def summary(self) -> tables.Summary:
        """Return the model, the validation rows and the metrics as text."""
        apparent_columns = [] if self.method == "external" else ["apparent"]
        header = ["Metric", "time", "estimate", "std.error", f"{100 * self.level:g}% interval"]
        rows = [
            [
                _METRIC_TITLES[row["metric"]],
                f"{row['time']:g}",
                *tables.format_numbers(row["estimate"], row["std.error"]),
                tables.format_interval(row["conf.low"], row["conf.high"]),
                *tables.format_numbers(*(row[name] for name in apparent_columns)),
            ]
            for row in self.table.to_dict("records")
        ]
        table = tables.format_table([*header, *apparent_columns], rows)
        return tables.Summary.from_sections([self.heading, table, self.notes])

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics and the grouped calibration curves as plain values for JSON."""
        return {
            "method": self.method,
            "level": self.level,
            "metrics": tables.replace_nonfinite_with_none(self.table).to_dict("records"),
            "calibration": tables.replace_nonfinite_with_none(self.calibration).to_dict("records"),
            "notes": list(self.notes),
        }

    def build_report(self) -> ReportContent:
        """Return the report's sections on the data, the method and the metrics."""
        descriptions = [_METHOD_DESCRIPTIONS[self.method], _METRIC_DESCRIPTION]
        return super().build_report()._replace(model=descriptions)

    def list_plots(self) -> dict[str, PlotSpec]:
        """Return "calibration", for the last time, and plots such as "calibration:1" for others."""
        times = self.calibration["time"].unique()[::-1].tolist()
        plots = {}
        for index, time in enumerate(times):
            caption = (
                f"Observed against predicted risk by time {time:g}, in quantile groups and as a "
                "smooth curve, with confidence intervals. The diagonal is perfect calibration."
            )
            plots[f"calibration:{time:g}" if index else "calibration"] = PlotSpec(
                partial(self._draw_calibration, time=time), caption, index < _MAX_REPORTED_PLOTS
            )
        return plots

    def _draw_calibration(self, ax: Axes, time: float) -> float:
        """Draw the calibration at `time` on `ax`, and return the figure's height in inches."""
        time = parse_nonnegative_number("time", time)
        groups = self.calibration[self.calibration["time"] == time]
        curve = self.smooth_calibration[self.smooth_calibration["time"] == time]
        if groups.empty:
            times = self.calibration["time"].unique().tolist()
            raise ModelError(f"time must be one of the validated times: {format_items(times)}.")
        plotted_columns = ["predicted", "estimate", "conf.high"]
        highest_risk = np.nanmax(np.vstack([groups[plotted_columns], curve[plotted_columns]]))
        axis_limit = min(1.05 * highest_risk, 1.0)
        handles: list[Artist] = [
            *ax.plot([0, axis_limit], [0, axis_limit], "--", color=GREY, linewidth=0.8),
            *ax.plot(
                groups["predicted"], groups["estimate"], "o", color="k", markersize=4, zorder=3
            ),
        ]
        names = ["Perfect calibration", "Groups of predicted risk"]
        ax.vlines(groups["predicted"], groups["conf.low"], groups["conf.high"], "k", linewidth=0.8)
        if not curve.empty:
            handles += ax.plot(curve["predicted"], curve["estimate"], color=COLOURS[0])
            names.append("Smooth curve")
            draw_confidence_band(ax, curve["predicted"], curve["conf.low"], curve["conf.high"], 0)
        ax.set(xlim=(0, axis_limit), ylim=(0, axis_limit), aspect="equal")
        ax.set(xlabel=f"Predicted risk by time {time:g}", ylabel="Observed risk")
        draw_legend(ax, handles, names, loc="upper left")
        return _PLOT_HEIGHT

"""Plots of the estimates and the positivity diagnostics of each treatment regime."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from atrisk.causal.data.layout import Visit
from atrisk.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MIN_PROBABILITY = 1e-12  # the lower end of a logarithmic axis


def draw_risk_curves(ax: Axes, curves: pd.DataFrame, first_visit: Visit) -> float:
    """Draw each regime's risk in `curves` from 0 at `first_visit`, and return the plot's height."""
    from matplotlib.ticker import MaxNLocator

    regime_groups = curves.groupby("regime", sort=False)
    lines_by_label = {}
    for index, (regime, curve) in enumerate(regime_groups):
        time = np.append(first_visit.time, curve["time"])
        risk, lower, upper = (
            np.append(0, curve[column_name]) for column_name in ("risk", "conf.low", "conf.high")
        )
        (lines_by_label[regime],) = ax.plot(
            time, risk, marker="o", markersize=3, **style.get_line_style(index)
        )
        if len(regime_groups) <= style.MAX_BAND_COUNT:
            style.draw_confidence_band(ax, time, lower, upper, index)
    style.draw_legend(ax, list(lines_by_label.values()), list(lines_by_label))
    is_wide_data = first_visit.recorded_time is None
    time_label = (
        "Intervals completed" if is_wide_data else style.format_label(first_visit.time_name)
    )
    ax.set(xlabel=time_label, ylabel="Risk", xlim=(first_visit.time, None), ylim=(0, None))
    if is_wide_data:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return style.FIGURE_HEIGHT


def draw_estimates(ax: Axes, table: pd.DataFrame, axis_label: str) -> float:
    """Draw each estimate in `table` with its confidence interval, and return the plot's height."""
    ax.set_xlabel(axis_label)
    return style.draw_interval_rows(
        ax, list(table["term"]), table["estimate"], table["conf.low"], table["conf.high"]
    )


def draw_positivity(ax: Axes, diagnostics: pd.DataFrame) -> float:
    """Plot each regime's cumulative probability of adherence by visit, and return the height.

    `diagnostics` is the table of `Result.diagnostics`. The height is in inches.
    """
    from matplotlib.ticker import MaxNLocator

    regime_groups = diagnostics.groupby("regime", sort=False)
    lines_by_label = {}
    for index, (regime, table) in enumerate(regime_groups):
        x_positions = table["visit"] + 0.4 * ((index + 0.5) / len(regime_groups) - 0.5)
        line_style = style.get_line_style(index)
        colour = line_style["color"]
        min_probabilities = table["g_min"].clip(lower=_MIN_PROBABILITY)
        ax.vlines(x_positions, min_probabilities, table["g_max"], color=colour, alpha=0.6)
        (lines_by_label[regime],) = ax.plot(
            x_positions, table["g_median"], marker="o", markersize=4, **line_style
        )
        if table["g_bound"].min() > _MIN_PROBABILITY:
            (bound_line,) = ax.plot(
                x_positions, table["g_bound"], color=colour, linestyle=":", marker="_"
            )
            lines_by_label.setdefault("lower bound", bound_line)
    style.set_ratio_scale(ax, "y")
    labels = sorted(lines_by_label, key=lambda label: label == "lower bound")
    handles = [lines_by_label[label] for label in labels]
    style.draw_legend(ax, handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
    ax.set(xlabel="Visit", ylabel="Cumulative probability of following")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return style.FIGURE_HEIGHT

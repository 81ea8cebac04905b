"""Plots of a sensitivity analysis against the assumed Kendall's tau between event and dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from atrisk.plotting import style
from atrisk.plotting.forest import select_terms

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


_TAU_AXIS_LABEL = "Kendall's tau between event and dropout"
_LINE_STYLES = ("-", "--", ":", "-.")


def draw_effects_by_tau(
    table: pd.DataFrame, ratio_label: str, ax: Axes, *, terms: str | Sequence[str] | None = None
) -> float:
    """Plot the exponentiated coefficients of `terms` against Kendall's tau on `ax`.

    `table` is `Sensitivity.table`, and `ratio_label` labels the y axis. Returns the figure height.
    """
    selected_terms = select_terms(pd.Index(table["term"].unique()), terms)
    lines = {}
    for index, term in enumerate(selected_terms):
        term_rows = table[table["term"] == term]
        taus = term_rows["tau"]
        ratio, lower_bounds, upper_bounds = np.exp(
            term_rows[["estimate", "conf.low", "conf.high"]].to_numpy().T
        )
        (lines[term],) = ax.plot(
            taus, ratio, marker="o", markersize=3, **style.get_line_style(index)
        )
        if len(selected_terms) <= style.MAX_BAND_COUNT:
            style.draw_confidence_band(ax, taus, lower_bounds, upper_bounds, index)
    ax.axvline(0, color=style.GREY, linewidth=0.8, linestyle=":")
    style.set_ratio_scale(ax, "y")
    style.draw_legend(ax, list(lines.values()), list(lines))
    ax.set(xlabel=_TAU_AXIS_LABEL, ylabel=ratio_label)
    return style.FIGURE_HEIGHT


def draw_survival_by_tau(table: pd.DataFrame, ax: Axes) -> float:
    """Plot the standardised survival curve at each tau, and return the figure height.

    `table` is `Sensitivity.curves`. Colour shows tau, and line style the covariate values.
    """
    from matplotlib import colormaps  # slow to import

    columns_before_time = table.columns[1 : table.columns.get_loc("time")]
    covariates = list(columns_before_time.drop("given", errors="ignore"))
    groups = table.groupby(covariates, sort=False) if covariates else [((), table)]
    max_abs_tau = table["tau"].abs().max() or 1
    tau_lines: dict[str, Line2D] = {}
    covariate_lines: dict[str, Line2D] = {}
    for index, (covariate_values, group) in enumerate(groups):
        line_style = _LINE_STYLES[index % len(_LINE_STYLES)]
        for _, curve in group.groupby("tau"):
            tau = float(curve["tau"].iloc[0])
            # The middle of the colour map is too pale to see.
            colormap_position = 0.5 + np.sign(tau) * (0.15 + 0.35 * abs(tau) / max_abs_tau)
            colour = colormaps["RdBu_r"](colormap_position) if tau else "black"
            (line,) = ax.plot(curve["time"], curve["estimate"], color=colour, linestyle=line_style)
            tau_lines.setdefault(f"tau {tau:g}", line)
        if covariates:
            name_value_pairs = zip(covariates, covariate_values, strict=True)
            label = ", ".join(f"{name}={value}" for name, value in name_value_pairs)
            (covariate_lines[label],) = ax.plot([], [], color=style.GREY, linestyle=line_style)
    lines = tau_lines | covariate_lines
    style.draw_legend(ax, list(lines.values()), list(lines))
    ax.set(xlabel="time", ylabel="Survival", xlim=(table["time"].min(), None), ylim=(0, 1.02))
    return style.FIGURE_HEIGHT

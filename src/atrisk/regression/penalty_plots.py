"""Plots of a penalised fit's coefficient path and cross-validated deviance."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from atrisk.plotting import style
from atrisk.regression.penalty_summary import CrossValidation, PenaltySummary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_path(
    compute_path: Callable[[], pd.DataFrame], summary: PenaltySummary, coef: pd.Series, ax: Axes
) -> float:
    """Draw the result of `compute_path` on `ax`, and return the figure height in inches.

    Coefficients are per standard deviation in `summary`. The largest of `coef` are labelled.
    """
    path = compute_path() * summary.column_scales
    magnitudes = np.abs(coef.to_numpy() * summary.column_scales)
    order = np.lexsort([-path.abs().mean().to_numpy(), -magnitudes])
    labelled_indices, other_indices = np.split(order, [len(style.COLOURS)])
    if len(other_indices):
        ax.plot(path.index, path.iloc[:, other_indices], color="#bbbbbb", linewidth=0.6)
    lines = []
    for rank, index in enumerate(labelled_indices):
        lines += ax.plot(path.index, path.iloc[:, index], **style.get_line_style(rank))
    names = list(path.columns[labelled_indices])
    style.draw_legend(ax, lines, names, loc="upper left", bbox_to_anchor=(1, 1))
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set_ylabel("Coefficient per standard deviation")
    return _draw_penalty_axis(ax, summary.penalty)


def draw_cross_validation(results: CrossValidation, penalty: float, ax: Axes) -> float:
    """Draw the deviances in `results` with the selected `penalty`, and return the figure height."""
    penalties, deviances, standard_errors, _ = results
    ax.plot(penalties, deviances, **style.get_line_style(0))
    lower, upper = deviances - standard_errors, deviances + standard_errors
    style.draw_confidence_band(ax, penalties, lower, upper, 0)
    ax.set_ylabel("Cross-validated deviance")
    return _draw_penalty_axis(ax, penalty)


def _draw_penalty_axis(ax: Axes, penalty: float) -> float:
    """Mark `penalty` on a logarithmic x axis of `ax`, and return the figure height in inches."""
    ax.axvline(penalty, color=style.GREY, linestyle="--", linewidth=0.8)
    ax.set(xscale="log", xlabel=f"Penalty (dashed: {penalty:.3g})")
    return style.FIGURE_HEIGHT

"""Probability paper: axes on which a family's distribution functions are straight lines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from atrisk.core.links import COMPLEMENTARY_LOG_LOG_LINK, LOGIT_LINK
from atrisk.errors import get_choice
from atrisk.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Coordinates = tuple[np.ndarray, np.ndarray]  # times and cumulative probabilities

_FIGURE_HEIGHT = 4.4  # inches
_MIN_PROBABILITY = 1e-12  # the transformations are infinite at 0 and 1
_MARKERS = "osD^v<>"
# In order of priority: a tick is omitted if it is too close to an earlier one.
_TICK_PERCENTAGES = (
    *(50, 10, 1, 90, 99, 0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6, 99.9),
    *(5, 20, 2, 70, 30, 0.5, 0.2, 95, 80, 40, 60, 0.05, 0.02),
)
_MIN_TICK_SPACING = 0.055  # as a proportion of the axis


class ProbabilityPaper(NamedTuple):
    """The name and the axis transformations of one kind of probability paper."""

    title: str
    transform: Callable[[np.ndarray], np.ndarray]  # of a probability
    inverse: Callable[[np.ndarray], np.ndarray]
    has_log_time: bool = True


class ProbabilitySeries(NamedTuple):
    """The elements of a probability plot for one condition."""

    label: str
    points: Coordinates
    line: Coordinates
    band: Coordinates | None  # the vertices of a polygon
    is_extrapolated: bool = False  # if true, the line is dashed and within the axis limits


def get_probability_paper(name: str) -> ProbabilityPaper:
    """Return the probability paper of the family `name`, or raise ModelError."""
    from scipy.special import logit, ndtr, ndtri  # slow to import

    papers = {
        "weibull": ProbabilityPaper(
            "Weibull", lambda p: np.log(-np.log1p(-p)), COMPLEMENTARY_LOG_LOG_LINK.inverse
        ),
        "lognormal": ProbabilityPaper("lognormal", ndtri, ndtr),
        "loglogistic": ProbabilityPaper("log-logistic", logit, LOGIT_LINK.inverse),
        "exponential": ProbabilityPaper(
            "exponential", lambda p: -np.log1p(-p), lambda x: -np.expm1(-x), has_log_time=False
        ),
    }
    return get_choice("paper", name, papers)


def draw_probability_series(
    ax: Axes, series: Sequence[ProbabilitySeries], paper_name: str, time_label: str
) -> float:
    """Draw `series` on `ax` with the paper `paper_name`, and return the figure height in inches."""
    paper = get_probability_paper(paper_name)
    _set_axes(ax, paper, series)
    handles = []
    for index, (_, points, line, band, is_extrapolated) in enumerate(series):
        colour = style.get_line_style(index)["color"]
        line_style = "--" if is_extrapolated else "-"
        marker = _MARKERS[(index + index // len(_MARKERS)) % len(_MARKERS)]
        marker = marker if len(points[0]) else ""
        if band is not None:
            is_finite = np.isfinite(band).all(axis=0)
            ax.fill(*np.array(band)[:, is_finite], color=colour, alpha=0.15, linewidth=0)
        ax.plot(*line, color=colour, linestyle=line_style, linewidth=1.2)
        ax.plot(*points, color=colour, linestyle="", marker=marker, markersize=4)
        handles += ax.plot([], [], color=colour, linestyle=line_style, marker=marker, markersize=4)
    style.draw_legend(
        ax,
        handles,
        [one_series.label for one_series in series],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3 if max(len(one_series.label) for one_series in series) <= 18 else 2,
    )
    ax.set(xlabel=time_label, ylabel=f"Cumulative probability, % ({paper.title} scale)")
    return _FIGURE_HEIGHT


def _set_axes(ax: Axes, paper: ProbabilityPaper, series: Sequence[ProbabilitySeries]) -> None:
    """Give `ax` the scales of `paper`, with limits and ticks that cover the points of `series`."""
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

    def transform_probabilities(probabilities: np.ndarray) -> np.ndarray:
        return paper.transform(np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))

    visible_coordinates = [
        coordinates
        for one_series in series
        for coordinates in (one_series.points, one_series.line)[: 1 + one_series.is_extrapolated]
    ]
    times, probabilities = np.hstack(visible_coordinates)
    is_finite = np.isfinite(times) & np.isfinite(probabilities)
    times, heights = times[is_finite], transform_probabilities(probabilities[is_finite])
    if not len(times):
        times, heights = series[0].line[0], transform_probabilities(np.array([0.01, 0.99]))
    padding = 0.08 * np.ptp(heights) or 0.5
    bottom = heights.min() - padding if paper.has_log_time else 0.0
    top = heights.max() + padding
    ax.set_yscale("function", functions=(transform_probabilities, paper.inverse))
    tick_heights: dict[float, float] = {}
    for percentage in _TICK_PERCENTAGES:
        height = float(paper.transform(np.array(percentage / 100)))
        distances = [abs(height - other_height) for other_height in tick_heights.values()]
        is_separated = min(distances, default=np.inf) > _MIN_TICK_SPACING * (top - bottom)
        if bottom <= height <= top and is_separated:
            tick_heights[percentage] = height
    percentages = sorted(tick_heights)
    ax.set_yticks(np.array(percentages) / 100, [f"{percentage:g}" for percentage in percentages])
    ax.set_ylim(*paper.inverse(np.array([bottom, top])))
    if paper.has_log_time:
        time_range = times.max() / times.min()
        padding_factor = time_range**0.12 if time_range > 1 else 2.0
        ax.set(xscale="log", xlim=(times.min() / padding_factor, times.max() * padding_factor))
        if time_range < 4:
            ax.xaxis.set_major_locator(MaxNLocator(6))
        elif time_range < 100:
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda time, _: f"{time:,.10g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        ax.set_xlim(0, 1.05 * times.max())
    ax.grid(color=style.GREY, alpha=0.2, linewidth=0.5)

"""The sizes, colours, labels, legends and confidence bands that all plots use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from atrisk.core.tables import escape_nonprintable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

FIGURE_WIDTH = 5.6  # inches
FIGURE_HEIGHT = 3.7  # inches
GREY = "#666666"
# The Okabe-Ito palette, which readers with colour-vision deficiency can distinguish.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
MAX_BAND_COUNT = 6  # a plot with more curves has no confidence bands

_LINE_STYLES = "-", "--", ":"
_MAX_LEGEND_ENTRIES = 14
_MAX_ENTRIES_PER_LEGEND_COLUMN = 7
_MAX_LABEL_LENGTH = 36
_MAX_WRAPPED_LINE_LENGTH = 26


def format_label(value: object, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Return `value` as printable text, shortened in the middle to `max_length` characters.

    Dollar signs are escaped, since matplotlib typesets the text between two of them as TeX.
    """
    label_text = escape_nonprintable(str(value))
    if len(label_text) > max_length:
        half_length = max_length // 2
        label_text = f"{label_text[: half_length - 1]}…{label_text[-half_length:]}"
    return label_text.replace("$", r"\$")


def get_line_style(curve_index: int) -> dict[str, Any]:
    """Return the matplotlib `color` and `linestyle` keywords for the curve at `curve_index`."""
    colour_cycle_index, colour_index = divmod(curve_index, len(COLOURS))
    line_style = _LINE_STYLES[colour_cycle_index % len(_LINE_STYLES)]
    return {"color": COLOURS[colour_index], "linestyle": line_style}


def draw_confidence_band(
    ax: Axes, x: ArrayLike, lower: ArrayLike, upper: ArrayLike, curve_index: int
) -> None:
    """Shade `ax` from `lower` to `upper` along `x`, in the colour of curve `curve_index`."""
    ax.fill_between(
        x, lower, upper, color=get_line_style(curve_index)["color"], alpha=0.15, linewidth=0
    )


def draw_legend(
    ax: Axes, handles: Sequence[Artist], names: Sequence[object], **options: Any
) -> None:
    """Draw a legend on `ax` that labels the artists `handles` with `names`.

    Nothing is drawn if all names are empty or there are too many. `options` are passed to
    `Axes.legend`.
    """
    if any(names) and len(names) <= _MAX_LEGEND_ENTRIES:
        options.setdefault("ncols", 2 if len(names) > _MAX_ENTRIES_PER_LEGEND_COLUMN else 1)
        ax.legend(
            handles, list(map(format_label, names)), frameon=False, fontsize="small", **options
        )


def draw_interval_rows(
    ax: Axes, names: Sequence[object], estimates: ArrayLike, lower: ArrayLike, upper: ArrayLike
) -> float:
    """Draw `estimates` with intervals from `lower` to `upper`, one row per name from the top.

    Returns:
        The figure height in inches.
    """
    y_positions = np.arange(len(names))
    tick_labels = list(map(_wrap_label, names))
    ax.hlines(y_positions, lower, upper, color=COLOURS[0])
    ax.plot(estimates, y_positions, "s", color=COLOURS[0], markersize=5)
    ax.set_yticks(y_positions, tick_labels)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    row_height = 0.45 if any("\n" in text for text in tick_labels) else 0.28
    return 1.0 + len(names) * row_height


def _wrap_label(name: object) -> str:
    """Format `name` as a label, with a line break after the first colon of a long interaction."""
    first_factor, colon, other_factors = str(name).partition(":")
    if len(str(name)) <= _MAX_WRAPPED_LINE_LENGTH or not other_factors:
        return format_label(name)
    lines = first_factor + colon, other_factors.strip()
    return "\n".join(format_label(line, _MAX_WRAPPED_LINE_LENGTH) for line in lines)


def set_ratio_scale(ax: Axes, axis_name: Literal["x", "y"]) -> None:
    """Make the axis `axis_name` logarithmic, with decimal tick labels and a reference line at 1.

    The ticks depend on the axis limits, so the data must be drawn first.
    """
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

    if axis_name == "x":
        ax.set_xscale("log")
        ax.axvline(1, color=GREY, linewidth=0.8, zorder=0)
    else:
        ax.set_yscale("log")
        ax.axhline(1, color=GREY, linewidth=0.8, zorder=0)
    axis = ax.xaxis if axis_name == "x" else ax.yaxis
    lower, upper = axis.get_view_interval()
    if upper / lower < 6:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if upper / lower < 300 else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())

"""Forest plots of ratios with their confidence intervals."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from atrisk.core.tables import escape_nonprintable, format_ratio_with_interval
from atrisk.errors import ModelError, format_suggestion
from atrisk.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FONT_SIZE = 8.5  # points
_INDENTATION = "\N{NO-BREAK SPACE}" * 3  # SVG collapses ordinary spaces
_COLUMN_SPACING = 9  # points
_MAX_LINE_LENGTH = 26  # characters of a label
_MAX_DRAWN_RATIO = 1e3  # a bound beyond this, or beyond its reciprocal, is drawn as an arrow


def select_terms(available_terms: pd.Index, terms: str | Sequence[str] | None) -> list[str]:
    """Return `terms` as a list, or all `available_terms` if it is None.

    Raises:
        ModelError: If a term is not available, or if the list is empty.
    """
    selected_terms = list(available_terms) if terms is None else np.atleast_1d(terms).tolist()
    for term in selected_terms:
        if term not in available_terms:
            suggestion = format_suggestion(term, available_terms)
            raise ModelError(f"There is no term {term!r}. {suggestion}")
    if not selected_terms:
        raise ModelError("There are no terms to draw.")
    return selected_terms


def draw_forest(ax: Axes, table: pd.DataFrame, axis_label: str, title: str = "") -> float:
    """Draw a forest plot of `table` on `ax` below `title`, and return the figure height in inches.

    `table` is indexed by label, with the columns estimate, conf.low and conf.high. Its optional
    column row_type marks each row as a "term", or as a "heading" followed by "level" and
    "reference" rows. The optional columns n, events and interaction.p.value are printed.
    """
    row_types = list(table["row_type"]) if "row_type" in table else ["term"] * len(table)
    ratios = table[["estimate", "conf.low", "conf.high"]].to_numpy(float)
    _draw_intervals(ax, ratios, np.equal(row_types, "reference"))
    ax.set_xlabel(axis_label, fontsize=_FONT_SIZE + 0.5)
    ax.tick_params(axis="x", labelsize=_FONT_SIZE)
    ax.spines["left"].set_visible(False)

    value_texts = list(map(format_ratio_with_interval, row_types, ratios, strict=True))
    if "interaction.p.value" in table:
        for index in np.flatnonzero(table["interaction.p.value"].notna()).tolist():
            p_value = table["interaction.p.value"].iloc[index]
            p_value_text = "< 0.001" if p_value < 0.001 else f"= {p_value:.3f}"
            value_texts[index] = f"interaction p {p_value_text}"
    _draw_text_column(ax, "right", value_texts)
    count_width = 0.0
    has_counts = "n" in table and table["n"].notna().any()
    if has_counts:
        count_texts = [
            "" if np.isnan(count) else f"{event_count:,.0f}/{count:,.0f}"
            for event_count, count in table[["events", "n"]].to_numpy()
        ]
        _draw_text_column(ax, "left", ["Events/N", *count_texts], first_position=-1)
        count_width = _measure_width(["Events/N", *count_texts]) + _COLUMN_SPACING

    labels = list(map(_format_row_label, table.index, row_types, strict=True))
    ax.set_yticks(range(len(table)), labels, horizontalalignment="left", fontsize=_FONT_SIZE)
    is_bold = [row_type in ("term", "heading") and "heading" in row_types for row_type in row_types]
    for tick_label, is_bold_label in zip(ax.get_yticklabels(), is_bold, strict=True):
        tick_label.set_fontweight("bold" if is_bold_label else "normal")
    label_width = max(map(_measure_width, ([label] for label in labels), is_bold, strict=True))
    ax.tick_params(axis="y", length=0, pad=label_width + count_width + _COLUMN_SPACING)
    ax.set_ylim(len(table) - 0.4, -1.5 if has_counts else -0.6)
    if title:
        ax.set_title(style.format_label(title, 60), fontsize=_FONT_SIZE + 1)
    row_height = 0.32 if any("\n" in label for label in labels) else 0.22
    return 0.7 + 0.25 * bool(title) + (len(table) + has_counts) * row_height


def _draw_intervals(ax: Axes, ratios: np.ndarray, is_reference: np.ndarray) -> None:
    """Draw `ratios`, whose columns are estimates and lower and upper bounds, on a logarithmic axis.

    The rows marked by `is_reference` have an open marker. An interval that leaves the axis, as
    that of an infinite estimate does, ends in an arrow.
    """
    estimates, lower, upper = ratios.T
    finite_estimates = estimates[(estimates > 0) & (estimates < np.inf)]
    moderate_ratios = ratios[(ratios >= 1 / _MAX_DRAWN_RATIO) & (ratios <= _MAX_DRAWN_RATIO)]
    log_ratios = np.log([1.0, *finite_estimates, *moderate_ratios])
    margin = 0.06 * np.ptp(log_ratios) or 0.1
    has_arrow = [(lower < 1 / _MAX_DRAWN_RATIO).any(), (upper > _MAX_DRAWN_RATIO).any()]
    left_margin, right_margin = np.where(has_arrow, 3 * margin, margin)
    left, right = np.exp([log_ratios.min() - left_margin, log_ratios.max() + right_margin])

    colour = style.COLOURS[0]
    positions = np.arange(len(ratios))
    has_marker = (estimates > 0) & (estimates < np.inf) & ~is_reference
    has_interval = ~np.isnan(lower + upper)
    clipped_lower, clipped_upper = np.clip([lower, upper], left, right)[:, has_interval]
    ax.hlines(positions[has_interval], clipped_lower, clipped_upper, color=colour, linewidth=1.2)
    ax.plot(estimates[has_marker], positions[has_marker], "s", color=colour, markersize=4.5)
    markers = [(is_reference, 1.0, "s", "white"), (lower < left, left, "<", colour)]
    markers.append((upper > right, right, ">", colour))
    for row_mask, ratio, marker, fill_colour in markers:
        if row_mask.any():
            ax.plot(
                np.full(row_mask.sum(), ratio),
                positions[row_mask],
                marker,
                color=colour,
                markerfacecolor=fill_colour,
                markersize=4.5,
                clip_on=False,
            )
    ax.set_xlim(left, right)
    style.set_ratio_scale(ax, "x")


def _draw_text_column(
    ax: Axes, side: Literal["left", "right"], texts: Sequence[str], first_position: int = 0
) -> None:
    """Write `texts` at that `side` of `ax`, on consecutive rows from `first_position`."""
    axis = ax.secondary_yaxis(side)
    axis.set_yticks(range(first_position, first_position + len(texts)), texts)
    axis.tick_params(length=0, labelsize=_FONT_SIZE, pad=5)
    axis.spines[side].set_visible(False)


def _format_row_label(label: object, row_type: str) -> str:
    """Return `label` on at most two lines, indented if `row_type` is that of a level."""
    indentation = _INDENTATION if row_type in ("level", "reference") else ""
    first_line, *other_lines = textwrap.wrap(
        escape_nonprintable(str(label)), _MAX_LINE_LENGTH, break_long_words=False
    ) or [""]
    lines = [first_line, " ".join(other_lines)] if other_lines else [first_line]
    return "\n".join(indentation + style.format_label(line) for line in lines)


def _measure_width(texts: Sequence[str], is_bold: bool = False) -> float:
    """Return the width in points of the longest line in `texts`, in bold type if `is_bold`."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=_FONT_SIZE, weight="bold" if is_bold else "normal")
    # A space at the start of a line has no extent, so a letter takes its position.
    lines = (re.sub(r"\s", "t", line) for text in texts for line in text.splitlines())
    widths = [text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines]
    return max(widths, default=0.0)

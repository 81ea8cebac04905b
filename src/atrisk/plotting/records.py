"""The timeline plot of individual records, from entry to event or censoring."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from atrisk.data.summary import (
    EXACT,
    INTERVAL_CENSORED,
    LEFT_CENSORED,
    RECORD_TYPES,
    RIGHT_CENSORED,
)
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.plotting import style

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

RECORDS_CAPTION = "Rows of the data, each from its entry to its event or its censoring."

_MAX_AXIS_LABEL_LENGTH = 70
_MARKER_BY_RECORD_TYPE = {EXACT: "o", RIGHT_CENSORED: ">"}  # other types are drawn as intervals
_COLOUR_BY_RECORD_TYPE = {
    EXACT: style.COLOURS[1],
    RIGHT_CENSORED: style.COLOURS[0],
    LEFT_CENSORED: style.COLOURS[3],
    INTERVAL_CENSORED: style.COLOURS[2],
}


def get_time_label(dataset: SurvivalDataset) -> str:
    """Return an axis label with the name of the time variable in the formula of `dataset`."""
    response = dataset.formula.response
    expression = response.get("time") or response.get("stop")
    return style.format_label(expression.name, _MAX_AXIS_LABEL_LENGTH) if expression else "time"


def draw_records(dataset: SurvivalDataset, ax: Axes, *, most: int = 60) -> float:
    """Draw the follow-up of up to `most` rows of `dataset`, and return the figure height.

    The rows are evenly spaced in the order of their last finite time.
    """
    lower, upper, entry = dataset.records
    time_order = np.argsort(np.where(upper < np.inf, upper, lower), kind="stable")
    row_count = min(most, len(dataset))
    row_indices = time_order[np.linspace(0, len(dataset) - 1, row_count).round().astype(int)]
    lower = lower[row_indices]
    upper = upper[row_indices]
    type_codes = dataset.record_type_codes[row_indices]
    y = np.arange(row_count)

    ax.hlines(y, 0 if entry is None else entry[row_indices], lower, color="#bbbbbb", linewidth=1)
    legend_handles: dict[str, Artist] = {}
    for type_code in np.unique(type_codes).tolist():
        has_record_type = type_codes == type_code
        colour = _COLOUR_BY_RECORD_TYPE[type_code]
        type_name = RECORD_TYPES[type_code]
        if marker := _MARKER_BY_RECORD_TYPE.get(type_code):
            legend_handles[type_name] = ax.plot(
                lower[has_record_type], y[has_record_type], marker, color=colour, ms=3.5
            )[0]
        else:
            legend_handles[type_name] = ax.hlines(
                y[has_record_type],
                lower[has_record_type],
                upper[has_record_type],
                colour,
                linewidth=2.2,
            )
    style.draw_legend(
        ax,
        list(legend_handles.values()),
        list(legend_handles),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2 if len(legend_handles) > 3 else 3,
    )
    rows_label = f"{row_count} of {len(dataset):,} rows" if row_count < len(dataset) else "Rows"
    ax.set(
        xlabel=get_time_label(dataset),
        ylabel=f"{rows_label}, by last time",
        yticks=[],
        ylim=(row_count, -1),
    )
    return style.FIGURE_HEIGHT + 0.4

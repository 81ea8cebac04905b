"""The censor marks and the table of numbers at risk on a plot of nonparametric curves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.nonparametric.result import NonparametricResult
from atrisk.numerics.tied_times import TIE_TOLERANCE
from atrisk.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_MAX_MARKS_PER_CURVE = 150  # more would merge into a thick line
_MAX_SIDE_LABEL_LENGTH = 20  # a longer label goes above its row
# Distances in points.
_TABLE_OFFSET = 50
_ROW_HEIGHT = 13
_DIGIT_HALF_WIDTH = 2.8
_LABEL_MARGIN = 9
_POINTS_PER_INCH = 72


def draw_censor_marks(
    ax: Axes, dataset: SurvivalDataset, lines_by_group: Sequence[Sequence[Line2D]]
) -> None:
    """Mark on `ax` the censoring times of each group of `dataset`, on that group's lines.

    `lines_by_group` holds the drawn curves. Marks that would overlap are drawn once.
    """
    stop, _, entry = dataset.records
    is_censored = ~dataset.has_event if entry is None else ~dataset.has_event & (stop > entry)
    if dataset.is_start_stop and entry is not None:
        # A row that another row of its subject continues does not end follow-up.
        subject_codes = next(reversed(dataset.cluster_codes_by_level.values()), 0)
        is_censored &= ~np.isin(stop + 1j * subject_codes, entry + 1j * subject_codes)
    min_time, max_time = ax.get_xlim()
    mark_spacing = (max_time - min_time) / _MAX_MARKS_PER_CURVE
    for group_index, group_lines in enumerate(lines_by_group):
        times = np.unique(stop[is_censored & (dataset.stratum_indices == group_index)])
        if len(times) > _MAX_MARKS_PER_CURVE:
            times = times[np.unique(times // mark_spacing, return_index=True)[1]]
        for line in group_lines:
            vertex_times, vertex_heights = np.transpose(line.get_xydata())
            marked_times = times[times >= vertex_times[0]]
            heights = vertex_heights[np.searchsorted(vertex_times, marked_times, "right") - 1]
            ax.scatter(
                marked_times, heights, 26, marker="|", color=line.get_color(), linewidths=0.8
            )


def draw_numbers_at_risk(
    ax: Axes, curve: NonparametricResult, group_labels: Sequence[str], colours: Sequence[Any]
) -> float:
    """Write the number at risk in each group of `curve` below each x-axis tick of `ax`.

    Each row has its entry of `group_labels` and of `colours`. Return the table's height in inches.
    """
    min_time, max_time = ax.get_xlim()
    times = [time for time in ax.get_xticks() if max(min_time, 0) <= time <= max_time]
    # Fixed ticks stay above their counts when the figure is resized.
    ax.set_xticks(times)
    # Rows are at risk only after they enter, so the count at the first entry is that just after it.
    first_entry_time = curve._follow_up.start_times.min()
    is_first_entry = np.isclose(times, first_entry_time, rtol=TIE_TOLERANCE, atol=0)
    count_times = np.where(is_first_entry, first_entry_time * (1 + 4 * TIE_TOLERANCE), times)
    all_counts = curve.predict(times=count_times)["n.risk"].to_numpy()
    counts = all_counts.reshape(len(group_labels), -1, len(times))[:, 0]
    first_column_width = len(f"{counts[:, 0].max():,.0f}") * _DIGIT_HALF_WIDTH
    has_side_labels = max(map(len, group_labels)) <= _MAX_SIDE_LABEL_LENGTH

    def draw_text(text: str, row_index: int, time: float, x_offset: float, **options: Any) -> None:
        ax.annotate(
            text,
            (time, 0),
            (x_offset, -_TABLE_OFFSET - _ROW_HEIGHT * row_index),
            xycoords=("data", "axes fraction"),
            textcoords="offset points",
            fontsize="small",
            annotation_clip=False,
            **options,
        )

    draw_text("Number at risk", 0, min_time, -first_column_width, fontweight="bold")
    row_index = 0
    for label, group_counts, colour in zip(group_labels, counts, colours, strict=True):
        row_index += 1
        if has_side_labels:
            x_offset = -first_column_width - _LABEL_MARGIN
            draw_text(
                style.format_label(label), row_index, min_time, x_offset, ha="right", c=colour
            )
        else:
            draw_text(
                style.format_label(label, 70), row_index, min_time, -first_column_width, c=colour
            )
            row_index += 1
        for time, count in zip(times, group_counts, strict=True):
            draw_text(f"{count:,.0f}", row_index, time, 0, ha="center")
    return (row_index + 1.5) * _ROW_HEIGHT / _POINTS_PER_INCH

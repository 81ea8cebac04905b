"""Plots of nonparametric curves, with confidence bands and numbers at risk."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.numeric_options import parse_nonnegative_number, parse_nonnegative_numbers
from atrisk.core.report_content import PlotSpec
from atrisk.errors import ModelError, format_items, format_suggestion
from atrisk.nonparametric.plot_annotations import draw_censor_marks, draw_numbers_at_risk
from atrisk.nonparametric.result import NonparametricResult
from atrisk.plotting import style
from atrisk.plotting.records import RECORDS_CAPTION, draw_records, get_time_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

MEAN_COUNT_LABEL = "Mean cumulative number of events"

_SURVIVAL_LABEL = "Survival"
_RISK_LABEL = "Risk"
_CAUSE_LINE_STYLES = "-", "--", ":", "-."
_MAX_PIXEL_COLUMNS = 1_200  # only the last step in each column of pixels is visible


def list_curve_plots(curve: NonparametricResult, has_survival: bool) -> dict[str, PlotSpec]:
    """Return the plots of `curve` by name, including a survival plot if it `has_survival`.

    A report includes the first plot and the plot of each row's observed times.
    """
    plots = {}
    if curve.recurrent:
        caption = "The mean cumulative number of events for each subject, with pointwise intervals."
        plots["mcf"] = PlotSpec(partial(_draw_curves, curve, MEAN_COUNT_LABEL), caption)
    else:
        if has_survival:
            caption = "Survival by group, with pointwise confidence intervals."
            plots["survival"] = PlotSpec(partial(_draw_curves, curve, _SURVIVAL_LABEL), caption)
        caption = "The cumulative incidence, with pointwise confidence intervals."
        draw_risk = partial(_draw_curves, curve, _RISK_LABEL)
        plots["risk"] = PlotSpec(draw_risk, caption, in_report=not has_survival)
    return plots | {"records": PlotSpec(partial(draw_records, curve._dataset), RECORDS_CAPTION)}


def _draw_curves(
    curve: NonparametricResult,
    quantity_label: str,
    ax: Axes,
    *,
    bands: bool = True,
    at_risk: bool = True,
    censor_marks: bool | None = None,
    ticks: ArrayLike | None = None,
    cause: object = None,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
    until: float | None = None,
) -> float:
    """Draw `curve` on `ax` with the y-axis `quantity_label`, and return the figure height.

    `bands` adds confidence bands at `level`, `censor_marks` marks the censoring times, and
    `at_risk` adds the numbers at risk below the `ticks` of the time axis. `cause` selects one
    competing cause. `labels` maps groups, such as "arm=a", to their text, and the time axis ends at
    `until`.
    """
    text_by_group = _map_groups_to_text(curve, labels or {})
    lines = draw_step_functions(ax, curve, quantity_label, bands, level, cause)
    lines_per_group = len(lines) // len(text_by_group)
    names_by_group = batched(lines, lines_per_group, strict=True)
    line_labels = [
        text + name.removeprefix(group)
        for (group, text), names in zip(text_by_group.items(), names_by_group, strict=True)
        for name in names
    ]
    style.draw_legend(ax, list(lines.values()), line_labels)
    if cause is not None:
        ax.set_ylabel(f"{quantity_label}: {style.format_label(cause)}")
    if ticks is not None:
        tick_times = parse_nonnegative_numbers("ticks", ticks)
        ax.set_xticks(tick_times)
    if until is not None:
        start_time, _ = ax.get_xlim()
        if (end_time := parse_nonnegative_number("until", until)) <= start_time:
            raise ModelError(f"until must be after the start of the curves, {start_time:g}.")
        ax.set_xlim(start_time, end_time)
    if curve.estimator == "Turnbull":
        return style.FIGURE_HEIGHT
    group_count = len(curve._dataset.stratum_labels)
    lines_by_group = list(batched(lines.values(), lines_per_group, strict=True))
    if censor_marks is None:  # marks would hide the line styles that identify the causes
        censor_marks = len(lines) == group_count
    if censor_marks and not curve.recurrent:
        draw_censor_marks(ax, curve._dataset, lines_by_group)
    if not at_risk or group_count > style.MAX_BAND_COUNT:
        return style.FIGURE_HEIGHT
    # A colour identifies a group only if all of the group's curves have it.
    colours = [
        first.get_color() if first.get_color() == last.get_color() else "black"
        for first, last in ((group_lines[0], group_lines[-1]) for group_lines in lines_by_group)
    ]
    return style.FIGURE_HEIGHT + draw_numbers_at_risk(
        ax, curve, list(text_by_group.values()), colours
    )


def _map_groups_to_text(curve: NonparametricResult, labels: Mapping[str, str]) -> dict[str, str]:
    """Return the text of each group of `curve`, which is its entry in `labels` or its own name."""
    groups = list(curve._dataset.stratum_labels)
    if not isinstance(labels, Mapping):
        raise ModelError(f'Give labels as in {{"sex=f": "Female"}}, not {labels!r}.')
    for key in labels.keys() - set(groups):
        raise ModelError(f"There is no group {key!r} to label. {format_suggestion(key, groups)}")
    return {group: str(labels.get(group, group)) for group in groups}


def draw_step_functions(
    ax: Axes,
    curve: NonparametricResult,
    quantity_label: str,
    bands: bool,
    level: float = 0.95,
    selected_cause: object = None,
) -> dict[str, Line2D]:
    """Draw a step function for each group and cause of `curve`, and return the lines by name.

    `quantity_label` is "Survival", "Risk" or `MEAN_COUNT_LABEL`. If `bands` is true, confidence
    bands at `level` are added. Only `selected_cause` is drawn, unless it is None. A step over a
    Turnbull interval is interpolated linearly.
    """
    table = curve.tidy(level)
    follow_up = curve._follow_up
    group_labels = curve._dataset.stratum_labels
    has_causes = "cause" in table.columns
    causes = curve._dataset.get_event_types().labels if has_causes else [None]
    if selected_cause is not None:
        if not has_causes or selected_cause not in causes:
            choices = f"Choose from {format_items(causes)}" if has_causes else "It has no causes"
            raise ModelError(f"The curve has no cause {selected_cause!r}. {choices}.")
        causes = [selected_cause]
    is_survival = not has_causes and not curve.recurrent
    has_bands = bands and len(group_labels) * len(causes) <= style.MAX_BAND_COUNT
    has_style_by_cause = 1 < len(group_labels) <= len(style.COLOURS) and (
        len(causes) <= len(_CAUSE_LINE_STYLES)
    )

    lines: dict[str, Line2D] = {}
    for group_index, group_label in enumerate(group_labels):
        group_steps = table[table["strata"] == group_label] if group_label else table
        start_time = follow_up.start_times[group_index]
        end_time = follow_up.end_times[group_index]
        for cause_index, cause in enumerate(causes):
            steps = group_steps[group_steps["cause"] == cause] if has_causes else group_steps
            times, estimates_and_bounds = _compute_vertices(
                steps, start_time, end_time, float(is_survival)
            )
            if is_survival and quantity_label == _RISK_LABEL:
                estimates_and_bounds = 1 - estimates_and_bounds
            estimates, lower_bounds, upper_bounds = estimates_and_bounds
            style_index = group_index if has_style_by_cause else len(lines)
            line_style = style.get_line_style(style_index)
            if has_style_by_cause:
                line_style["linestyle"] = _CAUSE_LINE_STYLES[cause_index]
            if has_bands:
                style.draw_confidence_band(ax, times, lower_bounds, upper_bounds, style_index)
            curve_name = group_label
            if len(causes) > 1:
                curve_name = f"{group_label}: {cause}".removeprefix(": ")
            (lines[curve_name],) = ax.plot(times, estimates, **line_style)
    ax.set(
        xlabel=get_time_label(curve._dataset),
        ylabel=quantity_label,
        xlim=(follow_up.start_times.min(), None),
    )
    ax.set_ylim(0, 1.02 if quantity_label == _SURVIVAL_LABEL else None)
    return lines


def _compute_vertices(
    steps: pd.DataFrame, start_time: float, end_time: float, initial_value: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices for plotting a step function from `start_time` to `end_time`.

    `steps` is a table from `tidy`, with a row per step. The results are the times, and an array of
    shape (3, vertices) with the estimate and its confidence bounds, which all equal `initial_value`
    before the first step.
    """
    if len(steps) > _MAX_PIXEL_COLUMNS:
        pixel_columns = steps["time"] // ((end_time - start_time) / _MAX_PIXEL_COLUMNS)
        steps = steps[~pixel_columns.duplicated(keep="last")]
    step_ends = steps["time"].to_numpy(float)
    step_starts = steps.get("lower", step_ends)
    interior_times = np.column_stack([step_starts, step_ends]).ravel().clip(start_time)
    times = np.array([start_time, *interior_times, step_ends.max(initial=end_time)])
    estimates_and_bounds = steps[["estimate", "conf.low", "conf.high"]].to_numpy(float).T
    estimates_and_bounds = np.column_stack([np.full(3, initial_value), estimates_and_bounds])
    return times, estimates_and_bounds.repeat(2, axis=1)

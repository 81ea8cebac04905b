"""Plots of a fit's survival curves, for new rows and against the nonparametric estimate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError, format_suggestion
from atrisk.inference.fitted_model import FittedModel
from atrisk.nonparametric.estimation import curve
from atrisk.nonparametric.plots import MEAN_COUNT_LABEL, draw_step_functions
from atrisk.nonparametric.survival_curve import Curve
from atrisk.plotting import style
from atrisk.plotting.records import get_time_label
from atrisk.prediction.new_data import NewData, build_table
from atrisk.regression.mean_curves import compute_mean_count, compute_mean_survival

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_MAX_AVERAGED_ROWS = 1_000  # in each group
_MAX_PLOTTED_GROUPS = 5
_FITTED_GRID_SIZE = 80
_PREDICTED_GRID_SIZE = 320


def draw_predicted_curves(
    fit: FittedModel,
    ax: Axes,
    *,
    newdata: NewData | None = None,
    times: ArrayLike | None = None,
    level: float = 0.95,
    given: float = 0.0,
    effect: str = "marginal",
) -> float:
    """Draw the survival, or mean number of recurrent events, of each row of `newdata` on `ax`.

    The options are those of `Fit.predict`. Return the height of the figure.
    """
    if times is None:
        if not fit.has_rows:
            raise ModelError(
                "The fitted rows are not in memory, so the plot has no default times. Give times=, "
                "as in times=range(60)."
            )
        lower, upper, _ = fit.get_dataset().records
        last_time = np.where(upper < np.inf, upper, lower).max()
        times = np.linspace(given, last_time, _PREDICTED_GRID_SIZE)
    kind = "cumhaz" if fit._is_event_rate_model else "survival"
    if fit.predictor.models_subdistribution:
        kind = "risk"
    if newdata is None:  # raises if the model has covariates, instead of drawing every fitted row
        build_table(fit._reader, None)
    predictions = fit.predict(newdata, kind, times=times, level=level, given=given, effect=effect)
    lines = {}
    tables_by_row = predictions.groupby("row", sort=False)
    for index, (row, table) in enumerate(tables_by_row):
        (lines[f"row {row}"],) = ax.plot(
            table["time"], table["estimate"], **style.get_line_style(index)
        )
        if len(tables_by_row) <= style.MAX_BAND_COUNT:
            style.draw_confidence_band(
                ax, table["time"], table["conf.low"], table["conf.high"], index
            )
    if len(lines) > 1:
        style.draw_legend(ax, list(lines.values()), list(lines))
    if kind != "survival":
        ax.set(xlabel="time", ylabel="Risk" if kind == "risk" else MEAN_COUNT_LABEL, ylim=(0, None))
    else:
        survival_label = "Net survival" if fit.predictor.is_net_survival else "Survival"
        ax.set(xlabel="time", ylabel=survival_label, ylim=(0, 1.02))
    return style.FIGURE_HEIGHT


def draw_fitted_curves(fit: FittedModel, ax: Axes, *, by: str | None = None) -> float:
    """Draw the mean curve of `fit` and the nonparametric estimate, for each level of `by`.

    `by` defaults to the strata or the first factor. Return the height of the figure.
    """
    dataset = fit.get_dataset()
    groupings = _list_groupings(dataset)
    if by is not None and by not in groupings:
        raise ModelError(
            f"by= takes a factor of the model, not {by!r}. {format_suggestion(by, groupings)}"
        )
    if fit.predictor.is_net_survival:
        raise ModelError(
            "The model gives net survival, and a nonparametric curve gives overall survival, so "
            'they cannot be compared. Use plot("survival").'
        )
    if fit.predictor.models_subdistribution:
        raise ModelError("The model has no survival curve. Plot curve() with cause= instead.")
    if not has_fitted_curve(fit):
        raise ModelError(
            "For recurrent events with a random effect, the mean number of events needs a frailty "
            'with a finite mean, such as frailty="gamma".'
        )
    grouping = groupings[by] if by else next(iter(groupings.values()), None)
    nonparametric_curve = _estimate_nonparametric_curve(fit, grouping)
    start_times = np.maximum(
        nonparametric_curve._follow_up.start_times, nonparametric_curve._default_start_times
    )
    time_grids = np.linspace(
        start_times, nonparametric_curve._follow_up.end_times, _FITTED_GRID_SIZE, axis=1
    )
    if dataset.has_recurrent_events:
        lines = _draw_mean_counts(
            ax, nonparametric_curve, time_grids, has_bands=bool(dataset.cluster_codes_by_level)
        )
        estimator_name = "Nelson-Aalen"
        compute_fitted_curve = compute_mean_count
    else:
        lines = draw_step_functions(ax, nonparametric_curve, "Survival", bands=True)
        estimator_name = nonparametric_curve.estimator
        compute_fitted_curve = compute_mean_survival
    for group_index, (line, times) in enumerate(zip(lines.values(), time_grids, strict=True)):
        row_indices = _subsample_rows(nonparametric_curve._dataset.stratum_indices == group_index)
        fitted_values = compute_fitted_curve(fit, row_indices, times)
        ax.plot(times, fitted_values, color=line.get_color(), linestyle="--")
        line.set_linewidth(1)
    (model_line,) = ax.plot([], [], color=style.GREY, linestyle="--")
    labels = [name.removeprefix("group=") or estimator_name for name in lines]
    style.draw_legend(ax, [*lines.values(), model_line], [*labels, f"{fit.predictor.title} model"])
    ax.set_xlabel(get_time_label(dataset))
    if fit._sampling.is_cause_specific and not dataset.has_recurrent_events:
        ax.set_ylabel("Survival with other causes censored")
    return style.FIGURE_HEIGHT


def has_fitted_curve(fit: FittedModel) -> bool:
    """Return whether `draw_fitted_curves` applies to `fit`, whose rows must be in memory."""
    if fit.predictor.is_net_survival:
        return False
    if fit.predictor.models_subdistribution:
        return False
    if not (fit.predictor.has_random_effect and fit.get_dataset().has_recurrent_events):
        return True
    return fit.frailty is not None and bool(np.isfinite(float(fit.frailty.moments[0])))


def _estimate_nonparametric_curve(fit: FittedModel, grouping: pd.Categorical | None) -> Curve:
    """Return nonparametric survival curves of the data, weights and clusters of `fit`.

    `grouping` holds each row's group, or is None for a single curve.
    """
    dataset = fit.get_dataset()
    frame = dataset.tabulate_records().reset_index(drop=True)
    has_clusters = bool(dataset.cluster_codes_by_level and (fit.robust or fit.dependence_summary))
    return curve(
        f"Interval(lower, upper) ~ {'1' if grouping is None else 'group'}",
        frame.assign(weight=dataset.row_weights, group=grouping, cluster=dataset.cluster_codes),
        entry="entry" if "entry" in frame else None,
        right_truncation="limit" if "limit" in frame else None,
        weights="weight",
        weight_type=dataset.weight_type or "frequency",
        cluster="cluster" if has_clusters else None,
    )


def _draw_mean_counts(
    ax: Axes, nonparametric_curve: Curve, time_grids: np.ndarray, has_bands: bool
) -> dict[str, Line2D]:
    """Draw each group's mean cumulative function on `ax`, and return the lines by group label.

    `time_grids` has a row of times for each group of `nonparametric_curve`. `has_bands` adds
    confidence bands.
    """
    lines = {}
    for index, (name, times) in enumerate(
        zip(nonparametric_curve._dataset.stratum_labels, time_grids, strict=True)
    ):
        group_rows = slice(index * len(times), (index + 1) * len(times))
        table = nonparametric_curve.predict("cumhaz", times=times).iloc[group_rows]
        (lines[name],) = ax.plot(
            times, table["estimate"], drawstyle="steps-post", **style.get_line_style(index)
        )
        if has_bands:
            style.draw_confidence_band(ax, times, table["conf.low"], table["conf.high"], index)
    ax.set_ylabel(MEAN_COUNT_LABEL)
    return lines


def _list_groupings(dataset: SurvivalDataset) -> dict[str, pd.Categorical]:
    """Return each row's group, by the name of each variable of `dataset` that can group a plot.

    Those are the strata, factors and binary covariates with at most `_MAX_PLOTTED_GROUPS` values.
    """
    codes_and_labels_by_name: dict[str, tuple[ArrayLike | None, list[str]]] = {}
    if dataset.covariate_reader.stratum_encoder:
        codes_and_labels_by_name["strata"] = dataset.stratum_indices, list(dataset.stratum_labels)
    design_matrix = dataset.covariates.matrices[MAIN_MATRIX_NAME]
    factor_levels = dataset.covariate_reader.encoders[MAIN_MATRIX_NAME].levels
    for name in dataset.formula.terms.columns:
        if name in design_matrix and len(unique_values := np.unique(design_matrix[name])) == 2:
            labels = [f"{name}={value:g}" for value in unique_values]
            codes_and_labels_by_name[name] = design_matrix[name] == unique_values[1], labels
        for term in (name, f"C({name})", f"factor({name})"):
            indicator_prefix = f"{term}[T."
            indicator_columns = [
                column
                for column in design_matrix.columns
                if column.startswith(indicator_prefix) and "]:" not in column
            ]
            if not indicator_columns:
                continue
            labels = [
                f"{name}={column[len(indicator_prefix) : -1]}" for column in indicator_columns
            ]
            level_labels = (f"{name}={level}" for level in factor_levels.get(name, []))
            reference_label = next(
                (label for label in level_labels if label not in labels), f"{name}: reference"
            )
            level_codes = design_matrix[indicator_columns].to_numpy() @ np.arange(
                1, len(labels) + 1
            )
            codes_and_labels_by_name[name] = level_codes, [reference_label, *labels]
    return {
        name: pd.Categorical.from_codes(np.asarray(codes, int), cast(Any, labels))
        for name, (codes, labels) in codes_and_labels_by_name.items()
        if len(labels) <= _MAX_PLOTTED_GROUPS
    }


def _subsample_rows(mask: np.ndarray) -> np.ndarray:
    """Return the indices where `mask` is true, or a random `_MAX_AVERAGED_ROWS` of them."""
    row_indices = np.flatnonzero(mask)
    if len(row_indices) <= _MAX_AVERAGED_ROWS:
        return row_indices
    return np.random.default_rng(0).choice(row_indices, _MAX_AVERAGED_ROWS, replace=False)

"""Forest plots of a regression's terms, and the curves of its splines."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.report_content import PlotSpec
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.errors import ModelError, format_items, format_suggestion
from atrisk.formula.term_structure import ModelTerm
from atrisk.inference.fitted_model import FittedModel
from atrisk.plotting import style
from atrisk.plotting.forest import draw_forest, select_terms
from atrisk.regression.coefficient_terms import list_effect_terms
from atrisk.regression.effect_estimates import RATIO_COLUMNS, EffectEstimates
from atrisk.regression.effect_labels import EffectLabels
from atrisk.regression.effect_rows import tabulate_effects
from atrisk.regression.time_varying_ratios import list_time_varying_terms

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type EffectEstimator = Callable[[float], EffectEstimates]  # from the confidence level

_GRID_SIZE = 200


def format_ratio_label(fit: FittedModel, level: float) -> str:
    """Return the axis label for the exponentiated coefficients of `fit`, at confidence `level`."""
    return f"{fit.interpretation.ratio_label}, {100 * level:g}% interval"


def list_effect_plots(fit: FittedModel, estimate_effects: EffectEstimator) -> dict[str, PlotSpec]:
    """Return the forest plot and a plot of each spline of `fit`, by name.

    `estimate_effects` supplies the estimates. The first spline is "spline", and a later one in the
    column age is "spline:age".
    """
    if fit.coef.empty:
        return {}
    plots = {
        "forest": PlotSpec(
            partial(_draw_effect_forest, fit, estimate_effects),
            "Each effect as a ratio, with its confidence interval.",
        )
    }
    for index, column in enumerate(_map_columns_to_splines(fit)):
        plots[f"spline:{column.casefold()}" if index else "spline"] = PlotSpec(
            partial(_draw_spline, fit, estimate_effects, term=column),
            f"The effect of {column} relative to its median, with pointwise confidence intervals.",
        )
    return plots


def _map_columns_to_splines(fit: FittedModel) -> dict[str, ModelTerm]:
    """Return a term with only the basis of each spline of `fit`, by the name of its data column.

    A spline in a time-varying term has no single curve, and is omitted.
    """
    varying_columns = {
        name
        for term in list_time_varying_terms(fit)
        for variable in term.variables
        if variable.is_basis
        for name in variable.data_columns
    }
    transform_state = fit._reader.encoders[MAIN_MATRIX_NAME].transform_state
    return {
        variable.data_columns[0]: ModelTerm([variable], {})
        for term in list_effect_terms(fit)
        for variable in term.variables
        if variable.is_basis
        and len(variable.data_columns) == 1
        and variable.data_columns[0] not in varying_columns
        and transform_state.get_column_quantiles(variable.data_columns[0])
    }


def select_effect_rows(
    effect_rows: pd.DataFrame, terms: str | Sequence[str] | None
) -> pd.DataFrame:
    """Return the `effect_rows` that belong to `terms`, which name terms or coefficients."""
    names = pd.Index([*effect_rows["term"], *effect_rows["coefficient"].dropna()]).unique()
    selected_names = select_terms(names, terms)
    if terms is None:
        return effect_rows
    selections = []
    for name in selected_names:
        is_selected = effect_rows["term"].eq(name) | effect_rows["coefficient"].eq(name)
        is_in_term = effect_rows["term"].isin(effect_rows["term"][is_selected])
        selections.append(
            effect_rows[is_selected | (is_in_term & effect_rows["coefficient"].isna())]
        )
    selected_rows = pd.concat(selections)
    return selected_rows[~selected_rows.index.duplicated()]


def _draw_effect_forest(
    fit: FittedModel,
    estimate_effects: EffectEstimator,
    ax: Axes,
    *,
    level: float = 0.95,
    terms: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    per: Mapping[str, float] | None = None,
    times: ArrayLike | None = None,
) -> float:
    """Draw a forest plot of `terms` of `fit` on `ax`, and return the figure height in inches.

    `level`, `labels`, `per` and `times` are the options of `Fit.table`.
    """
    effect_rows = select_effect_rows(
        tabulate_effects(estimate_effects(level), labels, per, times), terms
    )
    return draw_forest(ax, effect_rows.set_index("label"), format_ratio_label(fit, level))


def draw_grouped_forest(
    fits: Mapping[str, FittedModel],
    ax: Axes,
    *,
    level: float = 0.95,
    terms: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    per: Mapping[str, float] | None = None,
    times: ArrayLike | None = None,
) -> float:
    """Draw one forest plot of `fits`, each under its key, and return the figure height in inches.

    The options are those of a single fit's forest plot.
    """
    row_groups = []
    for heading, fit in fits.items():
        all_rows = tabulate_effects(EffectEstimates.from_fit(fit, level), labels, per, times)
        effect_rows = select_effect_rows(all_rows, terms)
        is_heading = effect_rows["row_type"].eq("heading")
        is_level = effect_rows["row_type"].isin(["level", "reference"])
        term_labels = effect_rows["label"].where(is_heading).ffill().fillna("")
        effect_rows = effect_rows.assign(
            label=effect_rows["label"].mask(is_level, term_labels + ": " + effect_rows["label"]),
            row_type=effect_rows["row_type"].replace("term", "level"),
        )
        row_groups += [
            pd.DataFrame({"label": [heading], "row_type": "heading"}),
            effect_rows[~is_heading],
        ]
    axis_label = format_ratio_label(next(iter(fits.values())), level)
    return draw_forest(ax, pd.concat(row_groups).set_index("label"), axis_label)


def _draw_spline(
    fit: FittedModel,
    estimate_effects: EffectEstimator,
    ax: Axes,
    *,
    term: str,
    reference: float | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
) -> float:
    """Draw the ratio along the spline of the data column `term`, and return the figure height.

    The curve covers the central 95% of the column, and is 1 at `reference`, by default the median.
    `at` gives one or more values to each column that interacts with the spline.
    """
    splines_by_column = _map_columns_to_splines(fit)
    if term not in splines_by_column:
        raise ModelError(f"{term!r} has no spline. {format_suggestion(term, splines_by_column)}")
    estimates = estimate_effects(level)
    variables = [variable for model_term in estimates.terms for variable in model_term.variables]
    effect_labels = EffectLabels(labels, variables)
    spline_term = splines_by_column[term]
    lower, _, median, _, upper = estimates.get_spline_quantiles(spline_term) or []
    reference_value = median if reference is None else reference
    is_number = isinstance(reference_value, int | float | np.integer | np.floating)
    if not is_number or not math.isfinite(reference_value):
        raise ModelError(f"reference must be a value of {term!r}, not {reference!r}.")
    grid = np.linspace(min(lower, reference_value), max(upper, reference_value), _GRID_SIZE)
    grid = np.union1d(grid, [reference_value])
    modifier_settings = _list_modifier_settings(estimates, term, at or {})
    lines = []
    for index, modifiers in enumerate(modifier_settings):
        log_ratios = estimates.estimate_log_ratios(
            [modifiers | {term: value} for value in grid.tolist()],
            modifiers | {term: reference_value},
        )
        ratios, lower_bounds, upper_bounds = np.exp(log_ratios[RATIO_COLUMNS].to_numpy().T)
        lines += ax.plot(grid, ratios, **style.get_line_style(index))
        style.draw_confidence_band(ax, grid, lower_bounds, upper_bounds, index)
    ax.plot([reference_value], [1], "o", color="black", markerfacecolor="white", markersize=5)
    curve_names = [
        ", ".join(f"{name}={value}" for name, value in modifiers.items())
        for modifiers in modifier_settings
    ]
    style.draw_legend(ax, lines, [(labels or {}).get(name, name) for name in curve_names])
    style.set_ratio_scale(ax, "y")
    variable_label = style.format_label(effect_labels.format_term(spline_term))
    ax.set_xlabel(f"{variable_label} (reference {reference_value:.10g})")
    ax.set_ylabel(format_ratio_label(fit, level))
    ax.set_xlim(grid[0], grid[-1])
    return style.FIGURE_HEIGHT


def _list_modifier_settings(
    estimates: EffectEstimates, column: str, at: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Return a setting, for each curve, of the data columns that interact with `column`.

    `at` gives their values. A factor that it omits takes each of its levels in `estimates`.
    """
    values_by_column: dict[str, list[Any] | None] = {}
    for term in estimates.terms:
        for variable in term.variables if column in term.data_columns else ():
            for name in variable.data_columns:
                is_level_of_column = variable.name.partition("(")[2].rstrip(")") in ("", name)
                has_levels = variable.levels and is_level_of_column
                values_by_column[name] = list(variable.levels) if has_levels else None
    del values_by_column[column]
    for name, column_values in at.items():
        if name not in values_by_column:
            raise ModelError(f"{name!r} does not interact with {column!r}. Remove it from at=.")
        values_by_column[name] = np.atleast_1d(column_values).tolist()
    if unset_columns := [
        name for name, column_values in values_by_column.items() if not column_values
    ]:
        raise ModelError(
            f"The effect of {column!r} depends on {format_items(unset_columns)}. Give their "
            f"values, as in at={{{unset_columns[0]!r}: [0, 1]}}."
        )
    value_lists = [column_values for column_values in values_by_column.values() if column_values]
    if (curve_count := math.prod(map(len, value_lists))) > style.MAX_BAND_COUNT:
        raise ModelError(
            f"The spline of {column!r} has {curve_count:,} curves, and the limit is "
            f"{style.MAX_BAND_COUNT}. Choose values of {format_items(values_by_column)} with at=."
        )
    return [
        dict(zip(values_by_column, column_values, strict=True))
        for column_values in itertools.product(*value_lists)
    ]

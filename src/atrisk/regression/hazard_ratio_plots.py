"""Plots of the hazard ratio as a function of time."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.prediction import PredictionRequest
from atrisk.core.report_content import PlotSpec
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.errors import ModelError, format_suggestion
from atrisk.formula.term_structure import ModelTerm, list_model_terms
from atrisk.inference.fitted_model import FittedModel
from atrisk.plotting import style
from atrisk.plotting.records import get_time_label
from atrisk.regression.contrasts import ContrastOptions, tabulate_contrasts
from atrisk.regression.covariate_settings import Setting
from atrisk.regression.effect_labels import EffectLabels
from atrisk.regression.effect_rows import map_levels_to_indicators, validate_increments
from atrisk.regression.time_varying_ratios import (
    add_to_row,
    build_reference_row,
    estimate_event_time_quantiles,
    has_ratios_at_times,
    list_time_varying_terms,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_SIZE = 800  # fine enough that a jump between periods looks vertical
_EVENT_TIME_RANGE = 0.02, 0.98  # the quantiles between which the ratio is drawn


def list_hazard_ratio_plots(fit: FittedModel) -> dict[str, PlotSpec]:
    """Return by name a plot for each term of `fit` whose effect changes with time.

    The first is named "hazard_ratio", and later ones add the term, as in "hazard_ratio:age".
    """
    if not fit.predictor.time_varying_columns:
        return {}
    caption = "The hazard ratio over time, with its pointwise confidence band."
    if not fit.predictor.uses_partial_likelihood:
        caption += " Factors are at their reference levels, and other covariates at their means."
    term_names = list(_map_varying_terms(fit))
    plots = {
        "hazard_ratio": PlotSpec(
            partial(draw_hazard_ratios, fit), caption, fit.has_rows and bool(term_names)
        )
    }
    for name in term_names[1:]:
        draw = partial(draw_hazard_ratios, fit, term=name)
        plots[f"hazard_ratio:{name.casefold()}"] = PlotSpec(draw, caption, fit.has_rows)
    return plots


def draw_hazard_ratios(
    fit: FittedModel,
    ax: Axes,
    *,
    term: str | None = None,
    a: Setting | None = None,
    b: Setting | None = None,
    times: ArrayLike | None = None,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
    per: Mapping[str, float] | None = None,
) -> float:
    """Draw hazard ratios of `fit` at `times` on `ax`, and return the figure height in inches.

    They compare the settings `a` and `b`, as in `Fit.contrast`, or else are those of the columns of
    `term`, by default the first time-varying one. `level` is the confidence level of the bands.
    `labels` and `per` are the options of `Fit.table`, and apply to `term`.
    """
    if (a is None) != (b is None) or (a is not None and term is not None):
        raise ModelError("Give either term=, or both of the settings a= and b=.")
    if a is not None and (labels or per):
        raise ModelError("labels= and per= apply to term=, not to the settings a= and b=.")
    is_reference_known = fit.has_rows or (has_ratios_at_times(fit) and fit.predictor.scale == "ph")
    if a is None and not is_reference_known:
        raise ModelError("The fitted rows are not in memory. Give the settings a= and b=.")
    if times is None:
        first_time, last_time = estimate_event_time_quantiles(fit, _EVENT_TIME_RANGE)
        times = np.linspace(first_time, last_time, _GRID_SIZE)
    if a is not None and b is not None:
        options = ContrastOptions(times, "ratio", 0.0, "marginal", level)
        label = f"{_format_setting(a, b)} vs {_format_setting(b, a)}"
        tables_by_label = {label: tabulate_contrasts(fit, a, b, options)}
    else:
        request = PredictionRequest.from_options("hazard", times, None, level)
        tables_by_label = _tabulate_term_ratios(fit, term, request, labels, per or {})
    lines = []
    for index, ratio_table in enumerate(tables_by_label.values()):
        lines += ax.plot(
            ratio_table["time"], ratio_table["estimate"], **style.get_line_style(index)
        )
        if len(tables_by_label) <= style.MAX_BAND_COUNT:
            style.draw_confidence_band(
                ax, ratio_table["time"], ratio_table["conf.low"], ratio_table["conf.high"], index
            )
    style.set_ratio_scale(ax, "y")
    style.draw_legend(ax, lines, list(tables_by_label), loc="best")
    ratio_label = "Excess hazard ratio" if fit.predictor.is_net_survival else "Hazard ratio"
    ax.set_xlabel(get_time_label(fit.get_dataset()) if fit.has_rows else "time")
    ax.set_ylabel(f"{ratio_label}, {100 * level:g}% interval")
    return style.FIGURE_HEIGHT


def _map_varying_terms(fit: FittedModel) -> dict[str, ModelTerm]:
    """Return by name the time-varying terms of `fit` whose single columns can be interpreted."""
    return {term.name: term for term in list_time_varying_terms(fit) if not term.has_basis}


def _tabulate_term_ratios(
    fit: FittedModel,
    term_name: str | None,
    request: PredictionRequest,
    labels: Mapping[str, str] | None,
    per: Mapping[str, float],
) -> dict[str, pd.DataFrame]:
    """Return by label the hazard ratios of each column of `term_name`, at `request`'s times.

    `term_name` can also be the term's data column. `labels` and `per` are as in `Fit.table`.
    """
    terms_by_name = _map_varying_terms(fit)
    if not terms_by_name:
        raise ModelError("The columns of a spline have no hazard ratio. Give settings a= and b=.")
    term_name = term_name or next(iter(terms_by_name))
    terms_by_column = {":".join(term.data_columns): term for term in terms_by_name.values()}
    term = (terms_by_column | terms_by_name).get(term_name)
    if term is None:
        suggestion = format_suggestion(term_name, terms_by_name)
        raise ModelError(f"There is no time-varying term {term_name!r}. {suggestion}")
    all_terms = list_model_terms(fit._reader.encoders[MAIN_MATRIX_NAME])
    validate_increments(per, all_terms)
    effect_labels = EffectLabels(
        labels, [variable for model_term in all_terms for variable in model_term.variables]
    )
    increment = per.get(term.name, 1.0)
    reference = build_reference_row(fit)
    tables_by_label = {}
    for column in term.labels:
        compared = add_to_row(reference, pd.Series({column: increment}))
        log_ratios = fit.predictor.estimate_log_hazard_ratios(request, compared, reference)
        label = _format_column_label(term, column, effect_labels, increment)
        tables_by_label[label] = request.tabulate_estimates(log_ratios, {})
    return tables_by_label


def _format_column_label(
    term: ModelTerm, column: str, labels: EffectLabels, increment: float
) -> str:
    """Return a legend label, from `labels`, for an `increment` in the matrix `column` of `term`."""
    variable, *other_variables = term.variables
    name = labels.format_term(term)
    if all(code is None for code in term.codes_by_label[column].values()):
        return f"{name}, per {'unit' if increment == 1 else format(increment, 'g')}"
    compared_levels = map_levels_to_indicators(term)
    if other_variables or not compared_levels:
        return column
    [reference] = (level for level in variable.levels if level not in compared_levels)
    compared_label = labels.format_codes(term.variables, term.codes_by_label[column])
    return f"{name}: {compared_label} vs {labels.format_level(variable, reference)}"


def _format_setting(setting: Setting, other: Setting) -> str:
    """Return the values of `setting` that differ from those of `other`, as in "arm=b"."""
    return ", ".join(
        f"{name}={value}" for name, value in setting.items() if value != other.get(name)
    )

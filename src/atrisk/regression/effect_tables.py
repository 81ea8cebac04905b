"""The formatting of rows of effects as a table for a paper, with its headings and notes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.tables import format_ratio_with_interval
from atrisk.errors import ModelError
from atrisk.inference.fitted_model import FittedModel
from atrisk.regression.coefficient_terms import list_effect_terms
from atrisk.regression.effect_estimates import RATIO_COLUMNS, EffectEstimates
from atrisk.regression.effect_labels import EffectLabels
from atrisk.regression.effect_rows import find_subject_codes, tabulate_effects
from atrisk.regression.publication_table import PublicationTable, TableLine
from atrisk.regression.time_varying_ratios import depends_on_reference_row, has_ratios_at_times

_MAX_DIGITS = 10


def build_coefficient_table(
    estimates: EffectEstimates,
    labels: Mapping[str, str] | None,
    per: Mapping[str, float] | None,
    times: ArrayLike | None,
    level: float,
    digits: int,
) -> PublicationTable:
    """Return the table of `estimates`, with the options of `Fit.table`."""
    fit = estimates.model
    effect_rows = tabulate_effects(estimates, labels, per, times)
    notes = [*list_model_notes(fit, effect_rows), *_list_time_varying_notes(estimates, labels)]
    if (effect_rows["row_type"].eq("heading") & effect_rows["p.value"].notna()).any():
        notes.append("A p-value beside a heading tests the whole term.")
    if any(map(estimates.get_spline_quantiles, estimates.terms)):
        notes.append("A spline or polynomial is shown at its quartiles, relative to its median.")
    if any(map(estimates.has_interaction, estimates.terms)):
        notes.append(
            "The main effect of a variable in an interaction applies where the other variables "
            "are at their reference levels, or where their columns are 0."
        )
    return format_effect_table(effect_rows, fit.interpretation.ratio_label, level, digits, notes)


def _list_time_varying_notes(
    estimates: EffectEstimates, labels: Mapping[str, str] | None
) -> list[str]:
    """Return the notes on any time-varying terms of `estimates`, with the option `labels`."""
    fit = estimates.model
    if not fit.predictor.time_varying_columns:
        return []
    effect_labels = EffectLabels(labels, [v for term in estimates.terms for v in term.variables])
    formula_term_names = {term.name for term in estimates.terms}
    test_texts = []
    for term in list_effect_terms(fit):
        if term.name not in formula_term_names:  # its last variable is a function of time
            label = effect_labels.format_term(term._replace(variables=term.variables[:-1]))
            p_value_text = _format_p_value(estimates.term_p_values.get(term.name, math.nan))
            relation = "< " if p_value_text.startswith("<") else "= "
            test_texts.append(f"{label}, p {relation}{p_value_text.removeprefix('<')}")
    notes = [f"Wald test that the effect is constant over time: {'; '.join(test_texts)}."]
    if not has_ratios_at_times(fit):
        notes.append("A time-varying term has no single ratio. Use contrast() with times=.")
    elif depends_on_reference_row(fit):
        notes.append(
            "A time-varying ratio applies at the reference level of each factor and the mean of "
            "each number, in the first of any strata."
        )
    cut_times = map(fit.predictor.get_cut_times, fit.predictor.time_varying_columns)
    if estimates.datasets and any(cut_times):
        notes.append("For a period, N and Events count those at risk and the events within it.")
    return notes


def list_model_notes(fit: FittedModel, rows: pd.DataFrame) -> list[str]:
    """Return the sentences that describe the model `fit` below a table of its effects `rows`."""
    dependence_title = f", {fit.dependence_summary.title}" if fit.dependence_summary else ""
    stratum_columns = [name for stratum in fit._reader.strata for name in stratum.columns]
    strata_title = f", stratified by {', '.join(stratum_columns)}" if stratum_columns else ""
    notes = [f"{fit.predictor.title} regression{dependence_title}{strata_title}."]
    interpretation = fit.interpretation
    is_explained_by_rows = fit.predictor.time_varying_columns and interpretation.has_named_ratio
    if interpretation.explanation and not is_explained_by_rows:
        notes.append(interpretation.explanation)
    if fit.profiled_estimates.is_penalised:
        notes.append("Estimates have Firth's correction.")
    cluster_column = fit._sampling.cluster_column
    if fit.robust:
        clustering = f", clustered by {cluster_column}" if cluster_column else ""
        notes.append(f"Standard errors are robust{clustering}.")
    if rows["n"].notna().any():
        if fit.census.weight_type == "sampling":
            notes.append("Estimates are weighted, and counts are not.")
        if fit._sampling.start_stop_columns:
            has_subjects = find_subject_codes(fit.get_dataset()) is not None
            unit = "subjects, at each of their levels" if has_subjects else "start-stop rows"
            notes.append(f"N counts {unit}.")
    if rows["estimate"].isin([0, math.inf]).any():
        notes.append("An estimate of 0 or ∞, where a level has no events, has one finite bound.")
    return notes


def format_effect_table(
    rows: pd.DataFrame, ratio_label: str, level: float, digits: int, notes: Sequence[str]
) -> PublicationTable:
    """Return a table for a paper of `rows`, which have `EFFECT_COLUMNS`, with `notes` below it.

    The ratios are headed `ratio_label`, and have `digits` decimals and intervals at `level`.
    """
    if not isinstance(digits, int | np.integer) or not 0 < digits <= _MAX_DIGITS:
        raise ModelError(f"digits must be an integer from 1 to {_MAX_DIGITS}, not {digits!r}.")
    columns = {"Variable": list(rows["label"])}
    if rows["n"].notna().any():
        columns["N"] = list(map(_format_count, rows["n"]))
        columns["Events"] = list(map(_format_count, rows["events"]))
    ratio_cells = []
    for row_type, ratios in zip(rows["row_type"], rows[RATIO_COLUMNS].to_numpy(), strict=True):
        ratio_cells.append(format_ratio_with_interval(row_type, ratios, digits))
    columns[f"{ratio_label} ({100 * level:g}% CI)"] = ratio_cells
    columns["p"] = list(map(_format_p_value, rows["p.value"]))
    if "interaction.p.value" in rows:
        columns["p for interaction"] = list(map(_format_p_value, rows["interaction.p.value"]))
    is_indented = rows["row_type"].isin(["level", "reference"]).tolist()
    cells_by_row = zip(*columns.values(), strict=True)
    lines = list(map(TableLine, cells_by_row, is_indented, strict=True))
    return PublicationTable(list(columns), lines, notes, rows)


def _format_count(count: float) -> str:
    return "" if math.isnan(count) else f"{count:,.0f}"


def _format_p_value(p_value: float) -> str:
    if math.isnan(p_value):
        return ""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"

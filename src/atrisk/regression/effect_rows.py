"""The rows of a table or forest plot of effects: headings, levels, reference rows and counts."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.recurrence import detect_rows_after_events
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError, format_suggestion
from atrisk.formula.term_structure import ModelTerm
from atrisk.numerics.tied_times import TIE_TOLERANCE
from atrisk.regression.effect_estimates import RATIO_COLUMNS, EffectEstimates
from atrisk.regression.effect_labels import EffectLabels
from atrisk.regression.time_varying_ratios import (
    EffectTime,
    has_ratios_at_times,
    list_effect_times,
    list_time_varying_terms,
    parse_effect_times,
)

EFFECT_COLUMNS = ["label", "row_type", "n", "events", *RATIO_COLUMNS, "p.value"]

type EffectRow = dict[str, Any]  # by name in `EFFECT_COLUMNS`


def count_subjects_and_events(
    dataset: SurvivalDataset, row_mask: np.ndarray, period: tuple[float, float] | None = None
) -> tuple[float, float]:
    """Return the numbers of subjects and of events among the rows of `dataset` in `row_mask`.

    Frequency weights count, and sampling weights do not. The start-stop rows of one subject
    count once. With a `period` (start, stop], only follow-up within it counts.
    """
    has_event = dataset.has_event
    if period is not None:
        start, stop = np.multiply(period, 1 + TIE_TOLERANCE)
        exit_times, _, entry_times = dataset.records
        row_mask = row_mask & ((exit_times > start) | (start == 0))
        if entry_times is not None:
            row_mask &= entry_times < period[1]
        has_event = has_event & (exit_times <= stop)
    is_frequency_weighted = dataset.weight_type == "frequency"
    weights = np.where(row_mask, dataset.row_weights if is_frequency_weighted else 1.0, 0.0)
    event_count = float(weights @ has_event)
    if (subject_codes := find_subject_codes(dataset)) is not None:
        return float(pd.Series(weights).groupby(subject_codes).max().sum()), event_count
    return float(weights.sum()), event_count


def find_subject_codes(dataset: SurvivalDataset) -> np.ndarray | None:
    """Return the subject of each start-stop row of `dataset`, or None if no subjects are known.

    The innermost clusters are subjects unless the rows of one overlap in time, as in a centre.
    """
    stop_times, _, start_times = dataset.records
    if start_times is None or not (dataset.is_start_stop and dataset.cluster_codes_by_level):
        return None
    cluster_codes = pd.DataFrame(dataset.cluster_codes_by_level)
    subject_codes = cluster_codes.groupby(list(cluster_codes.columns)).ngroup().to_numpy()
    recurs = detect_rows_after_events(start_times, stop_times, dataset.has_event, subject_codes)
    return None if recurs is None else subject_codes


def tabulate_effects(
    estimates: EffectEstimates,
    labels: Mapping[str, str] | None = None,
    per: Mapping[str, float] | None = None,
    times: ArrayLike | None = None,
) -> pd.DataFrame:
    """Return the table rows of `estimates`, with `labels`, `per` and `times` as in `Fit.table`.

    The columns are term, coefficient and `EFFECT_COLUMNS`. A row_type is "term" for a term with
    one row, and otherwise "heading", followed by rows of type "level" and "reference".
    """
    variables = [variable for term in estimates.terms for variable in term.variables]
    validate_increments(per or {}, estimates.terms)
    row_builder = _RowBuilder(estimates, EffectLabels(labels, variables), per or {})
    parsed_times = parse_effect_times(estimates.model, times)
    varying_names = {term.name for term in list_time_varying_terms(estimates.model)}
    effect_rows = [
        {"term": term.name, **row}
        for term in estimates.terms
        for row in (
            row_builder.list_rows_by_time(term, parsed_times)
            if term.name in varying_names
            else row_builder.list_rows(term)
        )
    ]
    effect_table = pd.DataFrame(effect_rows, columns=["term", "coefficient", *EFFECT_COLUMNS])
    effect_table = effect_table.astype(dict.fromkeys(EFFECT_COLUMNS[2:], float))
    with np.errstate(over="ignore"):
        effect_table[RATIO_COLUMNS] = np.exp(effect_table[RATIO_COLUMNS])
    return effect_table


def validate_increments(per: Mapping[str, float], terms: Sequence[ModelTerm]) -> None:
    """Raise ModelError unless `per` maps names of numeric `terms` to positive numbers."""
    if not isinstance(per, Mapping):
        raise ModelError(f'Give per as in {{"age": 10}}, not {per!r}.')
    numeric_names = [term.name for term in terms if _is_single_number(term)]
    for name, increment in per.items():
        if name not in numeric_names:
            suggestion = format_suggestion(name, numeric_names) if numeric_names else ""
            raise ModelError(f"In per=, {name!r} is not a numeric term. {suggestion}")
        if (
            not isinstance(increment, int | float | np.integer | np.floating)
            or not 0 < increment < math.inf
        ):
            raise ModelError(f"In per=, {name!r} needs a positive number, not {increment!r}.")


class _RowBuilder:
    """Builds the rows of each term of `estimates` on the log scale, for increments `per`.

    If `estimates` are from `select_time`, `effect_time` is their time or period.
    """

    def __init__(
        self,
        estimates: EffectEstimates,
        labels: EffectLabels,
        per: Mapping[str, float],
        effect_time: EffectTime | None = None,
    ) -> None:
        self._estimates = estimates
        self._labels = labels
        self._per = per
        self._label_suffix = f", {effect_time.label}" if effect_time else ""
        self._period = effect_time.period if effect_time else None
        self._total_counts = self._count_rows(lambda matrix: np.ones(len(matrix), bool))

    def list_rows_by_time(self, term: ModelTerm, times: list[float]) -> list[EffectRow]:
        """Return the rows of the time-varying `term` in each of its periods, or at `times`."""
        model = self._estimates.model
        if not has_ratios_at_times(model):
            label = f"{self._labels.format_term(term)}, time-varying"
            return [{"label": label, "row_type": "heading"} | self._total_counts]
        effect_rows = []
        increment = self._per.get(term.name, 1)
        for effect_time in list_effect_times(model, term, times):
            estimates = self._estimates.select_time(term, effect_time.time, increment)
            effect_rows += _RowBuilder(estimates, self._labels, self._per, effect_time).list_rows(
                term
            )
        return effect_rows

    def list_rows(self, term: ModelTerm) -> list[EffectRow]:
        """Return the one row of `term`, or its heading followed by its levels."""
        label = self._labels.format_term(term)
        if _is_single_number(term):
            increment = self._per.get(term.name, 1)
            label += f", per {increment:g}" if term.name in self._per else ""
            row = self._build_coefficient_row(label + self._label_suffix, term.labels[0], increment)
            return [row | {"row_type": "term"} | self._total_counts]
        heading: EffectRow = {"label": label + self._label_suffix, "row_type": "heading"}
        if (len(term.labels) > 1 or term.has_basis) and not self._estimates.has_interaction(term):
            heading["p.value"] = self._estimates.term_p_values.get(term.name, math.nan)
        if term.has_basis:
            return [heading | self._total_counts, *self._list_quartile_rows(term)]
        if labels_by_level := map_levels_to_indicators(term):
            return [heading, *self._list_level_rows(term, labels_by_level)]
        coefficient_rows = [
            self._build_coefficient_row(self._labels.format_codes(term.variables, codes), name)
            for name, codes in term.codes_by_label.items()
        ]
        return [heading, *coefficient_rows]

    def _build_coefficient_row(self, label: str, name: str, increment: float = 1) -> EffectRow:
        """Return a row called `label` for the coefficient `name`, multiplied by `increment`."""
        coefficient = self._estimates.coefficients.loc[name]
        row = {"label": label, "row_type": "level", "coefficient": name}
        log_ratios = {column: coefficient[column] * increment for column in RATIO_COLUMNS}
        return row | log_ratios | {"p.value": coefficient["p.value"]}

    def _list_level_rows(
        self, term: ModelTerm, labels_by_level: Mapping[str, str]
    ) -> list[EffectRow]:
        """Return a row for each level of the factor `term`, whose indicators are as given.

        `labels_by_level` holds the coefficient's name for each level but the reference.
        """
        [variable] = term.variables
        effect_rows = []
        for level in variable.levels:
            label = self._labels.format_level(variable, level)
            if name := labels_by_level.get(level):
                row = self._build_coefficient_row(label, name)
                counts = self._count_rows(lambda matrix: matrix[name].to_numpy() > 0)
            else:
                row = {"label": label, "row_type": "reference", "estimate": 0.0}
                counts = self._count_rows(lambda matrix: ~matrix[term.labels].to_numpy().any(1))
            effect_rows.append(row | counts)
        return effect_rows

    def _list_quartile_rows(self, term: ModelTerm) -> list[EffectRow]:
        """Return rows that compare the quartiles of the spline `term`'s column with its median."""
        quantiles = self._estimates.get_spline_quantiles(term)
        if quantiles is None:
            return []
        _, lower_quartile, median, upper_quartile, _ = quantiles
        [column] = term.data_columns
        quartiles = sorted({lower_quartile, median, upper_quartile})
        settings = [{column: value} for value in quartiles]
        log_ratios = self._estimates.estimate_log_ratios(settings, {column: median})
        effect_rows: list[EffectRow] = []
        for value, (_, log_ratio) in zip(quartiles, log_ratios.iterrows(), strict=True):
            row: EffectRow = {"label": f"at {value:.10g}", "row_type": "level"}
            reference_values = {"row_type": "reference", "estimate": 0.0}
            effect_rows.append(row | (reference_values if value == median else dict(log_ratio)))
        return effect_rows

    def _count_rows(self, select_rows: Callable[[pd.DataFrame], np.ndarray]) -> EffectRow:
        """Return n and events for the mask `select_rows(design_matrix)`, averaged over datasets."""
        counts = [
            count_subjects_and_events(
                dataset, select_rows(dataset.covariates.matrices[MAIN_MATRIX_NAME]), self._period
            )
            for dataset in self._estimates.datasets
        ]
        return dict(zip(("n", "events"), np.mean(counts, axis=0), strict=True)) if counts else {}


def _is_single_number(term: ModelTerm) -> bool:
    """Return whether `term` has one coefficient, and no factor or basis."""
    first_codes, *other_codes = term.codes_by_label.values()
    return not other_codes and all(code is None for code in first_codes.values())


def map_levels_to_indicators(term: ModelTerm) -> dict[str, str]:
    """Return the coefficient's name for each level of `term` other than its reference level.

    The result is empty unless `term` is one factor with treatment contrasts.
    """
    variable, *other_variables = term.variables
    labels_by_code = {codes.get(variable.name): name for name, codes in term.codes_by_label.items()}
    labels_by_level = {
        level: labels_by_code[f"T.{level}"]
        for level in variable.levels
        if f"T.{level}" in labels_by_code
    }
    is_treatment_coded = len(labels_by_level) == len(term.labels) == len(variable.levels) - 1
    return labels_by_level if is_treatment_coded and not other_variables else {}

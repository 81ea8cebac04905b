"""`Subgroups`, the effect of a treatment within the levels of other variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from atrisk.core import tables
from atrisk.core.report_content import PlotSpec
from atrisk.core.result import ResultBase
from atrisk.core.types import DataLike
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import AtriskError, ModelError, format_suggestion, get_choice
from atrisk.formula.expression import Expression
from atrisk.formula.term_structure import ModelTerm, TermVariable
from atrisk.inference.fitted_model import FittedModel
from atrisk.plotting.forest import draw_forest
from atrisk.regression.coefficient_terms import list_effect_terms
from atrisk.regression.contrasts import has_constant_ratio
from atrisk.regression.effect_estimates import RATIO_COLUMNS
from atrisk.regression.effect_labels import EffectLabels
from atrisk.regression.effect_plots import format_ratio_label
from atrisk.regression.effect_rows import (
    EFFECT_COLUMNS,
    count_subjects_and_events,
    map_levels_to_indicators,
)
from atrisk.regression.effect_tables import format_effect_table, list_model_notes
from atrisk.regression.publication_table import PublicationTable
from atrisk.regression.subgroup_estimation import SubgroupEstimator, read_subgroup_factors
from atrisk.regression.term_tests import ModelRefitter
from atrisk.regression.time_varying_ratios import list_time_varying_terms

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OVERALL = "Overall"
_ESTIMATE_COLUMNS = ["estimate", "std.error", "conf.low", "conf.high", "p.value"]


@dataclass(frozen=True, eq=False, repr=False)
class Subgroups(ResultBase):
    """A subgroup analysis, as returned by `Fit.subgroups`.

    Attributes:
        fit: The model without interactions.
        level: The confidence level.
        interactions: The test of equal effects, indexed by subgroup variable, with the columns
            statistic, df and p.value.
    """

    fit: FittedModel
    level: float
    interactions: pd.DataFrame
    _effects: pd.DataFrame
    _treatment: ModelTerm
    _variables: Sequence[TermVariable]
    _test_name: str

    def tidy(self) -> pd.DataFrame:
        """Tabulate the hazard or time ratio of the treatment, overall and in each subgroup.

        Returns:
            A table with the columns subgroup, level, term, n, events, estimate, std.error (of the
            log ratio), conf.low, conf.high, p.value and interaction.p.value. An effect that the
            data do not identify is NaN.
        """
        subgroup_effects = self._effects.copy()
        subgroup_effects["interaction.p.value"] = subgroup_effects["subgroup"].map(
            self.interactions["p.value"]
        )
        return subgroup_effects

    def table(
        self, labels: Mapping[str, str] | None = None, *, digits: int = 2
    ) -> PublicationTable:
        """Format the effects and interaction tests for a paper.

        Args:
            labels: Text for columns and levels, as in `{"sex": "Sex", "sex=f": "Female"}`.
            digits: The number of decimals of a ratio.

        Returns:
            A table with the methods `to_html`, `to_markdown`, `to_latex` and `write`.

        Raises:
            ModelError: If `labels` has an unknown key, or `digits` is invalid.
        """
        effect_labels = EffectLabels(labels, [*self._treatment.variables, *self._variables])
        effect_rows = self._build_rows(effect_labels)
        notes = [
            f"The effect of {self._describe_treatment(effect_labels)}.",
            *list_model_notes(self.fit, effect_rows),
            f"Each variable has its own model and {self._test_name} test of interaction.",
        ]
        if len(self._treatment.labels) > 1:
            notes.append("N and Events count the two arms that a row compares.")
        ratio_label = self.fit.interpretation.ratio_label
        return format_effect_table(effect_rows, ratio_label, self.level, digits, notes)

    def summary(self) -> tables.Summary:
        """Return the formula and the table of effects as text."""
        heading = ["Subgroup analysis", self.fit.formula, *self.fit.census.format_lines()]
        return tables.Summary.from_sections([heading, self.table().format_lines()])

    def to_dict(self) -> dict[str, Any]:
        """Return the effects and the interaction tests as plain values for JSON."""
        return {
            "formula": self.fit.formula,
            "effects": tables.replace_nonfinite_with_none(self.tidy()).to_dict("records"),
            "interactions": tables.replace_nonfinite_with_none(self.interactions).to_dict("index"),
        }

    def list_plots(self) -> dict[str, PlotSpec]:
        """Return the available plots by name: only "forest"."""
        caption = "The effect in each subgroup, with its confidence interval."
        return {"forest": PlotSpec(self._draw_forest, caption)}

    def _draw_forest(self, ax: Axes, *, labels: Mapping[str, str] | None = None) -> float:
        """Draw the effects on `ax` with the text `labels`, and return the figure height."""
        effect_labels = EffectLabels(labels, [*self._treatment.variables, *self._variables])
        effect_rows = self._build_rows(effect_labels).set_index("label")
        treatment_label = self._describe_treatment(effect_labels)
        figure_height = draw_forest(
            ax, effect_rows, format_ratio_label(self.fit, self.level), treatment_label
        )
        if len(self._treatment.labels) == 1 and 0 < effect_rows["estimate"].iloc[0] < np.inf:
            ax.axvline(
                effect_rows["estimate"].iloc[0],
                color="grey",
                linestyle=":",
                linewidth=0.8,
                zorder=0,
            )
        return figure_height

    def _describe_treatment(self, labels: EffectLabels) -> str:
        """Return the comparison with the text `labels`, as in "arm: new versus old"."""
        [variable] = self._treatment.variables
        name = labels.format_variable(variable)
        compared_levels = map_levels_to_indicators(self._treatment)
        if not compared_levels:
            return f"{name}, per unit"
        [reference] = (level for level in variable.levels if level not in compared_levels)
        compared_text = ", ".join(labels.format_level(variable, level) for level in compared_levels)
        return f"{name}: {compared_text} versus {labels.format_level(variable, reference)}"

    def _build_rows(self, labels: EffectLabels) -> pd.DataFrame:
        """Return the rows of the table and the forest plot, with the text `labels`."""
        treatment = self._treatment
        suffix_by_name = {
            name: f": {labels.format_codes(treatment.variables, codes)}"
            * (len(treatment.labels) > 1)
            for name, codes in treatment.codes_by_label.items()
        }
        records = self._effects.to_dict("records")
        effect_rows = [
            record | {"label": _OVERALL + suffix_by_name[record["term"]], "row_type": "term"}
            for record in records[: len(suffix_by_name)]
        ]
        for variable, p_value in zip(self._variables, self.interactions["p.value"], strict=True):
            label = labels.format_variable(variable)
            effect_rows.append(
                {"label": label, "row_type": "heading", "interaction.p.value": p_value}
            )
            for record in records[len(suffix_by_name) :]:
                if record["subgroup"] == variable.name:
                    label = labels.format_level(variable, record["level"])
                    label += suffix_by_name[record["term"]]
                    effect_rows.append(record | {"label": label, "row_type": "level"})
        return pd.DataFrame(effect_rows, columns=[*EFFECT_COLUMNS, "interaction.p.value"])


def estimate_subgroups(
    fit: FittedModel,
    refit_model: ModelRefitter | None,
    treatment: str,
    by: str | Sequence[str],
    data: DataLike,
    test: str,
    level: float,
) -> Subgroups:
    """Return the result of `Fit.subgroups` for `fit`, which `refit_model` refits."""
    dataset = fit.get_dataset()
    if refit_model is None:
        raise ModelError("This model cannot be refitted. Put each interaction in its formula.")
    test_name = get_choice("test", test, {"wald": "Wald", "lr": "likelihood-ratio"})
    treatment_term = _find_treatment_term(fit, treatment)
    expressions = list(map(Expression, dict.fromkeys([by] if isinstance(by, str) else by)))
    if not expressions:
        raise ModelError('by needs at least one column or condition, as in ["sex", "age >= 65"].')
    treatment_names = treatment_term.labels
    estimator = SubgroupEstimator(fit, refit_model, treatment_names, test_name == "Wald", level)
    overall_effects = fit.tidy(level).set_index("term").loc[treatment_names]
    overall_counts = _count_compared_rows(dataset, treatment_names, np.ones(len(dataset), bool))
    effect_tables = [overall_effects.join(overall_counts).assign(subgroup=_OVERALL, level="")]
    variables = []
    interaction_tests = {}
    factors = read_subgroup_factors(dataset, expressions, data)
    for expression, factor in zip(expressions, factors, strict=True):
        level_codes = factor.cat.codes.to_numpy()
        try:
            coefficients, interaction_tests[expression.name] = estimator.estimate_effects(
                level_codes
            )
        except AtriskError as error:
            raise type(error)(f"For the subgroups of {expression.name!r}: {error}") from None
        level_names = list(map(str, factor.cat.categories))
        variables.append(TermVariable(expression.name, expression.columns, level_names))
        for code, level_name in enumerate(level_names):
            counts = _count_compared_rows(dataset, treatment_names, level_codes == code)
            level_effects = coefficients.reindex(
                [(code, name) for name in treatment_names]
            ).set_axis(treatment_names)
            effect_tables.append(
                level_effects.join(counts).assign(subgroup=expression.name, level=level_name)
            )
    effects = pd.concat(effect_tables).reset_index(names="term")
    with np.errstate(over="ignore"):
        effects[RATIO_COLUMNS] = np.exp(effects[RATIO_COLUMNS])
    interactions = pd.DataFrame.from_dict(
        interaction_tests, "index", columns=["statistic", "df", "p.value"]
    )
    return Subgroups(
        fit,
        level,
        interactions.rename_axis("subgroup"),
        effects[["subgroup", "level", "term", "n", "events", *_ESTIMATE_COLUMNS]],
        treatment_term,
        variables,
        test_name,
    )


def _count_compared_rows(
    dataset: SurvivalDataset, treatment_names: list[str], row_mask: np.ndarray
) -> pd.DataFrame:
    """Return n and events among the rows of `dataset` in `row_mask`, by each of `treatment_names`.

    Those name the treatment's columns. Each count omits the arms that its column does not compare.
    """
    treatment_columns = dataset.covariates.matrices[MAIN_MATRIX_NAME][treatment_names]
    counts = []
    for name in treatment_names:
        is_other_arm = treatment_columns.drop(columns=name).to_numpy(bool).any(axis=1)
        counts.append(count_subjects_and_events(dataset, row_mask & ~is_other_arm))
    return pd.DataFrame(counts, treatment_names, ["n", "events"])


def _find_treatment_term(fit: FittedModel, treatment: str) -> ModelTerm:
    """Return the term of `fit` whose name or only data column is `treatment`.

    Raise ModelError unless its effect is one constant ratio for each of its levels.
    """
    if any(treatment in (term.name, *term.data_columns) for term in list_time_varying_terms(fit)):
        raise ModelError(
            f"Subgroups compare constant ratios, and the effect of {treatment!r} changes with "
            "time. Remove it from time_varying= for its average effect, or fit each subgroup "
            "separately."
        )
    all_terms = list_effect_terms(fit)
    matching_terms = [
        term for term in all_terms if treatment == term.name or treatment in term.data_columns
    ]
    if not matching_terms:
        suggestion = format_suggestion(treatment, [term.name for term in all_terms])
        raise ModelError(f"The model has no term {treatment!r}. {suggestion}")
    term = matching_terms[0]
    is_only_main_effect = len(matching_terms) == len(term.variables) == 1 and not any(
        map(term.is_marginal_to, all_terms)
    )
    is_treatment_coded = not term.variables[0].levels or map_levels_to_indicators(term)
    is_constant = has_constant_ratio(fit, term.labels)
    if not (is_only_main_effect and is_treatment_coded and is_constant) or term.has_basis:
        raise ModelError(
            f"Subgroups need {treatment!r} to have a constant ratio: a number or a factor with a "
            "reference level, in no interaction. Otherwise put the interaction with the subgroup "
            "in the formula, and use anova() and contrast()."
        )
    return term

"""The grouping of a fit's coefficients by the terms of its formulas."""

import re
from collections.abc import Collection, Mapping

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.formula.term_structure import ModelTerm, TermVariable, list_model_terms
from atrisk.inference.fitted_model import FittedModel
from atrisk.inference.parameters import ParameterRole

# The suffix of a time-varying coefficient, as in "period_2" or "spline_1".
_NUMBERED_SUFFIX = re.compile(r"(?P<name>period|spline)_(?P<number>\d+)")


def list_effect_terms(fit: FittedModel) -> list[ModelTerm]:
    """Return the terms of `fit.coef` in its order, each labelled by its coefficients' names.

    A coefficient that extends a matrix column's label, as "x:log(t)" extends "x", belongs to an
    interaction of that column's term with the suffix. That of a first period is the main effect.
    """
    formula_terms = list_model_terms(fit._reader.encoders[MAIN_MATRIX_NAME])
    terms_by_label = {label: term for term in formula_terms for label in term.labels}
    terms_by_name: dict[str, ModelTerm] = {}
    names = fit.parameters.get_names(ParameterRole.EFFECT)
    for coefficient_name in names:
        term = _build_coefficient_term(coefficient_name, terms_by_label, names)
        terms_by_name.setdefault(term.name, term).codes_by_label.update(term.codes_by_label)
    return list(terms_by_name.values())


def map_to_first_periods(fit: FittedModel) -> dict[str, str]:
    """Return, for each coefficient of `fit` in a later period, the name of that in the first."""
    return {
        f"{column}:period_{index + 2}": f"{column}:period_1"
        for column in fit.predictor.time_varying_columns
        for index in range(len(fit.predictor.get_cut_times(column)))
    }


def _build_coefficient_term(
    name: str, terms_by_label: Mapping[str, ModelTerm], all_names: Collection[str]
) -> ModelTerm:
    """Return a term with only the coefficient `name`, one of `all_names`.

    `terms_by_label` holds the term of each column of the design matrix.
    """
    label = name
    while label and label not in terms_by_label:
        label = label.rpartition(":")[0]
    if not label:
        return ModelTerm([TermVariable(name)], {name: {name: None}})
    variables = terms_by_label[label].variables
    codes = terms_by_label[label].codes_by_label[label]
    if name in (label, f"{label}:period_1"):
        return ModelTerm(variables, {name: codes})
    suffix = name.removeprefix(f"{label}:")
    if suffix == "log(t)" and f"{label}:spline_1" in all_names:
        suffix = "spline_0"  # the linear function of the basis
    code = None
    if suffix_match := _NUMBERED_SUFFIX.fullmatch(suffix):
        variable = TermVariable(suffix_match["name"], is_basis=suffix_match["name"] == "spline")
        code = suffix_match["number"]
    else:
        variable = TermVariable(suffix)
    return ModelTerm([*variables, variable], {name: codes | {variable.name: code}})


def list_ancillary_terms(fit: FittedModel) -> dict[str, list[ModelTerm]]:
    """Return the terms on each other parameter of `fit`, such as "cure", by the parameter's name.

    Their labels are the names of `fit.estimates`, such as "cure:sex[T.male]".
    """
    labels_by_parameter: dict[str, set[str]] = {}
    for name in fit.parameters.get_names(ParameterRole.ANCILLARY):
        parameter_name, _, label = name.partition(":")
        labels_by_parameter.setdefault(parameter_name, set()).add(label)
    terms_by_parameter = {}
    for parameter_name, labels in labels_by_parameter.items():
        for encoder in fit._reader.encoders.values():
            if set(encoder.column_names) == labels:
                terms_by_parameter[parameter_name] = [
                    term._replace(
                        codes_by_label={
                            f"{parameter_name}:{label}": codes
                            for label, codes in term.codes_by_label.items()
                        }
                    )
                    for term in list_model_terms(encoder)
                ]
    return terms_by_parameter

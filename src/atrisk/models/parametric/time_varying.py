"""Time-varying effects in the spline family, which are terms on the coefficients of its basis."""

from collections.abc import Collection

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError, format_items
from atrisk.formula.terms import Terms
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.spline_families import Spline
from atrisk.regression.spec import FitOptions
from atrisk.regression.time_varying import (
    find_term_columns,
    format_spline_label,
    parse_time_varying,
)

# The names of the design matrices of the terms that multiply log(t), and the other basis functions.
LOG_TIME_MATRIX_NAME = "time_varying:log(t)"
_NONLINEAR_MATRIX_NAME = "time_varying:spline"


def parse_time_varying_terms(options: FitOptions, family: RegressionFamily) -> dict[str, Terms]:
    """Return the terms of the design matrices that `options.time_varying` needs, by matrix name.

    Raises:
        ModelError: If `family` is not a spline, or does not support one of the forms.
    """
    if options.time_varying is None:
        return {}
    forms_by_term = parse_time_varying(options.time_varying, options.formula.terms)
    if not isinstance(family, Spline):
        raise ModelError(
            f'time_varying= requires dist="spline" or "cox", not the {family.title} family.'
        )
    if options.ancillary is not None:
        raise ModelError(
            "time_varying= and ancillary= both add terms to the spline's coefficients. Use one."
        )
    term_texts: dict[str, list[str]] = {}
    for term, form in forms_by_term.items():
        if form.kind not in ("log(t)", "spline"):
            raise ModelError(
                f'With dist="spline", the effect of {term!r} is a function of log time: give it '
                'the time_varying form "log(t)" or "spline". For "t" or cut times use dist="cox".'
            )
        needs_quotes = term in options.formula.terms.columns and not term.isidentifier()
        text = f"`{term}`" if needs_quotes else term
        term_texts.setdefault(LOG_TIME_MATRIX_NAME, []).append(text)
        if form.kind == "spline":
            term_texts.setdefault(_NONLINEAR_MATRIX_NAME, []).append(text)
    return {name: Terms(" + ".join(texts)) for name, texts in term_texts.items()}


def validate_time_varying_columns(options: FitOptions, dataset: SurvivalDataset) -> None:
    """Raise ModelError unless the terms of `options.time_varying` are in the main formula.

    `dataset` holds the design matrices.
    """
    if options.time_varying is None:
        return
    matrices = dataset.covariates.matrices
    main_columns = matrices[MAIN_MATRIX_NAME].columns
    for term in parse_time_varying(options.time_varying, options.formula.terms):
        find_term_columns(term, main_columns)
    for name in matrices.keys() & {LOG_TIME_MATRIX_NAME, _NONLINEAR_MATRIX_NAME}:
        if extra_columns := [column for column in matrices[name] if column not in main_columns]:
            raise ModelError(
                f"time_varying needs the columns {format_items(extra_columns)}, which the formula "
                "does not have. Give the main effects of an interaction the same form as it."
            )


def get_time_varying_matrix_name(basis_index: int, matrix_names: Collection[str]) -> str | None:
    """Return the one of `matrix_names` whose terms multiply a spline's function `basis_index`.

    Index 0 is log(t). The result is None if no term does.
    """
    name = _NONLINEAR_MATRIX_NAME if basis_index else LOG_TIME_MATRIX_NAME
    return name if name in matrix_names else None


def get_time_function_label(parameter_name: str, matrix_name: str | None) -> str | None:
    """Return the name of the function of time whose spline coefficient is `parameter_name`.

    The result is None unless its design matrix `matrix_name` holds time-varying terms.
    """
    if matrix_name not in (LOG_TIME_MATRIX_NAME, _NONLINEAR_MATRIX_NAME):
        return None
    return format_spline_label(int(parameter_name.removeprefix("gamma")) - 1)

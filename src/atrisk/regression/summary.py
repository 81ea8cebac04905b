"""The text summary of a fitted regression."""

import numpy as np

from atrisk.core.tables import (
    Summary,
    format_interval,
    format_numbers,
    format_p_value,
    format_table,
)
from atrisk.inference.fitted_model import FittedModel
from atrisk.inference.parameters import ParameterRole, format_estimates
from atrisk.regression.coefficient_terms import list_effect_terms

_SECTION_TITLES = {ParameterRole.BASELINE: "Baseline", ParameterRole.ANCILLARY: "Ancillary"}


def build_summary(fit: FittedModel) -> Summary:
    """Return the heading, tables of estimates, log-likelihood and notes of `fit`."""
    dependence = fit.dependence_summary
    sections = [format_heading(fit), _format_coefficients(fit), _format_smooth_terms(fit)]
    for role, title in _SECTION_TITLES.items():
        estimates = fit.parameters.tabulate_estimates(role)
        if dependence is not None:
            is_parameter_listed = [
                not dependence.displays_parameter(name) for name in estimates.index
            ]
            estimates = estimates.loc[is_parameter_listed]
        sections.append(format_estimates(title, estimates))
    if dependence is not None:
        sections += dependence.build_summary_sections(fit.parameters)
    loglik_label = (
        "Log partial likelihood" if fit.predictor.uses_partial_likelihood else "Log-likelihood"
    )
    parameter_count = f"{fit.effective_df:.1f} effective" if fit.smooth_terms else fit.n_params
    loglik_line = f"{loglik_label} {fit.loglik:.3f} on {parameter_count} parameters"
    if not np.isnan(fit.aic):
        loglik_line += f", AIC {fit.aic:.2f}"
    return Summary.from_sections([*sections, [loglik_line, *fit.notes]])


def format_heading(fit: FittedModel) -> list[str]:
    """Return the lines that name the model and describe the data of `fit`."""
    dependence = fit.dependence_summary
    title = f"{fit.predictor.title} regression, {fit.interpretation.title}"
    if dependence is not None:
        title += f", {dependence.title}"
    lines = [title, fit.formula, *fit.census.format_lines()]
    lines += fit.census.format_truncation_lines(
        "each row's" if dependence is None else dependence.truncation_unit_label
    )
    lines += fit.predictor.format_heading_lines()
    if fixed_values := fit.parameters.compute_fixed_values():
        assignments = ", ".join(f"{name} = {value:.6g}" for name, value in fixed_values.items())
        lines.append(f"Fixed, not estimated: {assignments}")
    if fit.robust:
        lines.append(
            f"Robust standard errors, by {'cluster' if fit.census.cluster_count else 'row'}"
        )
    return lines


def _format_coefficients(fit: FittedModel) -> list[str]:
    """Return the lines of the coefficient table of `fit`, or none if it has no terms."""
    interpretation = fit.interpretation
    predictor = fit.predictor
    effect_terms = list_effect_terms(fit)
    basis_names = {name for term in effect_terms if term.has_basis for name in term.labels}
    penalised_names = {
        name for term in effect_terms if term.name in fit.smooth_terms for name in term.labels
    }
    # The coefficient of a smoothly time-varying column is its effect at time 0 or 1 alone.
    smooth_names = {
        name for name in predictor.time_varying_columns if not predictor.get_cut_times(name)
    }
    trend_names = {f"{name}:{function}" for name in smooth_names for function in ("t", "log(t)")}
    cells_by_row = []
    for term, coef, se, _, p, ci_lower, ci_upper in fit.tidy().itertuples(index=False):
        if term in penalised_names:
            continue
        with np.errstate(over="ignore"):
            ratio, lower, upper = np.exp([coef, ci_lower, ci_upper])
        ratio_cells = [*format_numbers(ratio), format_interval(lower, upper), format_p_value(p)]
        if term in basis_names or term in smooth_names:
            ratio_cells = ["", "", ""]
        elif term in trend_names:
            ratio_cells[:2] = "", ""
        cells_by_row.append([term, *format_numbers(coef, se), *ratio_cells])
    if not cells_by_row:
        return []
    lines = format_table(
        ["", "coef", "se", interpretation.ratio_name, "95% interval", "p"], cells_by_row
    )
    if any(
        variable.is_basis and variable.data_columns and term.name not in fit.smooth_terms
        for term in effect_terms
        for variable in term.variables
    ):
        lines.append(
            "The columns of a spline or polynomial have no ratios. Use anova(), table() or "
            'plot("spline").'
        )
    return [*lines, interpretation.explanation] if interpretation.explanation else lines


def _format_smooth_terms(fit: FittedModel) -> list[str]:
    """Return the lines of the table of `pspline()` terms of `fit`, or none if it has none."""
    rows = [
        [
            name,
            f"{term.edf:.2f}",
            *format_numbers(term.statistic),
            str(term.df),
            format_p_value(term.p_value),
        ]
        for name, term in fit.smooth_terms.items()
    ]
    if not rows:
        return []
    lines = format_table(["Smooth term", "effective df", "chi-squared", "df", "p"], rows)
    return [*lines, 'For the effects of smooth terms, use table() or plot("spline").']

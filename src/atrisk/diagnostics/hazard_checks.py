"""Score tests of goodness of fit, proportional hazards and quasi-independence."""

import re

import numpy as np
import pandas as pd

from atrisk.core import tables
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.diagnostics.context import CheckContext, Finding
from atrisk.diagnostics.data_checks import check_rounding
from atrisk.diagnostics.scores import compute_centred_ranks
from atrisk.errors import ModelError

# The level in a column name such as "band[T.(50, 60]]:x". Its label can contain brackets.
_FACTOR_LEVEL_PATTERN = re.compile(r"\[.*?\](?=:|$)")


def check_baseline_hazard(context: CheckContext) -> Finding | None:
    """Test the fit's parametric hazard against one with a free multiplier in each time period."""
    if not context.diagnostics.has_parametric_baseline:
        return None
    # The censoring time within a rounding interval is unknown, and the test depends on it.
    if (rounding_finding := check_rounding(context)) and rounding_finding.is_flagged:
        raise ModelError("No smooth hazard fits rounded times. Write them as Interval().")
    title = context.fit.predictor.title.removesuffix(" hazard")  # as in "Weibull excess hazard"
    scores, period_count, curves = context.diagnostics.assess_baseline(
        context.score_test_diagnostics
    )
    curve_difference_clause = _describe_curve_difference(curves)
    nuisance_indices, period_indices = np.split(np.arange(len(scores.information)), [-period_count])
    test = scores.run_test(
        "Hazard by period", period_indices, nuisance_indices, context.independent_units
    )
    if test is None:
        message = f"There are too few periods to test the {title} hazard{curve_difference_clause}."
        return Finding(False, message, details=curves)
    result_clause = (
        f"the events of each period ({tables.format_p_value_clause(test.p_value)})"
        f"{curve_difference_clause}"
    )
    is_rejected = test.p_value < context.thresholds.alpha
    if is_rejected:
        message = (
            f'The {title} hazard does not fit {result_clause}. Try dist="spline" or more knots, '
            "and compare() the fits."
        )
    else:
        message = f"The {title} hazard fits {result_clause}."
    return Finding(is_rejected, message, test, curves)


def check_proportional_hazards(context: CheckContext) -> Finding | None:
    """Test each term, and all terms jointly, for a trend in its coefficients over time."""
    design = context.dataset.covariates.matrices[MAIN_MATRIX_NAME]
    if (groups := context.fit.predictor.eventless_groups) is not None:
        design = design.drop(columns=design.columns[groups.list_redundant_columns()])
    if not len(design.columns):
        return None
    centred_columns = (design - design.mean()).to_numpy().T
    scores, nuisance_count = context.score_test_diagnostics.compute_test_scores(
        centred_columns, trend=True
    )
    term_by_column = np.array([_FACTOR_LEVEL_PATTERN.sub("", name) for name in design.columns])
    hypotheses = [
        (term, np.flatnonzero(term_by_column == term))
        for term in dict.fromkeys(term_by_column.tolist())
    ]
    hypotheses.append(("GLOBAL", np.arange(len(term_by_column))))
    nuisance_indices = np.arange(nuisance_count)
    tests = []
    for name, column_indices in hypotheses:
        tested_indices = nuisance_count + column_indices
        if test := scores.run_test(
            name, tested_indices, nuisance_indices, context.independent_units
        ):
            tests.append(test)
    if not tests or tests[-1].name != "GLOBAL":
        raise ModelError("The data hold no information on a further time trend in the effects.")

    *term_tests, global_test = tests
    assumption = context.fit.interpretation.assumption
    result_clause = f"{assumption} ({tables.format_p_value_clause(global_test.p_value)})"
    is_rejected = global_test.p_value < context.thresholds.alpha
    if is_rejected:
        most_significant_term = min(term_tests or tests, key=lambda test: test.p_value).name
        message = (
            f"The data do not agree with {result_clause}, most clearly for "
            f"{most_significant_term}. Try strata() or {context.diagnostics.time_varying_hint}, "
            "or report survival at chosen times."
        )
    else:
        message = f"The data agree with {result_clause}."
    table = pd.DataFrame(tests, columns=["term", "statistic", "df", "p.value"])
    return Finding(is_rejected, message, global_test, table)


def check_quasi_independence(context: CheckContext) -> Finding | None:
    """Test whether the hazard is independent of the truncation times (Jones and Crowley 1992).

    It is a score test of adding their ranks as covariates to the fit in `context`.
    """
    dataset = context.dataset
    truncation_times = {
        name: times
        for name, times in (
            ("entry", context.entry_times),
            ("truncation", dataset.right_truncation_times),
        )
        if times is not None and times.min() < times.max()
    }
    if not truncation_times:
        return None
    truncation_time_ranks = np.array(
        [compute_centred_ranks(times, dataset.row_weights) for times in truncation_times.values()]
    )
    scores, nuisance_count = context.score_test_diagnostics.compute_test_scores(
        truncation_time_ranks, trend=False
    )
    tested_indices = nuisance_count + np.arange(len(truncation_time_ranks))
    test = scores.run_test(
        "Quasi-independence", tested_indices, np.arange(nuisance_count), context.independent_units
    )
    time_description = f"the time of {' or '.join(truncation_times)}"
    if test is None:
        raise ModelError(
            f"The data cannot separate the effect of {time_description} from the terms."
        )
    result_clause = f"{time_description} ({tables.format_p_value_clause(test.p_value)})"
    is_rejected = test.p_value < context.thresholds.alpha
    if is_rejected:
        message = (
            f"Given the terms, the hazard depends on {result_clause}, so conditioning on it does "
            "not remove the selection. Add what explains it, or that time itself, as a term."
        )
    else:
        message = f"Given the terms, the hazard shows no association with {result_clause}."
    return Finding(is_rejected, message, test)


def check_censoring_weights(context: CheckContext) -> Finding | None:
    """Test that censoring and entry times do not depend on the terms, if weights assume that."""
    scores = context.diagnostics.compute_censoring_scores()
    if scores is None:
        return None
    score_indices = np.arange(len(scores.information))
    test = scores.run_test(
        "Censoring weights", score_indices, score_indices[:0], context.independent_units
    )
    if test is None:
        return None
    times = "Censoring times" if context.entry_times is None else "Censoring or entry times"
    p_value_clause = tables.format_p_value_clause(test.p_value)
    if test.p_value >= context.thresholds.alpha:
        message = f"{times} show no association with the terms ({p_value_clause})."
        return Finding(False, message, test)
    message = (
        f"{times} depend on the terms ({p_value_clause}), which can bias the estimates. Give "
        'censoring_groups=, as in "~ arm + I(age > 60)", or model the cause-specific hazards.'
    )
    return Finding(True, message, test)


def _describe_curve_difference(curves: pd.DataFrame | None) -> str:
    """Describe the largest difference between the fitted and nonparametric survival curves.

    The result is a clause to append to a sentence, or "" if `curves` has no comparison.
    """
    if curves is None:
        return ""
    differences = (curves["fitted"] - curves["nonparametric"]).abs()
    if differences.isna().all():
        return ""
    time = curves["time"].iloc[differences.argmax()]
    return f"; the nonparametric curve differs by at most {differences.max():.2f}, at {time:.4g}"

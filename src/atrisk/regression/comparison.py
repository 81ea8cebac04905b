"""Information criteria and likelihood-ratio tests for fits to the same data."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.errors import ModelError
from atrisk.inference.parameters import ParameterRole
from atrisk.regression.coefficient_terms import list_effect_terms
from atrisk.regression.effect_estimates import list_table_terms
from atrisk.regression.nested_models import (
    count_boundary_parameters,
    get_dependence_terms,
    is_nested,
)
from atrisk.regression.result import Fit


def compare(*fits: Fit | Mapping[str, Fit]) -> pd.DataFrame:
    """Compare fits to the same data by AIC and BIC.

    Args:
        *fits: Results of `atrisk.fit`, or dictionaries of them whose keys name the models.

    Returns:
        A row for each fit in order of increasing AIC, with the columns model, df, logLik, AIC,
        BIC, delta_AIC and delta_BIC.

    Raises:
        ModelError: If the likelihoods are not comparable, as when the data differ or only one
            is a partial likelihood, or if a model was loaded from a file.
    """
    named_fits: list[tuple[str, Fit]] = []
    for fit in fits:
        named_fits += fit.items() if isinstance(fit, Mapping) else [("", fit)]
    _validate_comparable([fit for _, fit in named_fits])
    rows = [
        (name or _format_model_name(fit), fit.effective_df, fit.loglik, fit.aic, fit.bic)
        for name, fit in named_fits
    ]
    table = pd.DataFrame(rows, columns=["model", "df", "logLik", "AIC", "BIC"]).sort_values("AIC")
    return table.assign(
        delta_AIC=table.AIC - table.AIC.min(), delta_BIC=table.BIC - table.BIC.min()
    )


def lrtest(one: Fit, other: Fit) -> HypothesisTest:
    """Test a model against a larger one that contains it, by their likelihood ratio.

    If the smaller model is on the boundary of the larger one's parameter space, as when it omits a
    frailty or a cure fraction, the null distribution is a mixture of chi-squared distributions.

    Args:
        one: Either of the two fits.
        other: The other fit, to the same data.

    Returns:
        The test, with its statistic, degrees of freedom and p-value.

    Raises:
        ModelError: If the likelihoods are not comparable, the models are not nested, a fit has
            robust standard errors, or the statistic has no chi-squared distribution.
    """
    _validate_comparable([one, other])
    for fit in (one, other):
        fit.require_maximum_likelihood("lrtest()")
    reduced_fit, full_fit = sorted([one, other], key=lambda fit: fit.n_params)
    if reduced_fit.robust or full_fit.robust:
        raise ModelError(
            "A likelihood-ratio test assumes independent rows, and robust errors do not. Use the "
            "Wald tests of tidy() or test_terms(), or model the clusters with + (1 | id)."
        )
    if reduced_fit.profiled_estimates.is_penalised or full_fit.profiled_estimates.is_penalised:
        raise ModelError(
            "Fits with firth=True have different penalties, so their likelihoods give no test. Use "
            'anova(test="lr") of the larger model.'
        )
    if _has_unidentified_dependence(full_fit, reduced_fit):
        raise ModelError(
            "Some dependence parameters of the larger model are not identified under the smaller, "
            "so the likelihood ratio has no chi-squared distribution. Use compare()."
        )
    loglik_increase = full_fit.loglik - reduced_fit.loglik
    degrees_of_freedom = full_fit.n_params - reduced_fit.n_params
    if not is_nested(reduced_fit, full_fit) or not degrees_of_freedom or loglik_increase < -1e-6:
        raise ModelError(
            f"'{_format_model_name(reduced_fit)}' is not a special case of "
            f"'{_format_model_name(full_fit)}', so their likelihood ratio has no chi-squared "
            "distribution. Use compare(), which gives AIC and BIC."
        )
    is_on_boundary = count_boundary_parameters(full_fit) > count_boundary_parameters(reduced_fit)
    return HypothesisTest.from_chi_squared(
        "Likelihood-ratio test", 2 * loglik_increase, degrees_of_freedom, is_on_boundary
    )


def _has_unidentified_dependence(full: Fit, reduced: Fit) -> bool:
    """Return whether the fit `full` has dependence parameters unidentified under `reduced`.

    `reduced` is the nested fit that is the null hypothesis of a likelihood-ratio test.
    """
    dependence = full.dependence_summary
    if dependence is None or not np.isnan(dependence.independence_test.p_value):
        return False
    reduced_parameter_count = len(reduced.parameters.get_indices(ParameterRole.DEPENDENCE))
    full_parameter_count = len(full.parameters.get_indices(ParameterRole.DEPENDENCE))
    is_test_of_dependence_terms = reduced_parameter_count and get_dependence_terms(full)
    return reduced_parameter_count < full_parameter_count and not is_test_of_dependence_terms


def _format_model_name(fit: Fit) -> str:
    """Return the distribution, dependence and terms of `fit`, as in "Weibull: age + sex"."""
    dependence_title = f", {fit.dependence_summary.title}" if fit.dependence_summary else ""
    terms = fit.formula.partition("~")[2].strip()
    formula_names = {term.name for term in list_table_terms(fit)}
    time_term_names = [
        term.name for term in list_effect_terms(fit) if term.name not in formula_names
    ]
    terms = " + ".join([terms, *time_term_names])
    return f"{fit.predictor.title}{dependence_title}: {terms}"


def _validate_comparable(fits: Sequence[Fit]) -> None:
    """Raise ModelError unless the likelihoods of `fits` are of the same data and the same type."""
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise ModelError("Give the results of fit() as separate arguments.")
    for fit in fits:
        fit.require_standard_errors("A comparison of likelihoods")
    # Without a random effect, start-stop rows and left truncation give the same likelihood.
    is_start_stop_values = {
        fit.get_training_state().dataset.is_start_stop
        for fit in fits
        if fit.predictor.has_random_effect
    }
    if len(is_start_stop_values) > 1:
        raise ModelError(
            "Under a random effect, entry= selects clusters and start-stop rows do not, so their "
            "likelihoods cannot be compared."
        )
    first_fit = fits[0]
    for fit in fits[1:]:
        if not _have_same_records(fit, first_fit):
            raise ModelError(
                f"The fits are to different records ({first_fit.n:,} and {fit.n:,} rows), so their "
                "likelihoods cannot be compared. Drop the rows with missing values first, and "
                "use the same response, entry and weights, in the same order."
            )
        if not _have_same_event_types(fit, first_fit):
            raise ModelError(
                "A likelihood that includes dropout compares only with another that has the same "
                "dropouts. For independent censoring, fit with tau=0."
            )
        if not _have_same_likelihood_key(fit, first_fit):
            raise ModelError(
                "A Cox model's partial likelihood is not comparable with a parametric likelihood. "
                "It compares only with another's that has the same strata and rule for ties."
            )


def _have_same_records(first: Fit, second: Fit) -> bool:
    """Return whether two fits have the same response data. Partitioned data uses checksums."""
    first_dataset = first.get_training_state().dataset
    second_dataset = second.get_training_state().dataset
    if first.has_rows and second.has_rows:
        return np.array_equal(
            first_dataset.build_response_matrix(), second_dataset.build_response_matrix()
        )
    return first_dataset.response_checksum == second_dataset.response_checksum


def _have_same_event_types(first: Fit, second: Fit) -> bool:
    """Return whether two fits assign each row the same event type, such as event or dropout.

    This is also true if neither fit distinguishes event types.
    """
    first_event_types = first.get_training_state().dataset.event_types
    second_event_types = second.get_training_state().dataset.event_types
    if first_event_types is None or second_event_types is None:
        return first_event_types is second_event_types
    return np.array_equal(first_event_types.codes, second_event_types.codes)


def _have_same_likelihood_key(first: Fit, second: Fit) -> bool:
    first_likelihood_key = first.predictor.get_likelihood_key(first.get_training_state().dataset)
    second_likelihood_key = second.predictor.get_likelihood_key(second.get_training_state().dataset)
    if len(first_likelihood_key) != len(second_likelihood_key):
        return False
    return all(map(np.array_equal, first_likelihood_key, second_likelihood_key, strict=True))

"""The sentences of a summary that describe the nuisance models."""

from collections.abc import Iterable, Sequence

from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.study import Study
from atrisk.causal.nuisance.plan import ModelPlan
from atrisk.causal.nuisance.pooling import SeriesTerm
from atrisk.causal.nuisance.terms import MainTerms

_MODEL_ROLES_BY_ESTIMATOR = {
    "ltmle": ("treatment", "censoring", "outcome"),
    "sdr": ("treatment", "censoring", "outcome"),
    "ipw": ("treatment", "censoring"),
    "gcomp": ("outcome",),
    "monte_carlo": ("covariate", "competing", "outcome"),
}


def describe_models(plan: ModelPlan, estimator_name: str) -> list[str]:
    """Return a sentence on the pooling and terms of each model that `estimator_name` uses."""
    catalog = plan.catalog
    sentences = []
    for role in _MODEL_ROLES_BY_ESTIMATOR[estimator_name]:
        factors = [factor for factor in catalog.modelled_factors if factor.role == role]
        if role == "outcome" and estimator_name != "monte_carlo":
            factors = catalog.outcome_factors
        elif role == "treatment":
            factors = [catalog.classifier_factors.get(factor.step, factor) for factor in factors]
        if factors:
            sentences.append(
                f"{role.capitalize()} model: {_describe_factor_models(plan, factors)}."
            )
    return sentences


def _describe_factor_models(plan: ModelPlan, factors: Sequence[Factor]) -> str:
    """Return a phrase on the pooling, strata and terms of the models of `factors`."""
    pooling_phrase = "one for each visit"
    strata_phrase = ""
    term_phrases = []
    selected_terms: list[tuple[Factor, SeriesTerm]] = []
    for factor in factors:
        model = plan.catalog.get_model(factor)
        is_likelihood_factor = factor.at_risk_count > 0 and factor.name not in factor.past_columns
        pooled_factor = plan.selector.get_pooled_factor(factor) if is_likelihood_factor else None
        if pooled_factor:
            models = [stratum.model for stratum in pooled_factor.strata if stratum.model]
            if any(len(pooled_model.blocks) > 1 for pooled_model in models):
                pooling_phrase = "pooled over visits"
            if pooled_factor.stratified_by:
                strata_phrase = ", by previous treatment"
        if model.formula is not None:
            term_phrases.append("the formula")
            if plan.formulas.adds_previous_treatment(factor):
                term_phrases.append("the previous treatment")
        elif isinstance(model.history, int):
            term_phrases.append(f"{model.history} earlier visit{'' if model.history == 1 else 's'}")
        elif model.history == "all" or (
            pooled_factor is None and plan.catalog.uses_full_history(factor)
        ):
            term_phrases.append("the full history")
        else:
            term_phrases.append("the latest values")
            terms = (
                pooled_factor.list_series_terms()
                if pooled_factor
                else _list_single_visit_terms(plan, factor)
            )
            selected_terms += [(factor, term) for term in terms]
    term_phrases += _format_terms(plan.study, selected_terms)
    *leading_phrases, last_phrase = dict.fromkeys(term_phrases)
    term_list_text = (
        f"{', '.join(leading_phrases)} and {last_phrase}" if leading_phrases else last_phrase
    )
    return f"{pooling_phrase}{strata_phrase}, on {term_list_text}"


def _list_single_visit_terms(plan: ModelPlan, factor: Factor) -> list[SeriesTerm]:
    """Return the terms of the single-visit regression of `factor`."""
    main_terms = plan.get_regression(factor).terms
    assert isinstance(main_terms, MainTerms)
    included_columns = set(main_terms.column_names)
    terms = [SeriesTerm(series, "mean") for series, _ in main_terms.running_means]
    for series in plan.study.series:
        terms += [
            SeriesTerm(series, lag=lag)
            for lag, name in enumerate(series.list_preceding_columns(factor))
            if name in included_columns
        ]
    return terms


def _format_terms(study: Study, terms: Iterable[tuple[Factor, SeriesTerm]]) -> list[str]:
    """Return display names for regression `terms`, such as "mean(L)" or "lag(L, 1 to 3)".

    Each term is paired with the likelihood factor whose model has it. Unlagged values are omitted.
    """
    term_names = []
    lags_by_label: dict[str, set[int]] = {}
    for factor, term in terms:
        label = term.series.label
        if term.kind != "value":
            term_names.append(
                f"{label} by time" if term.kind == "trend" else f"{term.kind}({label})"
            )
        elif term.lag and (index := term.get_column_index(factor)) >= 0:
            variable = study.history.variables[term.series.column_names[index]]
            visit_lag = study.layout.visits[factor.step].number - variable.visit_number
            lags_by_label.setdefault(label, set()).add(visit_lag)
    for label, lags in lags_by_label.items():
        lag_range_starts = sorted(lag for lag in lags if lag - 1 not in lags)
        lag_range_ends = sorted(lag for lag in lags if lag + 1 not in lags)
        for first_lag, last_lag in zip(lag_range_starts, lag_range_ends, strict=True):
            lag_range = f"{first_lag} to {last_lag}" if last_lag > first_lag else str(first_lag)
            term_names.append(f"lag({label}, {lag_range})")
    return term_names

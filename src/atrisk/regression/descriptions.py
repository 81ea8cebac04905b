"""Report text on a regression model and its likelihood."""

from atrisk.data.descriptions import describe_truncation
from atrisk.inference.fitted_model import FittedModel

_SCALE_DESCRIPTIONS = {
    "aft": "The terms multiply the event time. A time ratio of 2 means that times to the event "
    "are twice as long.",
    "ph": "The terms multiply the hazard by the same amount at all times. A hazard ratio of 2 "
    "means twice the rate of events among those still at risk.",
    "po": "The terms multiply the odds of having had the event by the same amount at all times. "
    "An odds ratio of 2 means twice the odds of an event by any time.",
}

_INDEPENDENT_CENSORING_ASSUMPTION = (
    "Censoring is assumed independent of the event time, given the terms."
)


def describe_model_assumptions(fit: FittedModel) -> list[str]:
    """Return the report paragraphs on the model of `fit` and the sampling of its rows."""
    predictor = fit.predictor
    dependence = fit.dependence_summary
    data_summary = fit.census
    is_clustered = dependence is not None and dependence.is_within_clusters
    paragraphs = predictor.describe_model(_describe_effects(fit), dependence is not None)
    if dependence is not None:
        paragraphs.append(dependence.describe_dependence(predictor))
    if predictor.uses_partial_likelihood and data_summary.sampling_columns.entry:
        paragraphs.append(f"A row is at risk only after {data_summary.sampling_columns.entry}.")
    else:
        paragraphs += describe_truncation(data_summary, "cluster" if is_clustered else "row")
    if dependence is None or is_clustered:
        paragraphs.append(_INDEPENDENT_CENSORING_ASSUMPTION)
    return paragraphs


def describe_fit(fit: FittedModel) -> list[str]:
    """Return the report paragraphs that describe the model, assumptions and errors of `fit`."""
    predictor = fit.predictor
    data_summary = fit.census
    paragraphs = describe_model_assumptions(fit)
    if fit.smooth_terms:
        paragraphs.append(
            "Each pspline() term is a natural cubic spline with a roughness penalty. Unless its df "
            "is given, the penalty maximises an approximate marginal likelihood. Its confidence "
            "intervals are Bayesian, and allow for smoothing bias."
        )
    if fit.profiled_estimates.is_penalised:
        paragraphs.append(
            "The estimates maximise the partial likelihood with Firth's penalty, which reduces "
            "small-sample bias. Confidence intervals and p-values come from its profile."
        )
    if predictor.eventless_groups is not None:
        paragraphs.append(
            "A level without events has an estimated hazard of 0, so some coefficients are "
            "infinite. Each has one finite confidence bound, from the profile likelihood."
        )
    if not fit.robust:
        return [*paragraphs, "Standard errors come from the observed information."]
    sampling_unit = "cluster" if data_summary.cluster_count else "row"
    return [*paragraphs, f"Standard errors are robust, with each {sampling_unit} as one unit."]


def _describe_effects(fit: FittedModel) -> str:
    """Return sentences on what the coefficients of `fit` mean."""
    if explanation := fit.interpretation.explanation:
        return explanation
    if not fit.predictor.has_random_effect:
        return _SCALE_DESCRIPTIONS[fit.predictor.scale]
    if fit.predictor.scale == "po":
        return "Given the random effect, the terms multiply the odds of an event by any time."
    if fit.predictor.scale == "aft":
        return "Given the random effect, the terms multiply the event time by their time ratios."
    return (
        "Given the random effect, the terms multiply the hazard by their hazard ratios. In the "
        "whole population, the ratio of hazards changes with time."
    )

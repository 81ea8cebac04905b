"""Report text on the causal estimators."""

_ESTIMATOR_DESCRIPTIONS = {
    "ltmle": "Targeted maximum likelihood regresses the outcome backwards through the visits, and "
    "corrects each step by the followers' inverse probability of treatment and follow-up. "
    "It is consistent if either the outcome models or those of treatment and censoring are "
    "correctly specified.",
    "sdr": "A pseudo-outcome is regressed backwards through the visits. The estimate is consistent "
    "if, at each visit, either the outcome model or those of treatment and censoring are "
    "correctly specified.",
    "ipw": "The outcomes of those who followed a regime are weighted by the inverse probability of "
    "following it uncensored. This needs correctly specified treatment and censoring models.",
    "gcomp": "The outcome is regressed backwards through the visits, with treatment set by the "
    "regime. This needs correctly specified outcome models.",
    "monte_carlo": "Covariates and outcomes are simulated forwards from fitted models, with "
    "treatment set by the regime. This needs all of those models to be correctly specified.",
}


def describe_estimator(estimator: str) -> list[str]:
    """Return paragraphs on the estimand, the method and the assumptions of `estimator`."""
    return [
        "Each estimate is the mean outcome that the cohort would have had if all had followed the "
        "regime and none had been censored.",
        _ESTIMATOR_DESCRIPTIONS[estimator],
        "The recorded history must account for treatment and for censoring, which the data cannot "
        "check. Every subject must have had a positive probability of following the regime, which "
        "the checks below examine.",
    ]

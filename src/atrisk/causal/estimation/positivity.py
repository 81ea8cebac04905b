"""Checks of the positivity assumption: that the data can support an estimate under a regime."""

import numpy as np

from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.regimes import Regime, SupportLimit
from atrisk.causal.estimation.weights import get_cumulative_weights, predict_assigned_probability
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.splines import find_point_masses
from atrisk.errors import DataError, ModelError

GLM_POSITIVITY_THRESHOLD = 1e-6  # a smaller fitted probability comes from separation
# A learner shows a violation if this many subjects have less than this probability.
LEARNER_POSITIVITY_THRESHOLD = 0.01
MIN_LEARNER_VIOLATION_COUNT = 30
MAX_VIOLATION_PROPORTION = 0.25
MAX_POINT_MASS_RATIO = 20  # shifted doses at one value for each dose observed there
# In simulations, the bias of IPW reached a third of its sampling SD at a design effect of 11.
MAX_DESIGN_EFFECT = 8
MIN_EXPECTED_EFFECTIVE_SIZE = 250
MAX_IPW_EXTRAPOLATED_PROPORTION = 0.03


def find_support_limit(fits: NuisanceFits, regime: Regime) -> SupportLimit | None:
    """Return the first step at which positivity fails for `regime`, with the reason, or None."""
    catalog = fits.catalog
    study = fits.study
    feasible_proportion = 1.0  # of the population, who could have followed at every step so far
    for step, is_adherent in enumerate(regime.adherence_masks[: regime.supported_step_count]):
        treatment_factor = catalog.find_factor("treatment", step)
        if treatment_factor and step not in catalog.classifier_factors:
            eligible_rows = regime.find_eligible_indices(step)
            probability = predict_assigned_probability(fits, regime, step)
            has_followed = regime.assigned_treatments[
                treatment_factor.name
            ] == study.get_observed_values(treatment_factor)
            violation_message = _describe_violation(
                fits, regime, treatment_factor, probability, has_followed[eligible_rows]
            )
            if violation_message:
                return SupportLimit(step, violation_message)
            feasible_proportion *= 1 - _compute_violation_proportion(
                fits, regime, step, eligible_rows, probability
            )
            if 1 - feasible_proportion > MAX_VIOLATION_PROPORTION:
                return SupportLimit(
                    step,
                    f"By {study.layout.visits[step].label}, regime {regime.name!r} assigns "
                    f"{1 - feasible_proportion:.0%} of people a treatment that their history rules "
                    "out, such as a change that nobody made, so the data cannot identify their "
                    "outcome. Choose a regime that they could follow.",
                )
        censoring_factor = catalog.find_factor("censoring", step)
        if censoring_factor and not fits.options.uses_lmtp_algorithm:
            probability = fits.predict_probabilities(censoring_factor, regime)[1][is_adherent]
            is_uncensored = study.get_observed_values(censoring_factor)[is_adherent] == 1
            if violation_message := _describe_violation(
                fits, regime, censoring_factor, probability, is_uncensored
            ):
                return SupportLimit(step, violation_message)
    return regime.support_limit


def _describe_violation(
    fits: NuisanceFits, regime: Regime, factor: Factor, probability: Array, has_followed: Array
) -> str | None:
    """Return a message if too many subjects have almost no chance to follow `regime`, or None.

    `probability` is each subject's fitted probability of following at the treatment or censoring
    `factor`, and `has_followed` whether the subject did.
    """
    violates_positivity = probability < GLM_POSITIVITY_THRESHOLD
    if fits.catalog.get_model(factor).learner is not None:
        # A learner's probabilities never reach 0, so no subject with as small a one may follow.
        probability_threshold = probability[has_followed].min(initial=LEARNER_POSITIVITY_THRESHOLD)
        is_below_threshold = probability < probability_threshold
        violates_positivity = is_below_threshold & (
            is_below_threshold.sum() >= MIN_LEARNER_VIOLATION_COUNT
        )
    if (violation_proportion := violates_positivity.mean()) <= MAX_VIOLATION_PROPORTION:
        return None
    column_description = fits.study.layout.describe_column(factor.name)
    event_description = f"the {column_description} that it assigns"
    hint = "Choose a regime that they could follow."
    if factor.role == "censoring":
        event_description = f"staying uncensored in {column_description}"
        hint = "End the study earlier, or leave out those who could not be followed so long."
    return (
        f"For {violation_proportion:.0%} of those on regime {regime.name!r}, the history rules out "
        f"{event_description}, so the data cannot identify their outcome. {hint} If the "
        f"{factor.role} model has too many terms for so few people, limit it with "
        "history= or a formula."
    )


def _compute_violation_proportion(
    fits: NuisanceFits, regime: Regime, step: int, rows: Array, probability: Array
) -> float:
    """Return the weighted proportion of subjects who cannot receive the treatment of `regime`.

    `rows` indexes the subjects who adhered until visit index `step`, and `probability` is their
    fitted probability of the assigned treatment there. The weights are their cumulative inverse
    probability weights. The result is 0 if the option `g_bound` is set.
    """
    violates_positivity = probability < GLM_POSITIVITY_THRESHOLD
    if fits.options.g_bound is not None or not violates_positivity.any():
        return 0.0
    weights = fits.study.weights.copy()
    if step:
        previous_weights = get_cumulative_weights(fits, regime)[step - 1]
        weights[previous_weights.follower_indices] *= previous_weights.unbounded_weights
    return float(np.average(violates_positivity, weights=weights[rows]))


def validate_point_masses(fits: NuisanceFits, regime: Regime) -> None:
    """Raise `DataError` if `regime` assigns many subjects one dose that is rarely observed.

    The density ratio is unbounded at such a dose.
    """
    study = fits.study
    for step, rule in regime.rules.items():
        if rule.treatment.levels is not None or step >= regime.supported_step_count:
            continue
        name = rule.treatment.name
        shifted_doses = regime.assigned_treatments[name]
        for dose in find_point_masses(shifted_doses):
            shifted_count = np.count_nonzero(shifted_doses == dose)
            observed_count = np.count_nonzero(study.history.values[name] == dose)
            if shifted_count > MAX_POINT_MASS_RATIO * observed_count or observed_count < 5:
                source_name = study.layout.get_source_name(name)
                example_rule = f"ifelse({source_name} + 1 <= 3, {source_name} + 1, {source_name})"
                raise DataError(
                    f"Regime {regime.name!r} sets {study.layout.describe_column(name)} to exactly "
                    f"{dose:g} for {shifted_count:,} people, a dose that {observed_count:,} "
                    "received, so weighting has no valid confidence interval. Leave those doses "
                    f'unchanged, as in "{example_rule}" for a cap of 3, or use gcomp, which '
                    "relies on the outcome model alone."
                )


def validate_overlap_for_ipw(fits: NuisanceFits, regime: Regime, step_count: int) -> None:
    """Raise if overlap in the first `step_count` steps is too poor for a valid IPW interval.

    The followers' weights vary least when the rarest histories are missing from the sample. So the
    mean squared weight is taken from the fitted probabilities of all eligible subjects.
    """
    study = fits.study
    catalog = fits.catalog
    hint = "Use TMLE (ltmle), whose outcome model covers the histories that no follower has."
    previous_weights = np.ones(study.subject_count)
    mean_squared_weight = 1.0
    marginal_probability = 1.0
    for step, (follower_indices, unbounded_weights, _) in enumerate(
        get_cumulative_weights(fits, regime)[:step_count]
    ):
        rule = regime.rules.get(step)
        is_dose = rule is not None and rule.treatment.levels is None
        if (
            is_dose
            and (extrapolated_proportion := regime.compute_extrapolation_proportion(step))
            > MAX_IPW_EXTRAPOLATED_PROPORTION
        ):
            raise DataError(
                f"Regime {regime.name!r} moves {extrapolated_proportion:.0%} of doses outside the "
                f"observed range at {study.layout.visits[step].label}, where IPW has no "
                f"observations to weight. {hint}"
            )
        if is_dose and catalog.get_model(catalog.classifier_factors[step]).learner is not None:
            raise ModelError(
                "With a learner as the classifier of doses, IPW has no valid confidence interval. "
                "Use the default treatment model, or TMLE (ltmle)."
            )
        eligible_rows = regime.find_eligible_indices(step)
        squared_weights = study.weights[eligible_rows] * previous_weights[eligible_rows] ** 2
        if rule and (rule.is_modified_policy or step in catalog.classifier_factors):
            mean_squared_weight *= (
                study.weights[follower_indices] @ unbounded_weights**2 / squared_weights.sum()
            )
        else:
            probability = np.ones(len(eligible_rows))
            if rule:
                probability = predict_assigned_probability(fits, regime, step)
            if censoring_factor := catalog.find_factor("censoring", step):
                uncensored_probability = fits.predict_probabilities(censoring_factor, regime)[1]
                probability = probability * uncensored_probability[eligible_rows]
            mean_squared_weight *= np.average(1 / probability, weights=squared_weights)
        marginal_probability *= (
            study.weights[follower_indices].sum() / study.weights[eligible_rows].sum()
        )
        previous_weights[follower_indices] = unbounded_weights
    design_effect = mean_squared_weight * marginal_probability
    effective_size = study.subject_count / mean_squared_weight
    if design_effect > MAX_DESIGN_EFFECT and effective_size < MIN_EXPECTED_EFFECTIVE_SIZE:
        raise DataError(
            f"Overlap is too poor for IPW to give a valid confidence interval for regime "
            f"{regime.name!r}: its weights have an expected design effect of {design_effect:.3g}, "
            f"and the limit is {MAX_DESIGN_EFFECT}. {hint} For the IPW estimate regardless, with "
            'an interval that is too narrow, pass variance="ic".'
        )

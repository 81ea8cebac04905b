"""The density ratio of a shifted treatment, from a classifier of shifted against observed data."""

from typing import NamedTuple

import numpy as np

from atrisk.causal.data.regimes import Regime
from atrisk.causal.data.study import Study
from atrisk.causal.nuisance.fits import FittedModel, NuisanceFits
from atrisk.causal.nuisance.plan import Regression
from atrisk.causal.nuisance.terms import MainTerms
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.design_matrix import DesignMatrix
from atrisk.causal.numerics.families import LINEAR, LOGISTIC
from atrisk.causal.numerics.glm import fit_glm
from atrisk.causal.numerics.splines import DoseBasis, find_point_masses

MIN_ROWS_PER_INTERACTION = 20


class ShiftClassifier(NamedTuple):
    """A classifier of observed against regime-assigned treatments, whose odds are a density ratio.

    `fit` is trained on a row for each subject under each of the two treatments. `observed_design`
    is the design matrix under the observed treatment.
    """

    fit: FittedModel
    observed_design: DesignMatrix
    subject_indices: Array  # of each stacked row


def fit_shift_classifier(fits: NuisanceFits, regime: Regime, step: int) -> ShiftClassifier | None:
    """Fit a classifier of the treatments that `regime` assigns at `step` against those observed.

    Return None if `regime` changes no dose there.
    """
    study = fits.study
    treatment_name = regime.rules[step].treatment.name
    shifted_rows = np.arange(study.at_risk_counts[step])
    observed_rows = shifted_rows
    if fits.options.uses_lmtp_algorithm:
        observed_rows = np.flatnonzero(
            regime.agreement_masks[step][: study.uncensored_counts[step]]
        )
    elif (regime.assigned_treatments[treatment_name] == study.history.values[treatment_name]).all():
        return None
    regression = fits.plan.get_regression(fits.catalog.classifier_factors[step])
    stacked_matrix, observed_design = fits.plan.cache.get_or_compute(
        ("stacked", regime, step),
        lambda: _stack_designs(study, regression, regime, step, observed_rows),
    )
    is_shifted_labels = np.repeat([0.0, 1.0], [len(observed_rows), len(shifted_rows)])
    subject_indices = np.append(observed_rows, shifted_rows)
    fit = fits.fit_regression(
        regime,
        regression,
        LOGISTIC,
        is_shifted_labels,
        stacked_data=(stacked_matrix, subject_indices),
    )
    return ShiftClassifier(fit, observed_design, subject_indices)


def compute_classifier_ratio(fits: NuisanceFits, regime: Regime, step: int) -> Array:
    """Return the treatment density under `regime` over the observed one, at `step`.

    The result has an entry for each subject at risk.
    """
    classifier = fit_shift_classifier(fits, regime, step)
    if classifier is None:
        return np.ones(fits.study.at_risk_counts[step])
    probability = classifier.fit.predict_mean(classifier.observed_design)
    odds = probability / np.maximum(1 - probability, 0.001)
    return odds if regime.rules[step].is_modified_policy else np.maximum(odds, 1)


def _stack_designs(
    study: Study, regression: Regression, regime: Regime, step: int, observed_rows: Array
) -> tuple[Array, DesignMatrix]:
    """Return the density ratio classifier's training matrix, and its observed-treatment design.

    The matrix has the `observed_rows` with their observed treatments, followed by all subjects at
    risk at `step` with the treatments of `regime`.
    """
    shifted_matrix = regression.get_regime_design(regime, step, only_current=True).to_dense()
    stacked_matrix = np.vstack([regression.observed_design.base[observed_rows], shifted_matrix])
    classifier_terms = regression.terms
    treatment_name = regime.rules[step].treatment.name
    if (
        not isinstance(classifier_terms, MainTerms)
        or treatment_name not in classifier_terms.dose_bases
    ):
        return stacked_matrix, regression.observed_design
    stacked_matrix = _add_interactions(
        study, regime, step, stacked_matrix, classifier_terms.dose_bases[treatment_name]
    )
    return stacked_matrix, DesignMatrix(stacked_matrix[: len(observed_rows)])


def _add_interactions(
    study: Study, regime: Regime, step: int, stacked_matrix: Array, basis: DoseBasis
) -> Array:
    """Return the classifier's `stacked_matrix` with dose-by-history interactions appended.

    `stacked_matrix` has rows with observed doses followed by rows with the doses of `regime`
    at `step`. Its last columns are the dose spline `basis`.

    If the transformed dose is normal with mean m(history), the log ratio is f(dose) + m h(dose).
    The ratio is discontinuous where the rule starts to leave doses unchanged, and at a point mass.
    """
    rule = regime.rules[step]
    treatment_name = rule.treatment.name
    observed_doses = study.history.values[treatment_name]
    shifted_doses = regime.assigned_treatments[treatment_name]
    row_count = len(observed_doses)
    doses = np.concatenate([observed_doses, shifted_doses])
    spline_regressors = basis.evaluate_basis(doses)
    history_matrix = stacked_matrix[:row_count, : -len(spline_regressors)]
    transformed_doses = basis.to_spline_scale(observed_doses)
    standardised_doses = (transformed_doses - transformed_doses.mean()) / transformed_doses.std()
    dose_fit = fit_glm(LINEAR, history_matrix, standardised_doses, study.weights[:row_count])
    regressors = np.vstack(
        [stacked_matrix.T, spline_regressors * np.tile(dose_fit.fitted_values, 2)]
    )
    twice_shifted_doses = rule.assign_treatment(
        study.history, row_count, {treatment_name: shifted_doses}
    )
    is_dose_unchanged = np.concatenate([shifted_doses, twice_shifted_doses]) == doses
    smaller_group_size = min(is_dose_unchanged.sum(), (~is_dose_unchanged).sum())
    if smaller_group_size >= MIN_ROWS_PER_INTERACTION * len(regressors):
        interaction_count = len(regressors)
    else:
        interaction_count = 1 if smaller_group_size else 0  # the intercept alone, or nothing
    interactions = regressors[:interaction_count] * is_dose_unchanged
    point_mass_indicators = doses == find_point_masses(shifted_doses)[:, None]
    return np.vstack([regressors, interactions, point_mass_indicators]).T

"""Tests of whether a study supports a separate model at each visit, on the full history."""

from collections.abc import Sequence

import numpy as np

from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.study import Study
from atrisk.causal.nuisance.pooling import SeriesTerm, VisitBlock
from atrisk.causal.nuisance.score_tests import (
    MIN_EVENTS_PER_COEFFICIENT,
    ScoreTest,
    compute_p_value,
    count_events,
    get_test_clusters,
)
from atrisk.causal.numerics.arrays import compute_effective_size
from atrisk.causal.numerics.glm import fit_glm

MAX_SHORT_STUDY_VISITS = 12
# Coefficients are summed over visits, because the error of a cumulative weight is too.
MIN_SUBJECTS_PER_COEFFICIENT = 20
MAX_SCORE_TEST_ROWS = 10_000
SCREENING_ALPHA = 0.001


def _count_matrix_columns(study: Study, past_columns: Sequence[str]) -> int:
    """Return how many columns of the history matrix encode the intercept and `past_columns`."""
    return study.history.variables[past_columns[-1]].stop_column if past_columns else 1


def is_full_history_estimable(study: Study, factors: Sequence[Factor]) -> bool:
    """Return whether each of `factors` can be regressed on its whole past without overfitting."""
    if study.layout.visit_count > MAX_SHORT_STUDY_VISITS:
        return False
    clusters = get_test_clusters(study)
    effective_size = compute_effective_size(np.bincount(clusters, study.weights))

    def count_coefficients(past_columns: Sequence[str]) -> int:
        # Earlier treatments count once, since they are often copies of each other.
        variables = study.history.variables
        treatment_count = sum(variables[name].role == "treatment" for name in past_columns)
        return _count_matrix_columns(study, past_columns) - max(treatment_count - 1, 0)

    columns_by_visit = {
        visit.number: study.get_history_columns(step)
        for step, visit in enumerate(study.layout.visits)
    }
    coefficient_count = sum(map(count_coefficients, columns_by_visit.values()))
    if MIN_SUBJECTS_PER_COEFFICIENT * coefficient_count > effective_size:
        return False
    for factor in factors:
        y = study.get_model_response(factor)
        event_count = count_events(study.get_family(factor), y, clusters[: len(y)])
        # A rare treatment has large weights, which overfitting distorts more than those near 1.
        events_per_coefficient = MIN_EVENTS_PER_COEFFICIENT if factor.role == "treatment" else 1
        if 0 < event_count < events_per_coefficient * count_coefficients(factor.past_columns):
            return False
    return True


def has_treatment_interaction(study: Study) -> bool:
    """Return whether covariates interact with the previous treatment in predicting treatment."""
    history = study.history
    treatment_series = study.treatment_series
    total_statistic = 0.0
    total_df = 0
    for factor in study.likelihood_factors:
        if factor.role != "treatment" or not treatment_series.count_preceding_columns(factor):
            continue
        levels = history.variables[factor.name].levels
        covariate_series = [
            series for series in study.covariate_series if series.count_preceding_columns(factor)
        ]
        if levels is None or len(levels) < 2 or treatment_series.dose_basis or not covariate_series:
            continue
        sampled_rows = np.arange(
            0, factor.at_risk_count, 1 + factor.at_risk_count // MAX_SCORE_TEST_ROWS
        )
        visit_block = VisitBlock(factor, sampled_rows)
        past_regressors = history.matrix.T[: _count_matrix_columns(study, factor.past_columns)]
        x = past_regressors.take(sampled_rows, axis=1).T
        y = study.get_model_response(factor)[sampled_rows]
        fit = fit_glm(study.get_family(factor), x, y, study.weights[sampled_rows], tolerance=1e-8)
        latest_covariates = np.vstack(
            [
                SeriesTerm(series).build_regressors(history, visit_block)
                for series in covariate_series
            ]
        )
        previous_treatment = SeriesTerm(treatment_series).build_regressors(history, visit_block)
        interactions = (previous_treatment[:, None] * latest_covariates).reshape(
            -1, len(sampled_rows)
        )
        score_test = ScoreTest(fit, get_test_clusters(study)[sampled_rows])
        statistic, df = score_test.compute_statistic(interactions)
        total_statistic += statistic
        total_df += df
    return compute_p_value(total_statistic, total_df) < SCREENING_ALPHA


def is_treatment_persistent(study: Study) -> bool:
    """Return whether treatment is associated with the previous treatment, over all visits."""
    treatment_series = study.treatment_series
    covariances = np.zeros((treatment_series.regressor_count, treatment_series.regressor_count))
    variances = np.zeros_like(covariances)
    for index in range(1, len(treatment_series.column_names)):
        current_treatment = treatment_series.get_regressors(study.history, index)
        row_count = current_treatment.shape[1]
        previous_treatment = treatment_series.get_regressors(study.history, index - 1)[
            :, :row_count
        ]
        current_treatment = current_treatment - current_treatment.mean(axis=1, keepdims=True)
        covariances += current_treatment @ previous_treatment.T
        variances += row_count * np.outer(
            current_treatment.var(axis=1), previous_treatment.var(axis=1)
        )
    max_statistic = np.max(covariances**2 / (variances + 1e-12), initial=0)
    return compute_p_value(max_statistic, 1) * covariances.size < SCREENING_ALPHA  # Bonferroni

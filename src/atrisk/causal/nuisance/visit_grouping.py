"""Division of one variable's visits into strata and into groups that share coefficients."""

from collections.abc import Sequence

import numpy as np

from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.study import Study
from atrisk.causal.nuisance.forward_selection import ForwardSelection, SelectionSettings
from atrisk.causal.nuisance.pooling import (
    PooledFactor,
    PooledModel,
    SeriesTerm,
    Stratum,
    VisitBlock,
)
from atrisk.causal.nuisance.score_tests import (
    MIN_EVENTS_PER_COEFFICIENT,
    ScoreTest,
    build_visit_cluster_indices,
    compute_p_value,
    count_events,
)
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.families import LINEAR, Family
from atrisk.causal.numerics.linear_algebra import invert_information

EQUAL_COEFFICIENTS_ALPHA = 0.001
OUTLIER_VISIT_ALPHA = 1e-8


def fit_pooled_factors(
    study: Study, factors: Sequence[Factor], settings: SelectionSettings
) -> dict[str, PooledFactor]:
    """Fit regressions for one variable at successive visits, pooled where `settings` allows.

    `factors` has the variable's likelihood factor at each visit. The result is keyed by column
    name.
    """
    family = study.get_family(factors[0])
    responses = {factor.name: study.get_model_response(factor) for factor in factors}
    pooled_factors = {
        factor.name: PooledFactor(
            study.get_previous_treatment(factor) if settings.is_stratified else None
        )
        for factor in factors
    }
    levels: Sequence[int | None] = [None]
    if (stratifying_column := pooled_factors[factors[0].name].stratified_by) is not None:
        levels = range(len(study.history.variables[stratifying_column].levels))  # type: ignore[arg-type]
    for level in levels:
        blocks = []
        for factor in factors:
            pooled_factor = pooled_factors[factor.name]
            is_in_stratum = study.get_contribution_mask(factor)
            if (stratifying_column := pooled_factor.stratified_by) is not None:
                previous_treatments = study.history.values[stratifying_column][
                    : factor.at_risk_count
                ]
                is_in_stratum = is_in_stratum & (previous_treatments == level)
            rows = np.flatnonzero(is_in_stratum)
            y = responses[factor.name][rows[study.weights[rows] > 0]]
            if len(y) == 0:
                overall_mean = responses[factor.name].mean(axis=0)
                pooled_factor.strata.append(Stratum(level, rows, constant_mean=overall_mean))
            elif family is not LINEAR and (y == y[0]).all():
                pooled_factor.strata.append(Stratum(level, rows, constant_mean=y[0]))
            else:
                blocks.append(VisitBlock(factor, rows))
        for model in _fit_visit_groups(study, family, blocks, responses, settings):
            for visit_block, stacked_rows in zip(
                model.blocks, model.get_block_slices(), strict=True
            ):
                stratum = Stratum(level, visit_block.subject_indices, model, stacked_rows)
                pooled_factors[visit_block.factor.name].strata.append(stratum)
    return pooled_factors


def _fit_visit_groups(
    study: Study,
    family: Family,
    blocks: list[VisitBlock],
    responses: dict[str, Array],
    settings: SelectionSettings,
) -> list[PooledModel]:
    """Return regressions for the visits in `blocks`, pooling those that can share coefficients.

    `responses` holds each visit's response by column name, with the GLM `family`. `settings`
    controls the pooling and the selection of terms.
    """

    def fit_visit_group(
        visit_blocks: list[VisitBlock], inherited_terms: Sequence[SeriesTerm]
    ) -> PooledModel:
        y = np.concatenate(
            [
                responses[visit_block.factor.name][visit_block.subject_indices]
                for visit_block in visit_blocks
            ]
        )
        return ForwardSelection(
            study, family, visit_blocks, y, settings, inherited_terms
        ).select_model()

    if not blocks:
        return []
    pooled_model = fit_visit_group(blocks, ())
    if len(blocks) == 1 or settings.pooled is True:
        return [pooled_model]
    unpooled_visit_blocks = blocks
    if settings.pooled == "auto":
        unpooled_visit_blocks = _find_visits_with_distinct_coefficients(study, pooled_model)
    if not unpooled_visit_blocks:
        return [pooled_model]
    history_terms = [
        term for term in pooled_model.terms if isinstance(term, SeriesTerm) and term.kind != "trend"
    ]
    unpooled_steps = {visit_block.factor.step for visit_block in unpooled_visit_blocks}
    poolable_visit_blocks = [
        visit_block for visit_block in blocks if visit_block.factor.step not in unpooled_steps
    ]
    models = [
        fit_visit_group([visit_block], history_terms) for visit_block in unpooled_visit_blocks
    ]
    return models + _fit_visit_groups(study, family, poolable_visit_blocks, responses, settings)


def _find_visits_with_distinct_coefficients(study: Study, model: PooledModel) -> list[VisitBlock]:
    """Return the visits of the pooled `model` that need separate coefficients.

    That is all of them if both AIC and a score test favour separate coefficients. Otherwise it is
    the extreme outliers, such as a visit at which a protocol determines the treatment.
    """
    fit = model.fit
    score_test = ScoreTest(fit, model.subject_indices)
    visit_cluster_indices = build_visit_cluster_indices(study, model.blocks)
    dispersion = score_test.compute_dispersion(visit_cluster_indices)
    total_statistic = 0.0
    total_df = -fit.coefficients.size
    outlier_visit_blocks = []
    for visit_block, rows in zip(model.blocks, model.get_block_slices(), strict=True):
        x = fit.x[rows]
        statistic = 0.0
        df = 0
        for residual, variance in zip(score_test.residuals, score_test.variances, strict=True):
            inverse_information = invert_information((x.T * variance[rows]) @ x)
            score = residual[rows] @ x
            statistic += score @ inverse_information @ score / dispersion
            df += int(np.count_nonzero(inverse_information.diagonal()))
        total_statistic += statistic
        total_df += df
        if compute_p_value(statistic, df) < OUTLIER_VISIT_ALPHA:
            # With few events, the statistic has a longer tail than the chi-squared distribution.
            event_count = count_events(fit.family, fit.y[rows], visit_cluster_indices[rows])
            if event_count >= MIN_EVENTS_PER_COEFFICIENT * df:
                outlier_visit_blocks.append(visit_block)
    coefficients_vary_by_visit = (
        total_statistic > 2 * total_df > 0
        and compute_p_value(total_statistic, total_df) < EQUAL_COEFFICIENTS_ALPHA
        and count_events(fit.family, fit.y, visit_cluster_indices)
        >= MIN_EVENTS_PER_COEFFICIENT * total_df
    )
    return list(model.blocks) if coefficients_vary_by_visit else outlier_visit_blocks

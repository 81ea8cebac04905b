"""Forward selection of the terms of one pooled regression.

Candidates are tested by cluster-robust score tests, which need no refit. The significance level
decreases with the lag, so long follow-up adds few false positives.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from atrisk.causal.data.series import VariableSeries
from atrisk.causal.data.study import Study
from atrisk.causal.nuisance.pooling import (
    PooledModel,
    PooledTerm,
    SeriesTerm,
    TimeTerm,
    VisitBlock,
    stack_regressors,
)
from atrisk.causal.nuisance.score_tests import (
    MIN_EVENTS_PER_COEFFICIENT,
    ScoreTest,
    build_visit_cluster_indices,
    compute_p_value,
    count_events,
    get_test_clusters,
)
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.families import Family
from atrisk.causal.numerics.glm import fit_glm
from atrisk.causal.numerics.splines import evaluate_natural_spline
from atrisk.causal.options import Pooling
from atrisk.errors import ConvergenceError

MAX_SELECTION_ROUNDS = 12
MAX_VISIT_INTERCEPTS = 4  # with more visits, time enters by a spline
PREFERRED_TERM_ALPHA = 0.15  # applies only when events are few
DERIVED_TERM_ALPHA = 0.002  # for a trend, sum or mean, and divided among the visit indicators


@dataclass(frozen=True)
class SelectionSettings:
    """The constraints on the forward selection of a pooled regression's terms.

    Attributes:
        required_terms: Terms that are always included.
        preferred_terms: Terms that are included without a test, unless events are too few.
        selects_history: Whether lags, running sums and running means are candidates.
        pooled: Whether visits share coefficients, or "auto" to test that.
        is_stratified: Whether each level of the previous treatment has a separate model.
    """

    required_terms: tuple[PooledTerm, ...]
    preferred_terms: tuple[SeriesTerm, ...]
    selects_history: bool
    pooled: Pooling
    is_stratified: bool


class CandidateTerm(NamedTuple):
    """A regression `term` that forward selection may add if its p-value is below `alpha`."""

    term: PooledTerm
    alpha: float


class ForwardSelection:
    """Forward selection of the terms of a regression pooled over visits.

    `blocks` holds each visit's subjects, and `y` their concatenated responses.

    `inherited_terms` come from a model of more visits, and are treated as preferred terms.
    """

    def __init__(
        self,
        study: Study,
        family: Family,
        blocks: list[VisitBlock],
        y: Array,
        settings: SelectionSettings,
        inherited_terms: Sequence[SeriesTerm],
    ) -> None:
        self._study = study
        self._family = family
        self._blocks = blocks
        self._y = y
        self._settings = settings
        self._subject_indices = np.concatenate([block.subject_indices for block in blocks])
        self._steps = np.array([block.factor.step for block in blocks])
        self._event_count = count_events(family, y, build_visit_cluster_indices(study, blocks))
        self._terms: list[PooledTerm] = []
        self._regressors: list[Array] = []
        self._add_term(self._build_time_term())
        preferred_terms = list(dict.fromkeys([*settings.preferred_terms, *inherited_terms]))
        regressor_count = sum(term.series.regressor_count for term in preferred_terms)
        has_few_events = self._event_count < MIN_EVENTS_PER_COEFFICIENT * regressor_count
        self._preferred_candidates = preferred_terms if has_few_events else []
        for term in [*settings.required_terms, *([] if has_few_events else preferred_terms)]:
            self._add_term(term)

    def _build_time_term(self) -> TimeTerm:
        """Return an intercept for each of a few visits, or else a natural spline in time."""
        times = np.array([visit.time for visit in self._study.layout.visits], float)
        regressors: list[np.ndarray] = [np.ones((1, len(times)))]
        if len(self._steps) <= MAX_VISIT_INTERCEPTS:
            regressors.append(np.arange(len(times)) == self._steps[1:, None])
        elif (knot_count := int(min(1 + self._event_count // 10, 4))) > 1:
            knots = np.quantile(times[self._steps], np.linspace(0, 1, knot_count))
            regressors.append(evaluate_natural_spline(times, knots))
        return TimeTerm(np.vstack(regressors))

    def _add_term(self, term: PooledTerm) -> None:
        """Add `term` to the model, with a missingness indicator for any visits that lack it."""
        if term in self._terms:
            return
        is_missing = np.zeros((1, len(self._study.layout.visits)))
        if isinstance(term, SeriesTerm):
            is_missing[0, self._steps] = [
                term.get_column_index(block.factor) < 0 for block in self._blocks
            ]
            if is_missing[0, self._steps].all():
                return
        for new_term in [term, TimeTerm(is_missing)] if is_missing.any() else [term]:
            self._terms.append(new_term)
            self._regressors.append(stack_regressors(new_term, self._study.history, self._blocks))

    def select_model(self) -> PooledModel:
        """Add terms until no candidate is significant, and return the fitted model."""
        weights = self._study.weights[self._subject_indices]
        clusters = get_test_clusters(self._study)[self._subject_indices]
        model = None
        for _ in range(MAX_SELECTION_ROUNDS):
            self._regressors = [np.vstack(self._regressors)]
            x = self._regressors[0].T
            warm_start = None if model is None else model.fit
            try:
                fit = fit_glm(self._family, x, self._y, weights, warm_start, tolerance=1e-11)
            except ConvergenceError:
                if model is None:
                    raise
                break
            model = PooledModel(self._blocks, list(self._terms), self._subject_indices, fit)
            if fit.coefficients.size * 2 > self._event_count:
                break
            new_terms = self._find_significant_terms(ScoreTest(fit, clusters), model)
            if not new_terms:
                break
            for term in new_terms:
                self._add_term(term)
        assert model is not None
        return model

    def _find_significant_terms(
        self, score_test: ScoreTest, model: PooledModel
    ) -> list[PooledTerm]:
        """Return the terms to add to `model`: the most significant in each group of alternatives.

        `score_test` gives the p-values. A term much weaker than the best is left for a later round.
        """
        best_scored_terms = []
        for alternative_terms in self._iterate_candidate_groups(score_test, model):
            scored_terms = []
            for term, alpha in alternative_terms:
                if term not in self._terms:
                    regressors = stack_regressors(term, self._study.history, self._blocks)
                    statistic, df = score_test.compute_statistic(regressors)
                    if compute_p_value(statistic, df) < alpha:
                        scored_terms.append((statistic - 2 * df + 2 * np.log(alpha), term))
            if scored_terms:
                best_scored_terms.append(max(scored_terms, key=lambda scored_term: scored_term[0]))
        # A weak candidate may only be a proxy for a strong one, so it is retested next round.
        best_score = max((score for score, _ in best_scored_terms), default=0)
        return [
            term for score, term in best_scored_terms if score >= min(best_score, best_score / 4)
        ]

    def _iterate_candidate_groups(
        self, score_test: ScoreTest, model: PooledModel
    ) -> Iterator[list[CandidateTerm]]:
        """Yield groups of alternative terms to add to `model`, such as the lags of one variable.

        The residuals in `score_test` determine which visit indicators and lags are proposed.
        """
        last_factor = self._blocks[-1].factor
        # A covariate's model matters less to confounding than those of treatment and outcome.
        alpha_multiplier = 0.01 if last_factor.role == "covariate" else 1.0
        derived_term_alpha = alpha_multiplier * DERIVED_TERM_ALPHA
        for term in self._preferred_candidates:
            yield [CandidateTerm(term, PREFERRED_TERM_ALPHA)]
        if len(self._blocks) > 1:
            for term in self._settings.preferred_terms:
                if term in self._terms and term == SeriesTerm(term.series):
                    yield [CandidateTerm(SeriesTerm(term.series, "trend"), derived_term_alpha)]
        if len(self._blocks) > MAX_VISIT_INTERCEPTS:
            visit_indicator_alpha = DERIVED_TERM_ALPHA / len(self._blocks)
            for step in self._screen_visits(score_test, model):
                visit_indicator = 1.0 * (np.arange(len(self._study.layout.visits)) == step)
                yield [CandidateTerm(TimeTerm(visit_indicator[None]), visit_indicator_alpha)]
        if not self._settings.selects_history:
            return
        residuals = self._unstack_rows(score_test.residuals, model)
        variances = self._unstack_rows(score_test.variances, model)
        for series in self._study.series:
            preceding_column_count = series.count_preceding_columns(last_factor)
            if preceding_column_count < 2 or not series.regressor_count:
                continue
            alternative_terms = [
                CandidateTerm(
                    SeriesTerm(series, lag=lag), alpha_multiplier * min(0.02, 0.1 / lag**3)
                )
                for lag in self._screen_lags(series, residuals, variances)
            ]
            if preceding_column_count > 2:
                alternative_terms.append(
                    CandidateTerm(SeriesTerm(series, "sum"), derived_term_alpha)
                )
                alternative_terms.append(
                    CandidateTerm(SeriesTerm(series, "mean"), derived_term_alpha)
                )
            yield alternative_terms

    def _screen_visits(self, score_test: ScoreTest, model: PooledModel) -> Array:
        """Return the indices of up to four visits that the pooled `model` fits worst.

        A visit qualifies if its residuals in `score_test` sum to over 3 standard errors from 0.
        """
        visit_start_rows = [rows.start for rows in model.get_block_slices()]
        residual_sums = np.add.reduceat(score_test.residuals, visit_start_rows, axis=1)
        sums_of_squares = np.add.reduceat(score_test.residuals**2, visit_start_rows, axis=1)
        chi_squared_statistics = (residual_sums**2 / (sums_of_squares + 1e-12)).max(axis=0)
        largest_indices = np.argsort(-chi_squared_statistics)[:4]
        return self._steps[largest_indices[chi_squared_statistics[largest_indices] > 9]]

    def _unstack_rows(self, values: Array, model: PooledModel) -> Array:
        """Rearrange `values`, with a column for each row of `model`, by visit and subject.

        The result has the shape (response columns, visits, subjects), with 0 for absent subjects.
        """
        shape = (len(values), len(self._blocks), self._study.subject_count)
        padded_values = np.zeros(shape, np.float32)
        for index, rows in enumerate(model.get_block_slices()):
            padded_values[:, index, self._blocks[index].subject_indices] = values[:, rows]
        return padded_values

    def _screen_lags(self, series: VariableSeries, residuals: Array, variances: Array) -> list[int]:
        """Return up to three lags of the variable `series` to test for inclusion in the model.

        They are the smallest unused lag, and the two most correlated with `residuals`, without
        adjustment for the other terms. `residuals` and their model `variances` have the shape
        (response columns, visits, subjects).
        """
        preceding_column_counts = np.array(
            [series.count_preceding_columns(block.factor) for block in self._blocks]
        )
        lag_count = preceding_column_counts[-1]
        lags = preceding_column_counts[:, None] - 1 - np.arange(lag_count)
        is_valid_lag = lags >= 0
        score_statistics_by_lag = np.zeros(lag_count)
        for regressor_index in range(1 if series.dose_basis else series.regressor_count):
            regressors_by_visit = np.zeros((lag_count, self._study.subject_count), np.float32)
            for index, visit_regressor_row in enumerate(regressors_by_visit):
                regressor = series.get_regressors(self._study.history, index)[regressor_index]
                visit_regressor_row[: len(regressor)] = regressor
            for residual, variance in zip(residuals, variances, strict=True):
                weighted_sums = variance @ regressors_by_visit.T
                weighted_means = weighted_sums / (variance.sum(axis=1, keepdims=True) + 1e-12)
                scores = residual @ regressors_by_visit.T - weighted_means * residual.sum(
                    axis=1, keepdims=True
                )
                score_variances = (
                    variance @ (regressors_by_visit * regressors_by_visit).T
                    - weighted_means * weighted_sums
                )
                lag_scores = np.bincount(lags[is_valid_lag], scores[is_valid_lag])
                lag_variances = np.bincount(lags[is_valid_lag], score_variances[is_valid_lag])
                score_statistics_by_lag += lag_scores**2 / (np.abs(lag_variances) + 1e-4)
        unused_lags = [
            lag for lag in range(1, lag_count) if SeriesTerm(series, lag=lag) not in self._terms
        ]
        ranked_lags = sorted(
            unused_lags, key=lambda lag: np.log(lag) - score_statistics_by_lag[lag]
        )
        return list(dict.fromkeys([*unused_lags[:1], *ranked_lags[:2]]))

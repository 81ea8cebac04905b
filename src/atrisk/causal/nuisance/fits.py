"""The fitted nuisance models, each fitted once, when an estimator first needs it."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from atrisk.causal.data.history import History
from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.regimes import Regime
from atrisk.causal.learners.cross_fitting import CrossFit, add_error_context
from atrisk.causal.learners.training import Predictor, TrainingData, train_learner
from atrisk.causal.nuisance.plan import ModelPlan, Regression
from atrisk.causal.nuisance.pooling import PooledModel, VisitBlock
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.cache import Cache
from atrisk.causal.numerics.design_matrix import DesignMatrix
from atrisk.causal.numerics.families import LOGISTIC, MULTINOMIAL, Family, prepend_reference_level
from atrisk.causal.numerics.glm import (
    DEFAULT_TOLERANCE,
    GLM,
    fit_glm,
    fit_logistic_with_ridge_fallback,
)
from atrisk.causal.numerics.parallel import map_parallel
from atrisk.errors import ConvergenceError


@dataclass(frozen=True)
class ConstantPredictor:
    """The model of a response that equals `value`, 0 or 1, for all subjects."""

    value: float

    def predict_mean(self, design: DesignMatrix) -> Array:
        """Return `value` for each row of `design`."""
        return np.full(len(design.base), self.value)

    def predict_logit(self, design: DesignMatrix) -> Array:
        """Return the infinite logit of `value` for each row of `design`."""
        return np.full(len(design.base), np.inf if self.value else -np.inf)


type FittedModel = GLM | CrossFit | ConstantPredictor


class NuisanceFits:
    """The nuisance models of `plan`, fitted lazily and cached.

    They use the study's sampling weights, or those of a jackknife or bootstrap replicate.
    """

    def __init__(self, plan: ModelPlan) -> None:
        self.plan = plan
        self.catalog = plan.catalog
        self.study = plan.study
        self.options = plan.options
        self.weights = plan.study.weights
        self.seed = plan.options.seed
        # In a large study, full precision adds a fifth to the time and changes nothing by 1e-7.
        self.tolerance = DEFAULT_TOLERANCE if plan.study.subject_count < 20_000 else 1e-10
        self.cache = Cache()
        self._is_replicate = False
        self._reuses_learners = False
        self._fits: dict[Hashable, FittedModel] = {}
        self._full_sample_fits: dict[Hashable, FittedModel] = {}

    def build_replicate(
        self, weight_multipliers: Array, replicate_index: int, reuses_learners: bool
    ) -> NuisanceFits:
        """Return the nuisance fits of the jackknife or bootstrap replicate `replicate_index`.

        Its subject weights are these times `weight_multipliers`, and its GLMs start from these
        fits. If `reuses_learners`, learners other than the GLM are not retrained.
        """
        replicate = NuisanceFits(self.plan)
        replicate.weights = self.weights * weight_multipliers
        replicate.seed = self.seed + 1 + replicate_index
        replicate.tolerance = 1e-7  # an error of 1e-5, against a standard error of 1e-3 or more
        replicate._is_replicate = True
        replicate._reuses_learners = reuses_learners
        replicate._full_sample_fits = self._fits
        return replicate

    def fit_regression(
        self,
        key: Hashable,
        regression: Regression,
        family: Family,
        y: Array,
        *,
        subject_mask: Array | None = None,
        stacked_data: tuple[Array, Array] | None = None,
        warm_start: FittedModel | None = None,
        caches_glm: bool = True,
    ) -> FittedModel:
        """Fit `regression` to `y`, the response of the leading subjects, or return a cached fit.

        Args:
            key: Identifies `y` and the rows, in the cache.
            regression: The learner and terms.
            family: The GLM family of `y`.
            y: The response.
            subject_mask: The subjects to fit on. None means all.
            stacked_data: A design matrix to use instead, and the subject index of each of its rows.
            warm_start: A similar fit, for initial values.
            caches_glm: Whether to cache a fit that is not cross-fitted.
        """
        key = regression, family, key
        if key in self._fits:
            return self._fits[key]
        x, subject_selection = stacked_data or (
            regression.observed_design.base[: len(y)],
            slice(len(y)),
        )
        weights = self.weights[subject_selection]
        if subject_mask is not None:
            weights = weights * subject_mask[: len(y)]
        full_sample_fit = self._full_sample_fits.get(key)
        fit: FittedModel
        if family is LOGISTIC and (weights @ y == 0 or weights @ (1 - y) == 0):
            fit = ConstantPredictor(float(weights @ y > 0))
        elif regression.learner is None:
            initial_fit = full_sample_fit if isinstance(full_sample_fit, GLM) else None
            try:
                if family is LOGISTIC and regression.allows_ridge:
                    if initial_fit is None and isinstance(warm_start, GLM):
                        initial_fit = warm_start
                    fit = fit_logistic_with_ridge_fallback(
                        x, y, weights, initial_fit, self.tolerance
                    )
                else:
                    fit = fit_glm(family, x, y, weights, initial_fit, self.tolerance)
            except ConvergenceError:
                raise ConvergenceError(
                    f"{regression.title} did not converge. Give it fewer terms, with history= or a "
                    "formula, and look for extreme values in its covariates."
                ) from None
        elif self._reuses_learners and full_sample_fit is not None:
            fit = full_sample_fit
        else:
            data = TrainingData(x, y, weights, self.study.clusters[subject_selection])
            fit = self._cross_fit(
                regression, family, data, self.plan.subject_folds[subject_selection]
            )
        if caches_glm or isinstance(fit, CrossFit):
            self._fits[key] = fit
        return fit

    def _cross_fit(
        self, regression: Regression, family: Family, data: TrainingData, row_folds: Array
    ) -> CrossFit:
        """Train the learner of `regression` on `data` once per fold, holding that fold out.

        `row_folds` holds the fold of each row, and `family` is the GLM family of the response.
        """
        learner = regression.learner
        seed = self.seed
        fold_count = self.options.folds

        def train_without_fold(fold: int) -> Predictor:
            is_training_row = (data.weights > 0) & ((row_folds != fold) | (fold_count == 1))
            with add_error_context(regression.title):
                return train_learner(learner, family, data.take_rows(is_training_row), seed)

        n_jobs = 1 if self._is_replicate else self.options.n_jobs
        progress_title = (
            regression.title if self.plan.shows_progress and not self._is_replicate else None
        )
        predictors = map_parallel(train_without_fold, range(fold_count), n_jobs, progress_title)
        return CrossFit(regression.title, predictors, self.plan.subject_folds)

    def fit_factor(self, factor: Factor, regime: Regime | None = None) -> FittedModel:
        """Fit the regression of the column of `factor` on its past, at its visit alone.

        With the option `stratify`, only the followers of `regime` are used.
        """
        regime = regime if self.options.stratify else None

        def compute_fit() -> FittedModel:
            study = self.study
            contribution_mask = (
                study.get_contribution_mask(factor) if factor.role == "outcome" else None
            )
            last_treated_step = factor.step - (factor.role == "treatment")
            if regime and last_treated_step >= 0:
                contribution_mask = regime.adherence_masks[last_treated_step]
            return self.fit_regression(
                ("factor", regime),
                self.plan.get_regression(factor),
                study.get_family(factor),
                study.get_model_response(factor),
                subject_mask=contribution_mask,
            )

        return self.cache.get_or_compute(("factor", factor.name, regime), compute_fit)

    def fit_pooled_model(self, model: PooledModel) -> GLM:
        """Return the GLM of the pooled `model`, refitted if this is a resampling replicate."""
        fit = model.fit
        if not self._is_replicate:
            return fit

        def refit_model() -> GLM:
            weights = self.weights[model.subject_indices]
            return fit_glm(fit.family, fit.x, fit.y, weights, fit, self.tolerance)

        return self.cache.get_or_compute(model, refit_model)

    def predict_observed_mean(self, factor: Factor, regime: Regime | None = None) -> Array:
        """Return the fitted mean of the response of `factor` for all subjects at risk.

        With the option `stratify`, the model is fitted to the followers of `regime` only.
        """
        if (pooled_factor := self.plan.selector.get_pooled_factor(factor)) is None:
            fit = self.fit_factor(factor, regime)
            if isinstance(fit, GLM):
                return fit.fitted_values
            design = self.plan.get_regression(factor).observed_design
            return fit.predict_mean(design)[: factor.at_risk_count]
        predicted_mean = self._allocate_response_array(factor, factor.at_risk_count)
        for stratum in pooled_factor.strata:
            if stratum.model is None:
                predicted_mean[stratum.subject_indices] = stratum.constant_mean
            else:
                fitted_values = self.fit_pooled_model(stratum.model).fitted_values
                predicted_mean[stratum.subject_indices] = fitted_values[stratum.stacked_rows]
        return predicted_mean

    def predict_mean_for_simulated_cohort(self, factor: Factor, cohort: History) -> Array:
        """Return the mean of the response of `factor` for all subjects of a simulated `cohort`."""
        row_count = len(cohort.matrix)
        if (pooled_factor := self.plan.selector.get_pooled_factor(factor)) is None:
            design = self.plan.get_regression(factor).terms.build_design(cohort, row_count, {})
            return self.fit_factor(factor).predict_mean(design)
        predicted_mean = self._allocate_response_array(factor, row_count)
        for stratum in pooled_factor.strata:
            stratum_rows = np.arange(row_count)
            if pooled_factor.stratified_by is not None:
                stratum_rows = np.flatnonzero(
                    cohort.values[pooled_factor.stratified_by] == stratum.level
                )
            if stratum.model is None:
                predicted_mean[stratum_rows] = stratum.constant_mean
            elif len(stratum_rows):
                visit_block = VisitBlock(factor, stratum_rows)
                regressors = [
                    term.build_regressors(cohort, visit_block) for term in stratum.model.terms
                ]
                design = DesignMatrix(np.vstack(regressors).T)
                predicted_mean[stratum_rows] = self.fit_pooled_model(stratum.model).predict_mean(
                    design
                )
        return predicted_mean

    def _allocate_response_array(self, factor: Factor, row_count: int) -> Array:
        """Return zeros in the shape of the response of `factor`, for `row_count` subjects."""
        if self.study.get_family(factor) is not MULTINOMIAL:
            return np.zeros(row_count)
        discrete_values = self.study.history.get_discrete_values(factor.name)
        assert discrete_values is not None
        return np.zeros((row_count, len(discrete_values) - 1))

    def predict_probabilities(self, factor: Factor, regime: Regime | None = None) -> Array:
        """Return the fitted probabilities of a discrete `factor`, of shape (levels, subjects).

        With the option `stratify`, the model is fitted to the followers of `regime` only.
        """

        def compute_probabilities() -> Array:
            probabilities = prepend_reference_level(self.predict_observed_mean(factor, regime))
            # The floor keeps the weight finite for subjects excluded from a fit that separates.
            return np.maximum(probabilities, 1e-12)

        key = "probabilities", factor.name, regime if self.options.stratify else None
        return self.cache.get_or_compute(key, compute_probabilities)

    def compute_residuals(self, factor: Factor) -> Array:
        """Return the residuals of a continuous `factor`, on the scale of its model."""
        return self.study.get_model_response(factor) - self.predict_observed_mean(factor)

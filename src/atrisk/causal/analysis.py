"""An analysis, which runs any of the causal estimators on one set of nuisance models."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np

from atrisk.causal.data.regimes import Regime, RegimeDefinition, SupportLimit, build_regimes
from atrisk.causal.data.study import Study
from atrisk.causal.estimation.ipw import estimate_ipw
from atrisk.causal.estimation.monte_carlo import (
    DEFAULT_DRAWS,
    estimate_monte_carlo,
    validate_simulation,
)
from atrisk.causal.estimation.point_estimate import Estimator, PointEstimate
from atrisk.causal.estimation.positivity import (
    find_support_limit,
    validate_overlap_for_ipw,
    validate_point_masses,
)
from atrisk.causal.estimation.sdr import estimate_sdr
from atrisk.causal.estimation.support import Support, find_weakest_support, measure_support
from atrisk.causal.estimation.tmle import estimate_gcomp, estimate_tmle
from atrisk.causal.estimation.variance import EstimationTask, Inference, compute_inference
from atrisk.causal.estimation.variance_floor import compute_variance_floor
from atrisk.causal.estimation.working_model import WorkingModel, WorkingModelOptions
from atrisk.causal.learners.training import Learner
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.nuisance.plan import ModelPlan
from atrisk.causal.options import (
    Algorithm,
    AnalysisOptions,
    HistoryDepth,
    ModelOption,
    Pooling,
    VarianceMethod,
    select_options,
)
from atrisk.causal.results.estimates import Estimates
from atrisk.causal.results.result import WEIGHTED_ESTIMATORS, Result
from atrisk.core.call_repr import record_call
from atrisk.errors import DataError, ModelError, parse_choice


class Analysis:
    """A study with its regimes and options, whose estimators share all fitted nuisance models.

    No model is fitted until an estimator is called.

    Args:
        study: The cohort, from `Study` or `Study.from_long`.
        regimes: The regimes by name. Each is a treatment value, an expression or a function of the
            history, or a list of those by visit.
        learner: The learner of every model: "glm" (the default), "boosting", "forest", "super", a
            `SuperLearner` or a scikit-learn estimator.
        history: The number of earlier visits in each model, "all", or "auto" to choose from the
            data.
        pooled: Whether visits share a model's coefficients, or "auto" to choose from the data.
        treatment_model: A formula, learner or `Model` for treatment, or a list of those by visit,
            or a dict of them by column.
        censoring_model: The censoring model, in any form that `treatment_model` accepts.
        outcome_model: The model of the outcome and of competing events, in any of those forms.
        covariate_model: The covariate model of the Monte Carlo g-formula, in any of those forms.
        stratify: Whether to fit every model on the regime's followers alone.
        algorithm: "propensity", or "density_ratio" for the algorithm of R's lmtp.
        g_bound: A lower bound on the cumulative probability of following a regime. None sets it
            relative to the marginal probability of following.
        folds: The number of folds for cross-fitting a learner other than the GLM.
        variance: The method for standard errors: "auto", "ic" (influence curve), "sandwich",
            "jackknife" or "bootstrap".
        replicates: The number of jackknife groups (default 40) or bootstrap samples (default 100).
        weights: The column of sampling weights, which overrides the study's.
        cluster: The column that identifies clusters, which overrides the study's.
        seed: The seed of folds, replicates, simulation and unseeded parts of a learner.
        n_jobs: The number of threads for folds and replicates; -1 uses every core.
        progress: Whether to show progress bars. None shows them in a terminal or notebook.

    Raises:
        ModelError: If a regime or option is invalid.
        DataError: If a regime assigns treatments that the data do not contain.
    """

    @record_call
    def __init__(
        self,
        study: Study,
        regimes: Mapping[str, RegimeDefinition],
        *,
        learner: Learner | None = None,
        history: HistoryDepth | None = "auto",
        pooled: Pooling = "auto",
        treatment_model: ModelOption = None,
        censoring_model: ModelOption = None,
        outcome_model: ModelOption = None,
        covariate_model: ModelOption = None,
        stratify: bool = False,
        algorithm: Algorithm = "propensity",
        g_bound: float | None = None,
        folds: int = 5,
        variance: VarianceMethod = "auto",
        replicates: int | None = None,
        weights: str | None = None,
        cluster: str | None = None,
        seed: int = 0,
        n_jobs: int = 1,
        progress: bool | None = None,
    ) -> None:
        options = select_options(locals())
        if not isinstance(study, Study):
            raise ModelError(
                f"study must be a Study, not {type(study).__name__}. Describe the data first: "
                "study = Study(data, treatment=..., ...)."
            )
        self.options = AnalysisOptions(**options)
        self.study = study.with_sampling_columns(weights, cluster)
        self.regimes = build_regimes(regimes, self.study)
        self._fits = NuisanceFits(ModelPlan(self.study, self.options))
        has_modified_policy = any(regime.is_modified_policy for regime in self.regimes)
        if self.options.uses_lmtp_algorithm or has_modified_policy:
            self.options.validate_not_stratified("density ratios or shifts of treatment")

    @record_call
    def ltmle(self, msm: WorkingModelOptions | None = None) -> Result:
        """Estimate each regime's mean outcome by longitudinal targeted maximum likelihood (TMLE).

        Args:
            msm: A working marginal structural model, as {"terms": {term: {regime: value}}},
                optionally with "link" and "regime_weights".

        Returns:
            The mean outcome or risk under each regime, with confidence intervals and diagnostics.

        Raises:
            ModelError: If an argument or option is invalid for this estimator.
            DataError: If the data do not support a regime.
            ConvergenceError: If a regression does not converge.
        """
        return self._run_estimator("ltmle", estimate_tmle, msm)

    @record_call
    def ipw(self, msm: WorkingModelOptions | None = None) -> Result:
        """Estimate each regime's mean outcome by inverse probability weighting (IPW).

        Args:
            msm: A working marginal structural model, as {"terms": {term: {regime: value}}},
                optionally with "link" and "regime_weights".

        Returns:
            The mean outcome or risk under each regime, with confidence intervals and diagnostics.

        Raises:
            ModelError: If an argument or option is invalid for this estimator.
            DataError: If the data do not support a regime, or overlap is poor and `variance` is
                "auto".
            ConvergenceError: If a regression does not converge.
        """
        return self._run_estimator("ipw", estimate_ipw, msm)

    @record_call
    def sdr(self, msm: WorkingModelOptions | None = None) -> Result:
        """Estimate each regime's mean outcome by the sequentially doubly robust (SDR) estimator.

        Args:
            msm: A working marginal structural model, as {"terms": {term: {regime: value}}},
                optionally with "link" and "regime_weights".

        Returns:
            The mean outcome or risk under each regime, with confidence intervals and diagnostics.

        Raises:
            ModelError: If an argument or option is invalid for this estimator.
            DataError: If the data do not support a regime.
            ConvergenceError: If a regression does not converge.
        """
        self.options.validate_not_stratified("SDR")
        return self._run_estimator("sdr", estimate_sdr, msm)

    @record_call
    def gcomp(
        self,
        msm: WorkingModelOptions | None = None,
        method: Literal["iterated", "monte_carlo"] = "iterated",
        draws: int = DEFAULT_DRAWS,
    ) -> Result:
        """Estimate each regime's mean outcome by g-computation.

        Args:
            msm: A working marginal structural model, as {"terms": {term: {regime: value}}},
                optionally with "link" and "regime_weights".
            method: "iterated" for iterated regression, or "monte_carlo" for the parametric
                g-formula.
            draws: The minimum number of people that "monte_carlo" simulates.

        Returns:
            The mean outcome or risk under each regime, with confidence intervals and diagnostics.

        Raises:
            ModelError: If an argument or option is invalid for this estimator.
            DataError: If the data do not support a regime.
            ConvergenceError: If a regression does not converge.
        """
        if parse_choice("method", method, "iterated", "monte_carlo") == "iterated":
            return self._run_estimator("gcomp", estimate_gcomp, msm)
        validate_simulation(self._fits, draws)
        return self._run_estimator("monte_carlo", partial(estimate_monte_carlo, draws=draws), msm)

    def _run_estimator(
        self, estimator_name: str, estimator: Estimator, msm: WorkingModelOptions | None
    ) -> Result:
        """Validate positivity, run `estimator` on each regime, and fit any working model `msm`."""
        working_model = None if msm is None else WorkingModel(msm, self.regimes, self.study)
        support_limits = self._validate_positivity(
            estimator_name, has_working_model=msm is not None
        )
        # The Monte Carlo g-formula extrapolates beyond the limits.
        enforced_support_limits = {} if estimator_name == "monte_carlo" else support_limits
        estimate_means = partial(
            self._estimate_means, estimator_name, estimator, enforced_support_limits
        )
        msm_coefficients = None
        if working_model is not None:
            msm_coefficients = self._estimate_working_model(
                estimator_name, estimator, working_model
            )
        return Result(
            estimator_name,
            self._fits,
            self.regimes,
            estimate_means,
            msm_coefficients,
            support_limits,
        )

    def _validate_positivity(
        self, estimator_name: str, has_working_model: bool
    ) -> dict[str, SupportLimit]:
        """Return the first visit at which positivity fails, by name of each regime where it does.

        Raise `DataError` instead if the estimator `estimator_name` then has nothing to report. A
        survival outcome still has a partial risk curve, unless `has_working_model` (a marginal
        structural model is requested). The Monte Carlo g-formula extrapolates.
        """
        support_limits = {}
        for regime in self.regimes:
            if estimator_name in WEIGHTED_ESTIMATORS and not self.options.uses_lmtp_algorithm:
                validate_point_masses(self._fits, regime)
            if support_limit := find_support_limit(self._fits, regime):
                support_limits[regime.name] = support_limit
                has_partial_curve = (
                    self.study.layout.is_survival
                    and support_limit.step > 0
                    and not has_working_model
                )
                if estimator_name != "monte_carlo" and not has_partial_curve:
                    raise DataError(support_limit.reason)
            if estimator_name == "ipw" and self.options.variance == "auto":
                step_count = support_limit.step if support_limit else regime.supported_step_count
                validate_overlap_for_ipw(self._fits, regime, step_count)
        return support_limits

    def _build_task(
        self,
        estimator_name: str,
        compute_estimates: Callable[[NuisanceFits], list[PointEstimate]],
        support: Support,
    ) -> EstimationTask:
        """Return `compute_estimates` as a task, with the properties that set its variance method.

        These follow from `estimator_name` and from `support`, the regimes' effective sample size.
        """
        is_flexible_gcomp = (
            estimator_name == "gcomp" and "outcome" in self._fits.plan.flexible_roles
        )
        return EstimationTask(
            compute_estimates,
            support,
            is_efficient=estimator_name in ("ltmle", "sdr") and support.has_negligible_truncation,
            is_nonsmooth=estimator_name == "monte_carlo" or is_flexible_gcomp,
        )

    def _estimate_means(
        self,
        estimator_name: str,
        estimator: Estimator,
        support_limits: Mapping[str, SupportLimit],
        horizons: Sequence[int],
    ) -> Estimates:
        """Return each regime's mean outcome by `estimator` at the visit indices `horizons`.

        The means are in original units. `support_limits` has, by regime name, the first visit at
        which positivity fails. That visit and later ones are omitted.
        """
        study = self.study
        estimands = [
            (regime, horizon)
            for regime in self.regimes
            for horizon in horizons
            if regime.name not in support_limits or horizon < support_limits[regime.name].step
        ]
        if not estimands:
            empty_inference = Inference(np.empty(0), np.empty((0, 0)), np.empty(0), [])
            return Estimates([], empty_inference, are_risks=True)
        tasks = [
            self._build_task(
                estimator_name,
                partial(_estimate_regime_means, estimator, [regime], horizon),
                measure_support(self._fits, regime, horizon),
            )
            for regime, horizon in estimands
        ]
        means, covariance, df, variance_methods = compute_inference(self._fits, tasks)
        uses_weights = estimator_name in WEIGHTED_ESTIMATORS
        for index, (regime, horizon) in enumerate(estimands):
            effective_size = tasks[index].support.effective_size
            min_variance = compute_variance_floor(
                self._fits, regime, horizon, means[index], effective_size, uses_weights
            )
            if min_variance is not None:
                covariance[index, index] = max(covariance[index, index], min_variance)
        if study.has_binary_outcome:
            means = means.clip(0, 1)
        means = study.outcome_offset + study.outcome_scale * means
        covariance = study.outcome_scale**2 * covariance
        # SDR is a sample mean, whose standard error does not decrease toward 0 and 1.
        uses_logit_intervals = (
            study.has_binary_outcome and self.options.variance != "ic" and estimator_name != "sdr"
        )
        regime_names = [regime.name for regime, _ in estimands]
        inference = Inference(means, covariance, df, variance_methods)
        return Estimates(regime_names, inference, study.has_binary_outcome, uses_logit_intervals)

    def _estimate_working_model(
        self, estimator_name: str, estimator: Estimator, model: WorkingModel
    ) -> Estimates:
        """Estimate the coefficients of the marginal structural `model` at the end of follow-up."""
        horizon = self.study.last_step

        def estimate_coefficients(fits: NuisanceFits) -> list[PointEstimate]:
            if estimator_name == "ltmle":
                return model.estimate_by_tmle(fits, horizon)
            if estimator_name == "ipw":
                return model.estimate_by_ipw(fits, horizon)
            means = _estimate_regime_means(estimator, self.regimes, horizon, fits)
            return model.project_means(fits, means)

        supports = [measure_support(self._fits, regime, horizon) for regime in self.regimes]
        task = self._build_task(
            estimator_name, estimate_coefficients, find_weakest_support(supports)
        )
        return Estimates(model.coefficient_names, compute_inference(self._fits, [task]))


def _estimate_regime_means(
    estimator: Estimator, regimes: Sequence[Regime], horizon: int, fits: NuisanceFits
) -> list[PointEstimate]:
    return [estimator(fits, regime, horizon) for regime in regimes]

"""The causal estimators as functions.

Each lists every option, so that `help`, editors and type checkers can see them.
"""

from collections.abc import Mapping
from typing import Literal

from atrisk.causal.analysis import Analysis
from atrisk.causal.data.regimes import RegimeDefinition
from atrisk.causal.data.study import Study
from atrisk.causal.estimation.monte_carlo import DEFAULT_DRAWS
from atrisk.causal.estimation.working_model import WorkingModelOptions
from atrisk.causal.learners.training import Learner
from atrisk.causal.options import (
    Algorithm,
    HistoryDepth,
    ModelOption,
    Pooling,
    VarianceMethod,
    select_options,
)
from atrisk.causal.results.result import Result
from atrisk.core.call_repr import record_call


@record_call
def ltmle(
    study: Study,
    regimes: Mapping[str, RegimeDefinition],
    *,
    msm: WorkingModelOptions | None = None,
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
) -> Result:
    """Estimate each regime's mean outcome by longitudinal targeted maximum likelihood (TMLE).

    Args:
        study: The cohort, from `Study` or `Study.from_long`.
        regimes: The regimes by name. Each is a treatment value, an expression or a function of the
            history, or a list of those by visit.
        msm: A working marginal structural model, as {"terms": {term: {regime: value}}}, optionally
            with "link" and "regime_weights".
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

    Returns:
        The mean outcome or risk under each regime, with confidence intervals and diagnostics.

    Raises:
        ModelError: If a regime or option is invalid.
        DataError: If the data do not support a regime.
        ConvergenceError: If a regression does not converge.
    """
    return Analysis(study, regimes, **select_options(locals())).ltmle(msm)


@record_call
def ipw(
    study: Study,
    regimes: Mapping[str, RegimeDefinition],
    *,
    msm: WorkingModelOptions | None = None,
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
) -> Result:
    """Estimate each regime's mean outcome by inverse probability weighting (IPW).

    Args:
        study: The cohort, from `Study` or `Study.from_long`.
        regimes: The regimes by name. Each is a treatment value, an expression or a function of the
            history, or a list of those by visit.
        msm: A working marginal structural model, as {"terms": {term: {regime: value}}}, optionally
            with "link" and "regime_weights".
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

    Returns:
        The mean outcome or risk under each regime, with confidence intervals and diagnostics.

    Raises:
        ModelError: If a regime or option is invalid.
        DataError: If the data do not support a regime, or overlap is poor and `variance` is "auto".
        ConvergenceError: If a regression does not converge.
    """
    return Analysis(study, regimes, **select_options(locals())).ipw(msm)


@record_call
def sdr(
    study: Study,
    regimes: Mapping[str, RegimeDefinition],
    *,
    msm: WorkingModelOptions | None = None,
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
) -> Result:
    """Estimate each regime's mean outcome by the sequentially doubly robust (SDR) estimator.

    Args:
        study: The cohort, from `Study` or `Study.from_long`.
        regimes: The regimes by name. Each is a treatment value, an expression or a function of the
            history, or a list of those by visit.
        msm: A working marginal structural model, as {"terms": {term: {regime: value}}}, optionally
            with "link" and "regime_weights".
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

    Returns:
        The mean outcome or risk under each regime, with confidence intervals and diagnostics.

    Raises:
        ModelError: If a regime or option is invalid.
        DataError: If the data do not support a regime.
        ConvergenceError: If a regression does not converge.
    """
    return Analysis(study, regimes, **select_options(locals())).sdr(msm)


@record_call
def gcomp(
    study: Study,
    regimes: Mapping[str, RegimeDefinition],
    *,
    msm: WorkingModelOptions | None = None,
    method: Literal["iterated", "monte_carlo"] = "iterated",
    draws: int = DEFAULT_DRAWS,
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
) -> Result:
    """Estimate each regime's mean outcome by g-computation.

    Args:
        study: The cohort, from `Study` or `Study.from_long`.
        regimes: The regimes by name. Each is a treatment value, an expression or a function of the
            history, or a list of those by visit.
        msm: A working marginal structural model, as {"terms": {term: {regime: value}}}, optionally
            with "link" and "regime_weights".
        method: "iterated" for iterated regression, or "monte_carlo" for the parametric g-formula.
        draws: The minimum number of people that "monte_carlo" simulates.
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

    Returns:
        The mean outcome or risk under each regime, with confidence intervals and diagnostics.

    Raises:
        ModelError: If a regime or option is invalid.
        DataError: If the data do not support a regime.
        ConvergenceError: If a regression does not converge.
    """
    return Analysis(study, regimes, **select_options(locals())).gcomp(msm, method, draws)

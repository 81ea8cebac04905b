"""Standard errors, from influence curves or by refitting."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from atrisk.causal.data.study import Study
from atrisk.causal.estimation.point_estimate import PointEstimate
from atrisk.causal.estimation.support import Support
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.nuisance.screening import MAX_SHORT_STUDY_VISITS
from atrisk.causal.numerics.arrays import Array, assign_folds, compute_correlation
from atrisk.causal.numerics.parallel import map_parallel
from atrisk.errors import DataError, ModelError

DEFAULT_REPLICATES = {"jackknife": 40, "bootstrap": 100}
# 1 / df increases by this over the effective size. Set by validation/longitudinal_coverage.py.
RISK_DF_PENALTY = 1.5
MEAN_DF_PENALTY = 0.5
MAX_LEVERAGE = 0.9
MIN_HC3_EFFECTIVE_SIZE = 75  # effective followers; with fewer, a short study uses the jackknife


@dataclass(frozen=True, eq=False)
class EstimationTask:
    """Estimates that are computed together, and the properties that select their variance method.

    Attributes:
        compute_estimates: Computes the estimates from the full-sample fits or a replicate's.
        support: The support of the regimes involved.
        is_efficient: Whether the estimator is doubly robust and hardly any weight is truncated.
        is_nonsmooth: Whether it depends directly on random numbers or on a non-smooth learner.
    """

    compute_estimates: Callable[[NuisanceFits], list[PointEstimate]]
    support: Support
    is_efficient: bool
    is_nonsmooth: bool


class Inference(NamedTuple):
    """Estimates, their covariance, and the degrees of freedom and variance method of each."""

    values: Array
    covariance: Array
    df: Array
    variance_methods: list[str]


def compute_inference(fits: NuisanceFits, tasks: Sequence[EstimationTask]) -> Inference:
    """Compute the estimates of `tasks` and their joint covariance.

    The variance method is chosen per task, so a standard error does not depend on the other tasks.
    """
    study = fits.study
    is_auto_variance = fits.options.variance == "auto"
    task_by_estimate: list[EstimationTask] = []
    estimate_values = []
    variance_methods = []
    has_sandwich = []
    influences = []
    for task in tasks:
        # An estimate references all of its fits, so it is summarised before the next task runs.
        for estimate in task.compute_estimates(fits):
            method = _select_variance_method(fits, task, estimate)
            task_by_estimate.append(task)
            estimate_values.append(estimate.value)
            variance_methods.append(method)
            has_sandwich.append(estimate.compute_sandwich_influence is not None)
            influences.append(_compute_cluster_influence(study, task, estimate, method))
    df = np.full(
        len(variance_methods), study.cluster_count - 1 if study.cluster_count < 100 else np.inf
    )
    influence_covariance = (
        np.atleast_2d(np.cov(influences)) * study.cluster_count / study.subject_count**2
    )
    variances = influence_covariance.diagonal().copy()
    correlation = compute_correlation(influence_covariance)
    for method in set(variance_methods) & set(DEFAULT_REPLICATES):
        estimate_indices = np.flatnonzero(np.array(variance_methods) == method)
        resampled_tasks = dict.fromkeys(task_by_estimate[index] for index in estimate_indices)
        replicate_covariance, replicate_count = _resample_covariance(fits, resampled_tasks, method)
        df[estimate_indices] = np.minimum(df[estimate_indices], replicate_count - 1)
        is_averaged_with_sandwich = np.zeros(len(estimate_indices), bool)
        if is_auto_variance and method == "jackknife":
            # The sandwich is too small by about as much as the jackknife is too large, as HC0 and
            # HC3 are in regression.
            is_averaged_with_sandwich = np.array(has_sandwich)[estimate_indices]
        resampling_plus_sandwich_variances = (
            replicate_covariance.diagonal()
            + is_averaged_with_sandwich * variances[estimate_indices]
        )
        variances[estimate_indices] = resampling_plus_sandwich_variances / (
            1 + is_averaged_with_sandwich
        )
        submatrix_indices = np.ix_(estimate_indices, estimate_indices)
        correlation[submatrix_indices] = np.where(
            np.outer(is_averaged_with_sandwich, is_averaged_with_sandwich),
            correlation[submatrix_indices],
            compute_correlation(replicate_covariance),
        )
    if is_auto_variance:
        df = _reduce_degrees_of_freedom(
            study, df, variance_methods, [task.support for task in task_by_estimate]
        )
    covariance = correlation * np.sqrt(np.outer(variances, variances))
    return Inference(np.array(estimate_values), covariance, df, variance_methods)


def _reduce_degrees_of_freedom(
    study: Study, df: Array, variance_methods: list[str], supports: Sequence[Support]
) -> Array:
    """Return the degrees of freedom `df`, reduced for estimates with few effective followers.

    `variance_methods` and `supports` have an entry for each estimate. `supports` holds the
    effective numbers of subjects and clusters that follow its regime.
    """
    is_small_sample = np.isin(variance_methods, ("jackknife", "hc3"))
    effective_sizes = np.array([support.effective_size for support in supports])
    df_penalty = RISK_DF_PENALTY if study.has_binary_outcome else MEAN_DF_PENALTY
    df = np.where(is_small_sample, np.maximum(1 / (1 / df + df_penalty / effective_sizes), 1), df)
    # If whole clusters are treated, only the clusters that follow a regime inform its variance.
    cluster_df = [
        np.inf if support.is_large_sample else max(support.effective_cluster_count - 1, 1)
        for support in supports
    ]
    return np.minimum(df, cluster_df)


def _select_variance_method(
    fits: NuisanceFits, task: EstimationTask, estimate: PointEstimate
) -> str:
    """Return the variance method for `estimate`, raising if the requested method is invalid."""
    has_sandwich = estimate.compute_sandwich_influence is not None
    requested_method = fits.options.variance
    if requested_method != "auto":
        is_valid_by_method = {
            "ic": estimate.compute_influence is not None,
            "sandwich": has_sandwich,
            "jackknife": not task.is_nonsmooth,
            "bootstrap": True,
        }
        if not is_valid_by_method[requested_method]:
            raise ModelError(
                f"variance={requested_method!r} is not valid for this estimator with these models "
                'and regimes. Leave variance at "auto".'
            )
        return requested_method
    support = task.support
    if task.is_nonsmooth:
        return "bootstrap"
    if support.is_large_sample and has_sandwich:
        return "sandwich"
    if support.is_large_sample and task.is_efficient:
        return "ic"
    is_long_study = fits.study.layout.visit_count > MAX_SHORT_STUDY_VISITS
    has_enough_followers = (
        min(support.effective_size, support.effective_cluster_count) >= MIN_HC3_EFFECTIVE_SIZE
    )
    has_valid_influence = has_sandwich or (task.is_efficient and not fits.plan.flexible_roles)
    return "hc3" if (is_long_study or has_enough_followers) and has_valid_influence else "jackknife"


def _compute_cluster_influence(
    study: Study, task: EstimationTask, estimate: PointEstimate, method: str
) -> Array:
    """Return each cluster's influence on `estimate` under the variance `method`.

    It is zero if `estimate` has no influence curve. `task` supplies the leverages for "hc3".
    """
    compute_influence = estimate.compute_influence
    if method != "ic":
        compute_influence = estimate.compute_sandwich_influence or compute_influence
    if compute_influence is None:
        return np.zeros(study.cluster_count)
    influence = np.bincount(study.clusters, compute_influence())
    if method != "hc3":
        return influence
    # Leaving out a proportion h of the weight changes a weighted mean by its influence / (1 - h).
    return influence / (1 - np.minimum(task.support.leverages, MAX_LEVERAGE))


def _resample_covariance(
    fits: NuisanceFits, tasks: Collection[EstimationTask], method: str
) -> tuple[Array, int]:
    """Return the jackknife or bootstrap covariance of `tasks`, and the number of replicates.

    The jackknife multiplies any noise in an estimate by the number of groups, so it reuses the
    cross-fitted predictions of flexible learners, and refits everything else.
    """
    study = fits.study
    options = fits.options
    is_jackknife = method == "jackknife"
    replicate_count = options.replicates or DEFAULT_REPLICATES[method]
    if is_jackknife:
        replicate_count = min(replicate_count, study.cluster_count)
    jackknife_groups = assign_folds(study.clusters, replicate_count, [options.seed, 2])

    def compute_replicate(replicate_index: int) -> list[float]:
        weight_multipliers: np.ndarray
        if is_jackknife:
            weight_multipliers = jackknife_groups != replicate_index
        else:
            # Dirichlet weights are all positive, so every replicate keeps its followers.
            rng = np.random.default_rng([options.seed, 4, replicate_index])
            weight_multipliers = rng.exponential(size=study.cluster_count)[study.clusters]
        replicate_fits = fits.build_replicate(
            weight_multipliers, replicate_index, reuses_learners=is_jackknife
        )
        return [
            estimate.value for task in tasks for estimate in task.compute_estimates(replicate_fits)
        ]

    progress_title = f"Standard errors ({method})" if fits.plan.shows_progress else None
    replicate_estimates = np.array(
        map_parallel(compute_replicate, range(replicate_count), options.n_jobs, progress_title)
    )
    if not np.isfinite(replicate_estimates).all():
        raise DataError(
            "Too few people follow a regime for a standard error. Choose another regime."
        )
    variance_inflation = (replicate_count - 1) ** 2 / replicate_count if is_jackknife else 1
    return np.atleast_2d(np.cov(replicate_estimates.T)) * variance_inflation, replicate_count

"""The summary and the posterior frailties of a fit, with a parametric or a Cox baseline hazard."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.core.lazy import LazyValue
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.frailties import Discrete, Frailty, Gamma, InverseGaussian, PowerVariance
from atrisk.frailties.posterior import (
    build_population_table,
    sum_posterior_probabilities,
    summarise_posteriors,
)
from atrisk.frailties.sufficient_statistics import FrailtyStatistics
from atrisk.inference.dependence import DependenceSummary, build_dependence_table
from atrisk.models.clustered.base import BOUNDARY_TOLERANCE
from atrisk.models.clustered.frailty_parameterization import (
    FrailtyParameterization,
    compute_distribution,
    compute_parameters_and_jacobian,
)
from atrisk.models.clustered.summary import RandomEffectSummary


class ClusterStatistics(NamedTuple):
    """The sufficient statistics for the frailties of one batch of clusters."""

    first_rows: np.ndarray  # the index of one row of each cluster, or -1 for padding
    observed: FrailtyStatistics
    selected: FrailtyStatistics | None  # of the truncation condition, if there is one


class FrailtyEstimator(NamedTuple):
    """The estimator of each cluster's posterior frailty in a fitted shared frailty model."""

    distribution: Frailty
    dataset: SurvivalDataset
    iterate_statistics: Callable[[], Iterable[ClusterStatistics]]

    def tabulate_posterior_effects(self, level: float) -> pd.DataFrame:
        """Return each cluster's posterior frailty mean, standard deviation and interval.

        `level` is the interval's probability.
        """
        (cluster_indices,) = self.dataset.cluster_codes_by_level.values()
        columns = ["estimate", "std.error", "conf.low", "conf.high"]
        posterior_summaries = np.empty((len(self.dataset.cluster_labels), len(columns)))
        for first_rows, observed_statistics, _ in self.iterate_statistics():
            batch_summaries = np.asarray(
                summarise_posteriors(self.distribution, observed_statistics, level)
            )
            is_non_padding_cluster = first_rows >= 0
            posterior_summaries[cluster_indices[first_rows[is_non_padding_cluster]]] = (
                batch_summaries[is_non_padding_cluster]
            )
        return pd.DataFrame(posterior_summaries, self.dataset.cluster_labels, columns)

    def tabulate_entrant_distribution(self) -> pd.DataFrame:
        """Tabulate the frailty's moments and quantiles, before and after truncation."""
        batch_probability_sums = []
        has_untruncated_cluster = False
        for first_rows, _, truncation_statistics in self.iterate_statistics():
            if truncation_statistics is not None:
                is_non_padding_cluster = first_rows >= 0
                weights = self.dataset.row_weights[first_rows] * is_non_padding_cluster
                batch_probability_sums.append(
                    sum_posterior_probabilities(self.distribution, truncation_statistics, weights)
                )
                has_untruncated_cluster |= bool(
                    (truncation_statistics.cumhaz[is_non_padding_cluster] == 0).any()
                )
        probability_sums = np.sum(batch_probability_sums, 0) if batch_probability_sums else None
        return build_population_table(self.distribution, probability_sums, has_untruncated_cluster)


def _is_at_boundary(parameterization: FrailtyParameterization, coordinates: np.ndarray) -> bool:
    """Return whether the optimiser's `coordinates` give a continuous frailty no variance."""
    has_variance = len(coordinates) > 0 and not parameterization.support_point_count
    return bool(has_variance and abs(coordinates[0]) < BOUNDARY_TOLERANCE)


def compute_reported_parameters(
    parameterization: FrailtyParameterization, coordinates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a vector of the frailty's parameters, theta and Kendall's tau, and its Jacobian.

    The Jacobian is in the optimiser's `coordinates`. Values at the boundary, and derivatives in a
    coordinate at its boundary, are exactly 0.
    """
    reported_parameters, jacobian = jax.device_get(
        compute_parameters_and_jacobian(parameterization, coordinates)
    )
    is_interior = not _is_at_boundary(parameterization, coordinates)
    return reported_parameters * is_interior, jacobian * (np.abs(coordinates) >= BOUNDARY_TOLERANCE)


def build_frailty_summary(
    parameterization: FrailtyParameterization,
    coordinates: np.ndarray,
    covariance_factor: np.ndarray,
    loglik_gain: float,
    compute_coordinate_interval: Callable[[], np.ndarray],
    dataset: SurvivalDataset,
    iterate_statistics: Callable[[], Iterable[ClusterStatistics]],
) -> DependenceSummary:
    """Return the summary of the frailty that was fitted to `dataset`.

    Args:
        parameterization: The map from `coordinates` to the frailty distribution.
        coordinates: The estimated coordinates.
        covariance_factor: A matrix F such that F F' is the covariance of `coordinates`.
        loglik_gain: The increase in log-likelihood over independence.
        compute_coordinate_interval: Returns the confidence interval of the first coordinate. It is
            called on demand, and only if that coordinate determines theta.
        dataset: The training data.
        iterate_statistics: Yields the statistics of each batch of clusters.
    """
    (*_, theta, tau), jacobian = compute_reported_parameters(parameterization, coordinates)
    theta_se, tau_se = np.linalg.norm(jacobian[-2:] @ covariance_factor, axis=1)
    is_at_boundary = _is_at_boundary(parameterization, coordinates)
    estimates = build_dependence_table(
        list(dataset.cluster_codes_by_level), theta, theta_se, tau, tau_se, is_at_boundary
    )
    has_variance = len(coordinates) > 0 and not parameterization.support_point_count

    def compute_intervals() -> dict[str, Any]:
        theta_bounds, tau_bounds = np.full((2, 2), np.nan)
        for side, bound in enumerate(compute_coordinate_interval() if has_variance else []):
            coordinates_at_interval_bound = np.append(min(bound, 1e3), coordinates[1:])
            parameters_at_bound, _ = compute_reported_parameters(
                parameterization, coordinates_at_interval_bound
            )
            theta_bounds[side] = (
                np.inf if parameters_at_bound[-2] > 1e5 else parameters_at_bound[-2]
            )
            if len(coordinates) == 1:  # otherwise tau depends on more than theta
                tau_bounds[side] = parameters_at_bound[-1]
        columns = ["theta_low", "theta_high", "tau_low", "tau_high"]
        return dict(zip(columns, [*theta_bounds, *tau_bounds], strict=True))

    independence_test = HypothesisTest.from_chi_squared(
        "Against independence", 2 * loglik_gain, len(coordinates), is_on_boundary=True
    )
    if not has_variance:  # a finite mixture's likelihood ratio has no chi-squared distribution
        independence_test = independence_test._replace(statistic=2 * loglik_gain, p_value=np.nan)

    frailty_class = parameterization.family
    distribution = build_fitted_distribution(parameterization, coordinates)
    dependence_structure: Hashable = (
        parameterization if frailty_class is Discrete else frailty_class
    )
    special_cases: set[Hashable] = {dependence_structure}
    if not len(coordinates):  # a distribution that is held fixed contains only itself
        special_cases = {repr(distribution)}
    elif frailty_class is PowerVariance:
        special_cases |= {Gamma, InverseGaussian}
    return RandomEffectSummary(
        title=f"{frailty_class.title} frailty",
        estimates=estimates,
        compute_intervals=compute_intervals,
        independence_test=independence_test,
        is_null_on_boundary=True,
        theta_definition=parameterization.theta_definition,
        random_effect_estimator=FrailtyEstimator(distribution, dataset, iterate_statistics),
        get_frailty=LazyValue.from_value(distribution),
        structures=frozenset({dependence_structure, repr(distribution)}),
        special_cases=frozenset(special_cases),
    )


def build_fitted_distribution(
    parameterization: FrailtyParameterization, coordinates: np.ndarray
) -> Frailty:
    """Return the frailty distribution for the optimiser's estimates `coordinates`.

    Its parameters are Python numbers, and a discrete frailty's support points are sorted.
    """
    distribution = compute_distribution(parameterization, coordinates)
    parameters = [np.asarray(parameter) for parameter in vars(distribution).values()]
    if parameterization.family is Discrete:
        sort_indices = np.argsort(parameters[0])
        parameters = [parameter[sort_indices] for parameter in parameters]
    return parameterization.family(*(parameter.tolist() for parameter in parameters))

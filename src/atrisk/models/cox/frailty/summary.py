"""The summary of a Cox model's shared frailty. JAX is imported only for posterior estimates."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from atrisk.compilation.batching import split_indices
from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.core.lazy import LazyValue
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.dependence import build_dependence_table
from atrisk.models.clustered.summary import RandomEffectSummary

if TYPE_CHECKING:
    from atrisk.frailties import Frailty
    from atrisk.models.clustered.frailty_results import FrailtyEstimator

THETA_DEFINITIONS = {
    "gamma": "the frailty's variance",
    "lognormal": "the variance of the frailty's log",
}
_BOUNDARY_SIGMA = 1e-5  # a smaller estimate is reported as 0
_CLUSTERS_PER_BATCH = 1024
_NORMAL_GRID = np.linspace(-8, 8, 801)


def build_frailty_distribution(distribution: str, theta: float) -> Frailty:
    """Return the "gamma" or "lognormal" frailty `distribution` with variance parameter `theta`."""
    from atrisk.frailties import Gamma, LogNormal  # imports JAX

    return Gamma(theta) if distribution == "gamma" else LogNormal(theta**0.5)


def _compute_kendall_tau(distribution: str, sigma: float) -> float:
    """Return Kendall's tau under the frailty `distribution` whose theta is `sigma**2`."""
    if sigma == np.inf:
        return 1.0
    if distribution == "gamma":
        return sigma**2 / (sigma**2 + 2)
    # It is E[((z - z') / (z + z'))^2], and log(z / z') is normal with variance 2 sigma^2.
    densities = np.exp(-(_NORMAL_GRID**2) / 2)
    return float(np.average(np.tanh(sigma * _NORMAL_GRID / np.sqrt(2)) ** 2, weights=densities))


class PosteriorFrailties(NamedTuple):
    """The estimator of each cluster's frailty in a Cox model.

    Attributes:
        get_distribution: Returns the fitted frailty distribution.
        dataset: The fitted rows.
        compute_cluster_totals: Returns each cluster's event count, and its cumulative hazard at a
            frailty of 1.
    """

    get_distribution: Callable[[], Frailty]
    dataset: SurvivalDataset
    compute_cluster_totals: Callable[[], tuple[np.ndarray, np.ndarray]]

    def tabulate_posterior_effects(self, level: float) -> pd.DataFrame:
        """Return each cluster's posterior frailty, with a credible interval at `level`."""
        return self._build_estimator().tabulate_posterior_effects(level)

    def tabulate_entrant_distribution(self) -> pd.DataFrame:
        """Return a table that summarises the frailty distribution, which no truncation changes."""
        return self._build_estimator().tabulate_entrant_distribution()

    def _build_estimator(self) -> FrailtyEstimator:
        from atrisk.frailties.sufficient_statistics import FrailtyStatistics  # imports JAX
        from atrisk.models.clustered.frailty_results import ClusterStatistics, FrailtyEstimator

        def iterate_statistics() -> Iterator[ClusterStatistics]:
            (cluster_codes,) = self.dataset.cluster_codes_by_level.values()
            first_row_indices = np.unique(cluster_codes, return_index=True)[1]
            event_counts, cumhaz = self.compute_cluster_totals()
            for cluster_indices in split_indices(np.arange(len(cumhaz)), _CLUSTERS_PER_BATCH):
                statistics = FrailtyStatistics(
                    event_counts[cluster_indices], cumhaz[cluster_indices]
                )
                yield ClusterStatistics(first_row_indices[cluster_indices], statistics, None)

        return FrailtyEstimator(self.get_distribution(), self.dataset, iterate_statistics)


def summarise_frailty(
    *,
    distribution: str,
    sigma: float,
    sigma_se: float,
    loglik_gain: float,
    compute_sigma_interval: Callable[[], np.ndarray],
    dataset: SurvivalDataset,
    compute_cluster_totals: Callable[[], tuple[np.ndarray, np.ndarray]],
) -> RandomEffectSummary:
    """Return the summary of the frailty of a Cox model fitted to `dataset`.

    Args:
        distribution: "gamma" or "lognormal".
        sigma: The square root of the estimate of theta.
        sigma_se: Its standard error.
        loglik_gain: The increase in log-likelihood over independence.
        compute_sigma_interval: Returns the confidence interval of `sigma`.
        dataset: The fitted rows.
        compute_cluster_totals: As in `PosteriorFrailties`.
    """
    get_frailty = LazyValue(partial(build_frailty_distribution, distribution, sigma**2))
    is_at_boundary = sigma < _BOUNDARY_SIGMA
    reported_sigma = 0.0 if is_at_boundary else sigma
    compute_tau = partial(_compute_kendall_tau, distribution)
    tau_derivative = (compute_tau(sigma + 1e-5) - compute_tau(sigma - 1e-5)) / 2e-5
    estimates = build_dependence_table(
        list(dataset.cluster_codes_by_level),
        theta=reported_sigma**2,
        theta_se=2 * reported_sigma * sigma_se,
        tau=compute_tau(reported_sigma),
        tau_se=tau_derivative * sigma_se * (not is_at_boundary),
        at_boundary=is_at_boundary,
    )

    def compute_intervals() -> dict[str, Any]:
        lower_sigma, upper_sigma = compute_sigma_interval()
        return {
            "theta_low": lower_sigma**2,
            "theta_high": upper_sigma**2,
            "tau_low": compute_tau(lower_sigma),
            "tau_high": compute_tau(upper_sigma),
        }

    return RandomEffectSummary(
        title=f"{distribution} frailty",
        estimates=estimates,
        compute_intervals=compute_intervals,
        independence_test=HypothesisTest.from_chi_squared(
            "Against independence", 2 * loglik_gain, 1, is_on_boundary=True
        ),
        is_null_on_boundary=True,
        theta_definition=THETA_DEFINITIONS[distribution],
        random_effect_estimator=PosteriorFrailties(get_frailty, dataset, compute_cluster_totals),
        get_frailty=get_frailty,
        structures=frozenset({distribution}),
        special_cases=frozenset({distribution}),
    )

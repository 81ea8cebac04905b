"""Cluster draws from a fitted copula, whose parameters can differ by cluster."""

import numpy as np
import pytest
from scipy import stats

from atrisk.models.clustered.copula_parameterization import CopulaParameterization
from atrisk.models.clustered.nested_copula import CopulaSampler

CLUSTER_COUNT = 8000


def sample_clusters(name, cluster_coordinates, uses_log_link, cluster_size):
    """Return draws of shape (rows per cluster, clusters), in which inner groups are pairs."""
    sampler = CopulaSampler(
        CopulaParameterization.from_options(name), uses_log_link, any(uses_log_link)
    )
    row_indices = np.arange(CLUSTER_COUNT * cluster_size)
    unit_indices = [row_indices // cluster_size, row_indices // 2][: len(uses_log_link)]
    coordinates = np.array(
        [np.resize(values, CLUSTER_COUNT)[unit_indices[0]] for values in cluster_coordinates], float
    )
    _, cumhaz = sampler.propose_draws(np.random.default_rng(0), coordinates, unit_indices)
    assert stats.kstest(cumhaz[::cluster_size], "expon").pvalue > 0.001
    return cumhaz.reshape(-1, cluster_size).T


def compute_tau(first_draws, second_draws):
    return stats.kendalltau(first_draws, second_draws).statistic


@pytest.mark.parametrize(
    ("name", "coordinates", "expected_tau"),
    [("clayton", [0.0], 0.0), ("bb1", [2.0, 1.0], 0.75), ("frank", [-5.0], -0.4567)],
)
def test_pairs_have_expected_tau(name, coordinates, expected_tau):
    draws = sample_clusters(name, coordinates, (False,), 2)
    assert compute_tau(*draws) == pytest.approx(expected_tau, abs=0.025)


def test_inner_tau_follows_dependence_terms():
    # Gumbel's tau is 1 - 1 / theta. The inner theta alternates between 2 and 5.
    draws = sample_clusters("gumbel", [0.25, np.log([0.75, 3.75])], (False, True), 4)
    taus = [compute_tau(*draws[1:3]), compute_tau(*draws[:2, ::2]), compute_tau(*draws[2:, 1::2])]
    np.testing.assert_allclose(taus, [0.2, 0.5, 0.8], atol=0.025)

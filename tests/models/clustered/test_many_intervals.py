"""Copula fits that integrate over frailties, against the same fits by inclusion-exclusion."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.copulas import Clayton
from atrisk.likelihood import copula_likelihood
from atrisk.likelihood.frailty_sampling import TreeTopology, sample_tree_cumhaz
from atrisk.models.clustered import copula

VISIT_TIMES = np.array([0, 0.3, 0.7, 1.2, 2.0, np.inf])


def simulate_visits(mouth_theta, jaw_theta, seed=0):
    """Return 32 mouths of two jaws of three teeth, with exponential times seen at visits."""
    rng = np.random.default_rng(seed)
    topology = TreeTopology([-1, 0, 0], [0, 1, 1], np.repeat([1, 2], 3))
    copulas = [Clayton(mouth_theta), Clayton(jaw_theta), Clayton(jaw_theta)]
    times = sample_tree_cumhaz(rng, topology, copulas, 32).T.ravel()
    visit_indices = np.searchsorted(VISIT_TIMES, times)
    row_indices = np.arange(len(times))
    is_exact = row_indices % 17 == 0
    data = pd.DataFrame(
        {
            "left": np.where(is_exact, times, VISIT_TIMES[visit_indices - 1]),
            "right": np.where(is_exact, times, VISIT_TIMES[visit_indices]),
            "mouth": row_indices // 6,
            "jaw": row_indices // 3,
            "arm": row_indices // 6 % 2,
        }
    )
    return data.assign(entry=np.minimum(data.left, 0.3) / 2).drop([1, 2, 40])


@pytest.mark.parametrize(
    ("simulation_arguments", "options"),
    [
        ((1.0, 1.0), {"copula": "clayton", "entry": "entry"}),
        pytest.param((0.0, 0.0), {"copula": "clayton"}, marks=pytest.mark.slow),
        pytest.param((0.0, 0.0), {"copula": "frank"}, marks=pytest.mark.slow),
        pytest.param((1.0, 1.0), {"copula": "inverse_gaussian"}, marks=pytest.mark.slow),
        pytest.param(
            (1.0, 1.0), {"copula": "clayton", "dependence": "~ arm"}, marks=pytest.mark.slow
        ),
        pytest.param(
            (0.0, 2.0, 4), {"copula": "clayton", "cluster": "mouth/jaw"}, marks=pytest.mark.slow
        ),
    ],
    ids=str,
)
def test_fit_matches_inclusion_exclusion(monkeypatch, simulation_arguments, options):
    data = simulate_visits(*simulation_arguments)
    options = {"dist": "exponential", "cluster": "mouth"} | options
    with monkeypatch.context() as patch:
        patch.delattr(copula_likelihood, "integrate_rows")
        actual = ar.fit("Interval(left, right) ~ arm", data, **options)
    monkeypatch.setattr(copula, "MAX_DIFFERENCED_INTERVALS", 6)
    expected = ar.fit("Interval(left, right) ~ arm", data, **options)
    assert actual.loglik == pytest.approx(expected.loglik, abs=1e-8)
    pd.testing.assert_frame_equal(actual.tidy(), expected.tidy(), rtol=1e-6, atol=1e-8)
    pd.testing.assert_frame_equal(actual.dependence, expected.dependence, rtol=1e-5, atol=1e-8)

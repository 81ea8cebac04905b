"""The low-rank approximation of the determinant in Laplace's approximation."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.models.cox.frailty import laplace_log_determinant

CLUSTER_COUNT = 400


def simulate_clusters_of_three():
    rng = np.random.default_rng(3)
    cluster_codes = np.arange(3 * CLUSTER_COUNT) // 3
    covariate = rng.normal(size=len(cluster_codes))
    start = rng.uniform(0, 0.3, len(cluster_codes))
    log_frailties = 0.8 * rng.normal(size=CLUSTER_COUNT)[cluster_codes]
    duration = rng.exponential(np.exp(-0.5 * covariate - log_frailties))
    stop = start + np.minimum(duration, 2)
    times = {"start": start, "stop": stop, "rounded_stop": np.ceil(8 * stop) / 8}
    return pd.DataFrame(times | {"event": duration < 2, "x": covariate, "id": cluster_codes})


@pytest.mark.parametrize(
    "formula",
    [
        "Surv(stop, event) ~ x + (1 | id)",
        "Surv(start, rounded_stop, event) ~ x + (1 | id)",
        "Surv(rounded_stop, event) ~ x + strata(id % 3) + (1 | id)",
    ],
)
def test_low_rank_fit_matches_full_determinant(formula, monkeypatch):
    data = simulate_clusters_of_three()
    options = {"dist": "cox", "frailty": "lognormal", "approximation": "laplace"}
    options["time_at_risk"] = "start" in formula
    actual = ar.fit(formula, data, **options)
    monkeypatch.setattr(laplace_log_determinant, "_INITIAL_NYSTROM_RANK", CLUSTER_COUNT)
    expected = ar.fit(formula, data, **options)
    assert actual.loglik == pytest.approx(expected.loglik, abs=1e-4)
    assert actual.theta == pytest.approx(expected.theta, rel=1e-4)
    assert actual.coef["x"] == pytest.approx(expected.coef["x"], rel=1e-5)
    pd.testing.assert_frame_equal(actual.tidy(), expected.tidy(), rtol=1e-4)

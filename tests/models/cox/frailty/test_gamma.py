"""The direct estimate of a Cox model's gamma frailty variance."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.models.cox.frailty.gamma import GammaObjective


@pytest.mark.parametrize(("theta", "cluster_size"), [(0.2, 30), (1.0, 3), (5.0, 4)])
def test_accelerated_em_agrees_with_the_profile_search(theta, cluster_size, monkeypatch):
    rng = np.random.default_rng(0)
    cluster = np.arange(600) // cluster_size
    x = rng.normal(size=600)
    frailty = rng.gamma(1 / theta, theta, 600)[cluster]
    time = np.ceil(30 * rng.exponential(size=600) / frailty / np.exp(x))
    rows = pd.DataFrame({"time": np.minimum(time, 60), "event": time < 60, "x": x, "id": cluster})

    def fit_model():
        formula = "Surv(time, event) ~ x + strata(x > 1) + (1 | id)"
        return ar.fit(formula, rows, dist="cox", frailty="gamma")

    with monkeypatch.context() as patch:
        patch.setattr("atrisk.models.cox.frailty.variance_profile.minimize_scalar", None)
        fit = fit_model()
    monkeypatch.setattr(GammaObjective, "estimate_variance", lambda *_: None)
    monkeypatch.setattr(GammaObjective, "differentiate_profile", lambda *_: None)
    expected = fit_model()
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-8)
    np.testing.assert_allclose(fit.estimates, expected.estimates, rtol=1e-5)
    np.testing.assert_allclose(fit.covariance, expected.covariance, rtol=2e-3)


def test_fit_and_summary_import_no_jax():
    script = (
        "import sys, atrisk as ar; eyes = ar.datasets.load('retinopathy');"
        "fit = ar.fit('Surv(time, event) ~ treated + (1 | id)', eyes, dist='cox', frailty='gamma');"
        "fit.summary(); assert 'jax' not in sys.modules; assert fit.frailty.theta == fit.theta"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

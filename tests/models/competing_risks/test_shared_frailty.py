"""Cause-specific hazards with a shared frailty for each cause."""

import numpy as np
import pytest

import atrisk as ar

FORMULA = "Surv(time, event) ~ 1 + (1 | id)"


def simulate_clusters():
    """Return 300 clusters of 5 with hazards Z1 and Z2, for independent unit exponential Z."""
    rng = np.random.default_rng(0)
    latent_times = rng.exponential(size=(2, 1500)) / rng.exponential(size=(2, 300)).repeat(5, 1)
    time = latent_times.min(0)
    return {
        "time": time.clip(max=3),
        "event": time < 3,
        "cause": latent_times.argmin(0),
        "id": np.arange(1500) // 5,
    }


def test_cumulative_incidence_averages_over_frailties():
    # Survival is 1 / (1 + t)**2, and the causes are symmetric, so each risk at 1 is 3/8.
    fit = ar.competing(
        FORMULA, simulate_clusters(), cause="cause", dist="exponential", scale="ph", frailty="gamma"
    )
    risks = fit.predict(times=1)
    assert ((risks["conf.low"] < 3 / 8) & (risks["conf.high"] > 3 / 8)).all()
    assert (risks["std.error"] < 0.025).all()
    assert [cause_fit.theta for cause_fit in fit.fits.values()] == pytest.approx([1, 1], abs=0.25)


def test_cox_frailty_has_coefficients_but_no_cumulative_incidence():
    data = simulate_clusters()
    fit = ar.competing(FORMULA, data, cause="cause", dist="cox", frailty="gamma")
    expected = ar.fit(
        FORMULA.replace("event", "event & (cause == 1)"), data, dist="cox", frailty="gamma"
    )
    assert fit.fits[1].theta == pytest.approx(expected.theta)
    with pytest.raises(ar.ModelError, match="has no cumulative incidence"):
        fit.predict(times=1)

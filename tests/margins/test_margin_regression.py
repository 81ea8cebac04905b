"""Custom, piecewise exponential and mixture cure margins in a regression."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

import atrisk as ar
from atrisk.margins import Margin, positive
from tests.support.reference import read_reference_dataset


class CustomGompertz(Margin):
    rate: float = positive()
    shape: float

    def log_survival(self, t):
        return -self.rate * jnp.expm1(self.shape * t) / self.shape


class CustomWeibull(Margin):
    shape: float = positive()
    scale: float = positive()

    def log_survival(self, t):
        return -((t / self.scale) ** self.shape)


@pytest.mark.parametrize("time_scale", [1e-4, 1, 2.6e6])
def test_custom_gompertz_matches_built_in_at_any_time_scale(time_scale):
    data = read_reference_dataset("channing").assign(year=lambda frame: 1970 + frame.index % 9)
    data[["entry", "time"]] *= time_scale
    expected, actual = (
        ar.fit("Surv(time, event) ~ sex + year", data, dist=dist, scale="ph", entry="entry")
        for dist in ("gompertz", CustomGompertz)
    )
    assert actual.n_params == 4
    assert actual.loglik == pytest.approx(expected.loglik, abs=1e-8)
    np.testing.assert_allclose([actual.coef, actual.se], [expected.coef, expected.se], rtol=1e-5)
    assert actual.estimates["shape"] == pytest.approx(expected.estimates["shape"], rel=1e-6)


def test_custom_weibull_predicts_built_in_median_on_aft_scale(lung):
    fits = [ar.fit("Surv(time, event) ~ age", lung, dist=x) for x in ("weibull", CustomWeibull)]
    np.testing.assert_allclose(*(fit.predict({"age": 60}, "median") for fit in fits), rtol=1e-6)


def test_piecewise_rates_equal_events_per_time_at_risk():
    # Up to 2: one event in 1 + 2 + 2 + 1 = 6 time units. After 2: two events in 1 + 3 + 2 = 6.
    data = {"entry": [0, 0, 0, 1], "time": [1, 3, 5, 4], "event": [1, 1, 0, 1]}
    fit = ar.fit("Surv(time, event) ~ 1", data, dist="piecewise", knots=[2], entry="entry")
    np.testing.assert_allclose(fit.baseline, [[math.log(1 / 6), 1], [math.log(2), 1.5**0.5]])


def test_mixture_cure_model_recovers_simulated_parameters():
    rng = np.random.default_rng(0)
    row_count = 12_000
    covariates = rng.normal(size=(2, row_count))
    censoring_time = rng.uniform(2, 8, row_count)
    event_time = rng.weibull(1.5, row_count) * np.exp(0.3 * covariates[0])
    is_cured = rng.logistic(size=row_count) < -0.5 + 0.8 * covariates[1]
    event_time[is_cured] = math.inf
    data = {
        "time": np.minimum(event_time, censoring_time),
        "event": event_time < censoring_time,
        "a": covariates[0],
        "b": covariates[1],
    }
    fit = ar.fit("Surv(time, event) ~ a", data, cure="~ b")
    estimation_errors = fit.estimates - [0, 0.3, 1.5, 1 / (1 + math.exp(0.5)), 0.8]
    assert (np.abs(estimation_errors) < 3 * np.sqrt(np.diag(fit.covariance))).all()

    newdata = {"a": 0, "b": 2}
    cure_probability = fit.predict(newdata, "cure")["estimate"].item()
    assert fit.predict(newdata, times=1e4)["estimate"].item() == pytest.approx(cure_probability)
    assert fit.predict(newdata, "median")["estimate"].item() == math.inf

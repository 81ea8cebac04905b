"""Excess hazard models: reference fits, hand derivations, labels and diagnostics."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

import atrisk as ar
from tests.support.reference import list_model_cases, read_case_data


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(3)
    x = rng.integers(0, 2, 600)
    rate = rng.uniform(0.02, 0.2, 600)
    entry = rng.uniform(0, 1, 600)
    time = entry + rng.exponential(1 / (rate + 0.2 * np.exp(0.5 * x)))
    event = time < 6
    columns = {"x": x, "rate": rate, "entry": entry, "time": np.minimum(time, 6), "event": event}
    return pd.DataFrame(columns)


def fit_excess_hazard(data, formula="Surv(time, event) ~ x", **options):
    options = {"scale": "ph", "entry": "entry", "background_hazard": "rate"} | options
    return ar.fit(formula, data, **options)


@pytest.mark.parametrize("case", list_model_cases("excess_hazard"))
def test_reference_fit(case):
    model, expected = case["model"], case["expected"]
    knots = np.exp(model["log_time_knots"][1:-1]).tolist() or 0
    fit = ar.fit(
        model["formula"],
        read_case_data(case),
        dist="spline",
        knots=knots,
        background_hazard=model["background_hazard"],
    )
    assert fit.loglik == pytest.approx(expected["log_likelihood"], abs=1e-6)
    for name, standard_error in expected["se"].items():
        expected_estimate = expected["coefficients"][name]
        assert fit.estimates[name] == pytest.approx(expected_estimate, abs=1e-4 * standard_error)
        assert fit.covariance.loc[name, name] ** 0.5 == pytest.approx(standard_error, rel=1e-4)
    for kind in ("survival", "hazard"):
        predictions = fit.predict(model["profiles"], kind, times=model["times"])
        np.testing.assert_allclose(predictions.estimate, np.ravel(expected[kind]), rtol=1e-4)
        assert set(predictions.estimand) == {"net"}


def test_intervals_with_entry_and_weights_match_direct_maximisation():
    data = pd.DataFrame(
        {
            "lower": [1, 2, 3, 0.5, 4],
            "upper": [1, 3.5, np.inf, 2, 4],
            "entry": [0, 1, 1, 0.5, 2],
            "rate": [0.1, 0.2, np.nan, 0.05, 0],
            "count": [2, 1, 3, 1, 1],
        }
    )

    def compute_loglik(excess):
        # The weighted time at risk before the lower bounds is 2 + 1 + 6 + 0 + 2.
        interval_rates = np.array([0.2, 0.05]) + excess
        interval_term = np.log(-np.expm1(-1.5 * interval_rates)).sum()
        return 2 * np.log(0.1 + excess) + np.log(excess) + interval_term - 11 * excess

    optimum = minimize_scalar(lambda x: -compute_loglik(x), bounds=(0.01, 2))
    fit = fit_excess_hazard(data, "Interval(lower, upper) ~ 1", dist="exponential", weights="count")
    assert fit.loglik == pytest.approx(-optimum.fun, abs=1e-8)
    assert np.exp(fit.estimates["Intercept"]) == pytest.approx(optimum.x, abs=1e-4)
    assert fit.residuals() @ data["count"] == pytest.approx(0, abs=1e-7)


def test_zero_background_hazard_is_the_ordinary_model(cohort):
    fit = fit_excess_hazard(cohort.assign(rate=0.0))
    ordinary_fit = fit_excess_hazard(cohort, background_hazard=None)
    np.testing.assert_allclose(fit.estimates, ordinary_fit.estimates, atol=1e-7)
    np.testing.assert_allclose(fit.residuals(), ordinary_fit.residuals(), atol=1e-6)
    with pytest.raises(ar.ModelError, match="different records"):
        ar.compare(fit_excess_hazard(cohort), ordinary_fit)


def test_diagnostics_allow_for_the_background_hazard(cohort):
    fit = fit_excess_hazard(cohort)
    np.testing.assert_allclose(fit.residuals(), fit.residuals("score")["Intercept"], atol=1e-8)
    for kind in ("cox-snell", "deviance", "quantile"):
        with pytest.raises(ar.ModelError, match="cumulative background hazard"):
            fit.residuals(kind)
    statuses = fit.check().table.set_index("check").status
    assert statuses["selection"] == "not run"
    assert statuses["curve"] == statuses["proportional hazards"] == "ok"
    assert not fit.list_plots()["fitted"].in_report


def test_saved_model_keeps_its_labels(cohort, tmp_path):
    fit = fit_excess_hazard(cohort)
    fit.save(tmp_path / "model.json")
    loaded_fit = ar.load(tmp_path / "model.json")
    assert str(loaded_fit) == str(fit)
    assert "excess hazard ratio" in str(fit)
    assert loaded_fit.standardise(cohort[["x"]], times=2).estimand.tolist() == ["net"]


def test_invalid_input_is_rejected(cohort):
    with pytest.raises(ar.DataError, match="missing, negative or infinite background hazard"):
        fit_excess_hazard(cohort.assign(rate=cohort.rate.mask(cohort.index < 9)))
    with pytest.raises(ar.ConvergenceError, match="per unit of the event time"):
        fit_excess_hazard(cohort.assign(rate=365 * cohort.rate), dist="exponential")
    with pytest.raises(ar.ModelError, match="does not support background_hazard="):
        fit_excess_hazard(cohort, dist="cox")
    with pytest.raises(ar.ModelError, match="Right truncation needs"):
        fit_excess_hazard(cohort, right_truncation="time")

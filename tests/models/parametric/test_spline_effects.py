"""Proportional odds splines, and splines with time-varying effects."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.reference import list_model_cases, read_case_data

FORMULA = "Surv(time, event) ~ treated + risk"


def load_eyes():
    """Return the retinopathy data, with entry times, weights and yearly intervals."""
    eyes = ar.datasets.load("retinopathy")
    lower = eyes.time // 12 * 12
    return eyes.assign(
        start=(eyes.time > 13) * (eyes.id % 4),
        weight=1 + eyes.id % 3 / 2,
        lower=lower,
        upper=np.where(eyes.event, lower + 12, np.inf),
    )


@pytest.mark.parametrize("case", list_model_cases("royston_parmar"))
def test_reference_cases(case):
    model, expected = case["model"], case["expected"]
    fit = ar.fit(
        model["formula"],
        read_case_data(case),
        dist="spline",
        scale={"hazard": "ph", "odds": "po"}[model["scale"]],
        knots=np.exp(model["log_time_knots"][1:-1]),
        time_varying={model["varying"]: "log(t)"} if "varying" in model else None,
    )
    assert fit.loglik == pytest.approx(expected["log_likelihood"], abs=1e-6)
    assert fit.estimates.to_dict() == pytest.approx(expected["coefficients"], abs=1e-5)
    standard_errors = pd.Series(np.sqrt(np.diag(fit.covariance)), fit.estimates.index)
    assert standard_errors.to_dict() == pytest.approx(expected["se"], rel=1e-4)
    for kind in ("survival", "hazard"):
        predictions = fit.predict(model["profiles"], kind, times=model["times"])
        np.testing.assert_allclose(predictions.estimate, np.ravel(expected[kind]), rtol=1e-5)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("Surv(start, time, event)", {"cluster": "id"}),
        ("Interval(lower, upper)", {"entry": "start", "weights": "weight"}),
    ],
)
def test_odds_spline_without_knots_is_log_logistic(response, options):
    formula = f"{response} ~ treated + risk"
    fit = ar.fit(formula, load_eyes(), dist="spline", scale="po", knots=0, **options)
    expected_fit = ar.fit(formula, load_eyes(), dist="loglogistic", **options)
    assert fit.loglik == pytest.approx(expected_fit.loglik, abs=1e-7)
    # The log odds are (log t - mu) / sigma.
    np.testing.assert_allclose(fit.coef, -expected_fit.coef / expected_fit.estimates["sigma"], 1e-5)
    assert "odds ratio" in str(fit.summary())


def test_only_the_log_logistic_is_nested_in_an_odds_spline():
    eyes = load_eyes()
    fit = ar.fit(FORMULA, eyes, dist="spline", scale="po")
    assert ar.lrtest(ar.fit(FORMULA, eyes, dist="loglogistic"), fit).df == 2
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(ar.fit(FORMULA, eyes), fit)


def test_spline_form_gives_each_group_its_own_spline():
    eyes = load_eyes()
    options = {"dist": "spline", "knots": 1}
    formula = "Interval(lower, upper) ~ treated"
    fit = ar.fit(formula, eyes, time_varying={"treated": "spline"}, **options)
    expected_fit = ar.fit("Interval(lower, upper) ~ strata(treated)", eyes, **options)
    assert list(fit.coef.index) == [
        f"treated[T.yes]{suffix}" for suffix in ("", ":log(t)", ":spline_1")
    ]
    assert fit.loglik == pytest.approx(expected_fit.loglik, abs=1e-7)
    assert ar.lrtest(ar.fit(formula, eyes, **options), fit).df == 2


def test_partitioned_data_give_the_same_fit():
    eyes = load_eyes()
    options = {"dist": "spline", "knots": 1, "time_varying": {"risk": "log(t)"}}
    fit = ar.fit(FORMULA, dd.from_pandas(eyes, npartitions=2), **options)
    np.testing.assert_allclose(fit.coef, ar.fit(FORMULA, eyes, **options).coef, atol=1e-6)


def test_rows_with_a_negative_hazard_are_refused():
    fit = ar.fit(FORMULA, load_eyes(), dist="spline", knots=1, time_varying={"risk": "log(t)"})
    extreme_risk = -10 * fit.estimates["gamma1"] / fit.coef["risk:log(t)"]
    with pytest.raises(ar.ModelError, match="negative hazard"):
        fit.predict({"treated": "no", "risk": extreme_risk}, times=12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dist": "weibull", "time_varying": {"risk": "log(t)"}}, 'requires dist="spline"'),
        ({"dist": "spline", "time_varying": {"risk": [12]}}, 'cut times use dist="cox"'),
        ({"dist": "spline", "time_varying": {"type": "log(t)"}}, "not a term of the formula"),
        ({"dist": "weibull", "scale": "po"}, "no proportional odds form"),
        ({"dist": "cox", "scale": "po"}, 'Use dist="spline"'),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.fit(FORMULA, load_eyes(), **options)


def test_hazard_ratio_does_not_need_the_proportional_terms():
    fit = ar.fit(FORMULA, load_eyes(), dist="spline", time_varying={"treated": "log(t)"})
    ratios = fit.contrast({"treated": "yes"}, {"treated": "no"}, [6, 40], kind="ratio")
    treated, control = (
        fit.predict({"treated": level, "risk": 11}, "hazard", times=[6, 40]).estimate
        for level in ("yes", "no")
    )
    np.testing.assert_allclose(ratios.estimate, treated / control)

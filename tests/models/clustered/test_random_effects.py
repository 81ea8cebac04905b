"""Behaviour that frailties and Gaussian effects share, with parametric and Cox baselines."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.frailties import Discrete
from tests.support.random_effect_data import simulate_random_effect_data
from tests.support.reference import read_reference_dataset

RANDOM_INTERCEPT_FORMULA = "Surv(time, event) ~ x + (1 | id)"


@pytest.mark.parametrize(
    "options",
    [
        {"frailty": "gamma"},
        {"dist": "cox", "frailty": "gamma"},
        *(
            pytest.param(options, marks=pytest.mark.slow)
            for options in [
                {},
                {"frailty": "stable"},
                {"frailty": "power_variance"},
                {"dist": "cox"},
            ]
        ),
    ],
)
def test_zero_variance_reduces_to_independent_fit(options):
    data = simulate_random_effect_data(8, intercept_sd=0.0).sort_values("time")
    data["id"] = np.arange(len(data)) % 60  # every cluster has early and late times
    fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, scale="ph", **options)
    independent_fit = ar.fit(
        "Surv(time, event) ~ x", data, scale="ph", dist=options.get("dist", "weibull")
    )
    dependence_row = fit.dependence.iloc[0]
    assert (
        dependence_row["theta"],
        dependence_row["theta_low"],
        dependence_row["at_boundary"],
    ) == (0, 0, True)
    assert dependence_row["theta_high"] > 0
    np.testing.assert_allclose(
        [fit.loglik, *fit.se], [independent_fit.loglik, *independent_fit.se], 1e-6
    )
    assert "At the boundary" in fit.summary()
    assert ar.lrtest(independent_fit, fit).p_value > 0.49


@pytest.mark.parametrize(
    "options",
    [
        {"frailty": "gamma"},
        pytest.param({"copula": "clayton"}, marks=pytest.mark.slow),
        {"frailty": "gamma", "dist": "cox"},
    ],
)
def test_simulated_clusters_are_dependent_and_left_truncated(options):
    formula = "Surv(time, event) ~ x"
    fit = ar.fit(
        formula,
        simulate_random_effect_data(7, intercept_sd=1.0),
        scale="ph",
        cluster="id",
        **options,
    )
    paired_rows = pd.DataFrame({"x": 0.0, "id": [1, 1], "entry": [0.0, 0.3]})
    times = fit.simulate(paired_rows, draws=4000, given="entry", seed=1).pivot(
        index="draw", columns="row"
    )
    # Clayton: P(T1 > t | T2 > s) = (S(t)^-theta + S(s)^-theta - 1)^(-1 / theta) / S(s)
    early_survival, late_survival = fit.predict({"x": 0}, times=[0.3, 1.0])["estimate"]
    expected = (early_survival**-fit.theta + late_survival**-fit.theta - 1) ** (
        -1 / fit.theta
    ) / early_survival
    assert expected > late_survival + 0.04
    assert (times["time"][0] > 1).mean() == pytest.approx(expected, abs=0.025)
    assert times["time"][1].min() > 0.3


def test_ambiguous_start_stop_rows_require_time_at_risk():
    formula = "Surv(start, stop, event) ~ treat + (1 | id)"
    cgd = read_reference_dataset("cgd")
    options = {"scale": "ph", "frailty": "gamma"}
    assert ar.fit(formula, cgd, **options).theta > 0.7
    truncated_fit = ar.fit("Surv(stop, event) ~ treat + (1 | id)", cgd, entry="start", **options)
    assert truncated_fit.theta == 0
    for data in (cgd.assign(start=cgd["start"].clip(lower=1)), cgd.assign(id=cgd["id"] // 2)):
        with pytest.raises(ar.DataError, match=r"(?s)begin late, or overlap.*entry=.*time_at_risk"):
            ar.fit(formula, data, **options)
        assert ar.fit(formula, data, time_at_risk=True, **options).theta > 0


def test_cox_predictions_are_marginal_and_have_no_confidence_interval(eyes):
    fit = ar.fit("Surv(time, event) ~ treated + (1 | id)", eyes, dist="cox", frailty="gamma")
    newdata = {"treated": "no"}
    conditional_cumhaz = fit.predict(newdata, "cumhaz", times=[12, 48], effect="conditional")[
        "estimate"
    ]
    marginal_prediction = fit.predict(newdata, "cumhaz", times=48, given=12).iloc[0]
    assert marginal_prediction["estimate"] == pytest.approx(
        np.diff(np.log1p(fit.theta * conditional_cumhaz))[0] / fit.theta
    )
    assert np.isnan(marginal_prediction["conf.low"])
    curve = ar.curve("Surv(time, event) ~ 1", eyes[eyes["treated"] == "no"])
    rmst = fit.predict(newdata, "rmst", times=48)["estimate"].item()
    assert rmst == pytest.approx(curve.predict("rmst", times=48)["estimate"].item(), rel=0.03)


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("(1 | id)", {"frailty": "gama"}, "Did you mean 'gamma'"),
        ("x", {"frailty": "gamma"}, r"for a frailty add \+ \(1 \| id\)"),
        ("(1 | id) + (1 | centre)", {}, "one random term"),
        ("(1 + x || id)", {}, "one bar"),
        ("(1 + x | id)", {"frailty": "gamma"}, "alone"),
        ("(1 + x | centre/id)", {}, "maximum is 3 effects"),
        ("(1 | id/centre)", {}, "outermost first"),
        ("(1 | id)", {"effects_on": "shap"}, "Did you mean 'shape'"),
        ("(1 | id)", {"copula": "frank"}, "not both"),
        ("(1 | id)", {"frailty": "discrete", "points": 1}, "from 2 to 20"),
        ("(1 | id)", {"frailty": Discrete([1], [0.5])}, "not a distribution"),
        ("(1 | id)", {"dist": "cox", "entry": "entry"}, 'entry=.*dist="spline"'),
        ("(1 | id)", {"frailty": "gamma", "weights": "time"}, "differ in weight"),
    ],
)
def test_rejects_invalid_random_effect_options(term, options, message):
    with pytest.raises(ar.AtriskError, match=message):
        ar.fit(f"Surv(time, event) ~ {term}", simulate_random_effect_data(0), **options)


def test_curve_rejects_random_term():
    with pytest.raises(ar.ModelError, match="no random effect"):
        ar.curve("Surv(time, event) ~ centre + (1 | id)", simulate_random_effect_data(0))

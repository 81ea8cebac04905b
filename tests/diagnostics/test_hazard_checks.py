"""The tests of goodness of fit, proportional hazards and quasi-independence."""

import json

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.assumption_violations import (
    INTERVAL_CENSORED_FORMULA,
    RIGHT_CENSORED_FORMULA,
    simulate_weibull_cohort,
)

SCORE_TEST_NAMES = ["curve", "proportional hazards", "quasi-independence"]
DOUBLE_TRUNCATION_OPTIONS = {"scale": "ph", "entry": "entry", "right_truncation": "limit"}


def get_p_values(fit):
    return fit.check().table.set_index("check")["p.value"].dropna()


@pytest.mark.parametrize("formula", [RIGHT_CENSORED_FORMULA, INTERVAL_CENSORED_FORMULA])
def test_correctly_specified_model_passes_every_check(formula):
    result = ar.fit(formula, simulate_weibull_cohort(1, 1000), scale="ph", entry="entry").check()
    assert result.table["status"].tolist() == ["ok"] * 6
    assert result.findings[0].startswith("The fit uses 1,000 rows: ")
    curves = result.details["curve"]
    assert curves["fitted"].between(curves["conf.low"], curves["conf.high"]).mean() > 0.9
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["flagged"] == []


def test_correctly_specified_cox_model_passes_every_check():
    result = ar.fit(
        RIGHT_CENSORED_FORMULA, simulate_weibull_cohort(1, 1000), dist="cox", entry="entry"
    ).check()
    assert result.table["status"].tolist() == ["ok"] * 5


@pytest.mark.parametrize(
    ("formula", "dist"),
    [
        (RIGHT_CENSORED_FORMULA, "weibull"),
        (INTERVAL_CENSORED_FORMULA, "weibull"),
        (RIGHT_CENSORED_FORMULA, "cox"),
    ],
)
@pytest.mark.parametrize(
    ("violation", "check_name", "hint"),
    [
        ("shape", "curve", 'Try dist="spline"'),
        ("crossing", "proportional hazards", "most clearly for x. Try strata()"),
        ("entry", "quasi-independence", "depends on the time of entry"),
    ],
)
def test_violation_is_flagged_only_by_matching_check(formula, dist, violation, check_name, hint):
    fit = ar.fit(
        formula, simulate_weibull_cohort(2, 1000, violation), dist=dist, scale="ph", entry="entry"
    )
    result = fit.check(alpha=0.002)
    expected = [] if (dist, check_name) == ("cox", "curve") else [check_name]
    assert [name for name in result.flagged if name in SCORE_TEST_NAMES] == expected
    assert any(hint in finding for finding in result.findings) == bool(expected)


@pytest.mark.slow
def test_fitted_and_nonparametric_curves_agree_in_large_truncated_sample():
    fit = ar.fit(
        RIGHT_CENSORED_FORMULA,
        simulate_weibull_cohort(0, 16_000, truncated=True),
        **DOUBLE_TRUNCATION_OPTIONS,
    )
    curves = fit.check().details["curve"]
    np.testing.assert_allclose(curves["fitted"], curves["nonparametric"], atol=0.015)


def test_fitted_curve_conditions_on_right_truncation():
    # Without terms it is the model's survival curve, conditional on an event by the last time.
    data = simulate_weibull_cohort(0, 1000, truncated=True)
    fit = ar.fit("Interval(lower, upper) ~ 1", data, **DOUBLE_TRUNCATION_OPTIONS)
    curves = fit.check().details["curve"]
    survival = fit.predict(times=curves["time"], given=curves["given"][0])["estimate"]
    final_survival = survival.iloc[-1]
    np.testing.assert_allclose(curves["fitted"], (survival - final_survival) / (1 - final_survival))


def test_fitted_curve_is_constant_while_risk_set_is_empty():
    data = {"entry": [0] * 4 + [8] * 2, "time": [1, 2, 3, 3, 9, 10], "event": [1, 1, 0, 0, 1, 0]}
    fit = ar.fit("Surv(time, event) ~ 1", data, dist="exponential", entry="entry")
    # The rate is 3 / 12. Of the four subintervals from 2 to 9, the middle two have no row at risk.
    cumhaz = np.array([1, 2, 2 + 1.75 * 2]) * 3 / 12
    np.testing.assert_allclose(fit.check().details["curve"]["fitted"], np.exp(-cumhaz))


@pytest.mark.slow
def test_flags_hazard_that_depends_on_right_truncation_time():
    rng = np.random.default_rng(0)
    right_truncation_times = rng.uniform(0.7, 2.5, 1200)
    time = (rng.exponential(size=1200) * np.exp(right_truncation_times - 1.6)) ** (1 / 1.5)
    data = pd.DataFrame({"time": time, "event": 1, "limit": right_truncation_times})[
        time < right_truncation_times
    ]
    result = ar.fit("Surv(time, event) ~ 1", data, scale="ph", right_truncation="limit").check()
    assert "depends on the time of truncation" in result.findings[-1]


@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_frequency_weights_match_repeated_and_rescaled_rows(dist):
    data = simulate_weibull_cohort(4).assign(weight=np.arange(400) % 3 + 1)
    options = {"dist": dist, "entry": "entry", "scale": "ph"}
    repeated_rows = data.loc[data.index.repeat(data.weight)]
    rescaled_rows = repeated_rows.eval("time = time * 1e7\nentry = entry * 1e7\nz = z + 1970")
    weighted_fit = ar.fit(RIGHT_CENSORED_FORMULA, data, weights="weight", **options)
    repeated_fit = ar.fit(RIGHT_CENSORED_FORMULA, rescaled_rows, **options)
    np.testing.assert_allclose(get_p_values(weighted_fit), get_p_values(repeated_fit), rtol=1e-5)
    residuals = weighted_fit.residuals().repeat(data.weight)
    np.testing.assert_allclose(residuals, repeated_fit.residuals(), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("random_term", "options"),
    [("", {"copula": "clayton", "cluster": "id"}), (" + (1 | id)", {"frailty": "gamma"})],
)
def test_checks_aggregate_by_cluster_under_copula_or_frailty(random_term, options):
    data = simulate_weibull_cohort(5, 600, "crossing", frailty=1.0)
    fit = ar.fit(RIGHT_CENSORED_FORMULA + random_term, data, scale="ph", **options)
    result = fit.check()
    assert "proportional hazards" in result.flagged
    assert result.details["influence"].index.name == "id"
    assert len(fit.residuals("dfbeta")) == 300


def test_tied_times_do_not_inflate_proportional_hazards_rejections():
    # No smooth hazard fits yearly times, but x has no effect at any time.
    def simulate_p_value(seed):
        rng = np.random.default_rng(seed)
        event_time = np.ceil(3 * rng.weibull(1.3, 300))
        censoring_time = np.ceil(rng.uniform(0, 7.5, 300))
        data = {
            "time": np.minimum(event_time, censoring_time),
            "event": event_time <= censoring_time,
            "x": rng.integers(2, size=300),
        }
        return get_p_values(ar.fit("Surv(time, event) ~ x", data))["proportional hazards"]

    assert sum(simulate_p_value(seed) < 0.05 for seed in range(10)) <= 2


def test_factor_levels_with_brackets_are_tested_as_one_term():
    data = simulate_weibull_cohort(0)
    data["band"] = pd.cut(data.z, [-9, -0.5, 0.5, 9])
    data["grade"] = np.array(["[a] low", "[b] mid", "[c] high"])[data.id % 3]
    fit = ar.fit("Surv(time, event) ~ band * x + grade", data, dist="cox")
    table = fit.check().details["proportional hazards"].set_index("term")
    assert table["df"].to_dict() == {"band": 2, "x": 1, "grade": 2, "band:x": 2, "GLOBAL": 7}

"""The residuals of `Fit.residuals`, and their agreement with R."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import atrisk as ar
from tests.support.assumption_violations import INTERVAL_CENSORED_FORMULA, simulate_weibull_cohort
from tests.support.reference import R_SURVIVAL_RESULTS, read_reference_dataset

# The formula, data set and tie correction of each stored R result.
COX_CASES = {
    "checks_factor": ("Surv(time, event) ~ karno + celltype", "veteran", "efron"),
    "checks_strata": ("Surv(time, event) ~ age + ecog + strata(sex)", "lung", "efron"),
    "checks_breslow": ("Surv(time, event) ~ age + sex", "lung", "breslow"),
    "checks_rows": ("Surv(start, stop, event) ~ age + surgery + transplant", "heart", "efron"),
}


@pytest.mark.parametrize("case_name", COX_CASES)
def test_cox_residuals_and_proportional_hazards_test_match_r(case_name):
    formula, dataset_name, ties = COX_CASES[case_name]
    fit = ar.fit(formula, read_reference_dataset(dataset_name), dist="cox", ties=ties)
    expected = R_SURVIVAL_RESULTS[case_name]
    table = fit.check().details["proportional hazards"]
    np.testing.assert_allclose(table[["statistic", "df"]], expected["zph"], rtol=1e-6)
    for kind in ("martingale", "deviance", "score", "dfbeta", "dfbetas", "schoenfeld", "scaled"):
        residuals = fit.residuals(kind.replace("scaled", "scaled-schoenfeld"))[:12]
        np.testing.assert_allclose(residuals, expected[kind], rtol=1e-5, atol=1e-8, err_msg=kind)


def test_weibull_dfbeta_matches_r(lung):
    dfbeta = ar.fit("Surv(time, event) ~ age + sex", lung).residuals("dfbeta")
    expected = R_SURVIVAL_RESULTS["weibull_dfbeta"]
    np.testing.assert_allclose(dfbeta.iloc[:12, :3], expected, rtol=1e-4)


def test_exponential_residuals_match_closed_form():
    # Entry is at 1, and r is the rate. An event at 3 has cumulative hazard 2r. The interval (2, 4]
    # has mean cumulative hazard r + 1 - 2r / (exp(2r) - 1), and its likelihood has the maximum
    # 2 / 3^1.5, at the rate log(3) / 2.
    labels = list("abc")
    data = pd.DataFrame({"lower": [3, 2, 5], "upper": [3, 4, np.inf], "entry": 1}, labels)
    fit = ar.fit("Interval(lower, upper) ~ 1", data, dist="exponential", entry="entry")
    rate = np.exp(-fit.estimates["Intercept"])
    cumhaz = pd.Series([2 * rate, rate + 1 - 2 * rate / np.expm1(2 * rate), 4 * rate], labels)
    np.testing.assert_allclose(fit.residuals("cox-snell"), cumhaz)
    pd.testing.assert_series_equal(fit.residuals(), [1, 1, 0] - cumhaz, check_names=False)
    half_deviance = np.log(2 / 3**1.5) - np.log(np.exp(-rate) - np.exp(-3 * rate))
    assert fit.residuals("deviance")["b"] == pytest.approx((2 * half_deviance) ** 0.5)
    assert fit.residuals("quantile")["a"] == pytest.approx(stats.norm.isf(np.exp(-2 * rate)))


def test_residuals_are_valid_under_interval_censoring_and_double_truncation():
    data = simulate_weibull_cohort(0, 1000, truncated=True)
    fit = ar.fit(
        INTERVAL_CENSORED_FORMULA, data, scale="ph", entry="entry", right_truncation="limit"
    )
    np.testing.assert_allclose(fit.residuals(), fit.residuals("score")["Intercept"], atol=1e-8)
    assert stats.kstest(fit.residuals("quantile"), "norm").pvalue > 0.2
    assert fit.residuals("cox-snell").mean() == pytest.approx(1, abs=0.06)

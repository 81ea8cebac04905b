"""Rubin's rules, against hand derivations."""

import numpy as np
import pytest
from scipy import stats

import atrisk as ar
from atrisk.inference.multiple_imputation import compute_pooled_wald_test, pool_scalars

EYES = ar.datasets.load("retinopathy")


def fit_imputations(terms):
    noise = np.random.default_rng(0).normal(size=(4, len(EYES)))
    formula = f"Surv(time, event) ~ {terms}"
    return [ar.fit(formula, EYES.assign(risk=EYES.risk + row), dist="cox") for row in noise]


@pytest.fixture(scope="module")
def pooled_fit():
    return ar.pool(fit_imputations("treated + risk"))


def test_scalars_match_hand_derivation():
    # W = 4 and B = 1, so T = 4 + 4/3 = 16/3 and lambda = 1/4. The large-sample df are
    # 2 / lambda^2 = 32, and the observed-data df are (18/20) * 17 * (3/4) = 11.475.
    row = pool_scalars(np.array([[1.0], [2], [3]]), np.full((3, 1), 2.0), 17, 0.95).iloc[0]
    df = 1 / (1 / 32 + 1 / 11.475)
    assert row[["estimate", "std.error", "df"]].tolist() == pytest.approx([2, (16 / 3) ** 0.5, df])
    assert row["conf.high"] == pytest.approx(2 + stats.t.ppf(0.975, df) * (16 / 3) ** 0.5)


def test_wald_test_matches_hand_derivation():
    # The mean is (2, 1) and B = diag(1, 0), so r = (4/3) * (1/2) and D1 = 5 / (2 * (1 + r)) = 1.5.
    # With t = 4, the large-sample df are t * (3/2) * (1 + 1/r)^2 / 2 = 18.75.
    estimates = np.array([[1.0, 1], [2, 1], [3, 1]])
    statistic, residual_df, _ = compute_pooled_wald_test(estimates, np.eye(2), 1e12)
    assert [statistic, residual_df] == pytest.approx([1.5, 18.75])


def test_tests_and_contrasts_agree_with_coefficients(pooled_fit):
    table = pooled_fit.tidy()
    assert pooled_fit.complete_data_df == EYES.event.sum() - 2
    np.testing.assert_allclose(pooled_fit.coef, np.mean([fit.coef for fit in pooled_fit.fits], 0))
    np.testing.assert_allclose(np.diag(pooled_fit.vcov), pooled_fit.se**2)
    np.testing.assert_allclose(pooled_fit.anova()["p.value"], table["p.value"])
    contrast = pooled_fit.contrast({"risk": 9}, {"risk": 8}, times=24).iloc[0]
    assert np.log(contrast["conf.low"]) == pytest.approx(table["conf.low"][1])


def test_survival_is_pooled_on_log_log_scale(pooled_fit):
    row = {"treated": "yes", "risk": 11}
    cumhaz = [fit.predict(row, "cumhaz", times=24).estimate.item() for fit in pooled_fit.fits]
    survival = pooled_fit.predict(row, times=[0, 24])
    assert survival.estimate.tolist() == pytest.approx([1, np.exp(-stats.gmean(cumhaz))])
    risk = pooled_fit.predict(row, "risk", times=[0, 24])
    np.testing.assert_allclose(survival["conf.low"], 1 - risk["conf.high"])


def test_splines_need_common_knots():
    with pytest.raises(ar.ModelError, match="knots or centres of 'ns"):
        ar.pool(fit_imputations("ns(risk, 2)"))
    pooled_fit = ar.pool(fit_imputations("ns(risk, knots=9, Boundary.knots=c(5, 13))"))
    assert pooled_fit.anova().df.item() == 2
    assert pooled_fit.table().frame.row_type.tolist() == ["heading", "level", "reference", "level"]


def test_different_models_raise(pooled_fit):
    with pytest.raises(ar.ModelError, match="differ in their formula"):
        ar.pool([pooled_fit.fits[0], ar.fit("Surv(time, event) ~ risk", EYES, dist="cox")])
    with pytest.raises(ar.ModelError, match="two or more"):
        ar.pool(pooled_fit.fits[:1])


def test_mean_life_is_pooled_on_the_log_scale():
    fits = [ar.fit("Surv(time, event) ~ risk", EYES.assign(risk=EYES.risk + i)) for i in range(2)]
    means = [fit.predict({"risk": 9}, "mean").estimate.item() for fit in fits]
    pooled_mean = ar.pool(fits).predict({"risk": 9}, "mean").estimate.item()
    assert pooled_mean == pytest.approx(stats.gmean(means))

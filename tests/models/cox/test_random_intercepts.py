"""The Cox model with crossed or nested random intercepts."""

import functools

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.models.cox.mixed import information, intercepts
from atrisk.models.cox.partial_likelihood import PartialLikelihood
from tests.support.reference import list_model_cases, read_case_data
from validation.cox_random_intercepts_coverage import SimulationDesign, simulate_rows

CROSSED_DESIGN = SimulationDesign(False, (8, 25), (0.4, 0.5), row_count=250)
NESTED_DESIGN = SimulationDesign(True, (10, 100), (0.4, 0.8), row_count=300)
CROSSED_ROWS = simulate_rows(0, CROSSED_DESIGN)


def fit_cox(terms, rows=CROSSED_ROWS, **options):
    return ar.fit(f"Surv(time, event) ~ {terms}", rows, dist="cox", **options)


@functools.cache
def get_crossed_fit(approximation=None):
    return fit_cox("x + (1 | a) + (1 | b)", approximation=approximation)


@pytest.mark.parametrize("case", list_model_cases("cox_crossed_random_intercepts"))
def test_laplace_approximation_matches_coxme(case):
    expected, tolerance = case["expected"], case["tolerance"]
    fit = ar.fit(
        case["model"]["formula"], read_case_data(case), dist="cox", approximation="laplace"
    )
    assert fit.loglik == pytest.approx(
        expected["integrated_log_likelihood"], abs=tolerance["log_likelihood_absolute"]
    )
    assert fit.se.to_dict() == pytest.approx(expected["se"], rel=tolerance["se_relative"])
    errors = (fit.coef - pd.Series(expected["coefficients"])) / fit.se
    np.testing.assert_allclose(errors, 0, atol=tolerance["estimate_in_se"])
    assert fit.theta.to_dict() == pytest.approx(
        expected["variances"], rel=tolerance["variance_relative"]
    )


def test_effects_and_likelihood_match_dense_algebra_with_strata_and_start_stop_rows():
    rows = CROSSED_ROWS.assign(time=CROSSED_ROWS.time // 20 + 1, arm=np.arange(250) % 2)
    rows["start"] = rows.time // 3
    fit = ar.fit(
        "Surv(start, time, event) ~ x + strata(arm) + (1 | a) + (1 | b)",
        rows,
        dist="cox",
        approximation="laplace",
        time_at_risk=True,
    )
    effects = fit.effects()
    labels = effects.index.to_frame(index=False)
    indicators = sum(labels[name].to_numpy()[:, None] == rows[name].to_numpy() for name in "ab")
    likelihood = PartialLikelihood(fit.get_dataset(), np.vstack([rows.x, indicators]), "Efron")
    modes = effects.estimate.to_numpy()
    loglik, gradient, hessian = likelihood(np.append(fit.coef, modes))
    variances = fit.theta.to_numpy().repeat(CROSSED_DESIGN.level_counts)
    np.testing.assert_allclose(gradient, np.append(0, modes / variances), atol=1e-6)
    precision = np.diag(1 / variances) - hessian[1:, 1:]
    np.testing.assert_allclose(effects["std.error"] ** 2, np.linalg.inv(precision).diagonal())
    log_determinant = np.linalg.slogdet(variances * precision)[1]
    assert fit.loglik == pytest.approx(loglik - (modes**2 @ (1 / variances) + log_determinant) / 2)


def test_merged_risk_sets_change_little(monkeypatch):
    expected = get_crossed_fit("laplace")
    monkeypatch.setattr(information, "_MAX_EXACT_OPERATIONS", 0)
    fit = fit_cox("x + (1 | a) + (1 | b)", approximation="laplace")
    assert 0 < abs(fit.loglik - expected.loglik) < 0.02
    np.testing.assert_allclose(fit.theta, expected.theta, rtol=2e-3)


def test_nested_levels_equal_crossed_levels_with_unique_labels():
    rows = simulate_rows(1, NESTED_DESIGN)
    nested_fit = fit_cox("x + (1 | a/b)", rows.assign(b=rows.b % 10))
    crossed_fit = fit_cox("x + (1 | b) + (1 | a)", rows)
    assert nested_fit.loglik == pytest.approx(crossed_fit.loglik)
    assert nested_fit.theta.to_dict() == pytest.approx(crossed_fit.theta.to_dict())
    assert nested_fit.effects().index[-1] == (9, 9)


@pytest.mark.parametrize("approximation", [None, "laplace"])
def test_factor_without_variation_gives_the_shared_frailty_fit(approximation):
    rows = pd.concat([CROSSED_ROWS.assign(copy=index) for index in range(2)])
    fit = fit_cox("x + (1 | copy) + (1 | b)", rows, approximation=approximation)
    expected = fit_cox("x + (1 | b)", rows, approximation=approximation)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-6)
    np.testing.assert_allclose(fit.tidy().iloc[:, 1:], expected.tidy().iloc[:, 1:], rtol=1e-3)
    columns = ["theta", "theta_se", "theta_low", "theta_high"]
    np.testing.assert_allclose(
        fit.dependence.loc["b", columns].astype(float),
        expected.dependence.loc["b", columns].astype(float),
        rtol=2e-3,
    )
    assert fit.dependence.loc["copy", ["theta", "theta_low", "at_boundary"]].tolist() == [
        0,
        0,
        True,
    ]
    pd.testing.assert_frame_equal(
        fit.predict({"x": 1}, times=200), expected.predict({"x": 1}, times=200), rtol=1e-4
    )


def test_each_factor_can_be_tested():
    fit = get_crossed_fit()
    for name in "ab":
        test = ar.lrtest(fit_cox(f"x + (1 | {name})"), fit)
        assert test.df == 1
        assert test.p_value < 0.01
    assert "Rows that share a or b" in " ".join(fit.build_report().model)


def test_simulation_shares_intercepts_and_agrees_with_marginal_prediction():
    fit = get_crossed_fit()
    rows = pd.DataFrame({"x": 0, "a": [0, 0, 1, 2], "b": [0, 1, 0, 2]})
    times = fit.simulate(rows, draws=20_000, seed=0).pivot(index="draw", columns="row").time
    correlations = times.corr("spearman")[0]
    assert (correlations[[1, 2]] > 0.05).all()
    assert abs(correlations[3]) < 0.03
    survival = fit.predict({"x": 0}, times=300).estimate[0]
    np.testing.assert_allclose((times > 300).mean(), survival, atol=0.015)
    with pytest.raises(ar.ModelError, match="Leave out given="):
        fit.simulate(rows, given=10)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("(1 | a) + (1 | b)", {"dist": "weibull"}, "does not support several random terms"),
        ("(1 | a) + (1 + x | b)", {}, "does not support random slopes"),
        ("(1 | a) + (1 | b)", {"frailty": "gamma"}, "Leave out frailty="),
        ("(1 | a) + (1 | a/b)", {}, "only one random term"),
        ("(1 | a) + (1 | renamed)", {}, "only the sum of their variances"),
        ("(1 | a) + (1 | constant)", {}, "more than one 'constant'"),
    ],
)
def test_invalid_random_terms_are_rejected(terms, options, message):
    rows = CROSSED_ROWS.assign(renamed=-CROSSED_ROWS.a, constant=1)
    with pytest.raises((ar.ModelError, ar.DataError), match=message):
        ar.fit(f"Surv(time, event) ~ {terms}", rows, **{"dist": "cox"} | options)


def test_limit_on_crossed_levels_does_not_count_nested_ones(monkeypatch):
    monkeypatch.setattr(intercepts, "MAX_CROSSED_LEVELS", 5)
    with pytest.raises(ar.DataError, match="8 levels are crossed"):
        fit_cox("(1 | a) + (1 | b)")
    assert fit_cox("(1 | a/b)", simulate_rows(1, NESTED_DESIGN)).theta["b"] > 0

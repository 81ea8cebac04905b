"""A shared frailty in a parametric regression."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import atrisk as ar
from atrisk.frailties import Gamma
from atrisk.models.clustered.frailty_likelihood import build_frailty_batches
from atrisk.models.clustered.frailty_parameterization import FrailtyParameterization
from tests.support.grid_likelihood import (
    QUADRATURE_GRID,
    assert_is_maximum,
    compute_row_logliks,
    integrate_clusters,
)
from tests.support.random_effect_data import simulate_random_effect_data

RANDOM_INTERCEPT_FORMULA = "Surv(time, event) ~ x + (1 | id)"


@pytest.mark.parametrize("record_type", ["exact", pytest.param("interval", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_large_lognormal_variance_with_left_truncation_matches_grid_integral(record_type):
    data = simulate_random_effect_data(1, 150, 2, intercept_sd=2.0, max_entry_time=0.15)
    response = "Interval(lower, upper)" if record_type == "interval" else "Surv(time, event)"
    fit = ar.fit(f"{response} ~ x + (1 | id)", data, scale="ph", frailty="lognormal", entry="entry")

    def compute_cluster_logliks(intercept, beta, shape, theta):
        eta = intercept + beta * data["x"].to_numpy() + theta**0.5 * QUADRATURE_GRID[:, None]
        observed_logliks = compute_row_logliks(data, eta, shape, record_type)
        entry_logliks = compute_row_logliks(data, eta, shape, "entry")
        return integrate_clusters(data, observed_logliks) - integrate_clusters(data, entry_logliks)

    assert fit.theta > 2
    assert_is_maximum(fit, lambda *parameters: compute_cluster_logliks(*parameters).sum())
    contributions = fit.contributions().sort_index()["loglik"]
    np.testing.assert_allclose(contributions, compute_cluster_logliks(*fit.estimates), atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dist", "frailty"),
    [
        ("exponential", "stable"),
        ("lognormal", "inverse_gaussian"),
        ("loglogistic", "power_variance"),
        ("gompertz", "discrete"),
        ("gengamma", "gamma"),
        ("piecewise", "lognormal"),
        ("spline", "gamma"),
    ],
)
def test_censored_and_truncated_loglik_matches_compiled_model(dist, frailty):
    data = simulate_random_effect_data(6, 150, 2, intercept_sd=1.2, max_entry_time=0.1)
    data = data.assign(limit=np.inf, weight=1 + data["id"] % 2)
    is_exact = (data["event"] == 1) & (data.index % 3 == 0)
    data.loc[is_exact, "lower"] = data.loc[is_exact, "upper"] = data["time"]
    data.loc[(data["upper"] < 2) & (data["id"] % 9 == 0), "limit"] = 6.0
    options = {"entry": "entry", "right_truncation": "limit", "weights": "weight"}
    fit = ar.fit(
        "Interval(lower, upper) ~ 1 + (1 | id)", data, dist=dist, frailty=frailty, **options
    )
    predictors = fit.predictor.coefficients[: len(fit.predictor.links)]
    margin = fit.predictor.family.build_margin(list(predictors))

    def build_model(_, obs):
        return fit.frailty(ar.marginal(margin, lower=obs[0, i], upper=obs[1, i]) for i in range(8))

    def stack_interval_bounds(*columns):
        padded_data = data.assign(lower=data[["lower", "entry"]].max(axis=1)).fillna(np.inf)
        padded_data = padded_data.set_index(["id", data.groupby("id").cumcount()])
        lower, upper = (
            padded_data[column].unstack().reindex(columns=range(8)) for column in columns
        )
        return np.stack([lower.fillna(0), upper.fillna(np.inf)], 1)

    compiled_model = ar.compile_model(build_model, template=0.0)
    log_numerators = compiled_model.eval(stack_interval_bounds("lower", "upper"), 0.0)
    log_denominators = compiled_model.eval(stack_interval_bounds("entry", "limit"), 0.0)
    weights = data.groupby("id")["weight"].first().to_numpy()
    assert weights @ (log_numerators - log_denominators) == pytest.approx(fit.loglik, abs=1e-5)


def test_gamma_posteriors_and_predictions_match_closed_forms():
    data = simulate_random_effect_data(7, max_entry_time=0.2)
    fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, scale="ph", frailty="gamma", entry="entry")
    intercept, beta, shape, theta = fit.estimates
    rate = np.exp(intercept + beta * data["x"])
    exit_cumhaz = (rate * data["time"] ** shape).groupby(data["id"]).sum()
    entry_cumhaz = (rate * data["entry"] ** shape).groupby(data["id"]).sum()
    event_counts = data["event"].groupby(data["id"]).sum()
    posterior = stats.gamma(1 / theta + event_counts, scale=1 / (1 / theta + exit_cumhaz))
    expected = [posterior.mean(), posterior.std(), *posterior.interval(0.9)]
    np.testing.assert_allclose(fit.effects(0.9).sort_index().T, expected, 1e-3)
    entrant_mean = (1 / (1 + theta * entry_cumhaz)).mean()
    assert fit.entrants()["mean"].tolist() == pytest.approx([1, entrant_mean])

    def compute_cumhaz(parameters):
        intercept, beta, shape, theta = parameters
        conditional_cumhaz = np.exp(intercept + beta) * np.array([1, 2]) ** shape
        return np.diff(np.log1p(theta * conditional_cumhaz)).item() / theta

    estimates = fit.estimates.to_numpy()
    central_differences = [
        compute_cumhaz(estimates + step) - compute_cumhaz(estimates - step)
        for step in 1e-6 * np.eye(4)
    ]
    gradient = np.array(central_differences) / 2e-6
    marginal_prediction = fit.predict({"x": 1}, "cumhaz", times=2, given=1).iloc[0]
    assert marginal_prediction["effect"] == "marginal"
    assert marginal_prediction["estimate"] == pytest.approx(compute_cumhaz(estimates))
    assert marginal_prediction["std.error"] == pytest.approx(
        (gradient @ fit.covariance @ gradient) ** 0.5
    )
    conditional_prediction = fit.predict({"x": 0}, "median", effect="conditional").iloc[0]
    assert conditional_prediction["effect"] == "conditional"
    assert conditional_prediction["estimate"] == pytest.approx(
        (np.log(2) * np.exp(-intercept)) ** (1 / shape)
    )


def test_profile_bounds_lower_loglik_by_half_the_chi_squared_quantile():
    data = simulate_random_effect_data(7)
    fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, scale="ph", frailty="gamma")
    for theta in fit.dependence[["theta_low", "theta_high"]].iloc[0]:
        fixed_fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, scale="ph", frailty=Gamma(theta))
        assert fit.loglik - fixed_fit.loglik == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=1e-5)
    assert fixed_fit.n_params == fit.n_params - 1
    assert "which has no standard" in fixed_fit.summary()


def test_variance_test_halves_chi_squared_p_value():
    data = simulate_random_effect_data(9, intercept_sd=0.4)
    fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, scale="ph", frailty="gamma")
    likelihood_ratio_test = ar.lrtest(fit, ar.fit("Surv(time, event) ~ x", data, scale="ph"))
    assert likelihood_ratio_test.p_value == pytest.approx(
        stats.chi2.sf(likelihood_ratio_test.statistic, 1) / 2
    )
    assert fit.to_dict()["independence"]["p_value"] == pytest.approx(likelihood_ratio_test.p_value)


def test_discrete_frailty_recovers_support_points():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(4000) // 5, "x": rng.normal(size=4000), "event": 1})
    frailty = rng.choice([0.4, 2.4], 800, p=[0.7, 0.3])[data["id"]]
    data["time"] = rng.exponential(size=4000) / frailty / np.exp(data["x"] / 2)
    fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, scale="ph", frailty="discrete")
    np.testing.assert_allclose(
        [fit.frailty.points, fit.frailty.probs], [[0.4, 2.4], [0.7, 0.3]], 0.1
    )
    fixed_support_fit = ar.fit(
        RANDOM_INTERCEPT_FORMULA, data, scale="ph", frailty="discrete", points=fit.frailty.points
    )
    assert (fixed_support_fit.loglik, fixed_support_fit.n_params) == (
        pytest.approx(fit.loglik),
        fit.n_params - 1,
    )
    assert "prob2[id]" in fit.summary()
    with pytest.raises(ar.ModelError, match="no chi-squared"):
        ar.lrtest(fit, ar.fit("Surv(time, event) ~ x", data, scale="ph"))


@pytest.mark.parametrize("frailty", ["gamma", pytest.param("stable", marks=pytest.mark.slow)])
def test_large_cluster_does_not_pad_small_frailty_clusters(frailty):
    small_clusters = simulate_random_effect_data(10, 3000, 2)
    data = pd.concat(
        [
            small_clusters,
            simulate_random_effect_data(11, 1, 20_000 if frailty == "gamma" else 400).assign(id=-1),
        ]
    )
    fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, scale="ph", frailty=frailty)
    parameterization = FrailtyParameterization.from_options(frailty, None)
    batches = build_frailty_batches(
        parameterization, fit.dependence_summary.random_effect_estimator.dataset
    )
    assert sum(batch.indices.rows.size for batch in batches) < 2.5 * len(data)
    assert fit.coef["x"] == pytest.approx(0.5, abs=0.06)
    reversed_fit = ar.fit(
        RANDOM_INTERCEPT_FORMULA, data.iloc[::-1], scale="ph", frailty=fit.frailty
    )
    assert reversed_fit.loglik == pytest.approx(fit.loglik, abs=1e-6)


def test_weight_of_two_equals_duplicated_cluster():
    data = simulate_random_effect_data(7).assign(weight=lambda rows: 1 + (rows["id"] < 20))
    duplicated_data = pd.concat(
        [data, data[data["weight"] == 2].assign(id=lambda rows: rows["id"] + 100)]
    )
    weighted_fit = ar.fit(
        RANDOM_INTERCEPT_FORMULA, data, scale="ph", frailty="gamma", weights="weight"
    )
    duplicated_fit = ar.fit(RANDOM_INTERCEPT_FORMULA, duplicated_data, scale="ph", frailty="gamma")
    np.testing.assert_allclose(weighted_fit.covariance, duplicated_fit.covariance, 1e-6)
    robust_fit = ar.fit(
        RANDOM_INTERCEPT_FORMULA, duplicated_data, scale="ph", frailty="gamma", robust=True
    )
    assert robust_fit.se["x"] == pytest.approx(duplicated_fit.se["x"], rel=0.25)


def test_model_comparison_requires_same_fixed_frailty_and_truncation():
    data = simulate_random_effect_data(7, max_entry_time=0.2)
    options = {"scale": "ph", "entry": "entry"}
    full_fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, frailty=Gamma(0.5), **options)
    null_formula = RANDOM_INTERCEPT_FORMULA.replace("x + ", "")
    assert ar.lrtest(ar.fit(null_formula, data, frailty=Gamma(0.5), **options), full_fit).df == 1
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(ar.fit(null_formula, data, frailty=Gamma(3.0), **options), full_fit)
    start_stop_formula = RANDOM_INTERCEPT_FORMULA.replace("time,", "entry, time,")
    with pytest.raises(ar.ModelError, match="selects clusters"):
        ar.compare(
            full_fit,
            ar.fit(start_stop_formula, data, scale="ph", frailty="gamma", time_at_risk=True),
        )


@pytest.mark.slow
def test_interval_covariance_is_independent_of_node_batching():
    # Six copies fill a batch, whose quadrature nodes are then evaluated in a loop.
    data = simulate_random_effect_data(12)
    formula = "Interval(lower, upper) ~ x + (1 | id)"
    replicated_data = pd.concat([data.assign(id=data["id"] + 100 * k) for k in range(6)])
    original_fit, replicated_fit = (
        ar.fit(formula, rows, frailty="gamma") for rows in (data, replicated_data)
    )
    np.testing.assert_allclose(6 * replicated_fit.covariance, original_fit.covariance, 1e-5)


def test_robust_inference_is_invariant_to_weight_scale():
    data = simulate_random_effect_data(0)
    options = {"frailty": "gamma", "scale": "ph", "robust": True}
    fit, rescaled_fit = (
        ar.fit(RANDOM_INTERCEPT_FORMULA, data.assign(weight=weight), weights="weight", **options)
        for weight in (1, 10)
    )
    pd.testing.assert_frame_equal(fit.dependence, rescaled_fit.dependence)
    dependence_row = fit.dependence.iloc[0]
    assert dependence_row.theta_high == pytest.approx(
        dependence_row.theta * np.exp(1.959964 * dependence_row.theta_se / dependence_row.theta)
    )
    assert dependence_row.tau_low < dependence_row.tau < dependence_row.tau_high
    assert "independence" not in fit.summary()

"""Cox models with a shared frailty, compared with direct maximisation and simulation truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import atrisk as ar

FORMULA = "Surv(time, event) ~ x + (1 | id)"


def simulate_pairs(seed, pair_count):
    """Simulate `pair_count` clusters of two right-censored times, from the random `seed`.

    The covariate x has coefficient 1, and the log frailty has variance 2.
    """
    rng = np.random.default_rng(seed)
    frailty = np.exp(rng.normal(0, 2**0.5, pair_count)).repeat(2)
    x = rng.normal(size=2 * pair_count)
    event_time = rng.exponential(size=len(x)) / (frailty * np.exp(x))
    censoring_time = rng.uniform(0, 2, len(x))
    columns = {"time": np.minimum(event_time, censoring_time), "event": event_time < censoring_time}
    return pd.DataFrame(columns | {"x": x, "id": np.arange(len(x)) // 2})


def build_loglik_function(data, frailty, is_efron):
    """Return a reference log-likelihood function for `data`, and the number of events.

    The function takes (beta, theta, log baseline hazard increments). `frailty` is "gamma" or
    "lognormal", and `is_efron` selects Efron's method for ties instead of Breslow's.
    """
    events = data[data["event"]]
    tie_groups = events.groupby(["stratum", "time"])
    efron_fractions = (
        is_efron * tie_groups.cumcount() / tie_groups["x"].transform("size")
    ).to_numpy()
    start, time, stratum, event = (
        data[[name]].to_numpy() for name in ("start", "time", "stratum", "event")
    )
    event_times = events["time"].to_numpy()
    exposure = (
        (start < event_times) & (event_times <= time) & (stratum == events["stratum"].to_numpy())
    )
    exposure = exposure * (1 - efron_fractions * event * (time == event_times))
    event_counts = np.bincount(data["id"], data["event"])[:, None]
    x = data["x"].to_numpy()
    quadrature_nodes = np.linspace(-7, 7, 141)

    def compute_loglik(parameters):
        beta, theta, *log_increments = parameters
        hazard = np.exp(beta * x) * (exposure @ np.exp(log_increments))
        hazard = np.bincount(data["id"], hazard)[:, None]
        if frailty == "gamma":
            log_rising_factorial_terms = np.log1p(theta * np.arange(2)) * (
                event_counts > np.arange(2)
            )
            cluster_loglik = log_rising_factorial_terms.sum() - np.sum(
                (1 / theta + event_counts) * np.log1p(theta * hazard)
            )
        else:
            log_frailties = theta**0.5 * quadrature_nodes
            log_integrand = (
                event_counts * log_frailties
                - hazard * np.exp(log_frailties)
                - quadrature_nodes**2 / 2
            )
            cluster_loglik = np.sum(logsumexp(log_integrand, 1) + np.log(0.1 / (2 * np.pi) ** 0.5))
        return sum(log_increments) + beta * x @ event[:, 0] + cluster_loglik + len(events)

    return compute_loglik, len(events)


@pytest.mark.parametrize(
    ("frailty", "ties"),
    [
        ("lognormal", "efron"),
        pytest.param("gamma", "efron", marks=pytest.mark.slow),
        pytest.param("lognormal", "breslow", marks=pytest.mark.slow),
    ],
)
def test_fit_and_covariance_match_direct_maximisation(frailty, ties):
    data = simulate_pairs(5, 25)
    data["time"] = np.ceil(20 * data["time"]) / 20
    data["start"] = np.where(data.index % 3 == 0, data["time"] / 2, 0)
    data["stratum"] = data["id"] % 2
    formula = "Surv(start, time, event) ~ x + strata(stratum) + (1 | id)"
    fit = ar.fit(formula, data, dist="cox", frailty=frailty, ties=ties, time_at_risk=True)

    compute_loglik, event_count = build_loglik_function(data, frailty, ties == "efron")
    initial_values = np.array([1, 1, *[-3.0] * event_count])
    bounds = [(None, None), (0.01, None), *[(None, None)] * event_count]
    options = {"ftol": 1e-14, "gtol": 1e-7}
    solution = minimize(
        lambda parameters: -compute_loglik(parameters),
        initial_values,
        bounds=bounds,
        options=options,
    )
    assert fit.loglik == pytest.approx(-solution.fun, abs=1e-6)
    np.testing.assert_allclose(fit.estimates, solution.x[:2], rtol=1e-3)

    def compute_mixed_difference(row_step, column_step):
        return sum(
            -row_sign
            * column_sign
            * compute_loglik(solution.x + row_sign * row_step + column_sign * column_step)
            for row_sign in (-1, 1)
            for column_sign in (-1, 1)
        )

    finite_difference_steps = 1e-3 * np.eye(len(initial_values))
    mixed_second_differences = [
        [compute_mixed_difference(row_step, column_step) for column_step in finite_difference_steps]
        for row_step in finite_difference_steps
    ]
    expected = np.linalg.inv(np.divide(mixed_second_differences, 4e-6))[:2, :2]
    np.testing.assert_allclose(fit.covariance, expected, rtol=3e-3)


@pytest.mark.slow
def test_lognormal_frailty_is_unbiased_on_pairs():
    fit = ar.fit(FORMULA, simulate_pairs(0, 10_000), dist="cox", frailty="lognormal")
    assert fit.theta == pytest.approx(2, abs=0.2)
    assert fit.coef["x"] == pytest.approx(1, abs=0.04)
    cumhaz = fit.predict({"x": 0}, "cumhaz", times=1, effect="conditional")["estimate"].item()
    assert cumhaz == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {"approximation": "laplace"}, 'only to dist="cox" with a random term'),
        ("Surv(time, event) ~ x", {"dist": "cox", "approximation": "laplace"}, "Leave it out"),
        (FORMULA, {"dist": "cox", "approximation": "laplase"}, "Did you mean 'laplace'"),
    ],
)
def test_rejects_inapplicable_or_unknown_approximation(formula, options, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.fit(formula, simulate_pairs(0, 20), **options)


def test_gamma_interval_includes_theta_uncertainty_but_se_does_not(eyes):
    formula = "Surv(time, event) ~ treated + (1 | id)"
    fit, penalised_fit = (
        ar.fit(formula, eyes, dist="cox", frailty="gamma", approximation=approximation)
        for approximation in (None, "laplace")
    )
    assert fit.se.item() == pytest.approx(penalised_fit.se.item())
    unconditional_standard_error = fit.covariance.iloc[0, 0] ** 0.5
    assert unconditional_standard_error > 1.02 * fit.se.item()
    assert np.ptp(fit.confint().to_numpy()) == pytest.approx(
        2 * 1.959964 * unconditional_standard_error
    )
    assert fit.tidy()["statistic"].item() == pytest.approx(
        fit.coef.item() / unconditional_standard_error
    )

"""The joint fit of the event and dropout times."""

import json

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.dependent_censoring import (
    DROPOUT_LOG_HAZARD_RATIO,
    EVENT_LOG_HAZARD_RATIO,
    JOINT_FIT_OPTIONS,
    THETA_BY_COPULA,
    simulate_dropout_trial,
)

FORMULA = "Surv(time, event) ~ x"
DROPOUT_FORMULA = "Surv(time, event + ended == 0) ~ x + z"


def fit_joint_model(data, **options):
    return ar.fit(FORMULA, data, **JOINT_FIT_OPTIONS | options)


@pytest.fixture(scope="module")
def data():
    return simulate_dropout_trial(0, 2000, max_entry_time=0.4)


@pytest.fixture(scope="module")
def joint_fit(data):
    return fit_joint_model(data)


@pytest.fixture(scope="module")
def event_fit(data):
    """The fit that assumes independent censoring."""
    return ar.fit(FORMULA, data, scale="ph", entry="entry")


def compute_frank_logliks(parameters, data):
    """Return each row's log-likelihood under Weibull margins and a Frank copula.

    The copula is C(u, v) = -log(1 + g(u) g(v) / g(1)) / theta, with g(u) = exp(-theta u) - 1.
    """
    event_intercept, event_x_coefficient, event_shape = parameters[:3]
    dropout_intercept, dropout_x_coefficient, dropout_z_coefficient, dropout_shape, theta = (
        parameters[3:]
    )
    event_log_rate = event_intercept + event_x_coefficient * data.x
    dropout_log_rate = (
        dropout_intercept + dropout_x_coefficient * data.x + dropout_z_coefficient * data.z
    )
    rates = np.exp([event_log_rate, dropout_log_rate])
    shapes = np.array([[event_shape], [dropout_shape]])

    def evaluate_copula(time):
        """Return (marginal survivals, copula partial derivatives, joint survival) at `time`."""
        marginal_survivals = np.exp(-rates * time**shapes)
        frank_exponential_terms = np.expm1(-theta * marginal_survivals)
        partial_derivatives = (
            (frank_exponential_terms + 1)
            * frank_exponential_terms[::-1]
            / (np.expm1(-theta) + frank_exponential_terms.prod(0))
        )
        return (
            marginal_survivals,
            partial_derivatives,
            -np.log1p(frank_exponential_terms.prod(0) / np.expm1(-theta)) / theta,
        )

    time = data.time.to_numpy()
    survivals, partial_derivatives, joint_survival = evaluate_copula(time)
    densities = partial_derivatives * survivals * rates * shapes * time ** (shapes - 1)
    likelihood = np.select([data.event == 1, data.ended == 0], list(densities), joint_survival)
    _, _, entry_survival = evaluate_copula(data.entry.to_numpy())
    return np.log(likelihood / entry_survival)


def test_likelihood_scores_and_covariance_match_closed_form(joint_fit, data):
    estimates = joint_fit.estimates.to_numpy()
    covariance = joint_fit.covariance.to_numpy()

    def compute_logliks(step):
        return compute_frank_logliks(estimates + step, data)

    np.testing.assert_allclose(joint_fit.contributions()["loglik"], compute_logliks(0), 1e-9)
    # A step of s along a column of the Cholesky factor lowers the log-likelihood by s^2 / 2.
    for step in 0.01 * np.linalg.cholesky(covariance).T:
        loglik_decreases = [
            joint_fit.loglik - compute_logliks(sign * step).sum() for sign in (1, -1)
        ]
        np.testing.assert_allclose(loglik_decreases, 0.01**2 / 2, rtol=0.01)
    loglik_differences = [
        compute_logliks(step) - compute_logliks(-step) for step in 1e-6 * np.eye(8)
    ]
    scores = np.array(loglik_differences).T / 2e-6
    np.testing.assert_allclose(joint_fit.residuals("score"), scores, atol=1e-6)
    robust_fit = fit_joint_model(data.assign(id=data.index // 2), cluster="id")
    influence = (scores @ covariance).reshape(-1, 2, 8).sum(1)
    np.testing.assert_allclose(robust_fit.covariance, influence.T @ influence, rtol=1e-4, atol=1e-8)
    assert len(robust_fit.contributions()) == len(data)


def test_removes_bias_of_assuming_independent_censoring(joint_fit, event_fit, data):
    assert event_fit.coef["x"] - EVENT_LOG_HAZARD_RATIO > 3 * event_fit.se["x"]
    assert abs(joint_fit.coef["x"] - EVENT_LOG_HAZARD_RATIO) < 2 * joint_fit.se["x"]
    tau_low, tau_high = joint_fit.dependence.loc["dropout", ["tau_low", "tau_high"]]
    assert tau_low < 0.5 < tau_high
    dropout_low, dropout_high = joint_fit.confint(method="profile", terms="dropout:x").iloc[0]
    assert dropout_low < DROPOUT_LOG_HAZARD_RATIO < dropout_high
    for tau in (tau_low, tau_high):
        fixed_tau_fit = fit_joint_model(data, tau=tau)
        assert ar.lrtest(fixed_tau_fit, joint_fit).p_value == pytest.approx(0.05, abs=1e-4)
    assert not joint_fit.notes
    assert json.loads(json.dumps(joint_fit.to_dict()))["tau"] == joint_fit.tau
    assert "Kendall's tau between event and dropout" in joint_fit.summary()


def test_zero_tau_equals_separate_event_and_dropout_fits(joint_fit, event_fit, data):
    zero_tau_fit = fit_joint_model(data, tau=0)
    dropout_fit = ar.fit(DROPOUT_FORMULA, data, scale="ph", entry="entry")
    expected = [*event_fit.estimates, *dropout_fit.estimates]
    np.testing.assert_allclose(zero_tau_fit.estimates, expected, atol=1e-7)
    np.testing.assert_allclose(zero_tau_fit.se, event_fit.se, rtol=1e-6)
    assert zero_tau_fit.loglik == pytest.approx(event_fit.loglik + dropout_fit.loglik)
    assert (zero_tau_fit.tau, zero_tau_fit.n_params) == (0, 7)
    pd.testing.assert_frame_equal(
        *(fit.predict({"x": 1}, times=[0.5, 1]) for fit in (zero_tau_fit, event_fit))
    )
    assert ar.lrtest(zero_tau_fit, joint_fit).statistic == pytest.approx(
        joint_fit.dependence_summary.independence_test.statistic
    )
    with pytest.raises(ar.ModelError, match="same dropouts"):
        ar.compare(zero_tau_fit, event_fit)


def test_estimates_are_invariant_to_units_and_constant_weights(joint_fit, data):
    rescaled_data = data.assign(time=data.time * 3e7, entry=data.entry * 3e7, z=data.z + 1970, w=2)
    fit = fit_joint_model(rescaled_data, weights="w")
    assert fit.tau == pytest.approx(joint_fit.tau, rel=1e-6)
    expected = [joint_fit.coef, joint_fit.se]
    np.testing.assert_allclose([fit.coef, fit.se * 2**0.5], expected, rtol=1e-5)


# Subsampling starts above 16,384 rows, which takes 9 copies of the data.
@pytest.mark.parametrize("copy_count", [7, 9])
@pytest.mark.slow
def test_replicated_rows_give_same_estimates(joint_fit, data, copy_count):
    fit = fit_joint_model(pd.concat([data] * copy_count))
    np.testing.assert_allclose(fit.estimates, joint_fit.estimates, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(fit.se * copy_count**0.5, joint_fit.se, rtol=1e-3)


def test_reports_flat_profile_likelihood(data):
    # With equal shapes and no covariate effects, only the form of the copula identifies tau.
    times = np.random.default_rng(0).exponential(size=(2, 1500))
    uninformative_data = data[:1500].assign(
        time=times.min(0), event=times.argmin(0), entry=0.0, ended=0
    )
    fit = fit_joint_model(uninformative_data)
    assert "The data do not determine tau" in fit.summary()
    assert fit.dependence.eval("tau_high - tau_low").item() > 0.5


@pytest.mark.slow
def test_supports_other_copulas_and_families():
    data = simulate_dropout_trial(3, 2000, "clayton")
    fit = fit_joint_model(data, entry=None, censoring_copula="clayton")
    assert abs(fit.theta - THETA_BY_COPULA["clayton"]) < 2.5 * fit.dependence["theta_se"].item()

    negative_tau_data = simulate_dropout_trial(3, 2000, theta=-3.0)
    assert fit_joint_model(negative_tau_data, entry=None).tau == pytest.approx(-0.31, abs=0.1)
    for copula in ("clayton", "gumbel"):
        boundary_fit = fit_joint_model(negative_tau_data, entry=None, censoring_copula=copula)
        assert (boundary_fit.tau, boundary_fit.dependence["tau_low"].item()) == (0, 0)
        assert "At the boundary" in boundary_fit.summary()

    zero_tau_fit = fit_joint_model(
        data, entry=None, scale=None, dist="lognormal", censoring_dist="spline", tau=0
    )
    event_fit = ar.fit(FORMULA, data, dist="lognormal")
    dropout_fit = ar.fit(DROPOUT_FORMULA, data, dist="spline")
    expected = [*event_fit.estimates, *dropout_fit.estimates]
    np.testing.assert_allclose(zero_tau_fit.estimates, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"tau": 0.3}, ar.ModelError, "Add censoring="),
        ({"censoring": "~ x", "dist": "cox"}, ar.ModelError, "parametric families"),
        (
            {"censoring": "~ x", "copula": "frank", "cluster": "x"},
            ar.ModelError,
            "does not combine",
        ),
        ({"censoring_copula": "frnk"}, ar.ModelError, "Did you mean 'frank'"),
        ({"censoring_copula": "clayton", "tau": -0.2}, ar.ModelError, 'use "frank"'),
        ({"censoring": "~ x", "tau": 1}, ar.ModelError, "from -0.95 to 0.95"),
        ({"censoring": "~ x", "administrative": "z"}, ar.DataError, r"do not say.*\n  row \d+: z="),
        ({"censoring": "~ x", "administrative": True}, ar.ModelError, "column or condition"),
        ({"censoring": "~ x", "administrative": "event == 0"}, ar.DataError, "no dropout"),
        ({"censoring": "~ x + I(2 * x)"}, ar.DataError, "model for dropout.*collinear"),
    ],
)
def test_rejects_invalid_options(data, options, error, message):
    with pytest.raises(error, match=message):
        ar.fit(FORMULA, data, scale="ph", entry="entry", **{"administrative": False} | options)


def test_loaded_fit_has_same_summary_and_predictions(joint_fit, tmp_path):
    joint_fit.save(tmp_path / "joint.json")
    loaded_fit = ar.load(tmp_path / "joint.json")
    assert loaded_fit.summary() == joint_fit.summary()
    pd.testing.assert_frame_equal(
        *(fit.predict({"x": 1}, times=1) for fit in (loaded_fit, joint_fit))
    )


def test_independence_is_nested_in_every_copula(joint_fit, data):
    zero_tau_fit = fit_joint_model(data, tau=0, censoring_copula="clayton")
    assert ar.lrtest(zero_tau_fit, joint_fit).statistic == pytest.approx(
        joint_fit.dependence_summary.independence_test.statistic
    )
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(fit_joint_model(data, tau=0.2, censoring_copula="clayton"), joint_fit)


@pytest.mark.slow
def test_results_are_invariant_to_scale_of_sampling_weights():
    data = simulate_dropout_trial(0, 300)
    weights = np.random.default_rng(0).uniform(1, 5, len(data)).round()
    options = JOINT_FIT_OPTIONS | {"entry": None, "weights": "weight", "weight_type": "sampling"}
    frames = [data.assign(weight=scale * weights) for scale in (1e-4, 1e4)]
    small_weight_result, large_weight_result = (
        ar.fit(FORMULA, frame, **options) for frame in frames
    )
    pd.testing.assert_frame_equal(small_weight_result.dependence, large_weight_result.dependence)
    assert small_weight_result.notes == large_weight_result.notes
    small_weight_result, large_weight_result = (
        ar.sensitivity(FORMULA, frame, taus=[0.5], times=1, **options) for frame in frames
    )
    for name in ("table", "curves", "profile", "tipping"):
        pd.testing.assert_frame_equal(
            getattr(small_weight_result, name), getattr(large_weight_result, name)
        )

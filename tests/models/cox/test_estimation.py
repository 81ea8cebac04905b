"""Coefficients, likelihoods and errors of Cox models for independent rows."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

import atrisk as ar


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_tied_events_match_closed_form_likelihood(ties):
    # Let r = exp(beta). The event at time 1 has x = 1 and a total risk of 2r + 2. The events at
    # time 2 have x = 1 and 0, and a total risk of r + 2. Efron's second term subtracts half of
    # their risk r + 1.
    data = {"time": [2, 1, 3, 2], "event": [1, 1, 0, 1], "x": [0, 1, 0, 1]}

    def compute_negative_loglik(beta):
        hazard_ratio = math.exp(beta)
        last_denominator = hazard_ratio + 2 if ties == "breslow" else (hazard_ratio + 3) / 2
        return math.log((2 * hazard_ratio + 2) * (hazard_ratio + 2) * last_denominator) - 2 * beta

    fit = ar.fit("Surv(time, event) ~ x", data, dist="cox", ties=ties)
    expected = minimize_scalar(compute_negative_loglik)
    assert (fit.coef["x"], fit.loglik) == pytest.approx((expected.x, -expected.fun), rel=1e-6)
    assert fit.contributions().loglik.sum() == pytest.approx(fit.loglik)


def test_large_later_risks_do_not_reduce_accuracy_of_earlier_risk_sets():
    # A shift of x by 8 per period cancels within every risk set.
    rng = np.random.default_rng(0)
    period = np.arange(600) // 60
    covariate = rng.normal(size=600)
    duration = rng.exponential(np.exp(-covariate))
    stop = period + np.minimum(duration, 1)
    data = pd.DataFrame({"start": period, "stop": stop, "event": duration < 1})
    formula = "Surv(start, stop, event) ~ x"
    reference_fit = ar.fit(formula, data.assign(x=covariate), dist="cox")
    shifted_fit = ar.fit(formula, data.assign(x=covariate + 8 * period), dist="cox")
    np.testing.assert_allclose(
        [shifted_fit.coef, shifted_fit.se], [reference_fit.coef, reference_fit.se], rtol=1e-7
    )

    linear_predictor = covariate * reference_fit.coef["x"]
    event_times = stop[data.event, None]
    is_at_risk = (period < event_times) & (event_times <= stop)
    log_denominators = logsumexp(linear_predictor, 1, is_at_risk)
    expected_loglik = linear_predictor[data.event].sum() - log_denominators.sum()
    assert shifted_fit.loglik == pytest.approx(expected_loglik)


def test_times_that_differ_by_rounding_error_are_tied(lung):
    perturbed_data = lung.assign(time=(lung.time / 365.25 + lung.age) - lung.age)
    assert perturbed_data.time.nunique() > lung.time.nunique()
    exact_fit = ar.fit("Surv(time, event) ~ age", lung, dist="cox")
    perturbed_fit = ar.fit("Surv(time, event) ~ age", perturbed_data, dist="cox")
    assert exact_fit.loglik == pytest.approx(perturbed_fit.loglik, abs=1e-9)


@pytest.mark.parametrize(
    ("formula", "options", "message_pattern"),
    [
        ("Surv(time, event * (sex == 'male')) ~ age * sex", {}, r"sex\[T.male\]': .*separation"),
        ("Surv(time, event) ~ age + I(days < 100)", {}, r"'I\(days < 100\)': .*separation"),
        ("Surv(time, event) ~ age + I(-days)", {}, r"'I\(-days\)': .*separation"),
        ("Surv(time, event) ~ age + sex + strata(sex)", {}, r"not identify .* 'sex\[T.male\]'"),
        ("Surv(0 * time, time, event) ~ age", {"robust": True}, 'Add cluster="id"'),
    ],
)
def test_fit_error_message_names_invalid_term_or_suggests_option(
    lung, formula, options, message_pattern
):
    with pytest.raises(ar.AtriskError, match=message_pattern):
        ar.fit(formula, lung.assign(days=lung.time), dist="cox", **options)

"""A model kind that is only registered gets the package's inference, predictions and commands.

With one binary term, each group's rate exp(eta) is estimated by its event count d over its
exposure, the sum of time**2 - entry**2. The variance of the log rate is 1 / d.
"""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.registry import MODEL_KINDS
from tests.support.command_line import run_command, run_json_command
from tests.support.toy_model import TOY_MODEL_KINDS

FORMULA = "Surv(time, event) ~ arm"
DATA = pd.DataFrame(
    {
        "arm": [0, 0, 0, 1, 1, 1, 1],
        "entry": [0, 0, 2, 0, 1, 0, 0],
        "time": [1, 2, 3, 1, 2, 4, 5],
        "event": [1, 0, 1, 1, 1, 1, 0],
    }
)
EVENT_COUNTS = np.array([2, 3])
EXPECTED_HAZARD_RATES = EVENT_COUNTS / np.array([1 + 4 + (9 - 4), 1 + (4 - 1) + 16 + 25])


@pytest.fixture
def fit():
    return ar.fit(FORMULA, DATA, dist="toy", entry="entry")


def test_estimates_equal_closed_form(fit):
    np.testing.assert_allclose(
        fit.estimates,
        np.log([EXPECTED_HAZARD_RATES[0], EXPECTED_HAZARD_RATES[1] / EXPECTED_HAZARD_RATES[0]]),
    )
    np.testing.assert_allclose(fit.tidy()["std.error"], np.sqrt(1 / 2 + 1 / 3))
    event_times = DATA.time[DATA.event == 1]
    expected_loglik = (
        EVENT_COUNTS @ (np.log(EXPECTED_HAZARD_RATES) - 1) + np.log(2 * event_times).sum()
    )
    assert fit.loglik == pytest.approx(expected_loglik)
    assert fit.contributions().loglik.sum() == pytest.approx(expected_loglik)
    assert "Rayleigh" in fit.summary()


def test_likelihood_ratio_test_equals_closed_form(fit):
    expected_statistic = 2 * EVENT_COUNTS @ np.log(EXPECTED_HAZARD_RATES / (5 / 55))
    assert fit.test_terms().statistic == pytest.approx(expected_statistic)
    null_fit = ar.fit("Surv(time, event) ~ 1", DATA, dist="toy", entry="entry")
    assert ar.lrtest(null_fit, fit).statistic == pytest.approx(expected_statistic)


def test_robust_standard_error_equals_closed_form():
    """A group's log rate has variance sum(martingale residuals**2) / event count**2."""
    residuals = DATA.event - EXPECTED_HAZARD_RATES[DATA.arm] * (DATA.time**2 - DATA.entry**2)
    variances = (residuals**2).groupby(DATA.arm).sum() / EVENT_COUNTS**2
    fit = ar.fit(FORMULA, DATA, dist="toy", entry="entry", robust=True)
    np.testing.assert_allclose(fit.se, np.sqrt(variances.sum()))


def test_predictions_equal_closed_form(fit):
    rows = pd.DataFrame({"arm": [0, 1]})
    cumhaz = EXPECTED_HAZARD_RATES * (3**2 - 1**2)
    survival = np.exp(-cumhaz)
    standard_errors = survival * cumhaz / np.sqrt(EVENT_COUNTS)
    predictions = fit.predict(rows, times=3, given=1)
    np.testing.assert_allclose(predictions.estimate, survival)
    np.testing.assert_allclose(predictions["std.error"], standard_errors)
    standardised_table = fit.standardise(rows, times=3, given=1, sampled=False)
    np.testing.assert_allclose(standardised_table.estimate, survival.mean())
    np.testing.assert_allclose(standardised_table["std.error"], np.hypot(*standard_errors) / 2)


def test_checks_without_diagnostics_are_not_run(fit):
    assert "not run" in fit.check().summary()
    with pytest.raises(ar.ModelError, match="The Rayleigh model has no residuals"):
        fit.residuals()


def test_commands_save_and_predict(tmp_path):
    data_path = tmp_path / "data.csv"
    model_path = tmp_path / "model.json"
    DATA.to_csv(data_path, index=False)
    options = "--dist", "toy", "--entry", "entry", "--save", model_path
    assert run_command("fit", data_path, FORMULA, *options).exit_code == 0
    (predictions,) = run_json_command("predict", model_path, data_path, "--times", 2).values()
    np.testing.assert_allclose(
        pd.DataFrame(predictions).estimate, np.exp(-4 * EXPECTED_HAZARD_RATES[DATA.arm])
    )


def test_dependence_without_registry_entry_is_rejected():
    with pytest.raises(ar.ModelError, match="A Rayleigh model does not support a copula"):
        ar.fit(FORMULA, DATA, dist="toy", copula="clayton", cluster="arm")


def test_unregistered_model_is_unknown(monkeypatch):
    for key in TOY_MODEL_KINDS:
        monkeypatch.delitem(MODEL_KINDS, key)
    with pytest.raises(ar.ModelError, match="'toy'"):
        ar.fit(FORMULA, DATA, dist="toy")

"""Survival curves and baseline hazards of Cox models."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.reference import R_SURVIVAL_RESULTS, assert_curves_match, read_reference_dataset


def test_stratified_curves_match_r(lung):
    fit = ar.fit("Surv(time, event) ~ age + ecog + strata(sex)", lung, dist="cox")
    newdata = {"age": [50, 75], "ecog": [0, 2], "sex": ["female", "male"]}
    expected = R_SURVIVAL_RESULTS["cox_curves"]
    assert_curves_match(partial(fit.predict, newdata), expected, [100, 365, 700], 600)


def test_curves_and_baseline_of_start_stop_rows_match_r():
    formula = "Surv(start, stop, event) ~ age + surgery + transplant"
    fit = ar.fit(formula, read_reference_dataset("heart"), dist="cox")
    newdata = {"age": 5, "surgery": "no", "transplant": "yes"}
    expected_curves = R_SURVIVAL_RESULTS["cox_rows_curve"]
    assert_curves_match(partial(fit.predict, newdata), expected_curves, [30, 365], 500)
    expected_baseline = pd.DataFrame(R_SURVIVAL_RESULTS["cox_baseline"]).drop_duplicates("hazard")
    cumhaz = fit.baseline.set_index("time").cumhaz
    np.testing.assert_allclose(cumhaz[expected_baseline.time], expected_baseline.hazard)


def test_model_without_covariates_equals_nelson_aalen(lung):
    fit = ar.fit("Surv(time, event) ~ 1", lung, dist="cox", ties="breslow")
    expected = ar.curve("Surv(time, event) ~ 1", lung).predict("cumhaz", times=[200, 500])
    actual = fit.predict(kind="cumhaz", times=[200, 500])
    columns = ["estimate", "std.error"]
    np.testing.assert_allclose(actual[columns], expected[columns])
    assert fit.glance()["df"].item() == 0


def test_empty_risk_set_is_reported():
    data = {"entry": [1, 1, 1, 6, 6, 6], "time": [2, 3, 4, 7, 8, 9], "x": [0, 1, 0, 1, 0, 1]}
    fit = ar.fit("Surv(time, 1) ~ x", data, dist="cox", entry="entry")
    assert "Nobody is at risk in (4, 6]" in fit.summary()
    with pytest.warns(ar.EmptyRiskSetWarning, match=r"\(4, 6\]"):
        predictions = fit.predict({"x": 0}, times=[8, 10])
    assert predictions["given"].tolist() == [1, 1]
    assert predictions["estimate"].isna().tolist() == [False, True]
    # At time 7, two of the three rows at risk have x = 1.
    conditional_cumhaz = fit.predict({"x": 0}, "cumhaz", times=7, given=6)["estimate"].item()
    assert conditional_cumhaz == pytest.approx(1 / (1 + 2 * math.exp(fit.coef["x"])))


@pytest.mark.filterwarnings("ignore::atrisk.EmptyRiskSetWarning")
def test_predictions_start_after_small_initial_risk_sets(tmp_path):
    men = read_reference_dataset("channing").query("sex == 'male' and time > entry")
    formula = "Surv(time, event) ~ 1"
    expected = ar.curve(formula, men, entry="entry").predict("median").iloc[0]
    fit = ar.fit(formula, men, dist="cox", entry="entry")
    fit.save(tmp_path / "model.json")
    for model in (fit, ar.load(tmp_path / "model.json")):
        actual = model.predict(kind="median").iloc[0]
        assert actual["given"] == expected["given"] == 836
        assert actual["estimate"] == pytest.approx(expected["estimate"], abs=5)
        assert np.isnan(model.predict(times=800)["estimate"].item())
    assert fit.predict(kind="median", given=751)["estimate"].item() == 781


@pytest.mark.filterwarnings("ignore::atrisk.EmptyRiskSetWarning")
@pytest.mark.parametrize("fit_model", [ar.fit, ar.competing])
def test_standardised_strata_have_common_start_time(fit_model):
    data = read_reference_dataset("channing").query("time > entry")
    data = data.assign(cause=data.time % 2)
    options = {"cause": "cause"} if fit_model is ar.competing else {}
    fit = fit_model("Surv(time, event) ~ strata(sex)", data, dist="cox", entry="entry", **options)
    standardise_options = {
        "times": 1000,
        "at": {"sex": ["female", "male"]},
        "contrast": "difference",
    }
    actual = fit.standardise(data, "risk", **standardise_options)
    expected = fit.standardise(data, "risk", given=actual["given"][0], **standardise_options)
    pd.testing.assert_frame_equal(actual, expected)


def test_predictions_apply_missing_value_codes_of_training_data(lung, tmp_path):
    data = lung.assign(age=lung.age.mask(lung.index < 3, 999))
    fit = ar.fit("Surv(time, event) ~ age", ar.Source(data, missing=[999]), dist="cox")
    fit.save(tmp_path / "model.json")
    for model in (fit, ar.load(tmp_path / "model.json")):
        is_missing = model.predict(data.head(4), times=100)["estimate"].isna()
        assert is_missing.tolist() == [True, True, True, False]
        assert model.standardise(data, times=100)["n"].item() == fit.n

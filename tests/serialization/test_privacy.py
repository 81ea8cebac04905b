"""A saved model reveals no subject's data, and a coarsened Cox baseline preserves inference."""

import json

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.weighted_cohorts import simulate_cohort

FORMULA = "Surv(time, event) ~ x + age"
SAMPLING_OPTIONS = [{}, {"entry": "entry"}, {"weights": "weight"}, {"cluster": "family"}]


def recover_ages(model_path):
    """Estimate subjects' ages from the saved Cox model at `model_path`.

    Each age is a difference of consecutive risk-set sums in the saved baseline hazard.
    """
    baseline = json.loads(model_path.read_text())["content"]["model"]["baseline"]
    hazard = np.array(baseline["hazard"])
    risk_set_age_sums = np.array(baseline["negative_gradient"])[:, 1] / hazard**2
    return np.diff(risk_set_age_sums) / np.diff(1 / hazard) + baseline["covariate_centre"][1]


def test_only_exact_file_reveals_covariates(model_path):
    data = simulate_cohort(row_count=400, resolution=0).assign(event=1).sort_values("time")
    fit = ar.fit(FORMULA, data, dist="cox")
    fit.save(model_path, exact=True)
    np.testing.assert_allclose(recover_ages(model_path), data.age[:-1], rtol=1e-6)
    fit.save(model_path)
    assert not np.isin(recover_ages(model_path).round(4), data.age.round(4)).any()
    age_errors = np.abs(recover_ages(model_path) - data.age[:-1])
    assert np.median(age_errors) > 0.8 * np.median(np.abs(data.age - data.age.mean()))


def test_sampling_weights_are_not_saved(model_path):
    data = simulate_cohort(resolution=0)
    ar.fit(FORMULA, data, dist="cox", weights="weight").save(model_path)
    assert set(ar.load(model_path).baseline["n.event"]) == {1}


@pytest.mark.parametrize("options", SAMPLING_OPTIONS)
@pytest.mark.parametrize("terms", ["", "+ strata(site)"])
def test_coarsened_baseline_preserves_inference(model_path, options, terms):
    data = simulate_cohort(row_count=600, family_size=10, resolution=0)
    fit = ar.fit(FORMULA + terms, data, dist="cox", **options)
    fit.save(model_path)
    loaded_fit = ar.load(model_path)
    times = np.linspace(0.2, 3, 15)
    assert loaded_fit.summary() == fit.summary()
    prediction_functions = [
        lambda model: model.predict(data.head(5), "cumhaz", times=times),
        lambda model: model.predict(data.head(5), "rmst", times=times + 0.5, given=0.3),
        lambda model: model.standardise(data, times=times, at={"x": [0, 1]}, contrast="ratio"),
    ]
    for predict in prediction_functions:
        actual = predict(loaded_fit)
        expected = predict(fit)
        assert ((actual.estimate - expected.estimate).abs() < 0.1 * expected["std.error"]).all()
        np.testing.assert_allclose(actual["std.error"], expected["std.error"], rtol=0.1)


@pytest.mark.parametrize("dist", ["cox", "weibull"])
@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-12), (False, 0.05)])
def test_robust_competing_risks_preserve_standard_errors(model_path, dist, exact, tolerance):
    data = simulate_cohort(row_count=600, family_size=10)
    fit = ar.competing(FORMULA, data, cause="cause", dist=dist, cluster="family")
    ar.save(fit, model_path, exact=exact)
    actual = ar.load(model_path).predict(data.head(3), times=[0.5, 2])
    expected = fit.predict(data.head(3), times=[0.5, 2])
    pd.testing.assert_frame_equal(actual, expected, rtol=tolerance)


@pytest.mark.parametrize("options", SAMPLING_OPTIONS)
def test_small_strata_are_omitted(model_path, options):
    data = simulate_cohort()
    data.loc[:2, "site"] = "family-0417"
    fit = ar.fit(f"{FORMULA} + strata(site)", data, dist="cox", **options)
    with pytest.warns(UserWarning, match="1 of 3 strata.*exact=True"):
        fit.save(model_path)
    assert "family-0417" not in model_path.read_text()
    actual = ar.load(model_path).predict(data.tail(9), times=1)
    expected = fit.predict(data.tail(9), times=1)
    pd.testing.assert_frame_equal(actual, expected, rtol=0.1)
    with pytest.raises(ar.DataError, match="family-0417"):
        ar.load(model_path).predict(data.head(1), times=1)


@pytest.mark.parametrize("options", SAMPLING_OPTIONS)
def test_matched_sets_keep_only_coefficients(model_path, options):
    data = simulate_cohort().assign(pair=lambda frame: "pair-" + frame.family.astype(str))
    fit = ar.fit(f"{FORMULA} + strata(pair)", data, dist="cox", **options)
    with pytest.warns(UserWarning, match="40 of 40 strata"):
        fit.save(model_path)
    assert "pair-" not in model_path.read_text()
    loaded_fit = ar.load(model_path)
    pd.testing.assert_frame_equal(loaded_fit.predict(data, "linear"), fit.predict(data, "linear"))
    with pytest.raises(ar.ModelError, match="exact=True"):
        loaded_fit.predict(data, times=1)


def test_file_has_no_rows_or_directory_names(eyes, tmp_path, model_path):
    data = eyes.assign(id="patient" + eyes.id.astype(str), dose=np.arange(394) + 1000.125)
    data_path = tmp_path / "eyes.csv"
    data.to_csv(data_path)
    ar.fit("Surv(time, event) ~ log(dose)", data_path, cluster="id").save(model_path)
    for private_text in ("patient", ".125", str(tmp_path)):
        assert private_text not in model_path.read_text()

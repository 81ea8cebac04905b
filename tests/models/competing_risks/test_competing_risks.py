"""Cause-specific regressions for competing risks, and their cumulative incidence."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.models.competing_risks.incidence import IncidencePredictor
from atrisk.models.cox.baseline import Baseline
from atrisk.models.cox.predictor import CoxPredictor
from tests.support.competing_risks import AGE_SCALE_RESPONSE, RESPONSE, pivot_by_cause, read_mgus
from tests.support.reference import R_SURVIVAL_RESULTS

NEWDATA = pd.DataFrame({"sex": ["female", "male"], "mspike": [0.5, 2]})


@pytest.fixture
def mgus():
    return read_mgus()


@pytest.fixture(scope="module")
def cox_fit():
    return ar.competing(f"{RESPONSE} ~ sex", read_mgus(), cause="status", dist="cox")


@pytest.mark.parametrize(
    ("case_name", "response", "entry", "times"),
    [
        ("causes_cox", RESPONSE, None, [12, 120, 300]),
        ("causes_cox_entry", AGE_SCALE_RESPONSE, "entry", [720, 900, 1080]),
    ],
)
def test_cox_incidence_matches_r(mgus, case_name, response, entry, times):
    formula = f"{response} ~ sex + mspike"
    fit = ar.competing(formula, mgus, cause="status", dist="cox", ties="breslow", entry=entry)
    expected = R_SURVIVAL_RESULTS[case_name]
    assert fit.loglik == pytest.approx(expected["loglik"])
    np.testing.assert_allclose(fit.tidy()["estimate"], expected["coef"], rtol=1e-6)
    np.testing.assert_allclose(fit.se.T.stack(), expected["se"], rtol=1e-6)
    incidence = pivot_by_cause(fit.predict(NEWDATA, times=times))
    np.testing.assert_allclose(incidence, expected["risk"], rtol=1e-6)
    assert np.isnan(fit.predict(NEWDATA, times=5000)["estimate"]).all()


def perturb_predictor(predictor: CoxPredictor, coefficient_change, hazard_change):
    """Return `predictor` with the changes added to its coefficients and baseline increments."""
    baseline: Baseline = predictor.get_baseline()
    increments = baseline.increments._replace(hazard=baseline.increments.hazard + hazard_change)
    return replace(
        predictor,
        coefficients=predictor.coefficients + coefficient_change,
        get_baseline=lambda: baseline._replace(increments=increments),
    )


def iterate_perturbations(predictor: CoxPredictor, step):
    """Yield `predictor` perturbed by `step` standard errors in each independent direction."""
    baseline = predictor.get_baseline()
    coefficient_change = step * predictor.covariance_factor[:, 0]
    hazard_change = -baseline.increments.negative_gradient @ coefficient_change
    yield perturb_predictor(predictor, coefficient_change, hazard_change)
    for hazard_change in np.diag(step * baseline.errors.variance**0.5):
        yield perturb_predictor(predictor, 0, hazard_change)


def test_cox_incidence_errors_match_numerical_derivatives(mgus):
    fit = ar.competing(f"{RESPONSE} ~ mspike + strata(sex)", mgus[:60], cause="status", dist="cox")
    options = {"times": 100, "given": 5}
    fitted_predictors = [cause_fit.predictor for cause_fit in fit.fits.values()]

    def predict_incidence(predictors):
        model = fit.fits["death"].with_predictor(IncidencePredictor(predictors, 0, robust=False))
        return model.predict(NEWDATA, "risk", **options)["estimate"]

    step = 1e-6
    fitted_incidence = predict_incidence(fitted_predictors)
    incidence_differences = []
    for cause_index, predictor in enumerate(fitted_predictors):
        predictors = list(fitted_predictors)
        for perturbed_predictor in iterate_perturbations(predictor, step):
            predictors[cause_index] = perturbed_predictor
            incidence_differences.append(predict_incidence(predictors) - fitted_incidence)
    loadings = np.array(incidence_differences) / step
    row_standard_errors = fit.predict(NEWDATA, **options)["std.error"][:2]
    np.testing.assert_allclose(row_standard_errors, np.linalg.norm(loadings, axis=0), rtol=1e-5)
    population_standard_error = fit.standardise(NEWDATA, **options)["std.error"][0]
    assert population_standard_error == pytest.approx(np.linalg.norm(loadings.mean(1)), rel=1e-5)


def test_exponential_incidence_matches_closed_form(mgus):
    # With rates a and b, the incidence is a / (a + b) * (1 - exp(-(a + b) t)). The variance of each
    # log rate is 1 over its event count.
    formula = f"{AGE_SCALE_RESPONSE} ~ 1"
    fit = ar.competing(formula, mgus, cause="status", dist="exponential", entry="entry")
    event_counts = np.array([(mgus.status == cause).sum() for cause in ("death", "progression")])
    rates = event_counts / mgus.months.sum()

    def compute_incidence(rates):
        return rates / rates.sum() * -np.expm1(-rates.sum() * 120)

    predictions = fit.predict(times=720, given=600)
    np.testing.assert_allclose(predictions["estimate"], compute_incidence(rates), rtol=1e-7)
    jacobian = [
        (compute_incidence(rates * np.exp(step)) - compute_incidence(rates)) / 1e-7
        for step in 1e-7 * np.eye(2)
    ]
    expected_errors = (1 / event_counts @ np.square(jacobian)) ** 0.5
    np.testing.assert_allclose(predictions["std.error"], expected_errors, rtol=1e-5)
    assert list(json.loads(json.dumps(fit.to_dict()))["causes"]) == ["death", "progression"]
    assert "Cause 'progression'" in fit.summary()


@pytest.mark.slow
@pytest.mark.parametrize("dist", ["weibull", "piecewise"])
def test_parametric_incidence_matches_numerical_integral(mgus, dist):
    fit = ar.competing(f"{RESPONSE} ~ sex + mspike", mgus, cause="status", dist=dist)
    time_grid = np.linspace(0, 1, 20_001) ** 3 * 240
    death_cumhaz, progression_cumhaz = (
        cause_fit.predict(NEWDATA, "cumhaz", times=time_grid)["estimate"].to_numpy().reshape(2, -1)
        for cause_fit in fit.fits.values()
    )
    expected = np.trapezoid(np.exp(-death_cumhaz - progression_cumhaz), death_cumhaz)
    actual = fit.predict(NEWDATA, times=[0, 240])["estimate"][:4]
    np.testing.assert_allclose(actual, [0, expected[0], 0, expected[1]], rtol=1e-6)

    population = mgus[:50]
    contrast = fit.standardise(
        population, times=240, at={"sex": NEWDATA.sex}, contrast="difference"
    )
    female_incidence, male_incidence = (
        fit.predict(population.assign(sex=sex), times=240)["estimate"][:50] for sex in NEWDATA.sex
    )
    assert contrast["estimate"][0] == pytest.approx((male_incidence - female_incidence).mean())


def test_loaded_fit_gives_identical_predictions(cox_fit, tmp_path):
    path = tmp_path / "causes.json"
    ar.save(cox_fit, path, exact=True)
    actual = ar.load(path).predict(NEWDATA, times=60)
    pd.testing.assert_frame_equal(actual, cox_fit.predict(NEWDATA, times=60))


def test_convergence_error_names_the_cause(mgus):
    separated_data = mgus[(mgus.sex == "male") | (mgus.status != "progression")]
    with pytest.raises(ar.ConvergenceError, match=r"For the cause 'progression'.*separation"):
        ar.competing(f"{RESPONSE} ~ sex * age", separated_data, cause="status", dist="cox")


def test_single_cause_fit_rejects_risk_prediction(cox_fit, tmp_path):
    death_fit = cox_fit.fits["death"]
    death_fit.save(tmp_path / "death.json")
    for fit in (death_fit, ar.load(tmp_path / "death.json")):
        assert (fit.predict(NEWDATA, "cumhaz", times=60)["estimate"] > 0).all()
        with pytest.raises(ar.ModelError, match="competing causes"):
            fit.predict(NEWDATA, "risk", times=60)
    death_fit.report(tmp_path / "death.html")
    assert "Cox regression" in (tmp_path / "death.html").read_text(encoding="utf-8")

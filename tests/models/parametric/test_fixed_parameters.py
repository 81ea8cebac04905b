"""Fits with `fixed`, against closed forms, offsets and the unconstrained maximum."""

import numpy as np
import pytest

import atrisk as ar
from tests.support.saved_models import Lomax

FORMULA = "Surv(time, event) ~ treated + risk"
EYES = ar.datasets.load("retinopathy")


@pytest.mark.parametrize("scale", ["aft", "ph"])
def test_fixed_shape_has_a_closed_form(scale):
    # With shape 2, time**2 is exponential, so the rate is events / sum(time**2).
    fit = ar.fit("Surv(time, event) ~ 1", EYES, scale=scale, fixed={"shape": 2})
    log_rate = np.log(EYES.event.sum() / (EYES.time**2).sum())
    multiplier = 1 if scale == "ph" else -0.5
    expected = [[multiplier * log_rate, abs(multiplier) / np.sqrt(EYES.event.sum())], [2, 0]]
    np.testing.assert_allclose(fit.baseline, expected, rtol=1e-6)
    assert fit.n_params == 1
    assert fit.aic == pytest.approx(2 - 2 * fit.loglik)


def test_fixed_coefficient_equals_an_offset():
    fit = ar.fit(FORMULA, EYES, fixed={"risk": -0.3})
    offset_fit = ar.fit("Surv(time, event) ~ treated + offset(-0.3 * risk)", EYES)
    assert fit.aic == pytest.approx(offset_fit.aic, abs=1e-7)
    assert fit.test_terms()[1:] == pytest.approx(offset_fit.test_terms()[1:], rel=1e-6)
    np.testing.assert_allclose(
        fit.predict(EYES.head(2), times=20), offset_fit.predict(EYES.head(2), times=20), rtol=1e-6
    )
    table = fit.tidy(method="profile").set_index("term")
    assert table.loc["risk", ["estimate", "conf.low", "conf.high"]].tolist() == [-0.3] * 3
    assert np.isnan(table.loc["risk", "p.value"])
    assert "flagged" not in fit.check().table.set_index("check").status["influence"]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"scale": "ph"}, ["Intercept", "risk"]),
        ({"scale": "ph", "ancillary": "~ risk"}, ["shape"]),
        ({}, ["Intercept", "treated[T.yes]", "risk", "shape"]),
        pytest.param({"dist": "spline"}, ["gamma1", "gamma3"], marks=pytest.mark.slow),
        pytest.param({"cure": True}, ["cure"], marks=pytest.mark.slow),
        pytest.param({"dist": Lomax}, ["scale", "risk"], marks=pytest.mark.slow),
        pytest.param({"frailty": "gamma", "cluster": "id"}, ["shape"], marks=pytest.mark.slow),
    ],
)
def test_fixing_parameters_at_their_estimates_recovers_the_maximum(options, names):
    free_fit = ar.fit(FORMULA, EYES, **options)
    fit = ar.fit(FORMULA, EYES, fixed=free_fit.estimates[names].to_dict(), **options)
    np.testing.assert_allclose(fit.estimates, free_fit.estimates, rtol=1e-5)
    assert fit.loglik == pytest.approx(free_fit.loglik, abs=1e-7)
    assert fit.n_params == free_fit.n_params - len(names)
    assert not fit.covariance.loc[names].to_numpy().any()


def test_likelihood_ratio_tests_respect_fixed_values():
    free_fit = ar.fit(FORMULA, EYES)
    exponential_fit = ar.fit("Surv(time, event) ~ treated", EYES, dist="exponential")
    test = ar.lrtest(ar.fit("Surv(time, event) ~ treated", EYES, fixed={"shape": 1}), free_fit)
    assert test[1:] == pytest.approx(ar.lrtest(exponential_fit, free_fit)[1:], rel=1e-6)
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(exponential_fit, ar.fit(FORMULA, EYES, fixed={"shape": 0.8}))


def test_saved_model_keeps_fixed_parameters(tmp_path):
    fit = ar.fit(FORMULA, EYES, fixed={"shape": 2, "risk": 0}, cluster="id")
    fit.save(tmp_path / "model.json")
    loaded_fit = ar.load(tmp_path / "model.json")
    assert "Fixed, not estimated: shape = 2, risk = 0" in str(loaded_fit)
    assert loaded_fit.to_dict() == fit.to_dict()
    assert fit.test_terms().df == 1


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"shap": 2}, "no parameter 'shap' to fix.*'shape'"),
        ({"shape": 0}, "strictly between 0 and inf"),
        ({"risk": "1"}, "must be a number"),
        (["shape"], "maps names to values"),
    ],
)
def test_invalid_fixed_values_are_rejected(fixed, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.fit(FORMULA, EYES, fixed=fixed)

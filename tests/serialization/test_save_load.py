"""A loaded model behaves as the original did."""

import json
import os

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.saved_models import (
    SAVED_MODELS_DIRECTORY,
    Lomax,
    compute_reference_values,
    fit_model_case,
    load_training_data,
    mark_slow_cases,
)

QUICK_CASES = ["cox", "cox_null", "cox_robust", "terms", "weibull"]


@pytest.mark.parametrize(
    "case_name", mark_slow_cases([*QUICK_CASES, "cox_frailty", "copula", "dropout"], QUICK_CASES)
)
def test_loaded_fit_equals_original(case_name, model_path):
    fit = fit_model_case(case_name)
    fit.save(model_path, exact=True)
    loaded_fit = ar.load(model_path, dist=Lomax)
    assert loaded_fit.summary() == fit.summary()
    assert json.dumps(loaded_fit.to_dict()) == json.dumps(fit.to_dict())
    assert compute_reference_values(loaded_fit) == compute_reference_values(fit)
    rows = load_training_data().iloc[20:26]
    pd.testing.assert_frame_equal(
        loaded_fit.simulate(rows, seed=1), fit.simulate(rows, seed=1), check_exact=True
    )
    resaved_path = model_path.with_name("resaved.json")
    loaded_fit.save(resaved_path, exact=True)
    assert resaved_path.read_text() == model_path.read_text()


def test_anonymised_file_keeps_call(model_path):
    fit = fit_model_case("cox")
    fit.save(model_path)
    assert ar.load(model_path).call == fit.call


@pytest.mark.parametrize("exact", [False, True])
def test_robust_cox_model_without_coefficients_round_trips(eyes, model_path, exact):
    fit = ar.fit("Surv(time, event) ~ 1", eyes, dist="cox", cluster="id")
    fit.save(model_path, exact=exact)
    np.testing.assert_allclose(
        compute_reference_values(ar.load(model_path)),
        compute_reference_values(fit),
        rtol=1e-12 if exact else 0.1,
    )


def test_empty_risk_intervals_are_preserved(model_path):
    data = {"entry": [0, 0, 0, 5, 5, 5], "time": [1, 2, 3, 6, 7, 8]}
    fit = ar.fit("Surv(time, 1) ~ 1", data, dist="cox", entry="entry")
    fit.save(model_path, exact=True)
    assert "(3, 5]" in ar.load(model_path).summary()


def test_interval_and_boolean_levels_round_trip(eyes, model_path):
    data = eyes.assign(band=pd.cut(eyes.risk, [0, 8, 10, 12]), adult=eyes.type == "adult")
    fit = ar.fit("Surv(time, event) ~ band * treated + strata(adult)", data, dist="cox")
    fit.save(model_path, exact=True)
    pd.testing.assert_frame_equal(
        ar.load(model_path).predict(data, times=9), fit.predict(data, times=9)
    )


def test_methods_that_need_training_data_raise():
    fit = ar.load(SAVED_MODELS_DIRECTORY / "cox-1.json")
    for method in (fit.contributions, fit.glance, lambda: fit.confint(method="profile")):
        with pytest.raises(ar.ModelError, match="needs the fitted rows"):
            method()


def test_load_requires_custom_distribution():
    with pytest.raises(ar.ModelError, match=r"'Lomax'.*dist="):
        ar.load(SAVED_MODELS_DIRECTORY / "custom-1.json")


def test_save_rejects_result_without_saved_kind(eyes, model_path):
    curve = ar.curve("Surv(time, event) ~ 1", eyes)
    for value in (curve, eyes):
        with pytest.raises(ar.ModelError, match=f"A {type(value).__name__} cannot be saved"):
            ar.save(value, model_path)
    assert not model_path.exists()


def test_formula_that_load_would_reject_is_not_saved(eyes, model_path):
    with pytest.raises(ar.ModelError, match="not allowed in a formula"):
        ar.fit("Surv(time, event) ~ np.cumsum(risk)", eyes, dist="cox").save(model_path)
    assert not model_path.exists()


def test_failed_write_preserves_existing_file(model_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    fit = ar.load(SAVED_MODELS_DIRECTORY / "cox-1.json")
    model_path.write_text("old")
    model_path.chmod(0o600)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(ar.DataError, match="No space left"):
            fit.save(model_path)
    assert [path.read_text() for path in model_path.parent.iterdir()] == ["old"]
    fit.save(model_path)
    assert model_path.stat().st_mode & 0o777 == 0o600

"""Contrasts between covariate settings, against coefficients and standardised predictions."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar

EYES = ar.datasets.load("retinopathy").assign(age=lambda rows: 1 + rows.id % 50)
TREATED = {"treated": "yes"}
UNTREATED = {"treated": "no"}
ESTIMATE_COLUMNS = ["estimate", "std.error", "conf.low", "conf.high"]


def fit_eyes(terms, **options):
    return ar.fit(f"Surv(time, event) ~ {terms}", EYES, **{"dist": "cox"} | options)


def test_ratio_needs_no_values_of_additive_covariates():
    fit = fit_eyes("treated + ns(risk, 2) * type + cut(age, c(0, 20, 99))")
    columns = ["estimate", "conf.low", "conf.high", "p.value"]
    table = fit.contrast(TREATED, UNTREATED)
    assert table.quantity.tolist() == ["hazard ratio"]
    np.testing.assert_allclose(table[columns], fit.tidy(exponentiate=True)[columns].head(1))


def test_ratio_combines_interaction_and_offset():
    fit = fit_eyes("treated * risk + offset(age / 100)")
    table = fit.contrast(TREATED | {"risk": 9, "age": 30}, UNTREATED | {"risk": 7, "age": 10})
    weights = np.array([1, 2, 9])
    assert np.log(table.estimate.item()) == pytest.approx(weights @ fit.coef + 0.2)
    log_scale_error = (table["std.error"] / table.estimate).item()
    assert log_scale_error == pytest.approx(np.sqrt(weights @ fit.vcov @ weights))


@pytest.mark.parametrize("options", [{"cluster": "id"}, {"dist": "weibull"}])
def test_curves_equal_standardisation_over_fitted_rows(options):
    fit = fit_eyes("treated + risk + strata(type)", **options)
    table = fit.contrast(TREATED, UNTREATED, times=[12, 36]).set_index("quantity")
    assert len(table) == 14
    for quantity in ("survival difference", "risk ratio", "rmst difference"):
        kind, contrast = quantity.split()
        expected = fit.standardise(
            EYES, kind, times=[12, 36], at={"treated": ["no", "yes"]}, contrast=contrast
        )
        np.testing.assert_allclose(
            table.loc[quantity, ESTIMATE_COLUMNS], expected[ESTIMATE_COLUMNS]
        )


def test_loaded_model_compares_complete_settings(tmp_path):
    fit = fit_eyes("treated + risk")
    fit.save(tmp_path / "model.json", exact=True)
    loaded_fit = ar.load(tmp_path / "model.json")
    settings = TREATED | {"risk": 9}, UNTREATED | {"risk": 9}
    table = loaded_fit.contrast(*settings, 24, kind="survival")
    pd.testing.assert_frame_equal(table, fit.contrast(*settings, 24, kind="survival"))
    first, second = fit.predict(list(settings), times=24).estimate
    assert table.estimate.tolist() == pytest.approx([first - second, first / second])
    with pytest.raises(ar.ModelError, match="Give 'risk' a value"):
        loaded_fit.contrast(TREATED, UNTREATED, 24, kind="survival")


def test_hazard_ratio_changes_with_time_under_ancillary_terms():
    fit = fit_eyes("treated", dist="weibull", ancillary="~ treated")
    hazards = fit.predict([TREATED, UNTREATED], "hazard", times=[6, 48]).estimate.to_numpy()
    table = fit.contrast(TREATED, UNTREATED, [6, 48], kind="ratio")
    np.testing.assert_allclose(table.estimate, hazards[:2] / hazards[2:])
    with pytest.raises(ar.ModelError, match="change with time"):
        fit.contrast(TREATED, UNTREATED)


def test_different_strata_have_curve_contrasts_but_no_ratio():
    fit = fit_eyes("risk + strata(treated)")
    assert fit.contrast(TREATED, UNTREATED, 24).quantity[0] == "survival difference"
    with pytest.raises(ar.ModelError, match="different strata"):
        fit.contrast(TREATED, UNTREATED)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (TREATED, UNTREATED, "depends on 'risk'"),
        (TREATED | {"risk": 9}, UNTREATED, "'risk' a value in both"),
        ({"treatd": "yes"}, UNTREATED, "Did you mean 'treated'"),
        ({"risk": [8, 9]}, {"risk": 7}, "one value"),
        ("yes", "no", "Give each setting"),
    ],
)
def test_invalid_settings_raise(first, second, message):
    with pytest.raises(ar.ModelError, match=message):
        fit_eyes("treated * risk").contrast(first, second)

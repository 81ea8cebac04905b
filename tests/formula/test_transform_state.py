"""A fitted formula stores the state of its calls, and reuses it for new rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.serialization.document import compute_checksum
from tests.support.formula_data import (
    RESPONSE,
    fit_cox,
    simulate_mixed_type_data,
)


@pytest.fixture
def data():
    return simulate_mixed_type_data()


def predict_survival(fit, rows):
    """Return the survival probability at time 0.5 for each of `rows`."""
    return fit.predict(rows, times=0.5)["estimate"].to_numpy()


@pytest.mark.parametrize(
    "terms",
    [
        "arm + offset(0.04 * center(age))",
        "arm + strata(age > np.median(age))",
        "I(scale(age) > 0) + I((age - mean(age)) / sd(age))",
        "arm + strata(sex == 'female', stage > 30)",
        "I(stage >= 10) * I(sex %in% c('female'))",
        "C(allele) + C(code)",
        "arm + strata(C(allele), C(code))",
        "cut(age, c(-Inf, quantile(age, c(0.3, 0.6)), Inf)):arm",
        "bs(center(age), knots=quantile(center(age), 0.5)) + relevel(sex, 'male')",
        "scale(ns(age, 3)) + C(stage, contr.sum)",
        "cr(age, df=3) + ifelse(age > median(age), sex, 'young')",
    ],
)
def test_prediction_is_independent_of_other_rows(data, terms, tmp_path):
    fit = fit_cox(terms, data)
    expected = predict_survival(fit, data)
    fit.save(tmp_path / "model.json", exact=True)
    rows = data.astype({"stage": str})
    for model in (fit, ar.load(tmp_path / "model.json")):
        for index in (0, 1, 2, data.age.idxmax()):
            assert predict_survival(model, rows.loc[[index]]) == pytest.approx(expected[index])
    reader = pickle.loads(pickle.dumps(fit._reader))
    expected_states = [encoder.transform_state for encoder in fit._reader.encoders.values()]
    assert [encoder.transform_state for encoder in reader.encoders.values()] == expected_states


def test_ancillary_terms_reuse_fitted_state(data):
    fit = ar.fit(f"{RESPONSE} ~ arm", data, ancillary="~ I(age > median(age))")
    assert predict_survival(fit, data[:1]) == pytest.approx(predict_survival(fit, data)[0])


def test_ifelse_condition_reuses_state_computed_before_dropping_rows(data):
    data["dose"] = data.arm.where(data.age > data.age.median())
    data.loc[data.age.nsmallest(30).index, "time"] = np.nan
    fit = fit_cox("ifelse(age > median(age), dose, 0)", data)
    reference_fit = fit_cox("dose", data.fillna({"dose": 0}))
    assert predict_survival(fit, data[:9]) == pytest.approx(
        predict_survival(reference_fit, data[:9].fillna({"dose": 0}))
    )


def test_rejects_unknown_label_in_stratum_condition(data):
    fit = fit_cox("arm + strata(sex == 'female')", data)
    with pytest.raises(ar.DataError, match="never saw"):
        fit.predict({"arm": 1, "sex": "Female"}, times=1)


def test_version_1_model_file_without_transform_state_loads_but_cannot_predict(data, tmp_path):
    path = tmp_path / "model.json"
    fit = fit_cox("arm + offset(center(age) / 50)", data)
    fit.save(path)
    document = json.loads(path.read_text())
    document["content"]["covariates"]["expressions"] = {}  # as migrated from format 1
    path.write_text(json.dumps(document | {"sha256": compute_checksum(document["content"])}))
    loaded_fit = ar.load(path)
    assert loaded_fit.coef.tolist() == fit.coef.tolist()
    with pytest.raises(ar.ModelError, match="save it again"):
        loaded_fit.predict(data, times=1)


def test_saved_model_omits_covariate_values_and_subject_identifiers(data, tmp_path):
    data["patient"] = [f"patient-{index}" for index in data.index]
    fit_cox("bs(age, df=4) + offset(patient == 'patient-7')", data).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert "patient-8" not in text
    assert not any(repr(age)[:9] in text for age in data.age.tolist())


def test_rounded_boundary_knots_leave_b_spline_predictions_unchanged(data):
    rounded_fit = fit_cox("bs(age, df=5)", data)
    exact_fit = fit_cox("bs(age, df=5, lower_bound=min(age), upper_bound=max(age))", data)
    rows = pd.DataFrame({"age": [20, 45, 60, 95]})
    assert predict_survival(rounded_fit, rows) == pytest.approx(
        predict_survival(exact_fit, rows), abs=1e-6
    )

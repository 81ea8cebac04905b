"""Files of every format load with the numbers that they had when they were written."""

import json

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.serialization.document import FORMAT_VERSION, compute_checksum
from tests.support.saved_models import (
    EXPECTED_VALUES_PATH,
    MODEL_CASES,
    SAVED_MODELS_DIRECTORY,
    Lomax,
    compute_reference_values,
    fit_model_case,
    mark_slow_cases,
)

EXPECTED_VALUES = json.loads(EXPECTED_VALUES_PATH.read_text())
QUICK_CASES = {"weibull", "terms", "cox", "cox_null", "cox_robust"}


def test_every_case_has_file_in_current_format():
    assert {f"{name}-{FORMAT_VERSION}.json" for name in MODEL_CASES} <= set(EXPECTED_VALUES)


@pytest.mark.parametrize("file_name", mark_slow_cases(EXPECTED_VALUES, QUICK_CASES))
def test_stored_file_gives_recorded_values(file_name, model_path):
    fit = ar.load(SAVED_MODELS_DIRECTORY / file_name, dist=Lomax)
    np.testing.assert_allclose(compute_reference_values(fit), EXPECTED_VALUES[file_name], rtol=1e-9)
    ar.save(fit, model_path)
    assert ar.load(model_path, dist=Lomax).summary() == fit.summary()


@pytest.mark.parametrize("case_name", sorted(MODEL_CASES))
def test_resaving_current_format_preserves_content(case_name, model_path):
    stored_path = SAVED_MODELS_DIRECTORY / f"{case_name}-{FORMAT_VERSION}.json"
    ar.save(ar.load(stored_path, dist=Lomax), model_path, exact=True)
    actual = json.loads(model_path.read_text())["content"]
    assert actual == json.loads(stored_path.read_text())["content"]


def test_format_2_jackknife_errors_are_migrated(model_path):
    # No stored file has these errors, which only exact=True writes, so one is assembled here.
    fit = fit_model_case("cox_robust")
    fit.save(model_path, exact=True)
    baseline = json.loads(model_path.read_text())["content"]["model"]["baseline"]
    jackknife_rows = baseline["errors"]["rows"]
    baseline["errors"]["rows"] = {
        "stratum": jackknife_rows["stratum_index"],
        "first": jackknife_rows["start_index"],
        "last": jackknife_rows["stop_index"],
        "risk": jackknife_rows["risk"],
        "jump": jackknife_rows["jump"],
        "unit": jackknife_rows["unit_index"],
    }
    document = json.loads((SAVED_MODELS_DIRECTORY / "cox_robust-2.json").read_text())
    document["content"]["model"]["baseline"].update(
        errors=baseline["errors"],
        hazard=baseline["hazard"],
        drift=baseline["negative_gradient"],
        centre=baseline["covariate_centre"],
        shift=baseline["linear_predictor_shift"],
    )
    model_path.write_text(json.dumps(document | {"sha256": compute_checksum(document["content"])}))
    new_row = {"treated": "yes", "type": "adult"}
    pd.testing.assert_frame_equal(
        ar.load(model_path).predict(new_row, times=[10, 40]), fit.predict(new_row, times=[10, 40])
    )

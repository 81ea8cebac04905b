"""Reference results from other software, their datasets, and assertions that compare with them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference"
REFERENCE_FITS = {
    case["name"]: case for case in json.loads((REFERENCE_DIRECTORY / "fits.json").read_text())
}
R_SURVIVAL_RESULTS = json.loads((REFERENCE_DIRECTORY / "survival.json").read_text())
ESTIMATE_AND_INTERVAL_COLUMNS = ["estimate", "conf.low", "conf.high"]


def read_reference_dataset(name):
    """Return the reference dataset called `name` as a data frame."""
    return pd.read_csv(REFERENCE_DIRECTORY / f"data/{name}.csv")


def list_model_cases(kind):
    """Return a pytest parameter for each case of `kind` in `models/everyday.json`."""
    cases = json.loads((REFERENCE_DIRECTORY / "models/everyday.json").read_text())
    return [pytest.param(case, id=case["name"]) for case in cases if case["model"]["kind"] == kind]


def read_case_data(case):
    """Return the data frame of a `case` from `list_model_cases`."""
    return pd.read_csv(REFERENCE_DIRECTORY / "models" / case["data"])


def assert_fit_matches(fit, loglik, coef, se):
    """Assert that `fit` has the reference `loglik`, `coef` and standard errors `se`."""
    assert fit.loglik == pytest.approx(loglik, abs=1e-4)
    np.testing.assert_allclose(fit.se, se, rtol=0.002)
    np.testing.assert_allclose((fit.coef - coef) / se, 0, atol=0.002)


def assert_curves_match(predict, expected, times, rmst_horizon):
    """Assert that `predict(kind, ...)` reproduces the `expected` results of R's survfit.

    Compare survival and cumulative hazard at `times`, the median, and the restricted mean survival
    time up to `rmst_horizon`.
    """
    survival = predict("survival", times=times)[["estimate", "std.error", "conf.low", "conf.high"]]
    expected_survival = [expected[key] for key in ("survival", "se", "low", "high")]
    np.testing.assert_allclose(survival.T, expected_survival)
    np.testing.assert_allclose(predict("cumhaz", times=times)["estimate"], expected["cumhaz"])
    expected_medians = np.array(expected["median"], float).reshape(-1, 3)
    np.testing.assert_allclose(predict("median")[ESTIMATE_AND_INTERVAL_COLUMNS], expected_medians)
    np.testing.assert_allclose(predict("rmst", times=rmst_horizon)["estimate"], expected["rmst"])

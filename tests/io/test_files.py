"""Tests that each supported file format gives the same result as a data frame."""

import numpy as np
import pytest

import atrisk as ar
from tests.support.input_files import (
    CSV_VARIANTS,
    FILE_WRITERS,
    assert_same_fit,
    fit_cox,
    format_csv,
)


@pytest.mark.parametrize("file_name", FILE_WRITERS)
def test_file_format_gives_same_fit_as_data_frame(eyes, tmp_path, file_name):
    eyes.loc[5, "time"] = np.nan
    eyes.loc[7, "treated"] = np.nan
    FILE_WRITERS[file_name](eyes, tmp_path / file_name)
    assert_same_fit(fit_cox(tmp_path / file_name), fit_cox(eyes))


def estimate_ipw_risks(data):
    column_roles = {
        "baseline": ["W1", "W2"],
        "covariates": [["L0"], ["L1"]],
        "treatment": ["A0", "A1"],
    }
    study = ar.Study(data, **column_roles, censoring=["C1", "C2"], outcome=["Y1", "Y2"])
    return ar.ipw(study, {"always": 1, "never": 0}, variance="ic").estimate


@pytest.mark.parametrize(
    "format_name",
    [*FILE_WRITERS, *(name for name in CSV_VARIANTS if name != "missing codes")],
)
def test_file_format_gives_same_ipw_estimate(tmp_path, format_name):
    cohort = ar.datasets.load("feedback").head(300)
    path = tmp_path / format_name
    if format_name in FILE_WRITERS:
        FILE_WRITERS[format_name](cohort, path)
    elif format_name in ("spaces", "write.table"):  # these cannot represent an empty cell
        path.write_bytes(CSV_VARIANTS[format_name](cohort.astype(object).mask(cohort.isna(), "NA")))
    else:
        path.write_bytes(CSV_VARIANTS[format_name](cohort))
    np.testing.assert_allclose(estimate_ipw_risks(path), estimate_ipw_risks(cohort), 1e-9)


@pytest.mark.parametrize(
    "file_name", ["a.xlsx", "a.xls", "a.parquet", "a.dta", "a.sav", "a.sas7bdat"]
)
def test_rejects_content_that_does_not_match_extension(eyes, tmp_path, file_name):
    (tmp_path / file_name).write_text(format_csv(eyes))
    with pytest.raises(ar.DataError, match=file_name):
        fit_cox(tmp_path / file_name)


def test_rejects_directory_path(tmp_path):
    with pytest.raises(ar.DataError, match="is a directory"):
        ar.curve("Surv(time, event) ~ 1", tmp_path)

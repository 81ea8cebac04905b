"""Tests of default and declared missing-value codes."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.input_files import (
    EYES_FORMULA,
    assert_same_fit,
    fit_cox,
    format_csv,
    get_data_summary,
)


def test_masks_declared_missing_codes(eyes, tmp_path):
    data_with_missing_codes = eyes.astype({"risk": object})
    data_with_missing_codes.loc[3, "time"] = -99
    data_with_missing_codes.loc[4, "risk"] = "Unknown"
    (path := tmp_path / "eyes.csv").write_text(
        format_csv(data_with_missing_codes, sep=";", decimal=",")
    )
    for data in (data_with_missing_codes, path):
        assert_same_fit(
            fit_cox(ar.Source(data, missing=[-99, "unknown"])), fit_cox(eyes.drop([3, 4]))
        )


def test_masks_date_and_single_precision_codes(dated_eyes):
    data_with_missing_codes = dated_eyes.assign(risk=dated_eyes.risk.astype(float))
    data_with_missing_codes.loc[3, "start"] = pd.Timestamp("1900-01-01")
    data_with_missing_codes.loc[4, "risk"] = np.float32(99.9)
    source = ar.Source(data_with_missing_codes, missing=["1900-01-01", 99.9])
    assert_same_fit(
        fit_cox(source, "Surv(days(start, end), event) ~ treated + risk"),
        fit_cox(dated_eyes.drop([3, 4])),
    )


def test_text_none_is_a_label_not_a_missing_code(eyes, tmp_path):
    (path := tmp_path / "eyes.csv").write_text(
        format_csv(eyes.replace({"treated": {"no": "None"}}))
    )
    assert_same_fit(ar.fit(EYES_FORMULA, path), ar.fit(EYES_FORMULA, eyes))


@pytest.mark.parametrize("placeholder", ["[Not Available]", "--", "'--"])
@pytest.mark.parametrize("column_name", ["time", "status"])
def test_reads_cancer_registry_placeholders_as_missing(cohort, tmp_path, placeholder, column_name):
    data = cohort.assign(status=np.where(cohort["event"], "1:DECEASED", "0:LIVING")).astype(str)
    data.loc[:9, column_name] = placeholder
    data.to_csv(path := tmp_path / "clinical.tsv", sep="\t", index=False)
    assert get_data_summary("Surv(time, status == '1:DECEASED') ~ 1", path).total_weight == 110


def test_default_missing_codes_can_be_disabled(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "region,time,event\nNA,1,1\nEU,2,1\n,3,1\nNA,4,0\nAS,3,1\nEU,5,1\n"
    )
    assert get_data_summary("Surv(time, event) ~ region", path).dropped_count == 3
    source = ar.Source(path, default_missing=False)
    assert get_data_summary("Surv(time, event) ~ region", source).dropped_count == 1

"""Tests of missing and invalid values in a survival data set."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.input_files import EYES_FORMULA, assert_same_fit


def test_drops_and_counts_rows_with_missing_values(eyes):
    incomplete_data = eyes.astype({"event": "Int64", "risk": float}).assign(unused=np.nan)
    incomplete_data.loc[[3, 4], "risk"] = np.nan
    incomplete_data.loc[[4, 9], "event"] = pd.NA
    incomplete_data.loc[20, "treated"] = None
    fit = ar.fit("Surv(time, event == 1) ~ treated + risk", incomplete_data)
    assert_same_fit(fit, ar.fit(EYES_FORMULA, eyes.drop([3, 4, 9, 20])))
    assert (
        "4 more left out for missing values in event == 1 (2), treated (1), risk (2)"
        in fit.summary()
    )


@pytest.mark.parametrize(
    ("column", "value", "message_pattern"),
    [
        ("time", -99.0, r"1 of 394 rows have a negative time.\n  row e7: time=-99.0"),
        ("time", np.inf, "infinite time"),
        ("time", 0.0, "event at time 0"),
        ("entry", 70.0, r"row e7: time=.*, entry=70.0\n.*Surv\(entry \+ time, event\)"),
        ("risk", np.inf, "no finite 'risk'.\n  row e7"),
        ("treated", "yes.", "'yes', 'yes.'"),
        ("risk", "high", "row e7: risk='high'"),
        ("treated", "yEs", "differ only in case, spacing or formatting: 'yEs', 'yes'"),
    ],
)
def test_reports_row_label_of_invalid_value(eyes, column, value, message_pattern):
    data = eyes.assign(entry=0.0, event=1).rename(index="e{}".format).astype({column: object})
    data.loc["e7", column] = value
    with pytest.raises(ar.DataError, match=message_pattern):
        ar.fit(EYES_FORMULA, data, entry="entry")


def test_rejects_series_as_cause(eyes):
    with pytest.raises(ar.ModelError, match="name of a column"):
        ar.curve("Surv(time, event) ~ 1", eyes, cause=eyes["type"])


@pytest.mark.parametrize("column", ["where", "problem", "mask", "message", "self"])
def test_reports_missing_cause_for_any_column_name(column):
    data = pd.DataFrame({"time": [1, 2, 3], "event": 1, column: ["relapse", "death", None]})
    with pytest.raises(ar.DataError, match=f"no cause.\n  row 2: {column}="):
        ar.curve("Surv(time, event) ~ 1", data, cause=column)
    data.loc[2, column] = "death"
    assert ar.curve("Surv(time, event) ~ 1", data, cause=column).causes == ["death", "relapse"]

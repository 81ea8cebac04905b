"""File writers, data and assertions for the tests of reading input."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from typer.testing import CliRunner

import atrisk as ar
from atrisk.cli import app

EYES_FORMULA = "Surv(time, event) ~ treated + risk"
NULL_FORMULA = "Surv(time, event) ~ 1"


def simulate_cohort():
    """Return 120 right-censored rows with the columns `time`, `event` and `x`."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "time": rng.exponential(size=120).round(4) + 0.01,
            "event": rng.binomial(1, 0.6, 120),
            "x": rng.normal(size=120).round(3),
        }
    )


def fit_cox(data, formula=EYES_FORMULA, **options):
    return ar.fit(formula, data, dist="cox", **options)


def get_data_summary(formula, data):
    return fit_cox(data, formula).census


def assert_same_fit(actual, expected):
    """Assert equal row counts, log-likelihoods and coefficients, up to rounding error."""
    assert actual.n == expected.n
    actual_values = [actual.loglik, *actual.coef]
    expected_values = [expected.loglik, *expected.coef]
    np.testing.assert_allclose(actual_values, expected_values, rtol=1e-9)
    np.testing.assert_allclose(actual_values, expected_values, rtol=0, atol=1e-8)


def get_error_message(formula, data):
    """Return the message of the DataError that `ar.curve(formula, data)` must raise."""
    with pytest.raises(ar.DataError) as error_info:
        ar.curve(formula, data)
    return str(error_info.value)


def run_curve_command(path, formula, *arguments):
    """Run `atrisk curve` on `path` with extra `arguments`, and return its CSV output."""
    result = CliRunner().invoke(app, ["curve", str(path), formula, "--csv", "-", *arguments])
    assert result.exit_code == 0, result.output
    return result.stdout


def format_csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n", **options})


def write_workbook_with_title(frame, path):
    """Write `frame` to the second sheet of a workbook, offset below a merged title cell."""
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"variable": frame.columns}).to_excel(
            workbook, sheet_name="Codes", index=False
        )
        frame.to_excel(
            workbook, sheet_name="Data", startrow=3, startcol=1, index=False, na_rep="NA"
        )
        workbook.sheets["Data"]["B1"] = "Follow-up, second wave"
        workbook.sheets["Data"].merge_cells("B1:E1")


# Functions that write a data frame to a path, keyed by file name.
FILE_WRITERS = {
    "plain.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "with title.xlsx": write_workbook_with_title,
    "as text.XLSX": lambda frame, path: frame.astype(str).to_excel(path, engine="openpyxl"),
    "data.parquet": lambda frame, path: frame.set_index(frame.columns[1]).to_parquet(path),
    "data.feather": lambda frame, path: frame.to_feather(path),
    "data.dta": pyreadstat.write_dta,
    "data.sav": pyreadstat.write_sav,
    "data.sas7bdat": pyreadstat.write_sas7bdat,
    "data.xpt": pyreadstat.write_xport,
}


# Functions that encode a data frame as delimited text, keyed by description.
CSV_VARIANTS = {
    "semicolons and decimal commas": lambda frame: format_csv(frame, sep=";", decimal=",").encode(),
    "tabs in utf-16": lambda frame: format_csv(frame, sep="\t").encode("utf-16"),
    "spaces": lambda frame: format_csv(frame, sep=" ").encode(),
    "excel utf-8": lambda frame: format_csv(frame, lineterminator="\r\n").encode("utf-8-sig"),
    "carriage returns": lambda frame: format_csv(frame, lineterminator="\r").encode(),
    "windows-1252": lambda frame: format_csv(frame.assign(site="Hôpital général")).encode("cp1252"),
    "titles": lambda frame: (
        "Eye study; wave 2\nExported,2020,,,,\n\n" + format_csv(frame)
    ).encode(),
    "separator hint": lambda frame: ("sep=;\n" + format_csv(frame, sep=";")).encode(),
    "empty rows": lambda frame: (
        format_csv(frame).replace("\n14,", "\n\n,,,,,\n14,") + ",,,,,\n"
    ).encode(),
    "padding": lambda frame: format_csv(frame).replace(",", " , ").encode(),
    "uppercase header": lambda frame: format_csv(frame.rename(columns=str.upper)).encode(),
    "row names and quotes": lambda frame: format_csv(frame, index=True, quoting=1).encode(),
    "write.table": lambda frame: format_csv(frame, sep=" ", index=True, index_label=False).encode(),
    "multiline cells": lambda frame: format_csv(frame.assign(note="moved,\nlost")).encode(),
    "trailing separator": lambda frame: format_csv(frame).replace("\n", ",\n").encode(),
    "missing codes": lambda frame: (
        format_csv(frame) + "1,NA,1,no,adult,9\n1,2,1,no,adult,.\n"
    ).encode(),
}

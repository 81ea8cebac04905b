"""Tests of the workbook reader."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

import atrisk as ar
from tests.support.input_files import (
    assert_same_fit,
    fit_cox,
)


def test_requires_sheet_option_when_several_sheets_match(eyes, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "eyes.xlsx") as workbook:
        eyes.head(100).to_excel(workbook, sheet_name="Pilot")
        eyes.to_excel(workbook, sheet_name="Final")
    with pytest.raises(ar.DataError, match=r"'Pilot', 'Final'.*--sheet"):
        fit_cox(path)
    with pytest.raises(ar.DataError, match="Did you mean 'Final'"):
        fit_cox(ar.Source(path, sheet="Finl"))
    assert_same_fit(fit_cox(ar.Source(path, sheet="Final")), fit_cox(eyes))


def test_copies_merged_cell_to_each_row(eyes, tmp_path):
    eyes.set_index(["id", "treated"]).to_excel(path := tmp_path / "eyes.xlsx", merge_cells=True)
    np.testing.assert_allclose(fit_cox(path, cluster="id").se, fit_cox(eyes, cluster="id").se)


@pytest.mark.parametrize("value", ["unknown", "#DIV/0!", datetime.date(2020, 5, 1)])
def test_reports_row_number_of_non_numeric_cell(eyes, tmp_path, value):
    eyes.to_excel(path := tmp_path / "eyes.xlsx", index=False)
    workbook = openpyxl.load_workbook(path)
    workbook.active["F300"] = value
    workbook.save(path)
    with pytest.raises(ar.DataError, match=f"row 300: risk='{value}"):
        fit_cox(path)

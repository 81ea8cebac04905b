"""Tests of the formatting of numbers and tables."""

import math

import pandas as pd
import pytest

from atrisk.core import tables


def test_aligns_first_column_left_and_other_columns_right():
    lines = tables.format_table(["term", "coef"], [["age", "1"], ["treatment", "-0.25"]])
    assert lines == ["term        coef", "age            1", "treatment  -0.25"]


def test_formats_four_significant_digits():
    assert tables.format_numbers(0.5, 1234.4, math.nan) == ["0.5000", "1234", "-"]


@pytest.mark.parametrize(
    ("p", "expected_cell", "expected_clause"),
    [(0.03125, "0.0312", "p = 0.0312"), (9e-5, "<0.0001", "p < 0.0001")],
)
def test_formats_p_values(p, expected_cell, expected_clause):
    assert tables.format_p_value(p) == expected_cell
    assert tables.format_p_value_clause(p) == expected_clause


def test_summary_renders_table_rows_as_escaped_html():
    summary = tables.Summary.from_sections(
        [["Title"], [], tables.format_table(["term", "n"], [["a<b", "1"]])]
    )
    assert repr(summary) == "Title\n\nterm  n\na<b   1"
    markup = summary._repr_html_()
    assert "<p>Title</p>" in markup
    assert "a&lt;b</th><td>1</td>" in markup


def test_csv_escapes_formula_text_but_not_negative_numbers():
    frame = pd.DataFrame({"label": ["=1+1"], "value": [-1.5]})
    assert tables.format_csv(frame) == '"label","value"\n"\'=1+1",-1.5\n'


def test_replaces_non_finite_values_for_json():
    frame = pd.DataFrame({"value": [1.0, math.nan, -math.inf]})
    assert tables.replace_nonfinite_with_none(frame)["value"].tolist() == [1.0, None, None]

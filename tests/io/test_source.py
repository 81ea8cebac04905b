"""Tests of the layout options of `Source` and their command-line equivalents."""

import pandas as pd
import pytest

import atrisk as ar
from tests.support.input_files import NULL_FORMULA, get_error_message, run_curve_command

EXPECTED_DATA = pd.DataFrame({"time": [1.5, 980, 1250], "event": [1, 0, 1]})


def assert_same_curve(actual, expected):
    pd.testing.assert_frame_equal(actual.tidy(), expected.tidy())


@pytest.mark.parametrize(
    ("content", "options", "arguments"),
    [
        ("time:event\n1.5:1\n980:0\n1250:1", {"separator": ":"}, "--separator :"),
        ("time\tevent\n1.5\t1\n980\t0\n1250\t1", {"separator": "tab"}, "--separator tab"),
        ("time;event\n1,5;1\n980;0\n1.250;1", {"decimal": ","}, "--decimal ,"),
        ('time,event\n1.5,1\n980,0\n"1,250.0",1', {"decimal": "."}, "--decimal ."),
        ("time,event\n7,1\ntime,event\n1.5,1\n980,0\n1250,1", {"header_row": 3}, "--header-row 3"),
        ('"a\ntime,event\ntime,event\n1.5,1\n980,0\n1250,1', {"skip_rows": 2}, "--skip-rows 2"),
        (
            "time,event\ndays,0/1\n1.5,1\n980,0\n1250,1\n9,9",
            {"skip_rows": [2, 6]},
            "--skip-rows 2,6-6",
        ),
        ("1.5;1\n980;0\n1250;1", {"column_names": ["time", "event"]}, "--column-names time,event"),
        (
            "a b\n1.5 1\n980 0\n1250 1",
            {"column_names": ["time", "event"], "header_row": 1},
            "--column-names time,event --header-row 1",
        ),
        ("time,event,x\n1.5,1\n980,0,a\n1250,1", {"pad_short_rows": True}, "--pad-short-rows"),
    ],
)
def test_layout_option_applies_to_text_file(tmp_path, content, options, arguments):
    (path := tmp_path / "a.txt").write_text(content)
    EXPECTED_DATA.to_csv(clean_path := tmp_path / "clean.csv", index=False)
    assert_same_curve(
        ar.curve(NULL_FORMULA, ar.Source(path, **options)), ar.curve(NULL_FORMULA, EXPECTED_DATA)
    )
    output = run_curve_command(path, NULL_FORMULA, *arguments.split())
    assert output == run_curve_command(clean_path, NULL_FORMULA)


@pytest.mark.parametrize(
    ("leading_rows", "options"),
    [
        ([], {"column_names": ["time", "event"], "decimal": ","}),
        ([["time", "event"], [7, 1], ["time", "event"]], {"header_row": 3}),
        ([["time", "event"], [7, 1], ["time", "event"]], {"skip_rows": 2}),
        ([["time", "event"], ["days", "0/1"]], {"skip_rows": [2]}),
    ],
)
def test_layout_option_applies_to_workbook(tmp_path, leading_rows, options):
    rows = pd.DataFrame([*leading_rows, *EXPECTED_DATA.to_numpy().tolist()])
    rows.to_excel(path := tmp_path / "a.xlsx", index=False, header=False)
    assert_same_curve(
        ar.curve(NULL_FORMULA, ar.Source(path, **options)), ar.curve(NULL_FORMULA, EXPECTED_DATA)
    )


def test_skipped_rows_keep_row_numbers(tmp_path):
    (path := tmp_path / "a.csv").write_text("title\ntime,event\ndays,flag\n1,1\n-2,1\n")
    assert "row 5: time=-2.0" in get_error_message(NULL_FORMULA, ar.Source(path, skip_rows=[1, 3]))


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "::"},
        {"decimal": ";"},
        {"header_row": 0},
        {"header_row": 2, "skip_rows": 2},
        {"skip_rows": -1},
        {"skip_rows": [0]},
        {"separator": ","},  # does not apply to a data frame
    ],
)
def test_rejects_invalid_options(options):
    with pytest.raises(ar.ModelError, match=next(iter(options))):
        ar.curve(NULL_FORMULA, ar.Source(EXPECTED_DATA, **options))

"""Tests that each hint in an error message works when pasted into Python or a shell."""

import ast
import re
import shlex

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import atrisk as ar
from tests.support.input_files import (
    NULL_FORMULA,
    get_data_summary,
    get_error_message,
    run_curve_command,
)

OPTION_HINT_PATTERN = re.compile(r"ar\.Source\(data, (\w+)=(.*?)\), or (--.*?) in a terminal")


@pytest.mark.parametrize(
    ("content", "formula", "hint_index", "expected_times"),
    [
        ("time,event\n1,1\n2,1\n---,1", NULL_FORMULA, 0, [1, 2]),
        ('time,event\n1,1\n2,1\n"lost, moved",1\nn\'a,1', NULL_FORMULA, 0, [1, 2]),
        ("time,event\n1,1\n2,1\n3,?", NULL_FORMULA, 0, [1, 2]),
        ("time,event\n1,Dead\n2,Dead\n3,Not Reported", NULL_FORMULA, 0, [1, 2]),
        ("time,s\n1,ill\n2,ill\n3,Unknown", "Surv(time, s == 'ill') ~ 1", 0, [1, 2]),
        ("time,event,x\n1,1,a\n2,1\n", NULL_FORMULA, 0, [1, 2]),
        ("time;event\n980;1\n1.250;1", NULL_FORMULA, 0, [1.25, 980]),
        ("time;event\n980;1\n1.250;1", NULL_FORMULA, 1, [980, 1250]),
        ('time,event\n980.5,1\n"1,250.5",1', NULL_FORMULA, 0, [980.5, 1250.5]),
        ("a,b,event\n01/02/2020,02/03/2020,1", "Surv(days(a, b), event) ~ 1", 0, [30]),
        ("a,b,event\n01/02/2020,02/03/2020,1", "Surv(days(a, b), event) ~ 1", 1, [32]),
        ("b,event\n2020-01-03,1\n9999-12-31,1", "Surv(days('2020-01-01', b), event) ~ 1", 0, [2]),
        ("time,event,x\n1,1,1\n2,1,1\n3,1,1a", "Surv(time, event) ~ strata(x)", 1, [1, 2, 3]),
        ("time,s\n1,AA\n2,AA\n0.5,Aa", "Surv(time + 0, s != 'Aa' | time < 1) ~ 1", 0, [0.5, 1, 2]),
    ],
)
def test_option_hints_work_when_pasted(tmp_path, content, formula, hint_index, expected_times):
    (path := tmp_path / "a.csv").write_text(content)
    name, python_literal, cli_arguments = OPTION_HINT_PATTERN.findall(
        get_error_message(formula, path)
    )[hint_index]
    curve = ar.curve(formula, ar.Source(path, **{name: ast.literal_eval(python_literal)}))
    assert sorted(curve.tidy()["time"]) == expected_times
    output = run_curve_command(path, formula, *shlex.split(cli_arguments))
    assert len(output.splitlines()) == 1 + len(expected_times)


def test_missing_value_hint_includes_already_declared_codes():
    data = {"time": ["1", "-99", "lost", "2"], "event": [1] * 4}
    _, python_literal, _ = OPTION_HINT_PATTERN.search(
        get_error_message(NULL_FORMULA, ar.Source(data, missing=-99))
    ).groups()
    curve = ar.curve(NULL_FORMULA, ar.Source(data, missing=ast.literal_eval(python_literal)))
    assert curve.tidy()["time"].tolist() == [1, 2]


def test_sheet_hint_works_when_pasted(tmp_path):
    data = pd.DataFrame({"time": [1.5, 980, 1250], "event": [1, 0, 1]})
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as workbook:
        for name in ("2020", "Wave 2"):
            data.to_excel(workbook, sheet_name=name)
    name, python_literal, cli_arguments = OPTION_HINT_PATTERN.search(
        get_error_message(NULL_FORMULA, path)
    ).groups()
    assert (
        get_data_summary(
            NULL_FORMULA, ar.Source(path, **{name: ast.literal_eval(python_literal)})
        ).total_weight
        == 3
    )
    assert run_curve_command(path, NULL_FORMULA, *shlex.split(cli_arguments))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("status", ["well", "Crohn's", "well"]),
        ("vital status", ["well", 'so-called "ill"', "well"]),
        ("status", [0, 2, 1]),
        ("status", ["Alive", "Relapse", "Lost"]),
        ("CNSR", [1, 0, 1]),
        ("os_cnsr", [1, 0, 2]),
        ("censored", ["yes", "no", "yes"]),
        ("alive", [True, False, True]),
    ],
)
def test_event_condition_hints_work_when_pasted(name, values):
    data = {"time": [1, 2, 3], name: values}
    message = get_error_message(f"Surv(time, `{name}`) ~ 1", data)
    conditions = re.findall(rf"(`{name}` == .*?)\.?$", message, re.MULTILINE)
    curves = [ar.curve(f"Surv(time, {condition}) ~ 1", data) for condition in conditions]
    expected = ar.curve(NULL_FORMULA, {"time": [1, 2, 3], "event": [0, 1, 0]}).tidy()
    assert any(curve.tidy().equals(expected) for curve in curves)


def test_suggested_condition_counts_missing_status_as_censored():
    data = {"time": [1, 2, 3], "status": ["Alive", "Dead", "[Not Available]"]}
    condition = get_error_message("Surv(time, status != 'Alive') ~ 1", data).splitlines()[-1]
    data_summary = get_data_summary(f"Surv(time, {condition}) ~ 1", data)
    assert (data_summary.total_weight, data_summary.event_weight) == (3, 1)


def test_value_label_hints_work_when_pasted(tmp_path):
    data = pd.DataFrame({"time": [1.0, 2, 888], "event": [0.0, 1, 1]})
    labels = {"time": {888: "lost"}, "event": {0: "Death from any cause", 1: "In remission"}}
    pyreadstat.write_sav(data, path := tmp_path / "a.sav", variable_value_labels=labels)
    missing_hint, labels_hint = OPTION_HINT_PATTERN.findall(get_error_message(NULL_FORMULA, path))
    assert run_curve_command(path, NULL_FORMULA, labels_hint[2])
    source = ar.Source(path, missing=ast.literal_eval(missing_hint[1]))
    condition = get_error_message(NULL_FORMULA, source).splitlines()[1]
    table = ar.curve(f"Surv(time, {condition}) ~ 1", source).tidy()
    np.testing.assert_allclose(table["estimate"], 0.5)

"""The correspondence between command-line options and Python keyword arguments."""

import inspect
from dataclasses import fields

import pytest
import typer

import atrisk as ar
from atrisk.cli import app
from atrisk.cli.curve_options import CurveAnalysisOptions
from atrisk.cli.model_options import RegressionOptions
from tests.support.command_line import run_command, run_json_command

OUTPUT_OPTION_NAMES = {
    "as_json",
    "csv",
    "report",
    "plot",
    "plot_kind",
    "plot_option",
    "save",
    "exact",
}
# The options that call a method of the result, which has their keywords.
METHOD_OPTION_NAMES = {"check", *(field.name for field in fields(CurveAnalysisOptions))}


def get_option_names(command_name):
    command = typer.main.get_command(app).commands[command_name]
    return {parameter.name for parameter in command.params}


def get_keyword_names(function_name):
    """Return the keyword-only parameter names of an atrisk function and of `Source`."""
    functions = inspect.unwrap(getattr(ar, function_name)), ar.Source.__init__
    return {name for function in functions for name in inspect.getfullargspec(function).kwonlyargs}


@pytest.mark.parametrize(
    ("command_name", "function_name"),
    [
        ("copula", "fit_copula"),
        ("check", "fit"),
        *((name, name) for name in ("fit", "curve", "competing", "sensitivity")),
    ],
)
def test_every_python_keyword_has_a_cli_option(command_name, function_name):
    assert get_keyword_names(function_name) <= get_option_names(command_name)


@pytest.mark.parametrize("name", ["fit", "curve", "competing"])
def test_every_cli_option_is_a_python_keyword(name):
    option_names = get_option_names(name) - OUTPUT_OPTION_NAMES - {"file", "formula"}
    assert option_names - METHOD_OPTION_NAMES <= get_keyword_names(name)


def test_parses_terms_by_parameter_name():
    options = RegressionOptions(ancillary="sigma ~ sex; Q ~ age + sex", dependence=" ~ sex")
    expected = {"ancillary": {"sigma": "~ sex", "Q": "~ age + sex"}, "dependence": " ~ sex"}
    assert options.to_keywords() == expected


def test_applies_date_order_and_missing_value_codes(tmp_path):
    path = tmp_path / "dates.csv"
    path.write_text("a;b;died\n01/02/2020;02/03/2020;1\n01/02/2020;-9;1\n")
    arguments = "curve", path, "Surv(days(a, b), died) ~ 1", "--missing", "-9"
    assert "--dates dmy" in run_command(*arguments, "--json").stderr
    assert run_json_command(*arguments, "--dates", "mdy")["steps"][0]["time"] == 32

"""Messages of commands name their options, and commands reach the options of plots and tables."""

from pathlib import Path

import pytest

import atrisk as ar
from atrisk.cli.message_syntax import to_command_syntax
from atrisk.cli.parsing import parse_plot_options
from tests.support.command_line import FULL_FORMULA, run_command, run_cox_command, run_json_command

VALUE_OPTION_NAMES = "times", "dist", "time_varying", "entry", "knots", "cure", "decimal"
IS_FLAG_BY_OPTION = dict.fromkeys(VALUE_OPTION_NAMES, False) | {"firth": True, "robust": True}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give times=, as in times=[12, 24].", "Give --times, as in --times 12,24."),
        ('time_varying= requires dist="cox".', "--time-varying requires --dist cox."),
        ('Use time_varying={"x": "log(t)"}.', "Use --time-varying 'x=log(t)'."),
        ("A row's firth=True isn't robust=False.", "A row's --firth isn't --no-robust."),
        ("Try cure=True or knots=[12].", "Try --cure '~ 1' or --knots 12,."),
        ("Use contrast() with times=.", "Use atrisk contrast with --times."),
    ],
)
def test_keywords_become_options(message, expected):
    assert to_command_syntax(message, IS_FLAG_BY_OPTION) == expected


@pytest.mark.parametrize(
    "message",
    [
        "Write ns(age, knots=3), or strata().",
        "2 rows are invalid.\n  row 3: entry=4.0, time=2.0",
        "The groups are dist=near; dist=far.",
        "The column holds 'times=3'.",
        'Pass decimal="," (--decimal ,).',
        "Give seed=3.",
    ],
)
def test_other_text_is_unchanged(message):
    assert to_command_syntax(message, IS_FLAG_BY_OPTION) == message


@pytest.mark.usefixtures("example_directory")
def test_error_of_a_command_names_its_option():
    invocation = run_cox_command("--firth", "--time-varying", "risk=t")
    assert "with --time-varying does not support --firth" in invocation.stderr
    invocation = run_cox_command("--plot", "plot.svg", "--plot-kind", "hazard_ratio")
    assert "needs one fit with --time-varying" in invocation.stderr


def test_plot_options_are_typed():
    options = parse_plot_options(["at-risk=false", "ticks=0,1.5", "term=ns(age, 3)"])
    assert options == {"at_risk": False, "ticks": [0, 1.5], "term": "ns(age, 3)"}


@pytest.mark.usefixtures("example_directory")
def test_options_reach_plots_tables_and_subgroups():
    run_cox_command("--plot", "plot.svg", "--plot-kind", "schoenfeld", "--plot-option", "term=risk")
    assert "ratio, risk" in Path("plot.svg").read_text(encoding="utf-8")
    arguments = "eyes.csv", FULL_FORMULA, "--dist", "cox"
    table_options = "--time-varying", "risk=t", "--times", "7", "--plot-kind", "forest"
    invocation = run_command("table", *arguments, *table_options, "--plot", "plot.svg")
    assert "risk, at time 7" in invocation.stdout
    assert "risk, at time 7" in Path("plot.svg").read_text(encoding="utf-8")
    by = "type, cut(risk, c(0, 9, 12))"
    output = run_json_command("subgroups", *arguments, "--treatment", "treated", "--by", by)
    assert len(output["interactions"]) == 2


@pytest.mark.usefixtures("example_directory")
def test_curve_gives_estimates_at_times():
    formula = "Surv(time, event) ~ treated"
    rows = run_json_command("curve", "eyes.csv", formula, "--times", "12,24")["estimates"]
    expected = ar.curve(formula, "eyes.csv").predict(times=[12, 24])["estimate"]
    assert [row["estimate"] for row in rows] == pytest.approx(list(expected))

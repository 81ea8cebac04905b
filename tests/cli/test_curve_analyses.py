"""The tests, contrasts and pseudo-values of `atrisk curve`."""

import pandas as pd
import pytest

import atrisk as ar
from tests.support.command_line import (
    RETINOPATHY_PATH,
    TREATMENT_FORMULA,
    run_command,
    run_json_command,
)


def test_tables_equal_those_of_methods_and_reach_report(tmp_path):
    curve = ar.curve(TREATMENT_FORMULA, RETINOPATHY_PATH, conf_type="log")
    options = "--contrast rmst --times 24,48 --ratio --reference yes --conf-type log"
    options += " --gamma 1 --trend 1,2 --pairwise bh"
    report_path = tmp_path / "report.html"
    output = run_json_command(
        "curve", RETINOPATHY_PATH, TREATMENT_FORMULA, *options.split(), "--report", report_path
    )
    expected = curve.contrast("rmst", times=[24, 48], scale="ratio", reference="yes")
    pd.testing.assert_frame_equal(pd.DataFrame(output["contrasts"]), expected)
    tests = output["weighted_tests"] + output["pairwise_tests"]
    expected_statistics = [curve.logrank(gamma=1).statistic] * 3  # with two groups, all agree
    assert [test["statistic"] for test in tests] == pytest.approx(expected_statistics)
    assert output["steps"][0]["conf.low"] == pytest.approx(curve.tidy()["conf.low"][0])
    for title in ("Ratios of rmst", "Fleming-Harrington(0, 1)", "restricted mean survival time"):
        assert title in report_path.read_text()


def test_pseudo_values_replace_summary():
    options = ["--cause", "type", "--pseudo-values", "risk", "--times", "24"]
    output = run_json_command("curve", RETINOPATHY_PATH, TREATMENT_FORMULA, *options)
    curve = ar.curve(TREATMENT_FORMULA, RETINOPATHY_PATH, cause="type")
    expected = curve.pseudo_values("risk", times=24)
    pd.testing.assert_frame_equal(pd.DataFrame(output["pseudo_values"]), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ratio", "need --contrast"),
        ("--cause type --gamma 1", "takes only --rho"),
        ("--pseudo-values rmst", "takes --times"),
    ],
)
def test_unused_options_raise(options, message):
    invocation = run_command("curve", RETINOPATHY_PATH, TREATMENT_FORMULA, *options.split())
    assert invocation.exit_code != 0
    assert message in invocation.stderr

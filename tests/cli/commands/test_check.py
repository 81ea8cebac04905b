"""The `atrisk check` command."""

import pytest

from tests.support.command_line import run_command, run_json_command
from tests.support.dependent_censoring import simulate_dropout_trial
from tests.support.reference import R_SURVIVAL_RESULTS, REFERENCE_DIRECTORY

VETERAN_PATH = REFERENCE_DIRECTORY / "data/veteran.csv"


def test_proportional_hazards_statistic_matches_r():
    arguments = "check", VETERAN_PATH, "Surv(time, event) ~ karno + celltype", "--dist", "cox"
    output = run_json_command(*arguments)
    assert "proportional hazards" in output["flagged"]
    expected = R_SURVIVAL_RESULTS["checks_factor"]["zph"][-1][0]
    assert output["table"][1]["statistic"] == pytest.approx(expected)
    assert "flagged  The data do not agree" in run_command(*arguments).stdout


def test_report_uses_thresholds_and_omits_row_labels(tmp_path):
    report_path = tmp_path / "report.html"
    arguments = "check", VETERAN_PATH, "Surv(time, event) ~ karno", "--dist", "cox"
    options = "--alpha", "1e-9", "--influence", "0.01", "--report", report_path
    assert "flagged  The row" in run_command(*arguments, *options).stdout
    html = report_path.read_text(encoding="utf-8")
    for text in ("agree with proportional", "names them", ".check(alpha=1e-09, influence=0.01)"):
        assert text in html
    assert not any(text in html for text in ("do not agree", "The row", "could not be drawn"))


@pytest.mark.slow
def test_explains_checks_not_run_under_informative_censoring(tmp_path):
    path = tmp_path / "trial.csv"
    simulate_dropout_trial(0, 500).to_csv(path, index=False)
    options = "--censoring", "~ x + z", "--administrative", "1.2", "--tau", "0.5"
    summary = run_command("check", path, "Surv(time, event) ~ x", *options).stdout
    assert "when dropout depends" in " ".join(summary.split())

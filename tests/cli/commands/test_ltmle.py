"""The `atrisk ltmle` command."""

import json
from importlib import resources

import pytest

import atrisk as ar
from tests.support.causal_cohorts import SURVIVAL_OUTCOME
from tests.support.command_line import run_command

WIDE_FORMAT_ARGUMENTS = (
    "--baseline W1,W2 --covariates L0,M0 --covariates L1,M1 --covariates L2,M2 "
    "--treatment A0,A1,A2 --censoring C1,C2,C3 --outcome Y1,Y2,Y3"
)
CONFIG_TEXT = """
[study]
id = "id"
time = "year"
baseline = ["age"]
covariates = ["log_bili", "albumin"]
treatment = "drug"
outcome = "death"
competing = "transplant"
survival = true

[regimes]
active = "penicillamine"
placebo = "placebo"

[options]
history = 0
variance = "jackknife"
"""


def run_ltmle(dataset_name, *arguments):
    path = resources.files("atrisk.datasets") / f"{dataset_name}.csv"
    return run_command("ltmle", path, *arguments)


def test_json_output_matches_python_api():
    regimes = ["--regime", "high=pmax(L{t}, 0) > 0", "--regime", "late=0,0,1"]
    output = json.loads(
        run_ltmle("feedback", *WIDE_FORMAT_ARGUMENTS.split(), *regimes, "--curve", "--json").stdout
    )
    study = ar.Study(ar.datasets.load("feedback"), **SURVIVAL_OUTCOME.column_roles)
    result = ar.ltmle(study, {"high": "L{t} > 0", "late": [0, 0, 1]})
    assert output["estimate"] == pytest.approx(result.estimate.to_dict())
    assert output["contrasts"][0]["ci"] == pytest.approx(result.contrast("high", "late").ci)
    assert [row["risk"] for row in output["curve"]] == pytest.approx(list(result.curve()["risk"]))


def test_command_line_option_overrides_config_file(tmp_path):
    (path := tmp_path / "study.toml").write_text(CONFIG_TEXT)
    output = run_ltmle("pbc", "--config", str(path), "--variance", "ic", "--diagnostics").stdout
    for expected_text in (
        "312 people, 5 visits",
        "active vs placebo, ratio",
        "errors: ic.",
        "Balance",
    ):
        assert expected_text in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--outcome Y1", "Name the treatment with --treatment"),
        (f"{WIDE_FORMAT_ARGUMENTS} --regime L0>=0", "needs a unique name"),
        (f"{WIDE_FORMAT_ARGUMENTS} --estimator tmle", "Did you mean 'ltmle'"),
        (f"{WIDE_FORMAT_ARGUMENTS} --censored-when 0", "after being censored"),
        ("--config absent.toml", "Cannot read the settings"),
    ],
)
def test_reports_invalid_arguments(arguments, message):
    invocation = run_ltmle("feedback", *arguments.split())
    assert invocation.exit_code == 1
    assert message in invocation.stderr


def test_unknown_config_option_suggests_nearest_name(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text(f"{CONFIG_TEXT}replicats = 20")
    invocation = run_ltmle("pbc", "--config", path)
    assert invocation.exit_code == 1
    expected = "ModelError: Unknown option 'replicats'. Did you mean 'replicates'?\n"
    assert invocation.stderr == expected


def test_writes_curve_table_and_report(tmp_path):
    report_path = tmp_path / "report.html"
    options = "--variance", "ic", "--curve", "--csv", "-", "--report", report_path
    invocation = run_ltmle("feedback", *WIDE_FORMAT_ARGUMENTS.split(), *options)
    assert '"risk"' in invocation.stdout.splitlines()[0]
    html = report_path.read_text(encoding="utf-8")
    assert "ltmle(" in html
    assert "could not be drawn" not in html


def test_event_outcome_requires_survival_flag():
    invocation = run_ltmle(
        "pbc", "--id", "id", "--time", "year", "--treatment", "drug", "--outcome", "death"
    )
    assert invocation.exit_code == 1
    assert "--survival" in invocation.stderr


def test_command_line_cluster_overrides_config_file(tmp_path):
    (path := tmp_path / "study.toml").write_text(f'{CONFIG_TEXT}cluster = "sex"')
    output = run_ltmle("pbc", "--config", str(path), "--variance", "ic", "--cluster", "id").stdout
    assert "312 people, 5 visits" in output


def test_passes_history_and_pooling_options():
    options = ["--history", "0", "--pooled", "true", "--variance", "ic"]
    summary = run_ltmle("feedback", *WIDE_FORMAT_ARGUMENTS.split(), *options).stdout
    assert "Treatment model: pooled over visits, by previous treatment, on 0 earlier" in summary


@pytest.mark.parametrize(
    "config_template",
    [
        '[regimes]\nrule = "{call}"',
        '[regimes]\nrule = [1, "{call}", 1]',
        '[options]\noutcome_model = "I({call})"',
        '[options]\ntreatment_model = {{A1 = "I({call})"}}',
    ],
)
def test_config_file_cannot_call_unlisted_functions(tmp_path, config_template):
    side_effect_path = tmp_path / "marker.txt"
    call = f"c(np.savetxt('{side_effect_path.as_posix()}', L0), 1)[1]"
    (path := tmp_path / "study.toml").write_text(config_template.format(call=call))
    assert (
        run_ltmle("feedback", *WIDE_FORMAT_ARGUMENTS.split(), "--config", str(path)).exit_code == 1
    )
    assert not side_effect_path.exists()

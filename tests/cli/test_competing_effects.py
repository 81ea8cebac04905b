"""The commands `anova`, `contrast`, `table` and `predict --path` under competing risks."""

import json

import pytest
from typer.testing import CliRunner

import atrisk as ar
from atrisk.cli import app

FORMULA = 'Surv(exit_age, outcome != "censored") ~ sex + hgb'
MODEL_ARGUMENTS = ["mgus.csv", FORMULA, "--entry", "age", "--dist", "cox"]


@pytest.fixture(scope="module")
def fit():
    cohort = ar.datasets.load("mgus")
    return ar.competing(FORMULA, cohort, cause="outcome", entry="age", dist="cox", landmark=60)


@pytest.fixture(autouse=True)
def _write_inputs(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ar.datasets.load("mgus").to_csv("mgus.csv", index=False)
    fit.save("model.json", exact=True)


def run_command(column, *arguments):
    """Return `column` of the one table in the JSON output of the command `arguments`."""
    result = CliRunner().invoke(app, [*arguments, "--json"])
    assert result.exit_code == 0, result.stderr
    (rows,) = json.loads(result.stdout).values()
    return pytest.approx([row[column] for row in rows])


def test_anova_fits_competing_risks(fit):
    options = ["--cause", "outcome", "--landmark", "60", "--test", "lr"]
    statistics = run_command("statistic", "anova", *MODEL_ARGUMENTS, *options)
    assert fit.anova("lr")["statistic"].tolist() == statistics


def test_contrast_reads_a_saved_model(fit):
    settings = ["--set", "sex=male", "--set", "hgb=12", "--versus", "sex=female"]
    estimates = run_command(
        "estimate", "contrast", "model.json", *settings, "--versus", "hgb=12", "--times", "80"
    )
    expected = fit.contrast({"sex": "male", "hgb": 12}, {"sex": "female", "hgb": 12}, 80)
    assert expected["estimate"].tolist() == estimates


def test_table_prints_every_cause(fit):
    options = ["--cause", "outcome", "--landmark", "60"]
    result = CliRunner().invoke(app, ["table", *MODEL_ARGUMENTS, *options])
    assert str(fit.table()) in result.stdout
    assert "Cause 'death'" not in result.stdout


def test_predict_follows_a_path(fit, tmp_path):
    (tmp_path / "path.csv").write_text("start,sex,hgb\n60,male,14\n70,male,10\n")
    estimates = run_command("estimate", "predict", "model.json", "path.csv", "--path", "--times=80")
    assert fit.predict_path("path.csv", times=80)["estimate"].tolist() == estimates


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "fine_gray"], "--model needs --cause"),
        (["--cause", "outcome", "--cure", "~ 1"], "--cure cannot be combined with --cause"),
    ],
)
def test_options_of_the_other_function_are_rejected(options, message):
    result = CliRunner().invoke(app, ["table", *MODEL_ARGUMENTS, *options])
    assert result.exit_code == 1
    assert message in result.stderr

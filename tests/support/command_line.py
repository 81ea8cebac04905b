"""Helpers that run the `atrisk` command in the test process."""

import json

from typer.testing import CliRunner

from atrisk.cli import app
from tests.support.reference import REFERENCE_DIRECTORY

RETINOPATHY_PATH = REFERENCE_DIRECTORY / "data/retinopathy.csv"
FULL_FORMULA = "Surv(time, event) ~ treated + type + risk"
TREATMENT_FORMULA = "Surv(time, event) ~ treated"


def run_command(*arguments):
    """Run `atrisk` with `arguments`, and return its exit code and captured output."""
    return CliRunner().invoke(app, list(map(str, arguments)))


def run_json_command(*arguments):
    """Run `atrisk` with `arguments` and `--json`, and return the decoded output."""
    invocation = run_command(*arguments, "--json")
    assert invocation.exit_code == 0, invocation.stderr
    return json.loads(invocation.stdout)


def run_cox_command(*options, formula=FULL_FORMULA):
    """Run `atrisk fit --dist cox` with `options` on eyes.csv in the working directory."""
    return run_command("fit", "eyes.csv", formula, "--dist", "cox", *options)

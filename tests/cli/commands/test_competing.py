"""The `atrisk competing` command."""

import pytest

from tests.support.command_line import run_json_command
from tests.support.reference import R_SURVIVAL_RESULTS, REFERENCE_DIRECTORY


def test_cox_log_likelihood_matches_r():
    path = REFERENCE_DIRECTORY / "data/mgus2_causes.csv"
    formula = 'Surv(months, status != "censored") ~ sex + mspike'
    options = "--cause", "status", "--dist", "cox", "--ties", "breslow"
    output = run_json_command("competing", path, formula, *options)
    assert output["loglik"] == pytest.approx(R_SURVIVAL_RESULTS["causes_cox"]["loglik"])

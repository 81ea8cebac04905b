"""The `atrisk sensitivity` command."""

import pytest

import atrisk as ar
from tests.support.command_line import (
    RETINOPATHY_PATH,
    TREATMENT_FORMULA,
    run_command,
    run_json_command,
)
from tests.support.dependent_censoring import simulate_dropout_trial


@pytest.mark.slow
def test_json_output_matches_fit_with_fixed_tau(tmp_path):
    data = simulate_dropout_trial(0, 500)
    formula = "Surv(time, event) ~ x"
    path = tmp_path / "trial.csv"
    data.to_csv(path, index=False)
    options = "--censoring", "~ x + z", "--administrative", "1.2", "--times", "0.5,1"
    options += "--at", "x=0,1", "--level", "0.9"
    output = run_json_command("sensitivity", path, formula, "--taus", "-0.2,0.5", *options)
    expected = ar.fit(formula, data, censoring="~ x + z", administrative=1.2, tau=0.5)
    assert [row["tau"] for row in output["table"]] == [-0.2, 0, 0.5]
    assert output["table"][-1]["estimate"] == pytest.approx(expected.coef["x"], rel=1e-5)
    assert output["level"] == 0.9
    assert {row["x"] for row in output["curves"]} == {0, 1}


def test_rejects_non_numeric_taus():
    invocation = run_command("sensitivity", RETINOPATHY_PATH, TREATMENT_FORMULA, "--taus", "x")
    assert "taus is a list of numbers" in invocation.stderr

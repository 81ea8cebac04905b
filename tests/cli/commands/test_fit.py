"""The `atrisk fit` and `atrisk demo` commands."""

import pytest

from tests.support.command_line import (
    FULL_FORMULA,
    RETINOPATHY_PATH,
    TREATMENT_FORMULA,
    run_command,
    run_json_command,
)


def test_demo_prints_citation_and_summary():
    invocation = run_command("demo")
    assert invocation.exit_code == 0
    for text in ("Huster, Brookmeyer and Self", "-0.7975", "0.139 to 0.438", "-826.688"):
        assert text in invocation.stdout


def test_json_output_of_copula_fit_matches_reference_and_demo():
    options = "--scale", "ph", "--copula", "clayton", "--cluster", "id"
    output = run_json_command("fit", RETINOPATHY_PATH, FULL_FORMULA, *options)
    assert output["n"] == 394
    assert output["loglik"] == pytest.approx(-826.687859)
    assert output["coef"]["treated[T.yes]"] == pytest.approx(-0.797531)
    assert output["se"]["risk"] == pytest.approx(0.0562854)
    assert output["tau"] == pytest.approx(0.839892 / 2.839892)
    assert run_json_command("demo") == output


def test_passes_knots_cluster_and_weights_to_fit():
    options = "--dist", "piecewise", "--knots", "12,24", "--cluster", "id", "--weights", "risk"
    summary = run_command("fit", RETINOPATHY_PATH, TREATMENT_FORMULA, *options).stdout
    for text in ("Knots at 12, 24", "Robust standard errors, by cluster", "Sampling weights risk"):
        assert text in summary

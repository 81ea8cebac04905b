"""Run the studies of docs/validation.md and write their tables into that page.

usage: python -m validation.run [SECTION ...]
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.manual_tables import format_header, format_row, update_table

REPOSITORY_ROOT = Path(__file__).parent.parent


class ReferenceSuite(NamedTuple):
    """A parametrised test that compares atrisk with stored reference values."""

    quantity: str
    reference: str
    tolerance: str
    test_id: str


REFERENCE_SUITES = [
    ReferenceSuite(
        "Regressions",
        "R and other programs",
        "1e-4 in log-likelihood, 0.002 SE, 0.2% of SE",
        "tests/models/parametric/test_reference_fits.py::test_reference_fits",
    ),
    ReferenceSuite(
        "Copula values and gradients",
        "Ball arithmetic",
        "1e-10",
        "tests/likelihood/test_reference.py::test_built_in_family_matches_reference",
    ),
    ReferenceSuite(
        "Frailty likelihoods",
        "Ball arithmetic",
        "1e-10",
        "tests/frailties/test_distributions.py::test_log_likelihood_matches_reference_case",
    ),
    ReferenceSuite(
        "Longitudinal estimates",
        "R ltmle and lmtp",
        "1e-6",
        "tests/causal/test_reference.py::test_matches_r_reference",
    ),
]
SIMULATION_COMMANDS = {
    "copulas": ["validation.copula_coverage"],
    "regression": ["validation.regression_coverage"],
    "curves": ["validation.curve_coverage", "coverage"],
    "frailty": ["validation.frailty_coverage", "200"],
}


def run_module(*arguments, check=True):
    """Run `python -m` with `arguments` in the repository root, and return its output lines.

    If `check` is true, a non-zero exit status raises CalledProcessError.
    """
    command = [sys.executable, "-m", *arguments]
    process = subprocess.run(
        command, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE, text=True, check=check
    )
    return process.stdout.splitlines()


def build_agreement_table():
    """Run every reference suite, and return the lines of a table of their pass counts."""
    lines = format_header("Quantity", "Reference", "Tolerance", "Cases that agree")
    for suite in REFERENCE_SUITES:
        pytest_summary = "".join(
            run_module("pytest", "-q", "-n2", "-m", "", suite.test_id, check=False)[-1:]
        )
        outcome_count_matches = re.findall(r"(\d+) (passed|failed|error)", pytest_summary)
        if not outcome_count_matches:
            sys.exit(f"pytest ran no tests for {suite.test_id}")
        counts_by_outcome = {outcome: int(count) for count, outcome in outcome_count_matches}
        pass_count_text = (
            f"{counts_by_outcome.get('passed', 0)} of {sum(counts_by_outcome.values())}"
        )
        lines.append(format_row(suite.quantity, suite.reference, suite.tolerance, pass_count_text))
    return lines


if __name__ == "__main__":
    for section in sys.argv[1:] or ["agreement", *SIMULATION_COMMANDS]:
        if section == "agreement":
            table_lines = build_agreement_table()
        else:
            table_lines = run_module(*SIMULATION_COMMANDS[section])
        update_table("validation.md", section, table_lines)

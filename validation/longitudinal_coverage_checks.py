"""Check that the longitudinal estimators' confidence intervals have the expected coverage.

The exit status is 1 if any check fails.
"""

import sys

from tests.support.causal_cohorts import (
    GOOD_OVERLAP,
    POOR_OVERLAP,
    PROCESSES_BY_NAME,
    estimate_coverage,
)

NOMINAL_COVERAGE_RANGE = (0.93, 0.98)
MAX_INFLUENCE_CURVE_COVERAGE = 0.8  # under poor overlap


def iterate_checks():
    """Yield (title, coverage rate by estimand, has passed) for each confidence interval check."""
    for name in ("good-binary", "poor-binary", "poor-continuous"):
        coverage_rates = estimate_coverage(PROCESSES_BY_NAME[name], range(500))
        yield (
            f"Default variance, {name}",
            coverage_rates,
            coverage_rates.between(*NOMINAL_COVERAGE_RANGE).all(),
        )
    for estimator in ("ltmle", "ipw", "gcomp"):
        coverage_rates = estimate_coverage(GOOD_OVERLAP, range(500), estimator, size=5000)
        yield (
            f"Sandwich variance, {estimator}",
            coverage_rates,
            coverage_rates.between(*NOMINAL_COVERAGE_RANGE).all(),
        )
    coverage_rates = estimate_coverage(POOR_OVERLAP, range(200), variance="ic")
    has_undercoverage = coverage_rates["difference"] < MAX_INFLUENCE_CURVE_COVERAGE
    yield "Influence curve variance undercovers, poor-binary", coverage_rates, has_undercoverage


def main():
    """Print the result of each check, and return the exit status."""
    exit_status = 0
    for title, coverage_rates, has_passed in iterate_checks():
        rate_text = ", ".join(f"{estimand} {rate:.1%}" for estimand, rate in coverage_rates.items())
        print(f"{'PASS' if has_passed else 'FAIL'} {title}: {rate_text}", flush=True)
        if not has_passed:
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())

"""Coverage of the 95% confidence intervals of the longitudinal estimators, with 1,000 subjects."""

import argparse

from benchmarks.manual_tables import print_header, print_row
from tests.support.causal_cohorts import PROCESSES_BY_NAME, estimate_coverage


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "settings", nargs="*", help=f"default: all of {', '.join(PROCESSES_BY_NAME)}"
    )
    parser.add_argument("--estimator", default="ltmle", choices=["ltmle", "ipw", "gcomp", "sdr"])
    parser.add_argument("--variance", default="auto")
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=10_000)
    arguments = parser.parse_args()
    if unknown_names := set(arguments.settings) - set(PROCESSES_BY_NAME):
        parser.error(f"unknown settings {sorted(unknown_names)}")

    seeds = range(arguments.first_seed, arguments.first_seed + arguments.samples)
    print_header("Setting", "Always", "Never", "Difference", "Ratio")
    for name in arguments.settings or PROCESSES_BY_NAME:
        rates = estimate_coverage(
            PROCESSES_BY_NAME[name], seeds, arguments.estimator, variance=arguments.variance
        )
        print_row(name, *(f"{rate:.1%}" for rate in rates))


if __name__ == "__main__":
    main()

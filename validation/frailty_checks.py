"""Size and power of the model checks under a random effect with delayed entry.

usage: python -m validation.frailty_checks [SAMPLE_COUNT [CLUSTER_COUNT [DESIGN_INDEX...]]]
"""

import sys

import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row
from tests.support.frailty_cohorts import EXACT_FORMULA, INTERVAL_FORMULA, simulate_frailty_cohort
from validation.assumption_checks import VIOLATION_BY_CHECK

DESIGNS = [
    ("Gamma frailty", EXACT_FORMULA, "gamma"),
    ("Gamma frailty, interval-censored", INTERVAL_FORMULA, "gamma"),
    ("Lognormal frailty", EXACT_FORMULA, "lognormal"),
]


def compute_rejection_rates(formula, frailty, sample_count, cluster_count, violation=None):
    """Return each check's rejection rate at the 5% level, in `sample_count` samples."""
    p_values = []
    for seed in range(sample_count):
        data = simulate_frailty_cohort(seed, cluster_count, frailty, violation)
        fit = ar.fit(formula, data, scale="ph", frailty=frailty, cluster="id", entry="entry")
        p_values.append(fit.check().table.set_index("check")["p.value"])
    return (pd.DataFrame(p_values)[list(VIOLATION_BY_CHECK)] < 0.05).mean()


def print_size_and_power(sample_count=300, cluster_count=200, *design_indices):
    """Print each check's size in `sample_count` samples, and its power in a fifteenth as many."""
    print_header("Model", *map(str.capitalize, VIOLATION_BY_CHECK))
    for name, *design in [DESIGNS[index] for index in design_indices] or DESIGNS:
        sizes = compute_rejection_rates(*design, sample_count, cluster_count)
        cells = []
        for check, violation in VIOLATION_BY_CHECK.items():
            powers = compute_rejection_rates(*design, sample_count // 15, cluster_count, violation)
            cells.append(f"{sizes[check]:.1%}, {powers[check]:.0%}")
        print_row(name, *cells)


if __name__ == "__main__":
    print_size_and_power(*map(int, sys.argv[1:]))

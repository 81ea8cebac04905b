"""Bias and confidence interval coverage of the joint model for dependent censoring."""

import argparse

import numpy as np

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row
from tests.support.dependent_censoring import EVENT_LOG_HAZARD_RATIO, simulate_dropout_trial

FORMULA = "Surv(time, event) ~ x"
ROW_COUNT = 2000
TRUE_TAU = 0.5


def estimate_intervals(seed, copula, max_entry, end_range):
    """Return an array of shape (3, 3) whose rows are (estimate, lower bound, upper bound).

    The rows are the coefficient under independent censoring, the coefficient in the joint model,
    and Kendall's tau. Entry is uniform up to `max_entry`, and follow-up ends within `end_range`.
    """
    data = simulate_dropout_trial(
        seed, ROW_COUNT, copula, max_entry_time=max_entry, end_range=end_range
    )
    options = {"scale": "ph", "entry": "entry" if max_entry else None}
    independent_fit = ar.fit(FORMULA, data, **options)
    joint_fit = ar.fit(
        FORMULA,
        data,
        censoring="~ x + z",
        censoring_copula=copula,
        administrative="ended",
        **options,
    )
    coefficients = [(fit.coef["x"], *fit.confint().iloc[0]) for fit in (independent_fit, joint_fit)]
    return np.array([*coefficients, joint_fit.dependence[["tau", "tau_low", "tau_high"]].iloc[0]])


def print_coverage(sample_count, copula, max_entry, end_range):
    """Print one table row with the bias and coverage over `sample_count` simulated trials."""
    true_values = np.array([EVENT_LOG_HAZARD_RATIO, EVENT_LOG_HAZARD_RATIO, TRUE_TAU])
    sample_intervals = [
        estimate_intervals(seed, copula, max_entry, end_range) for seed in range(sample_count)
    ]
    estimates, lower, upper = np.moveaxis(sample_intervals, -1, 0)
    biases = estimates.mean(0) - true_values
    coverages = ((lower < true_values) & (true_values < upper)).mean(0)
    table_cells = (f"{bias:+.3f}, {rate:.1%}" for bias, rate in zip(biases, coverages, strict=True))
    print_row(copula.title(), "Delayed" if max_entry else "At 0", *table_cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample_count", nargs="?", type=int, default=500)
    parser.add_argument("--staggered", action="store_true", help="end follow-up in (0.3, 1.5)")
    arguments = parser.parse_args()
    print_header(
        "Copula", "Entry", "Coefficient, independent censoring", "Coefficient, joint", "Tau"
    )
    if arguments.staggered:
        print_coverage(arguments.sample_count, "clayton", 0.0, end_range=(0.3, 1.5))
    else:
        print_coverage(arguments.sample_count, "frank", 0.4, end_range=(1.2, 3))
        print_coverage(arguments.sample_count, "clayton", 0.0, end_range=(1.2, 3))


if __name__ == "__main__":
    main()

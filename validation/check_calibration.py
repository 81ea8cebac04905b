"""Calibration of the p-values of `Fit.check` under correctly specified models.

The exit status is 1 if any design fails its criterion.

usage: python -m validation.check_calibration
"""

import sys

import pandas as pd
from scipy import stats

import atrisk as ar
from tests.support.assumption_violations import (
    INTERVAL_CENSORED_FORMULA,
    RIGHT_CENSORED_FORMULA,
    simulate_weibull_cohort,
)
from tests.support.rounded_cohorts import FORMULA, simulate_survey

MIN_UNIFORMITY_P_VALUE = 0.005
MAX_REJECTION_RATE = 0.08  # at the 5% level


def tabulate_p_values(fits):
    """Return a table of p-values, with a row for each of `fits` and a column for each test."""
    return pd.DataFrame(fit.check().table.set_index("check")["p.value"].dropna() for fit in fits)


def run_uniformity_test(formula, dist, sample_count=100):
    """Return whether each model check's p-values are uniform when the model is correct.

    `formula` and `dist` are fitted to `sample_count` samples. The Kolmogorov-Smirnov tests are
    printed.
    """
    samples = (simulate_weibull_cohort(seed) for seed in range(sample_count))
    fits = (ar.fit(formula, data, dist=dist, scale="ph", entry="entry") for data in samples)
    uniformity_test_results = []
    for check_name, p_values in tabulate_p_values(fits).items():
        uniformity_p_value = stats.kstest(p_values, "uniform").pvalue
        print(f"{dist}, {formula}, {check_name}: uniformity p = {uniformity_p_value:.3f}")
        uniformity_test_results.append(uniformity_p_value > MIN_UNIFORMITY_P_VALUE)
    return all(uniformity_test_results)


def run_weighted_size_test(sample_count=200):
    """Return whether the weighted proportional hazards test has an acceptable type I error rate.

    The rate is estimated from `sample_count` samples, and printed.
    """
    samples = (simulate_survey(seed) for seed in range(sample_count))
    fits = (ar.fit(FORMULA, data, dist="cox", weights="weight") for data in samples)
    rejection_rate = (tabulate_p_values(fits)["proportional hazards"] < 0.05).mean()
    print(f"cox, sampling weights, proportional hazards: {rejection_rate:.1%} rejected")
    return rejection_rate < MAX_REJECTION_RATE


if __name__ == "__main__":
    uniformity_test_results = [
        run_uniformity_test(RIGHT_CENSORED_FORMULA, "weibull"),
        run_uniformity_test(INTERVAL_CENSORED_FORMULA, "weibull"),
        run_uniformity_test(RIGHT_CENSORED_FORMULA, "cox"),
        run_weighted_size_test(),
    ]
    sys.exit(0 if all(uniformity_test_results) else 1)

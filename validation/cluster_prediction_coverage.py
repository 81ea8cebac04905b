"""Bias of predictions within fitted clusters, and coverage of each cluster's own survival.

usage: python -m validation.cluster_prediction_coverage [SAMPLE_COUNT]
"""

import sys

import numpy as np

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row
from tests.support.frailty_cohorts import EXACT_FORMULA, simulate_frailty_cohort

# (frailty, cluster count, cluster size)
DESIGNS = [("gamma", 100, 2), ("gamma", 30, 8), ("lognormal", 60, 4)]


def compute_bias_and_coverage(frailty, cluster_count, cluster_size, sample_count):
    """Return the mean error of survival at time 1 and its 95% coverage, over rows and samples."""
    errors, coverages = [], []
    for seed in range(sample_count):
        data = simulate_frailty_cohort(seed, cluster_count, frailty, cluster_size=cluster_size)
        fit = ar.fit(EXACT_FORMULA, data, scale="ph", frailty=frailty, cluster="id", entry="entry")
        table = fit.predict(times=1, effect="cluster")
        true_survival = np.exp(-data["rate"])
        errors.append((table["estimate"] - true_survival).mean())
        coverages.append(true_survival.between(table["conf.low"], table["conf.high"]).mean())
    return np.mean(errors), np.mean(coverages), np.std(coverages) / np.sqrt(sample_count)


def print_coverage(sample_count=400):
    """Print the bias and coverage in `sample_count` samples of each design."""
    print_header("Frailty", "Clusters", "Bias", "Coverage", "Monte Carlo error")
    for frailty, cluster_count, cluster_size in DESIGNS:
        bias, coverage, error = compute_bias_and_coverage(
            frailty, cluster_count, cluster_size, sample_count
        )
        clusters = f"{cluster_count} of {cluster_size} rows"
        print_row(frailty.capitalize(), clusters, f"{bias:+.3f}", f"{coverage:.1%}", f"{error:.1%}")


if __name__ == "__main__":
    print_coverage(*map(int, sys.argv[1:]))

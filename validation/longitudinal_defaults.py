"""Bias and coverage of the four longitudinal estimators with their default options."""

import argparse

import numpy as np
import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row
from tests.support.person_period_processes import PersonPeriodProcess

ESTIMATORS = ["ltmle", "sdr", "ipw", "gcomp"]
REPORTED_PROCESSES = {
    "3-visits": PersonPeriodProcess(1000, 3),
    "rare-regime": PersonPeriodProcess(6000, 6, initiation=0.03),
    "24-visits-noise": PersonPeriodProcess(600, 24, noise_count=4),
    "lag-3": PersonPeriodProcess(1000, 14, confounder_lag=3, autocorrelation=0.4),
    "60-visits": PersonPeriodProcess(1000, 60, initiation=0.1, autocorrelation=0.9),
    "120-visits": PersonPeriodProcess(500, 120, autocorrelation=0.95),
    "skewed-dose": PersonPeriodProcess(2000, 3, dose="skewed", shift=0.25, effect=0.7),
    "bounded-dose": PersonPeriodProcess(2000, 3, dose="bounded", shift=0.1, effect=0.7),
}
# The thresholds of the default options were tuned on these processes, with seeds from 10,000.
TUNING_PROCESSES = {
    "tune-rare": PersonPeriodProcess(1500, 16, initiation=0.06, risk=0.4, noise_count=1),
    "tune-lag": PersonPeriodProcess(
        800, 18, 0.4, confounder_lag=4, autocorrelation=0.5, confounding=0.6
    ),
    "tune-long": PersonPeriodProcess(700, 40, 0.25, switching=0.5, autocorrelation=0.85, risk=0.25),
    "tune-final": PersonPeriodProcess(1200, 15, survival=False, confounder_lag=2, confounding=0.7),
    "tune-short": PersonPeriodProcess(500, 5, 0.3, noise_count=2),
    "tune-skewed": PersonPeriodProcess(1500, 2, dose="skewed", shift=0.3, effect=1, survival=False),
    "tune-bounded": PersonPeriodProcess(1500, 4, dose="bounded", shift=0.07, effect=0.5),
}


def iterate_estimates(process, seed, estimators):
    """Yield (estimator, target, estimate, lower bound, upper bound) for each of `estimators`.

    The sample is simulated by `process` from `seed`. A target is a regime's name or "difference".
    """
    analysis = ar.Analysis(process.simulate_study(seed), process.regimes)
    for estimator in estimators:
        try:
            result = getattr(analysis, estimator)()
            difference = result.contrast(*process.regimes)
        except ar.DataError:
            continue
        for regime, interval in result.ci.items():
            yield estimator, regime, result.estimate[regime], *interval
        yield estimator, "difference", difference.estimate, *difference.ci


def summarise_process(process, seeds, estimators):
    """Return a table of bias, coverage and `DataError` count, by estimator and estimand.

    Each of `seeds` gives one sample from `process`. Bias is in standard deviations of the
    estimates.
    """
    true_values = process.compute_truth()
    true_values["difference"] = np.subtract(*true_values)
    rows = [row for seed in seeds for row in iterate_estimates(process, seed, estimators)]
    sample_estimates = pd.DataFrame(
        rows, columns=["estimator", "target", "estimate", "low", "high"]
    )
    expected = sample_estimates["target"].map(true_values)
    sample_estimates["error"] = sample_estimates["estimate"] - expected
    sample_estimates["is_covered"] = expected.between(
        sample_estimates["low"], sample_estimates["high"]
    )
    estimates_by_target = sample_estimates.groupby(["estimator", "target"], sort=False)
    return pd.DataFrame(
        {
            "sd": estimates_by_target["error"].std(),
            "bias": estimates_by_target["error"].mean() / estimates_by_target["error"].std(),
            "coverage": estimates_by_target["is_covered"].mean(),
            "failure_count": len(seeds) - estimates_by_target.size(),
        }
    )


def main():
    processes = REPORTED_PROCESSES | TUNING_PROCESSES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("processes", nargs="*", choices=processes, help="default: those reported")
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=ESTIMATORS)
    parser.add_argument("--samples", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.samples)
    print_header("Process", "Estimator", "Bias / SD", "Coverage, %", "SD of difference", "Errors")
    for name in arguments.processes or REPORTED_PROCESSES:
        summary = summarise_process(processes[name], seeds, arguments.estimators)
        for estimator, rows in summary.groupby("estimator", sort=False):
            bias = ", ".join(f"{value:+.2f}" for value in rows["bias"])
            coverage = ", ".join(f"{100 * rate:.1f}" for rate in rows["coverage"])
            difference_sd = f"{rows['sd'].iloc[-1]:.4f}"
            failure_count = rows["failure_count"].iloc[-1]
            print_row(name, estimator, bias, coverage, difference_sd, failure_count)


if __name__ == "__main__":
    main()

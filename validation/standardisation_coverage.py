"""Coverage of the 95% confidence intervals of standardised contrasts from a stratified Cox model.

The exit status is 1 if a coverage is 2 percentage points or more from 95%.

usage: python -m validation.standardisation_coverage [SAMPLE_COUNT]
"""

import sys

import numpy as np
import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

ROW_COUNT = 300
MAX_COVERAGE_ERROR = 0.02


def estimate_coverage(sample_count):
    """Return the 95% interval coverage of standardised treatment effects, by kind of prediction.

    The effects are the differences in survival and RMST at time 1, in `sample_count` samples.
    """
    rng = np.random.default_rng(0)
    indices = np.arange(ROW_COUNT)
    population = pd.DataFrame(
        {"treated": indices % 2, "x": rng.normal(size=ROW_COUNT), "site": indices % 3}
    )
    hazards_by_arm = [
        np.exp(0.7 * population.x - 0.5 * arm + 0.3 * population.site) for arm in (0, 1)
    ]
    true_differences = {
        "survival": np.diff([np.exp(-hazards).mean() for hazards in hazards_by_arm]).item(),
        "rmst": np.diff(
            [(-np.expm1(-hazards) / hazards).mean() for hazards in hazards_by_arm]
        ).item(),
    }
    hazards = np.where(population.treated, hazards_by_arm[1], hazards_by_arm[0])
    covering_interval_counts = dict.fromkeys(true_differences, 0)
    for _ in range(sample_count):
        event_times = rng.exponential(1 / hazards)
        censoring_times = rng.uniform(0, 4, ROW_COUNT)
        data = population.assign(
            time=np.minimum(event_times, censoring_times), event=event_times < censoring_times
        )
        fit = ar.fit("Surv(time, event) ~ treated + x + strata(site)", data, dist="cox")
        for kind, true_difference in true_differences.items():
            row = fit.standardise(
                population,
                kind,
                times=1,
                at={"treated": [0, 1]},
                contrast="difference",
                sampled=False,
            ).iloc[0]
            covering_interval_counts[kind] += row["conf.low"] < true_difference < row["conf.high"]
    return {kind: count / sample_count for kind, count in covering_interval_counts.items()}


if __name__ == "__main__":
    coverage_by_kind = estimate_coverage(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
    print_header("Difference", "Coverage")
    for kind, coverage in coverage_by_kind.items():
        print_row(kind, f"{coverage:.1%}")
    max_coverage_error = max(abs(coverage - 0.95) for coverage in coverage_by_kind.values())
    sys.exit(int(max_coverage_error >= MAX_COVERAGE_ERROR))

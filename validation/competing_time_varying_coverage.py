"""Bias and coverage of cumulative incidence from Cox models with time-varying effects.

Run `python -m validation.competing_time_varying_coverage [SAMPLE_COUNT]`. Each sample has two
causes, delayed entry and tied times, and is analysed from a landmark.
"""

import sys

import numpy as np
import pandas as pd

import atrisk as ar

ROW_COUNT = 600
LANDMARK, CUT_TIME, HORIZON = 0.5, 1.5, 2.5
TIMES_PER_UNIT = 100  # times are rounded up to this grid
# The hazards, by exposure, period and cause.
HAZARDS = np.array([[[0.2, 0.2], [0.3, 0.2]], [[0.5, 0.3], [0.2, 0.3]]])
DESIGNS = {"independent rows": {}, "sampling weights": {"weights": "weight"}}


def compute_true_incidence(exposure: int) -> float:
    """Return the first cause's incidence from `LANDMARK` to `HORIZON` under `exposure`."""
    total_hazards = HAZARDS[exposure].sum(1)
    survival = np.exp(-total_hazards * np.diff([LANDMARK, CUT_TIME, HORIZON]))
    period_incidence = HAZARDS[exposure, :, 0] / total_hazards * (1 - survival)
    return float(period_incidence[0] + survival[0] * period_incidence[1])


def simulate_cohort(rng: np.random.Generator, is_weighted: bool) -> pd.DataFrame:
    """Return a left-truncated cohort, which if `is_weighted` oversamples the first cause."""
    exposures = rng.integers(2, size=ROW_COUNT)
    early_times, late_times = rng.exponential(1 / HAZARDS[exposures].sum(2)).T
    periods = 1 * (early_times > CUT_TIME)
    event_times = np.where(periods, CUT_TIME + late_times, early_times)
    hazards = HAZARDS[exposures, periods]
    causes = 1 + (rng.uniform(size=ROW_COUNT) * hazards.sum(1) > hazards[:, 0])
    entry_times = rng.choice([0, 0.25, 0.75, 1], ROW_COUNT)
    censoring_times = entry_times + np.ceil(rng.uniform(1, 4, ROW_COUNT) * 4) / 4
    stop_times = np.minimum(np.ceil(event_times * TIMES_PER_UNIT) / TIMES_PER_UNIT, censoring_times)
    statuses = causes * (event_times <= censoring_times)
    probabilities = np.where(is_weighted & (statuses != 1), 0.6, 1.0)
    columns = {"entry": entry_times, "time": stop_times, "status": statuses, "x": exposures}
    cohort = pd.DataFrame(columns | {"weight": 1 / probabilities})
    return cohort[(stop_times > entry_times) & (rng.uniform(size=ROW_COUNT) < probabilities)]


def main(sample_count: int = 400) -> None:
    """Print the bias and the coverage of 95% intervals over `sample_count` samples."""
    exposed_risk = compute_true_incidence(1)
    truths = {"Risk": exposed_risk, "Risk difference": exposed_risk - compute_true_incidence(0)}
    print("| Design | Quantity | Truth | Bias | Coverage |\n|---|---|---|---|---|")
    for design, options in DESIGNS.items():
        rng = np.random.default_rng(0)
        tables = []
        for _ in range(sample_count):
            fit = ar.competing(
                "Surv(time, status != 0) ~ x",
                simulate_cohort(rng, bool(options)),
                cause="status",
                dist="cox",
                entry="entry",
                landmark=LANDMARK,
                time_varying={"x": [CUT_TIME]},
                **options,
            )
            risks = fit.predict({"x": 1}, times=HORIZON)
            contrasts = fit.contrast({"x": 1}, {"x": 0}, HORIZON, kind="risk")
            tables += [risks.head(1), contrasts.head(1)]
        for index, (quantity, truth) in enumerate(truths.items()):
            estimates = pd.concat(tables[index :: len(truths)])
            is_covered = (estimates["conf.low"] <= truth) & (truth <= estimates["conf.high"])
            bias = estimates["estimate"].mean() - truth
            print(
                f"| {design} | {quantity} | {truth:.3f} | {bias:+.4f} | {is_covered.mean():.1%} |"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

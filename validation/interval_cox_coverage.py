"""Bias and coverage of the Cox model for interval-censored times, and the size of its check.

usage: python -m validation.interval_cox_coverage [SAMPLE_COUNT [DESIGN ...]]
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

LOG_HAZARD_RATIO = 0.7
WEIBULL_SHAPE = 1.5
PREDICTION_TIMES = np.array([0.3, 0.6, 1.0, 1.4])
RMST_HORIZON = 1.2
PREDICTION_ROW = {"x": 0, "z": 0.0}


class SimulationDesign(NamedTuple):
    """The inspection scheme and sampling of one simulation."""

    inspections: str  # "single", "random" or "scheduled"
    row_count: int
    exact_proportion: float = 0.0
    has_entry: bool = False
    has_weighted_pairs: bool = False


DESIGNS = {
    "current-status": SimulationDesign("single", 400),
    "random-visits": SimulationDesign("random", 200),
    "scheduled-visits": SimulationDesign("scheduled", 200),
    "exact-and-entry": SimulationDesign("random", 300, exact_proportion=0.3, has_entry=True),
    "weighted-pairs": SimulationDesign("random", 400, has_weighted_pairs=True),
    "current-status-large": SimulationDesign("single", 2000),
}


def simulate_records(seed, design):
    """Return Weibull event times with a binary and a skewed covariate, inspected as in `design`."""
    rng = np.random.default_rng(seed)
    row_count = design.row_count
    x = rng.integers(2, size=row_count)
    z = rng.exponential(size=row_count) - 1
    pair = np.arange(row_count) // 2
    cumhaz = rng.exponential(size=row_count)
    if design.has_weighted_pairs:  # half of the pairs share a quantile, and all a treatment
        x = x[2 * pair]
        cumhaz = np.where(pair % 2 == 0, cumhaz[2 * pair], cumhaz)
    event_time = (cumhaz / np.exp(LOG_HAZARD_RATIO * x - 0.3 * z)) ** (1 / WEIBULL_SHAPE)
    entry = np.maximum(rng.uniform(-0.3, 0.6, row_count), 0) * design.has_entry
    visit_gaps = {
        "single": rng.uniform(0, 2, (row_count, 1)),
        "random": rng.uniform(0.1, 0.9, (row_count, 4)),
        "scheduled": np.full((row_count, 4), 0.5),
    }
    visits = entry[:, None] + visit_gaps[design.inspections].cumsum(1)
    lower = np.where(visits < event_time[:, None], visits, entry[:, None]).max(1)
    upper = np.where(visits >= event_time[:, None], visits, np.inf).min(1)
    is_exact = (rng.random(row_count) < design.exact_proportion) & (upper < np.inf)
    records = pd.DataFrame(
        {
            "lower": np.where(is_exact, event_time, lower),
            "upper": np.where(is_exact, event_time, upper),
            "entry": entry,
            "weight": rng.uniform(0.4, 2.5, row_count),
            "pair": pair,
            "x": x,
            "z": z,
        }
    )
    return records[event_time > entry]


def compute_true_rmst(log_hazard_ratio):
    """Return the restricted mean survival time at `RMST_HORIZON`, for this `log_hazard_ratio`."""
    times = np.linspace(0, RMST_HORIZON, 2001)
    return np.trapezoid(np.exp(-np.exp(log_hazard_ratio) * times**WEIBULL_SHAPE), times)


def evaluate_sample(seed, design):
    """Fit one sample of `design`. Return the coefficient's error, then indicators of coverage.

    They are for the coefficient, survival at each of `PREDICTION_TIMES`, the median, the restricted
    mean and a standardised survival difference. The last is whether `check` rejects proportional
    hazards.
    """
    options = {"entry": "entry"} if design.has_entry else {}
    if design.has_weighted_pairs:
        options |= {"weights": "weight", "cluster": "pair"}
    records = simulate_records(seed, design)
    fit = ar.fit("Interval(lower, upper) ~ x + z", records, dist="cox", **options)
    intervals = pd.concat(
        [
            fit.confint(terms="x"),
            fit.predict(PREDICTION_ROW, times=PREDICTION_TIMES),
            fit.predict(PREDICTION_ROW, "median").fillna({"conf.high": np.inf}),
            fit.predict(PREDICTION_ROW, "rmst", times=RMST_HORIZON),
            fit.standardise({"z": [0.0]}, times=0.6, at={"x": [0, 1]}, contrast="difference"),
        ]
    )
    true_survival = np.exp(-(PREDICTION_TIMES**WEIBULL_SHAPE))
    true_values = [
        LOG_HAZARD_RATIO,
        *true_survival,
        np.log(2) ** (1 / WEIBULL_SHAPE),
        compute_true_rmst(0),
        true_survival[1] ** np.exp(LOG_HAZARD_RATIO) - true_survival[1],
    ]
    is_covered = (intervals["conf.low"] <= true_values) & (intervals["conf.high"] >= true_values)
    return [
        fit.coef["x"] - LOG_HAZARD_RATIO,
        *is_covered,
        "proportional hazards" in fit.check().flagged,
    ]


if __name__ == "__main__":
    survival_titles = [f"S({time:g})" for time in PREDICTION_TIMES]
    print_header(
        "Design", "Bias", "Coefficient", *survival_titles, "Median", "RMST", "Difference", "Check"
    )
    sample_count = int(sys.argv[1]) if sys.argv[1:] else 300
    for name in sys.argv[2:] or DESIGNS:
        results = [evaluate_sample(seed, DESIGNS[name]) for seed in range(sample_count)]
        bias, *proportions = np.mean(results, axis=0)
        print_row(name, f"{bias:+.3f}", *(f"{proportion:.1%}" for proportion in proportions))

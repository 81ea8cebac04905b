"""Bias and coverage of the Cox model with crossed or nested random intercepts.

usage: python -m validation.cox_random_intercepts_coverage [SAMPLE_COUNT [DESIGN ...]]
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

LOG_HAZARD_RATIO = 0.7


class SimulationDesign(NamedTuple):
    """The level counts and variances of the factors a and b, and the method of fitting."""

    is_nested: bool
    level_counts: tuple[int, int]
    variances: tuple[float, float]
    approximation: str | None = None
    row_count: int = 600

    @property
    def formula(self):
        random_terms = "(1 | a/b)" if self.is_nested else "(1 | a) + (1 | b)"
        return f"Surv(time, event) ~ x + {random_terms}"


DESIGNS = {
    "nested-pairs": SimulationDesign(True, (30, 300), (0.3, 1.0)),
    "crossed-small": SimulationDesign(False, (150, 200), (0.5, 0.5)),
    "crossed": SimulationDesign(False, (20, 40), (0.3, 0.5)),
}


def simulate_rows(seed, design):
    """Return right-censored times, rounded so that some are tied, with the effects of `design`."""
    rng = np.random.default_rng(seed)
    a, b = (
        np.arange(design.row_count) * count // design.row_count for count in design.level_counts
    )
    if not design.is_nested:
        b = rng.permutation(b)
    x = rng.exponential(size=design.row_count) - 1
    log_hazard = LOG_HAZARD_RATIO * x
    for codes, variance in zip((a, b), design.variances, strict=True):
        log_hazard += rng.normal(0, variance**0.5, codes.max() + 1)[codes]
    event_time = rng.weibull(1.5, design.row_count) * np.exp(-log_hazard / 1.5)
    censoring_time = rng.uniform(0, 3, design.row_count)
    time = np.ceil(np.minimum(event_time, censoring_time) * 365)
    return pd.DataFrame(
        {"time": time, "event": event_time <= censoring_time, "x": x, "a": a, "b": b}
    )


def estimate_intervals(seed, design):
    """Fit one sample of `design`, and return (estimate, lower, upper) for x and each variance."""
    rows = simulate_rows(seed, design)
    fit = ar.fit(design.formula, rows, dist="cox", approximation=design.approximation)
    variances = fit.dependence[["theta", "theta_low", "theta_high"]].to_numpy()
    return [[fit.coef["x"], *fit.confint().iloc[0]], *variances]


if __name__ == "__main__":
    print_header("Design", "Levels", "Variances", "Coefficient", "Variance of a", "Variance of b")
    sample_count = int(sys.argv[1]) if sys.argv[1:] else 60
    for name in sys.argv[2:] or DESIGNS:
        design = DESIGNS[name]
        intervals = np.array([estimate_intervals(seed, design) for seed in range(sample_count)])
        table_cells = [
            f"{estimate.mean() - true_value:+.3f}, "
            f"{np.mean((lower < true_value) & (true_value < upper)):.1%}"
            for true_value, (estimate, lower, upper) in zip(
                (LOG_HAZARD_RATIO, *design.variances), intervals.transpose(1, 2, 0), strict=True
            )
        ]
        descriptions = [
            ", ".join(map(str, pair)) for pair in (design.level_counts, design.variances)
        ]
        print_row(name, *descriptions, *table_cells)

"""Bias and coverage of the Cox model with a shared frailty.

usage: python -m validation.cox_frailty_coverage [SAMPLE_COUNT [DESIGN ...]]
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

LOG_HAZARD_RATIO = 1.0


class SimulationDesign(NamedTuple):
    """The frailty distribution, cluster structure and fitting method of one simulation."""

    frailty: str
    cluster_count: int
    cluster_size: int
    theta: float
    approximation: str | None = None


DESIGNS = {
    "lognormal-pairs": SimulationDesign("lognormal", 300, 2, 2.0),
    "gamma-pairs": SimulationDesign("gamma", 300, 2, 2.0),
    "gamma-pairs-laplace": SimulationDesign("gamma", 300, 2, 2.0, "laplace"),
    "lognormal-tens": SimulationDesign("lognormal", 60, 10, 0.5),
    "gamma-tens": SimulationDesign("gamma", 60, 10, 0.5),
}


def simulate_clusters(seed, design):
    """Return right-censored exponential times with the shared frailty of `design`."""
    rng = np.random.default_rng(seed)
    if design.frailty == "gamma":
        frailty = rng.gamma(1 / design.theta, design.theta, design.cluster_count)
    else:
        frailty = rng.lognormal(0, design.theta**0.5, design.cluster_count)
    cluster = np.arange(design.cluster_count).repeat(design.cluster_size)
    x = rng.normal(size=len(cluster))
    event_time = rng.exponential(size=len(x)) / (frailty[cluster] * np.exp(LOG_HAZARD_RATIO * x))
    censoring_time = rng.uniform(0, 2, len(x))
    columns = {
        "time": np.minimum(event_time, censoring_time),
        "event": event_time <= censoring_time,
    }
    return pd.DataFrame(columns | {"x": x, "id": cluster})


def estimate_intervals(seed, design):
    """Fit one sample from `design`, and return its estimates with 95% confidence intervals.

    There is an (estimate, lower, upper) for the coefficient and one for the frailty parameter
    theta.
    """
    fit = ar.fit(
        "Surv(time, event) ~ x + (1 | id)",
        simulate_clusters(seed, design),
        dist="cox",
        frailty=design.frailty,
        approximation=design.approximation,
    )
    theta = fit.dependence[["theta", "theta_low", "theta_high"]].iloc[0]
    return [[fit.coef["x"], *fit.confint().iloc[0]], theta]


def print_coverage(name, sample_count):
    """Print the bias and coverage of the design `name` over `sample_count` samples."""
    design = DESIGNS[name]
    sample_intervals = np.array([estimate_intervals(seed, design) for seed in range(sample_count)])
    table_cells = [
        f"{estimate.mean() - true_value:+.3f}, "
        f"{np.mean((lower < true_value) & (true_value < upper)):.1%}"
        for true_value, (estimate, lower, upper) in zip(
            (LOG_HAZARD_RATIO, design.theta), sample_intervals.transpose(1, 2, 0), strict=True
        )
    ]
    print_row(name, f"{design.theta:g}", *table_cells)


if __name__ == "__main__":
    print_header("Design", "theta", "Coefficient: bias, coverage", "theta: bias, coverage")
    for name in sys.argv[2:] or DESIGNS:
        print_coverage(name, int(sys.argv[1]) if sys.argv[1:] else 500)

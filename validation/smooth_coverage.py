"""Measure the coverage of the curves that `pspline()` terms draw, and the size of their tests.

Coverage is that of the 95% intervals of log hazard ratios against the median, at six quantiles.

usage: python -m validation.smooth_coverage [SAMPLE_COUNT]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import ndtri

import atrisk as ar
from atrisk.regression.effect_estimates import EffectEstimates
from benchmarks.manual_tables import format_header, format_row

ROW_COUNT = 400
LOG_SD = 0.5  # of the lognormal covariate, whose median is 1
EVALUATION_POINTS = np.exp(LOG_SD * ndtri([0.05, 0.15, 0.3, 0.7, 0.85, 0.95]))
CURVES = {
    "none": np.zeros_like,
    "logarithmic": lambda x: 0.7 * np.log(x),
    "oscillating": lambda x: 0.6 * np.sin(3 * x),
}
RIGHT_CENSORED = "Surv(time, event)"
# The true curve, the response and the options of each design.
DESIGNS = {
    "Cox, ties, delayed entry": [
        (name, RIGHT_CENSORED, {"dist": "cox", "entry": "entry"}) for name in CURVES
    ],
    "Cox, sampling weights": [("none", RIGHT_CENSORED, {"dist": "cox", "weights": "weight"})],
    "Cox, each row twice, clustered": [
        ("logarithmic", RIGHT_CENSORED, {"dist": "cox", "cluster": "id"})
    ],
    "Weibull, interval censoring": [("oscillating", "Interval(lower, upper)", {"scale": "ph"})],
}


def simulate_data(rng, curve, options):
    """Return a sample whose log hazard is `curve(x) + z / 2`, for a fit with `options`."""
    x = rng.lognormal(0, LOG_SD, ROW_COUNT)
    z = rng.integers(2, size=ROW_COUNT)
    entry = np.round(rng.uniform(0, 0.5, ROW_COUNT), 2) if "entry" in options else 0
    event_times = entry + rng.exponential(np.exp(-curve(x) - z / 2))
    end_times = np.round(entry + rng.integers(2, 12, ROW_COUNT) / 4, 2)
    event = event_times < end_times
    data = pd.DataFrame({"x": x, "z": z, "entry": entry, "event": event}).assign(
        time=np.where(event, np.ceil(100 * event_times) / 100, end_times),
        lower=np.where(event, np.floor(4 * event_times) / 4, end_times),
        upper=np.where(event, np.ceil(4 * event_times) / 4, np.inf),
        weight=rng.uniform(0.3, 3, ROW_COUNT),
        id=np.arange(ROW_COUNT),
    )
    return pd.concat([data, data], ignore_index=True) if "cluster" in options else data


def measure_sample(rng, curve, response, options):
    """Return the effective df, whether the test rejects, and whether each interval covers."""
    fit = ar.fit(f"{response} ~ pspline(x) + z", simulate_data(rng, curve, options), **options)
    settings = [{"x": value} for value in EVALUATION_POINTS]
    estimates = EffectEstimates.from_fit(fit, 0.95).estimate_log_ratios(settings, {"x": 1.0})
    truth = curve(EVALUATION_POINTS) - curve(np.ones(1))
    is_covered = (estimates["conf.low"] <= truth) & (truth <= estimates["conf.high"])
    term = fit.smooth_terms["pspline(x)"]
    return [term.edf, term.p_value < 0.05, *is_covered]


def main(sample_count=400):
    """Print the table for `sample_count` samples of each design."""
    headings = "Design", "True curve", "Mean edf", "Test rejects", "Mean coverage", "Lowest"
    print(*format_header(*headings), sep="\n")
    for design_name, cases in DESIGNS.items():
        for curve_name, response, options in cases:
            rng = np.random.default_rng(0)
            results = [
                measure_sample(rng, CURVES[curve_name], response, options)
                for _ in range(sample_count)
            ]
            edf, rejection_rate, *coverages = np.mean(results, 0)
            rates = [f"{rate:.1%}" for rate in (rejection_rate, np.mean(coverages), min(coverages))]
            print(format_row(design_name, curve_name, f"{edf:.1f}", *rates), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

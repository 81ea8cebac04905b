"""Bias and coverage of random-effect models under heavy left truncation and interval censoring.

usage: python -m validation.frailty_coverage [SAMPLE_COUNT]
"""

import sys

import numpy as np
import pandas as pd

import atrisk as ar
from benchmarks.manual_tables import print_header, print_row

LOG_HAZARD_RATIO = 0.5
WEIBULL_SHAPE = 1.3
INTERCEPT_VARIANCE = 0.8
SLOPE_VARIANCE = 0.25
VISIT_INTERVAL = 0.4
VISIT_COUNT = 6
FOLLOW_UP_DURATION = 2.4


def simulate_truncated_clusters(seed, cluster_count, cluster_size, max_entry, slope_variance):
    """Return `cluster_count` clusters whose members all survive to entry, and the entry rate.

    The entry rate is the proportion of simulated clusters that meet that condition. The random
    slope has correlation 0.3 with the random intercept.
    """
    rng = np.random.default_rng(seed)
    population_shape = (10 * cluster_count, cluster_size)
    x = rng.normal(size=population_shape)
    intercept, slope_noise = rng.normal(size=(2, 10 * cluster_count, 1))
    random_slope = slope_variance**0.5 * (0.3 * intercept + 0.91**0.5 * slope_noise)
    linear_predictor = LOG_HAZARD_RATIO * x + INTERCEPT_VARIANCE**0.5 * intercept + random_slope * x
    time = (rng.exponential(size=population_shape) * np.exp(-linear_predictor)) ** (
        1 / WEIBULL_SHAPE
    )
    entry = rng.uniform(0, max_entry, population_shape)
    cluster_survives_to_entry = (time > entry).all(1)
    x, time, entry = (
        values[cluster_survives_to_entry][:cluster_count].ravel() for values in (x, time, entry)
    )
    last_visit_index = np.minimum((time - entry) // VISIT_INTERVAL, VISIT_COUNT)
    event = last_visit_index < VISIT_COUNT
    columns = {
        "lower": entry + VISIT_INTERVAL * last_visit_index,
        "upper": np.where(event, entry + VISIT_INTERVAL * (last_visit_index + 1), np.inf),
        "time": np.minimum(time, entry + FOLLOW_UP_DURATION),
        "event": event,
        "x": x,
        "entry": entry,
        "id": np.arange(len(x)) // cluster_size,
    }
    return pd.DataFrame(columns), cluster_survives_to_entry.mean()


def fit_shared_frailty(seed):
    """Fit a lognormal frailty model to left-truncated clusters simulated from `seed`.

    Return the proportion of clusters that survive to entry, and a dictionary of (true value,
    estimate, lower bound, upper bound) for "x" and "theta".
    """
    data, entry_rate = simulate_truncated_clusters(seed, 340, 3, 0.9, 0.0)
    formula = "Interval(lower, upper) ~ x + (1 | id)"
    fit = ar.fit(formula, data, scale="ph", frailty="lognormal", entry="entry")
    theta = fit.dependence[["theta", "theta_low", "theta_high"]].iloc[0]
    return entry_rate, {
        "x": (LOG_HAZARD_RATIO, fit.coef["x"], *fit.confint().iloc[0]),
        "theta": (INTERCEPT_VARIANCE, *theta),
    }


def fit_random_slope(seed):
    """Fit a random slope model to left-truncated clusters simulated from `seed`.

    Return the proportion of clusters that survive to entry, and a dictionary of (true value,
    estimate, lower bound, upper bound) for "x".
    """
    data, entry_rate = simulate_truncated_clusters(seed, 128, 4, 0.5, SLOPE_VARIANCE)
    fit = ar.fit("Surv(time, event) ~ x + (1 + x | id)", data, scale="ph", entry="entry")
    return entry_rate, {"x": (LOG_HAZARD_RATIO, fit.coef["x"], *fit.confint().iloc[0])}


STUDIES = {"frailty": fit_shared_frailty, "slope": fit_random_slope}


def print_coverage(study_name, sample_count):
    """Print a table row for each parameter of `study_name`, over `sample_count` samples."""
    entry_rates, sample_intervals = zip(*map(STUDIES[study_name], range(sample_count)), strict=True)
    for parameter in sample_intervals[0]:
        true_values, estimates, lower, upper = np.transpose(
            [result[parameter] for result in sample_intervals]
        )
        bias = np.mean(estimates - true_values)
        standard_error = np.std(estimates) / sample_count**0.5
        coverage = np.mean((lower < true_values) & (true_values < upper))
        print_row(
            study_name,
            f"{np.mean(entry_rates):.0%}",
            parameter,
            true_values[0],
            f"{bias:+.3f} ({standard_error:.3f})",
            f"{coverage:.1%}",
        )


if __name__ == "__main__":
    print_header("Study", "Entered", "Parameter", "Truth", "Bias (se)", "Coverage")
    for study_name in STUDIES:
        print_coverage(study_name, int(sys.argv[1]) if sys.argv[1:] else 400)

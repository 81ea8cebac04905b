"""Cohorts with rounded times, sampling weights or start-stop rows, for the model checks."""

import numpy as np
import pandas as pd

FORMULA = "Surv(time, event) ~ x + z"
ROUNDING_FUNCTIONS = {
    "up": np.ceil,
    "nearest": lambda time: np.maximum(np.round(time), 1),
    "midpoint": lambda time: np.floor(time) + 0.5,
    "none": np.asarray,
}


def simulate_rounded_cohort(seed, row_count=2000, rounding="up", shape_effect=0.0, dropout=False):
    """Return Weibull times with covariates x and z, censored at 9 and rounded by `rounding`.

    `shape_effect` is the effect of z on the shape, so hazards are proportional if it is 0.
    `dropout` adds random censoring.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    z = rng.integers(2, size=row_count)
    cumulative_hazard = rng.exponential(size=row_count) / np.exp(0.7 * x + 0.5 * z)
    event_time = 3 * cumulative_hazard ** (1 / (1.2 + shape_effect * z))
    censoring_time = np.minimum(rng.exponential(10, row_count), 9) if dropout else 9
    time = ROUNDING_FUNCTIONS[rounding](np.minimum(event_time, censoring_time))
    return pd.DataFrame({"time": time, "event": event_time < censoring_time, "x": x, "z": z})


def simulate_survey(seed, row_count=1000, shape_effect=0.0):
    """Return a biased sample of a cohort of `row_count`, with inverse probability weights.

    Selection favours events over censored rows. `shape_effect` is the effect of the covariate z on
    the Weibull shape, so hazards are proportional if it is 0.
    """
    cohort = simulate_rounded_cohort(seed, row_count, "none", shape_effect, dropout=True)
    selection_probability = np.where(cohort["event"], 0.9, 0.2) / (1 + cohort["z"])
    is_sampled = np.random.default_rng([seed, 1]).uniform(size=row_count) < selection_probability
    return cohort.assign(weight=1 / selection_probability)[is_sampled]


def simulate_visits(seed, subject_count=300, max_entry=0):
    """Return yearly start-stop rows of `subject_count` subjects, with a time-varying covariate.

    Each subject enters at a random whole year from 0 to `max_entry`.
    """
    rng = np.random.default_rng(seed)
    rows = []
    for subject in range(subject_count):
        x = rng.normal()
        for start in range(rng.integers(max_entry + 1), 10):
            duration = rng.exponential(20 * np.exp(-1.3 * x))
            rows.append((subject, start, start + min(duration, 1), duration < 1, x))
            if duration < 1:
                break
            x += rng.normal(0.1, 0.5)
    return pd.DataFrame(rows, columns=["id", "start", "stop", "event", "x"])
